"""The only module that uses wgpu's private C layer.

The public classes cost 7 to 10 µs a dispatch and 23 µs a bind group, wait for a map on a second thread, and cannot
tell that a device is lost, after which a submit aborts the process. Handles here release themselves when dropped;
nothing is ever destroyed, since encoded work may still refer to it.
"""

from __future__ import annotations

import functools
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ortwgpu.driver.header import ffi, lib
from ortwgpu.errors import EPFail
from ortwgpu.records import Adapter

Handle = Any
Range = tuple[Handle, int, int]
"""A buffer, an offset and a size."""

# Flags of the WebGPU specification. cffi cannot read them from the header.
_MAP_READ, _COPY_SOURCE, _COPY_TARGET, _UNIFORM, _STORAGE, _QUERY_RESOLVE = 0x1, 0x4, 0x8, 0x40, 0x80, 0x200
_COMPUTE_STAGE = 0x4
_USAGES = {
    "storage": _STORAGE | _COPY_SOURCE | _COPY_TARGET,
    "uniform": _UNIFORM | _COPY_TARGET,
    "staging": _MAP_READ | _COPY_TARGET,
    "timestamps": _QUERY_RESOLVE | _COPY_SOURCE,
}
# Asked for by name: some features that an adapter lists make the device request fail.
_FEATURES = {
    "shader-f16": lib.WGPUFeatureName_ShaderF16,
    "shader-int64": lib.WGPUNativeFeature_ShaderInt64,
    "subgroups": lib.WGPUNativeFeature_Subgroup,
    "timestamp-query": lib.WGPUFeatureName_TimestampQuery,
}
_SPIN_SECONDS = 0.02
_NO_RUNTIME_CHECKS = 0
_VULKAN_METAL_DIRECT3D = 0b1101


class Encoded(NamedTuple):
    encoder: Handle
    queries: Handle | None
    """Releasing a query set destroys it, so it must live as long as the commands that write to it."""


class OutOfDeviceMemory(EPFail):
    pass


class DeviceLost(EPFail):
    pass


def _text(view: Any) -> str:
    return ffi.unpack(view.data, view.length).decode(errors="replace").strip() if view.data else ""


@functools.cache
def find_adapters() -> list[tuple[Adapter, str, Handle]]:
    """Each Vulkan, Metal or Direct3D adapter, with its kind ("DiscreteGPU", ...) and its handle."""
    if sys.platform == "linux" and "XDG_RUNTIME_DIR" not in os.environ:
        os.environ.setdefault("NODEVICE_SELECT", "1")  # Mesa would look for a desktop, and complain on stderr
    extras = ffi.new("WGPUInstanceExtras *", {"backends": _VULKAN_METAL_DIRECT3D})
    extras.chain.sType = lib.WGPUSType_InstanceExtras
    descriptor = ffi.new("WGPUInstanceDescriptor *", {"nextInChain": ffi.cast("WGPUChainedStruct *", extras)})
    instance = lib.wgpuCreateInstance(descriptor)
    handles = ffi.new("WGPUAdapter[]", lib.wgpuInstanceEnumerateAdapters(instance, ffi.NULL, ffi.NULL))
    lib.wgpuInstanceEnumerateAdapters(instance, ffi.NULL, handles)
    return [_describe(handle) for handle in handles]


def _describe(handle: Handle) -> tuple[Adapter, str, Handle]:
    info, limits = ffi.new("WGPUAdapterInfo *"), _limits(handle)
    lib.wgpuAdapterGetInfo(handle, info)
    kind = ffi.string(ffi.cast("WGPUAdapterType", info.adapterType)).partition("_")[2]
    adapter = Adapter(
        name=_text(info.device),
        backend=ffi.string(ffi.cast("WGPUBackendType", info.backendType)).partition("_")[2],
        vendor=_text(info.vendor),
        driver=_text(info.description),
        is_software=kind == "CPU",
        limits={
            name: getattr(limits, name) for name in dir(limits) if re.match("max(Buffer|Compute|StorageBuffer)", name)
        },
        features=frozenset(name for name, code in _FEATURES.items() if lib.wgpuAdapterHasFeature(handle, code)),
    )
    return adapter, kind, handle


