"""The WebGPU execution provider: it claims nodes, and hands their kernels' dispatches to the device."""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ortwgpu.api.options import SessionOptions
from ortwgpu.api.records import ProviderReport
from ortwgpu.devices.sharing import find_device
from ortwgpu.ir.nodes import is_constant, size_of
from ortwgpu.providers import NHWC_DOMAIN, ExecutionProvider, Kernel, KernelRegistry, Refusal
from ortwgpu.providers.base import Capability
from ortwgpu.providers.registry import device_tensors
from ortwgpu.providers.trace import Trace
from ortwgpu.providers.webgpu.fusion import Fuser
from ortwgpu.providers.webgpu.kernel.context import Target
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.kernel.types import ALL_TYPES, DEVICE_TYPES, FOUR_BITS
from ortwgpu.providers.webgpu.ops import BUILT_IN
from ortwgpu.providers.webgpu.options import WebGpuOptions
from ortwgpu.providers.webgpu.planning.descriptions import Overwritable
from ortwgpu.providers.webgpu.running.calls import KernelCall
from ortwgpu.providers.webgpu.running.capture import Capture
from ortwgpu.providers.webgpu.running.transfers import Transfers
from ortwgpu.providers.webgpu.running.tuning import Tuner
from ortwgpu.providers.webgpu.running.workspace import Workspace
from ortwgpu.support.stored import Weight


