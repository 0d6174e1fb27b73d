"""How an upgrade is written: a function of the old node's inputs and attributes that lists the new nodes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from ortwgpu.ir.nodes import UniqueNames, add_constant, add_sources, graph_of, name_of, rank_of
from ortwgpu.ir.schemas import OLDEST_OPSET, opset_of

Function = TypeVar("Function", bound=Callable[..., object])
Operand = ir.Value | np.ndarray | None


class CannotUpgrade(Exception):
    """Says why, as the end of a sentence."""


@dataclass(frozen=True)
class Upgrade:
    changed_in: int
    """The first opset in which the operator needs no rewriting."""
    function: Callable[..., object]


UPGRADES: dict[str, Upgrade] = {}


def before(opset: int, *op_types: str) -> Callable[[Function], Function]:
    """Register the upgrade of these operators, for nodes of an earlier opset than this one."""

    def register(function: Function) -> Function:
        UPGRADES.update(dict.fromkeys(op_types, Upgrade(opset, function)))
        return function

    return register


@dataclass(frozen=True)
class _Step:
    op_type: str
    inputs: list[Operand]
    attributes: list[ir.Attr]
    result: ir.Value


class Rewrite:
    """Collects the nodes that compute what an old one does. The graph is untouched until `apply`."""

    def __init__(self, old: ir.Node, names: UniqueNames) -> None:
        self.old, self.names = old, names
        self.op_type, self.opset, self.output_count = old.op_type, opset_of(old), len(old.outputs)
        self._steps: list[_Step] = []

    def node(self, op_type: str, *inputs: Operand, **attributes: Any) -> ir.Value:
        """One more node. The last one gives the old node's outputs. An array becomes a constant."""
        operands = list(inputs)
        while operands and operands[-1] is None:
            operands.pop()
        self._steps.append(_Step(op_type, operands, list(ir.convenience.convert_attributes(attributes)), ir.Value()))
        return self._steps[-1].result

    def like(self, value: ir.Value, numbers: Any) -> Operand:
        """Numbers in the value's element type. Old attributes are float32, whatever the tensor is."""
        if value.dtype is None:
            return self.node("CastLike", np.array(numbers, np.float32), value)
        with np.errstate(over="ignore"):
            return np.array(numbers, value.dtype.numpy())

    def summary(self) -> str:
        operators = [step.op_type for step in self._steps]
        if operators == [self.op_type]:
            return f"in which {self.op_type} was written differently"
        return f"and computed by {', '.join(operators)}"

    def apply(self) -> list[ir.Node]:
        """The old node becomes the last step, so that its outputs stay. Returns the steps before it."""
        old, name, graph = self.old, name_of(self.old), graph_of(self.old)
        nodes = []
        for step in self._steps:
            inputs = [
                add_constant(graph, self.names(f"{name}/{step.op_type}_input{index}"), operand)
                if isinstance(operand, np.ndarray)
                else operand
                for index, operand in enumerate(step.inputs)
            ]
            if step is self._steps[-1]:
                self._become(step, inputs)
            else:
                step.result.name = self.names(f"{name}/{step.op_type}_output")
                nodes.append(ir.Node("", step.op_type, inputs, step.attributes, outputs=[step.result]))
                nodes[-1].version = OLDEST_OPSET
                add_sources(nodes[-1], [old])
        # The name goes to the node that does the old one's work, which need not be the last.
        heir = next((node for node in [old, *nodes] if node.op_type == self.op_type), old)
        for node in [*nodes, old]:
            node.name = name if node is heir else self.names(f"{name}/{node.op_type}")
        graph.insert_before(old, nodes)
        return nodes

    def _become(self, step: _Step, inputs: list[ir.Value | None]) -> None:
        self.old.op_type = step.op_type
        self.old.resize_inputs(len(inputs))
        for index, value in enumerate(inputs):
            self.old.replace_input_with(index, value)
        self.old.resize_outputs(self.output_count)
        self.old.attributes.clear()
        for attribute in step.attributes:
            self.old.attributes.add(attribute)


def ints(numbers: Any) -> np.ndarray | None:
    """An attribute as an int64 input."""
    return None if numbers is None else np.array(numbers, np.int64)


def known_rank(value: ir.Value) -> int:
    rank = rank_of(value)
    if rank is None:
        raise CannotUpgrade(f"its meaning depends on the rank of {name_of(value)!r}, which is not known before a run")
    return rank
