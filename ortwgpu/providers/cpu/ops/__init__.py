"""The numpy kernels, a family a module. Importing a module registers its kernels."""

from ortwgpu.providers.cpu.ops import (  # noqa: F401
    activations,
    attention,
    control_flow,
    convolution,
    elementwise,
    indexing,
    normalization,
    pooling,
    products,
    quantization,
    recurrent,
    reductions,
    resize,
    sampling,
    sequences,
    shapes,
)
from ortwgpu.providers.cpu.table import KERNELS

__all__ = ["KERNELS"]
