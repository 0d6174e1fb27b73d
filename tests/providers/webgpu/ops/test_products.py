import numpy as np
import pytest

from tests.oracle import check, check_op, model_of, node, normal


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 8), (8,)),
        ((3, 1, 4, 8), (2, 8, 4)),
        ((2, 3, 4, 8), (8, 12)),
        ((1, 1), (1, 1)),
        ((0, 4), (4, 4)),
        ((3, 0), (0, 4)),
    ],
)
def test_matmul_follows_numpy_on_ranks_broadcasting_and_empty_tensors(a, b):
    a, b = normal(*a), normal(*b, seed=1)
    check_op("MatMul", a, b, want=np.asarray(a @ b))
    check_op("MatMul", a, b, want=np.asarray(a @ b), fixed=[1])


def test_an_infinity_stays_in_its_own_row_and_column():
    a, b = normal(3, 5), normal(5, 6)
    a[1, 0], b[0, 5] = np.inf, np.nan
    check_op("MatMul", a, b)


def test_float16_is_summed_in_float32():
    ones = np.ones((2, 5000), np.float16)
    check_op("MatMul", ones, ones.T.copy(), want=np.full((2, 2), 5000, np.float16), options={"splitK": "off"})


def test_integer_products_are_exact():
    a = (normal(5, 7) * 9000).astype(np.int32)
    check_op("MatMul", a, a.T.copy(), want=a @ a.T)


@pytest.mark.parametrize("c", [(), (1,), (6,), (1, 6), (4, 1), (4, 6)])
def test_gemm_broadcasts_c(c):
    check_op("Gemm", normal(8, 4), normal(8, 6), normal(*c), transA=1, alpha=2.0, beta=0.25)


def test_mismatched_shapes_name_the_node():
    feeds = {"a": normal(2, 3), "b": normal(4, 5)}
    with pytest.raises(ValueError, match=r"'product'.*cannot multiply shapes \[2, 3\] and \[4, 5\]"):
        check(model_of([node("MatMul", ["a", "b"], ["y"], "product")], feeds, dynamic=True), feeds, want=[None])


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(
    ("x", "w", "attributes"),
    [
        ((1, 3, 11, 10), (8, 3, 3, 2), {"strides": [2, 3], "auto_pad": "SAME_UPPER"}),
        ((2, 8, 5, 5), (7, 8, 1, 1), {}),
        ((1, 8, 5, 5), (4, 8, 1, 1), {"strides": [2, 2], "pads": [1, 1, 0, 0]}),
        ((2, 10, 6, 6), (6, 5, 3, 3), {"group": 2, "dilations": [2, 1]}),
        ((1, 16, 6, 6), (16, 8, 1, 1), {"group": 2}),
        ((2, 8, 7, 7), (8, 1, 3, 3), {"group": 8, "pads": [1, 1, 1, 1]}),
        ((1, 6, 7, 7), (9, 2, 2, 3), {"group": 3}),
        ((2, 5, 20), (4, 5, 5), {"pads": [4, 0], "dilations": [3]}),
        ((1, 2, 4, 5, 6), (3, 2, 2, 3, 2), {"auto_pad": "SAME_LOWER"}),
    ],
)
def test_conv(x, w, attributes, layout):
    fixed = [1, 2] if layout == "NHWC" else []
    inputs = normal(*x), normal(*w), normal(w[0])
    check_op("Conv", *inputs, fixed=fixed, options={"preferredLayout": layout}, **attributes)


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("MaxPool", {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 1, 1, 0], "ceil_mode": 1}),
        ("AveragePool", {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "dilations": [2, 1]}),
        (
            "AveragePool",
            {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1, "count_include_pad": 1},
        ),
        ("LpPool", {"kernel_shape": [2, 2], "p": 3}),
        ("GlobalAveragePool", {}),
        ("GlobalMaxPool", {}),
    ],
)
def test_pooling(op_type, attributes, channels):
    check_op(op_type, normal(2, channels, 8, 7), **attributes)


def test_max_pool_keeps_nan():
    x = np.float32([[[1, np.nan, 3, 2]]])
    check_op("MaxPool", x, kernel_shape=[2], want=np.float32([[[np.nan, np.nan, 3]]]))


def test_layer_norm_keeps_its_digits_beside_a_large_mean():
    want = np.float32([[-1.5, -0.5, 0.5, 1.5]]) / np.float32(1.25001**0.5)
    check_op("LayerNormalization", np.float32([[40000, 40001, 40002, 40003]]), np.ones(4, np.float32), want=want)


@pytest.mark.parametrize("shape", [(3, 5), (2, 3, 384), (2, 20_000)])
def test_layer_norm_and_its_statistics(shape):
    check_op("LayerNormalization", normal(*shape) + 3, normal(shape[-1]), normal(shape[-1]), outputs=3, tolerance=1e-4)
