"""One sweep over the graph that types every value and leaves out what need not run.

Requires a sorted graph. Ensures that there are no Constant nodes and, when optimizing, that no node has only
constant inputs, repeats an earlier one, does nothing, or is never read. Protected nodes are left as they are.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ortwgpu import limits
from ortwgpu.errors import InvalidGraph, OrtError
from ortwgpu.graph.passes.functions import function_body, splice
from ortwgpu.graph.passes.restate import Restater
from ortwgpu.graph.shapes.contents import CONTENT, content_of
from ortwgpu.graph.shapes.inference import Inference
from ortwgpu.ir.annotations import INLINED_FROM, Annotation
from ortwgpu.ir.attributes import attribute_values, attributes_key
from ortwgpu.ir.nodes import (
    UniqueNames,
    add_constant,
    add_sources,
    all_nodes,
    constant_of,
    dims_of,
    is_constant,
    name_of,
    present,
    rank_of,
    readers_of,
    remove,
    remove_unused,
    remove_unused_constants,
    replace_value,
    size_of,
    sources_of,
    subgraphs,
)
from ortwgpu.ir.operators import RANDOM, SHAPE_FROM_ANY_INPUT, SHAPE_FROM_LATER_INPUTS
from ortwgpu.ir.schemas import OLDEST_OPSET, describe, find_schema, opset_of
from ortwgpu.providers import ExecutionProvider, Kernel
from ortwgpu.providers.registry import kernel_arguments

_KNOWN_DOMAINS = ("", "com.microsoft")
_SMALL_CONSTANT = 32
_AFTER_PROTECTED = Annotation[bool]("after_protected")


def simplify(
    model: ir.Model,
    providers: Sequence[ExecutionProvider],
    cpu: ExecutionProvider,
    *,
    optimize: bool = True,
    protected: Collection[str] = (),
    trust_dimension_names: bool = True,
) -> None:
    """`cpu` folds the constants; `providers` decide which operators run through their function bodies."""
    _Simplifier(model, providers, cpu, optimize, protected, trust_dimension_names).sweep(model.graph)


class _Simplifier:
    def __init__(
        self,
        model: ir.Model,
        providers: Sequence[ExecutionProvider],
        cpu: ExecutionProvider,
        optimize: bool,
        protected: Collection[str],
        trust_dimension_names: bool,
    ) -> None:
        self.model, self.providers, self.cpu = model, providers, cpu
        self.optimize, self.protected = optimize, protected
        self.names = UniqueNames.of(model.graph)
        self.inference = Inference(model, trust_dimension_names)
        self.restater = Restater(model.graph, self.inference, self.names)
        self.folding_budget = limits.MAX_FOLDED_GROWTH_BYTES

    def sweep(self, graph: ir.Graph) -> None:
        seen: dict[object, ir.Node] = {}
        for node in graph:
            node.version = self._opset(node)
            is_protected = node.name in self.protected
            if node.op_type == "Constant" and not node.domain:
                self._replace_with_constants(graph, node, [_constant_value(node)])
                continue
            for subgraph in subgraphs(node):
                self.inference.enter_subgraph(node, subgraph)
                self.sweep(subgraph)
            self._unwrap_softmax(node)
            # A branch that is never taken may hold anything.
            self.inference.infer(node, strict=graph is self.model.graph)
            if is_protected:
                continue
            if self.optimize and (self._fold(graph, node) or self._bypass(graph, node, seen)):
                continue
            if self._runs_through_body(node) and (body := function_body(node, dict(self.model.opset_imports))):
                splice(graph, node, body, self.names)
        if self.optimize:
            remove_unused(graph)

    def _opset(self, node: ir.Node) -> int:
        imports = self.model.opset_imports
        if not node.domain and INLINED_FROM.get(node):
            return imports.setdefault("", OLDEST_OPSET)
        if node.domain not in imports:
            raise InvalidGraph(f"The model imports no opset for the domain of {describe(node)}.", node.name)
        return imports[node.domain]

    def _replace_with_constants(self, graph: ir.Graph, node: ir.Node, arrays: Sequence[np.ndarray]) -> None:
        for old, array in zip(node.outputs, arrays):
            if old.name:
                new = add_constant(graph, old.name, array)
                old.type, old.shape = new.type, new.shape
                replace_value(old, new)
        inputs = present(node.inputs)
        remove(graph, node)
        remove_unused_constants(inputs)  # at once, or a long chain would keep every step's result

    def _fold(self, graph: ir.Graph, node: ir.Node) -> bool:
        content = CONTENT.get(node.outputs[0])
        if content is not None and all(isinstance(size, int) for size in content):
            array = np.array(content, np.int64).reshape(() if rank_of(node.outputs[0]) == 0 else -1)
            self._replace_with_constants(graph, node, [array])
            return True
        if not all(map(is_constant, present(node.inputs))) or not self._is_worth_folding(node):
            return False
        kernel = self.cpu.claim(node)
        if not isinstance(kernel, Kernel) or not kernel.pure:
            return False
        try:
            with np.errstate(all="ignore"):
                results = self.cpu.prepare(node, kernel, kernel_arguments(kernel, node))(*map(constant_of, node.inputs))
        except Exception:  # it fails again if it ever runs, and then says why
            return False
        results = results if isinstance(results, tuple) else (results,)
        if not all(isinstance(result, np.ndarray | np.generic) for result in results):
            return False
        self._replace_with_constants(graph, node, [np.asarray(result) for result in results])
        return True

    def _is_worth_folding(self, node: ir.Node) -> bool:
        if not _is_repeatable(node) or node.op_type == "DequantizeLinear":  # quantized weights should stay small
            return False
        inputs = present(node.inputs)
        if node.op_type == "Transpose" and (size_of(inputs[0]) or 0) > 2**20 and len(readers_of(inputs[0])) > 1:
            return False  # tied weights would be stored twice
        sizes = [size_of(value) for value in present(node.outputs)]
        if None in sizes and node.op_type in SHAPE_FROM_ANY_INPUT | SHAPE_FROM_LATER_INPUTS and node.op_type != "Slice":
            return False
        used_up = {value for value in inputs if all(use.node is node for use in value.uses())}
        growth = 8 * (sum(size or 0 for size in sizes) - sum(size_of(value) or 0 for value in used_up))
        if growth > self.folding_budget:
            return False
        self.folding_budget -= max(growth, 0)
        return True

    def _bypass(self, graph: ir.Graph, node: ir.Node, seen: dict[object, ir.Node]) -> bool:
        """Let the node's readers read an equal value that exists already."""
        if any(value.is_graph_output() for value in node.outputs):
            return False
        equal = _unchanged_input(node) or self._restated(graph, node)
        if equal is None and _is_repeatable(node):
            outputs = tuple(bool(value.name) for value in node.outputs)
            key = node.domain, node.op_type, tuple(map(_identity, node.inputs)), attributes_key(node), outputs
            if key in seen and seen[key].graph is graph:  # its function body may have replaced it
                equal = list(seen[key].outputs)
            else:
                seen[key] = node
        if equal is None:
            return False
        for old, new in zip(node.outputs, equal):
            replace_value(old, new)
        if (producer := equal[0].producer()) is not None and equal[0] not in node.inputs:
            add_sources(producer, [node])
        remove(graph, node)
        return True

    def _restated(self, graph: ir.Graph, node: ir.Node) -> list[ir.Value] | None:
        output = node.outputs[0]
        content = content_of(output)
        if graph is not self.model.graph or not content or opset_of(node) < OLDEST_OPSET:
            return None
        if node.domain or len(node.outputs) > 1 or not self.restater.can_build(content):
            return None
        if node.op_type != "Shape" and any(self._descends_from_protected(value) for value in present(node.inputs)):
            _AFTER_PROTECTED[node] = True  # restating it would leave the protected node unread
            return None
        return [self.restater.build(content, rank_of(output) == 0, before=node)]

    def _descends_from_protected(self, value: ir.Value) -> bool:
        producer = value.producer()
        return producer is not None and (producer.name in self.protected or producer in _AFTER_PROTECTED)

    def _unwrap_softmax(self, node: ir.Node) -> None:
        """Upgrading an old Softmax wraps it in Flatten and Reshape, which the last axis does not need."""
        flatten = node.inputs[0].producer() if node.inputs and node.inputs[0] else None
        if flatten is None or flatten.op_type != "Flatten" or sources_of(flatten):
            return
        rank, axis = rank_of(flatten.inputs[0]), flatten.attributes.get_int("axis", 1)
        if node.op_type in ("Softmax", "LogSoftmax", "Hardmax") and rank and axis % rank == rank - 1:
            node.replace_input_with(0, flatten.inputs[0])

    def _runs_through_body(self, node: ir.Node) -> bool:
        """Whether the first provider that can run this node at all needs its function body for that."""
        for provider in self.providers:
            if isinstance(provider.claim(node), Kernel):
                return False
            if provider is self.providers[-1] or self._claims_body(provider, node):
                return True
        return False

    def _claims_body(self, provider: ExecutionProvider, node: ir.Node) -> bool:
        body = None if node.op_type in RANDOM else function_body(node, dict(self.model.opset_imports))
        if body is None:
            return False
        try:
            simplify(body, [provider], self.cpu)
        except OrtError:
            return False
        return all(isinstance(provider.claim(inner), Kernel) for inner in all_nodes(body.graph))


