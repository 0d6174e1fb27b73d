"""The attention operators that ONNX Runtime's optimizer writes into encoders."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ortwgpu.providers.cpu.arrays import Array, computes_in_float32
from ortwgpu.providers.cpu.ops.activations import softmax
from ortwgpu.providers.cpu.ops.heads import join_heads, split_heads
from ortwgpu.providers.cpu.ops.products import matmul
from ortwgpu.providers.cpu.table import kernel
from ortwgpu.providers.microsoft import MICROSOFT, check_shared_buffer, refuse_multi_head, without
from ortwgpu.support.errors import Unimplemented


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
    return join_heads(matmul(softmax(scores), value))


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
    query, key, value = (split_heads(part, num_heads) for part in parts)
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


def _in_buffer(buffer: Any, fresh: Array, held: int, beams: Array | None) -> tuple[Array, Array]:
    """What the queries see, and the buffer with the new tokens. `beams` says which beam has each earlier token."""
    (batch, _, tokens, _), present = fresh.shape, buffer.copy()
    if not 0 <= held <= buffer.shape[2] - tokens:
        raise ValueError(f"a buffer of {buffer.shape[2]} places has no room for {tokens} tokens after {held}")
    present[:, :, held : held + tokens] = fresh
    if beams is None:
        return present[:, :, : held + tokens], present
    owners = (beams + np.arange(0, batch, beams.shape[1])[:, None, None]).reshape(batch, 1, -1, 1)
    return np.concatenate([np.take_along_axis(buffer[:, :, :held], owners[:, :, :held], 0), fresh], 2), present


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
    past_sequence_length: Array | None = None,
    beams: Array | None = None,
    *,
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
    query = split_heads(query if bias is None else query + bias[:width], num_heads)
    if key.ndim == 3:  # With four axes they come from a cache, already biased and split.
        key = split_heads(key if bias is None else key + bias[width : 2 * width], num_heads)
        value = split_heads(value if bias is None else value + bias[2 * width :], num_heads)
    past_length, presents = 0 if past_key is None else past_key.shape[2], [key, value]
    if past_sequence_length is not None:
        check_shared_buffer(past_key, past_value)
        past_length = past_sequence_length.item()
        (key, presents[0]), (value, presents[1]) = (
            _in_buffer(*each, past_length, beams) for each in ((past_key, key), (past_value, value))
        )
    elif past_key is not None and past_value is not None:
        key, value = presents = [np.concatenate([past_key, key], 2), np.concatenate([past_value, value], 2)]
    result = _attend(
        query,
        key,
        value,
        scale=scale,
        bias=attention_bias,
        mask=key_padding_mask,
        mask_filter_value=mask_filter_value,
        causal=unidirectional,
        past_length=past_length,
    )
    return (result, *presents, None)[:output_count]
