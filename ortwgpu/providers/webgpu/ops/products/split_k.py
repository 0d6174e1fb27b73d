"""Whether a matrix product's sum over K is cut into slices, how they are added up, and why.

A product with a small output and a deep K gives the device few workgroups, each with a long loop. Split-K gives each
slice of K its own workgroups. The slices' sums must then be added:

- `atomic`: each adds into the output as it finishes. The order changes from run to run, and float addition is not
  associative, so the last bits change too.
- `ordered`: each writes its own partial sums, and a second pass adds them in a fixed order.
- `off`: one slice, one pass.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ortwgpu.providers.webgpu.kernel.context import MOST_ITERATIONS, Target
from ortwgpu.providers.webgpu.ops.products.matrix_tiles import MatrixTile
from ortwgpu.providers.webgpu.ops.products.tiles import DEEP, Problem, Tile

_SHORTEST_SLICE = 256
_MOST_SLICES = 64


class Split(NamedTuple):
    mode: str
    slices: int = 1

    def __str__(self) -> str:
        return "unsplit" if self.mode == "off" else f"{self.slices} {self.mode} slices"

    def slice_length(self, problem: Problem, tile: Tile | MatrixTile) -> int:
        """Whole turns of the tile's loop, as far as that leaves the wanted number of slices."""
        unit = tile.step if problem.k >= tile.step * self.slices or isinstance(tile, MatrixTile) else 4
        return max(math.ceil(problem.k / self.slices / unit), 1) * unit

    def bounds(self, problem: Problem, tile: Tile | MatrixTile) -> tuple[tuple[int, int], ...]:
        """Where each slice of K starts and stops."""
        length = self.slice_length(problem, tile)
        return tuple([(start, min(start + length, problem.k)) for start in range(0, problem.k, length)])


def choose_split(
    problem: Problem, tile: Tile | MatrixTile, target: Target, needs_second_pass: str
) -> tuple[Split, str]:
    """`needs_second_pass` says what, if anything, must be done to the finished sums."""
    asked, tiles = target.options.split_k, tile.count(problem)
    enough = enough_workgroups(tile, target)
    fewest = fewest_slices(problem, tile)
    # Tiles on tensor cores finish so quickly that adding up more slices would cost more than they gain.
    wanted = enough * (16 if target.is_software else 4 / 3 if isinstance(tile, MatrixTile) else 2)
    useful = min(problem.k // _SHORTEST_SLICE, _MOST_SLICES, math.ceil(wanted / tiles))
    slices = max(target.options.split_k_slices or useful, fewest, 2)

    if asked == "off" or (target.deterministic and asked != "ordered"):
        why = "splitK is off" if asked == "off" else "use_deterministic_compute turns Split-K off"
        if fewest > 1:
            return (
                Split("ordered", fewest),
                f"{why}, but a thread may not loop long enough for K = {problem.k}, "
                "so it is cut and added in a fixed order",
            )
        return Split("off"), why
    if problem.k <= 4:
        return Split("off"), f"K = {problem.k} is too short to split"
    if asked != "auto":
        return Split(asked, slices), f"splitK asks for {asked} Split-K"
    if problem.k < DEEP:
        return Split("off"), f"K = {problem.k} is not deep enough for Split-K to pay"
    if tiles >= enough and fewest == 1:
        return Split("off"), f"{tiles} tiles fill the device without Split-K"
    why = f"K = {problem.k} is deep and {tiles} tiles would not fill the device, so K is split"
    if needs_second_pass:
        return Split("ordered", slices), f"{why}, in a fixed order because {needs_second_pass}"
    return Split("atomic", slices), f"{why}, atomically: the last bits can differ from run to run"


def enough_workgroups(tile: Tile | MatrixTile, target: Target) -> int:
    """How many keep the device busy. WebGPU does not tell a GPU's size, so these suit a large one."""
    if target.is_software:
        return 16
    if isinstance(tile, MatrixTile):
        return 384 if tile.height <= 32 and tile.groups_m == 1 else 192
    return 384 if tile.depth else 128


def fewest_slices(problem: Problem, tile: Tile | MatrixTile) -> int:
    return max(math.ceil(problem.k / tile.step / MOST_ITERATIONS), 1)


def candidate_splits(problem: Problem, tile: Tile | MatrixTile, target: Target, default: Split) -> list[Split]:
    """What tuning may try. It never brings in an order-dependent sum that the default does not have."""
    fewest = fewest_slices(problem, tile)
    if target.options.split_k == "off":
        return [Split("ordered", fewest) if fewest > 1 else Split("off")]
    if target.options.split_k_slices and default.mode != "off":
        return [Split(default.mode, max(default.slices, fewest))]
    mode = "ordered" if default.mode == "off" else default.mode
    is_worth_it = tile.count(problem) < 2 * enough_workgroups(tile, target)
    counts = [count for count in (2, 4, 8, 16, 32) if is_worth_it and fewest <= count <= problem.k // 128]
    unsplit = [Split("off")] if target.options.split_k == "auto" and fewest == 1 else []
    return [*unsplit, *(Split(mode, count) for count in counts)]
