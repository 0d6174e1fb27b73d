"""Which provider and kernel a node is on, and why."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from ortwgpu.ir.annotations import Annotation
from ortwgpu.providers.registry import Kernel


@dataclass(frozen=True)
class Placement:
    provider: str
    kernel: Kernel | None = None
    reason: str = ""
    cause: str = "claimed"


PLACEMENT = Annotation[Placement]("placement")


def assign(
    node: ir.Node, provider: str, kernel: Kernel | None = None, reason: str = "", cause: str = "claimed"
) -> None:
    """Put a node on the provider with this name."""
    PLACEMENT[node] = Placement(provider, kernel, reason, cause)


def placement_of(node: ir.Node) -> Placement:
    return PLACEMENT[node]


def is_placed(node: ir.Node) -> bool:
    return node in PLACEMENT


def kernel_of(node: ir.Node) -> Kernel:
    kernel = placement_of(node).kernel
    assert kernel is not None, "partitioning gives every node its kernel"
    return kernel


def short_name(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider").replace("WebGpu", "WebGPU") or provider
