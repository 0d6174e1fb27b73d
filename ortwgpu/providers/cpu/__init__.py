"""The CPU provider: numpy kernels, and the fallback for every node that no other provider claims."""

from ortwgpu.providers.cpu.provider import CPUExecutionProvider

__all__ = ["CPUExecutionProvider"]