def _is_repeatable(node: ir.Node) -> bool:
    known = node.domain in _KNOWN_DOMAINS and (node.domain or find_schema(node.op_type, "", opset_of(node)))
    return bool(known) and node.op_type not in RANDOM and not subgraphs(node)


def _identity(value: ir.Value | None) -> object:
    """Small constants count as the same value when they hold the same bytes."""
    if value is not None and value.dtype != ir.DataType.STRING and (size_of(value) or 0) <= _SMALL_CONSTANT:
        constant = constant_of(value)
        if constant is not None:
            return value.dtype, constant.shape, constant.tobytes()
    return value


def _unchanged_input(node: ir.Node) -> list[ir.Value] | None:
    source = node.inputs[0] if node.inputs and not node.domain else None
    if source is None or any(value.uses() for value in node.outputs[1:]):
        return None
    output = node.outputs[0]
    same_shape = source.shape is not None and dims_of(source) == dims_of(output)
    training = constant_of(node.inputs[2]) if len(node.inputs) > 2 and node.inputs[2] else np.array(False)
    does_nothing = (
        node.op_type == "Identity"
        or (node.op_type in ("Cast", "CastLike") and source.type is not None and source.type == output.type)
        or (node.op_type in ("Reshape", "Expand", "Flatten") and same_shape)
        or (node.op_type == "Dropout" and training is not None and not training.any())
    )
    return [source] if does_nothing else None


def _constant_value(node: ir.Node) -> np.ndarray:
    kinds: dict[str, Callable[[Any], np.ndarray]] = {
        "value": lambda array: array,
        "value_float": lambda numbers: np.array(numbers, np.float32),
        "value_int": lambda numbers: np.array(numbers, np.int64),
        "value_string": lambda texts: np.array(texts, object),
    }
    try:
        [(name, value)] = attribute_values(node).items()
        return kinds[name.removesuffix("s")](value)
    except (KeyError, ValueError, TypeError, AssertionError, onnx.checker.ValidationError) as error:
        message = f"The Constant {name_of(node)!r} must hold exactly one dense value that fits its shape."
        raise InvalidGraph(message, node.name) from error
