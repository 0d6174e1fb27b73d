"""The built-in WebGPU kernels: a folder for each family, with each `.wgsl` beside the module that runs it."""

import importlib
import pkgutil

from ortwgpu.providers.webgpu.kernel.decorators import BUILT_IN

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)

__all__ = ["BUILT_IN"]
