"""ONNX Runtime's own nodes and layouts in the model's terms, which is how `compare` and `inspect` know ours.

A body is the standard nodes that compute the same as a node. With one, a node can be exported, and checked in float64.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from ortwgpu.graph.passes.copies import FROM_HOST, TO_HOST
from ortwgpu.graph.passes.layout import to_channels_first, to_channels_last
from ortwgpu.ir.annotations import BODY
from ortwgpu.ir.nodes import UniqueNames, name_of, present, rank_of, sources_of
from ortwgpu.ir.operators import ELEMENTWISE
from ortwgpu.ir.schemas import NHWC_DOMAIN
from ortwgpu.real.ancestry import on_host

_KEEP_THE_LAYOUT = ELEMENTWISE | {"Concat", "Pad", "QuickGelu", "Resize", "Slice", "Softmax", "Split", "Tile"}


def name_channels_last_values(model: ir.Graph, running: ir.Graph) -> None:
    """Call the channels-last form of the model's value `x` "x_nhwc". ONNX Runtime calls it after some node."""
    originals = {name_of(node): node for node in model}
    model_names = {name_of(value) for node in model for value in node.outputs}
    unique, twins = UniqueNames.of(running), set[ir.Value]()
    for node in running:
        sources = [originals[name] for name in sources_of(node) if name in originals]
        reads_twin = node.op_type in _KEEP_THE_LAYOUT and any(
            _as_made(value) in twins for value in present(node.inputs)
        )
        if sources and (node.domain == NHWC_DOMAIN or reads_twin):
            for value, original in zip(present(node.outputs), sources[-1].outputs):
                if name_of(on_host(value)) not in model_names:
                    on_host(value).name = unique(f"{name_of(original)}_nhwc")
                    twins.add(value)


def add_bodies(model: ir.Graph, running: ir.Graph) -> None:
    originals = {name_of(node): node for node in model}
    for node in running:
        sources = [originals[name] for name in sources_of(node) if name in originals]
        body = _between_transposes(node) if node.domain == NHWC_DOMAIN else _of_sources(node, sources)
        if body is not None:
            BODY[node] = body


def _as_made(value: ir.Value) -> ir.Value:
    producer = value.producer()
    return _as_made(present(producer.inputs)[0]) if producer and producer.op_type in (FROM_HOST, TO_HOST) else value


def _between_transposes(node: ir.Node) -> ir.Graph | None:
    inputs = [value and ir.Value(name=value.name) for value in node.inputs]
    kernel = node.attributes.get_ints("kernel_shape")
    rank = len(kernel) + 2 if kernel else max(rank_of(value) or 0 for value in node.inputs[:2])
    if rank < 3 or len(present(node.outputs)) > 1:
        return None
    first = ir.node("Transpose", inputs[:1], {"perm": to_channels_first(rank)})
    op_type, domain = ("FusedConv", "com.microsoft") if "activation" in node.attributes else (node.op_type, "")
    middle = ir.Node(domain, op_type, [first.outputs[0], *inputs[1:]], node.attributes.values(), name=node.name)
    last = ir.node("Transpose", middle.outputs, {"perm": to_channels_last(rank)})
    return ir.Graph(present(inputs), last.outputs, nodes=[first, middle, last])


def _of_sources(node: ir.Node, sources: Sequence[ir.Node]) -> ir.Graph | None:
    """A copy of the model's nodes, if they lead from the node's inputs and small constants to its outputs."""
    if len(sources) < 2:
        return None
    inputs = [ir.Value(name=name_of(on_host(_as_made(value)))) for value in present(node.inputs)]
    values: dict[str, ir.Value] = {name_of(value): value for value in inputs}
    nodes: list[ir.Node] = []
    for source in sources:
        for value in (value for value in present(source.inputs) if name_of(value) not in values):
            tensor = ir.convenience.get_const_tensor(value)
            if tensor is None or isinstance(tensor, ir.ExternalTensor):
                return None
            nodes.append(ir.node("Constant", [], {"value": tensor}))
            values[name_of(value)] = nodes[-1].outputs[0]
        nodes.append(_copy(source, values))
        values |= {name_of(value): value for value in nodes[-1].outputs}
    outputs = [name_of(on_host(value)) for value in present(node.outputs)]
    return ir.Graph(inputs, [values[name] for name in outputs], nodes=nodes) if values.keys() >= {*outputs} else None


def _copy(node: ir.Node, values: Mapping[str, ir.Value]) -> ir.Node:
    inputs, outputs = [values.get(name_of(each)) for each in node.inputs], [ir.Value(name=v.name) for v in node.outputs]
    return ir.Node(node.domain, node.op_type, inputs, node.attributes.values(), outputs=outputs, name=node.name)
