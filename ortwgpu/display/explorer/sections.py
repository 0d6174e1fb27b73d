"""Cuts a graph into stretches of its running order that fold and open one by one: its layers, where names tell them."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ortwgpu.display.picture.regions import range_name
from ortwgpu.display.picture.wiring import Wiring

LARGEST_UNFOLDED = 32
LARGEST_SECTION = 96
SMALLEST_SECTION = 4


class Section(NamedTuple):
    title: str
    positions: range


def sections_of(wiring: Wiring) -> list[Section]:
    count = len(wiring.nodes)
    if count <= LARGEST_UNFOLDED:
        return [Section("", range(count))]
    ties = wiring.ties(range(count))
    pieces = [(layer, piece) for layer, positions in _layers(wiring) for piece in _halved(positions, ties)]
    counts = Counter(layer for layer, _ in pieces)
    return [
        Section(layer if layer and counts[layer] == 1 else f"{layer} {range_name(piece)}".strip(), piece)
        for layer, piece in pieces
    ]


def _layers(wiring: Wiring) -> list[Section]:
    """A copy, a node that names no layer, and a few strays from another, stay with the nodes before them."""
    own = ["" if node.is_copy else _layer(node.name) for node in wiring.nodes]
    names: Iterator[str] = itertools.accumulate(own, lambda last, name: name or last)
    layers: list[Section] = []
    for name, run in itertools.groupby(enumerate(names), lambda pair: pair[1]):
        positions = [position for position, _ in run]
        start = positions[0]
        if layers and (name == layers[-1].title or len(positions) < SMALLEST_SECTION):
            name, start = layers[-1].title, layers.pop().positions.start
        elif layers and len(layers[-1].positions) < SMALLEST_SECTION:
            start = layers.pop().positions.start
        layers.append(Section(name, range(start, positions[-1] + 1)))
    return layers


def _layer(node: str) -> str:
    """Of /encoder/layer.0/output/Add, "encoder/layer.0". Without a numbered part, the first."""
    scope = [part for part in node.split("/")[:-1] if part]
    depth = next((depth for depth, part in enumerate(scope, start=1) if part[-1].isdigit()), 1)
    return "/".join(scope[:depth])


def _halved(positions: range, ties: list[tuple[int, int]]) -> Iterator[range]:
    """Cut near the middle, where the two sides are most loosely tied, until the pieces are small enough."""
    if len(positions) <= LARGEST_SECTION:
        yield positions
        return
    quarter = len(positions) // 4
    cut = min(positions[quarter:-quarter], key=lambda cut: (ties[cut], abs(2 * cut - positions.start - positions.stop)))
    yield from _halved(range(positions.start, cut), ties)
    yield from _halved(range(cut, positions.stop), ties)
