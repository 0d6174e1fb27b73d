"""The operators that ONNX Runtime's optimizer and quantizer write, against its own CPU kernels."""

import functools

import numpy as np
import pytest
from onnx import numpy_helper

from tests.providers.cpu.oracle import assert_matches_onnxruntime, cpu_session, normal, normals, one_node, whole

matches = functools.partial(assert_matches_onnxruntime, domain="com.microsoft")
ANGLES = np.cos(normal(16, 8)), np.sin(normal(16, 8))
BYTES = whole(-60, 60, 300, 5, dtype=np.int8)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Gelu", [normal(3, 8)], {}),
        ("BiasGelu", [normal(3, 8), normal(8)], {}),
        ("FastGelu", [normal(3, 8), normal(8)], {}),
        ("QuickGelu", [normal(3, 8)], {}),
        ("FusedConv", [normal(1, 2, 5, 5), normal(3, 2, 3, 3), normal(3), normal(1, 3, 3, 3)], {"activation": "Relu"}),
        ("FusedConv", [normal(1, 2, 5), normal(3, 2, 3)], {"activation": "Clip", "activation_params": [0.0, 1.5]}),
        ("FusedGemm", [normal(3, 4), normal(5, 4)], {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.3}),
        ("FusedMatMul", [normal(2, 4, 3), normal(2, 5, 4)], {"transA": 1, "transB": 1, "alpha": 0.5}),
        ("FusedMatMul", [normal(4, 2, 3), normal(4, 2, 5)], {"transA": 1, "transBatchA": 1, "transBatchB": 1}),
        ("MatMulIntegerToFloat", [whole(0, 255, 2, 300, dtype="B"), BYTES, normal(1), normal(5), np.uint8([9])], {}),
        ("DynamicQuantizeMatMul", [normal(2, 3, 300), BYTES, normal(5) / 50, BYTES[0], normal(5)], {}),
        ("RotaryEmbedding", [normal(2, 3, 32), [4], *ANGLES], {}),
        ("RotaryEmbedding", [normal(2, 2, 3, 16), whole(0, 16, 2, 3), *ANGLES], {"interleaved": 1}),
        ("RotaryEmbedding", [normal(1, 3, 40), [0], *ANGLES], {"num_heads": 2, "rotary_embedding_dim": 16}),
    ],
)
def test_matches_onnxruntime(op_type, inputs, attributes):
    matches(op_type, *inputs, **attributes)


@pytest.mark.parametrize(
    ("op_type", "vectors"), [("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)]
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float16, 4e-3)])
def test_skip_normalizations_also_give_their_sum(op_type, vectors, dtype, tolerance):
    inputs = [each.astype(dtype) for each in (*normals(2, 2, 3, 8), *normals(vectors, 8))]
    matches(op_type, *inputs, outputs=["y", "", "", "sum"], tolerance=tolerance)


def test_simplified_layer_normalization_in_the_default_domain():
    assert_matches_onnxruntime("SimplifiedLayerNormalization", normal(2, 3, 8), normal(8), epsilon=1e-6)


def test_embed_layer_normalization():
    ids, segments = whole(0, 9, 2, 4, dtype=np.int32), whole(0, 2, 2, 4, dtype=np.int32)
    tables, mask = (normal(9, 8), normal(6, 8), normal(2, 8)), np.int32([[1, 1, 1, 0], [1, 0, 0, 0]])
    matches("EmbedLayerNormalization", ids, segments, *tables, *normals(2, 8), mask, outputs=3)


MASKS = [None, np.int32([4, 2]), np.int32([[1, 1, 0, 1], [0, 0, 0, 0]]), np.triu(np.ones((2, 4, 4), np.int32))]


@pytest.mark.parametrize("mask", [*MASKS, np.int32([4, 3, 1, 0])])
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_attention_with_each_kind_of_mask(mask, unidirectional):
    inputs = normal(2, 4, 6), normal(6, 24) / 2, normal(24), mask
    matches("Attention", *inputs, num_heads=2, unidirectional=unidirectional, tolerance=2e-3)


def test_attention_with_a_past():
    inputs = normal(2, 2, 6), normal(6, 24) / 2, normal(24), None, normal(2, 2, 2, 3, 4)
    matches("Attention", *inputs, outputs=2, num_heads=2, unidirectional=1)


def test_attention_with_a_bias_and_wider_values():
    inputs = normal(2, 4, 6), normal(6, 28) / 2, normal(28), None, None, normal(1, 2, 4, 4)
    matches("Attention", *inputs, num_heads=2, qkv_hidden_sizes=[8, 8, 12], scale=0.3)


