"""The operators of mixtures of experts, of hybrid models and of diffusion models, as the model builder writes them.

Each runs on both providers and in both float types, against ONNX Runtime's CPU provider in float32.
"""

import numpy as np
import pytest

import ortwgpu
from tests.oracle import assert_close, check, model_of, node, normal, ort_results, webgpu_session
from tests.providers.webgpu.ops.conftest import as_hardware  # noqa: F401

EXPERTS, WIDTH, INNER = 4, 64, 32
GPT_OSS = {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.702, "activation_beta": 1.0}
each_type = pytest.mark.parametrize("dtype", [np.float32, np.float16])


def one_node(op_type, inputs, outputs, fixed, **attributes):
    names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    feeds, constants = (
        {name: x for index, (name, x) in enumerate(zip(names, inputs)) if name and (index in fixed) == side}
        for side in (False, True)
    )
    results = [f"y{index}" for index in range(outputs)]
    nodes = [node(op_type, names, results, domain="com.microsoft", **attributes)]
    return model_of(nodes, feeds, constants, results), feeds


def agrees(op_type, inputs, dtype=np.float32, outputs=1, fixed=(), single=(), oracle=None, options=None, **attributes):
    """Inputs and outputs at the `single` places stay float32. An `oracle` gives the results from the inputs."""

    def as_type(x, dtype, place):
        return x.astype(dtype) if x is not None and x.dtype.kind == "f" and place not in single else x

    typed = [as_type(x, dtype, index) for index, x in enumerate(inputs)]
    wide = [as_type(x, np.float32, index) for index, x in enumerate(typed)]
    want = oracle(*wide) if oracle else ort_results(*one_node(op_type, wide, outputs, fixed, **attributes))
    want = [as_type(each, dtype, f"y{index}") for index, each in enumerate(want)]
    model, feeds = one_node(op_type, typed, outputs, fixed, **attributes)
    tolerance = 1e-2 if dtype == np.float16 else 1e-4
    for got, each in zip(ortwgpu.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, feeds), want):
        assert_close(got, each, tolerance)
    session = check(model, feeds, want, tolerance, **(options or {}))
    assert session.capture.replays and not session.capture.blockers
    return session


def tokens_and_scores(tokens):
    scores = np.random.default_rng(tokens).permuted(np.tile(np.arange(EXPERTS) / 2, (tokens, 1)), axis=1)
    scores[:, 2] -= 10  # nobody picks this expert
    return normal(1, tokens, WIDTH), scores.astype(np.float32)


def dense(outputs, inputs):
    return normal(EXPERTS, outputs, inputs) / inputs**0.5, normal(EXPERTS, outputs) / 4


