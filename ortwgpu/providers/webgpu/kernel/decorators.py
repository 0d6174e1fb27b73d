"""The decorators that make a function a built-in WebGPU kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ortwgpu.providers import NHWC_DOMAIN, KernelRegistry
from ortwgpu.providers.registry import Function
from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.kernel.types import ALL_TYPES

BUILT_IN = KernelRegistry(pure=True)


def kernel(*op_types: str, **properties: Any) -> Callable[[Function], Function]:
    """The function takes a `KernelContext`, then the operator's inputs. `properties` are `Kernel`'s fields."""
    return BUILT_IN.register(*op_types, **{"types": ALL_TYPES, **properties})


def image_kernel(*op_types: str, **properties: Any) -> Callable[[Function], Function]:
    """For a function whose first input and outputs are channels-last. It serves both layouts: a channels-first
    node gives it a transposed view, and pays for a copy of the result."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def channels_first(k: KernelContext, x: Tensor, *inputs: Any, **attributes: Any) -> Any:
            results = function(k, x.move_axis(1, -1), *inputs, **attributes)
            if isinstance(results, tuple):
                return tuple(k.contiguous(each.move_axis(-1, 1)) for each in results)
            return k.contiguous(results.move_axis(-1, 1))

        kernel(*op_types, domain=NHWC_DOMAIN, **properties)(function)
        kernel(*op_types, **properties)(channels_first)
        return function

    return decorate
