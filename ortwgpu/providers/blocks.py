"""The layouts of weights that are quantized in blocks, which both providers read."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3], np.float32) / 12
_NF4_BELOW_ZERO = (-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036)
_NF4_ABOVE_ZERO = (0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1)
CODE_BOOKS = np.array([[*_FP4, *-_FP4], [*_NF4_BELOW_ZERO, 0, *_NF4_ABOVE_ZERO]], np.float32)
"""What each 4-bit code of MatMulBnb4 stands for, by `quant_type`: a tiny float, or a quantile of the normal curve."""


class BlockTable(NamedTuple):
    shape: tuple[int, ...]
    """Counted in numbers, not in bytes."""
    per_element: int
    """How many numbers one element of the data, or of the zero points, holds along the last axis."""
    gather_axis: int
    quantize_axis: int
    block_size: int
    default_zero_point: int

    @classmethod
    def of(
        cls,
        data: Any,
        scales: Any,
        zero_points: Any,
        *,
        bits: int = 4,
        block_size: int = 128,
        gather_axis: int = 0,
        quantize_axis: int = 1,
    ) -> BlockTable:
        """Reads only the shapes and types of the tensors, and checks that they fit together."""
        rank, is_bytes = len(data.shape), data.dtype == np.uint8
        if not all(-rank <= axis < rank for axis in (gather_axis, quantize_axis)):
            raise ValueError(f"axes {gather_axis} and {quantize_axis} are not both in data of shape {list(data.shape)}")
        per_element, quantize_axis = 8 // bits if is_bytes else 1, quantize_axis % rank
        shape = (*data.shape[:-1], data.shape[-1] * per_element)
        blocks = [math.ceil(size / block_size) if axis == quantize_axis else size for axis, size in enumerate(shape)]
        if list(scales.shape) != blocks:
            raise ValueError(f"the scales have shape {list(scales.shape)}, but the data has {blocks} blocks")
        packed = [*blocks[:-1], math.ceil(blocks[-1] / per_element)]
        if zero_points is not None and list(zero_points.shape) != packed:
            raise ValueError(f"the zero points have shape {list(zero_points.shape)}, and not {packed}")
        return cls(shape, per_element, gather_axis % rank, quantize_axis, block_size, 2 ** (bits - 1) * is_bytes)


def unsupported_table(node: ir.Node) -> str | None:
    data = node.inputs[0]
    if data is None or data.dtype not in (ir.DataType.UINT8, ir.DataType.UINT4, ir.DataType.INT4):
        return "its GatherBlockQuantized kernel takes tables of uint8, uint4 or int4"
    if node.attributes.get_int("bits", 4) not in (2, 4, 8) or node.attributes.get_int("block_size", 128) < 1:
        return "its GatherBlockQuantized kernel takes numbers of 2, 4 or 8 bits, in blocks of one or more"
    return None


def unsupported_code(node: ir.Node) -> str | None:
    if node.attributes.get_int("quant_type") not in (0, 1) or not node.attributes.get_int("transB", 1):
        return "its MatMulBnb4 kernel takes FP4 or NF4 weights, with `transB` set"
    return None


def check_coded_weights(codes: Any, scales: Any, count: int, block_size: int) -> None:
    if block_size < 1 or codes.size != math.ceil(count / 2) or scales.size != math.ceil(count / block_size):
        raise ValueError(
            f"{codes.size} bytes and {scales.size} scales are not {count} weights in blocks of {block_size}"
        )
