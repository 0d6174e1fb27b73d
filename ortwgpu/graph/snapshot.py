"""Turns a graph into the plain records that tables and pictures are made from."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

import onnx_ir as ir

from ortwgpu.api.records import Assignment, Copy, NodeView, Stage, ValueView
from ortwgpu.graph.borders import border_copies
from ortwgpu.graph.passes.copies import FROM_HOST, is_copy
from ortwgpu.ir.annotations import CAUSED_BY
from ortwgpu.ir.nodes import (
    all_graphs,
    dims_of,
    name_of,
    own_values,
    present,
    readers_of,
    size_of,
    sources_of,
    subgraphs,
)
from ortwgpu.ir.schemas import type_name
from ortwgpu.providers.placement import is_placed, placement_of
from ortwgpu.support.displayable import Table


def dtype_name(value: ir.Value) -> str | None:
    return type_name(value.type.dtype) if isinstance(value.type, ir.TensorType) and value.type.dtype else None


def nbytes_of(value: ir.Value) -> int | None:
    size = size_of(value)
    if size is None or dtype_name(value) in (None, "string") or value.dtype is None:
        return None
    return int(size * value.dtype.itemsize)


def all_values(graph: ir.Graph) -> list[ir.Value]:
    return [value for each in all_graphs(graph) for value in own_values(each)]


def view_values(values: Iterable[ir.Value]) -> dict[str, ValueView]:
    views = (ValueView(name_of(v), dtype_name(v), dims_of(v), v.const_value is not None) for v in values)
    return {view.name: view for view in views}


def snapshot(graph: ir.Graph, name: str, description: str) -> Stage:
    inputs = tuple(name_of(value) for value in graph.inputs if value.const_value is None)
    nodes, values = tuple(_view_nodes(graph)), view_values(all_values(graph))
    outputs = tuple(map(name_of, graph.outputs))
    return Stage(name, description, nodes, values, inputs, outputs, opsets=dict(graph.opset_imports))


def _view_nodes(graph: ir.Graph, parent: ir.Node | None = None, branch: str = "") -> Iterator[NodeView]:
    for node in graph:
        provider, reason = (placement_of(node).provider, placement_of(node).reason) if is_placed(node) else (None, "")
        inputs, outputs = tuple(map(name_of, node.inputs)), tuple(map(name_of, node.outputs))
        place = (None, "", ()) if parent is None else (parent.name, branch, tuple(border_copies(node, parent)))
        yield NodeView(
            name_of(node),
            node.op_type,
            inputs,
            outputs,
            node.domain,
            provider,
            reason,
            sources_of(node),
            *place,
            _module(node),
        )
        for name, attribute in node.attributes.items():
            if attribute.type == ir.AttributeType.GRAPH:
                yield from _view_nodes(attribute.value, node, name)


def _module(node: ir.Node) -> str:
    """PyTorch's dynamo exporter numbers its nodes, and notes ": Net/layers.0: Block/relu: aten.relu.default"."""
    namespace = node.metadata_props.get("namespace", "")
    module = namespace and namespace.rpartition("/")[0].rpartition("/")[2].partition(": ")[0]
    return "" if module.startswith("_empty_nn_module_stack") else module  # its note on a node of no module


def assignments(graph: ir.Graph) -> Table[Assignment]:
    placed = ((node, placement_of(node)) for node in graph.all_nodes() if not is_copy(node))
    rows = (Assignment(name_of(n), n.op_type, p.provider, p.reason, sources_of(n), p.cause) for n, p in placed)
    return Table(rows, Assignment)


def copies(graph: ir.Graph, frozen: Collection[str | None] = ()) -> Table[Copy]:
    """`frozen` names the copy nodes that run once for each set of shapes."""
    branches = (branch for node in graph.all_nodes() if node.op_type == "If" for branch in subgraphs(node))
    in_branches = {node for branch in branches for node in branch.all_nodes()}
    return Table((_copy_row(n, n.name in frozen, n in in_branches) for n in graph.all_nodes() if is_copy(n)), Copy)


def _copy_row(node: ir.Node, is_frozen: bool, in_branch: bool) -> Copy:
    source, target = present(node.inputs)[0], node.outputs[0]
    producer = source.producer()
    if producer is not None and is_copy(producer):
        producer = present(producer.inputs)[0].producer()
    readers = [final for r in readers_of(target) for final in (readers_of(r.outputs[0]) if is_copy(r) else [r])]
    return Copy(
        node=name_of(node),
        op_type=node.op_type,
        value=name_of(source if node.op_type == FROM_HOST else target),
        reason=placement_of(node).reason,
        caused_by=CAUSED_BY[node],
        producer=name_of(producer) or None,
        consumers=tuple(map(name_of, readers)),
        provider=placement_of(node).provider,
        dtype=dtype_name(source),
        shape=dims_of(source),
        nbytes=nbytes_of(source),
        every_run=not (in_branch or is_frozen),
        in_branch=in_branch,
    )
