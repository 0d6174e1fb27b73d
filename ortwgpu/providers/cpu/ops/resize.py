"""Resize. Every mode is separable, so it runs one axis at a time: gather a few neighbours, weigh them, add."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ortwgpu.providers.cpu.arrays import Array, along, axis_index, within_limit
from ortwgpu.providers.cpu.table import kernel, since
from ortwgpu.providers.resampling import ROUNDINGS, neighbours_and_weights, resized_lengths, source_positions


def _interpolate(
    x: Array, axis: int, positions: Array, *, cubic_coefficient: float | None, sharpness: float, exclude_outside: int
) -> Array:
    neighbours, weights = neighbours_and_weights(
        positions, x.shape[axis], cubic_coefficient, sharpness, exclude_outside
    )
    weights = weights.astype(x.dtype).reshape(*weights.shape, *[1] * (x.ndim - axis - 1))
    terms = (x.take(index, axis) * weight for index, weight in zip(neighbours, weights))
    return functools.reduce(np.add, terms)


@kernel("Resize", opsets=since(11))
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Array:
    if mode not in ("nearest", "linear", "cubic") or nearest_mode not in ROUNDINGS:
        raise ValueError(f"there is no mode {mode!r} with rounding {nearest_mode!r}")
    axes = [axis_index(axis, x.ndim) for axis in axes or range(x.ndim)]
    new_lengths, factors = resized_lengths([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    within_limit([dict(zip(axes, new_lengths)).get(axis, size) for axis, size in enumerate(x.shape)])
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    regions = roi.reshape(2, len(axes)).T.tolist() if crops and roi is not None and roi.size else [[0, 1]] * len(axes)

    result = x if mode == "nearest" else x.astype(np.float64 if x.itemsize == 8 else np.float32, copy=False)
    outside = []
    for axis, size, factor, region in zip(axes, new_lengths, factors, regions):
        length = x.shape[axis]
        if size == 0:
            result = result[along(axis, slice(0))]
        if size == 0 or (factor == 1 and region == [0, 1]):
            continue
        # Rounding error must not decide a tie between two neighbours.
        positions = source_positions(coordinate_transformation_mode, length, size, factor, *region).round(9)
        if mode == "nearest":
            result = result.take(ROUNDINGS[nearest_mode](positions).astype(np.intp), axis, mode="clip")
        else:
            result = _interpolate(
                result,
                axis,
                positions,
                cubic_coefficient=cubic_coeff_a if mode == "cubic" else None,
                sharpness=min(factor, 1) if antialias else 1,
                exclude_outside=exclude_outside,
            )
        if crops:
            outside.append(along(axis, (positions < 0) | (positions > length - 1)))
    for index in outside:
        result[index] = extrapolation_value
    if x.dtype.kind in "iu" and mode != "nearest":
        result = np.rint(result).clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return result.astype(x.dtype, copy=False)
