"""What the classical models share: rows of features in, and scores or labels out.

Where ONNX leaves a case open, as it does for the single score of a two-class model, we do as ONNX Runtime does.
"""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable, Sequence

import numpy as np

from ortwgpu.providers.cpu.arrays import Array
from ortwgpu.providers.cpu.ops.activations import sigmoid, softmax
from ortwgpu.providers.cpu.table import kernel, since

ml_kernel = functools.partial(kernel, domain="ai.onnx.ml", opsets=since(1))


def as_rows(x: Array) -> Array:
    """A vector is one row."""
    if x.ndim not in (1, 2):
        raise ValueError(f"the features must be a vector or a matrix, but have shape {list(x.shape)}")
    return np.atleast_2d(x)


def labels_of(integers: Sequence[int], strings: Sequence[str]) -> Array:
    return np.array(strings, object) if strings else np.array(integers, np.int64)


def _softmax_of_the_nonzero(scores: Array) -> Array:
    powers = np.where(np.abs(scores) > 1e-7, np.exp(scores - scores.max(1, keepdims=True)), 0)
    return powers / powers.sum(1, keepdims=True)


def _probit(probability: float) -> float:
    if 0 < probability < 1:
        return statistics.NormalDist().inv_cdf(probability)
    return {0.0: -np.inf, 1.0: np.inf}.get(probability, np.nan)


TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": softmax,
    "LOGISTIC": sigmoid,
    "SOFTMAX_ZERO": _softmax_of_the_nonzero,
    "PROBIT": np.vectorize(_probit, otypes=[np.float64]),
}
"""In the order in which TreeEnsemble numbers them."""


def transformed(scores: Array, name: str) -> Array:
    """A single score is changed only by PROBIT."""
    if name not in TRANSFORMS:
        raise ValueError(f"there is no `post_transform` {name!r}")
    return TRANSFORMS[name](scores) if scores.shape[1] > 1 or name == "PROBIT" else scores


def for_both_classes(score: Array, transform: str, *, is_probability: bool) -> Array:
    """Two columns from the second class's score."""
    if transform == "PROBIT":
        return transformed(score, transform)
    if transform == "LOGISTIC":
        return sigmoid(np.hstack([-score, score]))
    return np.hstack([1 - score if is_probability else -score, score])
