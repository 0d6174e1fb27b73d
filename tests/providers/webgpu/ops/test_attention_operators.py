"""Attention and rotary embeddings, ONNX's and ONNX Runtime's, within a browser's limits."""

import functools

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from ortwgpu import OrtError
from tests.oracle import check, check_op, model_of, node, normal

BROWSER = {"limits": "browser"}
microsoft = functools.partial(check_op, domain="com.microsoft", options=BROWSER)
ANGLES = np.cos(normal(16, 8)), np.sin(normal(16, 8))
SOME_ROWS_HIDDEN = np.tril(np.ones((3, 5), bool), -1)


def normals(count, *shape):
    return list(normal(count, *shape))


@pytest.mark.parametrize(
    ("more", "outputs", "attributes"),
    [
        ({}, 1, {"is_causal": 1, "softcap": 0.8}),
        ({"mask": SOME_ROWS_HIDDEN}, 4, {"qk_matmul_output_mode": 3}),
        ({"mask": normal(4, 3, 4), "lengths": np.int64([5, 2])}, 1, {"is_causal": 1, "left_window_size": 1}),
        ({"past_key": normal(2, 2, 2, 8), "past_value": normal(2, 2, 2, 6)}, 4, {"right_window_size": 1, "scale": 0.2}),
    ],
    ids=["causal", "hidden rows", "short mask and lengths", "past"],
)
def test_onnx_attention_with_grouped_heads(more, outputs, attributes):
    feeds = {"q": normal(2, 4, 3, 8), "k": normal(2, 2, 5, 8), "v": normal(2, 2, 5, 6), **more}
    inputs = [name * (name in feeds) for name in ("q", "k", "v", "mask", "past_key", "past_value", "lengths")]
    names = ["y", "present_key", "present_value", "scores"][:outputs]
    model = model_of([node("Attention", inputs, names, **attributes)], feeds, outputs=names, opset=25)
    check(model, feeds, ReferenceEvaluator(model).run(None, feeds), **BROWSER)


@pytest.mark.parametrize("size", [4, 260], ids=["running softmax", "stored scores"])
def test_a_hidden_row_gives_zeros_but_a_nan_stays(size):
    query, ones = normal(1, 1, 3, size), np.ones((1, 1, 5, size), np.float32)
    query[0, 0, 1, 0] = np.nan
    want = np.float32([[0], [np.nan], [1]]) * ones[:, :, :3]
    check_op("Attention", query, ones, ones, SOME_ROWS_HIDDEN, opset=23, want=want)


def test_rotary_embeddings():
    positions = np.int64([[0, 15, 3], [7, 7, 1]])
    check_op("RotaryEmbedding", normal(2, 2, 3, 16), *ANGLES, positions, interleaved=1, opset=23)
    check_op("RotaryEmbedding", normal(2, 3, 32), *(each[positions] for each in ANGLES), num_heads=2, opset=23)
    microsoft("RotaryEmbedding", normal(2, 3, 40), np.int64([4]), *ANGLES, num_heads=2, rotary_embedding_dim=16)


def test_a_position_past_the_rotary_cache_is_an_error():
    x = normal(1, 1, 2, 16)
    with pytest.raises(OrtError, match="out of range for the rotary cache"):
        check_op("RotaryEmbedding", x, *ANGLES, np.int64([[3, 16]]), opset=23, want=x)


@pytest.mark.parametrize(
    ("mask", "unidirectional"),
    [
        (np.int32([4, 2]), 0),
        (np.int32([4, 3, 1, 0]), 0),
        (np.int32([[1, 1, 0, 1], [1, 0, 0, 0]]), 1),
        (np.triu(np.ones((2, 4, 4), np.int32)), 0),
    ],
)
def test_attention_with_each_kind_of_mask(mask, unidirectional):
    inputs = normal(2, 4, 6), normal(6, 28) / 2, normal(28), mask, None, normal(1, 2, 4, 4)
    microsoft("Attention", *inputs, num_heads=2, qkv_hidden_sizes=[8, 8, 12], unidirectional=unidirectional)


def test_attention_with_a_past():
    inputs = normal(2, 2, 6), normal(6, 24) / 2, normal(24), None, normal(2, 2, 2, 3, 4)
    microsoft("Attention", *inputs, outputs=2, num_heads=2, unidirectional=1)


def test_multi_head_attention_with_a_past_or_cached_keys():
    inputs = *normals(3, 2, 2, 8), normal(24), None, normal(1, 2, 2, 5), *normals(2, 2, 2, 3, 4)
    microsoft("MultiHeadAttention", *inputs, outputs=3, num_heads=2, unidirectional=1)
    microsoft("MultiHeadAttention", normal(2, 3, 8), *normals(2, 2, 2, 5, 4), normal(24), num_heads=2)


def test_packed_multi_head_attention_equals_the_unpacked():
    parts = normals(3, 2, 4, 8)
    want = microsoft("MultiHeadAttention", *parts, num_heads=2).run(None, dict(zip(["x0", "x1", "x2"], parts)))
    packed = np.stack([part.reshape(2, 4, 2, 4) for part in parts], axis=3)
    microsoft("MultiHeadAttention", packed, num_heads=2, want=want)
    microsoft("MultiHeadAttention", parts[0], packed[:, :, :, 1:], num_heads=2, want=want)


def group_query(tokens, past, lengths, total, *more, dtype=np.float32, **attributes):
    batch = len(lengths)
    floats = normal(batch, tokens, 64), *normals(2, batch, tokens, 32), *normals(2, batch, 2, past, 16)
    inputs = *(each.astype(dtype) for each in floats), np.int32(lengths) - 1, np.int32(total), *more
    microsoft("GroupQueryAttention", *inputs, outputs=3, num_heads=4, kv_num_heads=2, **attributes)


@pytest.mark.parametrize(
    ("tokens", "past", "lengths"),
    [(4, 0, [4, 4]), (1, 5, [6, 3]), (3, 2, [5]), (1, 8, [4, 2])],
    ids=["prompt", "next token", "second prompt", "buffer with room"],
)
def test_group_query_attention(tokens, past, lengths):
    group_query(tokens, past, lengths, max(lengths), *ANGLES, do_rotary=1, local_window_size=3, softcap=2.0)


def test_float16_group_query_attention_with_a_smooth_softmax():
    group_query(1, 5, [6, 3], 6, dtype=np.float16, smooth_softmax=1)


def test_packed_group_query_attention_with_positions_a_bias_and_a_sink():
    inputs = normal(1, 3, 128), None, None, *normals(2, 1, 2, 0, 16), np.int32([2]), np.int32(3), *ANGLES
    extras = 5 + np.arange(3)[None], normal(1, 4, 3, 3), normal(4)
    microsoft("GroupQueryAttention", *inputs, *extras, outputs=3, num_heads=4, kv_num_heads=2, do_rotary=1)


def test_a_sequence_longer_than_its_cache_is_an_error():
    with pytest.raises(OrtError, match="`seqlens_k` does not agree"):
        group_query(1, 5, [6, 9], 6, want=[])
