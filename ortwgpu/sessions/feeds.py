"""Made-up inputs from a model's signature, for looking at a model before you have data for it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import onnx

from ortwgpu.api.records import Stage
from ortwgpu.support.errors import InvalidArgument

DEFAULT_SIZE = 16
IMAGE_SIDE = 224
IMAGE_CHANNELS = 3

_TOKENS = ("decoder_input_ids", "input_ids", "inputs_embeds")


class Input(Protocol):
    """An item of `session.get_inputs()`."""

    @property
    def name(self) -> str: ...
    @property
    def type(self) -> str: ...
    @property
    def shape(self) -> Sequence[int | str | None] | None: ...


def seeded_feeds(
    inputs: Sequence[Input],
    seed: int = 0,
    *,
    tokens: int | None = None,
    past: int | None = None,
    graph: Stage | None = None,
) -> dict[str, np.ndarray]:
    """An array for each input. The same seed gives the same arrays.

    A decoder gets one step: `tokens` new tokens after a cache of `past`. Its `graph` tells a head size that the
    signature leaves open.
    """
    for name, size, least in ("tokens", tokens, 1), ("past", past, 0):
        if size is not None and not (isinstance(size, int | np.integer) and size >= least):
            raise InvalidArgument(f"{name} must be a whole number, {least} or more, not {size!r}.")
    step = _DecoderStep.of(inputs, tokens, past)
    if step is None and (tokens, past) != (None, None):
        raise InvalidArgument(
            "`tokens` and `past` are for a decoder, which takes input_ids and a cache such as past_key_values.0.key. "
            f"This model takes {', '.join(each.name for each in inputs[:6]) or 'nothing'}."
        )
    random = np.random.default_rng(seed)
    chosen = {each.name: step.sizes(each, graph) if step else {} for each in inputs}
    named_sizes = {
        dimension: size
        for each in inputs
        for axis, size in chosen[each.name].items()
        if each.shape and isinstance(dimension := each.shape[axis], str)
    }
    feeds = {}
    for each in inputs:
        dtype, shape = _dtype(each), _shape(each, chosen[each.name], named_sizes)
        values = step.values(each.name) if step else None
        feeds[each.name] = (
            _values(each.name, dtype, shape, random) if values is None else np.resize(values, shape).astype(dtype)
        )
    return feeds


class _DecoderStep(NamedTuple):
    """One call of a generation loop. Exporters agree on the names of these inputs, but not on those of their axes."""

    tokens: int
    past: int
    prefix: str
    """What the names of the decoder's own inputs start with, in a model that also takes an encoder's."""

    @classmethod
    def of(cls, inputs: Sequence[Input], tokens: int | None, past: int | None) -> _DecoderStep | None:
        shapes = {each.name: each.shape or () for each in inputs}
        name = next((name for name in _TOKENS if len(shapes.get(name, ())) >= 2), None)
        if name is None or not any(is_cache(each) or is_state(each) for each in inputs):
            return None
        held = next((shapes[each.name][-2] for each in inputs if is_cache(each)), None)
        past = _fixed_or(held, "past", past, DEFAULT_SIZE)
        tokens = _fixed_or(shapes[name][1], "tokens", tokens, 1 if past else DEFAULT_SIZE)
        return cls(tokens, past, "decoder_" * name.startswith("decoder_"))

    def sizes(self, each: Input, graph: Stage | None) -> dict[int, int]:
        """By axis."""
        rank = len(each.shape or ())
        if is_cache(each):
            head_size = _head_size(each, graph)
            return {rank - 2: self.past} | ({rank - 1: head_size} if head_size else {})
        if each.name == self.prefix + "attention_mask" and rank >= 2:
            return {rank - 1: self.past + self.tokens} | ({rank - 2: self.tokens} if rank > 2 else {})
        if each.name.removeprefix(self.prefix) in _TOKENS and each.name.startswith(self.prefix) and rank >= 2:
            return {1: self.tokens}
        return {rank - 1: self.tokens} if each.name in ("position_ids", "cache_position") and rank else {}

    def values(self, name: str) -> np.ndarray | None:
        if name in ("position_ids", "cache_position"):
            return self.past + np.arange(self.tokens)
        return np.array(self.past > 0) if name == "use_cache_branch" else None


def is_cache(each: Input) -> bool:
    """Whether it grows with each token. What cross-attention keeps of an encoder does not."""
    is_own = each.name.startswith("past") and not re.search("encoder|cross", each.name)
    return is_own and len(each.shape or ()) >= 3 and not is_state(each)


def is_state(each: Input) -> bool:
    """Whether it is what a convolution or a recurrent layer keeps of the past, which has the same size at each step."""
    return each.name.startswith("past") and bool(re.search("conv|recurrent|ssm|state", each.name))


def _fixed_or(dimension: int | str | None, name: str, wanted: int | None, default: int) -> int:
    if not isinstance(dimension, int) or dimension < 0:
        return default if wanted is None else int(wanted)
    if wanted not in (None, dimension):
        raise InvalidArgument(f"This model takes only {name}={dimension}, not {wanted}.")
    return dimension


def _head_size(cache: Input, graph: Stage | None) -> int | None:
    """From the GroupQueryAttention that takes this past: that of its present, or of its keys' width."""
    for node in graph.nodes if graph else ():
        if graph and node.op_type == "GroupQueryAttention" and cache.name in node.inputs and len(node.outputs) > 1:
            names = node.outputs[1], node.inputs[1], node.inputs[0], node.outputs[0]
            size, keys, packed, result = (((name and graph.values[name].shape) or [None])[-1] for name in names)
            if not node.inputs[1] and isinstance(packed, int) and isinstance(result, int):
                keys = (packed - result) // 2
            heads = (cache.shape or [])[1]
            if isinstance(keys, int) and isinstance(heads, int) and heads > 0:
                return keys // heads
            return size if isinstance(size, int) else None
    return None


def _cannot_guess(each: Input, why: str) -> InvalidArgument:
    return InvalidArgument(f"Cannot make up the input {each.name!r}: {why}. Pass feeds={{{each.name!r}: ...}}.")


def _dtype(each: Input) -> np.dtype:
    element = each.type.removeprefix("tensor(").removesuffix(")").upper()
    if element not in onnx.TensorProto.DataType.keys() or element in ("STRING", "UNDEFINED"):  # noqa: SIM118
        raise _cannot_guess(each, f"it is a {each.type}, not a tensor of numbers")
    return onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(element))


def _shape(each: Input, chosen: Mapping[int, int], named_sizes: dict[str, int]) -> tuple[int, ...]:
    if each.shape is None:
        raise _cannot_guess(each, "the model does not say how many dimensions it has")
    sizes = []
    for axis, dimension in enumerate(each.shape):
        if isinstance(dimension, int) and dimension >= 0:
            sizes.append(dimension)
        elif axis in chosen:
            sizes.append(chosen[axis])
        elif isinstance(dimension, str) and dimension:
            sizes.append(_named_size(dimension, axis, each.shape, named_sizes))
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
