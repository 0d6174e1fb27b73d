"""Values at the edges: precision, overflow, signs, ties, scalars and empty tensors."""

import math

import numpy as np
import pytest

from ortwgpu.providers.cpu.ops.activations import CACHE_BLOCK
from tests.providers.cpu.oracle import assert_matches_onnxruntime, normal, run, whole

UNARY = "Abs Elu Erf Exp Gelu HardSigmoid HardSwish LeakyRelu Mish Neg Relu Round Sigmoid Sign Softplus Tanh".split()  # noqa: SIM905


def test_erf_is_accurate_to_float32_everywhere():
    huge = np.geomspace(1e-30, 3e38, 500)
    x = np.concatenate([np.linspace(-7, 7, 2 * CACHE_BLOCK + 3), huge, -huge, [np.inf, -np.inf, np.nan]]).astype("f")
    np.testing.assert_allclose(run("Erf", x)[0], [math.erf(value) for value in x], rtol=4e-7, atol=0)


@pytest.mark.parametrize("op_type", UNARY)
@pytest.mark.parametrize(
    "x", [np.float32(-1.5), normal(2, 0), np.float32([-200, -2.5, 0, 0.5, 80]), normal(5, dtype="e")]
)
def test_unary_operators_keep_shape_and_type(op_type, x):
    tolerance = 2e-3 if x.dtype == np.float16 else 2e-5
    assert_matches_onnxruntime(op_type, x, tolerance=tolerance)


@pytest.mark.parametrize("op_type", ["Div", "Mod"])
def test_integer_division_with_every_sign(op_type):
    assert_matches_onnxruntime(op_type, np.int64([7, -7, 7, -7, 2**62 + 1]), np.int64([2, 2, -2, -2, 3]))


@pytest.mark.parametrize(
    ("base", "exponent"),
    [
        (np.float32([-2, 0, 3]), np.float32(2)),
        (np.float32([-2, 0, 3]), np.float32([[3]])),
        (np.float32([-2, 4, 9]), np.float32(0.5)),
        (np.float32([-2, 4]), np.int64([3, -1])),
        (np.int32([2, -1, 5]), np.int64([-1, -3, 4])),
        (np.int64([4, 9]), np.float32([0.5, 2])),
    ],
)
def test_pow_has_the_type_of_its_base(base, exponent):
    assert_matches_onnxruntime("Pow", base, exponent)


@pytest.mark.parametrize("op_type", ["Relu", "LeakyRelu", "Clip", "ReduceMax"])
def test_nan_is_kept(op_type):
    bounds = [np.float32(0), np.float32(1)] if op_type == "Clip" else []
    assert np.isnan(run(op_type, np.float32([np.nan, 1]), *bounds)[0][0])


def test_float16_accumulates_in_float32():
    ones = np.ones((5000, 2), np.float16)
    assert run("ReduceSum", ones, np.int64([0]))[0].tolist() == [[5000, 5000]]
    assert run("MatMul", ones.T, ones)[0].tolist() == [[5000, 5000]] * 2
    assert run("ReduceMean", ones * 100)[0].tolist() == [[100]]


def test_a_long_sum_across_rows_does_not_drift():
    (got,) = run("ReduceSum", np.full((1_000_000, 2), 0.1, np.float32), np.int64([0]))
    np.testing.assert_allclose(got, 100_000, rtol=1e-6)


def test_layer_normalization_survives_a_large_mean():
    (got,) = run("LayerNormalization", np.float32([[40000, 40001, 40002, 40003]]), np.ones(4, np.float32))
    np.testing.assert_allclose(got, np.array([[-1.5, -0.5, 0.5, 1.5]]) / 1.25001**0.5, rtol=1e-6)


def test_softmax_of_a_fully_masked_row_is_uniform():
    assert run("Softmax", np.full((1, 4), np.finfo(np.float32).min))[0].tolist() == [[0.25] * 4]


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_prefers_the_earlier_of_equals(largest):
    assert_matches_onnxruntime("TopK", whole(0, 3, 4, 9), np.int64([5]), outputs=2, largest=largest)


