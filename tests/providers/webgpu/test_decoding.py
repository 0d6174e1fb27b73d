"""The kernels and fusions of language models, laid out both for a GPU and for a software adapter."""

import numpy as np
import pytest
from onnx import numpy_helper

import ortwgpu
from ortwgpu import OrtError
from ortwgpu.providers.webgpu.kernel.context import Target
from ortwgpu.providers.webgpu.ops.attention import attend_cache
from tests.oracle import assert_close, model_from_text, model_of, node, normal, ort_results, webgpu_session
from tests.providers.webgpu.layers import Layer

CACHED = ("y", "present_key", "present_value")
ANGLES = {"cos": np.cos(normal(1200, 8)), "sin": np.sin(normal(1200, 8))}


@pytest.fixture(params=[False, True], ids=["gpu", "software"])
def either_layout(request, monkeypatch):
    monkeypatch.setattr(Target, "is_software", request.param)


@pytest.fixture
def gpu_layout(monkeypatch):
    monkeypatch.setattr(Target, "is_software", False)


def agrees(session, feeds, want, tolerance=None):
    for got, each in zip(session.run(None, feeds), want, strict=True):
        assert_close(got, each, tolerance)


def op_types(session):
    return [row.op_type for row in session.assignments]


def programs(session):
    return {shader.name for shader in session.shaders}


def attention(tokens, past, lengths, *, size=16, is_packed=True, norms=False, dtype=np.float32, **attributes):
    batch, held = len(lengths), normal(2, len(lengths), 2, past, size, dtype=dtype)
    parts = np.split(normal(batch, tokens, 8 * size, dtype=dtype), [4 * size, 6 * size], -1)
    feeds = {"q": np.concatenate(parts, -1)} if is_packed else dict(zip("qkv", parts))
    feeds |= {"past_key": held[0], "past_value": held[1], "last": np.int32(lengths) - 1}
    constants = {"total": np.int32(max(lengths))} | {name: each.astype(dtype) for name, each in ANGLES.items()}
    inputs = [name * (name in feeds) for name in "qkv"] + ["past_key", "past_value", "last", "total", "cos", "sin"]
    if norms:
        constants |= {"q_norm": 1 + normal(size, dtype=dtype) / 4, "k_norm": 1 + normal(size, dtype=dtype, seed=1) / 4}
        inputs += [""] * 5 + ["q_norm", "k_norm"]
    attributes |= {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
    only = node("GroupQueryAttention", inputs, CACHED, domain="com.microsoft", **attributes)
    return model_of([only], feeds, constants, CACHED), feeds


@pytest.mark.sweep(one_in=2)
@pytest.mark.usefixtures("either_layout")
@pytest.mark.parametrize(
    ("past", "lengths", "more"),
    [
        (40, [41, 7], {"is_packed": False, "rotary_interleaved": 1, "softcap": 2.0}),
        (600, [555], {"size": 24, "local_window_size": 530, "smooth_softmax": 1}),
        (0, [1], {"dtype": np.float16}),
        (40, [41], {"size": 80}),
    ],
    ids=["ragged", "window in a roomy buffer", "first token", "large heads"],
)
def test_one_dispatch_turns_appends_and_attends(past, lengths, more):
    model, feeds = attention(1, past, lengths, **more)
    if more.get("size", 16) % 16:  # which ONNX Runtime does not turn
        want = ortwgpu.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, feeds)
    else:
        want = ort_results(model, feeds)
    session = webgpu_session(model)
    agrees(session, feeds, want)
    assert programs(session) == {"extend_cache", "attend_cache"}


@pytest.mark.usefixtures("gpu_layout")
def test_workgroups_share_a_long_cache_even_if_it_is_nearly_empty(monkeypatch):
    monkeypatch.setattr(attend_cache, "_FOR_ONE_WORKGROUP", 1024)
    model, feeds = attention(1, 1100, [1101, 2], smooth_softmax=1)
    session = webgpu_session(model, limits="browser")
    agrees(session, feeds, ort_results(model, feeds))
    assert "join_parts" in programs(session)


