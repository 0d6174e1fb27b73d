"""What became of each of the model's own nodes."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from ortwgpu.errors import InvalidArgument, did_you_mean
from ortwgpu.graph.snapshot import assignments


@dataclass(frozen=True)
class Fate:
    node: str
    fate: str
    """One of "runs", "fused", "folded", "merged", "restated", "inlined" and "unused"."""
    runs_as: str | None
    provider: str | None
    reason: str


def fate_of(name: str, graph: ir.Graph) -> Fate:
    rows = {source: row for row in assignments(graph) for source in row.sources}
    if name not in rows:
        raise InvalidArgument(f"No running node stands for {name!r}. {did_you_mean(name, rows)}")
    row = rows[name]
    return Fate(name, "fused" if row.cause == "fused" else "runs", row.node, row.provider, row.reason)
