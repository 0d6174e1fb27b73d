"""wgpu, the library of the default device."""

from __future__ import annotations

import functools
from typing import Any

from ortwgpu.api.records import Adapter
from ortwgpu.devices.native import header
from ortwgpu.devices.native.library import Found, Handle, Library

_VULKAN_METAL_DIRECT3D = 0b1101
_NO_RUNTIME_CHECKS = 0


class Wgpu(Library):
    def __init__(self) -> None:
        super().__init__()
        self.ffi, self.lib = ffi, lib = header.ffi, header.lib
        self.features = {
            "shader-f16": lib.WGPUFeatureName_ShaderF16,
            "shader-int64": lib.WGPUNativeFeature_ShaderInt64,
            "subgroups": lib.WGPUNativeFeature_Subgroup,
            "timestamp-query": lib.WGPUFeatureName_TimestampQuery,
        }
        extras = ffi.new("WGPUInstanceExtras *", {"backends": _VULKAN_METAL_DIRECT3D})
        extras.chain.sType = lib.WGPUSType_InstanceExtras
        descriptor = ffi.new("WGPUInstanceDescriptor *", {"nextInChain": ffi.cast("WGPUChainedStruct *", extras)})
        instance = lib.wgpuCreateInstance(descriptor)
        handles = ffi.new("WGPUAdapter[]", lib.wgpuInstanceEnumerateAdapters(instance, ffi.NULL, ffi.NULL))
        lib.wgpuInstanceEnumerateAdapters(instance, ffi.NULL, handles)
        self._found = self._describe_all(handles)

    def adapters(self) -> list[Found]:
        return self._found

    def request_device(self, adapter: Adapter, descriptor: Any, answer: Any) -> None:
        handle = next(each.handle for each in self._found if each.adapter is adapter)
        features = self.ffi.new("WGPUFeatureName[]", [self.features[name] for name in adapter.features])
        limits = self._limits_of(handle)
        limits.maxImmediateSize = 0
        descriptor.requiredFeatures, descriptor.requiredFeatureCount = features, len(features)
        descriptor.requiredLimits = limits
        self.lib.wgpuAdapterRequestDevice(handle, descriptor, answer)

    def shader_module(self, device: Handle, source: str, trusted: bool) -> Handle:
        def create(descriptor: Any) -> Handle:
            if trusted:
                return self.lib.wgpuDeviceCreateShaderModuleTrusted(device, descriptor, _NO_RUNTIME_CHECKS)
            return self.lib.wgpuDeviceCreateShaderModule(device, descriptor)

        return self._with_descriptor_of(source, create)

    def poll(self, device: Handle) -> None:
        self.lib.wgpuDevicePoll(device, False, self.ffi.NULL)  # what this returns does not tell that work is done

    def nanoseconds_per_tick(self, queue: Handle) -> float:
        return self.lib.wgpuQueueGetTimestampPeriod(queue)


library = functools.cache(Wgpu)
