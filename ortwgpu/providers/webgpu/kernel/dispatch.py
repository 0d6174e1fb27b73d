"""What a kernel produces: plain values that say which program to run on what."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from ortwgpu.providers.webgpu.kernel.sizes import remembered
from ortwgpu.providers.webgpu.kernel.tensor import Shape, Storage, Tensor, collapse
from ortwgpu.providers.webgpu.kernel.types import DEVICE_TYPES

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


class Dispatch(NamedTuple):
    name: str
    template: str
    """The name of a `.wgsl` file in `ops/`, or the text of a template."""
    constants: Mapping[str, Any]
    accessors: tuple[Accessor, ...]
    storages: Sequence[Storage | None]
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
    """Whether the shader may run without bounds checks. Its kernel must have checked the shape of every operand."""
    choice: Mapping[str, Any] = MappingProxyType({})
    """Further fields of this dispatch's `KernelChoice`."""
    lacks: tuple[str, ...] = ()
    """The `TYPE_FEATURES` that its shader must do without."""

    @property
    def own_text(self) -> str | None:
        """The template, if it is given as text and not as the name of a file."""
        return None if self.template.endswith(".wgsl") else self.template


def make_accessor(name: str, access: str, bind: Bind, segment_bytes: int, uniforms: Uniforms) -> Accessor:
    """Choose how the tensor is reached, and add the numbers that the accessor needs to `uniforms`."""
    tensor, width, raw = bind
    storage = tensor.storage
    if storage.nbytes == tensor.dtype.itemsize and tensor.is_known and tensor.size and not (raw and width > 1):
        uniforms[f"{name}_low"], uniforms[f"{name}_high"] = _bits(storage.constant.elements().item(), tensor)  # type: ignore[union-attr]
        return Accessor(name, access, DEVICE_TYPES[tensor.dtype].name, width, "uniform")
    view = tensor.dtype, tensor.shape, tensor.strides, tensor.offset
    accessor, numbers = _bound(name, access, width, raw, *view, storage.nbytes, storage.is_packed, segment_bytes)
    uniforms.update(numbers)
    return accessor


@remembered  # layers repeat, and weights stay the same from run to run
def _bound(
    name: str,
    access: str,
    width: int,
    raw: bool,
    dtype: np.dtype,
    shape: Shape,
    strides: Shape,
    offset: int,
    nbytes: int,
    is_packed: bool,
    segment_bytes: int,
) -> tuple[Accessor, Uniforms]:
    size, type_name = math.prod(shape), DEVICE_TYPES[dtype].name
    if size == 0:
        return Accessor(name, access, type_name, width, "empty"), {}
    shape, strides = ((), ()) if raw else collapse(shape, strides)
    mode = "scalar"
    if width > 1:
        is_aligned = offset % 4 == 0 and not is_packed
        if size % 4 or (raw and not is_aligned):
            raise ValueError(f"{name} is bound as vec4s, but does not consist of whole, aligned vec4s")
        mode = "vector" if raw else _vector_mode(shape, strides, is_aligned)
    if mode in ("vector", "splat") and not raw:
        shape = (*shape[:-1], shape[-1] // 4)
    if mode == "vector":
        offset, strides = offset // 4, (*(step // 4 for step in strides[:-1]), 1)
    rank = 0 if raw or strides == (1,) else len(shape)
    numbers: Uniforms = {f"{name}_offset": offset}
    for axis in range(rank):
        numbers[f"{name}_size{axis}"], numbers[f"{name}_stride{axis}"] = shape[axis], strides[axis]
    segments = (math.ceil(nbytes / segment_bytes), segment_bytes) if nbytes > segment_bytes else (1, 0)
    return Accessor(name, access, type_name, width, mode, rank, is_packed, *segments), numbers


def _vector_mode(shape: Shape, strides: Shape, is_aligned: bool) -> str:
    if shape[-1] % 4:
        return "gather"
    if strides[-1] == 0:
        return "splat"
    return "vector" if strides[-1] == 1 and is_aligned and not any(step % 4 for step in strides[:-1]) else "gather"


def _bits(value: Any, tensor: Tensor) -> tuple[int, int]:
    if tensor.dtype.kind == "f":
        return struct.unpack("I", struct.pack("f", value))[0], 0
    return int(value) % 2**32, int(value) % 2**64 >> 32
