"""Two sessions of one model, value by value: where they first disagree, and whose fault that is.

A node's result can be off because the node is wrong, or because its inputs already were. To tell these apart,
session b runs twice: once freely, and once with each value replaced by session a's as soon as it is made. In that
second run both sessions' nodes have the same inputs, so any difference is the node's own.

Only values that both sessions really make are compared, so a fused node is checked by what it wrote.
"""

from __future__ import annotations

import contextlib
import os
import statistics
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx
import onnx_ir as ir

from ortwgpu.analysis.arguments import check_session, check_tolerance, feeds_for
from ortwgpu.analysis.distance import relative_error
from ortwgpu.analysis.node_check import NodeCase, case_of
from ortwgpu.analysis.observe import Observation, observe
from ortwgpu.analysis.profile import WARM_UP_RUNS, wall_time_us
from ortwgpu.analysis.progress import progress
from ortwgpu.displayable import Displayable, Table, display
from ortwgpu.errors import InvalidArgument, OrtError, listing
from ortwgpu.graph.passes.copies import is_copy
from ortwgpu.ir.nodes import implicit_inputs, name_of, present, sources_of
from ortwgpu.ir.operators import RANDOM
from ortwgpu.providers.placement import kernel_of, placement_of
from ortwgpu.records import Summary
from ortwgpu.session import Feeds, InferenceSession

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TIMED_RUNS = 3


@dataclass(frozen=True)
class NodeError:
    """One value that both sessions made. Errors are relative L2 errors; see `distance.relative_error`."""

    node: str
    op_type: str
    value: str
    own_error: float
    """Between the sessions, from the same inputs."""
    inherited_error: float
    """How much the difference in the inputs changes session b's value."""
    total_error: float
    """Between the sessions, each with its own inputs."""
    provider_a: str
    provider_b: str
    sources: tuple[str, ...]
    """The model's own nodes that the row's node stands for."""
    at_fault: str | None = None
    """Past the tolerance: "a" or "b", if that session's node also disagrees with the built-in CPU kernels."""


@dataclass(frozen=True, repr=False, kw_only=True)
class Divergence(Displayable, NodeError):
    """A row that also holds its node as a small model, with the inputs that it had."""

    case: NodeCase = field(compare=False)

    @property
    def model(self) -> onnx.ModelProto:
        return self.case.model

    @property
    def feeds(self) -> dict[str, Any]:
        return self.case.feeds

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write the model to a `.onnx` file, and its feeds beside it, to a `.npz` file of the same name."""
        return self.case.export(path)


@dataclass(frozen=True)
class MovedNode:
    """One of the model's own nodes that the sessions run on different providers."""

    node: str
    op_type: str
    provider_a: str
    provider_b: str


@dataclass(frozen=True, repr=False)
class Comparison(Displayable):
    rows: Table[NodeError]
    """In running order."""
    first_divergence: Divergence | None
    """The first row whose own error passes the tolerance."""
    tolerance: float
    random_nodes: tuple[str, ...]
    """They have no rows: session b was given the numbers that they drew in session a."""
    output_errors: dict[str, float]
    """From ordinary warm runs, replays included."""
    moved: Table[MovedNode]
    summaries: tuple[Summary, Summary]
    run_us: tuple[float, float]
    """The median time of a warm run."""

    def plot(self, ax: Axes | None = None) -> Axes:
        """Own and total error, value by value."""
        return display().experiments.compare_view.error_plot(self, ax)


def compare(
    a: InferenceSession, b: InferenceSession, feeds: Feeds | None = None, tolerance: float = 1e-3
) -> Comparison:
    """Compare two sessions. An If, Loop or Scan counts as one node."""
    check_session("a", a)
    check_session("b", b)
    check_tolerance(tolerance)
    feeds = feeds_for(a, feeds)
    outputs = _shared_outputs(a, b)
    turns = [
        (wall_time_us(a, feeds), wall_time_us(b, feeds)) for _ in progress(range(WARM_UP_RUNS + _TIMED_RUNS), "Timing")
    ]
    time_a, time_b = map(statistics.median, zip(*turns[WARM_UP_RUNS:]))
    output_errors = dict(zip(outputs, map(relative_error, a.run(outputs, feeds), b.run(outputs, feeds))))
    rows, first_divergence = _node_errors(a, b, feeds, tolerance)
    return Comparison(
        rows=rows,
        first_divergence=first_divergence,
        tolerance=tolerance,
        random_nodes=tuple(name_of(node) for node in a.running_model.graph if _is_random(node)),
        output_errors=output_errors,
        moved=_moved(a, b),
        summaries=(a.summary, b.summary),
        run_us=(time_a, time_b),
    )