def _limits(adapter: Handle) -> Any:
    limits = ffi.new("WGPULimits *")
    lib.wgpuAdapterGetLimits(adapter, limits)
    return limits


class NativeDevice:
    """One device and its queue. Only `compile` may be called from several threads at once."""

    _callbacks: list[Any] = []  # noqa: RUF012  # wgpu may call them for as long as the process lives

    def __init__(self, adapter: Adapter, handle: Handle) -> None:
        self.is_lost = False
        self._spins = not adapter.is_software  # a software adapter needs the core for itself
        self._reported = threading.local()
        self._mapped: list[int] = []
        self._layouts: dict[tuple[bool, ...], tuple[Handle, Handle]] = {}
        features = ffi.new("WGPUFeatureName[]", [_FEATURES[name] for name in adapter.features])
        limits = _limits(handle)
        limits.maxImmediateSize = 0
        descriptor = ffi.new("WGPUDeviceDescriptor *", {"requiredFeatures": features, "requiredLimits": limits})
        descriptor.requiredFeatureCount = len(features)
        descriptor.deviceLostCallbackInfo.mode = lib.WGPUCallbackMode_AllowSpontaneous
        descriptor.deviceLostCallbackInfo.callback = self._callback("WGPUDeviceLostCallback", self._on_lost)
        descriptor.uncapturedErrorCallbackInfo.callback = self._callback("WGPUUncapturedErrorCallback", self._on_error)
        answers: list[tuple[Handle, str]] = []
        on_device = self._callback(
            "WGPURequestDeviceCallback", lambda _, d, text, *__: answers.append((d, _text(text)))
        )
        lib.wgpuAdapterRequestDevice(
            handle, descriptor, {"mode": lib.WGPUCallbackMode_AllowSpontaneous, "callback": on_device}
        )
        self._check()
        self._device, message = answers[0]
        if not self._device:
            raise EPFail(f"The adapter {adapter.name!r} gives no device: {message}")
        self._queue = lib.wgpuDeviceGetQueue(self._device)
        on_mapped = self._callback("WGPUBufferMapCallback", lambda status, *_: self._mapped.append(status))
        self._map_info = ffi.new("WGPUBufferMapCallbackInfo *", {"mode": lib.WGPUCallbackMode_AllowProcessEvents})
        self._map_info.callback = on_mapped
        self.nanoseconds_per_tick: float = lib.wgpuQueueGetTimestampPeriod(self._queue)

    def _callback(self, signature: str, function: Callable[..., None]) -> Any:
        # An interrupt that arrives during a wait is raised inside the callback, where cffi would swallow it.
        callback = ffi.callback(signature, function, onerror=lambda _, error, __: self._report(error))
        self._callbacks.append(callback)
        return callback

    def _report(self, error: BaseException) -> None:
        self._reported.__dict__.setdefault("error", error)

    def _on_lost(self, _device: Handle, _reason: int, message: Any, *_: Any) -> None:
        self.is_lost = True
        self._report(DeviceLost(f"The WebGPU device was lost: {_text(message)}"))

    def _on_error(self, _device: Handle, kind: int, message: Any, *_: Any) -> None:
        self._report((OutOfDeviceMemory if kind == lib.WGPUErrorType_OutOfMemory else EPFail)(_text(message)))

    def _check(self) -> None:
        if (error := self._reported.__dict__.pop("error", None)) is not None:
            raise error
        if self.is_lost:
            raise DeviceLost("The WebGPU device was lost.")

    def _own(self, handle: Handle, release: Any, size: int = 0) -> Handle:
        owned = ffi.gc(handle, release, size)
        self._check()
        return owned

    def lose(self) -> None:
        """End this device, as a driver reset would."""
        lib.wgpuDeviceDestroy(self._device)
        self.is_lost = True

    def create_buffer(self, size: int, usage: str) -> Handle:
        descriptor = ffi.new("WGPUBufferDescriptor *", {"size": size, "usage": _USAGES[usage]})
        return self._own(lib.wgpuDeviceCreateBuffer(self._device, descriptor), lib.wgpuBufferRelease, size)

    def write(self, buffer: Handle, offset: int, data: Any) -> None:
        """Takes effect before the work of the next submit. The size must be a multiple of four."""
        view = ffi.from_buffer(data)
        lib.wgpuQueueWriteBuffer(self._queue, buffer, offset, view, len(view))
        self._check()

    def layout(self, writable: tuple[bool, ...]) -> tuple[Handle, Handle]:
        """Bind group and pipeline layouts for these storage buffers, followed by one uniform buffer."""
        if writable not in self._layouts:
            storage = {True: lib.WGPUBufferBindingType_Storage, False: lib.WGPUBufferBindingType_ReadOnlyStorage}
            kinds = [*(storage[each] for each in writable), lib.WGPUBufferBindingType_Uniform]
            stage = _COMPUTE_STAGE
            fields = [
                {"binding": slot, "visibility": stage, "buffer": {"type": kind}} for slot, kind in enumerate(kinds)
            ]
            entries = ffi.new("WGPUBindGroupLayoutEntry[]", fields)
            descriptor = ffi.new("WGPUBindGroupLayoutDescriptor *", {"entryCount": len(kinds), "entries": entries})
            group = self._own(
                lib.wgpuDeviceCreateBindGroupLayout(self._device, descriptor), lib.wgpuBindGroupLayoutRelease
            )
            groups = ffi.new("WGPUBindGroupLayout[]", [group])
            descriptor = ffi.new(
                "WGPUPipelineLayoutDescriptor *", {"bindGroupLayoutCount": 1, "bindGroupLayouts": groups}
            )
            pipeline = self._own(
                lib.wgpuDeviceCreatePipelineLayout(self._device, descriptor), lib.wgpuPipelineLayoutRelease
            )
            self._layouts[writable] = group, pipeline
        return self._layouts[writable]

    def compile(self, source: str, pipeline_layout: Handle, trusted: bool) -> Handle:
        """A `trusted` shader gets no added bounds checks and loop counters."""
        code, entry = ffi.from_buffer(source.encode()), ffi.from_buffer(b"main")
        wgsl = ffi.new("WGPUShaderSourceWGSL *", {"code": {"data": code, "length": len(code)}})
        wgsl.chain.sType = lib.WGPUSType_ShaderSourceWGSL
        descriptor = ffi.new("WGPUShaderModuleDescriptor *", {"nextInChain": ffi.cast("WGPUChainedStruct *", wgsl)})
        if trusted:
            handle = lib.wgpuDeviceCreateShaderModuleTrusted(self._device, descriptor, _NO_RUNTIME_CHECKS)
        else:
            handle = lib.wgpuDeviceCreateShaderModule(self._device, descriptor)
        module = self._own(handle, lib.wgpuShaderModuleRelease)
        compute = {"module": module, "entryPoint": {"data": entry, "length": len(entry)}}
        descriptor = ffi.new("WGPUComputePipelineDescriptor *", {"layout": pipeline_layout, "compute": compute})
        return self._own(lib.wgpuDeviceCreateComputePipeline(self._device, descriptor), lib.wgpuComputePipelineRelease)

    def bind(self, group_layout: Handle, ranges: Sequence[Range]) -> Handle:
        entries = ffi.new("WGPUBindGroupEntry[]", [(ffi.NULL, slot, *each) for slot, each in enumerate(ranges)])
        descriptor = ffi.new("WGPUBindGroupDescriptor *", (ffi.NULL, (ffi.NULL, 0), group_layout, len(ranges), entries))
        return self._own(lib.wgpuDeviceCreateBindGroup(self._device, descriptor), lib.wgpuBindGroupRelease)

    def encode(
        self,
        launches: Sequence[tuple[Handle, Handle, tuple[int, int, int]]] = (),
        copies: Iterable[tuple[Handle, int, Handle, int, int]] = (),
        timestamps: Handle | None = None,
    ) -> Encoded:
        """Commands, good for one submit: launches (pipeline, bind group, grid), then copies.

        A copy is source, offset, target, offset and size. With a `timestamps` buffer each launch gets its own pass,
        whose first and last tick are written there.
        """
        encoder = self._own(lib.wgpuDeviceCreateCommandEncoder(self._device, ffi.NULL), lib.wgpuCommandEncoderRelease)
        queries = None
        if timestamps is not None:
            descriptor = ffi.new(
                "WGPUQuerySetDescriptor *", {"type": lib.WGPUQueryType_Timestamp, "count": 2 * len(launches)}
            )
            queries = self._own(lib.wgpuDeviceCreateQuerySet(self._device, descriptor), lib.wgpuQuerySetRelease)
            for index, launch in enumerate(launches):
                writes = ffi.new("WGPUPassTimestampWrites *", (ffi.NULL, queries, 2 * index, 2 * index + 1))
                _encode_pass(encoder, [launch], ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes}))
            lib.wgpuCommandEncoderResolveQuerySet(encoder, queries, 0, 2 * len(launches), timestamps, 0)
        elif launches:
            _encode_pass(encoder, launches, ffi.NULL)
        for copy in copies:
            lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, *copy)
        return Encoded(encoder, queries)

    def submit(self, encoded: Encoded) -> None:
        # Finished only now: wgpu never frees a command buffer that is dropped unsubmitted, nor what it refers to.
        commands = self._own(lib.wgpuCommandEncoderFinish(encoded.encoder, ffi.NULL), lib.wgpuCommandBufferRelease)
        lib.wgpuQueueSubmit(self._queue, 1, [commands])

    def wait(self) -> None:
        """Until all submitted work is done."""
        lib.wgpuDevicePoll(self._device, True, ffi.NULL)
        self._check()

    def start_reading(self, staging: Handle, size: int) -> None:
        """From here until `finish_reading`, submitting work that uses `staging` would abort the process."""
        self._mapped.clear()
        lib.wgpuBufferMapAsync(staging, _MAP_READ, 0, size, self._map_info[0])

    def wait_for_reading(self) -> None:
        deadline = time.perf_counter() + _SPIN_SECONDS * self._spins  # waking from a blocking wait is slow
        while not self._mapped and time.perf_counter() < deadline:
            lib.wgpuDevicePoll(self._device, False, ffi.NULL)  # what this returns does not tell that work is done
        self.wait()

    def mapped_bytes(self, staging: Handle, size: int) -> np.ndarray:
        """After `wait_for_reading`. The array is valid until `finish_reading`."""
        if self._mapped[-1:] != [lib.WGPUMapAsyncStatus_Success]:
            self.is_lost = True
            raise DeviceLost(f"The WebGPU device did not give its results back (map status {self._mapped}).")
        return np.frombuffer(ffi.buffer(lib.wgpuBufferGetConstMappedRange(staging, 0, size), size), np.uint8)

    def finish_reading(self, staging: Handle) -> None:
        lib.wgpuBufferUnmap(staging)


def _encode_pass(
    encoder: Handle, launches: Sequence[tuple[Handle, Handle, tuple[int, int, int]]], descriptor: Any
) -> None:
    compute = ffi.gc(lib.wgpuCommandEncoderBeginComputePass(encoder, descriptor), lib.wgpuComputePassEncoderRelease)
    for pipeline, bind_group, grid in launches:
        lib.wgpuComputePassEncoderSetPipeline(compute, pipeline)
        lib.wgpuComputePassEncoderSetBindGroup(compute, 0, bind_group, 0, ffi.NULL)
        lib.wgpuComputePassEncoderDispatchWorkgroups(compute, *grid)
    lib.wgpuComputePassEncoderEnd(compute)
