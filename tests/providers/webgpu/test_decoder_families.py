"""One layer of each family as onnxruntime-genai's model builder writes it, and decoders as optimum exports them."""

import numpy as np
import pytest
from onnx import parser

from tests.oracle import assert_close, model_from_text, normal, ort_results, webgpu_session
from tests.providers.webgpu.layers import Layer

WIDTH = 64
SKIP_NORM = "com.microsoft.SkipSimplifiedLayerNormalization"


def attend(qkv, settings=""):
    return f"""a, present_key, present_value = com.microsoft.GroupQueryAttention
        <num_heads=2, kv_num_heads=1, do_rotary=1{settings}>({qkv}, past_key, past_value, last, total, cos, sin)"""


def llama(net, bias="Identity(p)"):
    return f"""
        n, "", "", middle = {SKIP_NORM}(residual, x, {net.vector(WIDTH)})
        p = {net.product("n", WIDTH, 128)}  qkv = {bias}  {attend('qkv, "", ""')}  o = {net.product("a", 64, WIDTH)}
        m, "", "", sum = {SKIP_NORM}(middle, o, {net.vector(WIDTH)})
        gate = {net.product("m", WIDTH, 96)}  up = {net.product("m", WIDTH, 96)}
        s = Sigmoid(gate)  active = Mul(gate, s)  gated = Mul(active, up)  y = {net.product("gated", 96, WIDTH)}"""


def qwen(net):
    return llama(net, f"Add(p, {net.vector(128)})")


def gemma(net):
    """The residual is float32, and each half of the layer has a norm at both ends."""
    norms = [net.vector(WIDTH, np.float32) for _ in range(4)]
    return f"""
        n32, "", "", middle = {SKIP_NORM}(residual, x, {norms[0]})  n = Cast<to=10>(n32)
        qkv = {net.product("n", WIDTH, 128)}  q, k, v = Split<axis=-1>(qkv, widths)
        {attend("q, k, v", ", local_window_size=4, softcap=5.0")}
        o = {net.product("a", 64, WIDTH)}  o32 = Cast<to=1>(o)  after = SimplifiedLayerNormalization(o32, {norms[1]})
        m32, "", "", sum = {SKIP_NORM}(middle, after, {norms[2]})  m = Cast<to=10>(m32)
        gate = {net.product("m", WIDTH, 96)}  up = {net.product("m", WIDTH, 96)}
        active = Gelu<approximate="tanh">(gate)  gated = Mul(active, up)  down = {net.product("gated", 96, WIDTH)}
        down32 = Cast<to=1>(down)  y = SimplifiedLayerNormalization(down32, {norms[3]})"""


def phi(net):
    """Attention and the feed-forward network read one norm, side by side."""
    return f"""
        n, "", "", sum = com.microsoft.SkipLayerNormalization(residual, x, {net.vector(WIDTH)}, {net.vector(WIDTH)})
        p = {net.product("n", WIDTH, 128)}  qkv = Add(p, {net.vector(128)})  {attend('qkv, "", ""')}
        o = {net.product("a", 64, WIDTH)}  attended = Add(o, {net.vector(WIDTH)})
        up = {net.product("n", WIDTH, 96)}  biased = Add(up, {net.vector(96)})  active = Gelu(biased)
        down = {net.product("active", 96, WIDTH)}  fed = Add(down, {net.vector(WIDTH)})  y = Add(attended, fed)"""


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize(("family", "bits"), [(llama, 8), (qwen, 4), (gemma, 4), (gemma, None), (phi, 4)])
def test_a_layer_takes_a_prompt_and_then_a_token_in_at_most_seven_dispatches(family, bits):
    net = Layer(bits, np.float16)
    text, angles = family(net), normal(16, 8 if family is phi else 16, dtype=np.float16)
    constants = net.constants | {"cos": np.cos(angles), "sin": np.sin(angles), "widths": [64, 32, 32]}
    outputs, session = ("y", "sum", "present_key", "present_value"), None
    cache = [np.zeros((1, 1, 0, 32), np.float16)] * 2
    for tokens, total in (10, 10), (1, 11):
        rows = normal(2, 1, tokens, WIDTH, dtype=np.float32 if family is gemma else np.float16)
        feeds = {"x": rows[0], "residual": rows[1], "past_key": cache[0], "past_value": cache[1]}
        feeds |= {"last": np.int32([total - 1]), "total": np.array(total, np.int32)}
        model = model_from_text(text, feeds, constants, outputs, dynamic=True)
        session, wanted = session or webgpu_session(model), ort_results(model, feeds)
        for got, want in zip(session.run(None, feeds), wanted, strict=True):
            assert got.dtype == want.dtype
            assert np.linalg.norm(np.float32(got) - want) < 3e-3 * np.linalg.norm(np.float32(want))
        cache = wanted[2:]
    kernels = [event.kernel for event in session.profile(feeds, runs=1, cold=False).events if event.lane == "device"]
    assert 5 <= len(kernels) - kernels.count("extend_cache") <= 7  # a cache that stays on the device is not copied


ATTENTION = """turned = Transpose<perm=[0,1,3,2]>({0})  scores = MatMul(x, turned)
    shares = Softmax(scores)  {1} = MatMul(shares, {0})"""
CONCAT = f"present = Concat<axis=2>(past, x)  {ATTENTION.format('present', 'y')}"
MERGED = f"""y, present = If(use_cache_branch) <
    then_branch = a () => (float[1,2,?,8] y1, float[1,2,?,8] c1) {{
        c1 = Concat<axis=2>(past, x)  {ATTENTION.format("c1", "y1")} }},
    else_branch = b () => (float[1,2,?,8] y2, float[1,2,?,8] c2) {{
        c2 = Identity(x)  {ATTENTION.format("c2", "y2")} }}>"""


@pytest.mark.parametrize("body", [CONCAT, MERGED], ids=["Concat", "merged If"])
def test_a_cache_that_grows_by_concat_is_replayed(body):
    model = parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18]>
        g (float[1,2,n,8] x, float[1,2,p,8] past, bool[1] use_cache_branch)
        => (float[1,2,n,8] y, float[1,2,t,8] present) {{ {body} }}""")
    session, cache, replays = webgpu_session(model), None, []
    past = normal(1, 2, 0, 8)
    for step in range(12):
        feeds = {"x": normal(1, 2, 1, 8, seed=step), "past": past, "use_cache_branch": np.array([step > 0])}
        binding = session.io_binding()
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        if cache:
            binding.bind_ortvalue_input("past", cache)
        binding.bind_output("y", "cpu")
        binding.bind_output("present", "webgpu")
        session.run_with_iobinding(binding)
        (y, cache), (want, past) = binding.get_outputs(), ort_results(model, feeds)
        assert_close(y.numpy(), want)
        replays.append(session.capture.replays)
    assert replays[-1] - replays[-5] == 4