@pytest.mark.parametrize(("left", "right"), [((3,), (3,)), ((2, 4, 3), (3,)), ((2, 0, 3), (3, 5)), ((2, 2, 0), (0, 5))])
def test_matmul_of_vectors_and_empty_matrices(left, right):
    assert_matches_onnxruntime("MatMul", normal(*left), normal(*right))


def test_matmul_integer_is_exact_beyond_float32():
    a, b = whole(250, 256, 3, 3001, dtype=np.uint8), whole(120, 128, 3001, 2, dtype=np.int8)
    (got,) = run("MatMulInteger", a, b, np.uint8(1), np.int8([-128, -127]))
    np.testing.assert_array_equal(got, (a.astype(np.int64) - 1) @ (b.astype(np.int64) + np.array([128, 127])))


@pytest.mark.parametrize("x", [normal(4, 33), np.abs(normal(7)), np.zeros(3, np.float32)])
def test_dynamic_quantize_linear(x):
    assert_matches_onnxruntime("DynamicQuantizeLinear", x, outputs=3)


def test_quantize_linear_saturates():
    x = np.float32([-np.inf, -1e20, -2.5, 0.5, 1.5, 1e20, np.inf])
    assert run("QuantizeLinear", x, np.float32(1), np.int8(1))[0].tolist() == [-128, -128, -1, 1, 3, 127, 127]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("transformation", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize("scales", [[1, 1, 2, 1.7], [1, 1, 0.5, 0.75]])
def test_resize(mode, transformation, scales):
    attributes = {"mode": mode, "coordinate_transformation_mode": transformation}
    assert_matches_onnxruntime("Resize", normal(1, 2, 6, 8), None, np.float32(scales), **attributes)


ALPHAS_AND_BETAS = {"activation_alpha": [0.3, 0.7, 0.4, 1.5], "activation_beta": [0.4, 0.6, 0.1]}


@pytest.mark.parametrize(
    ("op_type", "gates", "attributes"),
    [
        ("RNN", 1, {"activations": ["Relu", "Tanh"]}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1, "clip": 0.8}),
        ("RNN", 1, {"activations": ["Softsign", "LeakyRelu"], "activation_alpha": [0.3]}),
        ("GRU", 3, {"activations": ["HardSigmoid", "Elu", "Sigmoid", "ThresholdedRelu"], **ALPHAS_AND_BETAS}),
        (
            "LSTM",
            4,
            {"activations": ["HardSigmoid", "Tanh", "ScaledTanh", "Sigmoid", "Affine", "Elu"], **ALPHAS_AND_BETAS},
        ),
        ("LSTM", 4, {"activations": ["HardSigmoid", "Tanh", "Tanh"] * 2}),
        ("LSTM", 4, {}),
        ("LSTM", 4, {"input_forget": 1, "clip": 0.8}),
    ],
)
def test_recurrent_operators_stop_at_each_sequences_length(op_type, gates, attributes):
    weights = normal(2, gates * 4, 6) / 2, normal(2, gates * 4, 4) / 2, normal(2, gates * 8)
    inputs = normal(5, 3, 6), *weights, np.int32([5, 2, 1]), normal(2, 3, 4)
    outputs = 3 if op_type == "LSTM" else 2
    assert_matches_onnxruntime(
        op_type, *inputs, outputs=outputs, hidden_size=4, direction="bidirectional", **attributes
    )


@pytest.mark.parametrize(("op_type", "x", "weights"), [("MatMul", (2, 9), (9, 3)), ("Conv", (1, 2, 9), (3, 2, 4))])
def test_constant_float16_weights_give_float16_results(op_type, x, weights):
    inputs = normal(*x, dtype=np.float16), normal(*weights, dtype=np.float16)
    assert_matches_onnxruntime(op_type, *inputs, constants=[1], tolerance=2e-3)
