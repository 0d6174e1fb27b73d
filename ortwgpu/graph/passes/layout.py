"""Moves image operators to channels-last for providers that prefer it, with as few transposes as it can.

A converted value gets a twin named `<name>_nhwc`, and a Transpose back. Whatever can work on the twin does, so
the transposes between two converted nodes are never read and disappear. Requires a sorted, partitioned graph.
"""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from ortwgpu.graph.history import History, Replaced
from ortwgpu.graph.passes.partition import place
from ortwgpu.ir.annotations import BODY
from ortwgpu.ir.nodes import (
    UniqueNames,
    add_constant,
    add_sources,
    all_graphs,
    constant_of,
    dims_of,
    is_constant,
    present,
    rank_of,
    remove,
    remove_unused,
    replace_value,
    size_of,
    value_like,
)
from ortwgpu.ir.operators import ELEMENTWISE, LAYOUT_SENSITIVE
from ortwgpu.providers import NHWC_DOMAIN, DataLayout, ExecutionProvider, Kernel
from ortwgpu.providers.base import capable
from ortwgpu.providers.placement import PLACEMENT, assign, placement_of, short_name

_CANCELLED = Replaced(
    "merged", "It cancels against the layout step's own Transpose: the image stays channels-last on both sides."
)


def convert_layout(graph: ir.Graph, providers: Sequence[ExecutionProvider], history: History) -> None:
    for provider, layout in capable(providers, DataLayout):
        if layout.preferred_layout() == "NHWC":
            names = UniqueNames.of(graph)
            for each in all_graphs(graph):
                for transpose in _Converter(each, provider, layout, providers, names).sweep():
                    history.record(transpose, _CANCELLED)


def to_channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def to_channels_first(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]


