"""Pooling. A loop over the kernel's few taps handles every window at once."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from ortwgpu.providers.cpu.arrays import Array, computes_in_float32, within_limit
from ortwgpu.providers.cpu.ops.convolution import windows_of
from ortwgpu.providers.cpu.ops.reductions import lowest, mean_over
from ortwgpu.providers.cpu.ops.shapes import pad_with
from ortwgpu.providers.cpu.table import kernel, since
from ortwgpu.providers.windows import Window, sliding_window


def _pool(combine: np.ufunc, x: Array, window: Window, fill: object) -> Array:
    windows = windows_of(x, window, fill)
    if math.prod(window.kernel) > math.prod(window.output):
        return combine.reduce(windows, tuple(range(2, x.ndim)))
    first, *others = (windows[:, :, *tap] for tap in np.ndindex(window.kernel))
    result = first.copy()
    for tap in others:
        combine(result, tap, out=result)
    return result


def _tap_positions(window: Window) -> list[Array]:
    """For each axis, a table (output, tap) of positions in the image. Padding lies before 0 and past its size."""
    return [
        np.arange(count)[:, None] * stride + np.arange(taps) * dilation - begin
        for count, stride, taps, dilation, begin in zip(
            window.output, window.strides, window.kernel, window.dilations, window.pads_begin
        )
    ]


@kernel("MaxPool", opsets=since(1))
@computes_in_float32
def max_pool(
    x: Array,
    *,
    output_count: int,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    storage_order: int = 0,
    strides: Sequence[int] | None = None,
) -> Array | tuple[Array, Array]:
    window = sliding_window(
        x.shape[2:],
        kernel_shape,
        strides=strides,
        dilations=dilations,
        pads=pads,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
    )
    result = _pool(np.maximum, x, window, lowest(x.dtype))
    return result if output_count == 1 else (result, _places_of_maxima(x, result, window, storage_order))


def _places_of_maxima(x: Array, maxima: Array, window: Window, column_major: int) -> Array:
    """The flat index in `x` of the first element of each window that equals its maximum."""
    pixels = math.prod(x.shape[2:])
    places = np.arange(pixels, dtype=np.int64).reshape(x.shape[2:], order="F" if column_major else "C")
    values, candidates = windows_of(x, window, 0), windows_of(places[None, None], window, -1)
    found = np.full(maxima.shape, -1, np.int64)
    for tap in np.ndindex(window.kernel):
        value = values[:, :, *tap]
        found = np.where((found < 0) & ((value == maxima) | (value != value)), candidates[:, :, *tap], found)
    planes = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * (x.ndim - 2))
    return found + planes * pixels


@kernel("AveragePool", opsets=since(1))
@computes_in_float32
def average_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Array:
    window = sliding_window(
        x.shape[2:],
        kernel_shape,
        strides=strides,
        dilations=dilations,
        pads=pads,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
    )
    counts = []
    for positions, size, end in zip(_tap_positions(window), x.shape[2:], window.pads_end):
        # What a last window sees beyond the declared padding never counts.
        counted = positions < size + end if count_include_pad else (positions >= 0) & (positions < size)
        counts.append(counted.sum(1, dtype=x.dtype))
    return _pool(np.add, x, window, 0) / np.maximum(functools.reduce(np.multiply.outer, counts), 1)


@kernel("LpPool", opsets=since(2))
@computes_in_float32
def lp_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    p: int = 2,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Array:
    window = sliding_window(
        x.shape[2:],
        kernel_shape,
        strides=strides,
        dilations=dilations,
        pads=pads,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
    )
    return _pool(np.add, np.abs(x) ** p, window, 0) ** (1 / p)


@kernel("GlobalAveragePool", opsets=since(1))
@computes_in_float32
def global_average_pool(x: Array) -> Array:
    return mean_over(x, tuple(range(2, x.ndim)), keepdims=True)


@kernel("GlobalMaxPool", opsets=since(1))
@computes_in_float32
def global_max_pool(x: Array) -> Array:
    return x.max(tuple(range(2, x.ndim)), keepdims=True, initial=-np.inf)


def _bins(first: int, last: int, count: int) -> list[slice]:
    """`count` ranges that cover the pixels from `first` to `last`. Neighbours share a pixel that their border cuts."""
    edges = np.arange(count + 1, dtype=np.float32) * (np.float32(max(last - first + 1, 1)) / count)
    return [slice(max(first + math.floor(a), 0), max(first + math.ceil(b), 0)) for a, b in itertools.pairwise(edges)]


@kernel("MaxRoiPool", opsets=since(1))
@computes_in_float32
def max_roi_pool(x: Array, regions: Array, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0) -> Array:
    """A region is an image's number and two corners. A bin that lies outside the image gives 0."""
    height, width = pooled_shape
    result = np.zeros(within_limit((len(regions), x.shape[1], height, width)), x.dtype)
    corners = regions[:, 1:] * spatial_scale
    corners = np.trunc(corners + np.copysign(0.5, corners)).astype(np.int64)  # halves round away from zero
    for pooled, number, (left, top, right, bottom) in zip(result, regions[:, 0], corners.tolist()):
        bins = itertools.product(_bins(top, bottom, height), _bins(left, right, width))
        for place, (rows, columns) in zip(np.ndindex(height, width), bins):
            if (pixels := x[int(number), :, rows, columns]).size:
                pooled[:, *place] = pixels.max((1, 2))
    return result


@kernel("LRN", opsets=since(1))
@computes_in_float32
def local_response_normalization(
    x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    widths = [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)]
    squares = pad_with(x * x, widths, 0)
    neighbourhood = sum(squares[:, offset : offset + x.shape[1]] for offset in range(size))
    return x / (bias + alpha / size * neighbourhood) ** beta
