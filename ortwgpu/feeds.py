"""Made-up inputs from a model's signature, for looking at a model before you have data for it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import onnx

from ortwgpu.errors import InvalidArgument

DEFAULT_SIZE = 16
IMAGE_SIDE = 224
IMAGE_CHANNELS = 3


class Input(Protocol):
    """An item of `session.get_inputs()`."""

    @property
    def name(self) -> str: ...
    @property
    def type(self) -> str: ...
    @property
    def shape(self) -> Sequence[int | str | None] | None: ...


def seeded_feeds(inputs: Sequence[Input], seed: int = 0) -> dict[str, np.ndarray]:
    """An array for each input. The same seed gives the same arrays."""
    random = np.random.default_rng(seed)
    named_sizes: dict[str, int] = {}
    feeds = {}
    for each in inputs:
        dtype = _dtype(each)
        feeds[each.name] = _values(each.name, dtype, _shape(each, named_sizes), random)
    return feeds


def _cannot_guess(each: Input, why: str) -> InvalidArgument:
    return InvalidArgument(f"Cannot make up the input {each.name!r}: {why}. Pass feeds={{{each.name!r}: ...}}.")


def _dtype(each: Input) -> np.dtype:
    element = each.type.removeprefix("tensor(").removesuffix(")").upper()
    if element not in onnx.TensorProto.DataType.keys() or element in ("STRING", "UNDEFINED"):  # noqa: SIM118
        raise _cannot_guess(each, f"it is a {each.type}, not a tensor of numbers")
    return onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(element))


def _shape(each: Input, named_sizes: dict[str, int]) -> tuple[int, ...]:
    if each.shape is None:
        raise _cannot_guess(each, "the model does not say how many dimensions it has")
    sizes = []
    for axis, dimension in enumerate(each.shape):
        if isinstance(dimension, str) and dimension:
            sizes.append(_named_size(dimension, axis, each.shape, named_sizes))
        elif isinstance(dimension, int) and dimension >= 0:
            sizes.append(dimension)
        else:
            sizes.append(_size_by_position(axis, each.shape))
    return tuple(sizes)


def _named_size(name: str, axis: int, shape: Sequence[int | str | None], named_sizes: dict[str, int]) -> int:
    """One name always gets one size. Exporters also write sums, such as "past_length + length" or "past_length + 1"."""
    total = 0
    for term in (part.strip() for part in name.split("+")):
        if term.isdecimal():
            total += int(term)
        else:
            total += named_sizes.setdefault(term, _size_by_name(term) or _size_by_position(axis, shape))
    return total


def _size_by_name(name: str) -> int | None:
    words = set(re.findall("[a-z]+", name.lower()))
    if "batch" in name.lower():
        return 1
    if words & {"height", "width"}:
        return IMAGE_SIDE
    if words & {"channel", "channels"}:
        return IMAGE_CHANNELS
    if words & {"sequence", "seq", "length", "len", "time"}:
        return DEFAULT_SIZE
    return None


def _size_by_position(axis: int, shape: Sequence[int | str | None]) -> int:
    if axis == 0:
        return 1
    looks_like_images = len(shape) == 4 and (shape[1] in (1, 3) or shape[3] in (1, 3))
    return IMAGE_SIDE if looks_like_images else DEFAULT_SIZE


def _values(name: str, dtype: np.dtype, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    if re.search("mask|length", name.lower()):
        return np.ones(shape, dtype)
    if "int" in dtype.name or dtype == np.bool_:
        # 0 and 1 are valid rows of any embedding table, even of a table of two token types.
        return np.asarray(random.integers(2, size=shape)).astype(dtype)
    return np.asarray(random.standard_normal(shape)).astype(dtype)
