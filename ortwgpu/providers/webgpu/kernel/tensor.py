"""Device tensors as kernels see them: a shape and strides over a storage.

Transposing, slicing and broadcasting make views and move no data. Nothing here touches the device: a storage gets
its buffer when a dispatch first uses it.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ortwgpu.providers.webgpu.kernel.types import DEVICE_TYPES, UINT32

Shape = tuple[int, ...]
_serials = itertools.count()


class Storage:
    __slots__ = (
        "__weakref__",
        "buffer",
        "derived",
        "is_lasting",
        "is_packed",
        "load",
        "may_overwrite",
        "nbytes",
        "serial",
        "was_read",
    )

    def __init__(
        self, size: int, dtype: np.dtype, *, from_host: bool = False, load: Callable[[], np.ndarray] | None = None
    ) -> None:
        if dtype not in DEVICE_TYPES:
            raise ValueError(f"WebGPU cannot hold {dtype} tensors")
        stored_bytes = DEVICE_TYPES[dtype].stored_bytes
        self.is_packed = from_host and dtype.itemsize < stored_bytes
        """Small integers come from the host as they are, several to a word. Such a storage is only read."""
        self.nbytes = size * (dtype.itemsize if self.is_packed else stored_bytes)
        self.load = load
        """For a constant, gives its elements. It is called again if the device is lost."""
        self.is_lasting = load is not None
        """Whether it outlives the run. If not, its buffer is pooled, and reused once no tensor refers to it."""
        self.may_overwrite = False
        """Whether the caller bound this input as an output too, so that a kernel may write into it."""
        self.derived: dict[Hashable, Tensor] | None = None
        self.buffer: Any = None
        self.serial = next(_serials)
        self.was_read = False
        """Whether a kernel has looked at this constant's elements on the host."""

    @classmethod
    def of_bytes(cls, nbytes: int) -> Storage:
        storage = cls(0, UINT32)
        storage.nbytes = nbytes
        return storage


@functools.lru_cache(maxsize=4096)
def contiguous_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@functools.lru_cache(maxsize=4096)
def collapse(shape: Shape, *strides: Shape) -> tuple[Shape, ...]:
    """The same walk over the same elements with as few axes as can be, but one at least: shape, then strides."""
    axes: list[tuple[int, ...]] = []
    for size, *steps in zip(shape, *strides):
        if size == 1:
            continue
        if axes and all(outer == step * size for outer, step in zip(axes[-1][1:], steps)):
            axes[-1] = (axes[-1][0] * size, *steps)
        else:
            axes.append((size, *steps))
    return tuple(zip(*axes)) if axes else ((1,), *((1,) for _ in strides))


