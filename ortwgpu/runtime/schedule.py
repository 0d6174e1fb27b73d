"""Runs one graph: its nodes in order, each value in a slot that is emptied after its last reader."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from ortwgpu.graph.passes.copies import FROM_HOST, Memories, is_copy
from ortwgpu.ir.nodes import constant_of, is_constant, name_of, outer_values, present, size_of
from ortwgpu.providers import HOST, ExecutionProvider
from ortwgpu.providers.placement import kernel_of
from ortwgpu.providers.registry import kernel_arguments
from ortwgpu.providers.stretch import ABSENT, UNREAD, Step, Stretch, last_uses, raise_for
from ortwgpu.providers.trace import Trace, span
from ortwgpu.runtime.capture import Capturer
from ortwgpu.runtime.run_state import RunState
from ortwgpu.support import limits
from ortwgpu.support.stored import StoredArray

Place = ExecutionProvider | None
"""A provider in whose memory a value is; None is the host."""

_GROW_WITHOUT_MEMORY = ("ConstantOfShape", "Expand", "Tile")
"""Their results may be views of any size, which would exhaust memory only in whoever reads them."""


def place_of(provider: ExecutionProvider, memory: str) -> Place:
    return None if memory == HOST else provider


def move(value: Any, source: Place, target: Place) -> Any:
    if source is target or (source and source.memory) == (target and target.memory):
        return value
    on_host = source.download(value) if source else value
    return target.upload(on_host) if target else on_host


class Surroundings(NamedTuple):
    """What the schedules of a graph and of its subgraphs share."""

    memories: Memories
    capturer: Capturer | None
    uploaded: dict[tuple[ir.Value, Place], Any]
    """The constants. Both branches of an If may read the same weights."""


class Schedule:
    """Requires a graph with copies inserted, so that each value is read in one memory only."""

    def __init__(self, graph: ir.Graph, around: Surroundings, offered: Mapping[ir.Value, Place] | None = None) -> None:
        """`offered` says where a subgraph's inputs and outer values are when it is called."""
        self.graph, self._memories, self._capturer = graph, around.memories, around.capturer
        self.outer = outer_values(graph) if offered is not None else []
        self.offered = offered or {}
        self._slots: dict[ir.Value, int] = {}
        self._template: list[Any] = [None, None]
        self._places: dict[ir.Value, Place] = {}
        self._subgraphs: dict[ir.Node | None, dict[str, tuple[Schedule, list[int]]]] = {}
        """Each subgraph attribute's schedule, and the slots of the outer values that it reads."""
        read_in, constants = self._where_values_are_read(), {}
        for value in [*graph.inputs, *self.outer]:
            self._add(value, read_in.get(value, self.offered.get(value)))
        for value in [*(value for node in graph for value in present(node.inputs)), *graph.outputs]:
            if value not in self._slots and is_constant(value):
                content = _placed_constant(value, read_in.get(value), around.uploaded)
                constants[self._add(value, read_in.get(value), content)] = content
        steps = [self._step(node, around) for node in graph]
        self._input_slots = [self._slots[value] for value in [*graph.inputs, *self.outer]]
        self._output_slots = [self._slots[value] for value in graph.outputs]
        self.input_places = [self._places[value] for value in graph.inputs]
        self.output_places = [self._places[value] for value in graph.outputs]
        self._one_by_one = self._by_stretches = self._with_frees(steps)
        if self._capturer is not None:
            order = self._capturer.cutter.cut(steps, list(map(self._reads, steps)), constants, self._output_slots)
            self._by_stretches = self._with_frees(order)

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

    def _step(self, node: ir.Node, around: Surroundings) -> Step:
        provider, kernel = self._memories.provider_of(node), kernel_of(node)
        for name, attribute in node.attributes.items():
            if attribute.type == ir.AttributeType.GRAPH:
                offered = dict.fromkeys(attribute.value.inputs, place_of(provider, provider.memory))
                offered |= {value: self._places[value] for value in outer_values(attribute.value)}
                inner = Schedule(attribute.value, around, offered)
                self._subgraphs.setdefault(node, {})[name] = inner, [self._slots[value] for value in inner.outer]
        if is_copy(node):
            call = provider.upload if node.op_type == FROM_HOST else provider.download
        elif node in self._subgraphs:
            call = functools.partial(_call_with_subgraphs, provider, node, kernel_arguments(kernel, node))
        else:
            call = provider.prepare(node, kernel, kernel_arguments(kernel, node))
            if provider.memory == HOST and node.op_type in _GROW_WITHOUT_MEMORY and size_of(node.outputs[0]) is None:
                call = functools.partial(_call_within_size_limit, call)
        inputs = [self._slots[value] if value is not None and value.name else ABSENT for value in node.inputs]
        outputs = [
            self._add(value, place_of(provider, self._memories.of_output(node, index))) if value.name else UNREAD
            for index, value in enumerate(node.outputs)
        ]
        while len(outputs) > 1 and outputs[-1] == UNREAD:
            outputs.pop()
        return Step(node, call, inputs, outputs)

    def _reads(self, step: Step) -> list[int]:
        return [*step.inputs, *(slot for _, slots in self._subgraphs.get(step.node, {}).values() for slot in slots)]

    def _with_frees(self, steps: Sequence[Step | Stretch]) -> list[tuple[Step | Stretch, list[int]]]:
        """Each step, with the slots that it is the last to use."""
        used = [[*(self._reads(step) if isinstance(step, Step) else step.inputs), *step.outputs] for step in steps]
        return list(zip(steps, last_uses(used, self._output_slots)))

    def run(self, inputs: list[Any], state: RunState) -> list[Any]:
        """From inputs at `input_places` to outputs at `output_places`. It empties `inputs`, to free them early."""
        slots = self._template.copy()
        for slot in reversed(self._input_slots):
            slots[slot] = inputs.pop()
        state.check_terminate()
        for step, frees in self._by_stretches if state.by_stretches else self._one_by_one:
            if isinstance(step, Stretch):
                self._run_stretch(step, slots, state)
            else:
                try:
                    if state.trace is None:
                        self._run_step(step, slots, state)
                    else:
                        self._run_traced(step, slots, state, state.trace)
                except Exception as error:
                    state.check_terminate()
                    raise_for(step.node, error)
            for slot in frees:
                slots[slot] = None
            state.check_terminate()
        return [slots[slot] for slot in self._output_slots]

    def _run_stretch(self, stretch: Stretch, slots: list[Any], state: RunState) -> None:
        assert self._capturer is not None
        results = self._capturer.run(stretch, [slots[slot] for slot in stretch.inputs], state)
        for slot, result in zip(stretch.outputs, results, strict=True):
            slots[slot] = result

    def _run_step(self, step: Step, slots: list[Any], state: RunState) -> None:
        if not (step.node and step.node in self._subgraphs):
            step.run(slots)
            return
        provider = self._memories.provider_of(step.node)
        bodies = {
            name: inner.as_function([slots[slot] for slot in outer], provider, state)
            for name, (inner, outer) in self._subgraphs[step.node].items()
        }
        step.run(slots, bodies)

    def _run_traced(self, step: Step, slots: list[Any], state: RunState, trace: Trace) -> None:
        node = step.node
        assert node is not None
        provider = self._memories.provider_of(node)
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

    def border_crossings(self) -> Iterator[tuple[ir.Node, ir.Value]]:
        """The values that change memory on their way into or out of a node's subgraphs, which takes no copy node."""
        for node, inners in self._subgraphs.items():
            assert node is not None
            caller = self._memories.provider_of(node)
            for inner, _ in inners.values():
                outside = dict.fromkeys(inner.graph.outputs, place_of(caller, caller.memory)) | dict(inner.offered)
                yield from ((node, value) for value, place in outside.items() if inner._places[value] is not place)
                yield from inner.border_crossings()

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


def _placed_constant(value: ir.Value, place: Place, uploaded: dict[tuple[ir.Value, Place], Any]) -> Any:
    if (value, place) not in uploaded:
        raw = value.const_value.raw if value.const_value is not None and not value.is_graph_input() else None
        array = raw if place and place.streams_weights and isinstance(raw, StoredArray) else constant_of(value)
        uploaded[value, place] = place.upload_constant(array) if place and array is not None else array
    return uploaded[value, place]


def _call_with_subgraphs(
    provider: ExecutionProvider, node: ir.Node, arguments: dict[str, Any], bodies: dict[str, Any], *inputs: Any
) -> Any:
    return provider.prepare(node, kernel_of(node), arguments | bodies)(*inputs)


def _call_within_size_limit(call: Callable[..., Any], *inputs: Any) -> Any:
    result = call(*inputs)
    if math.prod(shape := getattr(result, "shape", ())) > limits.MAX_TENSOR_ELEMENTS:
        raise ValueError(f"its result has shape {list(shape)}; the limit is {limits.MAX_TENSOR_ELEMENTS:,} elements")
    return result
