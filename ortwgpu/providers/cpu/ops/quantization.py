"""Quantized operators. numpy has no quick integer product, so we use float BLAS wherever that is exact."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from ortwgpu.providers.blocks import BlockTable, unsupported_table
from ortwgpu.providers.cpu.arrays import (
    NUMPY_TYPES,
    Array,
    axis_index,
    numpy_type,
    per_channel,
    widen,
)
from ortwgpu.providers.cpu.constants import ConstantCache
from ortwgpu.providers.cpu.ops.convolution import conv
from ortwgpu.providers.cpu.ops.products import matmul
from ortwgpu.providers.cpu.table import kernel, since
from ortwgpu.providers.microsoft import MICROSOFT, unsupported_packing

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
    limits = np.iinfo(zero_point.dtype)
    return (np.rint(widen(steps)) + zero_point).clip(limits.min, limits.max).astype(zero_point.dtype)


def _centred(x: Array, zero_point: Array | None, dtype: type = np.float32) -> Array:
    result: Array = x.astype(dtype)
    if zero_point is not None:
        result -= zero_point.astype(dtype)
    return result


@kernel("QuantizeLinear", types=NUMPY_TYPES, opsets=since(10))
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


@kernel("DequantizeLinear", types=NUMPY_TYPES, opsets=since(10))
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


def _for_each_row(parameter: Array | None) -> Array | None:
    """The left matrix's scale or zero point: one number, or one for each row."""
    if parameter is None or parameter.ndim != 1:
        return parameter
    return parameter.reshape(()) if parameter.size == 1 else parameter[:, None]


@kernel("MatMulInteger", opsets=since(10))
def matmul_integer(a: Array, b: Array, a_zero_point: Array | None = None, b_zero_point: Array | None = None) -> Array:
    left, right = _centred(a, _for_each_row(a_zero_point)), _centred(b, b_zero_point)
    if b.ndim < 2 or a.shape[-1] != b.shape[-2]:
        # Nothing to cut into parts: a vector, which float64 sums exactly, or a mismatch, which `matmul` reports.
        return matmul(left.astype(np.float64), right.astype(np.float64)).astype(np.int64).astype(np.int32)
    parts = (slice(start, start + EXACT_DEPTH) for start in range(0, max(a.shape[-1], 1), EXACT_DEPTH))
    products = (matmul(left[..., part], right[..., part, :]).astype(np.int32) for part in parts)
    result = next(products)
    for product in products:
        result += product
    return result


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


def _unpack(packed: Array, bits: int, rows: int) -> Array:
    """The `bits`-wide numbers in each row of bytes, lowest bits first."""
    packed = packed.view(np.uint8).reshape(rows, -1)
    fields = [(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(fields, -1).reshape(rows, -1)


@kernel("MatMulNBits", domain=MICROSOFT, refuse=unsupported_packing)
def matmul_n_bits(
    a: Array,
    b: Array,
    scales: Array,
    zero_points: Array | None = None,
    block_of_column: Array | None = None,
    bias: Array | None = None,
    *,
    cache: ConstantCache,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Array:
    """The product is taken in float32, which meets every `accuracy_level`."""

    def dequantize() -> Array:
        blocks = np.arange(K) // block_size if block_of_column is None else block_of_column[:K]
        weights = _unpack(b, bits, N)[:, :K].astype(np.float32)
        if zero_points is None:
            weights -= 2 ** (bits - 1)
        else:
            is_packed = zero_points.dtype == np.uint8
            zeros = _unpack(zero_points, bits, N) if is_packed else widen(zero_points).reshape(N, -1)
            weights -= zeros.take(blocks, 1)
        weights *= widen(scales).reshape(N, -1).take(blocks, 1)
        return weights.T

    result = matmul(widen(a), cache.get(dequantize, reads=(1, 2, 3, 4)))
    if bias is not None:
        result += widen(bias)
    return result.astype(a.dtype, copy=False)


@kernel("GatherBlockQuantized", domain=MICROSOFT, refuse=unsupported_table)
def gather_block_quantized(
    data: Array, indices: Array, scales: Array, zero_points: Array | None = None, **layout: int
) -> Array:
    """Only what is picked is unpacked, so that a large table stays small."""
    table = BlockTable.of(data, scales, zero_points, **layout)
    places = [np.arange(size) for size in table.shape]
    places[table.gather_axis] = places[table.gather_axis][indices.ravel()]
    blocks = [each // table.block_size if axis == table.quantize_axis else each for axis, each in enumerate(places)]

    def numbers(packed: Array, at: list[Array]) -> Array:
        elements, bits = packed[np.ix_(*at[:-1], at[-1] // table.per_element)], 8 // table.per_element
        if bits < 8:
            elements = (elements >> (at[-1] % table.per_element * bits).astype(np.uint8)) & (2**bits - 1)
        return elements.astype(np.float32)

    centred = numbers(data, places) - (
        table.default_zero_point if zero_points is None else numbers(zero_points, blocks)
    )
    shape = (*table.shape[: table.gather_axis], *indices.shape, *table.shape[table.gather_axis + 1 :])
    return (centred * widen(scales[np.ix_(*blocks)])).astype(scales.dtype).reshape(shape)
