"""Orders the slots of each row, so that few edges cross."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field

SWEEPS = 8


@dataclass(eq=False, slots=True)
class Slot:
    """A place in a row, for a box or for an edge that passes."""

    row: int
    left: float = 0
    right: float = 0
    """How far it reaches to each side of x."""
    height: float = 0
    frame: int | None = None
    is_box: bool = False
    above: list[Slot] = field(default_factory=list, repr=False)
    below: list[Slot] = field(default_factory=list, repr=False)
    index: int = 0
    x: float = 0
    y: float = 0
    top: float = 0
    bottom: float = 0
    """Those of its row."""

    def link(self, lower: Slot) -> None:
        if lower not in self.below:
            self.below.append(lower)
            lower.above.append(self)


def ordered_rows(slots: Sequence[Slot]) -> list[list[Slot]]:
    """Sweep down and up, moving each slot to the middle of its neighbours, and keep the best order that was seen."""
    rows: list[list[Slot]] = [[] for _ in range(max((slot.row + 1 for slot in slots), default=0))]
    for slot in slots:
        rows[slot.row].append(slot)
    _number(rows)
    best, fewest = rows, float("inf")
    for sweep in range(SWEEPS):
        is_downward = sweep % 2 == 0
        for row in rows if is_downward else reversed(rows):
            _sort(row, is_downward, flips_ties=sweep % 4 > 1)
        crossings = sum(map(_crossings_below, rows))
        if crossings < fewest:
            best, fewest = [row.copy() for row in rows], crossings
        if not crossings:
            break
    _number(best)
    for slot in slots:
        slot.above.sort(key=lambda each: each.index)
        slot.below.sort(key=lambda each: each.index)
    return best


def _number(rows: Sequence[Sequence[Slot]]) -> None:
    for row in rows:
        for index, slot in enumerate(row):
            slot.index = index


def _sort(row: list[Slot], is_downward: bool, flips_ties: bool) -> None:
    """A slot with no neighbour on the side that we come from keeps its place."""
    sides = {slot: slot.above if is_downward else slot.below for slot in row}
    middles = {slot: sum(each.index for each in side) / len(side) for slot, side in sides.items() if side}
    moved = iter(sorted(reversed(middles) if flips_ties else middles, key=middles.__getitem__))
    row[:] = [next(moved) if slot in middles else slot for slot in row]
    _number([row])


def _crossings_below(row: Sequence[Slot]) -> int:
    ends: list[int] = []
    count = 0
    for slot in row:
        for end in sorted(each.index for each in slot.below):
            count += len(ends) - bisect.bisect_right(ends, end)
            bisect.insort(ends, end)
    return count
