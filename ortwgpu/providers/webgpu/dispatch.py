"""What a kernel produces: plain values that say which program to run on what."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ortwgpu.providers.webgpu.tensor import Storage, Tensor, collapse
from ortwgpu.providers.webgpu.types import DEVICE_TYPES

Uniforms = dict[str, int | float]


class Bind(NamedTuple):
    """How a shader sees a tensor. A bare tensor means `Bind(tensor)`.

    `get_x(i)` and `set_x(i, value)` take the position in the tensor's own row-major order, whatever its strides.
    """

    tensor: Tensor
    width: int = 1
    """With 4, positions count vec4s; the size must be a multiple of four."""
    raw: bool = False
    """Positions are in the storage, counted from the view's first element: the shader applies the strides itself."""


class Accessor(NamedTuple):
    """Everything about one binding that changes the shader's text."""

    name: str
    access: str
    """One of "read", "write", "update" (both) and "atomic"."""
    dtype: str
    width: int
    mode: str
    """"scalar" or "vector" storage; "splat" repeats one scalar as a vec4; "gather" makes one from four scalars;
    "uniform" is a single constant and "empty" has no elements, and neither takes a binding."""
    rank: int = 0
    """Axes whose strides the accessor applies; 0 when positions need no mapping."""
    is_packed: bool = False
    segments: int = 1
    segment_bytes: int = 0


@dataclass
class Dispatch:
    name: str
    template: str
    """The name of a `.wgsl` file in `ops/`, or the text of a template."""
    constants: Mapping[str, Any]
    accessors: tuple[Accessor, ...]
    storages: list[Storage | None]
    """One for each accessor; None where it takes no binding."""
    uniforms: Uniforms
    workgroup_size: int
    groups: int
    per_element: bool
    """Whether the shader's `run` takes an element's position, not a workgroup and a thread in it."""
    reason: str = ""
    flops: int = 0
    nbytes: int = 0
    """The least that it must read and write: by default, each bound tensor once."""
    fault: str | None = None
    """What it means when the shader calls `report_fault()`."""
    cache_hint: str | None = None
    """If given, it stands for `constants` in the key."""
    trusted: bool = False
    choice: Mapping[str, Any] = field(default_factory=dict)
    """Further fields of this dispatch's `KernelChoice`."""


def make_accessor(name: str, access: str, bind: Bind, segment_bytes: int, uniforms: Uniforms) -> Accessor:
    """Choose how the tensor is reached, and add the numbers that the accessor needs to `uniforms`."""
    tensor, width, raw = bind
    dtype, storage = DEVICE_TYPES[tensor.dtype].name, tensor.storage
    if tensor.size == 0:
        return Accessor(name, access, dtype, width, "empty")
    if storage.load is not None and storage.nbytes == tensor.dtype.itemsize and not (raw and width > 1):
        uniforms[f"{name}_low"], uniforms[f"{name}_high"] = _bits(storage.load().item(), tensor)
        return Accessor(name, access, dtype, width, "uniform")
    shape, strides = ((), ()) if raw else collapse(tensor.shape, tensor.strides)
    offset, mode = tensor.offset, "scalar"
    if width > 1:
        if tensor.size % 4 or (raw and (offset % 4 or storage.is_packed)):
            raise ValueError(f"{name} is bound as vec4s, but does not consist of whole, aligned vec4s")
        mode = "vector" if raw else _vector_mode(tensor, shape, strides, access)
    if mode in ("vector", "splat") and not raw:
        shape = (*shape[:-1], shape[-1] // 4)
    if mode == "vector":
        offset, strides = offset // 4, (*(step // 4 for step in strides[:-1]), 1)
    rank = 0 if raw or strides == (1,) else len(shape)
    uniforms[f"{name}_offset"] = offset
    for axis in range(rank):
        uniforms[f"{name}_size{axis}"], uniforms[f"{name}_stride{axis}"] = shape[axis], strides[axis]
    if storage.nbytes <= segment_bytes:
        return Accessor(name, access, dtype, width, mode, rank, storage.is_packed)
    segments = -(-storage.nbytes // segment_bytes)
    return Accessor(name, access, dtype, width, mode, rank, storage.is_packed, segments, segment_bytes)


def _vector_mode(tensor: Tensor, shape: tuple[int, ...], strides: tuple[int, ...], access: str) -> str:
    if shape[-1] % 4 or access == "atomic":
        return "gather"
    if strides[-1] == 0:
        return "splat"
    aligned = tensor.offset % 4 == 0 and not any(step % 4 for step in strides[:-1])
    return "vector" if strides[-1] == 1 and aligned and not tensor.storage.is_packed else "gather"


def _bits(value: Any, tensor: Tensor) -> tuple[int, int]:
    if tensor.dtype.kind == "f":
        return struct.unpack("I", struct.pack("f", value))[0], 0
    return int(value) % 2**32, int(value) % 2**64 >> 32
