"""Quantized operators. numpy has no quick integer product, so we use float BLAS wherever that is exact."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from ortwgpu.providers.cpu.arrays import (
    NUMPY_TYPES,
    Array,
    axis_index,
    numpy_type,
    per_channel,
    widen,
)
from ortwgpu.providers.cpu.ops.convolution import conv
from ortwgpu.providers.cpu.ops.products import matmul
from ortwgpu.providers.cpu.table import kernel, since
from ortwgpu.providers.microsoft import MICROSOFT

QUANTIZED_TYPES = NUMPY_TYPES | {ir.DataType.INT4, ir.DataType.UINT4}
EXACT_DEPTH = 256
"""This many products of two 8-bit differences add up to less than 2**24, where float32 holds every integer."""


def _spread(parameter: Array, x: Array, axis: int, block_size: int) -> Array:
    """A scale or zero point for the whole tensor, for each slice or for each block, shaped to broadcast on `x`."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = axis_index(axis, x.ndim)
    if block_size:
        return parameter.take(np.arange(x.shape[axis]) // block_size, axis)
    return parameter.reshape(x.shape[axis], *[1] * (x.ndim - axis - 1))


def _round_and_saturate(steps: Array, zero_point: Array) -> Array:
    limits = ir.DataType.from_numpy(zero_point.dtype)
    return (np.rint(widen(steps)) + zero_point.astype(np.float32)).clip(limits.min, limits.max).astype(zero_point.dtype)


def _centred(x: Array, zero_point: Array | None, dtype: type = np.float32) -> Array:
    result: Array = x.astype(dtype)
    if zero_point is not None:
        result -= zero_point.astype(dtype)
    return result


@kernel("QuantizeLinear", types=QUANTIZED_TYPES, opsets=since(10))
@kernel("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    if zero_point is None:
        zero_point = np.zeros((), numpy_type(output_dtype or ir.DataType.UINT8))
    if precision:
        x, scale = x.astype(numpy_type(precision)), scale.astype(numpy_type(precision))
    return _round_and_saturate(x / _spread(scale, x, axis, block_size), _spread(zero_point, x, axis, block_size))


@kernel("DequantizeLinear", types=QUANTIZED_TYPES, opsets=since(10))
@kernel("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    result = _centred(x, None if zero_point is None else _spread(zero_point, x, axis, block_size))
    result *= _spread(widen(scale), x, axis, block_size)
    return result.astype(numpy_type(output_dtype) if output_dtype else scale.dtype, copy=False)


@kernel("DynamicQuantizeLinear", opsets=since(11))
def dynamic_quantize_linear(x: Array) -> tuple[Array, Array, Array]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.asarray((high - low) / 255 if high != low else 1, np.float32)
    zero_point = _round_and_saturate(-low / scale, np.zeros((), np.uint8))
    return _round_and_saturate(x / scale, zero_point), scale, np.asarray(zero_point)


def _for_each_row(parameter: Array) -> Array:
    """The left matrix's scale or zero point: one number, or one for each row."""
    if parameter.ndim != 1:
        return parameter
    return parameter.reshape(()) if parameter.size == 1 else parameter[:, None]


@kernel("MatMulInteger", opsets=since(10))
def matmul_integer(a: Array, b: Array, a_zero_point: Array | None = None, b_zero_point: Array | None = None) -> Array:
    left = _centred(a, None if a_zero_point is None else _for_each_row(a_zero_point))
    right = _centred(b, b_zero_point)
    if b.ndim < 2 or a.shape[-1] != b.shape[-2]:
        # Nothing to cut into parts: a vector, which float64 sums exactly, or a mismatch, which `matmul` reports.
        return matmul(left.astype(np.float64), right.astype(np.float64)).astype(np.int64).astype(np.int32)
    parts = (slice(start, start + EXACT_DEPTH) for start in range(0, max(a.shape[-1], 1), EXACT_DEPTH))
    products = (matmul(left[..., part], right[..., part, :]).astype(np.int32) for part in parts)
    result = next(products)
    for product in products:
        result += product
    return result


@kernel("QLinearMatMul", types=NUMPY_TYPES, opsets=since(10))
def quantized_matmul(
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
) -> Array:
    factor = widen(_for_each_row(a_scale)) * widen(b_scale) / widen(_for_each_row(y_scale))
    total = matmul_integer(a, b, a_zero_point, b_zero_point)
    return _round_and_saturate(total.astype(np.float32) * factor, _for_each_row(y_zero_point))


@kernel("QGemm", domain=MICROSOFT)
def quantized_gemm(
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    c: Array | None = None,
    y_scale: Array | None = None,
    y_zero_point: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    """`c` is in the units of the integer product. Without a scale of its own, the result is float."""
    total = matmul_integer(a.T if transA else a, b.T if transB else b, a_zero_point, b_zero_point)
    if c is not None:
        total += c
    factor = alpha * a_scale * b_scale
    if y_scale is None or y_zero_point is None:
        return total.astype(np.float32) * factor
    return _round_and_saturate(total.astype(np.float32) * (factor / y_scale), y_zero_point)


@kernel("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero_point: Array | None = None,
    b_zero_point: Array | None = None,
    bias: Array | None = None,
) -> Array:
    result = matmul_integer(a, b, a_zero_point, b_zero_point).astype(np.float32) * (widen(a_scale) * widen(b_scale))
    if bias is not None:
        result += widen(bias)
    return result.astype(b_scale.dtype, copy=False)


@kernel("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    a: Array, b: Array, b_scale: Array, b_zero_point: Array | None = None, bias: Array | None = None
) -> Array:
    quantized, a_scale, a_zero_point = dynamic_quantize_linear(a)
    return matmul_integer_to_float(quantized, b, a_scale, b_scale, a_zero_point, b_zero_point, bias)


@kernel("ConvInteger", opsets=since(10))
def conv_integer(
    x: Array, w: Array, x_zero_point: Array | None = None, w_zero_point: Array | None = None, **conv_attributes: Any
) -> Array:
    w_zero_point = None if w_zero_point is None else _spread(w_zero_point, w, axis=0, block_size=0)
    result = conv(_centred(x, x_zero_point, np.float64), _centred(w, w_zero_point, np.float64), **conv_attributes)
    return result.astype(np.int32)


@kernel("QLinearConv", opsets=since(10))
def quantized_conv(
    x: Array,
    x_scale: Array,
    x_zero_point: Array,
    w: Array,
    w_scale: Array,
    w_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    bias: Array | None = None,
    **conv_attributes: Any,
) -> Array:
    total = conv_integer(x, w, x_zero_point, w_zero_point, **conv_attributes)
    if bias is not None:
        total += per_channel(bias, x.ndim)
    steps = total.astype(np.float32) * per_channel(x_scale * w_scale / y_scale, x.ndim)
    return _round_and_saturate(steps, y_zero_point)
