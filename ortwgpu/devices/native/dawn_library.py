"""Dawn, Chrome's library, from the `wgpudawn` package. It reaches a GPU's tensor cores, which wgpu cannot."""

from __future__ import annotations

import dataclasses
import functools
import re
from typing import Any

from ortwgpu.api.records import MATRIX_FEATURE, Adapter, MatrixUnit
from ortwgpu.devices.native.library import Found, Handle, Library
from ortwgpu.devices.tape import with_subgroups_enabled
from ortwgpu.support.errors import EPFail

_ADAPTER_TOGGLES = "allow_unsafe_apis", "use_vulkan_memory_model", "vulkan_enable_f16_on_nvidia"
"""Subgroup matrices are experimental, and need all three."""
_BACKENDS = "Vulkan", "Metal", "D3D12"


class Dawn(Library):
    def __init__(self, checks_everything: bool) -> None:
        """Dawn's bounds checks cost tensor cores up to a third of their speed, and hold for a whole device or not at
        all. Without them, a shader that is not trusted gets checks of its storage buffers here."""
        super().__init__()
        self._checks_everything = checks_everything
        try:
            from wgpudawn._lib import ffi, lib
        except ImportError as error:
            raise EPFail(f'The device "dawn" needs an extra: `pip install "ortwgpu[dawn]"`. ({error})') from error
        self.ffi, self.lib = ffi, lib
        self.features = {
            "shader-f16": lib.WGPUFeatureName_ShaderF16,
            "subgroups": lib.WGPUFeatureName_Subgroups,
            "subgroup-size-control": lib.WGPUFeatureName_SubgroupSizeControl,
            "timestamp-query": lib.WGPUFeatureName_TimestampQuery,
            MATRIX_FEATURE: lib.WGPUFeatureName_ChromiumExperimentalSubgroupMatrix,
        }
        self._alive: list[Any] = []
        descriptor = ffi.new("WGPUInstanceDescriptor *", {"nextInChain": self._toggles("allow_unsafe_apis")})
        self._instance = lib.wgpuCreateInstance(descriptor)
        self._found = self._enumerate()

    def _toggles(self, *enabled: str, disabled: tuple[str, ...] = ()) -> Any:
        """Dawn's switches, to be chained to a descriptor."""
        ffi = self.ffi
        names = [ffi.new("char[]", name.encode()) for name in (*enabled, *disabled)]
        array, toggles = ffi.new("const char *[]", names), ffi.new("WGPUDawnTogglesDescriptor *")
        toggles.chain.sType = self.lib.WGPUSType_DawnTogglesDescriptor
        toggles.enabledToggles, toggles.enabledToggleCount = array, len(enabled)
        toggles.disabledToggles, toggles.disabledToggleCount = array + len(enabled), len(disabled)
        self._alive += names, array, toggles
        return ffi.cast("WGPUChainedStruct *", toggles)

    def _enumerate(self) -> list[Found]:
        ffi, lib = self.ffi, self.lib
        options = ffi.new("WGPURequestAdapterOptions *", {"nextInChain": self._toggles(*_ADAPTER_TOGGLES)})
        handles = ffi.new("WGPUAdapter[]", lib.wgpu_dawn_enumerate_adapters(self._instance, options, ffi.NULL, 0))
        lib.wgpu_dawn_enumerate_adapters(self._instance, options, handles, len(handles))
        return [each for each in self._describe_all(handles) if each.adapter.backend in _BACKENDS]

    def _describe(self, handle: Handle) -> Found:
        found = super()._describe(handle)
        adapter = found.adapter
        unit = self._matrix_unit(handle, adapter) if {MATRIX_FEATURE, "shader-f16"} <= adapter.features else None
        # As wgpu words it, so that tuning results hold for both: without the driver's name or a second version.
        driver = re.sub(r"^[^:]*: |(?<=\d) \d+(\.\d+){3}$", "", adapter.driver)
        return found._replace(adapter=dataclasses.replace(adapter, driver=driver, matrix_unit=unit, library="Dawn"))

    def _matrix_unit(self, handle: Handle, adapter: Adapter) -> MatrixUnit | None:
        """The largest product of float16 matrices with float32 sums, for subgroups whose size a shader can know."""
        ffi, lib = self.ffi, self.lib
        offers = ffi.new("WGPUAdapterPropertiesSubgroupMatrixConfigs *")
        offers.chain.sType = lib.WGPUSType_AdapterPropertiesSubgroupMatrixConfigs
        info = ffi.new("WGPUAdapterInfo *", {"nextInChain": ffi.cast("WGPUChainedStruct *", offers)})
        lib.wgpuAdapterGetInfo(handle, info)
        types = lib.WGPUSubgroupMatrixComponentType_F16, lib.WGPUSubgroupMatrixComponentType_F32
        may_pin = "subgroup-size-control" in adapter.features
        if not (may_pin or info.subgroupMinSize == info.subgroupMaxSize):
            return None
        units = [
            MatrixUnit(each.M, each.N, each.K, max(each.minSubgroupSize, info.subgroupMinSize), may_pin)
            for each in (offers.configs[index] for index in range(offers.configCount))
            if (each.componentType, each.resultComponentType) == types
        ]
        # The kernels move eight numbers at a time, and their tiles are multiples of 16.
        usable = [
            unit
            for unit in units
            if {unit.m, unit.n, unit.k} <= {8, 16} and unit.m <= unit.lanes <= unit.m * unit.n // 4
        ]
        return max(usable, key=lambda unit: unit.m * unit.n * unit.k, default=None)

    def adapters(self) -> list[Found]:
        return self._found

    def request_device(self, adapter: Adapter, descriptor: Any, answer: Any) -> None:
        ffi, lib = self.ffi, self.lib
        # A handle gives one device only, and a lost device must be replaced.
        handle = self._enumerate()[[each.adapter is adapter for each in self._found].index(True)].handle
        for_threads = lib.WGPUFeatureName_ImplicitDeviceSynchronization
        features = ffi.new("WGPUFeatureName[]", [for_threads, *(self.features[name] for name in adapter.features)])
        limits = self._limits_of(handle)
        descriptor.requiredFeatures, descriptor.requiredFeatureCount = features, len(features)
        descriptor.requiredLimits = limits
        unchecked = () if self._checks_everything else ("disable_robustness",)
        descriptor.nextInChain = self._toggles(
            "disable_workgroup_init", *unchecked, disabled=("timestamp_quantization",)
        )
        lib.wgpuAdapterRequestDevice(handle, descriptor, answer)

    def shader_module(self, device: Handle, source: str, trusted: bool) -> Handle:
        if not (trusted or self._checks_everything):
            source = _with_clamped_indices(source)
        create = functools.partial(self.lib.wgpuDeviceCreateShaderModule, device)
        return self._with_descriptor_of(with_subgroups_enabled(source), create)

    def poll(self, device: Handle) -> None:
        self.lib.wgpuInstanceProcessEvents(self._instance)

    def nanoseconds_per_tick(self, queue: Handle) -> float:
        return 1.0


def _with_clamped_indices(source: str) -> str:
    """For generated shaders, in which only accessors index a storage buffer, and with a plain sum."""
    for name in re.findall(r"var<storage[^>]*> (\w+): array<", source):
        source = re.sub(rf"\b{name}\[([^][]+)]", rf"{name}[min(\1, arrayLength(&{name}) - 1u)]", source)
    return source


library = functools.cache(Dawn)
