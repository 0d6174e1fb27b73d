"""Draws a diagram. The shapes themselves are in templates/graph.svg."""

from __future__ import annotations

import math

from ortwgpu.display.blocks import Svg
from ortwgpu.display.picture.boxes import LINE_HEIGHT, SMALL_SIZE, TITLE_SIZE
from ortwgpu.display.picture.diagram import Diagram
from ortwgpu.display.picture.layout import Point, Route, lay_out
from ortwgpu.display.templating import macros

ARROW_HALF_WIDTH = 2.8


def draw(diagram: Diagram) -> Svg:
    layout = lay_out(diagram)
    edges = [
        (edge, f"M{_path(route.curve[:1])}C{_path(route.curve[1:])}", f"M{_path(_arrowhead(route))}z", route)
        for edge, route in zip(diagram.edges, layout.routes)
    ]
    markup = macros("graph.svg").graph(
        layout,
        frames=zip(diagram.frames, layout.frames),
        edges=edges,
        boxes=zip(diagram.boxes, layout.centres),
        font={"title": TITLE_SIZE, "small": SMALL_SIZE, "line": LINE_HEIGHT},
    )
    return Svg(str(markup), layout.width, layout.height, has_tooltips=True)


def _path(points: list[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _arrowhead(route: Route) -> list[Point]:
    (x, y), (tip_x, tip_y) = route.curve[-1], route.tip
    angle = math.atan2(tip_y - y, tip_x - x)
    across_x, across_y = -math.sin(angle) * ARROW_HALF_WIDTH, math.cos(angle) * ARROW_HALF_WIDTH
    return [route.tip, (x + across_x, y + across_y), (x - across_x, y - across_y)]
