"""Gives each slot its x, after Brandes and Köpf: stack slots in straight columns, and pack the columns.

That can start from the top or the bottom, and from the left or the right. A slot takes the middle of the four results.
"""

from __future__ import annotations

import graphlib
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

from ortwgpu.display.picture.layout.rows import Slot

BOX_GAP = 16
EDGE_GAP = 13

Rows = Sequence[Sequence[Slot]]


def set_columns(rows: Rows) -> None:
    if not rows:
        return
    packings = [_pack(rows, _stack(rows, down, right), right) for down in (1, -1) for right in (1, -1)]
    spans = [_span(packing) for packing in packings]
    narrowest = min(spans, key=lambda span: span[1] - span[0])
    shifts = [narrowest[number % 2] - span[number % 2] for number, span in enumerate(spans)]
    for slot in itertools.chain(*rows):
        _, low, high, _ = sorted(packing[slot] + shift for packing, shift in zip(packings, shifts))
        slot.x = round((low + high) / 2, 1)
    _tighten(rows)


def _gap(left: Slot, right: Slot) -> float:
    return left.right + right.left + (BOX_GAP if left.is_box and right.is_box else EDGE_GAP)


def _span(packing: dict[Slot, float]) -> tuple[float, float]:
    return min(x - slot.left for slot, x in packing.items()), max(x + slot.right for slot, x in packing.items())


def _stack(rows: Rows, down: int, right: int) -> dict[Slot, Slot]:
    """For each slot, the first of its column. A slot joins the column of its middle neighbour, if no columns cross."""
    head: dict[Slot, Slot] = {}
    for row in rows[::down]:
        joined: list[tuple[int, int]] = []
        # Passing edges choose first, so that long edges are straight.
        for slot in sorted(row[::right], key=lambda slot: slot.is_box or any(n.is_box for n in _side(slot, down))):
            head[slot] = slot
            side = _side(slot, down)[::right]
            for middle in side[(len(side) - 1) // 2 : len(side) // 2 + 1]:
                if all((middle.index - a) * (slot.index - b) > 0 for a, b in joined):
                    head[slot] = head[middle]
                    joined.append((middle.index, slot.index))
                    break
    return head


def _side(slot: Slot, down: int) -> list[Slot]:
    return slot.above if down > 0 else slot.below


def _pack(rows: Rows, head: dict[Slot, Slot], right: int) -> dict[Slot, float]:
    """Push the columns to one side, and then let each that has room move up to its neighbours on the other."""
    gaps_before: dict[Slot, dict[Slot, float]] = {column: {} for column in head.values()}
    gaps_after: dict[Slot, dict[Slot, float]] = defaultdict(dict)
    for row in rows:
        for a, b in itertools.pairwise(row):
            first, second = (head[a], head[b])[::right]
            gaps_before[second][first] = gaps_after[first][second] = max(_gap(a, b), gaps_after[first].get(second, 0))
    columns = list(graphlib.TopologicalSorter(gaps_before).static_order())
    x: dict[Slot, float] = {}
    for column in columns:
        x[column] = max((x[each] + gap for each, gap in gaps_before[column].items()), default=0)
    for column in reversed(columns):
        x[column] = min((x[each] - gap for each, gap in gaps_after[column].items()), default=x[column])
    return {slot: right * x[column] for slot, column in head.items()}


def _tighten(rows: Rows) -> None:
    """Packing leaves some columns far from all that they are tied to. Move each that has room towards the rest."""
    column_of: dict[Slot, list[Slot]] = {}
    for slot in itertools.chain(*rows):
        column_of[slot] = next((column_of[each] for each in slot.above if each.x == slot.x), [])
        column_of[slot].append(slot)
    columns = [column for slot, column in column_of.items() if slot is column[0]]
    for column in [*columns, *reversed(columns)]:
        ties = sorted(each.x for slot in column for each in (*slot.above, *slot.below) if column_of[each] is not column)
        lowest, highest = -math.inf, math.inf
        for slot in column:
            row = rows[slot.row]
            if slot.index > 0:
                lowest = max(lowest, row[slot.index - 1].x + _gap(row[slot.index - 1], slot))
            if slot.index + 1 < len(row):
                highest = min(highest, row[slot.index + 1].x - _gap(slot, row[slot.index + 1]))
        if ties:
            wanted = min(max(column[0].x, ties[(len(ties) - 1) // 2]), ties[len(ties) // 2])
            for slot in column:
                slot.x = min(max(wanted, lowest), highest)
