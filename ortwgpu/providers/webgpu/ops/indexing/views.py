"""Operators that only rearrange. Most give a view and dispatch nothing; whoever reads it applies the strides."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.tensor import Shape, Tensor, broadcast_shapes, normalize_axis

_ON_HOST = "It reads only a shape, which the host knows, so nothing is dispatched."
_VIEW = "It gives a view, so no data moves."


@kernel("Shape", shape_inputs=(0,), host_outputs=(0,), note=_ON_HOST)
def shape_of(k: KernelContext, x: Any, *, start: int = 0, end: int | None = None) -> np.ndarray:
    return np.array(x.shape[start:end], np.int64)


@kernel("Size", shape_inputs=(0,), host_outputs=(0,), note=_ON_HOST)
def size_of(k: KernelContext, x: Any) -> np.ndarray:
    return np.array(math.prod(x.shape), np.int64)


@kernel("Identity", note=_VIEW)
def identity(k: KernelContext, x: Tensor) -> Tensor:
    return x


@kernel("If", host_inputs=(0,))
def if_(
    k: KernelContext, condition: np.ndarray, *, then_branch: Callable[[], Any], else_branch: Callable[[], Any]
) -> Any:
    return tuple(then_branch() if condition.item() else else_branch())


def resolve_shape(before: Shape, target: np.ndarray, allowzero: int) -> Shape:
    """Reshape's target with its 0 (as before) and -1 (whatever is left) filled in."""
    wanted = target.reshape(-1).tolist()
    shape = [before[axis] if size == 0 and not allowzero else size for axis, size in enumerate(wanted)]
    if shape.count(-1) == 1 and (known := -math.prod(shape)) > 0:
        shape[shape.index(-1)] = math.prod(before) // known
    if any(size < 0 for size in shape) or math.prod(shape) != math.prod(before):
        raise ValueError(f"cannot reshape {list(before)} into {wanted}")
    return tuple(shape)


@kernel("Reshape", host_inputs=(1,))
def reshape(k: KernelContext, x: Tensor, shape: np.ndarray, *, allowzero: int = 0) -> Tensor:
    return k.reshape(x, resolve_shape(x.shape, shape, allowzero))


@kernel("Flatten")
def flatten(k: KernelContext, x: Tensor, *, axis: int = 1) -> Tensor:
    return k.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@kernel("Squeeze", host_inputs=(1,), note=_VIEW)
def squeeze(k: KernelContext, x: Tensor, axes: np.ndarray | None = None) -> Tensor:
    if axes is None or axes.size == 0:
        return k.reshape(x, tuple(size for size in x.shape if size != 1))
    dropped = {normalize_axis(axis, x.ndim) for axis in axes.reshape(-1).tolist()}
    if any(x.shape[axis] != 1 for axis in dropped):
        raise ValueError(f"cannot squeeze axes {axes.tolist()} of shape {list(x.shape)}")
    return k.reshape(x, tuple(size for axis, size in enumerate(x.shape) if axis not in dropped))


@kernel("Unsqueeze", host_inputs=(1,), note=_VIEW)
def unsqueeze(k: KernelContext, x: Tensor, axes: np.ndarray) -> Tensor:
    shape = list(x.shape)
    for axis in sorted(normalize_axis(axis, x.ndim + axes.size) for axis in axes.reshape(-1).tolist()):
        shape.insert(axis, 1)
    return k.reshape(x, tuple(shape))


@kernel("Transpose", note=_VIEW)
def transpose(k: KernelContext, x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    if perm is not None and sorted(perm) != list(range(x.ndim)):
        raise ValueError(f"perm {perm} does not fit a tensor of rank {x.ndim}")
    return x.permute(range(x.ndim)[::-1] if perm is None else perm)


@kernel("Expand", host_inputs=(1,), note=_VIEW)
def expand(k: KernelContext, x: Tensor, shape: np.ndarray) -> Tensor:
    return x.broadcast_to(broadcast_shapes(x.shape, tuple(shape.reshape(-1).tolist())))


@kernel("Slice", host_inputs=(1, 2, 3, 4), note=_VIEW)
def slice_(
    k: KernelContext,
    x: Tensor,
    starts: np.ndarray,
    ends: np.ndarray,
    axes: np.ndarray | None = None,
    steps: np.ndarray | None = None,
) -> Tensor:
    chosen = range(starts.size) if axes is None else axes.tolist()
    strides = [1] * starts.size if steps is None else steps.tolist()
    for start, end, axis, step in zip(starts.tolist(), ends.tolist(), chosen, strides, strict=True):
        size = x.shape[normalize_axis(axis, x.ndim)]
        picked = range(size)[max(start, -size) : end : step]  # unlike Python, ONNX clamps a far negative start to 0
        x = x.slice(axis, picked.start, len(picked), step if len(picked) > 1 else 1)
    return x


@kernel("Split", host_inputs=(1,), note=_VIEW)
def split(
    k: KernelContext,
    x: Tensor,
    sizes: np.ndarray | None = None,
    *,
    axis: int = 0,
    num_outputs: int = 0,
    output_count: int,
) -> tuple[Tensor, ...]:
    length = x.shape[normalize_axis(axis, x.ndim)]
    each = math.ceil(length / output_count)
    parts = (
        [min(each, max(length - each * index, 0)) for index in range(output_count)] if sizes is None else sizes.tolist()
    )
    if sum(parts) != length or len(parts) != output_count or min(parts) < 0:
        raise ValueError(f"cannot split {length} elements into {output_count} parts of sizes {parts}")
    return tuple(x.slice(axis, sum(parts[:index]), size) for index, size in enumerate(parts))


@kernel("Concat")
def concat(k: KernelContext, *parts: Tensor, axis: int) -> Tensor:
    """One copy for each input, so that their number is not bound by the binding slots. A cache grows in place."""
    axis = normalize_axis(axis, parts[0].ndim)
    filled = [part for part in parts if part.size] or list(parts)
    others = [part.shape[:axis] + part.shape[axis + 1 :] for part in filled]
    if others.count(others[0]) < len(others):
        raise ValueError(f"shapes {[list(part.shape) for part in parts]} differ on other axes than {axis}")
    if len(filled) == 1:
        return filled[0]
    first, length = filled[0], sum(part.shape[axis] for part in filled)
    if any(part.storage is first.storage for part in filled[1:]):
        result = k.empty((*first.shape[:axis], length, *first.shape[axis + 1 :]), first.dtype)
    else:
        result = k.longer(first, axis, length)
    start = 0
    for part in filled:
        if part.storage is not result.storage:
            k.copy(part, result.slice(axis, start, part.shape[axis]), "copies one input to its place")
        start += part.shape[axis]
    return result
