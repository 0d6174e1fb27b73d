"""Rotary embeddings, and the attention operators that ONNX Runtime's optimizer writes into transformer files."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ortwgpu.errors import Unimplemented
from ortwgpu.providers.cpu.arrays import Array, computes_in_float32
from ortwgpu.providers.cpu.ops.activations import softmax
from ortwgpu.providers.cpu.ops.products import matmul
from ortwgpu.providers.cpu.table import kernel
from ortwgpu.providers.microsoft import MICROSOFT, refuse_group_query, refuse_multi_head, without


def _split_heads(x: Array, heads: int) -> Array:
    """(batch, tokens, heads * size) as (batch, heads, tokens, size)."""
    if x.ndim != 3 or heads < 1 or x.shape[2] % heads:
        raise ValueError(f"cannot split a tensor of shape {list(x.shape)} into {heads} heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _join_heads(x: Array) -> Array:
    batch, heads, tokens, size = x.shape
    return x.swapaxes(1, 2).reshape(batch, tokens, heads * size)


def _angles_at(positions: Array, cos: Array, sin: Array) -> tuple[Array, Array]:
    if positions.size and not 0 <= positions.min() <= positions.max() < len(cos):
        raise IndexError(f"positions {positions.min()} to {positions.max()} do not fit a rotary cache of {len(cos)}")
    return cos[positions], sin[positions]


def _rotate(x: Array, cos: Array, sin: Array, interleaved: int) -> Array:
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
    heads = x if x.ndim == 4 else _split_heads(x, num_heads)
    if position_ids is not None:
        cos, sin = _angles_at(position_ids, cos, sin)
    pairs = (rotary_embedding_dim or heads.shape[-1]) // 2
    if cos.shape[-1] < pairs:
        raise ValueError(f"the rotary cache has {cos.shape[-1]} angles for {pairs} pairs of features")
    result = _rotate(heads, cos[..., :pairs], sin[..., :pairs], interleaved)
    return result if x.ndim == 4 else _join_heads(result)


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


def _visible_keys(mask: Array, batch: int, keys: int) -> Array:
    """Which keys each query may see, shaped to broadcast on scores (batch, heads, queries, keys)."""
    if mask.ndim == 2:
        return mask[:, None, None] > 0
    if mask.ndim == 3:
        return mask[:, None] > 0
    if mask.shape not in ((batch,), (2 * batch,)):
        raise Unimplemented(f"An attention mask of shape {list(mask.shape)} is not implemented.")
    # A 1-D mask holds where each sequence ends, and then perhaps where it starts.
    ends, *starts = mask.reshape(-1, batch, 1, 1, 1)
    return (np.arange(keys) < ends) & (np.arange(keys) >= (starts[0] if starts else 0))


def _attend(
    query: Array,
    key: Array,
    value: Array,
    *,
    scale: float,
    bias: Array | None,
    mask: Array | None,
    mask_filter_value: float,
    causal: int,
    past_length: int,
) -> Array:
    scores = matmul(query, key.mT)
    scores *= scale or 1 / math.sqrt(query.shape[-1])
    batch, _, queries, keys = scores.shape
    if bias is not None:
        scores += bias
    if mask is not None:
        scores += np.where(_visible_keys(mask, batch, keys), 0, mask_filter_value).astype(scores.dtype)
    if causal and queries > 1:
        np.copyto(scores, -np.inf, where=np.arange(keys) > past_length + np.arange(queries)[:, None])
    return _join_heads(matmul(softmax(scores), value))


@kernel("Attention", domain=MICROSOFT, refuse=without(["do_rotary", "past_present_share_buffer"]))
@computes_in_float32
def attention(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    mask_index: Array | None = None,
    past: Array | None = None,
    attention_bias: Array | None = None,
    past_sequence_length: Array | None = None,
    *,
    output_count: int,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Array | tuple[Array, Array]:
    projected = matmul(x, weights)
    if bias is not None:
        projected += bias
    parts = np.split(projected, np.cumsum(qkv_hidden_sizes[:2]) if qkv_hidden_sizes else 3, axis=-1)
    query, key, value = (_split_heads(part, num_heads) for part in parts)
    if past is not None:
        key, value = np.concatenate([past[0], key], 2), np.concatenate([past[1], value], 2)
    result = _attend(
        query,
        key,
        value,
        scale=scale,
        bias=attention_bias,
        mask=mask_index,
        mask_filter_value=mask_filter_value,
        causal=unidirectional,
        past_length=0 if past is None else past.shape[3],
    )
    return result if output_count == 1 else (result, np.stack([key, value]))


@kernel("MultiHeadAttention", domain=MICROSOFT, refuse=refuse_multi_head)
@computes_in_float32
def multi_head_attention(
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    bias: Array | None = None,
    key_padding_mask: Array | None = None,
    attention_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    *_refused: None,
    output_count: int,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Array | None, ...]:
    if key is None:  # All three are packed as (batch, tokens, heads, 3, size).
        query, key, value = (part.reshape(*part.shape[:2], -1) for part in np.moveaxis(query, 3, 0))
    elif value is None:
        key, value = (part.reshape(*part.shape[:2], -1) for part in np.moveaxis(key, 3, 0))
    width = query.shape[-1]
    query = _split_heads(query if bias is None else query + bias[:width], num_heads)
    if key.ndim == 3:  # With four axes they come from a cache, already biased and split.
        key = _split_heads(key if bias is None else key + bias[width : 2 * width], num_heads)
        value = _split_heads(value if bias is None else value + bias[2 * width :], num_heads)
    if past_key is not None and past_value is not None:
        key, value = np.concatenate([past_key, key], 2), np.concatenate([past_value, value], 2)
    result = _attend(
        query,
        key,
        value,
        scale=scale,
        bias=attention_bias,
        mask=key_padding_mask,
        mask_filter_value=mask_filter_value,
        causal=unidirectional,
        past_length=0 if past_key is None else past_key.shape[2],
    )
    return (result, key, value, None)[:output_count]


def _normalize_heads(x: Array, weight: Array | None, epsilon: float) -> Array:
    if weight is None or weight.shape != x.shape[-1:]:
        raise ValueError(f"give both `q_norm_weight` and `k_norm_weight`, each with {x.shape[-1]} elements")
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + epsilon) * weight


def _extend_cache(past: Array | None, new: Array, past_lengths: Array, total_length: int) -> Array:
    """Each sequence's new keys or values go after its own past, which may be shorter than the buffer."""
    batch, heads, tokens, size = new.shape
    capacity = max(total_length, 0 if past is None else past.shape[2])
    if (
        not 0
        <= past_lengths.min()
        <= past_lengths.max()
        <= min(capacity - tokens, 0 if past is None else past.shape[2])
    ):
        raise ValueError("`seqlens_k` does not agree with the new tokens, the past and `total_sequence_length`")
    present = np.zeros((batch, heads, capacity, size), new.dtype)
    for index, length in enumerate(past_lengths):
        if past is not None:
            present[index, :, :length] = past[index, :, :length]
        present[index, :, length : length + tokens] = new[index]
    return present


