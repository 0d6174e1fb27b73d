"""`set_seed`: one number from which every random node without a seed of its own gets one."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from typing import Any

import onnx_ir as ir

from ortwgpu.errors import InvalidArgument
from ortwgpu.providers.base import ExecutionProvider
from ortwgpu.providers.cpu.provider import CPUExecutionProvider
from ortwgpu.providers.registry import Kernel

_seed: int | None = None


def set_seed(seed: int) -> None:
    """Sessions made after this give the same series of random numbers for the same seed."""
    global _seed
    if not hasattr(seed, "__index__"):
        raise InvalidArgument(f"The seed is a whole number, not {seed!r}.")
    _seed = int(seed)


def with_seed(provider: ExecutionProvider) -> ExecutionProvider:
    return _SeededCPU(_seed) if _seed is not None and type(provider) is CPUExecutionProvider else provider


class _SeededCPU(CPUExecutionProvider):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed = seed

    def prepare(self, node: ir.Node, kernel: Kernel, arguments: Mapping[str, Any]) -> Callable[..., Any]:
        if "seed" in (kernel.keywords or ()):
            # The name keeps two nodes of a model from drawing the same numbers.
            arguments = {"seed": zlib.crc32(f"{self._seed} {node.name}".encode()), **arguments}
        return super().prepare(node, kernel, arguments)
