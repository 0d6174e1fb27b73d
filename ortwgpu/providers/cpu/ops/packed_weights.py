"""Weights of a few bits each, with a scale for each block of them."""

from __future__ import annotations

import numpy as np

from ortwgpu.providers.blocks import CODE_BOOKS, BlockTable, check_coded_weights, unsupported_code, unsupported_table
from ortwgpu.providers.cpu.arrays import Array, along, widen
from ortwgpu.providers.cpu.constants import ConstantCache
from ortwgpu.providers.cpu.ops.products import matmul
from ortwgpu.providers.cpu.table import kernel
from ortwgpu.providers.microsoft import MICROSOFT, check_bias, unsupported_packing


def unpack(packed: Array, bits: int, rows: int) -> Array:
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
        weights = unpack(b, bits, N)[:, :K].astype(np.float32)
        if zero_points is None:
            weights -= 2 ** (bits - 1)
        else:
            is_packed = zero_points.dtype == np.uint8
            zeros = unpack(zero_points, bits, N) if is_packed else widen(zero_points).reshape(N, -1)
            weights -= zeros.take(blocks, 1)
        weights *= widen(scales).reshape(N, -1).take(blocks, 1)
        return weights.T

    check_bias(bias, N)
    result = matmul(widen(a), cache.get(dequantize, reads=(1, 2, 3, 4)))
    if bias is not None:
        result += widen(bias)
    return result.astype(a.dtype, copy=False)


@kernel("GatherBlockQuantized", domain=MICROSOFT, refuse=unsupported_table)
def gather_block_quantized(
    data: Array, indices: Array, scales: Array, zero_points: Array | None = None, **layout: int
) -> Array:
    """Only what is picked is unpacked, so that a large table stays small. An index out of range gives zeros."""
    table = BlockTable.of(data, scales, zero_points, **layout)
    places = [np.arange(size) for size in table.shape]
    length, picks = table.shape[table.gather_axis], indices.ravel()
    is_in_range = (-length <= picks) & (picks < length)
    places[table.gather_axis] = places[table.gather_axis][np.where(is_in_range, picks, 0)]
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
    picked = centred * widen(scales[np.ix_(*blocks)])
    picked[along(table.gather_axis, ~is_in_range)] = 0
    return picked.astype(scales.dtype).reshape(shape)


@kernel("MatMulBnb4", domain=MICROSOFT, refuse=unsupported_code)
def matmul_coded(
    a: Array,
    b: Array,
    scales: Array,
    *,
    cache: ConstantCache,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Array:
    check_coded_weights(b, scales, N * K, block_size)

    def decode() -> Array:
        codes = np.stack([b >> 4, b & 15], -1).ravel()[: N * K]
        weights = CODE_BOOKS[quant_type][codes] * widen(scales).ravel()[np.arange(N * K) // block_size]
        return weights.reshape(N, K).T

    return matmul(widen(a), cache.get(decode, reads=(1, 2))).astype(a.dtype, copy=False)
