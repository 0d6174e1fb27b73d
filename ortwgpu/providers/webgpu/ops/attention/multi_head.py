"""The Attention and MultiHeadAttention operators that ONNX Runtime's optimizer writes into transformer files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ortwgpu.providers.microsoft import MICROSOFT, check_shared_buffer, refuse_multi_head, without
from ortwgpu.providers.webgpu.kernel.building_blocks import check_range, counting, pick
from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.kernel.types import INT32, literal
from ortwgpu.providers.webgpu.ops.attention.cache import Cache
from ortwgpu.providers.webgpu.ops.attention.heads import Heads, Scoring, join_heads, split_heads
from ortwgpu.providers.webgpu.ops.indexing.gather import gather_elements
from ortwgpu.providers.webgpu.ops.indexing.generate import sequence
from ortwgpu.providers.webgpu.ops.indexing.views import concat, split
from ortwgpu.providers.webgpu.ops.products.product import multiply
from ortwgpu.support.errors import Unimplemented


def _visible_keys(k: KernelContext, mask: Tensor, batch: int, keys: int) -> Tensor:
    """Positive where a query may see a key, shaped to broadcast on the scores."""
    if mask.ndim in (2, 3):
        return k.reshape(mask, (mask.shape[0], *(1,) * (4 - mask.ndim), *mask.shape[1:]))
    if mask.shape not in ((batch,), (2 * batch,)):
        raise Unimplemented(f"An attention mask of shape {list(mask.shape)} is not implemented.")
    # A 1-D mask holds where each sequence ends, and then perhaps where it starts.
    bounds = k.reshape(mask, (1 + (mask.size > batch), batch, 1, 1, 1))
    starts = pick(bounds, 0, 1) if mask.size > batch else k.scalar(0, mask.dtype)
    return calculate(k, "i32((a0 >= a1) && (a0 < a2))", counting(keys), starts, pick(bounds, 0, 0))


def _attend(
    k: KernelContext,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    scale: float,
    bias: Tensor | None,
    mask: Tensor | None,
    mask_filter_value: float,
    causal: int,
    past_length: int | Tensor,
) -> Tensor:
    heads, (batch, _, queries, _), keys = Heads(k, query, key, value, scale or None), query.shape, key.shape[2]
    scoring = Scoring().masked(bias)
    if mask:
        penalty = f"select({literal(mask_filter_value)}, 0.0, {{1}} > 0)"
        scoring = scoring.then(f"{{0}} + {penalty}", _visible_keys(k, mask, batch, keys))
    if isinstance(past_length, Tensor):  # the keys are a buffer, of which only the device knows how much is filled
        own = counting(queries, 1).view((queries, 1)) if causal else k.scalar(queries, INT32).view((1, 1))
        scoring = scoring.between(None, calculate(k, "a0 + a1", past_length, own))
    elif causal and queries > 1:
        scoring = scoring.between(None, counting(queries, past_length + 1).view((queries, 1)))
    return join_heads(k, heads.attend(scoring))


@kernel("Attention", domain=MICROSOFT, refuse=without(["do_rotary", "past_present_share_buffer"]))
def attention(
    k: KernelContext,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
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
) -> tuple[Tensor, ...]:
    sizes = np.array(qkv_hidden_sizes) if qkv_hidden_sizes else None
    parts = split(k, multiply(k, x, weights, bias), sizes, axis=-1, output_count=3)
    query, key, value = (split_heads(k, part, num_heads) for part in parts)
    presents: tuple[Tensor, ...] = ()
    if past or output_count > 1:  # Keys and values share one tensor, [2, batch, heads, tokens, size].
        new = concat(k, *(k.reshape(each, (1, *each.shape)) for each in (key, value)), axis=0)
        presents = (concat(k, past, new, axis=3) if past else new,)
        key, value = pick(presents[0], 0, 0), pick(presents[0], 0, 1)
    result = _attend(
        k,
        query,
        key,
        value,
        scale=scale,
        bias=attention_bias,
        mask=mask_index,
        mask_filter_value=mask_filter_value,
        causal=unidirectional,
        past_length=past.shape[3] if past else 0,
    )
    return (result, *presents)[:output_count]


def _in_buffer(k: KernelContext, buffer: Any, fresh: Tensor, held: Tensor) -> Tensor:
    """The buffer with the new tokens after the `held` ones. It is a copy, unless it is bound as the output too."""
    if buffer.shape[:2] + buffer.shape[3:] != fresh.shape[:2] + fresh.shape[3:]:
        raise ValueError(f"a buffer of shape {list(buffer.shape)} does not fit new tokens of {list(fresh.shape)}")
    if not buffer.storage.may_overwrite:
        k.copy(
            buffer, buffer := k.empty(buffer.shape, buffer.dtype), "copies the buffer, which the caller may still need"
        )
    last = calculate(k, "a0 + a1", held, k.scalar(fresh.shape[2] - 1, INT32)).broadcast_to((fresh.shape[0], 1))
    Cache(buffer, buffer, has_own_past=True).extend(k, fresh, last)
    return buffer


def _of_own_beams(k: KernelContext, cache: Tensor, beams: Tensor | None, held: Tensor) -> Tensor:
    """In a beam search, `beams` says which of a sequence's beams has each earlier token."""
    if beams is None or beams.shape[1] == 1:
        return cache
    (batch, _, places, _), width = cache.shape, k.scalar(beams.shape[1], INT32)
    sources = k.reshape(beams.slice(2, 0, places), (batch, 1, places, 1))
    rows, tokens = sequence(k, batch).view((batch, 1, 1, 1)), sequence(k, places).view((places, 1))
    owners = calculate(k, "select(a1, a1 / a3 * a3 + a0, a2 < a4)", sources, rows, tokens, width, held)
    return gather_elements(k, cache, owners.broadcast_to(cache.shape))


