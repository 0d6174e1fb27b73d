"""What a language model's inputs mean, and how long a sequence it takes. Exporters agree on these names."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ortwgpu.api.records import NodeView
from ortwgpu.sessions.base import Session
from ortwgpu.sessions.feeds import is_cache, is_state
from ortwgpu.support.errors import InvalidArgument, listing

_MASK = "attention_mask"
_STEP_INPUTS: dict[str, Callable[[int, int], Any]] = {
    "position_ids": np.arange,
    "cache_position": np.arange,
    "use_cache_branch": lambda held, total: held > 0,
    "past_sequence_length": lambda held, total: held,
    "num_logits_to_keep": lambda held, total: 1,
}
"""From the number of tokens in the cache before a step and after it."""
_ROTARY_TABLES = {"GroupQueryAttention": 7, "RotaryEmbedding": 2, "MRotaryEmbedding": 2}
"""Which input has a row for each position."""
_COUNTING = ("Cast", "ReduceSum", "ReduceMax", "Sub", "Shape", "Gather", "Squeeze", "Unsqueeze", "Identity")


class Decoder:
    def __init__(self, session: Session) -> None:
        inputs, outputs = {each.name: each for each in session.get_inputs()}, session.get_outputs()
        self.caches = [name for name, each in inputs.items() if is_cache(each)]
        """The inputs that grow with each token."""
        kept = [name for name, each in inputs.items() if name in self.caches or is_state(each)]
        if unknown := [name for name in inputs if name not in (*kept, *_STEP_INPUTS, "input_ids", _MASK)]:
            raise InvalidArgument(f"generate takes a decoder of text alone, and has no value for {listing(unknown)}.")
        if "input_ids" not in inputs or not all(
            len(inputs[name].shape or ()) == 2 for name in {"input_ids", _MASK} & {*inputs}
        ):
            raise InvalidArgument(f"generate needs the input 'input_ids', and perhaps {_MASK!r}, as [batch, tokens].")
        presents = {_without_tense(each.name): each.name for each in outputs}
        if orphans := [name for name in kept if _without_tense(name) not in presents]:
            raise InvalidArgument(f"The model has no output that goes on from {listing(orphans, 3)}.")
        self.successors = {name: presents[_without_tense(name)] for name in kept}
        """For each cache or state, the output that the next step takes in its place."""
        logits = next((each for each in outputs if each.name == "logits"), outputs[0])
        self.logits, vocabulary = logits.name, (logits.shape or [None])[-1]
        self.vocabulary = vocabulary if isinstance(vocabulary, int) else None
        self._inputs, self._examples, self._graph = inputs, session.example_feeds(), session.stages["loaded"]
        self.fixed_capacity = next(
            (size for name in self.caches if isinstance(size := (inputs[name].shape or [])[-2], int)), None
        )

    def feeds(self, new: list[int], total: int, mask_width: int) -> dict[str, np.ndarray]:
        """All but the caches and states, for a step after which the sequence has `total` tokens."""
        feeds = {}
        for name in self._inputs.keys() - self.successors.keys():
            example = self._examples[name]
            if name in ("input_ids", _MASK):
                values = np.array([new] if name == "input_ids" else [np.arange(mask_width) < total])
            else:
                values = np.asarray(_STEP_INPUTS[name](total - len(new), total))
                values = np.broadcast_to(values, (*example.shape[:-1], *values.shape) if values.ndim else example.shape)
            feeds[name] = values.astype(example.dtype)
        return feeds

    def empty(self, name: str, capacity: int) -> np.ndarray:
        """A state, or a cache with room for this many tokens."""
        shape, dtype = self._examples[name].shape, self._examples[name].dtype
        return np.zeros((*shape[:-2], capacity, shape[-1]) if name in self.caches else shape, dtype)

    @property
    def shares_buffers(self) -> bool:
        """Whether each cache may be one buffer with room to spare, and the mask as wide as that."""
        if "past_sequence_length" in self._inputs or self.fixed_capacity is not None:
            return True
        readers = [node for node in self._graph.nodes if not set(self.caches).isdisjoint(node.inputs)]
        if not readers or any(node.op_type != "GroupQueryAttention" for node in readers):
            return False
        # The mask must only be counted. Its width may bound the length, but not stand for it.
        counted, measured = self._made_from([_MASK], _is_counting), self._made_from([_MASK], _is_counting_ones)
        others = [node for node in self._graph.nodes if not _is_counting(node) and not counted.isdisjoint(node.inputs)]
        widths = self._made_from(counted - measured, _is_counting)
        return all(node.inputs[5] in measured - widths for node in readers) and all(
            node.op_type == "GroupQueryAttention" and counted.isdisjoint(node.inputs[:5] + node.inputs[7:])
            for node in others
        )

    @property
    def longest(self) -> int | None:
        """The most tokens of a sequence, if the model's tables or shapes tell."""
        of_tokens = self._made_from(["input_ids"], lambda node: node.op_type != "Shape")
        varying = self._made_from(self._inputs, lambda node: True)
        tables = [
            node.inputs[_ROTARY_TABLES[node.op_type] :][:1]
            for node in self._graph.nodes
            if node.op_type in _ROTARY_TABLES
        ]
        tables += [
            node.inputs[:1]
            for node in self._graph.nodes
            if node.op_type == "Gather" and node.inputs[1] in varying - of_tokens
        ]
        values = [self._graph.values[name] for names in tables for name in names if name and name not in varying]
        rows = [
            each.shape[0] for each in values if each.shape and len(each.shape) == 2 and "float" in (each.dtype or "")
        ]
        return min((size for size in (*rows, self.fixed_capacity) if isinstance(size, int)), default=None)

    def _made_from(self, names: Iterable[str], passes: Callable[[NodeView], bool]) -> set[str]:
        """These values, and all that such nodes make of them."""
        found = set(names)
        for node in self._graph.nodes:
            if passes(node) and not found.isdisjoint(node.inputs):
                found.update(filter(None, node.outputs))
        return found


def _is_counting(node: NodeView) -> bool:
    return node.op_type in _COUNTING


def _is_counting_ones(node: NodeView) -> bool:
    return _is_counting(node) and node.op_type != "Shape"


def _without_tense(name: str) -> str:
    """past_key_values.0.key and present.0.key are both .0.key"""
    return re.sub(r"^(past|present)(_key_values)?", "", name)
