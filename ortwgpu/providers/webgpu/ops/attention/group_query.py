"""GroupQueryAttention, the attention of decoders. Each sequence's length is read on the device.

One new token takes one dispatch. A prompt takes the same steps one by one: norm, rotation, cache and attention.
"""

from __future__ import annotations

import math

import numpy as np

from ortwgpu.providers.microsoft import MICROSOFT, refuse_group_query
from ortwgpu.providers.webgpu.kernel.building_blocks import bindings_of, check_range, counting
from ortwgpu.providers.webgpu.kernel.context import CANNOT_APPEND, KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.kernel.types import FLOAT32, INT32
from ortwgpu.providers.webgpu.ops.attention.attend_cache import LARGEST_HEAD, NewToken, Sight, attend_cache
from ortwgpu.providers.webgpu.ops.attention.cache import Cache
from ortwgpu.providers.webgpu.ops.attention.heads import Heads, Scoring, join_heads, split_heads
from ortwgpu.providers.webgpu.ops.attention.rotary import positions_from, rotate
from ortwgpu.providers.webgpu.ops.norms.normalize import normalize

_FEW_TOKENS = 8
_WRONG_LENGTH = "`seqlens_k` does not agree with the new tokens, the past and `total_sequence_length`"
_WRONG_LENGTH_OR_POSITION = f"{_WRONG_LENGTH}, or a position is out of range for the rotary cache"


@kernel("GroupQueryAttention", domain=MICROSOFT, host_inputs=(6,), refuse=refuse_group_query)
def group_query_attention(
    k: KernelContext,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: np.ndarray | Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    _k_scale: None = None,
    _v_scale: None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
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
) -> tuple[Tensor | None, ...]:
    """In place of `total_sequence_length` a fusion may give the attention mask, whose width bounds it."""
    query, key, value = _as_heads(k, query, key, value, num_heads, kv_num_heads)
    (batch, _, tokens, size), fresh, held = query.shape, key.shape[2], past_key.shape[2] if past_key else 0
    if isinstance(total_sequence_length, Tensor):
        is_one_buffer = past_key is not None and past_key.storage.may_overwrite
        total, is_exact = min(total_sequence_length.shape[-1], held if is_one_buffer else held + fresh), False
    else:
        total, is_exact = total_sequence_length.item(), True
    if total < tokens:
        raise ValueError(_WRONG_LENGTH)
    keys, values = (Cache.growing(k, *each, max(total, held)) for each in ((past_key, key), (past_value, value)))
    is_first_prompt = tokens == total  # It has no past, and its shorter sequences are padded on the right.
    sight = Sight(
        last=k.reshape(seqlens_k, (batch, 1)),
        shortest=tokens if is_exact and not is_first_prompt else 1,
        longest=min(total, held + fresh, attention_bias.shape[-1] if attention_bias else total),
        scale=scale or 1 / math.sqrt(size or 1),
        causal=bool(causal),
        window=local_window_size,
        softcap=softcap,
        bias=attention_bias,
        sink=(k.reshape(head_sink, (num_heads,)) if head_sink else _zero_sink(k, num_heads, smooth_softmax)),
    )
    tables = _tables(size, do_rotary, cos, sin, q_norm_weight, k_norm_weight)
    epsilons = q_norm_epsilon or qk_norm_epsilon, k_norm_epsilon or qk_norm_epsilon
    # A sequence longer than this takes its angles from a second table, which starts at this row (LongRoPE).
    long_from = k.target.options.long_rotary_offset
    presents = keys.present, values.present
    has_vectors = 0 < size <= LARGEST_HEAD and presents[0].has_vectors() and presents[1].has_vectors()

    # Packed queries, keys and values take one binding. The result and the fault take two more.
    sources = {each.storage: each for each in (query, key, value)}.values()
    bound = bindings_of(k, *sources, *presents, sight.last, sight.bias, sight.sink, *tables.values()) + 2
    if tokens == fresh == 1 and has_vectors and not position_ids and bound <= k.target.binding_slots:
        fault = _WRONG_LENGTH
        if do_rotary:
            rows = tables["cos"].shape[0]
            places = max(rows - long_from, min(long_from, rows))
            sight, fault = sight._replace(longest=min(sight.longest, places)), _WRONG_LENGTH_OR_POSITION
        if keys.keeps_past or values.keeps_past:
            sight, fault = sight._replace(shortest=held + 1), CANNOT_APPEND
        keys.extend(k, key, sight.last, leaves_gap=True)
        values.extend(k, value, sight.last, leaves_gap=True)
        new = NewToken(key, value, tables, epsilons, bool(rotary_interleaved), fault)
        return (attend_cache(k, query, *presents, sight, new), *presents, None)[:output_count]

    check_range(k, sight.last, sight.shortest - 1, sight.longest - 1, _WRONG_LENGTH)
    positions = calculate(k, "max(a0 - a1, 0) + a2", sight.last, k.scalar(tokens - 1, INT32), counting(tokens))
    if q_norm_weight:
        query = normalize(k, query, q_norm_weight, None, axis=-1, epsilon=epsilons[0], centered=False)
        key = normalize(k, key, k_norm_weight, None, axis=-1, epsilon=epsilons[1], centered=False)
    if do_rotary:
        if position_ids and is_first_prompt:
            position_ids = positions_from(k, position_ids.view((1,)), tokens)
        elif long_from and not position_ids:
            position_ids = calculate(
                k, "a0 + select(0, a2, a1 >= a2)", positions, sight.last, k.scalar(long_from, INT32)
            )
        turn = tables["cos"], tables["sin"], position_ids or positions, rotary_interleaved, tables["cos"].shape[1]
        query, key = rotate(k, query, *turn), rotate(k, key, *turn) if fresh else key
    keys.extend(k, key, sight.last)
    values.extend(k, value, sight.last)
    # Past a sequence's end, a buffer that is written in place holds leftovers, which must not even be multiplied by 0.
    is_all_written = is_first_prompt or (is_exact and (batch == 1 or not (keys.is_in_place or values.is_in_place)))
    compiles_slowly = k.target.is_software and size > 128  # minutes, for the unrolled kernel of many queries
    if has_vectors and (tokens <= _FEW_TOKENS or compiles_slowly or not is_all_written):
        result = attend_cache(k, query, *presents, sight)
    else:
        used_keys, used_values = (each.slice(2, 0, total) for each in presents)
        result = _attend_masked(k, query, used_keys, used_values, sight, positions)
    return (result, *presents, None)[:output_count]


