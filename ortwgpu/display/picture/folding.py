"""Reduces many nodes to a few groups, giving up the least useful detail first.

1. Nodes that only work out tensor sizes are set aside.
2. Of repeated layers, only the first is drawn.
3. Neighbours on the same provider share a group.
4. Only if there are still too many do groups span providers and copies, and last of all in the main repeated layer.

A group is a stretch of the running order, so the folded graph has no cycles.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence, Set
from dataclasses import dataclass

from ortwgpu.display.picture.repeats import Repeat, find_repeats
from ortwgpu.display.picture.wiring import Wiring

ALWAYS_UNFOLDED = 14
MOST_BOXES = 60
LARGEST_MODULE = 12


@dataclass(frozen=True)
class Folding:
    groups: list[tuple[int, ...]]
    repeats: list[Repeat]
    shape_nodes: list[int]
    """Set aside, to be drawn as one box."""
    constant_count: int
    """Constant nodes, which are drawn as weights inside their readers."""


def unfolded(wiring: Wiring, chosen: Sequence[int], centre: int | None = None) -> Folding:
    """A box for each node."""
    positions = [each for each in chosen if each not in wiring.constant_nodes or each == centre] or list(chosen)
    return Folding([(position,) for position in positions], [], [], len(chosen) - len(positions))


def fold(wiring: Wiring, chosen: Sequence[int], boxes: int, changed: Set[int], centre: int | None) -> Folding:
    """Aim at `boxes` groups. Keeping provider boundaries may take more, up to MOST_BOXES."""
    whole = unfolded(wiring, chosen, centre)
    if len(whole.groups) <= max(boxes, ALWAYS_UNFOLDED):
        return whole
    positions = [position for (position,) in whole.groups]

    shape_nodes = [each for each in positions if each in wiring.shape_nodes and each != centre]
    if not 1 < len(shape_nodes) < len(positions):
        shape_nodes = []
    positions = sorted(set(positions).difference(shape_nodes))

    kinds = [(_kind(wiring, each), each in changed, each == centre) for each in positions]
    repeats = find_repeats(wiring, positions, kinds)
    hidden = {each for repeat in repeats for layer in repeat.layers[1:] for each in layer}
    positions = [each for each in positions if each not in hidden]
    cuts = _forced_cuts(wiring, positions, repeats, min(3 * boxes, MOST_BOXES), centre)
    return Folding(_split(wiring, positions, cuts, boxes), repeats, shape_nodes, whole.constant_count)


def _kind(wiring: Wiring, position: int) -> Hashable:
    node = wiring.nodes[position]
    return node.op_type, node.provider, node.parent, tuple(weight.shape for weight in wiring.weights(position))


def _forced_cuts(
    wiring: Wiring, positions: list[int], repeats: Sequence[Repeat], most: int, centre: int | None
) -> set[int]:
    """Where one group must end and the next begin. Cut n lies before positions[n]."""
    repeat_of = {each: number for number, repeat in enumerate(repeats) for each in repeat.layers[0]}
    cuts, boundaries = {0, len(positions)}, set()
    for cut, (left, right) in enumerate(itertools.pairwise(positions), start=1):
        a, b = wiring.nodes[left], wiring.nodes[right]
        if repeat_of.get(left) != repeat_of.get(right) or centre in (left, right):
            cuts.add(cut)
        elif a.is_copy or b.is_copy or (a.provider, a.parent) != (b.provider, b.parent):
            boundaries.add(cut)
    in_main_repeat = {cut for cut in boundaries if repeat_of.get(positions[cut]) == 0}
    return cuts | next((kept for kept in (boundaries, in_main_repeat) if len(cuts | kept) <= most), set())


def _split(wiring: Wiring, positions: list[int], cuts: set[int], boxes: int) -> list[tuple[int, ...]]:
    """Until there are enough groups, cut the largest where its nodes are most loosely tied."""
    if len(positions) <= boxes:
        return [(position,) for position in positions]
    ties = wiring.ties(positions)
    while len(cuts) <= boxes:
        divisible = [(a, b) for a, b in itertools.pairwise(sorted(cuts)) if not _is_module(wiring, positions[a:b])]
        if not divisible:
            break
        start, stop = max(divisible, key=lambda ends: ends[1] - ends[0])
        cuts.add(min(range(start + 1, stop), key=lambda cut: (ties[cut], abs(2 * cut - start - stop))))
    return [tuple(positions[start:stop]) for start, stop in itertools.pairwise(sorted(cuts))]


def _is_module(wiring: Wiring, group: Sequence[int]) -> bool:
    """A few nodes of one scope, such as a LayerNorm spelt out, read better as one box than in pieces."""
    return len(group) <= LARGEST_MODULE and len({wiring.scopes[position] for position in group}) == 1
