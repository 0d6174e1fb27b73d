"""Where each output of a Resize lies in its input, and which neighbours it mixes. Every provider shares this."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def resized_lengths(
    lengths: list[int], scales: np.ndarray | None, sizes: np.ndarray | None, policy: str
) -> tuple[list[int], list[float]]:
    """The output's length along each resized axis, and the factor that its coordinates are scaled by."""
    given = [each for each in (scales, sizes) if each is not None and each.size]
    if len(given) != 1 or given[0].size != len(lengths) or not (given[0] >= 0).all():
        raise ValueError(f"give either `scales` or `sizes`, with {len(lengths)} numbers that are not negative")
    if given[0] is scales:
        # The product is taken in float32, as shape inference takes it.
        return [int(np.float32(length) * scale) for length, scale in zip(lengths, given[0])], given[0].tolist()
    factors = [size / length if length else 1.0 for size, length in zip(given[0].reshape(-1).tolist(), lengths)]
    if policy == "stretch":
        return given[0].reshape(-1).tolist(), factors
    factor = min(factors) if policy == "not_larger" else max(factors)
    return [int(factor * length + 0.5) for length in lengths], [factor] * len(lengths)


def source_positions(mode: str, length: int, size: int, factor: float, start: float, end: float) -> np.ndarray:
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


def cubic(distance: np.ndarray, a: float) -> np.ndarray:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def neighbours_and_weights(
    positions: np.ndarray, length: int, cubic_coefficient: float | None, sharpness: float, exclude_outside: int
) -> tuple[np.ndarray, np.ndarray]:
    """Two tables (tap, output). Linear, or cubic if it has a coefficient. A `sharpness` under 1 widens the filter,
    against aliasing."""
    reach = math.ceil((1 if cubic_coefficient is None else 2) / sharpness)
    neighbours = np.floor(positions).astype(np.intp) + np.arange(1 - reach, reach + 1)[:, None]
    distance = np.abs(neighbours - positions) * sharpness
    weights = np.maximum(1 - distance, 0) if cubic_coefficient is None else cubic(distance, cubic_coefficient)
    if exclude_outside:
        weights *= (neighbours >= 0) & (neighbours < length)
    totals = weights.sum(0)
    return neighbours.clip(0, length - 1), weights / np.where(totals == 0, 1, totals)
