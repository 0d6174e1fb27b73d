"""The numpy kernels, a family a module. Importing a module registers its kernels."""

from ortwgpu.providers.cpu.ops import control_flow, elementwise, shapes
from ortwgpu.providers.cpu.table import KERNELS

__all__ = ["KERNELS", "control_flow", "elementwise", "shapes"]
