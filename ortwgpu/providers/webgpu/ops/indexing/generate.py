"""Operators whose elements follow from their positions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.sizes import NoGeneralPlan, Size
from ortwgpu.providers.webgpu.kernel.tensor import Shape, Tensor, normalize_axis
from ortwgpu.providers.webgpu.kernel.types import INT32, NUMBERS, computed_type


def sequence(k: KernelContext, count: int, start: float = 0, step: float = 1, dtype: np.dtype = INT32) -> Tensor:
    result = k.empty((count,), dtype)
    k.dispatch(
        "sequence.wgsl",
        reads={"start": k.scalar(start, dtype), "step": k.scalar(step, dtype)},
        writes={"y": result},
        threads=count,
        reason="one thread computes one element",
    )
    return result


def positions(k: KernelContext, shape: Shape, axis: int) -> Tensor:
    """0, 1, 2, ... along one axis, as int32, to broadcast against a tensor of this shape."""
    axis = normalize_axis(axis, len(shape))
    return sequence(k, shape[axis]).view(tuple(size if each == axis else 1 for each, size in enumerate(shape)))


def filled(k: KernelContext, shape: Shape, value: Any, dtype: np.dtype) -> Tensor:
    """One number, seen at every position. It takes no memory."""
    return k.scalar(value, dtype).broadcast_to(k.empty(shape, dtype).shape)  # `empty` refuses an impossible shape


@kernel("ConstantOfShape", host_inputs=(0,), note="It gives a view of one number, so nothing is written.")
def constant_of_shape(k: KernelContext, shape: np.ndarray, *, value: np.ndarray | None = None) -> Tensor:
    value = np.zeros(1, np.float32) if value is None else value
    return filled(k, tuple(shape.reshape(-1).tolist()), value.item(), value.dtype)


@kernel("Range", types=NUMBERS, host_inputs=(0, 1, 2))
def range_(k: KernelContext, start: np.ndarray, limit: np.ndarray, delta: np.ndarray, *, stash_type: int = 1) -> Tensor:
    first, last, step = start.item(), limit.item(), delta.item()
    if type(first) is Size:  # an array of those has no number type to give to the result
        raise NoGeneralPlan("the start becomes a constant")
    if step == 0:
        raise ValueError("`delta` must not be zero")
    count = math.ceil((last - first) / step) if start.dtype.kind == "f" else -((first - last) // step)
    return sequence(k, max(count, 0), first, step, start.dtype)


def _past_diagonal(k: KernelContext, shape: Shape, diagonal: int) -> Tensor:
    """For a matrix, how far each element is to the right of a diagonal. It is one sequence, shifted in each row."""
    if len(shape) < 2:
        raise ValueError(f"shape {list(shape)} has fewer than two axes")
    rows, columns = shape[-2:]
    diagonal = min(max(diagonal, -rows), columns)
    return sequence(k, rows + columns, -rows - diagonal).view((rows, columns), (-1, 1), shift=rows)


@kernel("Trilu", host_inputs=(1,))
def triangle(k: KernelContext, x: Tensor, diagonal: np.ndarray | None = None, *, upper: int = 1) -> Tensor:
    distances = _past_diagonal(k, x.shape, 0 if diagonal is None else diagonal.item())
    return calculate(k, f"select({computed_type(x.dtype)}(0), a0, (a1 {'>=' if upper else '<='} 0))", x, distances)


@kernel("EyeLike", shape_inputs=(0,))
def eye_like(context: KernelContext, x: Any, *, dtype: int | None = None, k: int = 0) -> Tensor:
    wanted = x.dtype if dtype is None else ir.DataType(dtype).numpy()
    return calculate(context, f"{computed_type(wanted)}(a0 == 0)", _past_diagonal(context, x.shape, k), dtype=wanted)


@kernel("OneHot", host_inputs=(1,))
def one_hot(k: KernelContext, indices: Tensor, depth: np.ndarray, values: Tensor, *, axis: int = -1) -> Tensor:
    """An index out of range matches no position, as ONNX asks."""
    axis, count = normalize_axis(axis, indices.ndim + 1), int(depth.item())
    if values.shape != (2,):
        raise ValueError(f"the values must be [off, on], but have shape {list(values.shape)}")
    before, after = indices.shape[:axis], indices.shape[axis:]
    kind = "i32" if indices.dtype.kind == "f" else computed_type(indices.dtype)
    matches = f"{kind}(a2) == {kind}(a3)"
    if indices.dtype.kind != "u":
        matches = f"({matches}) | ({kind}(a2) == {kind}(a3 - a4))"
    off, on = (values.slice(0, index, 1) for index in range(2))
    hot, places = k.reshape(indices, (*before, 1, *after)), positions(k, (*before, count, *after), axis)
    return calculate(k, f"select(a0, a1, {matches})", off, on, hot, places, k.scalar(count, INT32))
