"""What the rules did to the model's nodes, and why. The rule that decides writes the reason."""

from __future__ import annotations

from dataclasses import dataclass, field

import onnx_ir as ir

from ortwgpu.ir.nodes import name_of


@dataclass(frozen=True)
class Replaced:
    """A rule took the node out of the graph."""

    fate: str
    reason: str


@dataclass(frozen=True)
class Kept:
    """A rule left the node in the graph, and has something to say: why it declined, or what it changed."""

    reason: str


Outcome = Replaced | Kept | None
"""None when the rule is not about such a node."""


@dataclass(frozen=True)
class FunctionCall:
    """A node that calls one of the model's own functions. Loading puts the function's nodes in its place."""

    name: str
    op_type: str
    members: tuple[str, ...]


@dataclass
class History:
    """All by name, so that it keeps no dropped node, and no weight, alive."""

    replaced: dict[str, Replaced] = field(default_factory=dict)
    remarks: dict[str, list[str]] = field(default_factory=dict)
    calls: list[FunctionCall] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """What the user should hear without asking."""

    def record(self, node: ir.Node, outcome: Outcome) -> None:
        if isinstance(outcome, Replaced):
            self.replaced.setdefault(name_of(node), outcome)
        elif isinstance(outcome, Kept):
            self.remarks.setdefault(name_of(node), []).append(outcome.reason)
