"""How a matrix product's output is cut into tiles, and which tile suits which shape and adapter.

No one tile wins. Large tiles reuse each loaded number most, but a small output then gives the device too few
workgroups. A software adapter wants large register tiles and no barriers.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ortwgpu.providers.webgpu.context import Target


class Problem(NamedTuple):
    batch: int
    m: int
    k: int
    n: int

    def __str__(self) -> str:
        return f"{self.batch} x " * (self.batch > 1) + f"{self.m}x{self.k}x{self.n}"


class Tile(NamedTuple):
    """A workgroup is `lanes_m` × `lanes_n` × `lanes_k` threads, and each thread sums `rows` × `columns` outputs."""

    lanes_m: int
    lanes_n: int
    rows: int
    columns: int
    depth: int = 0
    """How much of K is staged in workgroup memory at a time. With 0, threads read their operands directly."""
    lanes_k: int = 1
    """Threads that share one output, each with every `lanes_k`th part of K. They are summed in a fixed order."""

    def __str__(self) -> str:
        way = f"staged {self.depth}" if self.depth else f"direct {self.lanes_k}"
        return f"{self.lanes_m}x{self.lanes_n} threads of {self.rows}x{self.columns}, {way}"

    @property
    def height(self) -> int:
        return self.lanes_m * self.rows

    @property
    def width(self) -> int:
        return self.lanes_n * self.columns

    @property
    def threads(self) -> int:
        return self.lanes_m * self.lanes_n * self.lanes_k

    @property
    def step(self) -> int:
        """Elements of K that one turn of the loop covers."""
        return self.depth or 4 * self.lanes_k

    @property
    def workgroup_bytes(self) -> int:
        if self.depth:
            return 4 * self.depth * (self.height + self.width)
        return 4 * self.lanes_k * self.height * self.width * (self.lanes_k > 1)

    def count(self, problem: Problem) -> int:
        return problem.batch * math.ceil(problem.m / self.height) * math.ceil(problem.n / self.width)


HARDWARE_TILES = (
    Tile(8, 16, 8, 8, depth=16),
    Tile(16, 16, 8, 8, depth=16),
    Tile(16, 8, 8, 8, depth=16),
    Tile(8, 16, 8, 4, depth=16),
    Tile(16, 16, 4, 4, depth=16),
    Tile(8, 16, 4, 4, depth=32),
    Tile(8, 8, 4, 4, depth=32),
    Tile(8, 8, 2, 4, depth=32),
    Tile(4, 8, 8, 4, lanes_k=4),
    Tile(4, 8, 4, 4, lanes_k=8),
    Tile(4, 4, 4, 4, lanes_k=16),
    Tile(2, 4, 4, 4, lanes_k=32),
    Tile(1, 8, 1, 4, lanes_k=32),
)
SOFTWARE_TILES = (
    Tile(1, 8, 16, 16),
    Tile(1, 8, 16, 8),
    Tile(1, 8, 32, 4),
    Tile(1, 8, 16, 4),
    Tile(1, 8, 4, 4),
    Tile(1, 8, 1, 4),
)


def candidate_tiles(target: Target) -> list[Tile]:
    limits = target.adapter.limits
    return [
        tile
        for tile in (SOFTWARE_TILES if target.is_software else HARDWARE_TILES)
        if tile.workgroup_bytes <= target.workgroup_bytes
        and tile.threads <= limits["maxComputeInvocationsPerWorkgroup"]
    ]


def default_tile(problem: Problem, target: Target) -> tuple[Tile, str]:
    if target.is_software:
        return Tile(1, 8, 1 if problem.m == 1 else 4 if problem.m <= 8 else 16, 4), "a software adapter"
    if problem.m == 1:
        return Tile(1, 8, 1, 4, lanes_k=32), "one row"
    for tile in (Tile(8, 16, 8, 8, depth=16), Tile(8, 16, 8, 4, depth=16), Tile(4, 8, 4, 4, lanes_k=8)):
        if tile.count(problem) >= 192 and tile.width <= max(problem.n, 64):
            return tile, "large"
    return Tile(4, 4, 4, 4, lanes_k=16), "small"
