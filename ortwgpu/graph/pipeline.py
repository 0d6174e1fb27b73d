"""The steps from a model to the graph that runs, in order."""

from __future__ import annotations

import dataclasses
import functools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from ortwgpu.displayable import Table
from ortwgpu.errors import InvalidArgument, did_you_mean
from ortwgpu.graph.fates import Fate, Fates
from ortwgpu.graph.history import History
from ortwgpu.graph.loading.load import attach_weights, load
from ortwgpu.graph.loading.signature import Signature
from ortwgpu.graph.loading.source import ModelSource
from ortwgpu.graph.loading.upgrade import upgrade
from ortwgpu.graph.passes.copies import insert_copies
from ortwgpu.graph.passes.fuse import fuse
from ortwgpu.graph.passes.labels import label_values
from ortwgpu.graph.passes.layout import convert_layout
from ortwgpu.graph.passes.partition import partition
from ortwgpu.graph.passes.simplify import simplify
from ortwgpu.graph.saving.saved import save_optimized
from ortwgpu.graph.snapshot import all_values, snapshot, view_values
from ortwgpu.ir.nodes import all_graphs
from ortwgpu.options import DISABLE_CPU_FALLBACK, GraphOptimizationLevel, SessionOptions
from ortwgpu.providers import CPU, ExecutionProvider
from ortwgpu.records import Stage, Stages

_DISTRUSTED_NAMES = (
    "A run gave different sizes to input dimensions that the model gives one name. The session was prepared again "
    "without taking them as equal, so more shape arithmetic may run and fewer nodes may fuse. "
    "To avoid that, give each dimension of the inputs its own name."
)


@dataclass(frozen=True)
class PreparedModel:
    model: ir.Model
    signature: Signature
    stages: Stages
    history: History
    notes: tuple[str, ...] = ()
    """What the user should know about how the graph was prepared."""

    def why(self, name: str) -> Fate:
        return self._fates.why(name)

    def fates(self) -> Table[Fate]:
        """What became of every node of the model, in its order, and then of its function calls."""
        return Table(self._fates.of_model.values(), Fate)

    @functools.cached_property
    def _fates(self) -> Fates:
        return Fates(self.stages["loaded"], self.history, self.model.graph)


def prepare_model(
    source: ModelSource,
    options: SessionOptions,
    providers: Sequence[ExecutionProvider],
    *,
    trust_dimension_names: bool = True,
) -> PreparedModel:
    """`providers` are in priority order, and the CPU is among them."""
    level = options.graph_optimization_level
    history = History(notes=[] if trust_dimension_names else [_DISTRUSTED_NAMES])
    model = load(source, options, history)
    signature = Signature.of(model.graph)
    loaded = snapshot(model.graph, "loaded", "The model as it was read.")
    forced = _forced_nodes(providers, loaded)

    model = upgrade(model)
    graph = model.graph
    attach_weights(graph, source.weights)
    values = all_values(graph)
    simplify(
        model,
        providers,
        next(provider for provider in providers if provider.name == CPU),
        history,
        optimize=level >= GraphOptimizationLevel.ORT_ENABLE_BASIC,
        protected=forced,
        trust_dimension_names=trust_dimension_names,
    )
    # Types and shapes are only known now.
    inferred = view_values(values)
    stages = [dataclasses.replace(loaded, values={name: inferred.get(name, v) for name, v in loaded.values.items()})]

    def record(name: str, description: str) -> None:
        stages.append(dataclasses.replace(snapshot(graph, name, description), previous=stages[-1]))

    record("simplified", "Constants folded, repeats dropped, shape arithmetic restated from the inputs' dimensions.")
    signature = signature.completed_by(graph)
    partition(graph, providers, cpu_fallback=not options.is_set(DISABLE_CPU_FALLBACK))
    record("partitioned", "Each node is on the first provider that claims it.")
    if level >= GraphOptimizationLevel.ORT_ENABLE_LAYOUT:
        convert_layout(graph, providers, history)
    record("laid out", "Image operators are channels-last where their provider prefers it.")
    if level >= GraphOptimizationLevel.ORT_ENABLE_EXTENDED:
        fuse(graph, providers)
    record("fused", "Groups of nodes that one kernel computes are one node.")
    if options.optimized_model_filepath:
        save_optimized(model, source.skeleton, providers, options.optimized_model_filepath)
    insert_copies(graph, providers)
    label_values(graph)
    record("with copies", "A copy node stands wherever a value crosses from one memory to another.")
    weakref.finalize(model, _drop_weights, graph).atexit = False
    return PreparedModel(model, signature, Stages(stages), history, tuple(history.notes))


def _drop_weights(graph: ir.Graph) -> None:
    """Nodes and values refer to each other, so a dropped graph waits for the cycle collector. Its weights need not."""
    for each in all_graphs(graph):
        for value in each.initializers.values():
            value.const_value = None


def _forced_nodes(providers: Sequence[ExecutionProvider], loaded: Stage) -> set[str]:
    forced = {name for provider in providers for name in provider.forced_cpu_nodes}
    names = {node.name for node in loaded.nodes}
    for name in sorted(forced - names):
        raise InvalidArgument(
            f"Cannot force {name!r} to the CPU: the model has no such node. {did_you_mean(name, names)}"
        )
    return forced
