"""The CPU provider: our own numpy kernels first, then ONNX's reference implementation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import onnx_ir as ir

from ortwgpu.providers.base import CPU, ExecutionProvider
from ortwgpu.providers.cpu import reference
from ortwgpu.providers.cpu.ops import KERNELS
from ortwgpu.providers.registry import Kernel, Refusal


class CPUExecutionProvider(ExecutionProvider):
    name = CPU
    kernels = KERNELS

    def claim(self, node: ir.Node) -> Kernel | Refusal:
        own = self.kernels.find(node)
        if isinstance(own, Kernel):
            return own
        return reference.find(node) or own

    def prepare(self, node: ir.Node, kernel: Kernel, arguments: Mapping[str, Any]) -> Callable[..., Any]:
        if kernel.function is reference.run_reference:
            return reference.bind(node)
        return super().prepare(node, kernel, arguments)
