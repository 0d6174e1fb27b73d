"""The tiles of a float16 product on tensor cores, which WGSL reaches as subgroup matrices."""

from __future__ import annotations

import math
from typing import NamedTuple

from ortwgpu.api.records import MatrixUnit
from ortwgpu.providers.webgpu.kernel.context import Target
from ortwgpu.providers.webgpu.ops.products.tiles import DEEP, Problem

_Shape = tuple[int, int, int, int, int]


class MatrixTile(NamedTuple):
    """A workgroup is `groups_m` × `groups_n` subgroups, and each sums `own_height` × `own_width` results."""

    unit: MatrixUnit
    groups_m: int
    groups_n: int
    own_height: int
    own_width: int
    depth: int
    """How much of K is staged in workgroup memory at a time."""

    def __str__(self) -> str:
        subgroups = f"{self.groups_m}x{self.groups_n} subgroups of {self.own_height}x{self.own_width}"
        return f"{subgroups}, staged {self.depth}"

    @property
    def height(self) -> int:
        return self.groups_m * self.own_height

    @property
    def width(self) -> int:
        return self.groups_n * self.own_width

    @property
    def threads(self) -> int:
        return self.groups_m * self.groups_n * self.unit.lanes

    @property
    def step(self) -> int:
        return self.depth

    @property
    def workgroup_bytes(self) -> int:
        """For a strip of A and one of B, whichever way B lies, or for a band of the sums."""
        strips = (self.height + self.width) * (self.depth // 8 + 1) + max(self.depth - self.width, 0)
        return 16 * max(strips, self.groups_m * self.unit.m * (self.width // 4 + 1))

    def count(self, problem: Problem) -> int:
        return problem.batch * math.ceil(problem.m / self.height) * math.ceil(problem.n / self.width)


_LARGE, _TALL, _NARROW = (2, 2, 64, 64, 32), (2, 2, 64, 32, 32), (4, 1, 32, 16, 32)
_MEDIUM, _MEDIUM_AND_DEEP, _SMALL = (2, 2, 32, 32, 32), (2, 2, 32, 32, 64), (2, 2, 16, 16, 64)
_FOR_16_ROWS, _FOR_32_ROWS = (1, 4, 16, 16, 128), (1, 4, 32, 16, 64)
_ONLY_BY_TUNING = (2, 4, 64, 32, 64), (1, 4, 128, 32, 32), (1, 4, 64, 16, 64)
_MOST_SUMS_A_THREAD = 128
"""More do not stay in registers."""


def _one_matrix_each(unit: MatrixUnit) -> _Shape:
    return 2, 2, unit.m, unit.n, 32


def _fits(tile: MatrixTile, target: Target) -> bool:
    return (
        tile.own_height * tile.own_width <= _MOST_SUMS_A_THREAD * tile.unit.lanes
        and tile.workgroup_bytes <= target.workgroup_bytes
        and tile.threads <= target.adapter.limits["maxComputeInvocationsPerWorkgroup"]
    )


def default_matrix_tile(problem: Problem, target: Target) -> tuple[MatrixTile, str]:
    """A good tile without tuning, and why."""
    unit = target.matrix_unit
    assert unit

    def count(shape: _Shape) -> int:
        return MatrixTile(unit, *shape).count(problem)

    may_split = problem.k >= DEEP and target.options.split_k != "off" and not target.deterministic
    enough_large = 64 if may_split and problem.k >= 2 * DEEP else 192
    choices = [
        (target.is_software, _one_matrix_each(unit), "a software adapter is slow to compile a large tile"),
        (problem.m <= 16, _FOR_16_ROWS, "there are few rows"),
        (problem.m <= 32, _FOR_32_ROWS, "there are few rows"),
        (problem.n <= 32, _NARROW, "there are few columns"),
        (
            min(problem.m, problem.n) > 64 and count(_LARGE) >= enough_large,
            _LARGE,
            "large tiles reuse each number most",
        ),
        (problem.m > 64 and count(_TALL) >= 768, _TALL, "there are many rows"),
        (count(_MEDIUM) >= 384, _MEDIUM, "larger tiles would be too few to fill the device"),
        (count(_MEDIUM) >= 96 or may_split, _MEDIUM_AND_DEEP, "larger tiles would be too few to fill the device"),
        (True, _SMALL, "the output is small"),
    ]
    suitable = ((MatrixTile(unit, *shape), why) for suits, shape, why in choices if suits)
    last_resort = MatrixTile(unit, *_one_matrix_each(unit)), "no larger tile fits the device"
    tile, why = next(((tile, why) for tile, why in suitable if _fits(tile, target)), last_resort)
    return tile, f"{why}; tensor cores multiply them, {unit} at a time, with float32 sums"


def candidate_matrix_tiles(target: Target) -> list[MatrixTile]:
    assert target.matrix_unit
    shapes = _LARGE, _TALL, _NARROW, _MEDIUM, _MEDIUM_AND_DEEP, _SMALL, _FOR_16_ROWS, _FOR_32_ROWS, *_ONLY_BY_TUNING
    tiles = (
        MatrixTile(target.matrix_unit, *shape)
        for shape in ([_one_matrix_each(target.matrix_unit)] if target.is_software else shapes)
    )
    return [tile for tile in tiles if _fits(tile, target)]
