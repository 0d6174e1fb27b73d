"""Finds repeated layers by what their nodes do, so that it also works where names are just numbered."""

from __future__ import annotations

import bisect
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ortwgpu.display.picture.wiring import Wiring

LONGEST_LAYER = 1000
FEWEST_NODES_SAVED = 4
SMALLEST_SHARE_SAVED = 0.04
MOST_REPEATS = 8


@dataclass(frozen=True)
class Repeat:
    """Layers that follow each other, with the same operators, providers, weight shapes and inner edges."""

    layers: tuple[tuple[int, ...], ...]


def find_repeats(wiring: Wiring, positions: Sequence[int], kinds: Sequence[Hashable]) -> list[Repeat]:
    """Repeats that do not overlap, those that save most first. `kinds` says which of the nodes are alike."""
    numbers: dict[Hashable, int] = {}
    codes = np.array([numbers.setdefault(kind, len(numbers)) for kind in kinds])
    ties = wiring.ties(positions)
    worthwhile = max(FEWEST_NODES_SAVED, SMALLEST_SHARE_SAVED * len(positions))
    is_free = np.ones(len(positions), bool)
    repeats: list[Repeat] = []
    stretches = sorted(_periodic_stretches(codes), key=_promise)
    while stretches and len(repeats) < MOST_REPEATS:
        start, stop, period = stretches.pop()
        free_start, free_stop = max(_true_runs(is_free[start:stop]), key=lambda run: run[1] - run[0], default=(0, 0))
        start, stop = start + free_start, start + free_stop
        if _saving(start, stop, period) < worthwhile:
            continue
        count, slack = divmod(stop - start, period)
        # Layers could begin anywhere in the slack. Their natural border is the loosest one.
        first = min(range(start, start + slack + 1), key=lambda each: ties[each + period])
        starts = range(first, first + count * period, period)
        layers = _wired_alike(wiring, [positions[each : each + period] for each in starts])
        if (len(layers) - 1) * period >= worthwhile:
            repeats.append(Repeat(layers))
            is_free[first : first + len(layers) * period] = False
            # The rest of the stretch may be a repeat that is wired another way.
            bisect.insort(stretches, (first + len(layers) * period, stop, period), key=_promise)
    return repeats


def _promise(stretch: tuple[int, int, int]) -> tuple[int, int]:
    start, stop, period = stretch
    return _saving(start, stop, period), -period


def _saving(start: int, stop: int, period: int) -> int:
    return ((stop - start) // period - 1) * period


def _periodic_stretches(codes: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """Each (start, stop, period) in which every node is like the one `period` places on, at its shortest period."""
    seen = set()
    for period in range(1, min(len(codes) // 2, LONGEST_LAYER) + 1):
        for start, stop in _true_runs(codes[:-period] == codes[period:], max(period, FEWEST_NODES_SAVED)):
            if (start, stop + period) not in seen:
                seen.add((start, stop + period))
                yield start, stop + period, period


def _true_runs(flags: np.ndarray, shortest: int = 1) -> list[list[int]]:
    runs = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    return runs[runs[:, 1] - runs[:, 0] >= shortest].tolist()


def _wired_alike(wiring: Wiring, layers: Sequence[Sequence[int]]) -> tuple[tuple[int, ...], ...]:
    """The leading layers that each read the one before and have the first one's inner edges."""
    alike = [tuple(layers[0])]
    first_edges = _inner_edges(wiring, layers[0])
    for layer in layers[1:]:
        feeders = {each for position in layer for each in wiring.before(position)}
        if feeders.isdisjoint(alike[-1]) or _inner_edges(wiring, layer) != first_edges:
            break
        alike.append(tuple(layer))
    return tuple(alike)


def _inner_edges(wiring: Wiring, layer: Sequence[int]) -> set[tuple[int, int]]:
    index = {position: each for each, position in enumerate(layer)}
    return {(index[writer], index[reader]) for reader in layer for writer in wiring.before(reader) if writer in index}
