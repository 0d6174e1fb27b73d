"""Operators that run subgraphs. A subgraph arrives as a function from its inputs to a list of its outputs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ortwgpu.ir.annotations import DECLARED_BODY_SHAPES
from ortwgpu.ir.nodes import dims_of, rank_of
from ortwgpu.providers.cpu.arrays import Array
from ortwgpu.providers.cpu.table import kernel, since

Subgraph = Callable[..., list[Any]]


@kernel("If", opsets=since(1), pure=False)
def if_(condition: Array, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    if condition.size != 1:
        raise ValueError(f"the condition must be one value, but has shape {list(condition.shape)}")
    return tuple(then_branch() if condition.item() else else_branch())


@kernel("Loop", opsets=since(1), pure=False)
def loop(
    trip_count: Array | None = None, condition: Array | None = None, *initial: Any, body: Subgraph, node: ir.Node
) -> tuple[Any, ...]:
    state = list(initial)
    going = np.array(True) if condition is None else condition
    counter_shape, condition_shape = ((1,) if rank_of(value) else () for value in _body(node).inputs[:2])
    steps = []
    for iteration in itertools.count() if trip_count is None else range(trip_count.item()):
        if not going.item():
            break
        going, *outputs = body(np.full(counter_shape, iteration, np.int64), going.reshape(condition_shape), *state)
        state = outputs[: len(state)]
        if len(outputs) > len(state):
            steps.append(outputs[len(state) :])
    return (*state, *_stack_steps(steps, node, first_output=1 + len(state)))


@kernel("Scan", opsets=since(9), pure=False)
def scan(
    *inputs: Array,
    body: Subgraph,
    node: ir.Node,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Any, ...]:
    state = list(inputs[:-num_scan_inputs])
    scanned = list(inputs[-num_scan_inputs:])
    for index, axis in enumerate(scan_input_axes):
        scanned[index] = np.moveaxis(scanned[index], axis, 0)
    for index, backwards in enumerate(scan_input_directions):
        scanned[index] = scanned[index][:: -1 if backwards else 1]
    lengths = [len(data) for data in scanned]
    if len(set(lengths)) > 1:
        raise ValueError(f"the scanned inputs must be equally long, but their lengths are {lengths}")
    steps = []
    for index in range(lengths[0]):
        outputs = body(*state, *(data[index, ...] for data in scanned))
        state = outputs[: len(state)]
        steps.append(outputs[len(state) :])
    stacks = _stack_steps(steps, node, first_output=len(state))
    for index, backwards in enumerate(scan_output_directions):
        stacks[index] = stacks[index][:: -1 if backwards else 1]
    for index, axis in enumerate(scan_output_axes):
        stacks[index] = np.moveaxis(stacks[index], 0, axis)
    return (*state, *stacks)


@kernel("SequenceMap", pure=False)
def sequence_map(sequence: list[Array], *others: Any, body: Subgraph, output_count: int) -> tuple[list[Array], ...]:
    if any(isinstance(other, list) and len(other) != len(sequence) for other in others):
        raise ValueError("the input sequences must be equally long")
    columns = [other if isinstance(other, list) else itertools.repeat(other) for other in others]
    steps = [body(*row) for row in zip(sequence, *columns)]
    return tuple([step[index] for step in steps] for index in range(output_count))


def _body(node: ir.Node) -> ir.Graph:
    return node.attributes["body"].as_graph()


def _stack_steps(steps: list[list[Array]], node: ir.Node, *, first_output: int) -> list[Array]:
    """Each scan output's values, stacked. After no steps at all, only the body's declaration gives their form."""
    if steps:
        return [np.stack(column) for column in zip(*steps)]
    outputs = _body(node).outputs
    # Inference forgets shapes inside a loop, since they may change on every turn, and leaves the file's here.
    shapes = DECLARED_BODY_SHAPES.get(node) or [dims_of(value) for value in outputs]
    return [
        np.empty(
            [0, *(size if isinstance(size, int) else 0 for size in shape or ())],
            (value.dtype or ir.DataType.FLOAT).numpy(),
        )
        for value, shape in list(zip(outputs, shapes))[first_output:]
    ]