def packed(outputs, inputs, bits, block_size):
    random, blocks = np.random.default_rng(outputs), (inputs // block_size,) if block_size else ()
    scales = normal(EXPERTS, outputs, *blocks) * 3 / 2**bits / inputs**0.5
    zero_points = random.integers(256, size=(*scales.shape[:-1], -(-scales.shape[-1] * bits // 8)), dtype=np.uint8)
    weights = random.integers(256, size=(EXPERTS, outputs, inputs * bits // 8), dtype=np.uint8)
    return [weights, scales, normal(EXPERTS, outputs) / 4], zero_points


@pytest.mark.parametrize(
    ("tokens", "dtype", "attributes"),
    [
        (1, np.float16, GPT_OSS | {"swiglu_limit": 1.0, "normalize_routing_weights": 1}),
        (45, np.float32, GPT_OSS),
        (3, np.float32, {"activation_type": "gelu"}),
        (20, np.float16, {"activation_type": "relu", "normalize_routing_weights": 1}),
    ],
)
def test_moe(tokens, dtype, attributes):
    first = dense(INNER * (1 + attributes.get("swiglu_fusion", 0)), WIDTH)
    agrees(
        "MoE", [*tokens_and_scores(tokens), *first, *dense(WIDTH, INNER)], dtype, fixed=range(2, 6), k=2, **attributes
    )


@pytest.mark.parametrize("fusion", [0, 2])
def test_moe_takes_the_gated_weights_apart_or_in_halves(fusion):
    """ONNX Runtime's CPU provider takes them interleaved only, so it gets them that way."""
    data, (both, biases), second = tokens_and_scores(3), dense(2 * INNER, WIDTH), dense(WIDTH, INNER)
    want = ort_results(*one_node("MoE", [*data, both, biases, *second], 1, (), k=2, **GPT_OSS))
    gate, gated = ([both[:, start::2], biases[:, start::2]] for start in (0, 1))
    inputs = [*(np.concatenate(pair, 1) for pair in zip(gate, gated)), *second] if fusion else [*gate, *second, *gated]
    agrees("MoE", [*data, *inputs], oracle=lambda *_: want, k=2, **GPT_OSS | {"swiglu_fusion": fusion})


def check_qmoe(tokens, dtype, bits, block_size, has_zero_points, shares=None, **options):
    (first, first_zeros), (second, second_zeros) = (
        packed(2 * INNER, WIDTH, bits, block_size),
        packed(WIDTH, INNER, bits, block_size),
    )
    zeros = [first_zeros, second_zeros, None] if has_zero_points else [None] * 3
    inputs = [*tokens_and_scores(tokens), *first, *second, None, None, None, *zeros, shares]
    settings = GPT_OSS | {"k": 2, "normalize_routing_weights": 1, "expert_weight_bits": bits, "swiglu_limit": 7.0}
    blocks = {"block_size": block_size} if block_size else {}

    def as_floats(*given):
        """ONNX Runtime's CPU provider rounds the activations for such weights, but not for the same ones as floats."""
        layers = [
            (weights.reshape(*scales.shape, -1) - np.float32(128)) * scales[..., None]
            for weights, scales in (given[2:4], given[5:7])
        ]
        floats = [*given[:2], layers[0].reshape(given[2].shape), given[4], layers[1].reshape(given[5].shape), given[7]]
        return ort_results(
            *one_node("MoE", floats, 1, (), **{name: settings[name] for name in settings if "bits" not in name})
        )

    oracle = as_floats if bits == 8 and block_size else None
    return agrees("QMoE", inputs, dtype, fixed=range(2, 14), oracle=oracle, options=options, **settings, **blocks)


@pytest.mark.parametrize(
    ("tokens", "dtype", "bits", "block_size", "has_zero_points"),
    [
        (1, np.float16, 4, 32, False),
        (2, np.float32, 4, 0, True),
        (3, np.float32, 8, 16, False),
        (45, np.float16, 4, 16, True),
        (20, np.float32, 8, 0, False),
        (11, np.float32, 2, 32, False),
    ],
)
def test_qmoe(tokens, dtype, bits, block_size, has_zero_points):
    check_qmoe(tokens, dtype, bits, block_size, has_zero_points)


def test_qmoe_may_choose_by_one_tensor_and_mix_by_another():
    check_qmoe(3, np.float32, 4, 32, False, np.abs(normal(3, EXPERTS)))


def test_a_token_reads_only_its_own_experts_and_a_prompt_is_sorted_into_bands():
    one, many = (
        [row.kernel for row in check_qmoe(tokens, np.float32, 4, 32, False).kernel_choices] for tokens in (1, 20)
    )
    assert (one.count("few_rows"), "bands" in one, many.count("Experts"), "bands" in many) == (2, False, 2, True)


def unit_rows(*shape):
    rows = normal(*shape, seed=1)
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


@pytest.mark.parametrize(
    ("rule", "query_heads", "key_heads", "decays", "tokens", "dtype"),
    [
        ("gated_delta", 2, 2, 4, 9, np.float16),
        ("gated_delta", 4, 4, 4, 1, np.float32),
        ("gated", 8, 4, 24, 5, np.float32),
        ("delta", 4, 4, 4, 5, np.float32),
        ("linear", 4, 4, 4, 5, np.float32),
    ],
)
def test_linear_attention(rule, query_heads, key_heads, decays, tokens, dtype):
    keys = unit_rows(2, tokens, key_heads, 6).reshape(2, tokens, -1)
    gates = -np.abs(normal(2, tokens, decays)), np.abs(normal(2, tokens, 4, seed=2)) / 3
    inputs = [normal(2, tokens, query_heads * 6), keys, normal(2, tokens, 20), normal(2, 4, 6, 5), *gates]
    agrees("LinearAttention", inputs, dtype, 2, q_num_heads=query_heads, kv_num_heads=4, update_rule=rule, scale=1.0)


@pytest.mark.parametrize("form", ["dense", "packed", "ragged", "decay for each feature"])
@each_type
def test_gated_delta_net(form, dtype):
    outer, is_kimi = (2, 5) if form == "dense" else (10,), form == "decay for each feature"
    heads = [normal(*outer, 2, 8), normal(*outer, 2, 8, seed=1), normal(*outer, 4, 12)]
    heads[1].reshape(-1, 8)[3] *= 1e-3  # short enough for the norm's epsilon to matter
    if form == "packed":
        heads = [np.concatenate([each.reshape(10, -1) for each in heads], 1), None, None]
    starts = np.int32([0, 3, 10]) if form == "ragged" else None
    gates = normal(*outer, 4, *[8] * is_kimi), normal(*outer, 4, seed=1)
    inputs = [*heads, starts, *gates, normal(2, 4, 12, 8), normal(4), normal(4, *[8] * is_kimi, seed=1)]
    settings = {"gate_activation": "sigmoid" if is_kimi else "softplus", "beta_activation": "sigmoid", "qk_l2_norm": 1}
    agrees("GatedDeltaNet", inputs, dtype, 2, (7, 8), (4, 5, 6, 7, 8, "y1"), **settings)


@pytest.mark.parametrize(
    ("tokens", "has_past", "dtype", "attributes"),
    [
        (1, True, np.float16, {"activation": "silu", "ndim": 1, "state_window": 0}),
        (7, False, np.float32, {}),
        (2, True, np.float32, {"dilation": 2, "channels_last": 1}),
    ],
)
def test_causal_conv_with_state(tokens, has_past, dtype, attributes):
    x, past = normal(2, 12, tokens), normal(2, 12, 3 * attributes.get("dilation", 1))
    x, past = (x.mT.copy(), past.mT.copy()) if attributes.get("channels_last") else (x, past)
    inputs = [x, normal(12, 1, 4), normal(12), past if has_past else None]
    agrees("CausalConvWithState", inputs, dtype, 2, (1, 2), **attributes)


@each_type
def test_the_gates_around_linear_attention(dtype):
    agrees(
        "LinearAttentionGate",
        [normal(2, 3, 4), normal(4), normal(4, seed=1), normal(2, 3, 4, seed=1)],
        dtype,
        2,
        single=(1, 2),
    )
    agrees("GatedRMSNorm", [normal(2, 3, 16), normal(8), normal(2, 3, 16, seed=1)], dtype, epsilon=0.1)
    agrees("GatedAdd", [normal(2, 3, 8), normal(2, 3, 8, seed=1), normal(2, 3, 1)], dtype)


@pytest.mark.parametrize(
    ("shape", "dtype", "attributes"),
    [
        ((2, 5, 48), np.float16, {"num_heads": 2, "rotary_embedding_dim": 16, "mrope_layout": 1}),
        ((2, 3, 5, 16), np.float32, {"interleaved": 1, "scale": 0.5}),
    ],
)
def test_multimodal_rotary_embedding(shape, dtype, attributes):
    positions = np.random.default_rng(0).integers(20, size=(3, 2, 5))
    inputs = [normal(*shape), positions, np.cos(normal(20, 8)), np.sin(normal(20, 8))]
    agrees("MRotaryEmbedding", inputs, dtype, fixed=(2, 3), mrope_section=[4, 2, 2], **attributes)


def standard_group_norm(total, gamma, beta, channels_last):
    """ONNX Runtime's CPU provider has only ONNX's own operator."""
    nodes = [
        node("GroupNormalization", ["x", "g", "b"], ["n"], num_groups=3),
        node("Sigmoid", ["n"], ["s"]),
        node("Mul", ["n", "s"], ["y"]),
    ]
    feeds = {"x": np.moveaxis(total, -1 if channels_last else 1, 1).copy(), "g": gamma, "b": beta}
    return np.moveaxis(ort_results(model_of(nodes, feeds), feeds)[0], 1, -1 if channels_last else 1)


@pytest.mark.parametrize("channels_last", [0, 1])
def test_group_norm(channels_last):
    inputs = [normal(2, 6, 5, 6) + 30, normal(6), normal(6, seed=1)]
    oracle = lambda *given: [standard_group_norm(*given, channels_last)]  # noqa: E731
    agrees(
        "GroupNorm",
        inputs,
        np.float16,
        single=(1, 2),
        oracle=oracle,
        groups=3,
        activation=1,
        channels_last=channels_last,
    )


@pytest.mark.parametrize("skip", [(2, 6), (2, 1, 1, 6), (2, 4, 5, 6)])
def test_skip_group_norm(skip):
    def oracle(x, gamma, beta, skip, bias):
        total = x + (skip if skip.ndim == 4 else skip[:, None, None]) + bias
        return standard_group_norm(total, gamma, beta, 1), total

    inputs = [normal(2, 4, 5, 6), normal(6), normal(6, seed=1), normal(*skip, seed=2), normal(6, seed=3)]
    agrees("SkipGroupNorm", inputs, outputs=2, oracle=oracle, groups=3, activation=1)


def with_buffer(tokens, held, beams=None):
    new = [normal(4, tokens, 16, seed=seed) for seed in range(3)]
    return [*new, None, None, None, normal(4, 2, 12, 8), normal(4, 2, 12, 8, seed=1), np.int32([held]), beams]


@pytest.mark.parametrize(("tokens", "held", "causal"), [(1, 5, 0), (3, 0, 1), (10, 2, 1), (3, 4, 0)])
def test_multi_head_attention_with_a_shared_buffer(tokens, held, causal):
    agrees("MultiHeadAttention", with_buffer(tokens, held), outputs=3, num_heads=2, unidirectional=causal)


def test_multi_head_attention_follows_the_beams():
    beams = np.random.default_rng(0).integers(2, size=(2, 2, 12), dtype=np.int32)
    agrees("MultiHeadAttention", with_buffer(1, 5, beams), outputs=3, num_heads=2)


def test_a_shared_buffer_is_written_in_place_and_each_length_replays():
    model, feeds = one_node("MultiHeadAttention", with_buffer(1, 0), 3, (), num_heads=2)
    feeds["x7"][:] = np.nan  # leftovers
    session = webgpu_session(model)
    binding = session.io_binding()
    binding.bind_output("y0")
    for past, present in ("x6", "y1"), ("x7", "y2"):
        buffer = ortwgpu.OrtValue.ortvalue_from_numpy(feeds[past], "webgpu")
        binding.bind_ortvalue_input(past, buffer)
        binding.bind_ortvalue_output(present, buffer)
    for held in range(4):
        feeds |= {"x1": normal(4, 1, 16, seed=held), "x8": np.int32([held])}
        for name in "x0", "x1", "x2", "x8":
            binding.bind_cpu_input(name, feeds[name])
        session.run_with_iobinding(binding)
        want, feeds["x6"], feeds["x7"] = ort_results(model, feeds)
        assert_close(binding.get_outputs()[0].numpy(), want)
    assert session.capture.latest[0].outcome == "replayed"
    assert "copy" not in {row.kernel for row in session.kernel_choices}
    binding.bind_cpu_input("x8", np.int32([12]))
    with pytest.raises(ortwgpu.OrtError, match="no room"):
        session.run_with_iobinding(binding)
