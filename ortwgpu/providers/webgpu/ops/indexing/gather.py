"""Reads by index. An index out of range is an error, as on the CPU; the shader reports it and stays in bounds."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.dispatch import Bind
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.tensor import Shape, Tensor, normalize_axis
from ortwgpu.providers.webgpu.ops.indexing.generate import positions


class Addressing(NamedTuple):
    """The data is seen as [outer, *lengths, inner], and what is picked from it as [outer, picks, inner]."""

    lengths: Shape
    picks: int
    inner: int
    spread: int
    """How many picked elements in a row share one tuple of indices."""

    def arguments(self, op_type: str, indices: Tensor, width: int = 1) -> dict[str, Any]:
        """Arguments of `dispatch` for a template that imports `indices.wgsl`."""
        if 0 in self.lengths and indices.size:
            raise IndexError("an index is out of range: its axis of the data is empty")
        uniforms = {
            "length": self.lengths,
            "inner": self.inner // width,
            "spread": self.spread // width,
            "per_outer": self.picks * self.inner // width,
            "tuples": indices.size // len(self.lengths) if self.lengths else 1,
        }
        fault = f"a {op_type} index is out of range for the data"
        return {"uniforms": uniforms, "constants": {"depth": len(self.lengths)}, "fault": fault}


def by_element(data: Tensor, indices: Tensor, axis: int) -> tuple[Tensor, Addressing]:
    """For one index an element: the part of the data that the indices can reach, and how they address it."""
    axis = normalize_axis(axis, data.ndim)
    reached = (*indices.shape[:axis], data.shape[axis], *indices.shape[axis + 1 :])
    if indices.ndim != data.ndim or any(part > whole for part, whole in zip(reached, data.shape)):
        raise ValueError(f"indices of shape {list(indices.shape)} do not fit data of shape {list(data.shape)}")
    inner = math.prod(reached[axis + 1 :])
    return data.view(reached, data.strides), Addressing((data.shape[axis],), indices.shape[axis], inner, spread=1)


def by_tuple(data: Tensor, indices: Tensor, batch_dims: int = 0) -> tuple[Shape, Addressing]:
    """For indices whose last axis spells out a slice: the shape of all those slices, and how they are addressed."""
    fits = 0 <= batch_dims < indices.ndim and batch_dims + indices.shape[-1] <= data.ndim
    if not fits or indices.shape[:batch_dims] != data.shape[:batch_dims]:
        raise ValueError(f"indices of shape {list(indices.shape)} do not fit data of shape {list(data.shape)}")
    end = batch_dims + indices.shape[-1]
    picks, inner = math.prod(indices.shape[batch_dims:-1]), math.prod(data.shape[end:])
    return indices.shape[:-1] + data.shape[end:], Addressing(data.shape[batch_dims:end], picks, inner, spread=inner)


def _pick(
    k: KernelContext, op_type: str, data: Tensor, indices: Tensor, shape: Shape, addressing: Addressing
) -> Tensor:
    result, width = k.empty(shape, data.dtype), 4 if addressing.spread % 4 == 0 else 1
    k.dispatch(
        "gather.wgsl",
        reads={"data": Bind(data, width), "indices": indices},
        writes={"y": Bind(result, width)},
        threads=result.size // width,
        nbytes=2 * result.size * result.dtype.itemsize,
        reason="one thread copies one element" if width == 1 else "one thread copies four elements",
        **addressing.arguments(op_type, indices, width),
    )
    return result


@kernel("Gather")
def gather(k: KernelContext, data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = normalize_axis(axis, data.ndim)
    inner = math.prod(data.shape[axis + 1 :])
    shape = (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :])
    return _pick(k, "Gather", data, indices, shape, Addressing((data.shape[axis],), indices.size, inner, spread=inner))


@kernel("GatherElements")
def gather_elements(k: KernelContext, data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    reached, addressing = by_element(data, indices, axis)
    return _pick(k, "GatherElements", reached, indices, indices.shape, addressing)


@kernel("GatherND")
def gather_nd(k: KernelContext, data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return _pick(k, "GatherND", data, indices, *by_tuple(data, indices, batch_dims))


@kernel("Compress", host_inputs=(1,), note="The host reads the condition and lists what to keep; the device copies it.")
def compress(k: KernelContext, x: Tensor, condition: np.ndarray, *, axis: int | None = None) -> Tensor:
    """Conditions past the end of the axis are ignored."""
    x, axis = (k.reshape(x, (x.size,)), 0) if axis is None else (x, normalize_axis(axis, x.ndim))
    return gather(k, x, Tensor.constant(np.flatnonzero(condition[: x.shape[axis]]).astype(np.int32)), axis=axis)


@kernel("ReverseSequence")
def reverse_sequence(
    k: KernelContext, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    if {batch_axis, time_axis} != {0, 1} or x.ndim < 2 or lengths.shape != (x.shape[batch_axis],):
        raise ValueError(f"lengths of shape {list(lengths.shape)} do not fit batch axis {batch_axis} of {x}")
    times = positions(k, x.shape, time_axis)
    lengths = k.reshape(lengths, tuple(size if axis == batch_axis else 1 for axis, size in enumerate(x.shape)))
    # A length that is negative or too long gives an index out of range.
    text = "select(select(i64(a0), a1 - 1li - i64(a0), (i64(a0) < a1)), 0x7fffffffli, (a1 < 0li))"
    indices = calculate(k, text, times, lengths, dtype=lengths.dtype).broadcast_to(x.shape)
    return _pick(k, "ReverseSequence", x, indices, x.shape, by_element(x, indices, time_axis)[1])
