"""The numpy kernels, a family a module. Importing a module registers its kernels."""

import importlib
import pkgutil

from ortwgpu.providers.cpu.table import KERNELS

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)

__all__ = ["KERNELS"]
