"""What the attention operators share: tensors split into heads, and the masks and biases that change their scores."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.formula import formula_from_text
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.kernel.types import BOOL, FLOAT32, literal
from ortwgpu.providers.webgpu.ops.attention.attend import Span, attend, softmax_with_sink
from ortwgpu.providers.webgpu.ops.products.product import Epilogue, multiply

HIDDEN = literal(-np.inf)
"""The score of a key that a query may not see."""


def split_heads(k: KernelContext, x: Tensor, heads: int) -> Tensor:
    """[batch, tokens, heads * size] as [batch, heads, tokens, size]."""
    if x.ndim != 3 or heads < 1 or x.shape[2] % heads:
        raise ValueError(f"cannot split a tensor of shape {list(x.shape)} into {heads} heads")
    return k.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)).move_axis(2, 1)


def join_heads(k: KernelContext, x: Tensor) -> Tensor:
    batch, heads, tokens, size = x.shape
    return k.reshape(x.move_axis(1, 2), (batch, tokens, heads * size))


@dataclasses.dataclass(frozen=True)
class Scoring:
    """WGSL for what becomes of the score `a0`. The operands `a1`, ... broadcast to [batch, heads, queries, keys]."""

    text: str = "a0"
    operands: tuple[Tensor, ...] = ()
    span: Span = Span()  # noqa: RUF009  # it is immutable
    """Keys outside it are hidden, whatever the text makes of their scores."""

    def then(self, pattern: str, *more: Tensor) -> Scoring:
        """In `pattern`, {0} is the score so far, and {1}, ... are the new operands."""
        names = (f"a{len(self.operands) + number}" for number in range(1, len(more) + 1))
        return Scoring(pattern.format(f"({self.text})", *names), (*self.operands, *more), self.span)

    def capped(self, cap: float) -> Scoring:
        return self.then(f"{literal(cap)} * safe_tanh({{0}} / {literal(cap)})") if cap > 0 else self

    def masked(self, mask: Tensor | None) -> Scoring:
        """A mask of booleans hides keys, and one of numbers is added."""
        if mask is None:
            return self
        return self.then(f"select({HIDDEN}, {{0}}, {{1}} != 0u)" if mask.dtype == BOOL else "{0} + f32({1})", mask)

    def between(self, starts: Tensor | None, ends: Tensor | None) -> Scoring:
        return dataclasses.replace(self, span=Span(starts, ends))


class Heads:
    """Queries, keys and values, each [batch, heads, tokens, size]. Several query heads may share a key head."""

    def __init__(self, k: KernelContext, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> None:
        shapes = [each.shape for each in (query, key, value)]
        fits = all(len(shape) == 4 for shape in shapes) and key.shape[:3] == value.shape[:3] and key.shape[1] > 0
        if not fits or query.shape[1] % key.shape[1] or query.shape[::3] != key.shape[::3]:
            raise ValueError(f"queries, keys and values of shapes {[list(shape) for shape in shapes]} do not fit")
        self._k, self._key_heads, self._dtype = k, key.shape[1], query.dtype
        self._scale = 1 / math.sqrt(query.shape[3] or 1) if scale is None else scale
        self._query, self._key, self._value = map(self._grouped, (query, key, value))
        self._score_shape = (*query.shape[:3], key.shape[2])

    def attend(self, scoring: Scoring, *, sink: Tensor | None = None, may_see_nothing: bool = False) -> Tensor:
        """The usual way, which stores no scores. A query that sees nothing gets zeros."""
        epilogue = None if scoring.text == "a0" else self._epilogue(scoring)
        parts = self._query, self._key, self._value
        return self._ungrouped(
            attend(
                self._k,
                *parts,
                scale=self._scale,
                scores=epilogue,
                span=self._span(scoring),
                sink=sink and self._for_each_query(sink),
                hidden_to_zero=may_see_nothing,
            )
        )

    def scores(self, scoring: Scoring) -> Tensor:
        keys = self._key.move_axis(-1, -2)
        scores = multiply(self._k, self._query, keys, alpha=self._scale, epilogue=self._epilogue(scoring))
        return self._ungrouped(self._span(scoring).hiding(self._k, scores))

    def weights(self, scoring: Scoring) -> Tensor:
        """The softmax of the scores."""
        return softmax_with_sink(self._k, self.scores(scoring), self._k.scalar(-np.inf, FLOAT32))

    def _span(self, scoring: Scoring) -> Span:
        return Span(*(bound and self._for_each_query(bound) for bound in scoring.span))

    def _for_each_query(self, x: Tensor) -> Tensor:
        """An axis of heads that `x` lacks stays one long, so that values are not repeated for it."""
        if x.ndim < 3 or x.shape[-3] == 1:
            padded = (1,) * (4 - x.ndim) + x.shape
            return self._k.reshape(x, (padded[0], 1, *padded[1:]))
        return self._grouped(x.broadcast_to((*self._score_shape[:3], 1)))

    def _grouped(self, x: Tensor) -> Tensor:
        batch, heads, *rest = x.shape
        return self._k.reshape(x, (batch, self._key_heads, heads // self._key_heads, *rest))

    def _ungrouped(self, x: Tensor) -> Tensor:
        return self._k.reshape(x, (*self._score_shape[:3], x.shape[-1]))

    def _epilogue(self, scoring: Scoring) -> Epilogue:
        operands = tuple(self._grouped(each.broadcast_to(self._score_shape)) for each in scoring.operands)
        return Epilogue(
            formula_from_text(scoring.text, [FLOAT32, *(each.dtype for each in operands)], FLOAT32), operands
        )