@kernel("MultiHeadAttention", domain=MICROSOFT, refuse=refuse_multi_head)
def multi_head_attention(
    k: KernelContext,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    beams: Tensor | None = None,
    *,
    output_count: int,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor | None, ...]:
    def heads_of(x: Tensor) -> Tensor:
        return x if x.ndim == 4 else split_heads(k, x, num_heads)

    def biased(x: Tensor, start: int) -> Tensor:
        _, count, _, size = x.shape
        if bias and start + count * size > bias.size:
            raise ValueError(f"a bias of {bias.size} numbers is too short for the queries, keys and values")
        return (
            calculate(k, "a0 + a1", x, k.reshape(bias.slice(0, start, count * size), (count, 1, size))) if bias else x
        )

    is_cached = key is not None and key.ndim == 4  # Such keys and values already have their bias.
    if key is None:  # All three are packed as [batch, tokens, heads, 3, size].
        query, key, value = (pick(query, 3, part).move_axis(2, 1) for part in range(3))
    elif value is None:
        key, value = (pick(key, 3, part).move_axis(2, 1) for part in range(2))
    query, key, value = biased(heads_of(query), 0), heads_of(key), heads_of(value)
    if not is_cached:
        width = num_heads * query.shape[3]
        key, value = biased(key, width), biased(value, 2 * width)
    past_length: int | Tensor = past_key.shape[2] if past_key else 0
    presents = key, value
    if past_sequence_length:
        check_shared_buffer(past_key, past_value)
        past_length = k.reshape(past_sequence_length, (1, 1))
        presents = _in_buffer(k, past_key, key, past_length), _in_buffer(k, past_value, value, past_length)
        masks = [each for each in (attention_bias, key_padding_mask) if each and each.ndim > 1]
        seen = min([presents[0].shape[2], *(each.shape[-1] for each in masks)])
        check_range(k, past_length, 0, seen - key.shape[2], "`past_sequence_length` leaves no room for the new tokens")
        key, value = (_of_own_beams(k, each.slice(2, 0, seen), beams, past_length) for each in presents)
    elif past_key and past_value:
        key, value = presents = concat(k, past_key, key, axis=2), concat(k, past_value, value, axis=2)
    result = _attend(
        k,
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
