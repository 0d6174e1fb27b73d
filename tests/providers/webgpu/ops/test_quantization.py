"""Quantized operators agree with the CPU to the last step."""

import numpy as np
import pytest

from tests.oracle import check, check_op, model_of, node, normal, ort_results
from tests.providers.cpu.oracle import assert_matches_onnxruntime, cpu_session

MICROSOFT = "com.microsoft"


def whole(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
def test_values_at_and_next_to_a_tie(dtype):
    scales = np.geomspace(1e-6, 1e3, 101, dtype=np.float32)
    ties = np.arange(-300.5, 300, dtype=np.float32)[:, None] * scales
    x = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), 0 * ties[:1], np.inf * ties[:1]])
    zero_points, limits = whole(dtype, 101), np.iinfo(dtype)
    want = (np.rint(x / scales) + zero_points).clip(limits.min, limits.max).astype(dtype)
    check_op("QuantizeLinear", x, scales, zero_points, want=want)


def test_blocks_with_a_short_last_one():
    scales, zero_points = abs(normal(2, 3, 3)) / 50, whole(np.int8, 2, 3, 3)
    check_op("QuantizeLinear", normal(2, 10, 3), scales, zero_points, block_size=4)
    check_op("DequantizeLinear", whole(np.int8, 2, 10, 3), scales, zero_points, block_size=4)


def test_dequantize_for_each_slice_and_without_a_zero_point():
    check_op("DequantizeLinear", whole(np.uint8, 3, 5), abs(normal(3)), whole(np.uint8, 3), axis=0)
    check_op("DequantizeLinear", whole(np.int32, 7), np.float32(0.25))


@pytest.mark.parametrize("x", [normal(70, 1001), abs(normal(9)), -abs(normal(9)), np.zeros(9, np.float32)])
def test_dynamic_quantization(x):
    check_op("DynamicQuantizeLinear", x, outputs=3, tolerance=1e-9)


@pytest.mark.parametrize("fixed", [(), (1, 3)])
def test_an_integer_product_is_exact_beyond_what_float32_holds(fixed):
    a, b = whole(np.uint8, 2, 3, 2001) | 0xC0, whole(np.int8, 2001, 5) & 0x7F
    b_zero_points = np.int8([-128, -100, 0, 5, 127])
    want = (a.astype(np.int32) - 3) @ (b.astype(np.int32) - b_zero_points)
    check_op("MatMulInteger", a, b, np.uint8(3), b_zero_points, fixed=fixed, want=want)


def test_a_quantized_product():
    a, b = whole(np.uint8, 2, 5, 16), whole(np.uint8, 16, 7)
    scales, zero_point = np.float32([0.01, 0.02, 0.05]), np.uint8(128)
    check_op("QLinearMatMul", a, scales[0], zero_point, b, scales[1], zero_point, scales[2], zero_point)


def on_both_providers(op_type, *inputs, **details):
    check_op(op_type, *inputs, **details)
    assert_matches_onnxruntime(op_type, *inputs, **details)


@pytest.mark.parametrize(
    ("shape", "geometry"),
    [((5, 6, 3, 2), {"pads": [1, 0, 2, 1], "strides": [2, 1]}), ((6, 1, 3, 3), {"group": 6, "auto_pad": "SAME_UPPER"})],
)
@pytest.mark.parametrize("zero_points", [(), (np.uint8(131), np.uint8(7))])
def test_an_integer_convolution_pads_with_the_zero_point(shape, geometry, zero_points):
    on_both_providers("ConvInteger", whole(np.uint8, 2, 6, 7, 5), whole(np.uint8, *shape), *zero_points, **geometry)


@pytest.mark.parametrize("result", [(), (np.float32(0.7), np.uint8(120))])
def test_a_quantized_gemm_gives_floats_or_integers(result):
    a, b = (whole(np.uint8, 9, 3), np.float32(0.02), np.uint8(128)), whole(np.uint8, 9, 5)
    columns, bias = (abs(normal(5)) / 50, whole(np.uint8, 5)), whole(np.int16, 3, 1).astype(np.int32)
    on_both_providers("QGemm", *a, b, *columns, bias, *result, transA=1, alpha=0.5, domain=MICROSOFT)


def test_a_quantized_sum_broadcasts_and_needs_no_zero_point_for_its_result():
    a, b, scales = whole(np.int8, 4, 1), whole(np.int8, 5), np.float32([0.011, 0.023, 0.0173])
    on_both_providers("QLinearAdd", a, scales[0], np.int8(-9), b, scales[1], np.int8(3), scales[2], domain=MICROSOFT)


@pytest.mark.parametrize("opset", [12, 13])
def test_a_quantized_softmax_has_the_meaning_of_its_opset(opset):
    inputs = whole(np.uint8, 2, 3, 4), np.float32(0.02), np.uint8(9), np.float32(1 / 256), np.uint8(0)
    feeds = {f"x{index}": np.asarray(x) for index, x in enumerate(inputs)}
    model = model_of([node("QLinearSoftmax", list(feeds), ["y"], domain=MICROSOFT, axis=1, opset=opset)], feeds)
    check(model, feeds)
    np.testing.assert_array_equal(cpu_session(model).run(None, feeds), ort_results(model, feeds))


def test_quantized_attention_extends_its_past():
    x, weights, scales = whole(np.uint8, 2, 3, 8), whole(np.uint8, 8, 24), (np.float32(0.01), abs(normal(24)) / 200)
    inputs = x, weights, normal(24), *scales, None, np.uint8(128), whole(np.uint8, 24), normal(2, 2, 2, 5, 4)
    on_both_providers("QAttention", *inputs, outputs=2, num_heads=2, unidirectional=1, domain=MICROSOFT)
