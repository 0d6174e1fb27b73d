"""The table of numpy kernels, which each module of `ops` adds to.

A kernel never changes its inputs, and may return views of them.
"""

from ortwgpu.ir.schemas import NEWEST_OPSET
from ortwgpu.providers.registry import KernelRegistry

MICROSOFT = "com.microsoft"

KERNELS = KernelRegistry(pure=True)
kernel = KERNELS.register


def since(opset: int) -> tuple[int, int]:
    """The opsets of a kernel whose operator has kept its meaning since `opset`."""
    return opset, NEWEST_OPSET
