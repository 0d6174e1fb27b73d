"""The WebGPU provider's options, in ONNX Runtime's spelling."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ortwgpu.api.options import parse_flag
from ortwgpu.api.records import MATRIX_FEATURE, Adapter
from ortwgpu.support.errors import InvalidArgument, did_you_mean

BROWSER_LIMITS = {
    "maxBufferSize": 256 * 2**20,
    "maxStorageBufferBindingSize": 128 * 2**20,
    "maxStorageBuffersPerShaderStage": 8,
    "maxComputeWorkgroupStorageSize": 16384,
    "maxComputeInvocationsPerWorkgroup": 256,
    "maxComputeWorkgroupSizeX": 256,
    "maxComputeWorkgroupSizeY": 256,
    "maxComputeWorkgroupSizeZ": 64,
    "maxComputeWorkgroupsPerDimension": 65535,
}
"""WebGPU's default limits: what a web page gets unless it asks for more."""

F16_FEATURE, INT64_FEATURE = TYPE_FEATURES = "shader-f16", "shader-int64"
BINDING_ALIGNMENT = 256
_WITHOUT_EFFECT = (
    "dawnBackendType",
    "dawnProcTable",
    "defaultBufferCacheMode",
    "deviceId",
    "enableInt64",
    "enablePIXCapture",
    "enableUMAWeightLoading",
    "kvCacheQuantizationBits",
    "maxNumPendingDispatches",
    "preserveDevice",
    "queryResolveBufferCacheMode",
    "sessionBufferPoolGenerations",
    "uniformBufferCacheMode",
    "webgpuDevice",
    "webgpuInstance",
    "weightLoadAcceleration",
)

Parser = Callable[[str, Any], Any]


def _one_of(*choices: str) -> Parser:
    def parse(name: str, value: Any) -> str:
        for choice in choices:
            if str(value).strip().casefold() == choice.casefold():
                return choice
        raise InvalidArgument(
            f"{name} is {value!r}; it must be one of {', '.join(choices)}. {did_you_mean(value, choices)}"
        )

    return parse


def _count(smallest: int) -> Parser:
    def parse(name: str, value: Any) -> int:
        text = str(value).strip().removesuffix(".0")
        if not (text.isascii() and text.isdigit()) or 0 < int(text) < smallest:
            raise InvalidArgument(f"{name} is {value!r}; it must be a whole number: 0, or at least {smallest}.")
        return int(text)

    return parse


def _node_names(name: str, value: Any) -> tuple[str, ...]:
    if not isinstance(value, Iterable):
        raise InvalidArgument(f"{name} is {value!r}; it must be node names, one a line or in a list.")
    lines = value.splitlines() if isinstance(value, str) else map(str, value)
    return tuple(line for line in lines if line.strip())


def _path(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise InvalidArgument(f"{name} is {value!r}; it must be a path.")
    return os.fspath(value)


def _option(spelling: str, parse: Parser, default: Any) -> Any:
    return dataclasses.field(default=default, metadata={"spelling": spelling, "parse": parse})


@dataclass(frozen=True)
class WebGpuOptions:
    force_cpu_node_names: tuple[str, ...] = _option("forceCpuNodeNames", _node_names, ())
    preferred_layout: str = _option("preferredLayout", _one_of("NHWC", "NCHW"), "NHWC")
    enable_graph_capture: bool = _option("enableGraphCapture", parse_flag, True)
    validation_mode: str = _option("validationMode", _one_of("disabled", "wgpuOnly", "basic", "full"), "basic")
    buffer_cache_mode: str = _option(
        "storageBufferCacheMode", _one_of("disabled", "lazyRelease", "simple", "bucket"), "bucket"
    )
    max_binding_size: int = _option("maxStorageBufferBindingSize", _count(BINDING_ALIGNMENT), 0)
    max_storage_buffers: int = _option("maxStorageBuffersPerShaderStage", _count(4), 0)
    power_preference: str = _option("powerPreference", _one_of("high-performance", "low-power"), "high-performance")
    adapter_index: int | None = _option("adapterIndex", _count(1), None)
    device: str = _option("device", _one_of("auto", "native", "dawn", "plain", "browser"), "auto")
    split_k: str = _option("splitK", _one_of("auto", "off", "atomic", "ordered"), "auto")
    split_k_slices: int = _option("splitKSlices", _count(2), 0)
    enable_tuning: bool = _option("enableTuning", parse_flag, False)
    sums_in_float32: bool = _option("enableMatmulFp32Accumulation", parse_flag, True)
    enable_robustness: bool = _option("enableRobustness", parse_flag, False)
    long_rotary_offset: int = _option("multiRotaryCacheConcatOffset", _count(1), 0)
    kernels: str = _option("kernels", _one_of("tuned", "plain"), "tuned")
    limits: str = _option("limits", _one_of("adapter", "browser"), "adapter")
    shader_dump_file: str = _option("shaderDumpFile", _path, "")
    without_effect: tuple[str, ...] = ()
    """ONNX Runtime's other options that were given."""

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> WebGpuOptions:
        fields = {field.metadata["spelling"]: field for field in dataclasses.fields(cls) if field.metadata}
        for name in given:
            if name not in fields and name not in _WITHOUT_EFFECT:
                raise InvalidArgument(
                    f"WebGPU has no option {name!r}. {did_you_mean(name, [*fields, *_WITHOUT_EFFECT])}"
                )
        values = {
            field.name: field.metadata["parse"](name, given[name]) for name, field in fields.items() if name in given
        }
        return cls(**values, without_effect=tuple(name for name in given if name not in fields))

    def as_text(self) -> dict[str, str]:
        """As `parse` takes them."""
        values = {
            field.metadata["spelling"]: getattr(self, field.name)
            for field in dataclasses.fields(self)
            if field.metadata
        }
        return {
            name: "\n".join(value)
            if isinstance(value, tuple)
            else str(int(value) if isinstance(value, bool) else value)
            for name, value in values.items()
            if value is not None
        }

    def restrict(self, adapter: Adapter) -> Adapter:
        """The adapter with the limits and features that a session with these options keeps to."""
        caps = dict(BROWSER_LIMITS) if self.limits == "browser" else {}
        asked = {
            "maxStorageBufferBindingSize": self.max_binding_size,
            "maxStorageBuffersPerShaderStage": self.max_storage_buffers,
        }
        caps |= {name: min(value, caps.get(name, value)) for name, value in asked.items() if value}
        limits = {name: min(value, caps.get(name, value)) for name, value in adapter.limits.items()}
        if self.limits != "browser":
            return dataclasses.replace(adapter, limits=limits)
        features = adapter.features - {*TYPE_FEATURES, MATRIX_FEATURE}
        return dataclasses.replace(adapter, limits=limits, features=features, matrix_unit=None)
