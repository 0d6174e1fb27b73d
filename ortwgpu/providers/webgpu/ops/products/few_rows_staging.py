"""When `few_rows_staged.wgsl` multiplies packed weights, and how its threads share the work."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ortwgpu.providers.webgpu.kernel.context import Target
from ortwgpu.providers.webgpu.ops.products.packed_weights import PackedWeights

FEW_ROWS = 8
"""Up to here, reading the weights again for each row beats a tiled product."""
LARGE = 4_000_000
"""With this many weights there are threads to spare, and each takes longer pieces."""
DEEP = 1024
"""From this K on, one team fills a workgroup even with long pieces."""
_SOME_ROWS = 64
_LITTLE_WORK = 2**26
"""Multiplications that take less time than the further dispatches of a tiled product would."""


class Staging(NamedTuple):
    """A workgroup is `teams` of `lanes` threads. Each team computes `columns` results of `rows` rows."""

    lanes: int
    teams: int
    columns: int
    rows: int
    in_integers: bool

    def lines(self, quads: int) -> int:
        """The staged vec4s for a piece of this many quads."""
        return quads // 2 if self.in_integers else quads

    def vectors(self, quads: int, sets: int) -> int:
        """The vec4s of workgroup memory: for a strip of the rows, or for all threads' sums."""
        sums = math.ceil(self.rows * sets * self.columns / 4) + 1
        return max(self.rows * self.lines(quads), sums * self.teams) * (self.lanes + 1)

    def workgroup_bytes(self, quads: int, sets: int) -> int:
        return 16 * self.vectors(quads, sets) + 32 * self.lanes * self.rows * self.in_integers

    @property
    def reason(self) -> str:
        how = "as 16-bit integers, for `dot4I8Packed`" if self.in_integers else "as float32"
        if self.rows == 1:
            return f"there is one row and the weights are many, so each workgroup stages the row once, {how}"
        return f"there are few rows, so each weight is unpacked once for {self.rows} of them, staged {how}"


def quads_of(weights: PackedWeights) -> int:
    """The vec4s of a row that meet one load of the weights."""
    return weights.packing.words_in(32) * 8 // weights.packing.bits


def choose_staging(target: Target, rows: int, weights: PackedWeights, sets: int, has_norm: bool) -> Staging | None:
    (depth, columns), packing, quads = weights.shape, weights.packing, quads_of(weights)
    is_float16 = weights.scales.dtype == np.float16
    if target.is_software or rows > _SOME_ROWS or depth % (4 * quads):  # barriers cost a software adapter too much
        return None
    has_faster_tiles = weights.allows_bytes or (is_float16 and target.matrix_unit is not None)
    if rows > FEW_ROWS and has_faster_tiles and rows * depth * columns >= _LITTLE_WORK:
        return None
    in_integers = (packing.bits, quads) == (4, 8) and (is_float16 or weights.allows_bytes) and target.has_byte_products
    if rows > 1:
        height = 2 if rows == 2 else 4
        choices = [Staging(lanes, 4, 4, height, in_integers) for lanes in (32, 16)]
    elif depth * columns >= LARGE and depth >= DEEP and (in_integers or has_norm):
        lanes, is_wide = 64 if depth >= 256 * quads else 32, columns > 4096 and sets == 1
        choices = [Staging(lanes, 256 // lanes, 4 if is_wide or not in_integers else 2, 1, in_integers)]
    else:
        return None
    return next((each for each in choices if each.workgroup_bytes(quads, sets) <= target.workgroup_bytes), None)
