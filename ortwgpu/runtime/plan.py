"""Runs one graph: its nodes in order, each value in a slot that is emptied after its last reader."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from ortwgpu import limits
from ortwgpu.errors import Fail, InvalidArgument, OrtError, Unimplemented
from ortwgpu.graph.passes.copies import FROM_HOST, Memories, is_copy
from ortwgpu.ir.nodes import constant_of, is_constant, name_of, outer_values, present, size_of
from ortwgpu.ir.schemas import describe
from ortwgpu.options import RunOptions
from ortwgpu.providers import HOST, ExecutionProvider
from ortwgpu.providers.placement import kernel_of
from ortwgpu.providers.registry import kernel_arguments
from ortwgpu.providers.trace import Trace, span

Place = ExecutionProvider | None
"""A provider in whose memory a value is; None is the host."""

_ABSENT, _UNREAD = 0, 1  # the slots of absent inputs and of outputs that are left out
_GROW_WITHOUT_MEMORY = ("ConstantOfShape", "Expand", "Tile")
"""Their results may be views of any size, which would exhaust memory only in whoever reads them."""


def place_of(provider: ExecutionProvider, memory: str) -> Place:
    return None if memory == HOST else provider


def move(value: Any, source: Place, target: Place) -> Any:
    if (source and source.memory) == (target and target.memory):
        return value
    on_host = source.download(value) if source else value
    return target.upload(on_host) if target else on_host


@dataclass(frozen=True)
class RunState:
    options: RunOptions
    trace: Trace | None

    def check_terminate(self) -> None:
        if self.options.terminate:
            raise Fail("The run was ended, because RunOptions.terminate is set.")


@dataclass
class _Step:
    node: ir.Node
    provider: ExecutionProvider
    call: Callable[..., Any]
    inputs: list[int]
    outputs: list[int]
    subgraphs: dict[str, tuple[Plan, list[int]]]
    """Each subgraph attribute's plan, and the slots of the outer values that it reads."""
    frees: list[int] = field(default_factory=list)


