"""GroupQueryAttention, the attention of decoders. Each sequence's length is read on the device."""

from __future__ import annotations

import numpy as np

from ortwgpu.providers.microsoft import MICROSOFT, refuse_group_query
from ortwgpu.providers.webgpu.kernel.building_blocks import check_range, counting
from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.dispatch import Bind
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.kernel.types import FLOAT32, INT32
from ortwgpu.providers.webgpu.ops.attention.heads import Heads, Scoring, join_heads, split_heads
from ortwgpu.providers.webgpu.ops.attention.rotary import positions_from, rotate
from ortwgpu.providers.webgpu.ops.indexing.views import split


def _extend_cache(k: KernelContext, past: Tensor | None, new: Tensor, positions: Tensor, capacity: int) -> Tensor:
    """Each sequence's new keys or values go after its own past, which may be shorter than the buffer."""
    batch, heads, tokens, size = new.shape
    past = past or new.slice(2, 0, 0)
    if past.shape[:2] + past.shape[3:] != (batch, heads, size):
        raise ValueError(f"a past of shape {list(past.shape)} does not fit new tokens of {list(new.shape)}")
    present, width = k.empty((batch, heads, capacity, size), new.dtype), 4 if size % 4 == 0 else 1
    k.dispatch(
        "extend_cache.wgsl",
        reads={"past": Bind(past, width), "fresh": Bind(new, width), "positions": positions.slice(1, 0, 1)},
        writes={"y": Bind(present, width)},
        threads=present.size // width,
        uniforms={"heads": heads, "size": size // width, "tokens": tokens, "held": past.shape[2], "capacity": capacity},
        reason="copies the cache, with the new tokens after each sequence's own past",
    )
    return present


@kernel(
    "GroupQueryAttention",
    domain=MICROSOFT,
    host_inputs=(6,),
    refuse=refuse_group_query,
)
def group_query_attention(
    k: KernelContext,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: np.ndarray,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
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
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    qk_output: int = 0,
    sliding_window_cache: int = 0,
) -> tuple[Tensor | None, ...]:
    if key and value:
        query = split_heads(k, query, num_heads)
        key, value = split_heads(k, key, kv_num_heads), split_heads(k, value, kv_num_heads)
    else:
        counts = np.array([num_heads, kv_num_heads, kv_num_heads])
        query, key, value = split(k, split_heads(k, query, int(counts.sum())), counts, axis=1, output_count=3)
    (batch, _, tokens, _), total, held = query.shape, total_sequence_length.item(), past_key.shape[2] if past_key else 0
    last = k.reshape(seqlens_k, (batch, 1))  # the place of each sequence's last token
    is_first_prompt = tokens == total  # It has no past, and its shorter sequences are padded on the right.
    fault = "`seqlens_k` does not agree with the new tokens, the past and `total_sequence_length`"
    check_range(k, last, 0 if is_first_prompt else tokens - 1, min(total, held + tokens) - 1, fault)
    if is_first_prompt:
        positions = counting(tokens).broadcast_to((batch, tokens))
    else:
        positions = calculate(k, "a0 + a1", last, counting(tokens, 1 - tokens))

    if do_rotary:
        if not (cos and sin):
            raise ValueError("`do_rotary` needs the inputs `cos_cache` and `sin_cache`")
        if position_ids and is_first_prompt:
            position_ids = positions_from(k, position_ids.view((1,)), tokens)
        turn = cos, sin, position_ids or positions, rotary_interleaved, cos.shape[-1]
        query, key = rotate(k, query, *turn), rotate(k, key, *turn)
    present_key = _extend_cache(k, past_key, key, positions, max(total, held))
    present_value = _extend_cache(k, past_value, value, positions, max(total, held))

    ends = calculate(k, "min(a0, a1) + 1", last, positions if causal else last)
    ends = ends.view((batch, 1, ends.shape[1], 1))
    starts = calculate(k, "a0 - a1", ends, k.scalar(local_window_size, INT32)) if local_window_size >= 0 else None
    bias = attention_bias and attention_bias.slice(-1, 0, min(total, attention_bias.shape[-1]))
    scoring = Scoring().capped(softcap).masked(bias).between(starts, ends, total)
    heads = Heads(k, query, present_key.slice(2, 0, total), present_value.slice(2, 0, total), scale or None)
    if head_sink or smooth_softmax == 1:
        sink = k.reshape(head_sink, (num_heads, 1, 1)) if head_sink else k.scalar(0, FLOAT32)
        result = heads.mix(heads.weights(scoring, sink))
    else:
        result = heads.attend(scoring)
    return (join_heads(k, result), present_key, present_value, None)[:output_count]
