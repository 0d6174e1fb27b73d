"""The normalizations that are built on the row kernel and on reductions."""

import numpy as np
import pytest

from tests.oracle import check, check_op, model_of, node, normal

IMAGE = normal(2, 6, 5, 3)


def test_group_and_instance_normalization():
    check_op("GroupNormalization", IMAGE, normal(6), normal(6, seed=1), num_groups=2)
    check_op("InstanceNormalization", IMAGE, normal(6), normal(6, seed=1), epsilon=0.1)


def test_float16_instance_normalization_of_a_large_image():
    x = (normal(1, 2, 256, 256) + 2).astype(np.float16)
    wide = x.astype(np.float64)
    want = (wide - wide.mean((2, 3), keepdims=True)) / np.sqrt(wide.var((2, 3), keepdims=True) + 1e-5)
    check_op("InstanceNormalization", x, np.float16([1, 1]), np.float16([0, 0]), want=want.astype(np.float16))


def test_mean_variance_normalization_with_a_large_mean():
    want = np.float32([[-1.5, -0.5, 0.5, 1.5]]) / np.float32(1.25**0.5)
    check_op("MeanVarianceNormalization", np.float32([[40000, 40001, 40002, 40003]]), axes=[1], want=want)


@pytest.mark.parametrize(("p", "unit"), [(1, [3 / 7, -4 / 7]), (2, [0.6, -0.8])])
def test_lp_normalization_of_zeros_and_of_numbers_whose_squares_overflow(p, unit):
    x = np.float32([[3, -4], [3e30, -4e30], [0, 0]])
    check_op("LpNormalization", x.T, p=p, axis=0, want=np.float32([unit, unit, [0, 0]]).T)


def test_local_response_normalization():
    check_op("LRN", IMAGE, size=5, alpha=0.7, beta=0.6, bias=1.5)


def test_an_even_response_window_reaches_further_up():
    x = np.float32([1, 2, 3]).reshape(1, 3, 1, 1)
    check_op("LRN", x, size=2, alpha=2.0, beta=1.0, want=x / np.float32([6, 14, 10]).reshape(x.shape))


@pytest.mark.parametrize(
    ("op_type", "vectors"), [("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_skip_normalizations_also_give_their_sum(op_type, vectors, dtype):
    shapes = [(2, 3, 8)] * 2 + [(8,)] * vectors
    feeds = {f"x{index}": normal(*shape, seed=index, dtype=dtype) for index, shape in enumerate(shapes)}
    nodes = [node(op_type, list(feeds), ["y", "", "", "sum"], domain="com.microsoft")]
    check(model_of(nodes, feeds, outputs=["y", "sum"]), feeds)


def test_simplified_layer_normalization_in_the_default_domain():
    check_op("SimplifiedLayerNormalization", normal(2, 3, 8), normal(8), epsilon=1e-6)


def test_embed_layer_normalization():
    ids, mask = np.int32([[8, 0, 3, 3], [1, 2, 7, 5]]), np.int32([[1, 1, 1, 0], [1, 0, 0, 0]])
    tables = normal(9, 8), normal(6, 8), normal(2, 8), normal(8), normal(8, seed=1)
    check_op("EmbedLayerNormalization", ids, ids % 2, *tables, mask, outputs=3, domain="com.microsoft")