@kernel(
    "GroupQueryAttention",
    domain=MICROSOFT,
    refuse=refuse_group_query,
)
@computes_in_float32
def group_query_attention(
    query: Array,
    key: Array | None,
    value: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    seqlens_k: Array,
    total_sequence_length: Array,
    cos: Array | None = None,
    sin: Array | None = None,
    position_ids: Array | None = None,
    attention_bias: Array | None = None,
    head_sink: Array | None = None,
    _k_scale: None = None,
    _v_scale: None = None,
    q_norm_weight: Array | None = None,
    k_norm_weight: Array | None = None,
    *_refused: None,
    output_count: int,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    qk_output: int = 0,
    sliding_window_cache: int = 0,
) -> tuple[Array | None, ...]:
    if key is None or value is None:
        packed = _split_heads(query, num_heads + 2 * kv_num_heads)
        query, key, value = np.split(packed, [num_heads, num_heads + kv_num_heads], axis=1)
    else:
        query = _split_heads(query, num_heads)
        key, value = _split_heads(key, kv_num_heads), _split_heads(value, kv_num_heads)
    batch, _, tokens, size = query.shape
    total_length, lengths = total_sequence_length.item(), seqlens_k.reshape(batch) + 1
    # A first prompt has no past; its shorter sequences are padded on the right.
    past_lengths = np.zeros_like(lengths) if tokens == total_length else lengths - tokens
    positions = past_lengths[:, None] + np.arange(tokens)
    if q_norm_weight is not None or k_norm_weight is not None:
        query = _normalize_heads(query, q_norm_weight, q_norm_epsilon or qk_norm_epsilon)
        key = _normalize_heads(key, k_norm_weight, k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        if cos is None or sin is None:
            raise ValueError("`do_rotary` needs the inputs `cos_cache` and `sin_cache`")
        if position_ids is None:
            position_ids = positions
        elif tokens == total_length:
            position_ids = position_ids.flat[0] + positions
        angles = _angles_at(position_ids, cos, sin)
        query = _rotate(query, *angles, rotary_interleaved)
        key = _rotate(key, *angles, rotary_interleaved) if key.shape[2] else key
    if not key.shape[2]:  # The layer shares another's cache, which holds these tokens already.
        past_lengths = lengths
    present_key = _extend_cache(past_key, key, past_lengths, total_length)
    present_value = _extend_cache(past_value, value, past_lengths, total_length)

    # The query heads that share a key head become extra rows of one product.
    scores = matmul(query.reshape(batch, kv_num_heads, -1, size), present_key[:, :, :total_length].mT)
    scores = scores.reshape(batch, num_heads, tokens, total_length) * (scale or 1 / math.sqrt(size))
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    if attention_bias is not None:
        scores += attention_bias[..., :total_length]
    keys, ends = np.arange(total_length), lengths[:, None, None, None]
    if causal:
        ends = np.minimum(ends, positions[:, None, :, None] + 1)
    starts = ends - local_window_size if local_window_size >= 0 else 0
    np.copyto(scores, -np.inf, where=(keys < starts) | (keys >= ends))
    if smooth_softmax == 1 or head_sink is not None:
        # One more score, with no value behind it, lets a head attend to nothing.
        sink = np.zeros((), scores.dtype) if head_sink is None else head_sink[:, None, None]
        scores = np.concatenate([scores, np.broadcast_to(sink, (batch, num_heads, tokens, 1))], -1)
    weights = softmax(scores)[..., :total_length].reshape(batch, kv_num_heads, -1, total_length)
    result = matmul(weights, present_value[:, :, :total_length]).reshape(batch, num_heads, tokens, -1)
    return (_join_heads(result), present_key, present_value, None)[:output_count]
