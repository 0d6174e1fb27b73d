"""The first argument of every WebGPU kernel: where it gets outputs and leaves dispatches."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from ortwgpu.api.records import Adapter, MatrixUnit
from ortwgpu.providers.webgpu.kernel.dispatch import Bind, Dispatch, Uniforms, make_accessor
from ortwgpu.providers.webgpu.kernel.sizes import whole
from ortwgpu.providers.webgpu.kernel.tensor import Room, Shape, Storage, Tensor, derived
from ortwgpu.providers.webgpu.options import BINDING_ALIGNMENT, TYPE_FEATURES, WebGpuOptions
from ortwgpu.support.limits import MAX_TENSOR_ELEMENTS

Bindings = Mapping[str, Tensor | Bind]
Candidate = TypeVar("Candidate")

_SEVERAL = (tuple, list)
MOST_ITERATIONS = 60_000
"""Loop turns that one invocation may take in all. Mesa 22 silently ends its loops after 65,535."""

CANNOT_APPEND = "the cache cannot grow in place"
"""A `fault` that is no error: the run is done again, and `longer` then always gives new tensors."""
DAWN_WOULD_HELP = (
    'If this GPU has tensor cores, the device "dawn" runs float16 products and attention on them, up to three times '
    'as fast: `pip install "ortwgpu[dawn]"`'
)


class Chooser(Protocol):
    def choose(
        self,
        context: KernelContext,
        operator: str,
        problem: str,
        candidates: Callable[[], Sequence[Candidate]],
        build: Callable[[KernelContext, Candidate], Tensor],
    ) -> Candidate | None:
        """The tuned choice for this problem, if there is one. The first candidate is the default."""


@dataclass(frozen=True, eq=False)
class Target:
    """All that a kernel's choices may depend on, apart from its inputs."""

    adapter: Adapter
    options: WebGpuOptions
    deterministic: bool = False

    @functools.cached_property
    def is_software(self) -> bool:
        return self.adapter.is_software

    @functools.cached_property
    def segment_bytes(self) -> int:
        return self.adapter.limits["maxStorageBufferBindingSize"] // BINDING_ALIGNMENT * BINDING_ALIGNMENT

    @functools.cached_property
    def binding_slots(self) -> int:
        return self.adapter.limits["maxStorageBuffersPerShaderStage"]

    @functools.cached_property
    def lacks(self) -> tuple[str, ...]:
        return tuple(feature for feature in TYPE_FEATURES if feature not in self.adapter.features)

    @property
    def matrix_unit(self) -> MatrixUnit | None:
        """The tensor cores that kernels may use."""
        return self.adapter.matrix_unit if self.options.kernels == "tuned" else None

    @property
    def without_tensor_cores(self) -> str:
        """The end of the reason of a kernel that tensor cores would take over. Empty where Dawn would not help."""
        is_wgpu = not self.adapter.library and self.adapter.backend in ("Vulkan", "Metal", "D3D12")
        may_help = (
            is_wgpu and not self.is_software and (self.options.kernels, self.options.limits) == ("tuned", "adapter")
        )
        return f". {DAWN_WOULD_HELP}" * may_help

    @functools.cached_property
    def has_byte_products(self) -> bool:
        """Whether `dot4I8Packed` is one instruction. WebGPU does not tell; on Apple's GPUs it is about ten."""
        return "apple" not in f"{self.adapter.vendor} {self.adapter.name}".lower()

    @property
    def workgroup_bytes(self) -> int:
        return self.adapter.limits["maxComputeWorkgroupStorageSize"]


