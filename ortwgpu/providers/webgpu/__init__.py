"""The WebGPU provider, on wgpu. Importing it touches no device."""

from ortwgpu.driver.device import NO_ADAPTER_HELP, list_adapters
from ortwgpu.providers.webgpu.context import KernelContext
from ortwgpu.providers.webgpu.dispatch import Bind
from ortwgpu.providers.webgpu.provider import WebGpuExecutionProvider
from ortwgpu.providers.webgpu.tensor import Tensor

__all__ = ["NO_ADAPTER_HELP", "Bind", "KernelContext", "Tensor", "WebGpuExecutionProvider", "list_adapters"]
