"""Rules for a node whose result exists already: its readers read that value instead."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ortwgpu.graph.history import Kept, Outcome, Replaced
from ortwgpu.ir.attributes import attributes_key
from ortwgpu.ir.nodes import add_sources, constant_of, dims_of, graph_of, remove, replace_value, size_of, subgraphs
from ortwgpu.ir.operators import RANDOM
from ortwgpu.ir.schemas import find_schema, opset_of

_KNOWN_DOMAINS = ("", "com.microsoft")
_SMALL_CONSTANT = 32  # elements
SAVED_COPIES = ("MemcpyFromHost", "MemcpyToHost")


def forget_saved_copy(node: ir.Node) -> Outcome:
    """ONNX Runtime saves its copy nodes with an optimized model. This session places its own."""
    if node.domain or node.op_type not in SAVED_COPIES:
        return None
    node.op_type = "Identity"
    return Kept("It was a copy for another session's providers, so here it is an Identity.")


def drop_idle_node(node: ir.Node) -> Outcome:
    """A node that hands on its input as it is."""
    source = node.inputs[0] if node.inputs and not node.domain else None
    if source is None or any(value.uses() for value in node.outputs[1:]) or not (why := _why_idle(node, source)):
        return None
    if makes_graph_output(node):
        return Kept(f"It changes nothing, since {why}, but it names an output of the graph.")
    bypass(node, [source])
    return Replaced("merged", f"It changes nothing, since {why}. Its readers read {source.name!r} instead.")


class MergeRepeats:
    """A node with the operator, attributes and inputs of an earlier one in its graph."""

    def __init__(self) -> None:
        self._first: dict[object, ir.Node] = {}

    def __call__(self, node: ir.Node) -> Outcome:
        if makes_graph_output(node) or not is_repeatable(node):
            return None
        outputs = tuple(bool(value.name) for value in node.outputs)
        key = node.graph, node.domain, node.op_type, tuple(map(_identity, node.inputs)), attributes_key(node), outputs
        first = self._first.get(key)
        if first is None or first.graph is None:  # its function body may have replaced it
            self._first[key] = node
            return None
        add_sources(first, [node])
        bypass(node, first.outputs)
        return Replaced("merged", f"It repeats {first.name!r}, with the same inputs and attributes.")


def bypass(node: ir.Node, equal: Sequence[ir.Value]) -> None:
    """Remove the node, and let its readers read these values."""
    for old, new in zip(node.outputs, equal):
        replace_value(old, new)
    remove(graph_of(node), node)


def makes_graph_output(node: ir.Node) -> bool:
    return any(value.is_graph_output() for value in node.outputs)


def is_repeatable(node: ir.Node) -> bool:
    """Whether the same inputs are known to give the same results."""
    known = node.domain in _KNOWN_DOMAINS and (node.domain or find_schema(node.op_type, "", opset_of(node)))
    return bool(known) and node.op_type not in RANDOM and not subgraphs(node)


def _why_idle(node: ir.Node, source: ir.Value) -> str | None:
    output = node.outputs[0]
    match node.op_type:
        case "Identity":
            return "it is an Identity"
        case "Cast" | "CastLike" if source.type is not None and source.type == output.type:
            return "its input has that type already"
        case "Reshape" | "Expand" | "Flatten" if source.shape is not None and dims_of(source) == dims_of(output):
            return "its input has that shape already"
        case "Dropout":
            training = constant_of(node.inputs[2]) if len(node.inputs) > 2 and node.inputs[2] else np.array(False)
            return "Dropout acts only in training" if training is not None and not training.any() else None
    return None


def _identity(value: ir.Value | None) -> object:
    """Small constants count as the same value when they hold the same bytes."""
    if value is not None and value.dtype != ir.DataType.STRING and (size_of(value) or 0) <= _SMALL_CONSTANT:
        constant = constant_of(value)
        if constant is not None:
            return value.dtype, constant.shape, constant.tobytes()
    return value
