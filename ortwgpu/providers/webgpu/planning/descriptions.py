"""All that a kernel can see of a value. Equal values get the same object, so a plan is found by identity, quickly."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from ortwgpu.providers.webgpu.kernel.constants import Large, Small, Unseen
from ortwgpu.providers.webgpu.kernel.tensor import Room, Shape, Storage, Tensor

_SMALL_HOST_BYTES = 1024
"""A larger array on the host is not compared with earlier ones, so whatever reads it is planned again."""


class Overwritable(Tensor):
    """An input that the caller has bound as an output too."""

    __slots__ = ("original",)

    def __init__(self, original: Tensor) -> None:
        super().__init__(original.storage, original.dtype, original.shape, original.strides, original.offset)
        self.original = original


class TensorFacts(NamedTuple):
    dtype: np.dtype
    shape: Shape
    strides: Shape
    offset: int
    nbytes: int
    is_packed: bool
    constant: Small | bool
    """A small constant's elements; otherwise whether it is a weight."""
    is_kept: bool = False
    may_overwrite: bool = False
    room: Room | None = None


class Integers(NamedTuple):
    """A small array on the host, such as the target of a Reshape."""

    dtype: np.dtype
    shape: Shape
    elements: tuple[int, ...]


class Description:
    """Of a tensor on the device, or of a value on the host, which is described by its `content`."""

    __slots__ = ("content", "facts", "tensor")

    def __init__(self, tensor: TensorFacts | None = None, content: Any = None, facts: Integers | None = None) -> None:
        self.tensor, self.content, self.facts = tensor, content, tensor or facts

    def stand_in(self, position: int) -> Any:
        """What the kernel gets as the input at this position."""
        facts = self.tensor
        if facts is None:
            return self.content
        storage = Storage(
            facts.nbytes, facts.is_packed, Unseen(position) if facts.constant is True else facts.constant or None
        )
        if facts.is_kept:
            storage.is_kept, storage.may_overwrite, storage.room = True, facts.may_overwrite, facts.room
        return Tensor(storage, *facts[:4])


def describe(value: Any, *, sees_weights: bool = True, may_change: bool = False) -> Description | None:
    """Without `sees_weights`, a weight counts as any other tensor. With `may_change`, a kernel may grow a cache."""
    if not isinstance(value, Tensor):
        return _on_host(value)
    storage, constant = value.storage, value.storage.constant
    if type(constant) is not Small:
        is_weight = sees_weights and constant is not None and (type(constant) is not Large or constant.is_weight)
    seen = constant if type(constant) is Small else is_weight
    view = value.dtype, value.shape, value.strides, value.offset, storage.nbytes, storage.is_packed, seen
    if may_change and storage.is_kept:
        return on_device(*view, True, type(value) is Overwritable, storage.room and value.room)
    return on_device(*view)


def describe_shape(value: Any) -> Description | None:
    return _shape_alone(tuple(value.shape), value.dtype) if hasattr(value, "shape") else _on_host(value)


def _on_host(value: Any) -> Description | None:
    if value is None:
        return None
    value = np.asarray(value) if isinstance(value, np.generic) else value
    if type(value) is np.ndarray and value.nbytes <= _SMALL_HOST_BYTES and value.dtype.kind in "biuf" and value.size:
        return _small_array(value.dtype, value.shape, value.tobytes())
    if type(value) is np.ndarray and not value.size:
        return _shape_alone(value.shape, value.dtype)
    return Description(content=value)


@functools.lru_cache(maxsize=4096)
def on_device(*facts: Any) -> Description:
    return Description(TensorFacts(*facts))


@functools.lru_cache(maxsize=4096)
def _small_array(dtype: np.dtype, shape: Shape, data: bytes) -> Description:
    array = np.frombuffer(data, dtype)
    facts = Integers(dtype, shape, tuple(array.tolist())) if dtype.kind == "i" else None
    return Description(content=array.reshape(shape), facts=facts)


@functools.lru_cache(maxsize=1024)
def _shape_alone(shape: Shape, dtype: np.dtype) -> Description:
    return Description(content=np.broadcast_to(np.zeros((), dtype), shape))
