"""GroupQueryAttention, the attention of decoders: which kernels run. Each sequence's length is read on the device.

One new token takes one dispatch. A prompt takes the same steps one by one: norm, rotation, cache and attention.
`group_query_inputs.py` checks the inputs, and `cache.py` keeps the keys and values.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ortwgpu.providers.long_rope import LongRope, long_rope_argument
from ortwgpu.providers.microsoft import MICROSOFT, refuse_group_query
from ortwgpu.providers.webgpu.kernel.building_blocks import bindings_of, check_range, counting, fail_if
from ortwgpu.providers.webgpu.kernel.context import CANNOT_APPEND, KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.kernel.types import FLOAT32, INT32
from ortwgpu.providers.webgpu.ops.attention.attend import DEEPEST
from ortwgpu.providers.webgpu.ops.attention.attend_cache import LARGEST_HEAD, NewToken, Sight, attend_cache
from ortwgpu.providers.webgpu.ops.attention.cache import Cache
from ortwgpu.providers.webgpu.ops.attention.group_query_inputs import Preparation, as_heads, norm_weights, rotary_tables
from ortwgpu.providers.webgpu.ops.attention.heads import Heads, Scoring, join_heads
from ortwgpu.providers.webgpu.ops.attention.rotary import positions_from, rotate
from ortwgpu.providers.webgpu.ops.norms.normalize import normalize

_FEW_TOKENS = 8
_FEW_FOR_A_LONG_CACHE, _LONG_CACHE = 32, 1024
"""Blocks of queries would be too few workgroups, each going through the whole cache."""
_WRONG_LENGTH = "`seqlens_k` does not agree with the new tokens, the past and `total_sequence_length`"
_WRONG_LENGTH_OR_POSITION = f"{_WRONG_LENGTH}, or a position is out of range for the rotary cache"


class _Attention(NamedTuple):
    query: Tensor
    key: Tensor
    value: Tensor
    keys: Cache
    values: Cache
    preparation: Preparation
    sight: Sight
    total: int
    """No sequence is longer."""
    is_exact: bool
    """Whether the model gave the `total` as its longest sequence's length, and not as a mask's width."""

    @property
    def is_first_prompt(self) -> bool:
        """It has no past, and its shorter sequences are padded on the right."""
        return self.query.shape[2] == self.total

    @property
    def has_vectors(self) -> bool:
        """Whether `attend_cache` can read the heads."""
        is_aligned = self.keys.present.has_vectors() and self.values.present.has_vectors()
        return 0 < self.query.shape[3] <= LARGEST_HEAD and is_aligned


@kernel(
    "GroupQueryAttention",
    domain=MICROSOFT,
    host_inputs=(6,),
    refuse=refuse_group_query,
    extra_arguments=long_rope_argument,
)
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
    long_rope: LongRope,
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
    query, key, value = as_heads(k, query, key, value, num_heads, kv_num_heads)
    (batch, _, tokens, size), fresh, held = query.shape, key.shape[2], past_key.shape[2] if past_key else 0
    if isinstance(total_sequence_length, Tensor):
        is_one_buffer = past_key is not None and past_key.storage.may_overwrite
        total, is_exact = min(total_sequence_length.shape[-1], held if is_one_buffer else held + fresh), False
    else:
        total, is_exact = total_sequence_length.item(), True
    if total < tokens:
        raise ValueError(_WRONG_LENGTH)
    keys, values = Cache.pair(k, (past_key, past_value), key, value, total)
    preparation = Preparation(
        tables=(rotary_tables(size, cos, sin) if do_rotary else {}) | norm_weights(size, q_norm_weight, k_norm_weight),
        epsilons=(q_norm_epsilon or qk_norm_epsilon, k_norm_epsilon or qk_norm_epsilon),
        interleaved=bool(rotary_interleaved),
        long_rope=long_rope,
        position_ids=position_ids,
    )
    sink = head_sink or (k.scalar(0, FLOAT32).broadcast_to((num_heads,)) if smooth_softmax == 1 else None)
    sight = Sight(
        last=k.reshape(seqlens_k, (batch, 1)),
        shortest=tokens if is_exact and tokens != total else 1,
        longest=min(total, held + fresh, attention_bias.shape[-1] if attention_bias else total),
        scale=scale or 1 / math.sqrt(size or 1),
        causal=bool(causal),
        window=local_window_size,
        softcap=softcap,
        bias=attention_bias,
        sink=sink and k.reshape(sink, (num_heads,)),
    )
    if sight.longest > long_rope.longest_known:
        fail_if(k, "x >= known", sight.last, long_rope.refusal, known=long_rope.longest_known)
    attention = _Attention(query, key, value, keys, values, preparation, sight, total, is_exact)
    result = _one_token(k, attention) if _suits_one_dispatch(k, attention) else _step_by_step(k, attention)
    return (result, keys.present, values.present, None)[:output_count]


def _suits_one_dispatch(k: KernelContext, attention: _Attention) -> bool:
    query, key, value, keys, values, preparation, sight = attention[:7]
    if not (query.shape[2] == key.shape[2] == 1 and attention.has_vectors) or preparation.position_ids:
        return False
    # Packed queries, keys and values take one binding. The result and the fault take two more.
    sources = {each.storage: each for each in (query, key, value)}.values()
    others = keys.present, values.present, sight.last, sight.bias, sight.sink, *preparation.tables.values()
    return bindings_of(k, *sources, *others) + 2 <= k.target.binding_slots


def _one_token(k: KernelContext, attention: _Attention) -> Tensor:
    query, key, value, keys, values, preparation, sight = attention[:7]
    fault = _WRONG_LENGTH
    if "cos" in preparation.tables:
        sight, fault = (
            sight._replace(longest=min(sight.longest, preparation.longest_sequence)),
            _WRONG_LENGTH_OR_POSITION,
        )
    if keys.keeps_past or values.keeps_past:
        sight, fault = sight._replace(shortest=keys.past.shape[2] + 1), CANNOT_APPEND
    keys.extend(k, key, sight.last, leaves_gap=True)
    values.extend(k, value, sight.last, leaves_gap=True)
    return attend_cache(k, query, keys.present, values.present, sight, NewToken(key, value, preparation, fault))


def _step_by_step(k: KernelContext, attention: _Attention) -> Tensor:
    keys, values, sight = attention.keys, attention.values, attention.sight
    batch, _, tokens, size = attention.query.shape
    check_range(k, sight.last, sight.shortest - 1, sight.longest - 1, _WRONG_LENGTH)
    positions = calculate(k, "max(a0 - a1, 0) + a2", sight.last, k.scalar(tokens - 1, INT32), counting(tokens))
    query, key = _prepared(k, attention, positions)
    keys.extend(k, key, sight.last)
    values.extend(k, attention.value, sight.last)
    # The plain kernels would store the scores of all `total` keys, though a sequence may have far fewer.
    is_full = attention.is_first_prompt or (attention.is_exact and (batch == 1 or not values.is_in_place))
    wastes_memory = not is_full and (size > DEEPEST or k.target.options.kernels == "plain")
    compiles_slowly = k.target.is_software and size > 128  # minutes, for the unrolled kernel of many queries
    are_few = tokens <= (_FEW_FOR_A_LONG_CACHE if sight.longest >= _LONG_CACHE else _FEW_TOKENS)
    if attention.has_vectors and (are_few or compiles_slowly or wastes_memory):
        return attend_cache(k, query, keys.present, values.present, sight)
    used_keys, used_values = (each.present.slice(2, 0, sight.longest) for each in (keys, values))
    return _attend_many(k, query, used_keys, used_values, sight, positions)


def _prepared(k: KernelContext, attention: _Attention, positions: Tensor) -> tuple[Tensor, Tensor]:
    """The queries and the new keys, normalized and turned."""
    query, key, (tables, epsilons, interleaved, long_rope, given) = (
        attention.query,
        attention.key,
        attention.preparation,
    )
    if "q_norm" in tables:
        query = normalize(k, query, tables["q_norm"], None, axis=-1, epsilon=epsilons[0], centered=False)
        key = normalize(k, key, tables["k_norm"], None, axis=-1, epsilon=epsilons[1], centered=False)
    if "cos" not in tables:
        return query, key
    if given and attention.is_first_prompt:
        positions = positions_from(k, k.reshape(given, (given.size,)).slice(0, 0, 1), query.shape[2])
    elif given:
        positions = given
    elif long_rope.offset:
        offset = k.scalar(long_rope.offset, INT32)
        positions = calculate(k, "a0 + select(0, a2, a1 >= a2)", positions, attention.sight.last, offset)
    turn = tables["cos"], tables["sin"], positions, interleaved, tables["cos"].shape[1]
    return rotate(k, query, *turn), rotate(k, key, *turn) if key.shape[2] else key


def _attend_many(
    k: KernelContext, query: Tensor, keys: Tensor, values: Tensor, sight: Sight, positions: Tensor
) -> Tensor:
    """Many queries share each key that they load. Blocks of keys that are out of their sight are skipped."""
    ends = calculate(k, "min(a0, a1) + 1", sight.last, positions if sight.causal else sight.last)
    ends = ends.view((ends.shape[0], 1, ends.shape[1], 1))
    starts = calculate(k, "a0 - a1", ends, k.scalar(sight.window, INT32)) if sight.window >= 0 else None
    bias = sight.bias and sight.bias.slice(-1, 0, keys.shape[2])
    scoring = Scoring().capped(sight.softcap).masked(bias).between(starts, ends)
    sink = sight.sink and k.reshape(sight.sink, (sight.sink.size, 1, 1))
    return join_heads(k, Heads(k, query, keys, values, sight.scale).attend(scoring, sink=sink))
