"""Opens the C library that the wgpu package ships, with only the part of its header that this package uses.

wgpu's own loader parses the whole header, which takes 0.3 s or more of every process's start.
"""

from __future__ import annotations

import ctypes
import importlib.util
import os
import re
from pathlib import Path
from typing import Any

import cffi

from ortwgpu.support.errors import EPFail

_PACKAGE = importlib.util.find_spec("wgpu")
assert _PACKAGE is not None and _PACKAGE.origin, "the wgpu package is not installed"
_RESOURCES = Path(_PACKAGE.origin).parent / "resources"
_USED = """
    wgpuAdapterGetInfo wgpuAdapterGetLimits wgpuAdapterHasFeature wgpuAdapterRequestDevice
    wgpuBindGroupLayoutRelease wgpuBindGroupRelease wgpuBufferGetConstMappedRange wgpuBufferGetMappedRange
    wgpuBufferMapAsync wgpuBufferRelease wgpuBufferUnmap wgpuCommandBufferRelease wgpuCommandEncoderBeginComputePass
    wgpuCommandEncoderCopyBufferToBuffer wgpuCommandEncoderFinish wgpuCommandEncoderRelease
    wgpuCommandEncoderResolveQuerySet wgpuComputePassEncoderDispatchWorkgroups wgpuComputePassEncoderEnd
    wgpuComputePassEncoderRelease wgpuComputePassEncoderSetBindGroup wgpuComputePassEncoderSetPipeline
    wgpuComputePipelineRelease wgpuCreateInstance wgpuDeviceCreateBindGroup wgpuDeviceCreateBindGroupLayout
    wgpuDeviceCreateBuffer wgpuDeviceCreateCommandEncoder wgpuDeviceCreateComputePipeline
    wgpuDeviceCreatePipelineLayout wgpuDeviceCreateQuerySet wgpuDeviceCreateShaderModule
    wgpuDeviceCreateShaderModuleTrusted wgpuDeviceDestroy wgpuDeviceGetQueue wgpuDevicePoll
    wgpuInstanceEnumerateAdapters wgpuPipelineLayoutRelease wgpuQuerySetRelease wgpuQueueGetTimestampPeriod
    wgpuQueueSubmit wgpuQueueWriteBuffer wgpuShaderModuleRelease WGPUInstanceExtras WGPUNativeFeature
    WGPUNativeSType WGPUShaderSourceWGSL
"""
_DECLARATION = re.compile(r"^(?!static)\w[^;{]*(?:\{.*?^\}\s*(?:WGPU\w+\s*)?)?;", re.MULTILINE | re.DOTALL)
_DECLARED_NAME = re.compile(r"\(\*(\w+)\)\(|(\w+)\(|(\w+)\s*;$")


def _declarations() -> str:
    """Those that are used and those that they refer to, in the header's order."""
    everything = _DECLARATION.findall((_RESOURCES / "combined_header.h").read_text(encoding="utf-8"))
    by_name: dict[str, list[str]] = {}
    for declaration in everything:
        match = _DECLARED_NAME.search(declaration.rpartition("}")[2])
        by_name.setdefault(match[match.lastindex or 0] if match else "", []).append(declaration)
    needed, unread = set(), _USED.split()
    while unread:
        for declaration in by_name.pop(unread.pop(), ()):
            needed.add(declaration)
            unread += re.findall(r"WGPU\w+", declaration)
    return "\n".join(declaration for declaration in everything if declaration in needed)


def _open_library() -> Any:
    path = os.environ.get("WGPU_LIB_PATH") or next(_RESOURCES.glob("*wgpu_native-release.*"), _RESOURCES)
    try:
        # cffi would unload it as Python exits, before the last handles are released. ctypes never does.
        opened = ffi.dlopen(str(path))
        ctypes.CDLL(str(path))
        return opened
    except OSError as error:
        raise EPFail(
            f"wgpu's library does not load: {error}. Run `pip install --force-reinstall wgpu`. On Windows, it also "
            "needs Microsoft's Visual C++ Redistributable."
        ) from error


ffi = cffi.FFI()
ffi.cdef(_declarations())
lib = _open_library()
