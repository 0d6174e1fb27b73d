"""Operators that read or write elements by index. An index out of range is an error, never a clamped read."""

from __future__ import annotations

import numpy as np

from ortwgpu.providers.cpu.arrays import Array, axis_index, within_limit
from ortwgpu.providers.cpu.table import kernel, since

SCATTER_REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@kernel("Gather", opsets=since(1))
def gather(data: Array, indices: Array, *, axis: int = 0) -> Array:
    axis = axis_index(axis, data.ndim)
    # `take` checks its indices unless it has nothing to copy, and it gives a lone string as a bare `str`.
    if data.size == 0 and indices.size and not -data.shape[axis] <= indices.min() <= indices.max() < data.shape[axis]:
        raise IndexError(f"an index is out of bounds for axis {axis} with size {data.shape[axis]}")
    within_limit(data.shape[:axis] + indices.shape + data.shape[axis + 1 :])
    return np.asarray(data.take(indices, axis), data.dtype)


def _element_index(data: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    """The numpy index of each element's own position, with `indices` in place of it along `axis`."""
    if indices.ndim != data.ndim:
        raise ValueError(f"indices of shape {list(indices.shape)} need as many axes as data of {list(data.shape)}")
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis_index(axis, data.ndim)] = indices
    return tuple(index)


def _slice_index(data: Array, indices: Array, batch_dims: int = 0) -> tuple[Array, ...]:
    """The numpy index of the slices that the last axis of `indices` spells out. It adds a leading axis of one."""
    fits = indices.ndim > batch_dims and batch_dims + indices.shape[-1] <= data.ndim
    if not fits or indices.shape[:batch_dims] != data.shape[:batch_dims]:
        raise ValueError(f"indices of shape {list(indices.shape)} do not fit data of shape {list(data.shape)}")
    # The leading index gives the result its shape even when the last axis of `indices` is empty.
    leading = np.zeros((1, *indices.shape[:-1]), np.intp)
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return (leading, *batches, *np.moveaxis(indices, -1, 0))


def _scatter_mean(data: Array, index: tuple[Array, ...], updates: Array) -> Array:
    """An element's old value counts as one contribution. Integers add up as Python's, which cannot overflow."""
    is_integer = data.dtype.kind in "iu"
    wide = object if is_integer else np.float64
    sums, counts = data.astype(wide), np.ones(data.shape, wide)
    np.add.at(sums, index, updates.astype(wide))
    np.add.at(counts, index, 1)
    return (sums // counts if is_integer else sums / counts).astype(data.dtype)


def _scatter(data: Array, index: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    if reduction == "mean":
        return _scatter_mean(data, index, updates)
    result = data.copy()
    if reduction == "none":
        result[index] = updates
    elif reduction in SCATTER_REDUCTIONS:
        SCATTER_REDUCTIONS[reduction].at(result, index, updates)
    else:
        raise ValueError(f"there is no reduction {reduction!r}")
    return result


@kernel("GatherElements", opsets=since(11))
def gather_elements(data: Array, indices: Array, *, axis: int = 0) -> Array:
    return data[_element_index(data, indices, axis)]


@kernel("GatherND", opsets=since(11))
def gather_nd(data: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    index = _slice_index(data, indices, batch_dims)
    within_limit(indices.shape[:-1] + data.shape[batch_dims + indices.shape[-1] :])
    return data[None][index][0, ...]


@kernel("ScatterElements", "Scatter", opsets=since(9))
def scatter_elements(data: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none") -> Array:
    if updates.shape != indices.shape:
        raise ValueError(f"updates of shape {list(updates.shape)} do not match indices of {list(indices.shape)}")
    return _scatter(data, _element_index(data, indices, axis), updates, reduction)


@kernel("ScatterND", opsets=since(11))
def scatter_nd(data: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    index = _slice_index(data, indices)
    expected = indices.shape[:-1] + data.shape[indices.shape[-1] :]
    if updates.shape != expected:
        raise ValueError(f"the updates must have shape {list(expected)}, but have {list(updates.shape)}")
    return _scatter(data[None], index, updates[None], reduction)[0, ...]


@kernel("Compress", opsets=since(9))
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    """Conditions past the end of the axis are ignored."""
    x, axis = (x.ravel(), 0) if axis is None else (x, axis_index(axis, x.ndim))
    return x.compress(condition[: x.shape[axis]], axis)


@kernel("OneHot", opsets=since(11))
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    """An index out of range matches no position, as ONNX asks."""
    axis, count = axis_index(axis, indices.ndim + 1), int(depth.item())
    if values.shape != (2,):
        raise ValueError(f"the values must be [off, on], but have shape {list(values.shape)}")
    within_limit((*indices.shape[:axis], count, *indices.shape[axis:]))
    hot = np.expand_dims(indices.astype(np.int64), axis)
    places = np.arange(count).reshape(count, *[1] * (indices.ndim - axis))
    return np.where(np.where(hot < 0, hot + count, hot) == places, values[1:], values[:1])


@kernel("NonZero", opsets=since(9))
def non_zero(x: Array) -> Array:
    return np.argwhere(x).T.astype(np.int64)


@kernel("Trilu")
def triangle(x: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    rows, columns = x.shape[-2:]
    offset = np.arange(columns) - np.arange(rows)[:, None]
    diagonal = 0 if k is None else k.item()
    blank = np.array("" if x.dtype == object else 0, x.dtype)
    return np.where(offset >= diagonal if upper else offset <= diagonal, x, blank)
