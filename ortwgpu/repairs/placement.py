"""What a runtime makes of a draft before any run: whether it loads, and which nodes it leaves to the CPU."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx

from ortwgpu.analysis.costs import FallbackCost
from ortwgpu.api.ep_devices import CPU, WEBGPU
from ortwgpu.api.records import Adapter
from ortwgpu.ir.nodes import name_of
from ortwgpu.ir.schemas import has_function_body, version_of
from ortwgpu.real.runtimes import open_session
from ortwgpu.rewrites.draft import Draft
from ortwgpu.rewrites.rewrite import KEEPS_NUMBERS
from ortwgpu.rewrites.rules.wide import WIDEST, is_too_wide
from ortwgpu.sessions.base import Session
from ortwgpu.support.displayable import Table
from ortwgpu.support.errors import OrtError

FAILS, WRONG, TOO_WIDE = "fails", "wrong", "too wide"
_WELL_SERVED_OPSET = 18


class Trouble(NamedTuple):
    cause: str
    """One of the three above, or the cause of a fallback."""
    reason: str


@dataclass(frozen=True)
class Placement:
    troubles: dict[str, Trouble] = field(default_factory=dict)
    """By the names of the draft's nodes."""
    refusal: OrtError | None = None
    """Why the model does not load."""
    downloads: int = 0
    uploads: int = 0
    cpu_nodes: int = 0
    costs: Table[FallbackCost] = field(default_factory=lambda: Table([], FallbackCost))


class Target:
    """The runtime that a model is repaired for. It keeps the latest session open, since a run of it often follows."""

    def __init__(self, runtime: str, options: Mapping[str, Any], package: str | os.PathLike[str] | None) -> None:
        self.runtime, self.options, self._package = runtime, dict(options), package
        self._latest: tuple[Draft, int, Session] | None = None
        with self.open(_smallest_model()) as session:  # or says what is missing
            self.version = session.version
            self.adapter: Adapter | None = session.adapter

    def open(self, model: Any) -> Session:
        return open_session(self.runtime, model, None, [(WEBGPU, self.options), CPU], self._package)

    def with_options(self, **options: Any) -> Target:
        self.close()
        other = copy.copy(self)
        other.options = self.options | options
        return other

    def session_of(self, draft: Draft) -> Session:
        if self._latest is None or self._latest[:2] != (draft, len(draft.edits)):
            self.close()
            self._latest = draft, len(draft.edits), self.open(draft.export())
        return self._latest[2]

    def close(self) -> None:
        latest, self._latest = self._latest, None
        if latest is not None:
            latest[2].close()

    def place(self, draft: Draft) -> Placement:
        try:
            session = self.session_of(draft)
        except OrtError as error:
            return Placement(blamed_by(error, draft), error)
        summary, costs = session.summary, session.costs()
        rows = {row.node: row for row in summary.assignments}
        # The nodes of an operator's body, which the runtime has opened, may not tell where they came from.
        running = {row.op_type for row in rows.values()}
        opened = [
            name
            for name, node in draft.nodes.items()
            if node.op_type not in running and has_function_body(node.op_type)
        ]
        troubles = {}
        for cost in sorted(costs, key=lambda cost: cost.cause == "opset"):
            for source in (source for node in cost.nodes for source in rows[node].sources or opened):
                if source in draft.nodes:
                    is_retired = cost.op_type in ("Scatter", "Upsample")  # their successors have kernels
                    may_be_too_new = cost.cause == "no kernel" and version_of(draft.nodes[source]) > _WELL_SERVED_OPSET
                    cause = "opset" if is_retired else "unknown" if may_be_too_new else cost.cause
                    troubles[source] = Trouble(cause, cost.reason)
        for name, trouble in list(troubles.items()):
            if draft.nodes[name] in KEEPS_NUMBERS:  # a rule made this Cast, and others can read past it
                troubles = dict.fromkeys(map(name_of, draft.nodes[name].successors()), trouble) | troubles
        for source in (source for row in rows.values() if row.provider != CPU for source in row.sources):
            if source in draft.nodes and is_too_wide(draft.nodes[source]):
                troubles[source] = Trouble(
                    TOO_WIDE, f"it has over {WIDEST} inputs or outputs, and a browser binds 8 buffers"
                )
        on_cpu = sum(row.provider == CPU for row in rows.values())
        return Placement(troubles, None, summary.downloads, summary.uploads, on_cpu, costs)


def blamed_by(error: OrtError, draft: Draft) -> dict[str, Trouble]:
    said = error.message.rpartition("Status Message: ")[2].strip()
    return {name: Trouble(FAILS, f"it fails: {said}") for name in error.nodes if name in draft.nodes}


def _smallest_model() -> Any:
    return onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[1] y) { y = Relu(x) }'
    )
