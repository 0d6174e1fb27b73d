"""Sequences, which are lists of arrays, and optionals, which are a value or None."""

from __future__ import annotations

from typing import Any

import numpy as np

from ortwgpu.providers.cpu.arrays import Array, axis_index, integers
from ortwgpu.providers.cpu.ops.shapes import split_by_sizes
from ortwgpu.providers.cpu.table import kernel


def _position(position: Array, sequence: list[Array], *, may_be_the_end: bool = False) -> int:
    index = position.item()
    if not -len(sequence) <= index < len(sequence) + may_be_the_end:
        raise IndexError(f"position {index} is out of range for a sequence of {len(sequence)}")
    return index + len(sequence) if index < 0 else index


@kernel("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> list[Array]:
    return []


@kernel("SequenceConstruct")
def sequence_construct(*tensors: Array) -> list[Array]:
    return list(tensors)


@kernel("SequenceLength")
def sequence_length(sequence: list[Array]) -> Array:
    return np.array(len(sequence), np.int64)


@kernel("SequenceAt")
def sequence_at(sequence: list[Array], position: Array) -> Array:
    return sequence[_position(position, sequence)]


@kernel("SequenceInsert")
def sequence_insert(sequence: list[Array], tensor: Array, position: Array | None = None) -> list[Array]:
    index = len(sequence) if position is None else _position(position, sequence, may_be_the_end=True)
    return [*sequence[:index], tensor, *sequence[index:]]


@kernel("SequenceErase")
def sequence_erase(sequence: list[Array], position: Array | None = None) -> list[Array]:
    index = _position(np.array(-1) if position is None else position, sequence)
    return sequence[:index] + sequence[index + 1 :]


@kernel("SplitToSequence")
def split_to_sequence(data: Array, split: Array | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Array]:
    axis = axis_index(axis, data.ndim)
    size = data.shape[axis]
    if split is None:
        return [part if keepdims else part.squeeze(axis) for part in split_by_sizes(data, [1] * size, axis)]
    if split.ndim:
        return split_by_sizes(data, integers(split), axis)
    length = split.item()
    if length < 1:
        raise ValueError(f"`split` must be positive, but is {length}")
    return split_by_sizes(data, [min(length, size - start) for start in range(0, size, length)], axis)


@kernel("ConcatFromSequence")
def concat_from_sequence(sequence: list[Array], *, axis: int, new_axis: int = 0) -> Array:
    return np.stack(sequence, axis) if new_axis else np.concatenate(sequence, axis)


@kernel("Optional")
def optional(value: Any = None, *, type: Any = None) -> tuple[Any]:
    return (value,)


@kernel("OptionalHasElement")
def optional_has_element(value: Any = None) -> Array:
    return np.array(value is not None)


@kernel("OptionalGetElement")
def optional_get_element(value: Any) -> Any:
    if value is None:
        raise ValueError("the optional is empty")
    return value
