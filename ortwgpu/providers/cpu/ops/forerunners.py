"""Plain tensor operators in ONNX Runtime's own domain. Exporters write them where their opset of ONNX has none."""

from __future__ import annotations

import numpy as np

from ortwgpu.providers.cpu.arrays import Array, computes_in_float32
from ortwgpu.providers.cpu.ops.grid_sample import grid_sample
from ortwgpu.providers.cpu.ops.indexing import gather_nd, triangle
from ortwgpu.providers.cpu.ops.products import fused_matmul, matmul
from ortwgpu.providers.cpu.ops.shapes import pad, range_
from ortwgpu.providers.cpu.table import MICROSOFT, kernel

kernel("GatherND", domain=MICROSOFT)(gather_nd)
kernel("GridSample", domain=MICROSOFT)(grid_sample)
kernel("Pad", domain=MICROSOFT)(pad)
kernel("TransposeMatMul", domain=MICROSOFT)(fused_matmul)
kernel("Trilu", domain=MICROSOFT)(triangle)


@kernel("ExpandDims", domain=MICROSOFT)
def expand_dims(x: Array, axis: Array) -> Array:
    return np.expand_dims(x, axis.item())


@kernel("Inverse", domain=MICROSOFT)
@computes_in_float32
def inverse(x: Array) -> Array:
    return np.linalg.inv(x)


@kernel("MatMulInteger16", domain=MICROSOFT)
def matmul_of_16_bits(a: Array, b: Array) -> Array:
    wide = np.uint32 if a.dtype == b.dtype == np.uint16 else np.int32
    return matmul(a.astype(wide), b.astype(wide))


@kernel("Range", domain=MICROSOFT)
def range_with_default_step(start: Array, limit: Array, delta: Array | None = None) -> Array:
    return range_(start, limit, np.ones_like(start) if delta is None else delta)
