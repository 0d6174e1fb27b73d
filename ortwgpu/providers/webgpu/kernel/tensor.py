"""Device tensors as kernels see them: a shape and strides over a storage.

Transposing, slicing and broadcasting make views and move no data. Nothing here touches the device: while a kernel
plans, its storages only stand for buffers.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ortwgpu.providers.webgpu.kernel.constants import SMALL_BYTES, Constant, Derived, Large, Small, View, leaves
from ortwgpu.providers.webgpu.kernel.sizes import NoGeneralPlan, Size, remembered
from ortwgpu.providers.webgpu.kernel.types import DEVICE_TYPES, UINT32
from ortwgpu.support.stored import StoredArray, Weight

Shape = tuple[int, ...]


class Room(NamedTuple):
    """The spare capacity of a cache. Only its longest view may grow into it."""

    axis: int
    capacity: int
    shape: Shape
    strides: Shape


class Storage:
    # Most storages keep these defaults, and many are made for each run.
    buffer: Any = None
    """None in a plan."""
    is_kept = False
    """Whether the caller holds it between runs."""
    is_new = True
    """Whether its contents have not been handed to the caller yet."""
    may_overwrite = False
    """Whether the caller bound this input as an output too, so that a kernel may write into it."""
    room: Room | None = None

    def __init__(self, nbytes: int, is_packed: bool = False, constant: Constant | None = None) -> None:
        self.nbytes, self.constant = nbytes, constant
        self.is_packed = is_packed
        """Small integers come from the host as they are, several to a word. Such a storage is only read."""

    @classmethod
    def holding(cls, size: int, dtype: np.dtype, from_host: bool = False, constant: Constant | None = None) -> Storage:
        device_type = DEVICE_TYPES.get(dtype)
        if device_type is None:
            raise ValueError(f"WebGPU cannot hold {dtype} tensors")
        is_packed = from_host and dtype.itemsize < device_type.stored_bytes
        return cls(size * (dtype.itemsize if is_packed else device_type.stored_bytes), is_packed, constant)


@remembered
def contiguous_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@remembered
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
    def of_constant(cls, constant: Constant, shape: Shape, dtype: np.dtype) -> Tensor:
        """Uploaded when a dispatch first reads it, and never if only a derived form of it is read."""
        return cls(Storage.holding(math.prod(shape), dtype, True, constant), dtype, shape)

    @classmethod
    def constant(cls, array: Weight, is_weight: bool = False) -> Tensor:
        if isinstance(array, StoredArray):
            return cls.of_constant(Large(array.__array__, is_weight, array.data), array.shape, array.dtype)
        if array.dtype == object and any(type(each) is Size for each in array.flat):
            raise NoGeneralPlan("a size becomes a constant")
        is_small = array.nbytes <= SMALL_BYTES
        constant = Small(array.dtype, array.tobytes()) if is_small else Large(lambda: array, is_weight)
        return cls.of_constant(constant, array.shape, array.dtype)

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)})"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.storage.constant is not None

    @property
    def is_known(self) -> bool:
        """Whether it is a constant so small that a kernel may look at its `elements`."""
        return type(self.storage.constant) is Small

    @property
    def room(self) -> Room | None:
        room = self.storage.room
        return room if room and (room.shape, room.strides, 0) == (self.shape, self.strides, self.offset) else None

    @property
    def is_contiguous(self) -> bool:
        return self.size == 0 or collapse(self.shape, self.strides)[1] == (1,)

    def elements(self) -> np.ndarray:
        return _view_of(self).elements()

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
        if count < 0 or (count and not (0 <= start < shape[axis] and 0 <= start + (count - 1) * step < shape[axis])):
            raise ValueError(f"axis {axis} of shape {shape} is too short for {count} elements from place {start} on")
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

    def in_words(self) -> Tensor | None:
        """float16 as uint32, two to a word along the last axis, if a vec4 of those is then aligned. A GPU loads 16
        bytes as quickly as 8."""
        steps = (step for size, step in zip(self.shape[:-1], self.strides) if size > 1)
        if self.strides[-1] != 1 or any(each % 8 for each in (self.offset, self.shape[-1], *steps)):
            return None
        shape, strides = (*self.shape[:-1], self.shape[-1] // 2), (*(step // 2 for step in self.strides[:-1]), 1)
        return Tensor(self.storage, UINT32, shape, strides, self.offset // 2)


def derived(
    make: Callable[..., np.ndarray], shape: Shape, dtype: Any, /, *sources: Tensor | None, **settings: Hashable
) -> Tensor:
    """Another form of some constants: `make(*their arrays, **settings)`, worked out once, when it is first uploaded.

    `make` is no closure, since equal layers share one plan and each applies it to its own weights.
    """
    constant: Constant = Derived(
        make, tuple([_view_of(source) if source else None for source in sources]), (*settings.items(),)
    )
    if any(type(leaf) is Large and not leaf.is_weight for leaf in leaves(constant)):
        constant = Large(constant.elements)  # made for these sizes only, so it goes when its plan goes
    return Tensor.of_constant(constant, shape, np.dtype(dtype))


def _view_of(tensor: Tensor) -> View:
    assert tensor.storage.constant is not None, "only constants are known on the host"
    is_whole = tensor.is_contiguous and tensor.size * tensor.dtype.itemsize == tensor.storage.nbytes
    return View(tensor.storage.constant, tensor.shape, tensor.strides, tensor.offset, is_whole)


@remembered
def _has_vectors(shape: Shape, strides: Shape, axis: int) -> bool:
    others = (step for each, step in enumerate(strides) if each != axis % len(shape) and shape[each] > 1)
    return strides[axis] == 1 and shape[axis] % 4 == 0 and not any(step % 4 for step in others)


@remembered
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


@remembered
def broadcast_shapes(*shapes: Shape) -> Shape:
    """As numpy's, which takes no `Size`."""
    result = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        result.append(next((size for size in sizes if size != 1), 1))
        if result[-1] < 0 or any(size not in (1, result[-1]) for size in sizes):
            raise ValueError(f"shapes {' and '.join(str(list(each)) for each in shapes)} cannot be broadcast together")
    return tuple(reversed(result))


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % rank
