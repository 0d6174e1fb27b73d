"""Rotary position embeddings: pairs of a head's features turn by an angle that depends on the token's place."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ortwgpu.providers.cpu.arrays import Array, computes_in_float32
from ortwgpu.providers.cpu.ops.heads import join_heads, split_heads
from ortwgpu.providers.cpu.table import kernel
from ortwgpu.providers.microsoft import MICROSOFT, position_streams, without


def angles_at(positions: Array, cos: Array, sin: Array) -> tuple[Array, Array]:
    if positions.size and not 0 <= positions.min() <= positions.max() < len(cos):
        raise IndexError(f"positions {positions.min()} to {positions.max()} do not fit a rotary cache of {len(cos)}")
    return cos[positions], sin[positions]


def rotate(x: Array, cos: Array, sin: Array, interleaved: int) -> Array:
    """Turn pairs of features of `x` (batch, heads, tokens, size) by angles (batch, tokens, pairs)."""
    pairs = cos.shape[-1]
    first = slice(0, 2 * pairs, 2) if interleaved else slice(pairs)
    second = slice(1, 2 * pairs, 2) if interleaved else slice(pairs, 2 * pairs)
    cos, sin = cos[:, None], sin[:, None]
    result = x.copy()
    result[..., first] = x[..., first] * cos - x[..., second] * sin
    result[..., second] = x[..., first] * sin + x[..., second] * cos
    return result


@kernel("RotaryEmbedding")
@computes_in_float32
def rotary_embedding(
    x: Array,
    cos: Array,
    sin: Array,
    position_ids: Array | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Array:
    heads = x if x.ndim == 4 else split_heads(x, num_heads)
    if position_ids is not None:
        cos, sin = angles_at(position_ids, cos, sin)
    pairs = (rotary_embedding_dim or heads.shape[-1]) // 2
    if cos.shape[-1] < pairs:
        raise ValueError(f"the rotary cache has {cos.shape[-1]} angles for {pairs} pairs of features")
    result = rotate(heads, cos[..., :pairs], sin[..., :pairs], interleaved)
    return result if x.ndim == 4 else join_heads(result)


@kernel("RotaryEmbedding", domain=MICROSOFT, refuse=without(["is_packed_batching"]))
def microsoft_rotary_embedding(
    x: Array,
    position_ids: Array,
    cos: Array,
    sin: Array,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Array:
    """A single position is that of the first token. ONNX Runtime's CPU kernel ignores `scale`, and so does this."""
    if position_ids.size == 1:
        position_ids = position_ids.reshape(1, 1) + np.arange(x.shape[-2])
    heads = num_heads or x.shape[-1] // (2 * cos.shape[-1])
    return rotary_embedding(
        x, cos, sin, position_ids, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=rotary_embedding_dim
    )


@kernel("MRotaryEmbedding", domain=MICROSOFT, refuse=without(["is_packed_batching"]))
@computes_in_float32
def multimodal_rotary_embedding(
    x: Array,
    position_ids: Array,
    cos: Array,
    sin: Array,
    *,
    mrope_section: Sequence[int],
    mrope_layout: int = 0,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Array:
    """Each token has three positions, for its time, height and width."""
    heads = x if x.ndim == 4 else split_heads(x, num_heads or x.shape[-1] // (2 * cos.shape[-1]))
    streams = position_streams(mrope_section, mrope_layout, (rotary_embedding_dim or heads.shape[-1]) // 2)
    cos, sin = (
        np.moveaxis(each[streams, ..., range(len(streams))], 0, -1) for each in angles_at(position_ids, cos, sin)
    )
    result = rotate(heads, cos * scale, sin * scale, interleaved)
    return result if x.ndim == 4 else join_heads(result)