class _Converter:
    def __init__(
        self,
        graph: ir.Graph,
        provider: ExecutionProvider,
        layout: DataLayout,
        providers: Sequence[ExecutionProvider],
        names: UniqueNames,
    ) -> None:
        self.graph, self.provider, self.layout, self.providers, self.names = graph, provider, layout, providers, names
        self.twins: dict[ir.Value, ir.Value] = {}

    def sweep(self) -> list[ir.Node]:
        """Returns the transposes that are left without a reader."""
        for node in list(self.graph):
            rank = rank_of(node.outputs[0]) or 0
            if placement_of(node).provider != self.provider.name or rank < 3 or len(present(node.outputs)) > 1:
                continue
            wanted = self.layout.should_convert(node)
            if wanted or (wanted is None and not node.domain and node.op_type in LAYOUT_SENSITIVE):
                self._convert(node, rank)
            elif not node.domain and self.twins.keys() & set(node.inputs):
                self._follow(node, rank)
        return remove_unused(self.graph) if self.twins else []

    def _convert(self, node: ir.Node, rank: int) -> None:
        image = node.inputs[0]
        if image is None or rank_of(image) != rank:
            return
        inputs = [self._permuted(image, to_channels_last(rank), "nhwc"), *node.inputs[1:]]
        converted = self._like(node, NHWC_DOMAIN, inputs, rank)
        kernel = self.provider.claim(converted)
        if not isinstance(kernel, Kernel):
            converted.resize_inputs(0)
            return
        converted.replace_input_with(0, self._twin(image, node))
        BODY[converted] = self._body(node, converted, rank)
        reason = f"{placement_of(node).reason} It runs channels-last, as {short_name(self.provider.name)} prefers."
        assign(converted, self.provider.name, kernel, reason, placement_of(node).cause)
        self._swap(node, converted, rank)

    def _follow(self, node: ir.Node, rank: int) -> None:
        """Let a node that does not care about layout read the twins, if that needs no new transpose."""
        if node.op_type == "Transpose" and list(node.attributes.get_ints("perm", ())) == to_channels_last(rank):
            if node.inputs[0] is not None and not node.outputs[0].is_graph_output():
                replace_value(node.outputs[0], self.twins[node.inputs[0]])
            return
        if node.op_type not in ELEMENTWISE and node.op_type != "Concat":
            return
        images = [value for value in present(node.inputs) if size_of(value) != 1 or node.op_type == "Concat"]
        if not all(is_constant(value) or (value in self.twins and rank_of(value) == rank) for value in images):
            return
        inputs = [self._twin(value, node, rank) if value in images else value for value in node.inputs]  # type: ignore[arg-type]
        follower = self._like(node, "", inputs, rank)
        if node.op_type == "Concat":
            axis = to_channels_first(rank)[node.attributes.get_int("axis", 0)]
            follower.attributes["axis"] = ir.AttrInt64("axis", axis)
        PLACEMENT[follower] = placement_of(node)
        self._swap(node, follower, rank)

    def _like(self, node: ir.Node, domain: str, inputs: Sequence[ir.Value | None], rank: int) -> ir.Node:
        output = self._permuted(node.outputs[0], to_channels_last(rank), "nhwc")
        attributes = list(node.attributes.values())
        like = ir.Node(domain, node.op_type, inputs, attributes, outputs=[output], version=node.version, name=node.name)
        add_sources(like, [node])
        return like

    def _swap(self, node: ir.Node, converted: ir.Node, rank: int) -> None:
        old, twin = node.outputs[0], converted.outputs[0]
        twin.name = self.names(f"{old.name}_nhwc")
        back = self._transpose(twin, to_channels_first(rank), value_like(old, old.name), node)
        self.graph.insert_before(node, [converted, back])
        self._place(back, "back to the model's own layout")
        replace_value(old, back.outputs[0])
        remove(self.graph, node)
        self.twins[back.outputs[0]] = twin

    def _twin(self, value: ir.Value, reader: ir.Node, rank: int | None = None) -> ir.Value:
        rank = rank or rank_of(value) or 0
        if (constant := constant_of(value)) is not None:
            padded = constant.reshape((1,) * (rank - constant.ndim) + constant.shape)
            return add_constant(self.graph, self.names(f"{value.name}_nhwc"), padded.transpose(to_channels_last(rank)))
        if value not in self.twins:
            producer = value.producer()
            is_transpose = producer is not None and producer.op_type == "Transpose" and not producer.domain
            if producer and is_transpose and list(producer.attributes.get_ints("perm", ())) == to_channels_first(rank):
                self.twins[value] = present(producer.inputs)[0]
            else:
                twin = self._permuted(value, to_channels_last(rank), "nhwc")
                twin.name = self.names(f"{value.name}_nhwc")
                transpose = self._transpose(value, to_channels_last(rank), twin, reader)
                self.graph.insert_before(reader, transpose)
                self._place(transpose, f"to channels-last for {reader.name!r}")
                self.twins[value] = twin
        return self.twins[value]

    def _permuted(self, value: ir.Value, permutation: list[int], suffix: str) -> ir.Value:
        dims = dims_of(value) or ()
        shape = ir.Shape([dims[axis] for axis in permutation])
        return ir.Value(name=f"{value.name}_{suffix}", type=value.type, shape=shape)

    def _transpose(self, source: ir.Value, permutation: list[int], target: ir.Value, like: ir.Node) -> ir.Node:
        name = self.names(f"Transpose({source.name})")
        return ir.node("Transpose", [source], {"perm": permutation}, outputs=[target], name=name, version=like.version)

    def _place(self, transpose: ir.Node, purpose: str) -> None:
        place(transpose, [self.provider, *(other for other in self.providers if other is not self.provider)])
        found = placement_of(transpose)
        assign(transpose, found.provider, found.kernel, f"Added by the layout step: {purpose}.", found.cause)

    def _body(self, node: ir.Node, converted: ir.Node, rank: int) -> ir.Graph:
        inputs = [value and value_like(value, self.names(f"{value.name}_in")) for value in converted.inputs]
        image = value_like(present(node.inputs)[0], self.names(f"{node.name}_nchw_in"))
        result = value_like(node.outputs[0], self.names(f"{node.name}_nchw_out"))
        output = value_like(converted.outputs[0], self.names(f"{node.name}_nhwc_out"))
        attributes = list(node.attributes.values())
        nodes = [
            self._transpose(present(inputs)[0], to_channels_first(rank), image, node),
            ir.Node(node.domain, node.op_type, [image, *inputs[1:]], attributes, outputs=[result], name=node.name),
            self._transpose(result, to_channels_last(rank), output, node),
        ]
        return ir.Graph(present(inputs), [output], nodes=nodes, name=node.name)
