"""GridSample: each output mixes the pixels around a point that the grid names."""

from __future__ import annotations

import itertools
import math

import numpy as np

from ortwgpu.providers.cpu.arrays import Array, computes_in_float32, within_limit
from ortwgpu.providers.cpu.table import kernel, since
from ortwgpu.providers.resampling import cubic


def _taps(coordinate: Array, size: int, mode: str, padding_mode: str, align_corners: int) -> list[tuple[Array, Array]]:
    """Along one axis: the pixels to read, each with its weight. A pixel outside is moved inside, or gets no weight."""
    low, high = (0, size - 1) if align_corners else (-0.5, size - 0.5)
    position = low + (coordinate + 1) / 2 * (high - low)

    def padded(place: Array) -> Array:
        if padding_mode == "reflection" and high > low:
            place = high - np.abs((place - low) % (2 * (high - low)) - (high - low))
        return place if padding_mode == "zeros" else place.clip(0, size - 1)

    if mode == "nearest":
        taps = [(np.rint(padded(position)), np.ones_like(position))]
    else:
        pixels = [np.floor(position) + offset for offset in ((-1, 0, 1, 2) if mode == "cubic" else (0, 1))]
        distances = [np.abs(position - pixel) for pixel in pixels]
        weights = [cubic(each, -0.75) if mode == "cubic" else 1 - each for each in distances]
        taps = list(zip(map(padded, pixels), weights))
    return [(at.astype(np.intp).clip(0, size - 1), weight * ((at >= 0) & (at < size))) for at, weight in taps]


@kernel("GridSample", opsets=since(16))
@computes_in_float32
def grid_sample(
    x: Array, grid: Array, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Array:
    mode = mode.removeprefix("bi")
    if mode not in ("nearest", "linear", "cubic") or padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"there is no mode {mode!r} with padding {padding_mode!r}")
    if grid.ndim != x.ndim or len(grid) != len(x) or grid.shape[-1] != x.ndim - 2:
        raise ValueError(f"a grid of shape {list(grid.shape)} does not fit an input of {list(x.shape)}")
    within_limit((*x.shape[:2], *grid.shape[1:-1]))
    coordinates = np.moveaxis(grid, -1, 0)[::-1]  # the grid names the last axis first
    axes = [_taps(each, size, mode, padding_mode, align_corners) for each, size in zip(coordinates, x.shape[2:])]
    batch = np.arange(len(x)).reshape(-1, *[1] * (x.ndim - 2))
    result = np.zeros((*grid.shape[:-1], x.shape[1]), np.result_type(x, grid))
    for tap in itertools.product(*axes):
        pixels, weights = zip(*tap)
        weight = np.expand_dims(math.prod(weights), -1)
        result += np.where(weight == 0, 0, np.moveaxis(x, 1, -1)[batch, *pixels] * weight)
    return np.moveaxis(result, -1, 1).astype(x.dtype, copy=False)