@pytest.mark.parametrize("mask", MASKS)
def test_multi_head_attention_with_each_kind_of_mask(mask):
    matches("MultiHeadAttention", *normals(3, 2, 4, 8), normal(24), mask, num_heads=2, tolerance=2e-3)


def test_multi_head_attention_with_a_past():
    inputs = *normals(3, 2, 2, 8), None, None, normal(1, 2, 2, 5), *normals(2, 2, 2, 3, 4)
    matches("MultiHeadAttention", *inputs, outputs=3, num_heads=2, unidirectional=1)


def test_multi_head_attention_across_cached_keys():
    matches("MultiHeadAttention", normal(2, 3, 8), *normals(2, 2, 2, 5, 4), normal(24), num_heads=2)


def test_packed_multi_head_attention_equals_the_unpacked():
    parts = normals(3, 2, 4, 8)
    packed = np.stack([part.reshape(2, 4, 2, 4) for part in parts], axis=3)
    results = []
    for inputs in parts, [packed], [parts[0], packed[:, :, :, 1:]]:
        model, feeds = one_node("MultiHeadAttention", *inputs, domain="com.microsoft", num_heads=2)
        results.append(cpu_session(model).run(None, feeds)[0])
    np.testing.assert_allclose(results[1:], [results[0]] * 2, atol=1e-6)


@pytest.mark.parametrize(
    ("tokens", "past", "lengths"),
    [(4, 0, [4, 4]), (1, 5, [6, 3]), (3, 2, [5]), (1, 8, [4, 2])],
    ids=["prompt", "next token", "second prompt", "buffer with room"],
)
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "scale": 0.1},
        {"local_window_size": 2},
        {"softcap": 0.7, "smooth_softmax": 1},
    ],
)
def test_group_query_attention(tokens, past, lengths, attributes):
    batch = len(lengths)
    new = normal(batch, tokens, 64), *normals(2, batch, tokens, 32)
    inputs = *new, *normals(2, batch, 2, past, 16), np.int32(lengths) - 1, np.int32(max(lengths))
    angles = ANGLES if "do_rotary" in attributes else ()
    matches("GroupQueryAttention", *inputs, *angles, outputs=3, num_heads=4, kv_num_heads=2, **attributes)


@pytest.mark.parametrize(("tokens", "past"), [(3, 0), (1, 2)])
def test_packed_group_query_attention_with_positions_a_bias_and_a_sink(tokens, past):
    inputs = normal(1, tokens, 128), None, None, *normals(2, 1, 2, past, 16), np.int32([2]), np.int32(3), *ANGLES
    extras = 5 + np.arange(tokens)[None], normal(1, 4, tokens, 3), normal(4)
    matches("GroupQueryAttention", *inputs, *extras, outputs=3, num_heads=4, kv_num_heads=2, do_rotary=1)


def four_bit_inputs(bits=4, zero_points=None):
    """K is 40, so the last of three blocks is partly padding."""
    zeros = {
        None: None,
        "packed": whole(0, 256, 5, -(-3 * bits // 8), dtype=np.uint8),
        "float": whole(0, 2**bits, 5, 3, dtype=np.float32),
    }
    return normal(2, 3, 40), whole(0, 256, 5, 3, 2 * bits, dtype=np.uint8), normal(5, 3) / 2**bits, zeros[zero_points]


@pytest.mark.parametrize(("bits", "zero_points"), [(4, None), (4, "packed"), (4, "float"), (8, "packed"), (2, None)])
def test_matmul_n_bits(bits, zero_points):
    inputs = *four_bit_inputs(bits, zero_points), None, normal(5)
    matches("MatMulNBits", *inputs, constants=[1, 2], K=40, N=5, bits=bits, block_size=16)


@pytest.mark.parametrize("overridable", [False, True])
def test_unpacked_weights_are_not_kept_when_a_run_can_change_them(overridable):
    inputs = four_bit_inputs()[:3]
    model, feeds = one_node("MatMulNBits", *inputs, domain="com.microsoft", constants=[1], K=40, N=5, block_size=16)
    if overridable:
        model.graph.initializer.append(numpy_helper.from_array(inputs[2], "x2"))
    session = cpu_session(model)
    (first,) = session.run(None, feeds)
    np.testing.assert_allclose(session.run(None, feeds | {"x2": inputs[2] * 2})[0], first * 2)
