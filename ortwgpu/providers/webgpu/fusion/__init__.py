"""Finds the groups of nodes that one WebGPU kernel computes. Patterns are general: none looks at a name or a size."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator

import onnx_ir as ir

from ortwgpu.providers import Compatibility, Fusion
from ortwgpu.providers.webgpu.fusion.attention import attention
from ortwgpu.providers.webgpu.fusion.chains import elementwise_chain
from ortwgpu.providers.webgpu.fusion.decoder import normalized_projection, projection
from ortwgpu.providers.webgpu.fusion.lengths import length_on_device
from ortwgpu.providers.webgpu.fusion.matching import Matcher
from ortwgpu.providers.webgpu.fusion.norms import normalization
from ortwgpu.providers.webgpu.fusion.products import merged_products, product_with_epilogue
from ortwgpu.providers.webgpu.kernel.context import Target

COMPILER_VERSION = 1
_PATTERNS = (
    normalization,
    attention,
    length_on_device,
    normalized_projection,
    projection,
    merged_products,
    product_with_epilogue,
    elementwise_chain,
)
"""Most specific first, so that a general pattern does not take nodes from the middle of a specific one."""


class Fuser:
    """Implements `Compiler`."""

    def __init__(self, target: Target) -> None:
        self._target = target

    def fusions(self, graph: ir.Graph, is_fusable: Callable[[ir.Node], bool]) -> Iterator[Fusion]:
        matcher = Matcher(graph, is_fusable, self._target)
        for pattern in _PATTERNS:
            for node in matcher.nodes:
                if node.graph is graph and (fusion := pattern(matcher, node)) is not None:
                    yield fusion

    def compatibility_info(self) -> str:
        adapter = self._target.adapter
        layout = self._target.options.preferred_layout
        return json.dumps(
            {"compiler": COMPILER_VERSION, "adapter": adapter.name, "backend": adapter.backend, "layout": layout}
        )

    def validate_compatibility(self, info: str) -> Compatibility:
        """A saved model is standard ONNX, so it runs on any adapter; only what a newer compiler wrote is refused."""
        try:
            saved = json.loads(info)
            is_known = saved["compiler"] <= COMPILER_VERSION
        except (ValueError, TypeError, KeyError):
            is_known = False
        if not is_known:
            return Compatibility.EP_UNSUPPORTED
        is_ours = saved == json.loads(self.compatibility_info())
        return Compatibility.EP_SUPPORTED_OPTIMAL if is_ours else Compatibility.EP_SUPPORTED_PREFER_RECOMPILATION
