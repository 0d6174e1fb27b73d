"""Draws a diagram. The shapes themselves are in templates/graph.svg."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from ortwgpu.display.blocks import Svg
from ortwgpu.display.picture.boxes import LINE_HEIGHT, SMALL_SIZE, TITLE_SIZE
from ortwgpu.display.picture.diagram import Diagram
from ortwgpu.display.picture.layout import ARROW_LENGTH, Point, lay_out
from ortwgpu.display.templating import macros

ARROW_HALF_WIDTH = 2.8


def draw(diagram: Diagram) -> Svg:
    layout = lay_out(diagram)
    markup = macros("graph.svg").graph(
        layout,
        frames=zip(diagram.frames, layout.frames),
        edges=[(edge, _curve(route), _arrowhead(route)) for edge, route in zip(diagram.edges, layout.routes)],
        boxes=zip(diagram.boxes, layout.centres),
        font={"title": TITLE_SIZE, "small": SMALL_SIZE, "line": LINE_HEIGHT},
    )
    return Svg(str(markup), layout.width, layout.height, has_tooltips=True)


def _curve(route: Sequence[Point]) -> str:
    pieces = [f"M{route[0][0]:.1f},{route[0][1]:.0f}"]
    for (x0, y0), (x, y) in itertools.pairwise(route):
        middle = (y0 + y) / 2
        pieces.append(f"V{y:.0f}" if x == x0 else f"C{x0:.1f},{middle:.0f} {x:.1f},{middle:.0f} {x:.1f},{y:.0f}")
    return "".join(pieces)


def _arrowhead(route: Sequence[Point]) -> str:
    x, y = route[-1]
    back = math.copysign(ARROW_LENGTH, route[0][1] - y)
    return f"M{x:.1f},{y:.1f}l{ARROW_HALF_WIDTH},{back:.0f}h{-2 * ARROW_HALF_WIDTH}z"
