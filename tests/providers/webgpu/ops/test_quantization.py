"""Quantized operators agree with the CPU to the last step."""

import numpy as np
import pytest

from tests.oracle import check_op, normal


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
