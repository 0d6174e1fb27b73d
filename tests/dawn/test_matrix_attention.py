"""Attention over a prompt on tensor cores, against ONNX Runtime in float32."""

import numpy as np
import pytest

from tests.dawn.test_matrix_products import check_halves, halves

SPELLED_OUT = "t = Transpose<perm=[0, 1, 3, 2]>(k) s = MatMul(q, t) m = Add(s, mask) p = Softmax(m) y = MatMul(p, v)"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


def heads(queries, keys, depth, value_depth=None):
    feeds = halves(q=(2, 2, queries, depth), k=(2, 1, keys, depth), v=(2, 1, keys, value_depth or depth))
    return feeds | {"q": feeds["q"] / np.float16(depth**0.5)}


@pytest.mark.parametrize(
    ("queries", "keys", "depth", "value_depth"), [(70, 101, 16, 16), slow(9, 5, 16, 16), slow(70, 101, 32, 48)]
)
def test_masked_attention_is_right_at_every_edge(queries, keys, depth, value_depth):
    feeds = heads(queries, keys, depth, value_depth) | halves(mask=(2, 1, queries, keys))
    feeds["mask"][0, :, :, : keys // 2] = -np.inf
    check_halves(SPELLED_OUT, feeds)


def test_scores_that_keep_growing_raise_the_peak_before_a_weight_overflows():
    feeds = heads(20, 200, 16) | {"mask": np.linspace(-60, 60, 200).astype(np.float16)}
    check_halves(SPELLED_OUT, feeds)


@pytest.mark.sweep(one_in=3)
@pytest.mark.parametrize("settings", ["", ", local_window_size=20, softcap=3.0", ", smooth_softmax=1"])
@pytest.mark.parametrize("past", [0, 45])
def test_a_prompt_sees_only_its_own_span_of_the_cache(settings, past):
    feeds = halves(x=(1, 75, 64), keys=(1, 1, past, 16), values=(1, 1, past, 16))
    constants = {"last": np.int32([past + 74]), "total": np.int32(past + 75)}
    operator = f"com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1{settings}>"
    check_halves(f'y, k, v = {operator}(x, "", "", keys, values, last, total)', feeds, constants)
