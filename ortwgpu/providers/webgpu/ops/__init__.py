"""The built-in WebGPU kernels: a family a module, with its `.wgsl` beside it."""

import importlib
import pkgutil

from ortwgpu.providers.webgpu.ops.registry import BUILT_IN

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

__all__ = ["BUILT_IN"]
