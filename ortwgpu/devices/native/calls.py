"""WebGPU's C functions, with their descriptors and errors spelled in Python.

wgpu's public classes cost 7 to 10 µs a dispatch and 23 µs a bind group, wait for a map on a second thread, and cannot
tell that a device is lost, after which a submit aborts the process. Handles here release themselves when dropped;
nothing is ever destroyed, since encoded work may still refer to it.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ortwgpu.api.records import Adapter
from ortwgpu.devices.native.library import Handle, Library
from ortwgpu.devices.protocol import DeviceLost, OutOfDeviceMemory
from ortwgpu.devices.tape import Grid
from ortwgpu.support.errors import EPFail

Launch = tuple[Handle, Handle, Grid]
"""A pipeline, a bind group and a grid."""

# Flags of the WebGPU specification. cffi cannot read them from the header.
_MAP_READ, _MAP_WRITE, _COPY_SOURCE, _COPY_TARGET = 0x1, 0x2, 0x4, 0x8
_UNIFORM, _STORAGE, _QUERY_RESOLVE = 0x40, 0x80, 0x200
_COMPUTE_STAGE = 0x4
_USAGES = {
    "storage": _STORAGE | _COPY_SOURCE | _COPY_TARGET,
    "uniform": _UNIFORM | _COPY_TARGET,
    "staging": _MAP_READ | _COPY_TARGET,
    "upload": _MAP_WRITE | _COPY_SOURCE,
    "timestamps": _QUERY_RESOLVE | _COPY_SOURCE,
}
_SPIN_SECONDS = 0.02
"""Of polling without a pause, since waking from a sleep is slow."""
_LONGEST_SLEEP_SECONDS = 0.005
_NUDGE_SECONDS = 2.0


class Gpu:
    """One device and its queue. Only `compile` may be called from several threads at once."""

    _callbacks: list[Any] = []  # noqa: RUF012  # the library may call them for as long as the process lives

    def __init__(self, library: Library, adapter: Adapter) -> None:
        ffi, lib = library.ffi, library.lib
        self.library = library
        self.is_lost = False
        self._spins = not adapter.is_software  # a software adapter needs the core for itself
        self._reported = threading.local()
        self._mapped: list[int] = []
        self._layouts: dict[tuple[bool, ...], tuple[Handle, Handle]] = {}
        descriptor = ffi.new("WGPUDeviceDescriptor *")
        descriptor.deviceLostCallbackInfo.mode = lib.WGPUCallbackMode_AllowSpontaneous
        descriptor.deviceLostCallbackInfo.callback = self._callback("WGPUDeviceLostCallback", self._on_lost)
        descriptor.uncapturedErrorCallbackInfo.callback = self._callback("WGPUUncapturedErrorCallback", self._on_error)
        answers: list[tuple[Handle, str]] = []
        on_device = self._callback(
            "WGPURequestDeviceCallback", lambda _, d, text, *__: answers.append((d, self.library.text_of(text)))
        )
        library.request_device(
            adapter, descriptor, {"mode": lib.WGPUCallbackMode_AllowSpontaneous, "callback": on_device}
        )
        self._check()
        self._device, message = answers[0]
        if not self._device:
            raise EPFail(f"The adapter {adapter.name!r} gives no device: {message}")
        self._queue = lib.wgpuDeviceGetQueue(self._device)
        on_mapped = self._callback("WGPUBufferMapCallback", self._on_mapped)
        self._map_info = ffi.new("WGPUBufferMapCallbackInfo *", {"mode": lib.WGPUCallbackMode_AllowProcessEvents})
        self._map_info.callback = on_mapped
        self.nanoseconds_per_tick = library.nanoseconds_per_tick(self._queue)

    def _callback(self, signature: str, function: Callable[..., None]) -> Any:
        # An interrupt that arrives during a wait is raised inside the callback, where cffi would swallow it.
        callback = self.library.ffi.callback(signature, function, onerror=lambda _, error, __: self._report(error))
        self._callbacks.append(callback)
        return callback

    def _report(self, error: BaseException) -> None:
        self._reported.__dict__.setdefault("error", error)

    def _on_mapped(self, status: int, _message: Any, request: Any, _: Any) -> None:
        """The answer to a request that an interrupt left behind may come much later."""
        if request == self._map_info.userdata1:
            self._mapped.append(status)

    def _on_lost(self, _device: Handle, _reason: int, message: Any, *_: Any) -> None:
        self.is_lost = True
        self._report(DeviceLost(f"The WebGPU device was lost: {self.library.text_of(message)}"))

    def _on_error(self, _device: Handle, kind: int, message: Any, *_: Any) -> None:
        self._report(
            (OutOfDeviceMemory if kind == self.library.lib.WGPUErrorType_OutOfMemory else EPFail)(
                self.library.text_of(message)
            )
        )

    def _check(self) -> None:
        if (error := self._reported.__dict__.pop("error", None)) is not None:
            raise error
        if self.is_lost:
            raise DeviceLost("The WebGPU device was lost.")

    def _own(self, handle: Handle, release: Any, size: int = 0) -> Handle:
        owned = self.library.ffi.gc(handle, release, size)
        self._check()
        return owned

    def create_buffer(self, size: int, usage: str) -> Handle:
        ffi, lib = self.library.ffi, self.library.lib
        descriptor = ffi.new("WGPUBufferDescriptor *", {"size": size, "usage": _USAGES[usage]})
        return self._own(lib.wgpuDeviceCreateBuffer(self._device, descriptor), lib.wgpuBufferRelease, size)

    def write(self, buffer: Handle, offset: int, data: Any) -> None:
        """Takes effect before the work of the next submit. The size must be a multiple of four."""
        view = self.library.ffi.from_buffer(data)
        self.library.lib.wgpuQueueWriteBuffer(self._queue, buffer, offset, view, len(view))
        self._check()

    def layout(self, writable: tuple[bool, ...]) -> tuple[Handle, Handle]:
        """Bind group and pipeline layouts for these storage buffers, followed by one uniform buffer."""
        ffi, lib = self.library.ffi, self.library.lib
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
        ffi, lib = self.library.ffi, self.library.lib
        entry = ffi.from_buffer(b"main")
        module = self._own(self.library.shader_module(self._device, source, trusted), lib.wgpuShaderModuleRelease)
        compute = {"module": module, "entryPoint": {"data": entry, "length": len(entry)}}
        descriptor = ffi.new("WGPUComputePipelineDescriptor *", {"layout": pipeline_layout, "compute": compute})
        return self._own(lib.wgpuDeviceCreateComputePipeline(self._device, descriptor), lib.wgpuComputePipelineRelease)

    def bind(self, group_layout: Handle, ranges: Sequence[tuple[Handle, int, int]]) -> Handle:
        """A range is a buffer, an offset and a size."""
        ffi, lib = self.library.ffi, self.library.lib
        entries = ffi.new("WGPUBindGroupEntry[]", [(ffi.NULL, slot, *each) for slot, each in enumerate(ranges)])
        descriptor = ffi.new("WGPUBindGroupDescriptor *", (ffi.NULL, (ffi.NULL, 0), group_layout, len(ranges), entries))
        return self._own(lib.wgpuDeviceCreateBindGroup(self._device, descriptor), lib.wgpuBindGroupRelease)

    def encoder(self) -> Handle:
        """Good for one submit."""
        ffi, lib = self.library.ffi, self.library.lib
        return self._own(lib.wgpuDeviceCreateCommandEncoder(self._device, ffi.NULL), lib.wgpuCommandEncoderRelease)

    def encode_pass(self, encoder: Handle, launches: Iterable[Launch], ticks: tuple[Handle, int] | None = None) -> None:
        """`ticks` is a query set and a place in it, for the pass's first and last tick."""
        ffi, lib = self.library.ffi, self.library.lib
        descriptor = ffi.NULL
        if ticks is not None:
            writes = ffi.new("WGPUPassTimestampWrites *", (ffi.NULL, *ticks, ticks[1] + 1))
            descriptor = ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes})
        compute = ffi.gc(lib.wgpuCommandEncoderBeginComputePass(encoder, descriptor), lib.wgpuComputePassEncoderRelease)
        set_pipeline, set_bind_group = lib.wgpuComputePassEncoderSetPipeline, lib.wgpuComputePassEncoderSetBindGroup
        dispatch, no_offsets = lib.wgpuComputePassEncoderDispatchWorkgroups, ffi.NULL
        for pipeline, bind_group, (x, y, z) in launches:
            set_pipeline(compute, pipeline)
            set_bind_group(compute, 0, bind_group, 0, no_offsets)
            dispatch(compute, x, y, z)
        lib.wgpuComputePassEncoderEnd(compute)

    def encode_copy(self, encoder: Handle, source: Handle, start: int, target: Handle, offset: int, size: int) -> None:
        self.library.lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, source, start, target, offset, size)

    def create_queries(self, count: int) -> Handle:
        """Releasing a query set destroys it, so it must live as long as the commands that write to it."""
        ffi, lib = self.library.ffi, self.library.lib
        descriptor = ffi.new("WGPUQuerySetDescriptor *", {"type": lib.WGPUQueryType_Timestamp, "count": count})
        return self._own(lib.wgpuDeviceCreateQuerySet(self._device, descriptor), lib.wgpuQuerySetRelease)

    def encode_resolve(self, encoder: Handle, queries: Handle, count: int, target: Handle) -> None:
        self.library.lib.wgpuCommandEncoderResolveQuerySet(encoder, queries, 0, count, target, 0)

    def submit(self, encoder: Handle) -> None:
        ffi, lib = self.library.ffi, self.library.lib
        # Finished only now: wgpu never frees a command buffer that is dropped unsubmitted, nor what it refers to.
        commands = self._own(lib.wgpuCommandEncoderFinish(encoder, ffi.NULL), lib.wgpuCommandBufferRelease)
        lib.wgpuQueueSubmit(self._queue, 1, [commands])

    def start_mapping(self, staging: Handle, size: int, writes: bool = False) -> None:
        """From here until `unmap`, submitting work that uses `staging` would abort the process."""
        self._map_info.userdata1 = self.library.ffi.cast("char *", self._map_info.userdata1) + 1
        self._mapped.clear()
        self.library.lib.wgpuBufferMapAsync(staging, _MAP_WRITE if writes else _MAP_READ, 0, size, self._map_info[0])

    def wait_for_mapping(self) -> None:
        """It polls, because on macOS a blocking wait may never return. Stop then acts at once, too."""
        began = nudged = time.perf_counter()
        while True:
            self.library.poll(self._device)
            self._check()
            if self._mapped:
                return
            now = time.perf_counter()
            if now - began > _SPIN_SECONDS * self._spins:
                time.sleep(min((now - began) / 200, _LONGEST_SLEEP_SECONDS))
            if now - nudged > _NUDGE_SECONDS:  # Metal never counts a failed submit as done, until a later one is
                self.submit(self.encoder())
                nudged = now

    def mapped_bytes(self, staging: Handle, size: int, writes: bool = False) -> np.ndarray:
        """After `wait_for_mapping`. The array is valid until `unmap`."""
        ffi, lib = self.library.ffi, self.library.lib
        if self._mapped[-1:] != [lib.WGPUMapAsyncStatus_Success]:
            self.is_lost = True
            raise DeviceLost(f"The WebGPU device did not give its results back (map status {self._mapped}).")
        address = (lib.wgpuBufferGetMappedRange if writes else lib.wgpuBufferGetConstMappedRange)(staging, 0, size)
        return np.frombuffer(ffi.buffer(address, size), np.uint8)

    def unmap(self, staging: Handle) -> None:
        self.library.lib.wgpuBufferUnmap(staging)
