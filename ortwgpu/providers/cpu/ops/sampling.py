"""Random operators.

In place of the `seed` attribute a kernel receives a generator, which the provider starts from that seed once a
session. So a seeded model gives new numbers on each run, and the same series of runs in each new session.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ortwgpu.providers.cpu.arrays import Array, computes_in_float32, numpy_type, widen, within_limit
from ortwgpu.providers.cpu.ops.activations import softmax
from ortwgpu.providers.cpu.table import kernel, since

random_kernel = functools.partial(kernel, opsets=since(1), pure=False)


def _type_or_like(dtype: int | None, x: Array) -> np.dtype:
    return x.dtype if dtype is None else numpy_type(dtype)


@random_kernel("RandomNormal")
def random_normal(
    *, seed: np.random.Generator, shape: Sequence[int], dtype: int = 1, mean: float = 0.0, scale: float = 1.0
) -> Array:
    return seed.normal(mean, scale, shape).astype(numpy_type(dtype))


@random_kernel("RandomNormalLike")
def random_normal_like(
    x: Array, *, seed: np.random.Generator, dtype: int | None = None, mean: float = 0.0, scale: float = 1.0
) -> Array:
    return seed.normal(mean, scale, x.shape).astype(_type_or_like(dtype, x))


@random_kernel("RandomUniform")
def random_uniform(
    *, seed: np.random.Generator, shape: Sequence[int], dtype: int = 1, low: float = 0.0, high: float = 1.0
) -> Array:
    return seed.uniform(low, high, shape).astype(numpy_type(dtype))


@random_kernel("RandomUniformLike")
def random_uniform_like(
    x: Array, *, seed: np.random.Generator, dtype: int | None = None, low: float = 0.0, high: float = 1.0
) -> Array:
    return seed.uniform(low, high, x.shape).astype(_type_or_like(dtype, x))


@random_kernel("Bernoulli")
def bernoulli(probability: Array, *, seed: np.random.Generator, dtype: int | None = None) -> Array:
    return (seed.random(probability.shape) < widen(probability)).astype(_type_or_like(dtype, probability))


@random_kernel("Multinomial")
def multinomial(logits: Array, *, seed: np.random.Generator, dtype: int = 6, sample_size: int = 1) -> Array:
    within_limit((len(logits), sample_size))
    samples = [seed.choice(len(row), sample_size, p=row) for row in softmax(logits.astype(np.float64))]
    return np.array(samples, numpy_type(dtype)).reshape(len(logits), sample_size)


@kernel("Dropout", opsets=since(12), pure=False)
@computes_in_float32
def dropout(
    data: Array,
    ratio: Array | None = None,
    training_mode: Array | None = None,
    *,
    seed: np.random.Generator,
    output_count: int,
) -> tuple[Array, ...]:
    if training_mode is None or not training_mode.item():
        return inference_dropout(data, output_count=output_count)
    dropped = 0.5 if ratio is None else ratio.item()
    if not 0 <= dropped < 1:
        raise ValueError(f"`ratio` must be at least 0 and under 1, but is {dropped}")
    kept = seed.random(data.shape) >= dropped
    return (data * kept / (1 - dropped), kept)[:output_count]


@kernel("Dropout", opsets=(10, 11))
def inference_dropout(data: Array, *, output_count: int, ratio: float = 0.5) -> tuple[Array, ...]:
    """Before opset 12 a model could not ask for training."""
    return (data, np.broadcast_to(True, data.shape))[:output_count]