def _shared_outputs(a: InferenceSession, b: InferenceSession) -> list[str]:
    of_a, of_b = ([output.name for output in session.get_outputs()] for session in (a, b))
    shared = [name for name in of_a if name in of_b]
    if not shared:
        raise InvalidArgument(f"These are different models: a's outputs are {listing(of_a)}, b's {listing(of_b)}.")
    return shared


def _node_errors(
    a: InferenceSession, b: InferenceSession, feeds: Feeds, tolerance: float
) -> tuple[Table[NodeError], Divergence | None]:
    run_a = observe(a, feeds)
    drawn = {each.name: each.content for each in run_a.in_main_graph() if _is_random(each.node)}
    free_b = observe(b, feeds, lambda made: drawn.get(made.name))
    shared = _shared_values(run_a, free_b)
    led_b = observe(b, feeds, lambda made: run_a.produced[made.name].content if made.name in shared else None)
    sides = {"a": _Side(run_a, shared), "b": _Side(led_b, shared)}
    rows, first_divergence = Table([], NodeError), None
    for name in progress([name for name in shared if name not in drawn], "Comparing values"):
        of_a, led, free = (run.produced[name] for run in (run_a, led_b, free_b))
        own_error = relative_error(of_a.content, led.content)
        # Where one session fused what the other did not, the fused node stands for the whole step.
        side = "b" if len(sources_of(led.node)) > len(sources_of(of_a.node)) else "a"
        node, at_fault = sides[side].run.produced[name].node, None
        if own_error > tolerance and (suspect := _blame(name, sides)):
            side, node, error = suspect
            at_fault = side if error > tolerance else None
        row = NodeError(
            node=name_of(node),
            op_type=node.op_type,
            value=name,
            own_error=own_error,
            inherited_error=relative_error(led.content, free.content),
            total_error=relative_error(of_a.content, free.content),
            provider_a=placement_of(node if side == "a" else of_a.node).provider,
            provider_b=placement_of(node if side == "b" else led.node).provider,
            sources=sources_of(node),
            at_fault=at_fault,
        )
        rows.append(row)
        if own_error > tolerance and first_divergence is None:
            first_divergence = Divergence(**asdict(row), case=case_of(node, sides[side].run))
    return rows, first_divergence


def _is_random(node: ir.Node) -> bool:
    return node.op_type in RANDOM and not kernel_of(node).pure


def _shared_values(run_a: Observation, run_b: Observation) -> Collection[str]:
    """A name that a pass made up means the same in both only if it was made up for the same node."""
    model_names = run_a.session.stages["loaded"].values
    of_b = {each.name: each.node for each in run_b.in_main_graph()}
    return dict.fromkeys(
        each.name
        for each in run_a.in_main_graph()
        if each.name in of_b and (each.name in model_names or {*sources_of(each.node)} & {*sources_of(of_b[each.name])})
    )


class _Side:
    """One session's run, cut into steps that each lead from shared values to a shared value."""

    def __init__(self, run: Observation, shared: Collection[str]) -> None:
        self.run = run
        self._cuts = {run.produced[name].value for name in shared}

    def step_to(self, name: str) -> list[ir.Node]:
        found, waiting = set(), [self.run.produced[name].node]
        while waiting:
            node = waiting.pop()
            found.add(node)
            read = [value for value in [*present(node.inputs), *implicit_inputs(node)] if value not in self._cuts]
            waiting += [producer for value in read if (producer := value.producer()) and producer not in found]
        return [node for node in self.run.session.running_model.graph if node in found and not is_copy(node)]


def _blame(name: str, sides: dict[str, _Side]) -> tuple[str, ir.Node, float] | None:
    """Ask the CPU for a third opinion on each node of both sessions' steps: the one furthest from it is to blame."""
    suspects = []
    for label, side in sides.items():
        for node in side.step_to(name):
            with contextlib.suppress(OrtError):  # the CPU has no opinion on an operator that it lacks
                suspects.append((label, node, case_of(node, side.run).error_against_cpu()))
    return max((each for each in suspects if each[2] > 0), key=lambda each: each[2], default=None)


def _moved(a: InferenceSession, b: InferenceSession) -> Table[MovedNode]:
    in_a, in_b = ({source: row.provider for row in each.assignments for source in row.sources} for each in (a, b))
    moved = (
        MovedNode(node.name, node.op_type, in_a[node.name], in_b[node.name])
        for node in a.stages["loaded"].nodes
        if node.name in in_a and node.name in in_b and in_a[node.name] != in_b[node.name]
    )
    return Table(moved, MovedNode)
