"""Has Graphviz place a diagram. It gets numbered boxes with sizes, so no name from a model ever reaches DOT."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ortwgpu.display.picture.boxes import SMALL_SIZE, TITLE_SIZE, text_width
from ortwgpu.display.picture.diagram import Diagram

if TYPE_CHECKING:
    import pygraphviz

POINTS_PER_INCH = 72
MARGIN = 8

Point = tuple[float, float]


@dataclass(frozen=True)
class Route:
    curve: list[Point]
    """A start, and then three points for each cubic Bézier piece."""
    tip: Point
    label_centre: Point | None


@dataclass(frozen=True)
class Layout:
    """In pixels from the top left corner. The lists match the diagram's."""

    width: float
    height: float
    centres: list[Point]
    routes: list[Route]
    frames: list[tuple[Point, Point]]


def as_dot(diagram: Diagram) -> pygraphviz.AGraph:
    import pygraphviz

    has_labels = any(edge.label for edge in diagram.edges)
    graph = pygraphviz.AGraph(directed=True, nodesep=0.2, ranksep=0.16 if has_labels else 0.3, newrank="true")
    graph.node_attr.update(shape="box", fixedsize="true", label="")
    graph.edge_attr.update(arrowsize=0.55)
    for number, box in enumerate(diagram.boxes):
        graph.add_node(number, width=box.width / POINTS_PER_INCH, height=box.height / POINTS_PER_INCH)
    for frame, caption in enumerate(diagram.frames):
        members = [number for number, box in enumerate(diagram.boxes) if box.frame == frame]
        space = _blank(text_width(caption, TITLE_SIZE) + 8, 6)
        graph.add_subgraph(members, f"cluster{frame}", label=space, labeljust="l", margin=10)
    for edge in diagram.edges:
        label = {"label": _blank(text_width(edge.label, SMALL_SIZE) + 10, 11)} if edge.label else {}
        graph.add_edge(edge.start, edge.end, **label)
    return graph


def _blank(width: float, height: float) -> str:
    """A label that takes up room and needs no font."""
    size = f'FIXEDSIZE="TRUE" WIDTH="{width:.0f}" HEIGHT="{height:.0f}"'
    return f'<<TABLE {size} BORDER="0" CELLPADDING="0" CELLSPACING="0"><TR><TD></TD></TR></TABLE>>'


def lay_out(diagram: Diagram) -> Layout:
    graph = as_dot(diagram)
    graph.layout("dot")
    left, bottom, right, top = map(float, graph.graph_attr["bb"].split(","))

    def point(text: str) -> Point:
        x, y = map(float, text.split(",")[-2:])
        return x - left + MARGIN, top - y + MARGIN

    routes = []
    for edge in diagram.edges:
        placed = graph.get_edge(edge.start, edge.end).attr
        tip, *curve = map(point, placed["pos"].split())
        routes.append(Route(curve, tip, point(placed["lp"]) if edge.label else None))
    frames = []
    for frame in range(len(diagram.frames)):
        x0, y0, x1, y1 = graph.get_subgraph(f"cluster{frame}").graph_attr["bb"].split(",")
        frames.append((point(f"{x0},{y1}"), point(f"{x1},{y0}")))
    centres = [point(graph.get_node(number).attr["pos"]) for number in range(len(diagram.boxes))]
    return Layout(right - left + 2 * MARGIN, top - bottom + 2 * MARGIN, centres, routes, frames)
