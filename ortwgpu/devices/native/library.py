"""wgpu and Dawn are two libraries with one C interface, `webgpu.h`. A `Library` holds what differs."""

from __future__ import annotations

import abc
import os
import re
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from ortwgpu.api.records import Adapter

Handle = Any

_FASTEST_FIRST = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")


class Found(NamedTuple):
    adapter: Adapter
    kind: str
    """One of `_FASTEST_FIRST`."""
    handle: Handle


class Library(abc.ABC):
    ffi: Any
    lib: Any
    features: Mapping[str, int]
    """Asked for by name: some features that an adapter lists make the device request fail."""

    def __init__(self) -> None:
        if sys.platform == "linux" and "XDG_RUNTIME_DIR" not in os.environ:
            os.environ.setdefault("NODEVICE_SELECT", "1")  # Mesa would look for a desktop, and complain on stderr

    @abc.abstractmethod
    def adapters(self) -> list[Found]:
        """Those of Vulkan, Metal and Direct3D 12, the fastest kind first."""

    @abc.abstractmethod
    def request_device(self, adapter: Adapter, descriptor: Any, answer: Any) -> None:
        """Completes the descriptor. The callback in `answer` has been called when this returns."""

    @abc.abstractmethod
    def shader_module(self, device: Handle, source: str, trusted: bool) -> Handle:
        """A `trusted` shader may run without bounds checks and loop counters."""

    @abc.abstractmethod
    def poll(self, device: Handle) -> None:
        """Calls the callbacks of finished work, without waiting."""

    @abc.abstractmethod
    def nanoseconds_per_tick(self, queue: Handle) -> float: ...

    def text_of(self, view: Any) -> str:
        return self.ffi.unpack(view.data, view.length).decode(errors="replace").strip() if view.data else ""

    def _describe_all(self, handles: Any) -> list[Found]:
        return sorted(map(self._describe, handles), key=lambda found: _FASTEST_FIRST.index(found.kind))

    def _describe(self, handle: Handle) -> Found:
        ffi, lib = self.ffi, self.lib
        info, limits = ffi.new("WGPUAdapterInfo *"), self._limits_of(handle)
        lib.wgpuAdapterGetInfo(handle, info)
        kind = ffi.string(ffi.cast("WGPUAdapterType", info.adapterType)).partition("_")[2]
        adapter = Adapter(
            name=self.text_of(info.device),
            backend=ffi.string(ffi.cast("WGPUBackendType", info.backendType)).partition("_")[2],
            vendor=self.text_of(info.vendor),
            driver=self.text_of(info.description),
            is_software=kind == "CPU",
            limits={
                name: getattr(limits, name)
                for name in dir(limits)
                if re.match("max(Buffer|Compute|StorageBuffer)", name)
            },
            features=frozenset(name for name, code in self.features.items() if lib.wgpuAdapterHasFeature(handle, code)),
        )
        return Found(adapter, kind, handle)

    def _limits_of(self, adapter: Handle) -> Any:
        limits = self.ffi.new("WGPULimits *")
        self.lib.wgpuAdapterGetLimits(adapter, limits)
        return limits

    def _with_descriptor_of(self, source: str, create: Any) -> Handle:
        ffi = self.ffi
        code = ffi.from_buffer(source.encode())
        wgsl = ffi.new("WGPUShaderSourceWGSL *", {"code": {"data": code, "length": len(code)}})
        wgsl.chain.sType = self.lib.WGPUSType_ShaderSourceWGSL
        return create(ffi.new("WGPUShaderModuleDescriptor *", {"nextInChain": ffi.cast("WGPUChainedStruct *", wgsl)}))
