"""Chooses the next token from a model's logits."""

from __future__ import annotations

import math

import numpy as np

from ortwgpu.analysis.arguments import whole_number
from ortwgpu.support.errors import Fail, InvalidArgument

_NUMBER = int, float, np.integer, np.floating


class Sampler:
    def __init__(self, temperature: float, top_k: int, top_p: float, seed: int | None) -> None:
        if not isinstance(temperature, _NUMBER) or not 0 <= temperature < math.inf:
            raise InvalidArgument(f"temperature must be a number, 0 or more, not {temperature!r}.")
        if not isinstance(top_p, _NUMBER) or not 0 < top_p <= 1:
            raise InvalidArgument(f"top_p must be above 0 and at most 1, not {top_p!r}.")
        self._temperature, self._top_k, self._top_p = temperature, whole_number("top_k", top_k, least=0), top_p
        self._random = np.random.default_rng(None if seed is None else whole_number("seed", seed, least=0))

    def choose(self, logits: np.ndarray) -> int:
        logits = logits.astype(np.float32)
        best = int(logits.argmax())  # or the first NaN
        if not np.isfinite(logits[best]):
            raise Fail(
                f"The model's logits hold {logits[best]}. session.inspect(feeds) finds the node where that starts."
            )
        if self._temperature == 0:
            return best
        tokens = np.arange(logits.size)
        if 0 < self._top_k < logits.size:
            tokens = np.sort(np.argpartition(logits, -self._top_k)[-self._top_k :])
        with np.errstate(over="ignore"):
            chances = np.exp((logits[tokens] - np.float64(logits[best])) / self._temperature)
        chances /= chances.sum()
        if self._top_p < 1:
            # Those below this bound together have less than what is cut off, so they need no sorting.
            likely = np.flatnonzero(chances >= min((1 - self._top_p) / chances.size, chances.max()))
            likely = likely[np.argsort(-chances[likely], kind="stable")]
            likely = likely[: np.searchsorted(chances[likely].cumsum(), self._top_p) + 1]
            tokens, chances = tokens[likely], chances[likely] / chances[likely].sum()
        return int(self._random.choice(tokens, p=chances))
