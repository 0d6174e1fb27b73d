"""Takes one running node out of its model, with the inputs that it really had, and checks it on the CPU."""

from __future__ import annotations

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ortwgpu.analysis.arguments import check_session, check_tolerance, feeds_for
from ortwgpu.analysis.distance import relative_error
from ortwgpu.analysis.observe import Observation, observe
from ortwgpu.analysis.progress import progress
from ortwgpu.displayable import Displayable, Table
from ortwgpu.errors import InvalidArgument
from ortwgpu.files import write_atomically
from ortwgpu.graph.saving.export import export_node
from ortwgpu.ir.nodes import all_nodes, name_of, present, sources_of
from ortwgpu.options import GraphOptimizationLevel, SessionOptions
from ortwgpu.providers import CPU
from ortwgpu.providers.placement import placement_of
from ortwgpu.session import Feeds, InferenceSession


@dataclass(frozen=True, repr=False, eq=False)
class NodeCase(Displayable):
    """One node as a small standard model. `InferenceSession(case).run(None, case.feeds)` runs it."""

    node: str
    model: onnx.ModelProto
    feeds: dict[str, Any]
    outputs: dict[str, Any]
    """What the node made of those feeds in its session."""

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write the model to a `.onnx` file, and its feeds beside it, to a `.npz` file of the same name."""
        if Path(path).suffix.lower() != ".onnx":
            raise InvalidArgument(f"Cannot export as {os.fspath(path)!r}: the name must end in .onnx.")
        archive = io.BytesIO()
        np.savez(archive, **self.feeds)
        write_atomically(Path(path).with_suffix(".npz"), archive.getvalue())
        return write_atomically(path, self.model.SerializeToString())

    def error_against_cpu(self) -> float:
        """The relative L2 error of the worst output, against the built-in CPU kernels with nothing optimized."""
        expected = plain_session(self.model).run(list(self.outputs), self.feeds)
        return max(map(relative_error, self.outputs.values(), expected))


def plain_session(model: Any) -> InferenceSession:
    """On the built-in CPU kernels, with nothing optimized."""
    options = SessionOptions(graph_optimization_level=GraphOptimizationLevel.ORT_DISABLE_ALL)
    return InferenceSession(model, options, [CPU])


def case_of(node: ir.Node, observation: Observation) -> NodeCase:
    model = export_node(node, observation.session.running_model.opset_imports)
    feeds = {value.name: observation.as_read[value.name] for value in model.graph.input}
    for value in model.graph.input:
        if isinstance(feed := feeds[value.name], np.ndarray):  # inference may have left its type or shape open
            element_type = onnx.helper.np_dtype_to_tensor_dtype(feed.dtype)
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element_type, feed.shape))
    outputs = {name_of(value): observation.as_made[name_of(value)] for value in present(node.outputs)}
    return NodeCase(name_of(node), model, feeds, outputs)


@dataclass(frozen=True)
class FusionError:
    node: str
    op_type: str
    provider: str
    sources: tuple[str, ...]
    error: float
    """Relative L2 error of the fused kernel against its body, from the same inputs."""


@dataclass(frozen=True, repr=False)
class FusionCheck(Displayable):
    rows: Table[FusionError]
    """A row for each fused node that ran."""
    tolerance: float
    first_divergence: NodeCase | None
    """The first fused node whose error passes the tolerance."""


def check_fusions(session: InferenceSession, feeds: Feeds | None = None, tolerance: float = 1e-3) -> FusionCheck:
    """Check each fused node against the nodes that it replaced, which the CPU runs on the same inputs."""
    check_session("session", session)
    check_tolerance(tolerance)
    observation = observe(session, feeds_for(session, feeds))
    fused = [
        node
        for node in all_nodes(session.running_model.graph)
        if placement_of(node).cause == "fused" and name_of(node.outputs[0]) in observation.as_made
    ]
    rows, first_divergence = Table([], FusionError), None
    for node in progress(fused, "Checking fused nodes"):
        case = case_of(node, observation)
        error = case.error_against_cpu()
        rows.append(FusionError(case.node, node.op_type, placement_of(node).provider, sources_of(node), error))
        if error > tolerance and first_divergence is None:
            first_divergence = case
    return FusionCheck(rows, tolerance, first_divergence)
