"""Gives each box a rank, counted from the top. A frame has its ranks to itself, so no stranger stands inside it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ortwgpu.display.picture.diagram import Diagram


def rank_boxes(diagram: Diagram) -> list[int]:
    bands = _bands(diagram)
    turn = {box: number for number, box in enumerate(itertools.chain(*bands))}
    above: list[list[int]] = [[] for _ in diagram.boxes]
    below: list[list[int]] = [[] for _ in diagram.boxes]
    for edge in diagram.edges:
        # Going by turn, and not by the edge's direction, also copes with a cycle.
        upper, lower = sorted((edge.start, edge.end), key=turn.__getitem__)
        above[lower].append(upper)
        below[upper].append(lower)

    ranks, first = [0] * len(diagram.boxes), 0
    for band in bands:
        for box in band:
            ranks[box] = max([first, *(ranks[each] + 1 for each in above[box])])
        first = max(ranks[box] for box in band) + 1
    # Every box is as high as it can be. It sinks to its readers where that shortens more edges than it stretches.
    for band in reversed(bands):
        last = max(ranks[box] for box in band)
        for box in reversed(band):
            if below[box] and (len(below[box]) > len(above[box]) or _hangs_free(box, above)):
                ranks[box] = min(last, *(ranks[each] - 1 for each in below[box]))
    return ranks


def _hangs_free(box: int, above: Sequence[Sequence[int]], steps: int = 3) -> bool:
    """Whether only a short chain leads to the box, such as an input and its copy, which can sink with it."""
    return not above[box] or (len(above[box]) == 1 and steps > 0 and _hangs_free(above[box][0], above, steps - 1))


def _bands(diagram: Diagram) -> list[list[int]]:
    """The boxes in running order, cut where a frame begins or ends. Ports join the open band next to their node."""
    boxes = diagram.boxes
    readers: dict[int, list[int]] = {}
    writers: dict[int, list[int]] = {}
    for edge in diagram.edges:
        readers.setdefault(edge.start, []).append(edge.end)
        writers.setdefault(edge.end, []).append(edge.start)
    runs = [list(run) for _, run in itertools.groupby(range(len(boxes)), lambda box: boxes[box].frame)]
    run_of = {box: run for run in runs for box in run}

    def turn(box: int) -> float:
        if boxes[box].frame is None and box in readers and box not in writers:
            reader = min(readers[box])
            return min(box, (reader if boxes[reader].frame is None else run_of[reader][0]) - 0.25)
        if boxes[box].kind == "port" and box in writers:
            writer = max(writers[box])
            return (writer if boxes[writer].frame is None else run_of[writer][-1]) + 0.25
        return box

    in_turn = sorted(range(len(boxes)), key=turn)
    return [list(band) for _, band in itertools.groupby(in_turn, lambda box: boxes[box].frame)]
