"""Small parts for kernels that are put together from others."""

from __future__ import annotations

import numpy as np

from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.kernel.types import INT32, computed_type


def as_type(k: KernelContext, x: Tensor, dtype: np.dtype) -> Tensor:
    return x if x.dtype == dtype else calculate(k, f"{computed_type(dtype)}(a0)", x, dtype=dtype)


def counting(count: int, start: int = 0) -> Tensor:
    return Tensor.constant(np.arange(start, start + count, dtype=INT32))


def pick(x: Tensor, axis: int, index: int) -> Tensor:
    """A view of one index along an axis, without that axis."""
    moved = x.move_axis(axis, 0)
    return x.view(moved.shape[1:], moved.strides[1:], index * moved.strides[0])


def check_range(k: KernelContext, x: Tensor, lowest: int, highest: int, fault: str) -> None:
    """Makes the run fail if an integer is out of range. Later dispatches still run, and must stay in bounds."""
    k.dispatch(
        "check_range.wgsl",
        reads={"x": x, "lowest": k.scalar(lowest, x.dtype), "highest": k.scalar(highest, x.dtype)},
        threads=x.size,
        fault=fault,
        reason="checks lengths on the device, so that the host need not wait for them",
    )


def bindings_of(k: KernelContext, *tensors: Tensor | None) -> int:
    """How many of a shader's `binding_slots` these take, at most."""
    return sum(-(-each.storage.nbytes // k.target.segment_bytes) for each in tensors if each)
