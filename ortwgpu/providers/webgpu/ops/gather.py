"""Reads by index. An index out of range is an error, as on the CPU; the shader reports it and stays in bounds."""

from __future__ import annotations

import math

from ortwgpu.providers.webgpu.context import KernelContext
from ortwgpu.providers.webgpu.dispatch import Bind
from ortwgpu.providers.webgpu.ops.registry import kernel
from ortwgpu.providers.webgpu.tensor import Tensor, normalize_axis


@kernel("Gather")
def gather(k: KernelContext, data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = normalize_axis(axis, data.ndim)
    length, inner = data.shape[axis], math.prod(data.shape[axis + 1 :])
    result = k.empty((*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :]), data.dtype)
    if length == 0 and indices.size:
        raise IndexError(f"an index is out of range: axis {axis} of the data is empty")
    width = 4 if inner % 4 == 0 else 1
    k.dispatch(
        "gather.wgsl",
        reads={"data": Bind(data, width), "indices": indices},
        writes={"y": Bind(result, width)},
        threads=result.size // width,
        uniforms={"length": length, "inner": inner // width, "picks": indices.size},
        fault=f"a Gather index is out of range for axis {axis} of the data",
        nbytes=2 * result.size * result.dtype.itemsize,
        reason="one thread copies one element" if width == 1 else "one thread copies four elements",
    )
    return result
