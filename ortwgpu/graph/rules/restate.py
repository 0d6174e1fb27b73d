"""Restates shape arithmetic in terms of the graph inputs' dimensions.

Exporters ask intermediate values for their shapes, which ties those values down and blocks fusion. Where
inference knows the answer, such as (batch, tokens, 12, 32), it is built once from the inputs instead.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from ortwgpu.graph.history import Kept, Outcome, Replaced
from ortwgpu.graph.rules.repeats import bypass, makes_graph_output
from ortwgpu.graph.shapes.contents import Content, content_of
from ortwgpu.graph.shapes.inference import Inference
from ortwgpu.ir.nodes import UniqueNames, add_constant, add_sources, present, rank_of
from ortwgpu.ir.schemas import OLDEST_OPSET, opset_of


class RestateShapes:
    def __init__(self, graph: ir.Graph, inference: Inference, names: UniqueNames, protected: Collection[str]) -> None:
        self._graph, self._inference, self._names = graph, inference, names
        self._built: dict[tuple[Content, bool], ir.Value] = {}
        self._protected = protected
        self._after_protected: set[ir.Node] = set()

    def __call__(self, node: ir.Node) -> Outcome:
        output = node.outputs[0]
        content = content_of(output)
        if not content or node.graph is not self._graph or makes_graph_output(node) or opset_of(node) < OLDEST_OPSET:
            return None
        if node.domain or len(node.outputs) > 1 or not self._can_build(content):
            return None
        if node.op_type != "Shape" and any(map(self._descends_from_protected, present(node.inputs))):
            self._after_protected.add(node)
            return Kept("It is not restated, since a node that is forced to the CPU would then have no reader.")
        restated = self._build(content, rank_of(output) == 0, before=node)
        if (producer := restated.producer()) is not None and restated not in node.inputs:
            add_sources(producer, [node])
        bypass(node, [restated])
        sizes = content[0] if rank_of(output) == 0 else f"[{', '.join(map(str, content))}]"
        return Replaced("restated", f"Its result is always {sizes}, which follows from the shapes of the inputs.")

    def _descends_from_protected(self, value: ir.Value) -> bool:
        producer = value.producer()
        return producer is not None and (producer.name in self._protected or producer in self._after_protected)

    def _can_build(self, content: Content) -> bool:
        factors = self._inference.dims.factors
        return all(size is not None and set(factors(size)[1]) <= self._inference.origins.keys() for size in content)

    def _build(self, content: Content, is_scalar: bool, before: ir.Node) -> ir.Value:
        """A value with this content, made by nodes that come before the given one."""
        if (content, is_scalar) not in self._built:
            self._built[content, is_scalar] = self._make(content, is_scalar, before)
        return self._built[content, is_scalar]

    def _make(self, content: Content, is_scalar: bool, before: ir.Node) -> ir.Value:
        label = ", ".join(map(str, content))
        if all(isinstance(size, int) for size in content):
            return add_constant(self._graph, self._names(f"[{label}]"), np.array(content, np.int64))
        if is_scalar:
            node = ir.node("Squeeze", [self._build(content, False, before)])
        elif len(content) > 1:
            node = ir.node("Concat", [self._build((size,), False, before) for size in content], {"axis": 0})
        elif content[0] in self._inference.origins:
            source, axis = self._inference.origins[str(content[0])]
            node = ir.node("Shape", [source], {"start": axis, "end": axis + 1})
        else:
            number, (symbol, *others) = self._inference.dims.factors(str(content[0]))
            rest = self._inference.dims.product([number, *others])
            node = ir.node("Mul", [self._build((size,), False, before) for size in (symbol, rest)])
        node.name = self._names(f"{node.op_type}({label})")
        node.outputs[0].name = self._names(label if is_scalar else f"[{label}]")
        node.version = before.version
        self._graph.insert_before(before, node)
        self._inference.infer(node)
        return node.outputs[0]