class KernelContext:
    def __init__(self, target: Target, tuner: Chooser | None = None, may_append: bool = True) -> None:
        self.target, self.tuner, self._may_append = target, tuner, may_append
        self.dispatches: list[Dispatch] = []

    def empty(self, shape: Sequence[int], dtype: Any) -> Tensor:
        """A new tensor. It holds leftovers until a dispatch writes it."""
        shape, dtype = tuple(map(whole, shape)), np.dtype(dtype)
        size = math.prod(shape)
        if size > MAX_TENSOR_ELEMENTS or any(each < 0 for each in shape):
            raise ValueError(f"a tensor cannot have shape {list(shape)}; the limit is {MAX_TENSOR_ELEMENTS:,} elements")
        return Tensor(Storage.holding(size, dtype), dtype, shape)

    def longer(self, past: Tensor, axis: int, length: int) -> Tensor:
        """A tensor like `past`, with this length along one axis, for a cache to grow into. It may be strided.

        If it has the storage of `past`, it starts with those elements already; otherwise it holds leftovers. Unless
        `past.storage.may_overwrite`, they must stay as they are, since the caller may still hold the shorter view.
        """
        if past.storage.may_overwrite and past.shape[axis] == length:
            return past
        before, after, room = past.shape[:axis], past.shape[axis + 1 :], past.room
        if not (past.storage.is_kept and self._may_append):
            return self.empty((*before, length, *after), past.dtype)
        if room and room.axis == axis and past.shape[axis] <= length <= room.capacity:
            result, capacity = past.view((*before, length, *after), past.strides), room.capacity
        else:  # the caller feeds results back, so more will come
            capacity = _capacity_for(length, math.prod(before + after) * past.dtype.itemsize)
            result = self.empty((*before, capacity, *after), past.dtype).slice(axis, 0, length)
        result.storage.room = Room(axis, capacity, result.shape, result.strides)
        return result

    def scalar(self, value: Any, dtype: Any) -> Tensor:
        """A constant that travels as a uniform."""
        return Tensor.constant(np.array(value, dtype))

    def dispatch(
        self,
        template: str,
        *,
        reads: Bindings | None = None,
        writes: Bindings | None = None,
        updates: Bindings | None = None,
        atomics: Bindings | None = None,
        threads: int | None = None,
        groups: int | None = None,
        workgroup_size: int = 256,
        uniforms: Mapping[str, Any] | None = None,
        constants: Mapping[str, Any] | None = None,
        name: str | None = None,
        **details: Any,
    ) -> None:
        """Run a WGSL template: the name of a file in `ops/`, or its text.

        With `threads`, the template defines `fn run(i: u32)`, which is called for each i below that number. With
        `groups`, it defines `fn run(group: u32, thread: u32)`. It reaches tensors through `get_x(i)` for `reads`,
        `set_x(i, value)` for `writes`, both for `updates`, and `add_x(i, value)` for `atomics`.
        `uniforms` may differ on every run: ints are u32 (negative ones wrap), floats are f32, and a tuple `a` is
        `u.a0`, `u.a1`, ... `constants` are the template's variables; each set of them is another shader.
        `details` are further fields of `Dispatch`.
        """
        if (threads is None) == (groups is None):
            raise ValueError("a dispatch needs either `threads` or `groups`")
        count = whole(groups if threads is None else threads)
        if count == 0:
            return
        numbers: Uniforms = {"count": count}
        if details.get("fault") is not None:
            numbers["fault"] = 0  # each node on a tape gets a number of its own, in this second place
        for key, value in (uniforms or {}).items():
            if isinstance(value, _SEVERAL):
                for index, each in enumerate(value):
                    numbers[f"{key}{index}"] = each
            else:
                numbers[key] = value
        accessors, storages, segment_bytes, nbytes = [], [], self.target.segment_bytes, 0
        for access, bindings in (("read", reads), ("write", writes), ("update", updates), ("atomic", atomics)):
            for key, each in (bindings or {}).items():
                bind = each if isinstance(each, Bind) else Bind(each)
                if not isinstance(bind.tensor, Tensor):
                    raise TypeError(f"{key} is bound to {type(bind.tensor).__name__}, not to a device tensor")
                accessors.append(make_accessor(key, access, bind, segment_bytes, numbers))
                storages.append(None if accessors[-1].mode in ("uniform", "empty") else bind.tensor.storage)
                nbytes += min(bind.tensor.size * bind.tensor.dtype.itemsize, bind.tensor.storage.nbytes)
        details.setdefault("nbytes", nbytes)
        if self.target.options.enable_robustness:
            details["trusted"] = False
        self.dispatches.append(
            Dispatch(
                name or (template.removesuffix(".wgsl") if template.endswith(".wgsl") else "custom"),
                template,
                constants or {},
                tuple(accessors),
                storages,
                numbers,
                workgroup_size,
                groups=count if threads is None else -(-count // workgroup_size),
                per_element=threads is not None,
                lacks=self.target.lacks,
                **details,
            )
        )

    def copy(self, source: Tensor, target: Tensor, reason: str = "moves data") -> None:
        """`source` is broadcast to `target`, which may be any view."""
        width = 4 if target.size % 4 == 0 else 1
        self.dispatch(
            "copy.wgsl",
            reads={"x": Bind(source.broadcast_to(target.shape), width)},
            writes={"y": Bind(target, width)},
            threads=target.size // width,
            reason=reason,
        )

    def full(self, shape: Sequence[int], value: Any, dtype: Any) -> Tensor:
        tensor = self.empty(shape, dtype)
        self.copy(self.scalar(value, dtype), tensor, "fills a tensor")
        return tensor

    def contiguous(self, tensor: Tensor) -> Tensor:
        if tensor.is_contiguous:
            return tensor
        if tensor.is_constant and 0 not in tensor.strides:
            return derived(np.ascontiguousarray, tensor.shape, tensor.dtype, tensor)
        packed = self.empty(tensor.shape, tensor.dtype)
        self.copy(tensor, packed, "puts a strided view into row-major order")
        return packed

    def reshape(self, tensor: Tensor, shape: Shape) -> Tensor:
        return tensor.reshaped(shape) or self.contiguous(tensor).view(shape)


def _capacity_for(length: int, bytes_each: int) -> int:
    """At most a quarter more, or 32 KiB. In multiples of four, so that vec4s stay aligned."""
    step = max(1 << max(length.bit_length() - 3, 2), min(2**15 // max(bytes_each, 1), 64) // 4 * 4)
    return (length // step + 1) * step