def test_a_head_does_not_inherit_the_largest_score_of_another():
    """wgpu's C layer does not clear a workgroup's memory."""
    model, feeds = attention(1, 40, [41] * 16)
    feeds["q"][::2, :, :16] *= 1000
    agrees(webgpu_session(model), feeds, ort_results(model, feeds), 1e-3)


@pytest.mark.parametrize("provider", ["WebGpuExecutionProvider", "CPUExecutionProvider"])
@pytest.mark.parametrize("tokens", [1, 3, 12])
def test_queries_and_keys_are_normalized_before_they_turn(provider, tokens):
    model, feeds = attention(tokens, 5, [5 + tokens], norms=True, q_norm_epsilon=0.5, qk_norm_epsilon=0.125)
    heads = feeds["q"].reshape(1, tokens, 8, 16).copy()
    for some, epsilon, seed in (heads[:, :, :4], 0.5, 0), (heads[:, :, 4:6], 0.125, 1):
        some *= (1 + normal(16, seed=seed) / 4) / np.sqrt(np.mean(some**2, -1, keepdims=True) + epsilon)
    want = ort_results(attention(tokens, 5, [5 + tokens])[0], feeds | {"q": heads.reshape(1, tokens, -1)})
    is_cpu = provider.startswith("CPU")
    agrees(ortwgpu.InferenceSession(model, providers=[provider]) if is_cpu else webgpu_session(model), feeds, want)


@pytest.mark.parametrize("tokens", [1, 10])
def test_a_layer_may_share_the_cache_of_another(tokens):
    text = """y, present_key, present_value = com.microsoft.GroupQueryAttention
        <num_heads=2, kv_num_heads=1, do_rotary=1>(q, none, none, past_key, past_value, last, total, cos, sin)"""
    feeds = {"q": normal(1, tokens, 32), "none": normal(1, 0, 16), "last": np.int32([11])}
    feeds |= {"past_key": normal(1, 1, 12, 16), "past_value": normal(1, 1, 12, 16, seed=1)}
    model = model_from_text(text, feeds, {"total": np.int32(12), **ANGLES}, CACHED)
    for session in webgpu_session(model), ortwgpu.InferenceSession(model, providers=["CPUExecutionProvider"]):
        agrees(session, feeds, ort_results(model, feeds))


@pytest.mark.parametrize(("tokens", "past"), [(1, 5), (1, 6), (3, 3), (3, 4)])
def test_a_long_sequence_takes_the_second_of_two_rotary_tables(tokens, past):
    model, feeds = attention(tokens, past, [past + tokens])
    session = webgpu_session(model, multiRotaryCacheConcatOffset=6)
    for table in model.graph.initializer:
        if table.name in ANGLES and past + tokens > 6:
            table.CopyFrom(numpy_helper.from_array(ANGLES[table.name][6:], table.name))
    agrees(session, feeds, ort_results(model, feeds))


def test_a_new_token_past_the_rotary_cache_is_an_error():
    model, feeds = attention(1, 1200, [1201])
    with pytest.raises(OrtError, match="out of range for the rotary cache"):
        webgpu_session(model).run(None, feeds)


@pytest.mark.parametrize(
    ("tokens", "past", "total", "width"),
    [(10, 0, 10, 10), (1, 5, 6, 6), (1, 5, 6, 20), (1, 20, 6, 20), (10, 20, 10, 20)],
    ids=["prompt", "growing", "growing with a fixed mask", "fixed", "prompt in a fixed buffer"],
)
def test_a_total_length_that_is_counted_on_the_device_stays_there(tokens, past, total, width):
    text = """
        lengths = ReduceSum<keepdims=0>(mask, axes)  last = Sub(lengths, one)  total = ReduceMax<keepdims=0>(lengths)
        y, present_key, present_value = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary=1>
            (q, "", "", past_key, past_value, last, total, cos, sin)"""
    feeds = {"q": normal(1, tokens, 64), "mask": np.int32([np.arange(width) < total])}
    feeds |= {"past_key": normal(1, 1, past, 16), "past_value": normal(1, 1, past, 16, seed=1)}
    model = model_from_text(text, feeds, {"axes": [1], "one": np.int32([1]), **ANGLES}, CACHED, dynamic=True)
    session = webgpu_session(model)
    agrees(session, feeds, ort_results(model, feeds))
    assert not session.copies


