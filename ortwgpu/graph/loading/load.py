"""From a model's skeleton to a checked, sorted graph in which every node has its own name."""

from __future__ import annotations

import graphlib
import logging
from collections.abc import Mapping

import numpy as np
import onnx
import onnx_ir as ir

from ortwgpu.api.options import SessionOptions
from ortwgpu.graph.history import History
from ortwgpu.graph.loading.functions import inline_functions, name_calls, root_cause
from ortwgpu.graph.loading.source import ModelSource
from ortwgpu.ir.annotations import SOURCES
from ortwgpu.ir.attributes import to_array
from ortwgpu.ir.maps import without_maps
from ortwgpu.ir.nodes import UniqueNames, all_graphs, name_of, own_values, present, subgraphs
from ortwgpu.ir.schemas import NEWEST_OPSET, OLDEST_OPSET, describe
from ortwgpu.support.errors import InvalidArgument, InvalidGraph, Unimplemented, did_you_mean
from ortwgpu.support.stored import Weight

logger = logging.getLogger("ortwgpu")


def load(source: ModelSource, options: SessionOptions, history: History) -> ir.Model:
    """The model as its author wrote it, with its own functions inlined and the options' dimensions fixed."""
    try:
        model = ir.serde.deserialize_model(readable := without_maps(source.skeleton))
        _restore_declarations(model.graph, readable.graph)
    except (ir.serde.SerdeError, ValueError) as error:
        raise InvalidGraph(f"The model is malformed: {root_cause(error)}") from error
    _tidy_domains(model)
    calls = inline_functions(model) if model.functions else []
    _name_everything(model.graph, source.skeleton)
    history.calls += name_calls(calls, model.graph)
    _sort(model.graph)
    _fix_dimensions(model.graph, options)
    if model.ir_version < 4:  # such files had to list their constants as inputs
        for value in [value for value in model.graph.inputs if value.const_value is not None]:
            model.graph.inputs.remove(value)
    for node in model.graph.all_nodes():
        SOURCES[node] = (node.name or "",)
    return model


def attach_weights(graph: ir.Graph, weights: Mapping[str, Weight]) -> None:
    """Give every initializer its data: a read-only numpy array, or its place in a large file."""
    for each in all_graphs(graph):
        for name, value in each.initializers.items():
            tensor = value.const_value
            if tensor is None or tensor.dtype == ir.DataType.STRING:
                continue
            try:
                array = weights[name] if isinstance(tensor, ir.ExternalTensor) else to_array(tensor)
            except (ValueError, TypeError, AssertionError) as error:
                raise InvalidGraph(f"The data of initializer {name!r} does not fit its shape: {error}") from error
            if isinstance(array, np.ndarray):
                array.flags.writeable = False
            value.const_value = ir.Tensor(array, dtype=tensor.dtype, name=name)


def _restore_declarations(graph: ir.Graph, proto: onnx.GraphProto) -> None:
    """onnx-ir lets what an output or a `value_info` says of an input or initializer replace its own declaration."""
    for each in all_graphs(graph):
        for value in each.initializers.values():
            if (tensor := value.const_value) is not None and not value.is_graph_input():
                value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
    for value, declared in zip(graph.inputs, proto.input):
        ir.serde.deserialize_value_info_proto(declared, value)


def _tidy_domains(model: ir.Model) -> None:
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    # ONNX Runtime takes its own domain for granted, and its optimizer's models leave the import out until saved.
    if "com.microsoft" not in model.opset_imports and any(n.domain == "com.microsoft" for n in model.graph.all_nodes()):
        model.opset_imports["com.microsoft"] = 1
    opset = model.opset_imports.get("", OLDEST_OPSET)
    newest = min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
    if not 1 <= opset <= newest:
        raise Unimplemented(
            f"The model uses opset {opset}; opsets 1 to {newest} are known. Export it with one of them."
        )


def _name_everything(graph: ir.Graph, skeleton: onnx.ModelProto) -> None:
    nodes = list(graph.all_nodes())
    written = {node.name for node in skeleton.graph.node}
    names, seen = UniqueNames(name_of(node) for node in nodes), set()
    for position, node in enumerate(nodes):
        made_up = node.graph is graph and not skeleton.functions and node.name not in written
        if not node.name or made_up:
            node.name = names(f"{node.op_type}_{position}")
        elif node.name in seen:
            node.name = names(node.name)
        seen.add(node.name)
        if not node.outputs:
            raise InvalidGraph(f"The {describe(node)} has no output.", node.name)
    _name_values(graph)


def _name_values(graph: ir.Graph) -> None:
    """Sibling subgraphs may use the same value name; tables and pictures need each to be unique."""
    names, seen = UniqueNames.of(graph), set()
    for each in all_graphs(graph):
        for value in own_values(each):
            if value.name in seen:
                value.name = names(name_of(value))
            seen.add(value.name)


def _sort(graph: ir.Graph) -> None:
    defined = {value for each in all_graphs(graph) for value in own_values(each)}
    done: set[ir.Node | None] = {None}
    in_order = True
    for node in graph.all_nodes():
        for value in present(node.inputs):
            if value not in defined:
                raise InvalidGraph(f"The {describe(node)} reads {value.name!r}, which nothing produces.", node.name)
            in_order &= value.producer() in done
        done.add(node)
    for value in (value for each in all_graphs(graph) for value in each.outputs):
        if value not in defined:
            raise InvalidGraph(f"Nothing produces the graph output {value.name!r}.")
    if not in_order:
        try:
            graph.sort()
        except ValueError as error:
            node = _node_on_a_cycle(graph)
            raise InvalidGraph(f"The graph has a cycle, through {describe(node)}.", node.name) from error


def _node_on_a_cycle(graph: ir.Graph) -> ir.Node:
    needs = {node: [*node.predecessors(), *(n for g in subgraphs(node) for n in g)] for node in graph.all_nodes()}
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as cycle:
        return cycle.args[1][0]
    return graph[0]


def _fix_dimensions(graph: ir.Graph, options: SessionOptions) -> None:
    by_name, by_denotation = options.dimensions_by_name, options.dimensions_by_denotation
    names = set()
    for value in graph.inputs:
        if value.shape is None:
            continue
        dims: list[int | str | None] = []
        for axis, dim in enumerate(value.shape):
            if isinstance(dim, int) and dim >= 0:
                dims.append(dim)
                continue
            name = None if isinstance(dim, int) else dim.value or None  # some exporters write -1 for "any size"
            names.add(name or "")
            dims.append(by_name.get(name or "", by_denotation.get(value.shape.get_denotation(axis) or "", name)))
        value.shape = ir.Shape(dims)
    for name in by_name.keys() - names:
        # As in ONNX Runtime, one set of options may serve several models. Only a near miss is taken for a mistake.
        if any(name.casefold() == other.casefold() for other in names):
            raise InvalidArgument(f"The model has no free dimension {name!r}. {did_you_mean(name, names - {''})}")
        logger.warning("The model has no free dimension %r. %s", name, did_you_mean(name, names - {""}))
