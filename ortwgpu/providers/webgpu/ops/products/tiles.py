"""How a matrix product's output is cut into tiles, and which tile suits which shape and adapter.

No one tile wins. Large tiles reuse each loaded number most, but a small output then gives the device too few
workgroups. A software adapter wants large register tiles and no barriers.
"""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from ortwgpu.providers.webgpu.kernel.context import Target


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
    """How much of K is staged in workgroup memory at a time. With 0, threads read their operands directly.
    Otherwise `lanes_m` must be even, and the threads a multiple of `depth / 4`."""
    lanes_k: int = 1
    """Threads that share one output, each with every `lanes_k`th part of K. They are summed in a fixed order."""
    in_halves: bool = False
    """Whether each staged strip is summed in float16, two numbers at a time, and only then added to a float32 sum.
    That costs a relative error of about 2e-4 × √(depth / 4), however deep K is."""

    def __str__(self) -> str:
        way = f"staged {self.depth}" if self.depth else f"direct {self.lanes_k}"
        return (
            f"{self.lanes_m}x{self.lanes_n} threads of {self.rows}x{self.columns}, {way}"
            + " in halves" * self.in_halves
        )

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
    def pitch(self) -> int:
        """Of a staged row of A, in vec4s. With 16 bytes to spare, neighbouring rows lie in different banks."""
        return self.depth // 4 + (2 if self.in_halves else 1)

    @property
    def workgroup_bytes(self) -> int:
        if self.depth:
            return (2 if self.in_halves else 4) * (4 * self.pitch * self.height + self.depth * self.width)
        return 4 * self.lanes_k * self.height * self.width * (self.lanes_k > 1)

    def count(self, problem: Problem) -> int:
        return problem.batch * math.ceil(problem.m / self.height) * math.ceil(problem.n / self.width)


LARGE, MEDIUM, SMALL = Tile(8, 16, 8, 8, depth=16), Tile(8, 16, 8, 4, depth=16), Tile(8, 16, 4, 4, depth=32)
NARROW_TILES = Tile(64, 2, 2, 4, depth=16), Tile(32, 4, 4, 4, depth=16), Tile(16, 8, 4, 4, depth=16)
IN_HALVES = {
    LARGE: Tile(8, 16, 8, 4, depth=32, in_halves=True),
    MEDIUM: Tile(8, 16, 8, 4, depth=32, in_halves=True),
    SMALL: Tile(8, 16, 4, 4, depth=64, in_halves=True),
}
SHARING_8, SHARING_16, SHARING_32 = (
    Tile(4, 8, 4, 4, lanes_k=8),
    Tile(4, 4, 4, 4, lanes_k=16),
    Tile(2, 4, 4, 4, lanes_k=32),
)
ONE_ROW = Tile(1, 8, 1, 4, lanes_k=32)
HARDWARE_TILES = (
    *(LARGE, MEDIUM, SMALL, SHARING_8, SHARING_16, SHARING_32, ONE_ROW, *NARROW_TILES),
    *(
        Tile(8, 16, 8, 8, depth=32),
        Tile(8, 8, 8, 8, depth=16),
        Tile(16, 8, 4, 8, depth=16),
        Tile(16, 16, 4, 4, depth=32),
        Tile(4, 8, 2, 4, lanes_k=8),
    ),
)
# A software adapter runs a workgroup's eight threads as the lanes of one vector instruction.
ALONG_ROWS, ALONG_FEW_ROWS = Tile(8, 1, 4, 16), Tile(8, 1, 2, 16)
ALONG_COLUMNS, ALONG_COLUMNS_FEW_ROWS, ALONG_ONE_ROW = Tile(1, 8, 16, 8), Tile(1, 8, 4, 4), Tile(1, 8, 1, 4)
SOFTWARE_TILES = (ALONG_ROWS, ALONG_FEW_ROWS, ALONG_COLUMNS, ALONG_COLUMNS_FEW_ROWS, ALONG_ONE_ROW)

DEEP = 2048
"""From this K on, `auto` considers Split-K."""
_LITTLE_WORK = 2**20


def candidate_tiles(problem: Problem, target: Target, may_use_halves: bool) -> list[Tile]:
    if target.is_software:
        return list(SOFTWARE_TILES)
    tiles = [*HARDWARE_TILES, *(IN_HALVES.values() if may_use_halves else ())]
    return [tile for tile in tiles if _fits(tile, target) and (tile not in NARROW_TILES or problem.n <= tile.width)]


def _fits(tile: Tile, target: Target) -> bool:
    most_threads = target.adapter.limits["maxComputeInvocationsPerWorkgroup"]
    return tile.workgroup_bytes <= target.workgroup_bytes and tile.threads <= most_threads


def default_tile(problem: Problem, target: Target, may_use_halves: bool) -> tuple[Tile, str]:
    """A good tile without tuning, and why."""
    if target.is_software:
        return _software_tile(problem, target)
    tile, reason = _hardware_tile(problem, target)
    twin = IN_HALVES.get(tile)
    if may_use_halves and twin and problem.k >= twin.depth and _fits(twin, target):
        return twin, f"{reason}; each {twin.depth} of K are multiplied in pairs of float16, and then added in float32"
    return tile, reason


def _hardware_tile(problem: Problem, target: Target) -> tuple[Tile, str]:
    if problem.m == 1:
        return ONE_ROW, "there is one row, so threads share the work along K"
    may_split = problem.k >= DEEP and target.options.split_k != "off" and not target.deterministic
    is_wide, is_shallow = problem.n >= LARGE.width, problem.k <= 512
    if is_wide and problem.k >= 256 and LARGE.count(problem) >= (48 if may_split else 384):
        return LARGE, "large tiles reuse each loaded number most, and there are enough of them"
    for tile in NARROW_TILES:
        if problem.n <= tile.width and tile.count(problem) >= 192:
            return tile, "there are few columns, so a wider tile would be mostly empty"
    if MEDIUM.count(problem) >= 384:
        return MEDIUM, "larger tiles would be too few or too wide, or K too short to pay for them"
    if SMALL.count(problem) >= (96 if is_shallow else 320):
        return SMALL, "larger tiles would be too few to fill the device"
    few = "the output is small, so threads share the work along K"
    if SHARING_8.count(problem) >= 192:
        return SHARING_8, few
    return SHARING_16 if SHARING_16.count(problem) >= (96 if is_shallow else 160) else SHARING_32, few


def _software_tile(problem: Problem, target: Target) -> tuple[Tile, str]:
    if problem.m <= 8:
        return ALONG_ONE_ROW if problem.m == 1 else ALONG_COLUMNS_FEW_ROWS, "there are few rows for a software adapter"
    if math.prod(problem) <= _LITTLE_WORK:
        return ALONG_COLUMNS_FEW_ROWS, "there is little work, and a software adapter is slow to compile a large tile"
    # With threads along the rows, all read the same elements of B. Mesa 26 makes that one load; Mesa 22 does not.
    mesa = re.match(r"Mesa (\d+)", target.adapter.driver)
    tile = ALONG_COLUMNS if mesa and int(mesa[1]) < 24 else ALONG_FEW_ROWS if problem.m <= 16 else ALONG_ROWS
    return tile, "a software adapter is fastest with large register tiles and no barriers"