@pytest.mark.sweep(one_in=3)
@pytest.mark.usefixtures("either_layout")
@pytest.mark.parametrize("rows", [2, 65])
@pytest.mark.parametrize("bits", [4, 8, None])
def test_a_norm_takes_along_its_products_with_their_biases_and_a_gate(bits, rows):
    layer = Layer(bits, zero_points=bits == 8)
    text = f"""
        n, "", "", total = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.25>(x, skip, {layer.vector(96)})
        q = {layer.product("n", 96, 24)}  biased = Add(q, {layer.vector(24)})
        k = {layer.product("n", 96, 8)}  v = {layer.product("n", 96, 12)}
        m = SimplifiedLayerNormalization(total, {layer.vector(96)})
        gate = {layer.product("m", 96, 20)}  up = {layer.product("m", 96, 20)}
        s = Sigmoid(gate)  active = Mul(gate, s)  y = Mul(active, up)"""
    feeds = {"x": normal(1, rows, 96), "skip": normal(1, rows, 96, seed=1)}
    model = model_from_text(text, feeds, layer.constants, ("y", "biased", "k", "v"))
    session, product = webgpu_session(model), "MatMulNBits" if bits else "MatMul"
    agrees(session, feeds, ort_results(model, feeds), 1e-4)
    assert op_types(session) == [f"Normalized{product}", f"NormalizedGated{product}"]
    assert (programs(session) <= {"few_rows", "copy"}) == (rows == 2)


def test_a_projection_with_too_many_bindings_for_a_browser_is_split():
    layer = Layer(4, zero_points=True)
    text = f"""
        n, "", "", total = com.microsoft.SkipSimplifiedLayerNormalization(x, skip, {layer.vector(64)})
        q = {layer.product("n", 64, 6)}  y = Add(q, {layer.vector(6)})"""
    feeds = {"x": normal(1, 1, 64), "skip": normal(1, 1, 64, seed=1)}
    model = model_from_text(text, feeds, layer.constants, ("y", "total"))
    agrees(webgpu_session(model, limits="browser"), feeds, ort_results(model, feeds))


@pytest.mark.parametrize("shape", [(1, 2, 8), (3, 1, 8)], ids=["residual", "broadcasting"])
def test_a_packed_product_takes_along_an_addition(shape):
    layer, feeds = Layer(4), {"x": normal(1, 2, 64), "other": normal(*shape)}
    model = model_from_text(f"p = {layer.product('x', 64, 8)}  y = Add(p, other)", feeds, layer.constants)
    session = webgpu_session(model)
    agrees(session, feeds, ort_results(model, feeds))
    assert op_types(session) == ["FusedMatMulNBits"]


def test_a_product_gated_by_the_sum_before_its_norm_does_not_read_its_own_result():
    layer, feeds = Layer(4), {"x": normal(1, 1, 32), "skip": normal(1, 1, 32, seed=1)}
    text = f"""
        n, "", "", total = com.microsoft.SkipSimplifiedLayerNormalization(x, skip, {layer.vector(32)})
        shares = Softmax(total)  p = {layer.product("n", 32, 32)}  y = Mul(p, shares)"""
    model = model_from_text(text, feeds, layer.constants)
    agrees(webgpu_session(model), feeds, ort_results(model, feeds))


