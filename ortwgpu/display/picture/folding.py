"""Reduces many nodes to a few groups: `sections` for the explorer, which opens them one by one, and `fold` for a still
picture, which gives up the least useful detail first.

1. Nodes that only work out tensor sizes are set aside.
2. Of repeated layers, only the first is drawn.
3. Neighbours on the same provider share a group.
4. Only if there are still too many do groups span providers and copies, and last of all in the main repeated layer.

A group is a stretch of the running order, so the folded graph has no cycles.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence, Set
from dataclasses import dataclass

from ortwgpu.display.picture.repeats import Repeat, find_repeats
from ortwgpu.display.picture.wiring import Scope, Wiring

ALWAYS_UNFOLDED = 14
MOST_BOXES = 60
LARGEST_MODULE = 12
LARGEST_UNFOLDED = 32
LARGEST_SECTION = 96
SMALLEST_SECTION = 4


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

    kinds = [(_kind(wiring, each), wiring.nodes[each].provider, each in changed, each == centre) for each in positions]
    repeats = find_repeats(wiring, positions, kinds)
    hidden = {each for repeat in repeats for layer in repeat.layers[1:] for each in layer}
    positions = [each for each in positions if each not in hidden]
    cuts = _forced_cuts(wiring, positions, repeats, min(3 * boxes, MOST_BOXES), centre)
    return Folding(_split(wiring, positions, cuts, boxes), repeats, shape_nodes, whole.constant_count)


def _kind(wiring: Wiring, position: int) -> Hashable:
    node = wiring.nodes[position]
    return node.op_type, node.parent, node.branch, tuple(weight.shape for weight in wiring.weights(position))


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
        elif a.is_copy or b.is_copy or (a.provider, a.parent, a.branch) != (b.provider, b.parent, b.branch):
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
        cuts.add(_loosest(range(start + 1, stop), ties))
    return [tuple(positions[start:stop]) for start, stop in itertools.pairwise(sorted(cuts))]


def _loosest(cuts: range, ties: list[tuple[int, int]]) -> int:
    """Of equally loose ones, the nearest to the middle."""
    return min(cuts, key=lambda cut: (ties[cut], abs(2 * cut - cuts[0] - cuts[-1])))


def _is_module(wiring: Wiring, group: Sequence[int]) -> bool:
    """A few nodes of one scope, such as a LayerNorm spelt out, read better as one box than in pieces."""
    return len(group) <= LARGEST_MODULE and len({wiring.scopes[position] for position in group}) == 1


def sections(wiring: Wiring) -> list[tuple[str, range]]:
    """Stretches of the running order, each with the layer that it is in. Without names, repeats tell the layers."""
    everything = range(len(wiring.nodes))
    if len(everything) <= LARGEST_UNFOLDED:
        return [("", everything)]
    own = (() if node.is_copy else _layer(scope) for node, scope in zip(wiring.nodes, wiring.scopes))
    names = list(itertools.accumulate(own, _next_layer))
    cuts = [cut for cut in everything[1:] if names[cut] != names[cut - 1]]
    if not cuts:
        aside = wiring.shape_nodes | wiring.constant_nodes
        positions = [each for each in everything if each not in aside and not wiring.nodes[each].is_copy]
        for repeat in find_repeats(wiring, positions, [_kind(wiring, each) for each in positions]):
            opening = repeat.layers if len(repeat.layers[0]) >= SMALLEST_SECTION else repeat.layers[:1]
            cuts += [*(layer[0] for layer in opening), repeat.layers[-1][-1] + 1]
    layers: list[tuple[Scope, range]] = []
    for start, stop in itertools.pairwise(sorted({0, *cuts, len(everything)})):
        name, size = names[start], stop - start
        if layers and (size < SMALLEST_SECTION or name == layers[-1][0] != ()):  # a few strays stay where they are
            name, start = layers[-1][0], layers.pop()[1].start
        elif layers and (len(layers[-1][1]) < SMALLEST_SECTION or wiring.shape_nodes.issuperset(layers[-1][1])):
            start = layers.pop()[1].start
        layers.append((name, range(start, stop)))
    ties = wiring.ties(everything)
    return [("/".join(name), piece) for name, layer in layers for piece in _halved(layer, ties)]


def _layer(scope: Scope) -> Scope:
    """Up to its first numbered part. Without one, its first part."""
    return scope[: next((depth for depth, part in enumerate(scope, start=1) if part[-1].isdigit()), 1)]


def _next_layer(last: Scope, own: Scope) -> Scope:
    """A node that lies between layers, as a copy or a fusion may, stays with the nodes before it."""
    return last if own == last[: len(own)] else own


def _halved(positions: range, ties: list[tuple[int, int]]) -> Iterator[range]:
    if len(positions) <= LARGEST_SECTION:
        yield positions
        return
    quarter = len(positions) // 4
    cut = _loosest(positions[quarter:-quarter], ties)
    yield from _halved(range(positions.start, cut), ties)
    yield from _halved(range(cut, positions.stop), ties)
