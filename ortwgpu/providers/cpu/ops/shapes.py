"""Operators that read, make or rearrange shapes. Most return views, and so cost next to nothing."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ortwgpu.providers.cpu.arrays import Array, along, axis_index, computes_in_float32, integers, within_limit
from ortwgpu.providers.cpu.table import kernel, since


@kernel("Identity", opsets=since(1))
def identity(value: object) -> object:
    return value


@kernel("Shape", shape_inputs=(0,), opsets=since(1))
def shape_of(data: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(data.shape[start:end], np.int64)


@kernel("Size", shape_inputs=(0,), opsets=since(1))
def size_of(data: Array) -> Array:
    return np.array(math.prod(data.shape), np.int64)


@kernel("Reshape", opsets=since(5))
def reshape(data: Array, shape: Array, *, allowzero: int = 0) -> Array:
    sizes = integers(shape)
    if min(sizes, default=0) < -1 or (not allowzero and 0 in sizes[data.ndim :]):
        raise ValueError(f"cannot reshape a tensor of shape {list(data.shape)} to {sizes}")
    if not allowzero and 0 in sizes:
        sizes = [size or data.shape[axis] for axis, size in enumerate(sizes)]
    return data.reshape(sizes)


@kernel("Flatten", opsets=since(1))
def flatten(data: Array, *, axis: int = 1) -> Array:
    if axis != data.ndim:
        axis = axis_index(axis, data.ndim)
    return data.reshape(math.prod(data.shape[:axis]), math.prod(data.shape[axis:]))


@kernel("Squeeze")
def squeeze(data: Array, axes: Array | None = None) -> Array:
    return data.squeeze() if axes is None or axes.size == 0 else data.squeeze(tuple(integers(axes)))


@kernel("Unsqueeze")
def unsqueeze(data: Array, axes: Array) -> Array:
    if axes.size > 1:
        return np.expand_dims(data, integers(axes))
    shape = list(data.shape)
    for axis in integers(axes):
        shape.insert(axis_index(axis, data.ndim + 1), 1)
    return data.reshape(shape)


@kernel("Transpose", opsets=since(1))
def transpose(data: Array, *, perm: Sequence[int] | None = None) -> Array:
    return data.transpose(perm)


@kernel("Concat", opsets=since(4))
def concat(*inputs: Array, axis: int) -> Array:
    within_limit([sum([each.size for each in inputs])])
    return np.concatenate(inputs, axis)


def split_by_sizes(data: Array, sizes: Sequence[int], axis: int) -> list[Array]:
    if sum(sizes) != data.shape[axis] or min(sizes, default=0) < 0:
        raise ValueError(f"cannot split an axis of {data.shape[axis]} into parts of {list(sizes)}")
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [data[along(axis, slice(start, stop))] for start, stop in edges]


@kernel("Split", opsets=since(13))
def split(
    data: Array, sizes: Array | None = None, *, output_count: int, axis: int = 0, num_outputs: int | None = None
) -> tuple[Array, ...]:
    axis = axis_index(axis, data.ndim)
    if sizes is None or sizes.size == 0:
        count = num_outputs or output_count
        part = -(-data.shape[axis] // count)
        parts = [max(0, min(part, data.shape[axis] - index * part)) for index in range(count)]
    else:
        parts = integers(sizes)
    if len(parts) != output_count:
        raise ValueError(f"{len(parts)} parts cannot fill {output_count} outputs")
    return tuple(split_by_sizes(data, parts, axis))


@kernel("Slice", opsets=since(10))
def slice_(data: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None) -> Array:
    index = [slice(None)] * data.ndim
    chosen = range(starts.size) if axes is None else integers(axes)
    strides = [1] * starts.size if steps is None else integers(steps)
    if not starts.size == ends.size == len(chosen) == len(strides):
        raise ValueError("`starts`, `ends`, `axes` and `steps` must have the same length")
    for axis, start, end, step in zip(chosen, integers(starts), integers(ends), strides):
        axis = axis_index(axis, data.ndim)
        # Going backwards from before the front, Python takes nothing and ONNX takes the first element.
        index[axis] = slice(max(start, -data.shape[axis]), end, step)
    return data[tuple(index)] if index else data


@kernel("Expand", opsets=since(8))
def expand(data: Array, shape: Array) -> Array:
    return np.broadcast_to(data, within_limit(np.broadcast_shapes(data.shape, tuple(integers(shape)))))


@kernel("Tile", opsets=since(6))
def tile(data: Array, repeats: Array) -> Array:
    if repeats.size != data.ndim:
        raise ValueError(f"`repeats` has {repeats.size} numbers for a tensor with {data.ndim} axes")
    within_limit([size * count for size, count in zip(data.shape, integers(repeats))])
    return np.tile(data, integers(repeats))


@kernel("ConstantOfShape", opsets=since(9))
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), within_limit(integers(shape)))


@kernel("Range", opsets=since(11))
@computes_in_float32
def range_(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    first, last, step = start.item(), limit.item(), delta.item()
    if step == 0:
        raise ValueError("`delta` must not be zero")
    (count,) = within_limit([max(math.ceil((last - first) / step), 0)])
    if start.dtype.kind != "f":
        return np.arange(first, last, step, dtype=start.dtype)
    return (first + np.arange(count) * step).astype(start.dtype)


@kernel("Pad", opsets=since(11))
def pad(
    data: Array, pads: Array, constant_value: Array | None = None, axes: Array | None = None, *, mode: str = "constant"
) -> Array:
    chosen = range(data.ndim) if axes is None else [axis_index(axis, data.ndim) for axis in integers(axes)]
    amounts = integers(pads)
    if len(amounts) != 2 * len(chosen):
        raise ValueError(f"`pads` must hold {2 * len(chosen)} numbers, but holds {len(amounts)}")
    if mode not in ("constant", "reflect", "edge", "wrap"):
        raise ValueError(f"there is no padding mode {mode!r}")
    widths = [(0, 0)] * data.ndim
    for axis, before, after in zip(chosen, amounts, amounts[len(chosen) :]):
        # A negative amount crops. What it cannot take from the data, it takes from the other side's padding.
        size = data.shape[axis]
        if size + before + after < 0:
            raise ValueError(f"cannot pad an axis of {size} by {before} and {after}")
        data = data[along(axis, slice(max(-before, 0), max(size + min(after, 0), 0)))]
        widths[axis] = (max(before + min(size + after, 0), 0), max(after + min(size + before, 0), 0))
    if mode != "constant":
        _padded_shape(data, widths)
        return np.pad(data, widths, mode) if data.ndim else data  # type: ignore[call-overload]
    if constant_value is None or constant_value.size == 0:
        return pad_with(data, widths, "" if data.dtype == object else 0)
    return pad_with(data, widths, constant_value.reshape(()))


def _padded_shape(data: Array, widths: Sequence[tuple[int, int]]) -> Sequence[int]:
    return within_limit([size + sum(width) for size, width in zip(data.shape, widths)])


def pad_with(data: Array, widths: Sequence[tuple[int, int]], value: object) -> Array:
    """`np.pad` with a constant, without its 30 microseconds of set-up."""
    if not any(before or after for before, after in widths):
        return data
    padded = np.full(_padded_shape(data, widths), value, data.dtype)
    padded[tuple(slice(before, before + size) for size, (before, _) in zip(data.shape, widths))] = data
    return padded