@pytest.mark.sweep(one_in=2)
@pytest.mark.usefixtures("gpu_layout")
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "bits", "block_size", "program"),
    [
        (1, 4096, 1030, 4, 32, "few_rows"),
        (67, 128, 44, 4, 64, "nbits_tiles"),
        (69, 48, 40, 2, 16, "nbits_tiles"),
        (70, 64, 4100, 8, 32, "nbits_tiles"),
    ],
)
def test_float16_products_with_packed_weights_are_accurate_and_do_not_overflow(
    rows, depth, columns, bits, block_size, program
):
    x = normal(rows, depth, dtype=np.float16)
    x[0] = 1000 + 100 * x[0]
    half = Layer(bits, np.float16, block_size, zero_points=bits != 4)
    text = f"y = {half.product('x', depth, columns)}"
    singles = {
        name: each.astype(np.float32) if each.dtype.kind == "f" else each for name, each in half.constants.items()
    }
    feeds = {"x": x.astype(np.float32)}
    (want,) = ort_results(model_from_text(text, feeds, singles), feeds)
    session = webgpu_session(
        model_from_text(text, {"x": x}, half.constants), device="native", enableMatmulFp32Accumulation=0
    )
    (got,) = session.run(None, {"x": x})
    assert (np.linalg.norm(got - want, axis=1) < 2e-3 * np.linalg.norm(want, axis=1)).all()
    assert programs(session) == {program}


@pytest.mark.usefixtures("gpu_layout")
@pytest.mark.parametrize(("accuracy_level", "option"), [(1, 0), (0, 1)])
def test_the_model_or_an_option_keeps_every_sum_in_float32(accuracy_level, option):
    layer, feeds = Layer(4, np.float16, accuracy_level=accuracy_level), {"x": normal(69, 32, dtype=np.float16)}
    model = model_from_text(f"y = {layer.product('x', 32, 8)}", feeds, layer.constants)
    session = webgpu_session(model, enableMatmulFp32Accumulation=option)
    agrees(session, feeds, ort_results(model, feeds))
    assert "nbits_tiles" not in programs(session)


@pytest.mark.usefixtures("gpu_layout")
@pytest.mark.parametrize(
    ("bits", "zero_points", "accuracy_level", "columns"),
    [(4, True, 4, 4100), (4, False, 4, 8200), (8, False, 4, 4100), (4, False, 3, 4100)],
    ids=["zero points", "large tiles", "8 bits", "level 3"],
)
def test_only_accuracy_level_4_lets_activations_be_rounded_to_bytes(bits, zero_points, accuracy_level, columns):
    feeds = {"x": normal(70, 128) * np.float32(10.0 ** np.linspace(-20, 20, 70))[:, None]}
    feeds["x"][1], feeds["x"][2, 5] = 0, np.nan
    exact, loose = (Layer(bits, np.float32, 64, zero_points, level) for level in (0, accuracy_level))
    exact, loose = (
        model_from_text(f"y = {each.product('x', 128, columns)}", feeds, each.constants) for each in (exact, loose)
    )
    session = webgpu_session(loose, limits="browser")
    got, want = np.float64(session.run(None, feeds)[0]), np.float64(ort_results(exact, feeds)[0])
    assert not got[1].any()
    assert np.isnan(got[2]).all()
    errors = np.linalg.norm((got - want)[3:], axis=1) / np.linalg.norm(want[3:], axis=1)
    assert errors.max() < (2e-2 if accuracy_level == 4 else 1e-5)
    assert ("round_rows" in programs(session)) == (accuracy_level == 4)


@pytest.mark.parametrize("provider", ["WebGpuExecutionProvider", "CPUExecutionProvider"])
@pytest.mark.parametrize("mode", range(4))
def test_attention_shows_its_scores_at_each_stage(provider, mode):
    feeds = {"q": normal(1, 2, 2, 4), "k": normal(1, 1, 3, 4), "mask": normal(2, 3)}
    text = f'y, "", "", scores = Attention<softcap=0.5, qk_matmul_output_mode={mode}>(q, k, k, mask)'
    model = model_from_text(text, feeds, outputs=("y", "scores"))
    model.opset_import[0].version = 23
    is_cpu = provider.startswith("CPU")
    session = ortwgpu.InferenceSession(model, providers=[provider]) if is_cpu else webgpu_session(model)
    agrees(session, feeds, ort_results(model, feeds))
