"""The tiles of a float16 product on tensor cores, which WGSL reaches as subgroup matrices."""

from __future__ import annotations

import math
from typing import NamedTuple

from ortwgpu.api.records import MatrixUnit
from ortwgpu.providers.webgpu.kernel.context import Target
from ortwgpu.providers.webgpu.ops.products.tiles import Problem


class MatrixTile(NamedTuple):
    """A workgroup is `groups_m` × `groups_n` subgroups, and each sums `own_height` × `own_width` results."""

    unit: MatrixUnit
    groups_m: int
    groups_n: int
    own_height: int
    own_width: int
    depth: int
    """How much of K is staged in workgroup memory at a time."""
    sides: int = 1
    """With two sets of strips, a turn of the loop needs one barrier and not two."""

    def __str__(self) -> str:
        subgroups = f"{self.groups_m}x{self.groups_n} subgroups of {self.own_height}x{self.own_width}"
        return f"{subgroups}, staged {self.depth}" + " twice" * (self.sides > 1)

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
    def side_chunks(self) -> int:
        """Of 16 bytes, for a strip of A and one of B, whichever way B lies."""
        return (self.height + self.width) * (self.depth // 8 + 1) + max(self.depth - self.width, 0)

    @property
    def workgroup_bytes(self) -> int:
        return 16 * max(self.sides * self.side_chunks, self.groups_m * self.unit.m * (self.width // 4 + 1))

    def count(self, problem: Problem) -> int:
        return problem.batch * math.ceil(problem.m / self.height) * math.ceil(problem.n / self.width)


def default_matrix_tile(problem: Problem, target: Target) -> tuple[MatrixTile, str]:
    unit = target.adapter.matrix_unit
    assert unit
    if target.is_software:
        return MatrixTile(unit, 2, 2, 16, 16, 32), "x"
    if problem.m <= 32:
        return MatrixTile(unit, 1, 4, 16 if problem.m <= 16 else 32, 16, 64), "x"
    if problem.n <= 32:
        return MatrixTile(unit, 4, 1, 32, 16, 32), "x"
    large = MatrixTile(unit, 2, 2, 64, 64, 32, 2)
    if large.count(problem) >= 192 and problem.n >= 128:
        return large, "x"
    return MatrixTile(unit, 2, 2, 32, 32, 64), "x"


def candidate_matrix_tiles(problem: Problem, target: Target) -> list[MatrixTile]:
    return []
