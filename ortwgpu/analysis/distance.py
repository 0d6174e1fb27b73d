"""How far apart two results are."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ortwgpu.analysis.masks import masked_elements

_LARGEST_MASK = -1e30


def is_numeric(content: Any) -> bool:
    """Whether it is a tensor of real numbers or booleans, and not text, a sequence or an empty optional."""
    return isinstance(content, np.ndarray) and content.dtype.kind not in "OUSc"


def relative_error(first: Any, second: Any, *, masked: bool = False) -> float:
    """|first - second| / max(|first|, |second|), in the L2 norm: 0 for equal values, and at most 2.

    It is infinite when they cannot be subtracted: shapes differ, or NaN and infinities are not in the same places.
    If the value is `masked`, the elements that both mask are equal, whatever number each masks with.
    """
    if isinstance(first, list) and isinstance(second, list):
        return max(map(relative_error, first, second), default=0.0) if len(first) == len(second) else math.inf
    if isinstance(first, dict) and isinstance(second, dict) and first.keys() == second.keys():
        return relative_error(np.array(list(first.values())), np.array([second[key] for key in first]))
    if not is_numeric(first) or not is_numeric(second):
        return 0.0 if np.array_equal(first, second) else math.inf
    if first.shape != second.shape:
        return math.inf
    if np.array_equal(first, second):
        return 0.0
    first, second = first.astype(np.float64), second.astype(np.float64)
    if masked:
        shown = ~(masked_elements(first) & masked_elements(second))
        first, second = first[shown], second[shown]
    finite = np.isfinite(first) & np.isfinite(second)
    if not np.array_equal(first[~finite], second[~finite], equal_nan=True):
        return math.inf
    # Equal mask values, such as -3.4e38, would dwarf every real difference.
    counted = finite & ~((first == second) & (first <= _LARGEST_MASK))
    first, second = first[counted], second[counted]
    scale = max(np.abs(first).max(initial=0), np.abs(second).max(initial=0))
    if scale == 0:
        return 0.0
    first, second = first / scale, second / scale  # so that no square overflows
    return float(np.linalg.norm(first - second) / max(np.linalg.norm(first), np.linalg.norm(second)))


def ulp_rank(array: np.ndarray) -> np.ndarray:
    """Each float's place on the line of all floats of its type. Neighbours are one ULP apart, and zero is 0."""
    bits = array.view(f"i{array.itemsize}").astype(np.int64)
    magnitude = bits & (2 ** (8 * array.itemsize - 1) - 1)
    return np.where(bits < 0, -magnitude, magnitude)
