"""A folded graph as boxes, edges and frames, before any of them has a place."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ortwgpu.display.picture.boxes import Box, border_copy_box, group_box, node_box, port_box, short_shape
from ortwgpu.display.picture.folding import Folding
from ortwgpu.display.picture.regions import SHAPE_REGION, range_name
from ortwgpu.display.picture.wiring import Wiring
from ortwgpu.display.views import grouped
from ortwgpu.display.wording import clip, clip_start, counted, printable

MOST_PORTS = 5
MOST_EDGES = 120


class Marks(NamedTuple):
    changed: frozenset[int]
    centre: int | None


class Region(NamedTuple):
    name: str
    scope: str
    positions: Sequence[int]


class Edge(NamedTuple):
    start: int
    end: int
    label: str = ""
    is_dashed: bool = False
    """From a control-flow node into its subgraph."""


@dataclass
class Diagram:
    boxes: list[Box] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    frames: list[str] = field(default_factory=list)
    """The captions of the frames around a repeated layer or a subgraph."""
    regions: list[Region] = field(default_factory=list)
    omitted: list[str] = field(default_factory=list)
    providers: list[str] = field(default_factory=list)
    has_copies: bool = False
    has_repeats: bool = False


def make_diagram(wiring: Wiring, folding: Folding, marks: Marks, most_edges: int = MOST_EDGES) -> Diagram:
    builder = _Builder(wiring, folding, marks, most_edges)
    builder.add_boxes()
    builder.add_edges()
    return builder.diagram


class _Builder:
    def __init__(self, wiring: Wiring, folding: Folding, marks: Marks, most_edges: int) -> None:
        self.most_edges = most_edges
        self.wiring = wiring
        self.folding = folding
        self.marks = marks
        self.diagram = Diagram()
        self.box_of: dict[int, int] = {}
        """For each node in the picture, the box that shows it, or shows its twin in a repeat's first layer."""
        self.layer_of = {
            position: (number, index)
            for number, repeat in enumerate(folding.repeats)
            for index, layer in enumerate(repeat.layers)
            for position in layer
        }
        self.subgraph_frames: dict[tuple[str, str], int] = {}
        self.border_copies: dict[Hashable, int] = {}

    def add_boxes(self) -> None:
        wiring, folding, diagram = self.wiring, self.folding, self.diagram
        for repeat in folding.repeats:
            diagram.frames.append(f"× {len(repeat.layers)}")
        for group in folding.groups:
            box = node_box(wiring, group[0]) if len(group) == 1 else group_box(wiring, group, self._region(group))
            self._add_border_copies(group, leaving=False)
            self._add(box, group, self._frame(group))
            self._add_border_copies(group, leaving=True)
        for repeat in folding.repeats:
            for layer in repeat.layers[1:]:
                self._region(layer)
                self.box_of.update({position: self.box_of[twin] for position, twin in zip(layer, repeat.layers[0])})
        if folding.shape_nodes:
            diagram.regions.append(Region(SHAPE_REGION, "", folding.shape_nodes))
            self._add(group_box(wiring, folding.shape_nodes, SHAPE_REGION, SHAPE_REGION), folding.shape_nodes, None)
        if folding.constant_count:
            diagram.omitted.append(counted(folding.constant_count, "Constant node"))
        nodes = [wiring.nodes[position] for position in self.box_of]
        diagram.providers = list(dict.fromkeys(node.provider for node in nodes if node.provider and not node.is_copy))
        diagram.has_repeats = bool(folding.repeats)
        diagram.has_copies = any(node.is_copy for node in nodes) or bool(self.border_copies)

    def _add(self, box: Box, positions: Sequence[int], frame: int | None) -> None:
        self.box_of.update(dict.fromkeys(positions, len(self.diagram.boxes)))
        is_changed, is_centre = not self.marks.changed.isdisjoint(positions), self.marks.centre in positions
        names = tuple(self.wiring.nodes[position].name for position in positions)
        marked = dataclasses.replace(box, names=names, frame=frame, is_changed=is_changed, is_centre=is_centre)
        self.diagram.boxes.append(marked)

    def _add_border_copies(self, group: Sequence[int], *, leaving: bool) -> None:
        """A copy that an If or Loop makes itself has no node. Its box stands before or after the node that needs it."""
        for node in (self.wiring.nodes[position] for position in group):
            for value, op_type in node.border_copies:
                key = node.parent, node.branch, value, op_type
                if leaving == (value in node.outputs) and key not in self.border_copies:
                    self.border_copies[key] = len(self.diagram.boxes)
                    box = dataclasses.replace(border_copy_box(node, value, op_type), frame=self._frame(group))
                    self.diagram.boxes.append(box)

    def _region(self, positions: Sequence[int]) -> str:
        name = range_name(positions)
        self.diagram.regions.append(Region(name, "/".join(self.wiring.shared_scope(positions)), positions))
        return name

    def _frame(self, group: Sequence[int]) -> int | None:
        if group[0] in self.layer_of:
            return self.layer_of[group[0]][0]
        (parent, branch), *others = {(self.wiring.nodes[each].parent, self.wiring.nodes[each].branch) for each in group}
        if parent is None or others:
            return None
        if (parent, branch) not in self.subgraph_frames:
            self.subgraph_frames[parent, branch] = len(self.diagram.frames)
            label = clip(printable(branch), 16).removesuffix("_branch")
            self.diagram.frames.append(f"{label} · {clip_start(printable(parent), 18)}")
        return self.subgraph_frames[parent, branch]

    def add_edges(self) -> None:
        entering: dict[str, set[int]] = {}
        leaving: dict[str, set[int]] = {}
        carried: dict[tuple[int, int], list[str]] = {}
        for value, start, end in self._flows():
            if start is None and end is not None:
                entering.setdefault(value, set()).add(end)
            elif start is not None and end is None:
                leaving.setdefault(value, set()).add(start)
            elif start is not None and end is not None:
                carried.setdefault((start, end), []).append(value)
        for values, ends in _bundles(entering):
            port = self._add_port(values, "input")
            carried.update({(port, end): values for end in ends})
        for values, starts in _bundles(leaving):
            port = self._add_port(values, "output")
            carried.update({(start, port): values for start in starts})
        self._lead_through_border_copies(carried)
        self._label_edges(carried)
        self.diagram.edges += [Edge(*ends, is_dashed=True) for ends in self._subgraph_entries() if ends not in carried]

    def _lead_through_border_copies(self, carried: dict[tuple[int, int], list[str]]) -> None:
        for position in (position for group in self.folding.groups for position in group):
            node, box = self.wiring.nodes[position], self.box_of[position]
            for value, op_type in node.border_copies:
                copy = self.border_copies[node.parent, node.branch, value, op_type]
                arriving = [ends for ends, values in carried.items() if ends[1] == box and value in values]
                for ends in arriving:
                    carried[ends[0], copy] = [value]
                    if rest := [each for each in carried.pop(ends) if each != value]:
                        carried[ends] = rest
                carried[(box, copy) if value in node.outputs else (copy, box)] = [value]

    def _flows(self) -> Iterator[tuple[str, int | None, int | None]]:
        """Each drawn (value, writer's box, reader's box). None is outside the picture."""
        wiring, aside = self.wiring, set(self.folding.shape_nodes)
        graph_inputs, graph_outputs = set(wiring.stage.inputs), set(wiring.stage.outputs)
        shape_edges = 0
        for position, box in self.box_of.items():
            inputs = wiring.flowing_inputs(position)
            # A node that reads nothing but shapes would float free without those edges.
            reads_only_shapes = all(wiring.producer.get(value) in aside for value in inputs)
            for value in inputs:
                writer = wiring.producer.get(value, -1)
                if self.box_of.get(writer) == box or self._joins_two_layers(writer, position):
                    continue
                if position in aside or (writer in aside and not reads_only_shapes):
                    shape_edges += 1
                elif value in wiring.producer or value in graph_inputs:
                    yield value, self.box_of.get(writer), box
            for value in wiring.nodes[position].outputs:
                if value in graph_outputs or any(each not in self.box_of for each in wiring.readers.get(value, ())):
                    yield value, box, None
        if shape_edges:
            self.diagram.omitted.append(f"{counted(shape_edges, 'edge')} of tensor sizes")

    def _joins_two_layers(self, writer: int, reader: int) -> bool:
        first, second = self.layer_of.get(writer), self.layer_of.get(reader)
        return first is not None and second is not None and first[0] == second[0] and first != second

    def _subgraph_entries(self) -> list[tuple[int, int]]:
        entries = set()
        for position, box in self.box_of.items():
            parent = self.wiring.nodes[position].parent
            siblings = [each for each in self.wiring.before(position) if self.wiring.nodes[each].parent == parent]
            if parent is not None and not siblings:
                entries.add((self.box_of.get(self.wiring.position.get(parent, -1), box), box))
        return sorted((start, end) for start, end in entries if start != end)

    def _add_port(self, values: Sequence[str], noun: str) -> int:
        self.diagram.boxes.append(port_box(self.wiring, values, noun))
        return len(self.diagram.boxes) - 1

    def _label_edges(self, carried: dict[tuple[int, int], list[str]]) -> None:
        """An edge is labelled with the shape that it carries. Of too many edges, the longest are left out."""
        boxes = self.diagram.boxes
        by_length = sorted(carried, key=lambda ends: (boxes[ends[0]].kind != "port") * abs(ends[1] - ends[0]))
        for start, end in by_length[: self.most_edges]:
            shapes = {short_shape(self.wiring.value(value).shape) for value in carried[start, end]}
            self.diagram.edges.append(Edge(start, end, shapes.pop() if len(shapes) == 1 else ""))
        if len(carried) > self.most_edges:
            self.diagram.omitted.append(counted(len(carried) - self.most_edges, "long edge"))


def _bundles(boxes_of: dict[str, set[int]]) -> list[tuple[list[str], list[int]]]:
    """A port for each value. If that is too many, values that touch the same boxes share one, and then the rest."""
    bundles = [[value] for value in boxes_of]
    if len(bundles) > MOST_PORTS:
        bundles = grouped(boxes_of, lambda value: frozenset(boxes_of[value]))
    if len(bundles) > MOST_PORTS:
        bundles[MOST_PORTS - 1 :] = [[value for bundle in bundles[MOST_PORTS - 1 :] for value in bundle]]
    return [(values, sorted({box for value in values for box in boxes_of[value]})) for values in bundles]
