"""Resize. Every mode is separable, so it runs one axis at a time: gather a few neighbours, weigh them, add."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ortwgpu.providers.cpu.arrays import Array, along, axis_index, integers
from ortwgpu.providers.cpu.table import kernel, since

ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _targets(
    lengths: list[int], scales: Array | None, sizes: Array | None, policy: str
) -> tuple[list[int], list[float]]:
    """The output's length along each resized axis, and the factor that its coordinates are scaled by."""
    given = [each for each in (scales, sizes) if each is not None and each.size]
    if len(given) != 1 or given[0].size != len(lengths) or not (given[0] >= 0).all():
        raise ValueError(f"give either `scales` or `sizes`, with {len(lengths)} numbers that are not negative")
    if given[0] is scales:
        # The product is taken in float32, as shape inference takes it.
        return [int(np.float32(length) * scale) for length, scale in zip(lengths, given[0])], given[0].tolist()
    factors = [size / length if length else 1.0 for size, length in zip(integers(given[0]), lengths)]
    if policy == "stretch":
        return integers(given[0]), factors
    factor = min(factors) if policy == "not_larger" else max(factors)
    return [int(factor * length + 0.5) for length in lengths], [factor] * len(lengths)


def _source_positions(mode: str, length: int, size: int, factor: float, start: float, end: float) -> Array:
    """Where in the input each of `size` output elements lies. `start` and `end` bound the region of interest."""
    index = np.arange(size, dtype=np.float64)
    match mode:
        case "half_pixel":
            return (index + 0.5) / factor - 0.5
        case "half_pixel_symmetric":
            return (length - size / factor) / 2 + (index + 0.5) / factor - 0.5
        case "pytorch_half_pixel":
            return (index + 0.5) / factor - 0.5 if size > 1 else index
        case "align_corners":
            return index * (length - 1) / (size - 1) if size > 1 else index
        case "asymmetric":
            return index / factor
        case "tf_half_pixel_for_nn":
            return (index + 0.5) / factor
        case "tf_crop_and_resize":
            fraction = index / (size - 1) if size > 1 else index + 0.5
            return (start + fraction * (end - start)) * (length - 1)
    raise ValueError(f"there is no coordinate transformation {mode!r}")


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _interpolate(
    x: Array, axis: int, positions: Array, *, cubic_coefficient: float | None, sharpness: float, exclude_outside: int
) -> Array:
    """Linear, or cubic if it has a coefficient. A `sharpness` under 1 widens the filter, against aliasing."""
    reach = math.ceil((1 if cubic_coefficient is None else 2) / sharpness)
    neighbours = np.floor(positions).astype(np.intp) + np.arange(1 - reach, reach + 1)[:, None]
    distance = np.abs(neighbours - positions) * sharpness
    weights = np.maximum(1 - distance, 0) if cubic_coefficient is None else _cubic(distance, cubic_coefficient)
    if exclude_outside:
        weights *= (neighbours >= 0) & (neighbours < x.shape[axis])
    weights = (weights / weights.sum(0)).astype(x.dtype).reshape(*weights.shape, *[1] * (x.ndim - axis - 1))
    terms = (x.take(index, axis, mode="clip") * weight for index, weight in zip(neighbours, weights))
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
    new_lengths, factors = _targets([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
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
        positions = _source_positions(coordinate_transformation_mode, length, size, factor, *region).round(9)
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