def _as_heads(
    k: KernelContext, query: Tensor, key: Tensor | None, value: Tensor | None, heads: int, key_heads: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Each as [batch, heads, tokens, size]. A layer that shares another's cache has empty keys and values."""
    if key_heads < 1 or heads % key_heads:
        raise ValueError(f"{heads} query heads cannot share {key_heads} key heads")

    def split(x: Tensor, count: int) -> Tensor:
        return split_heads(k, x if x.strides[-1:] == (1,) else k.contiguous(x), count)

    if not (key and value):
        packed = split(query, heads + 2 * key_heads)
        return (
            packed.slice(1, 0, heads),
            packed.slice(1, heads, key_heads),
            packed.slice(1, heads + key_heads, key_heads),
        )
    query, key, value = split(query, heads), split(key, key_heads), split(value, key_heads)
    if key.shape != value.shape or key.shape[::3] != query.shape[::3] or key.shape[2] not in (0, query.shape[2]):
        shapes = [list(each.shape) for each in (query, key, value)]
        raise ValueError(f"queries, keys and values of shapes {shapes} do not fit")
    return query, key, value


def _zero_sink(k: KernelContext, heads: int, smooth_softmax: int) -> Tensor | None:
    return k.scalar(0, FLOAT32).broadcast_to((heads,)) if smooth_softmax == 1 else None


def _tables(
    size: int, do_rotary: int, cos: Tensor | None, sin: Tensor | None, q_norm: Tensor | None, k_norm: Tensor | None
) -> dict[str, Tensor]:
    tables: dict[str, Tensor] = {}
    if do_rotary:
        if not (cos and sin):
            raise ValueError("`do_rotary` needs the inputs `cos_cache` and `sin_cache`")
        if cos.shape != sin.shape or cos.ndim != 2 or 2 * cos.shape[1] > size:
            raise ValueError(f"rotary caches of {list(cos.shape)} and {list(sin.shape)} do not fit {size} features")
        tables |= {"cos": cos, "sin": sin}
    if q_norm or k_norm:
        if not (q_norm and k_norm and q_norm.shape == k_norm.shape == (size,)):
            raise ValueError(f"give both `q_norm_weight` and `k_norm_weight`, each with {size} elements")
        tables |= {"q_norm": q_norm, "k_norm": k_norm}
    return tables


def _attend_masked(
    k: KernelContext, query: Tensor, keys: Tensor, values: Tensor, sight: Sight, positions: Tensor
) -> Tensor:
    """Many queries share each key that they load. All keys are scored, and those out of sight are masked."""
    length = keys.shape[2]
    ends = calculate(k, "min(a0, a1) + 1", sight.last, positions if sight.causal else sight.last)
    ends = ends.view((ends.shape[0], 1, ends.shape[1], 1))
    starts = calculate(k, "a0 - a1", ends, k.scalar(sight.window, INT32)) if sight.window >= 0 else None
    bias = sight.bias and sight.bias.slice(-1, 0, min(length, sight.bias.shape[-1]))
    scoring = Scoring().capped(sight.softcap).masked(bias).between(starts, ends, length)
    heads = Heads(k, query, keys, values, sight.scale)
    if sight.sink:
        return join_heads(k, heads.mix(heads.weights(scoring, k.reshape(sight.sink, (sight.sink.size, 1, 1)))))
    return join_heads(k, heads.attend(scoring))