class Tensor:
    __slots__ = ("dtype", "offset", "shape", "size", "storage", "strides")

    def __init__(
        self, storage: Storage, dtype: np.dtype, shape: Shape, strides: Shape | None = None, offset: int = 0
    ) -> None:
        self.storage, self.dtype, self.shape, self.offset = storage, dtype, shape, offset
        self.strides = contiguous_strides(shape) if strides is None else strides
        self.size = math.prod(shape)

    @classmethod
    def lazy_constant(cls, shape: Shape, dtype: np.dtype, load: Callable[[], np.ndarray]) -> Tensor:
        """Uploaded when a dispatch first reads it, and never if only a derived form of it is read."""
        return cls(Storage(math.prod(shape), dtype, from_host=True, load=load), dtype, shape)

    @classmethod
    def constant(cls, array: np.ndarray) -> Tensor:
        return cls.lazy_constant(array.shape, array.dtype, lambda: array)

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)})"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.storage.load is not None

    @property
    def is_contiguous(self) -> bool:
        return self.size == 0 or collapse(self.shape, self.strides)[1] == (1,)

    def loader(self) -> Callable[[], np.ndarray]:
        """For a constant: a function that gives this view's elements, and does not keep the storage alive."""
        load, shape, strides, offset = self.storage.load, self.shape, self.strides, self.offset
        assert load is not None, "only constants are known on the host"
        self.storage.was_read = True

        def view() -> np.ndarray:
            flat = load().reshape(-1)[offset:]
            return np.lib.stride_tricks.as_strided(
                flat, shape, [step * flat.strides[0] for step in strides], writeable=False
            )

        return view

    def view(self, shape: Shape, strides: Shape | None = None, shift: int = 0) -> Tensor:
        return Tensor(self.storage, self.dtype, shape, strides, self.offset + shift)

    def permute(self, axes: Sequence[int]) -> Tensor:
        return self.view(tuple([self.shape[axis] for axis in axes]), tuple([self.strides[axis] for axis in axes]))

    def move_axis(self, source: int, target: int) -> Tensor:
        axes = list(range(self.ndim))
        axes.insert(target % self.ndim, axes.pop(source))
        return self.permute(axes)

    def slice(self, axis: int, start: int, count: int, step: int = 1) -> Tensor:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        return self.view(tuple(shape), tuple(strides), start * self.strides[axis] if count else 0)

    def broadcast_to(self, shape: Shape) -> Tensor:
        if shape == self.shape:
            return self
        extra = len(shape) - self.ndim
        if extra < 0 or any(old not in (1, new) for old, new in zip(self.shape, shape[extra:])):
            raise ValueError(f"shape {list(self.shape)} cannot be broadcast to {list(shape)}")
        return self.view(
            shape, (0,) * extra + tuple([0 if old == 1 else step for old, step in zip(self.shape, self.strides)])
        )

    def reshaped(self, shape: Shape) -> Tensor | None:
        """A view with this shape, or None if that needs a copy."""
        strides = _reshaped_strides(self.shape, self.strides, shape)
        return None if strides is None else self.view(shape, strides)

    def has_vectors(self, axis: int = -1) -> bool:
        """Whether the elements along an axis can be read as aligned vec4s."""
        return self.offset % 4 == 0 and not self.storage.is_packed and _has_vectors(self.shape, self.strides, axis)


def derived(
    make: Callable[..., np.ndarray], shape: Shape, dtype: Any, *sources: Tensor | None, **settings: Hashable
) -> Tensor:
    """Another form of some constants: `make(*their arrays, **settings)`, worked out once, when it is first uploaded.

    `make` is no closure, since equal layers share one plan and each applies it to its own weights.
    """
    owner = next(source for source in sources if source).storage
    owner.derived = owner.derived or {}
    key = make, *settings.items(), *(s and (s.storage.serial, s.shape, s.strides, s.offset) for s in sources)
    loaders = [source and source.loader() for source in sources]
    if key not in owner.derived:
        owner.derived[key] = Tensor.lazy_constant(
            shape, np.dtype(dtype), lambda: make(*(load and load() for load in loaders), **settings)
        )
    return owner.derived[key]


@functools.lru_cache(maxsize=4096)
def _has_vectors(shape: Shape, strides: Shape, axis: int) -> bool:
    others = (step for each, step in enumerate(strides) if each != axis % len(shape) and shape[each] > 1)
    return strides[axis] == 1 and shape[axis] % 4 == 0 and not any(step % 4 for step in others)


@functools.lru_cache(maxsize=4096)
def _reshaped_strides(old: Shape, old_strides: Shape, new: Shape) -> Shape | None:
    if math.prod(new) != math.prod(old):
        raise ValueError(f"cannot reshape {list(old)} into {list(new)}")
    if 0 in new:
        return contiguous_strides(new)
    # Each new axis must lie within one run of evenly spaced elements.
    runs = list(zip(*collapse(old, old_strides)))
    left, step, strides = 1, 1, []
    for size in reversed(new):
        if left == 1 and runs:
            left, step = runs.pop()
        if left % size:
            return None
        strides.append(step)
        left, step = left // size, step * size
    return tuple(reversed(strides))


@functools.lru_cache(maxsize=4096)
def broadcast_shapes(*shapes: Shape) -> Shape:
    if all(shape == shapes[0] or not shape for shape in shapes):
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"shapes {' and '.join(str(list(shape)) for shape in shapes)} cannot be broadcast together"
        ) from None


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % rank