class WebGpuExecutionProvider(ExecutionProvider):
    """Options are in ONNX Runtime's spelling. Kernels registered in `kernels` come before the built-in ones."""

    name = "WebGpuExecutionProvider"
    memory = "webgpu"
    is_asynchronous = streams_weights = True

    def __init__(self, options: Mapping[str, Any] | None = None, /, **more_options: Any) -> None:
        self.options = WebGpuOptions.parse({**(options or {}), **more_options})
        self.kernels = KernelRegistry()
        self.forced_cpu_nodes = frozenset(self.options.force_cpu_node_names)

    def with_options(self, options: Mapping[str, Any]) -> WebGpuExecutionProvider:
        """A provider with the same kernels, and these options changed."""
        changed = type(self)(self.get_options() | dict(options))
        changed.kernels = self.kernels
        return changed

    def attach(self, options: SessionOptions) -> WebGpuExecutionProvider:
        own = self.options
        checked = own.enable_robustness or any(self.kernels)  # a user's own WGSL may index anything
        shared = find_device(own.device, own.adapter_index, own.power_preference == "low-power", checked)
        attached = copy.copy(self)
        attached.memory = f"webgpu:{shared.name}"
        attached.target = target = Target(own.restrict(shared.adapter), own, bool(options.use_deterministic_compute))
        attached.workspace = workspace = Workspace(shared, target)
        attached._transfers, attached._tuner = Transfers(workspace), Tuner(workspace)
        attached._capabilities = Capture(workspace), Fuser(target), _Layout(own), attached._tuner
        return attached

    target: Target
    workspace: Workspace
    _transfers: Transfers
    _tuner: Tuner
    _capabilities: Sequence[Any] = ()

    def capability(self, kind: type[Capability]) -> Capability | None:
        return next((each for each in self._capabilities if isinstance(each, kind)), None)

    def claim(self, node: ir.Node) -> Kernel | Refusal:
        answer = super().claim(node)
        if isinstance(answer, Refusal) and answer.cause != "forced":
            if node.domain == NHWC_DOMAIN and self.kernels.has(node.op_type):
                return answer  # converting it would take the node away from the user's kernel
            built_in = BUILT_IN.find(node)
            answer = built_in if isinstance(built_in, Kernel) or answer.cause == "no kernel" else answer
        return answer if isinstance(answer, Refusal) else self._beyond_the_device(node, answer) or answer

    def _beyond_the_device(self, node: ir.Node, kernel: Kernel) -> Refusal | None:
        adapter, extra_segments, values = self.target.adapter, 0, list(device_tensors(kernel, node))
        storable = ALL_TYPES | FOUR_BITS.intersection(kernel.types or ())
        for value in values:
            if not isinstance(value.type, ir.TensorType) or value.type.dtype not in storable:
                return Refusal(
                    "type", f"{value.name!r} is not a tensor of a type that WGSL has", "Use float32 or int32."
                )
            dtype = value.type.dtype.numpy()
            device_type = DEVICE_TYPES[dtype]
            nbytes = (size_of(value) or 0) * (dtype.itemsize if is_constant(value) else device_type.stored_bytes)
            if nbytes > adapter.limits["maxBufferSize"]:
                why = f"{value.name!r} takes {nbytes:,} bytes, and maxBufferSize is {adapter.limits['maxBufferSize']:,}"
                return Refusal("device limit", why, "Use a smaller type or shape, or an adapter with higher limits.")
            extra_segments += max(math.ceil(nbytes / self.target.segment_bytes) - 1, 0)
        if extra_segments and extra_segments + min(len(values), 4) + 1 > self.target.binding_slots:
            slots, size = self.target.binding_slots, self.target.segment_bytes
            why = f"its tensors need more than {slots} bindings of {size:,} bytes"
            return Refusal("device limit", why, "Raise maxStorageBufferBindingSize or maxStorageBuffersPerShaderStage.")
        return None

    def prepare(self, node: ir.Node, kernel: Kernel, arguments: Mapping[str, Any]) -> Callable[..., Any]:
        return KernelCall(self.workspace, kernel, node, arguments, self._tuner, is_built_in=kernel not in self.kernels)

    def running(self, trace: Trace | None) -> contextlib.AbstractContextManager[object]:
        return self.workspace.running(trace)

    def upload(self, array: np.ndarray) -> Tensor:
        return self._transfers.upload(array)

    def upload_constant(self, array: Weight) -> Tensor:
        return Tensor.constant(array, is_weight=True)

    def download(self, value: Tensor) -> np.ndarray:
        return self.download_all([value])[0]

    def download_last(self, value: Tensor, axis: int) -> np.ndarray:
        return self.download(value.slice(axis, value.shape[axis] - 1, 1))

    def free_spare_memory(self) -> None:
        self.workspace.buffers.drop_spares()
        self.workspace.read([])  # the device lets go of released buffers when its work is done

    def download_all(self, values: Sequence[Tensor]) -> list[np.ndarray]:
        return self._transfers.download(values)

    def keep(self, value: Tensor) -> Tensor:
        return self._transfers.keep(value)

    def overwritable(self, value: Tensor) -> Tensor:
        """A cache that has grown in place shares its storage with its shorter views."""
        if value.storage.room:
            return value
        return Overwritable(value)

    def get_options(self) -> dict[str, str]:
        return self.options.as_text()

    def report(self) -> ProviderReport:
        notes = [
            f"The option {name} is ONNX Runtime's, and has no effect here." for name in self.options.without_effect
        ]
        if self.target.deterministic and self.options.split_k == "atomic":
            notes.append("splitK is atomic, but use_deterministic_compute turns it off.")
        if self.target.deterministic and self.options.enable_tuning:
            notes.append("enableTuning is set, but use_deterministic_compute bars choices by timing.")
        if not self.workspace.may_append:
            notes.append(
                "Caches are copied on every run, since a sequence was shorter than its cache, as with padding."
            )
        latest, shaders = self.workspace.latest, self.workspace.programs.rows()
        return ProviderReport(self.target.adapter, shaders, latest.kernel_choices(), tuple(notes), latest.memory())


class _Layout:
    """Implements `DataLayout`. The product kernels read an image's channels as vec4s."""

    def __init__(self, options: WebGpuOptions) -> None:
        self._layout = options.preferred_layout

    def preferred_layout(self) -> str:
        return self._layout

    def should_convert(self, node: ir.Node) -> bool | None:
        return not node.domain and BUILT_IN.has(node.op_type, NHWC_DOMAIN)