class Plan:
    """Requires a graph with copies inserted, so that each value is read in one memory only."""

    def __init__(self, graph: ir.Graph, memories: Memories, offered: Mapping[ir.Value, Place] | None = None) -> None:
        """`offered` says where a subgraph's inputs and outer values are when it is called."""
        self.graph, self._memories = graph, memories
        self.outer = outer_values(graph) if offered is not None else []
        self.offered = offered or {}
        self._slots: dict[ir.Value, int] = {}
        self._template: list[Any] = [None, None]
        self._places: dict[ir.Value, Place] = {}
        read_in = self._where_values_are_read()
        for value in [*graph.inputs, *self.outer]:
            self._add(value, read_in.get(value, self.offered.get(value)))
        for value in [*(value for node in graph for value in present(node.inputs)), *graph.outputs]:
            if value not in self._slots and is_constant(value):
                place, array = read_in.get(value), constant_of(value)
                self._add(value, place, place.upload_constant(array) if place and array is not None else array)
        self._steps = [self._step(node) for node in graph]
        self._input_slots = [self._slots[value] for value in [*graph.inputs, *self.outer]]
        self._output_slots = [self._slots[value] for value in graph.outputs]
        self.input_places = [self._places[value] for value in graph.inputs]
        self.output_places = [self._places[value] for value in graph.outputs]
        self._schedule_frees()

    def _where_values_are_read(self) -> dict[ir.Value, Place]:
        return {
            value: place_of(self._memories.provider_of(node), memory)
            for node in self.graph
            for index, value in enumerate(node.inputs)
            if value is not None and (memory := self._memories.of_input(node, index))
        }

    def _add(self, value: ir.Value, place: Place, content: Any = None) -> int:
        self._slots[value], self._places[value] = len(self._template), place
        self._template.append(content)
        return self._slots[value]

    def _step(self, node: ir.Node) -> _Step:
        provider, kernel = self._memories.provider_of(node), kernel_of(node)
        subgraphs = {}
        for name, attribute in node.attributes.items():
            if attribute.type == ir.AttributeType.GRAPH:
                offered = dict.fromkeys(attribute.value.inputs, place_of(provider, provider.memory))
                offered |= {value: self._places[value] for value in outer_values(attribute.value)}
                plan = Plan(attribute.value, self._memories, offered)
                subgraphs[name] = plan, [self._slots[value] for value in plan.outer]
        if is_copy(node):
            call = provider.upload if node.op_type == FROM_HOST else provider.download
        elif subgraphs:
            call = functools.partial(_call_with_subgraphs, provider, node, kernel_arguments(kernel, node))
        else:
            call = provider.prepare(node, kernel, kernel_arguments(kernel, node))
            if node.op_type in _GROW_WITHOUT_MEMORY and size_of(node.outputs[0]) is None:
                call = functools.partial(_call_within_size_limit, call)
        inputs = [self._slots[value] if value is not None and value.name else _ABSENT for value in node.inputs]
        outputs = [
            self._add(value, place_of(provider, self._memories.of_output(node, index))) if value.name else _UNREAD
            for index, value in enumerate(node.outputs)
        ]
        while len(outputs) > 1 and outputs[-1] == _UNREAD:
            outputs.pop()
        return _Step(node, provider, call, inputs, outputs, subgraphs)

    def _schedule_frees(self) -> None:
        needed_later = {_ABSENT, *self._output_slots}
        for step in reversed(self._steps):
            touched = [*step.inputs, *step.outputs, *(slot for _, slots in step.subgraphs.values() for slot in slots)]
            step.frees = [slot for slot in dict.fromkeys(touched) if slot not in needed_later or slot == _UNREAD]
            needed_later.update(touched)

    def run(self, inputs: list[Any], state: RunState) -> list[Any]:
        """From inputs at `input_places` to outputs at `output_places`. It empties `inputs`, to free them early."""
        slots = self._template.copy()
        for slot in reversed(self._input_slots):
            slots[slot] = inputs.pop()
        state.check_terminate()
        for step in self._steps:
            try:
                if state.trace is None:
                    self._run_step(step, slots, state)
                else:
                    self._run_traced(step, slots, state, state.trace)
            except OrtError as error:
                if error.node is None and not state.options.terminate:
                    error.node = step.node.name
                    error.message = f"In {describe(step.node)}: {error.message}"
                raise
            except Exception as error:
                raise _blame(step.node, error) from error
            for slot in step.frees:
                slots[slot] = None
            state.check_terminate()
        return [slots[slot] for slot in self._output_slots]

    def _run_step(self, step: _Step, slots: list[Any], state: RunState) -> None:
        arguments = [slots[slot] for slot in step.inputs]
        if step.subgraphs:
            bodies = {
                name: plan.as_function([slots[slot] for slot in outer], step.provider, state)
                for name, (plan, outer) in step.subgraphs.items()
            }
            results = step.call(bodies, *arguments)
        else:
            results = step.call(*arguments)
        if type(results) is not tuple:
            results = (results,)
        if len(results) < len(step.outputs):
            raise Unimplemented(f"its kernel gave {len(results)} of {len(step.outputs)} outputs.")
        for slot, result in zip(step.outputs, results):
            slots[slot] = np.asarray(result) if isinstance(result, np.generic) else result

    def _run_traced(self, step: _Step, slots: list[Any], state: RunState, trace: Trace) -> None:
        node, provider = step.node, step.provider
        if is_copy(node):
            phase = "upload" if node.op_type == FROM_HOST else "download"
        else:
            phase = "encode" if provider.is_asynchronous else "kernel"
        with span(trace, phase, provider.name, node.op_type, node.name, op_type=node.op_type):
            self._run_step(step, slots, state)
        if trace.observer is not None:
            self._observe(node, slots, trace.observer)

    def _observe(self, node: ir.Node, slots: list[Any], observer: Callable[..., Any]) -> None:
        """The observer may return other values for some of the outputs, which later nodes then read."""
        outputs = {name_of(value): (self._slots[value], self._places[value]) for value in present(node.outputs)}
        seen = {name: move(slots[slot], place, None) for name, (slot, place) in outputs.items()}
        replacements = observer(node, seen) or {}
        for name, (slot, place) in outputs.items():
            if name in replacements:
                slots[slot] = move(replacements[name], None, place)

    def as_function(self, outer: Sequence[Any], caller: ExecutionProvider, state: RunState) -> Callable[..., list[Any]]:
        """This subgraph as the caller's kernel sees it: inputs and outputs are in the caller's memory."""
        home = place_of(caller, caller.memory)

        @functools.cache  # once for all turns of a loop, and never for a branch that is not taken
        def outer_in_place() -> list[Any]:
            return [move(each, self.offered[v], self._places[v]) for each, v in zip(outer, self.outer)]

        def body(*inputs: Any) -> list[Any]:
            if len(inputs) != len(self.input_places):
                raise ValueError(f"its subgraph has {len(self.input_places)} inputs, and is given {len(inputs)}")
            placed = [move(each, home, place) for each, place in zip(inputs, self.input_places)]
            outputs = self.run([*placed, *outer_in_place()], state)
            return [move(each, place, home) for each, place in zip(outputs, self.output_places)]

        return body


def _call_with_subgraphs(
    provider: ExecutionProvider, node: ir.Node, arguments: dict[str, Any], bodies: dict[str, Any], *inputs: Any
) -> Any:
    return provider.prepare(node, kernel_of(node), arguments | bodies)(*inputs)


def _call_within_size_limit(call: Callable[..., Any], *inputs: Any) -> Any:
    result = call(*inputs)
    if math.prod(shape := getattr(result, "shape", ())) > limits.MAX_TENSOR_ELEMENTS:
        raise ValueError(f"its result has shape {list(shape)}; the limit is {limits.MAX_TENSOR_ELEMENTS:,} elements")
    return result


def _blame(node: ir.Node, error: Exception) -> OrtError:
    if isinstance(error, MemoryError):
        return Fail(f"In {describe(node)}: out of host memory. {error}", node.name)
    if isinstance(error, ValueError | IndexError):
        return InvalidArgument(f"In {describe(node)}: {error}", node.name)
    kind = Unimplemented if isinstance(error, NotImplementedError) else Fail
    return kind(f"In {describe(node)}: {type(error).__name__}: {error}", node.name)
