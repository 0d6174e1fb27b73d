"""Reduces many nodes to a few groups, giving up the least useful detail first.

1. Shape arithmetic is set aside.
2. Of repeated layers, only the first is drawn.
3. Neighbours on the same provider are merged, the most closely tied first.
4. Only if there are still too many are groups merged across providers and copies.

A group is a stretch of the running order, so the folded graph has no cycles.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence, Set
from dataclasses import dataclass

from ortwgpu.display.picture.repeats import Repeat, find_repeats
from ortwgpu.display.picture.wiring import Wiring

ALWAYS_UNFOLDED = 16
MOST_BOXES = 60


@dataclass(frozen=True)
class Folding:
    groups: list[tuple[int, ...]]
    repeats: list[Repeat]
    shape_nodes: list[int]
    """Set aside, to be drawn as one box."""
    constant_count: int
    """Constant nodes, which are drawn as weights inside their readers."""


def fold(wiring: Wiring, chosen: Sequence[int], boxes: int, changed: Set[int], centre: int | None) -> Folding:
    """Aim at `boxes` groups. Keeping provider boundaries may take more, up to MOST_BOXES."""
    positions = [each for each in chosen if each not in wiring.constant_nodes or each == centre] or list(chosen)
    constant_count = len(chosen) - len(positions)
    if len(positions) <= max(boxes, ALWAYS_UNFOLDED):
        return Folding([(position,) for position in positions], [], [], constant_count)

    shape_nodes = [each for each in positions if each in wiring.shape_nodes and each != centre]
    if not 1 < len(shape_nodes) < len(positions):
        shape_nodes = []
    positions = sorted(set(positions).difference(shape_nodes))

    kinds = [(_kind(wiring, each), each in changed, each == centre) for each in positions]
    repeats = find_repeats(wiring, positions, kinds)
    hidden = {each for repeat in repeats for layer in repeat.layers[1:] for each in layer}
    positions = [each for each in positions if each not in hidden]
    return Folding(_merge(wiring, positions, repeats, boxes, centre), repeats, shape_nodes, constant_count)


def _kind(wiring: Wiring, position: int) -> Hashable:
    node = wiring.nodes[position]
    return node.op_type, node.provider, node.parent, tuple(weight.shape for weight in wiring.weights(position))


def _merge(
    wiring: Wiring, positions: list[int], repeats: Sequence[Repeat], boxes: int, centre: int | None
) -> list[tuple[int, ...]]:
    """Gap n lies before positions[n]. Closing a gap merges the groups on its two sides."""
    repeat_of = {each: number for number, repeat in enumerate(repeats) for each in repeat.layers[0]}
    ties = wiring.ties(positions)
    within_provider, across_providers = [], []
    for gap, (left, right) in enumerate(itertools.pairwise(positions), start=1):
        if repeat_of.get(left) != repeat_of.get(right) or centre in (left, right):
            continue
        a, b = wiring.nodes[left], wiring.nodes[right]
        is_boundary = a.is_copy or b.is_copy or (a.provider, a.parent) != (b.provider, b.parent)
        (across_providers if is_boundary else within_provider).append(gap)

    # Among equal ties, every second gap closes, then every fourth, and so on, which keeps groups of a size.
    within_provider.sort(key=lambda gap: (ties[gap], -(gap & -gap)), reverse=True)
    closed = set(within_provider[: max(0, len(positions) - boxes)])
    if len(positions) - len(closed) > MOST_BOXES:
        kept = across_providers[:: len(across_providers) // boxes + 1][1:]
        closed.update(set(across_providers).difference(kept))

    starts = [gap for gap in range(len(positions) + 1) if gap not in closed]
    return [tuple(positions[start:stop]) for start, stop in itertools.pairwise(starts)]
