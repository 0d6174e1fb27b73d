"""ONNX's own Attention operator."""

from __future__ import annotations

import numpy as np

from ortwgpu.ir.schemas import NEWEST_OPSET
from ortwgpu.providers.webgpu.kernel.building_blocks import as_type
from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.kernel.types import INT32
from ortwgpu.providers.webgpu.ops.attention.heads import Heads, Scoring, join_heads, split_heads
from ortwgpu.providers.webgpu.ops.indexing.views import concat


@kernel("Attention", opsets=(23, NEWEST_OPSET))
def attention(
    k: KernelContext,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    wanted_outputs: frozenset[int],
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
) -> tuple[Tensor | None, ...]:
    """The softmax is always taken in float32."""
    is_joined = query.ndim == 3
    if is_joined:
        query = split_heads(k, query, q_num_heads)
        key, value = split_heads(k, key, kv_num_heads), split_heads(k, value, kv_num_heads)
    if (past_key is None) != (past_value is None) or (past_key and lengths):
        raise ValueError("give `past_key` and `past_value` together, and then no `nonpad_kv_seqlen`")
    if past_key and past_value:
        key, value = concat(k, past_key, key, axis=2), concat(k, past_value, value, axis=2)
    heads, queries, keys = Heads(k, query, key, value, scale), query.shape[2], key.shape[2]

    # Queries follow the past or, where each sequence has its own length, are its last tokens.
    places = np.arange(queries)[:, None] + (past_key.shape[2] if past_key else -queries if lengths else 0)
    lengths = lengths and k.reshape(lengths, (lengths.size, 1, 1, 1))
    ahead = 0 if is_causal else right_window_size
    starts = _bounds(k, places - min(left_window_size, keys + queries), lengths) if left_window_size >= 0 else None
    ends = _bounds(k, places + min(ahead, keys + queries) + 1, lengths) if ahead >= 0 else None
    ends = ends or (lengths and as_type(k, lengths, INT32))

    capped = Scoring().capped(softcap)
    scoring = capped.masked(mask and _for_all_keys(k, mask, keys)).between(starts, ends)
    result = heads.attend(scoring, may_see_nothing=bool(mask or lengths or starts))
    shown = None
    if 3 in wanted_outputs:
        stages = Scoring(), capped, scoring
        shown = heads.weights(scoring) if qk_matmul_output_mode == 3 else heads.scores(stages[qk_matmul_output_mode])
        shown = as_type(k, shown, query.dtype)
    return (join_heads(k, result) if is_joined else result, key, value, shown)[: max(wanted_outputs) + 1]


def _bounds(k: KernelContext, places: np.ndarray, lengths: Tensor | None) -> Tensor:
    """With `lengths`, the places count from each sequence's end, and none lies past it."""
    bounds = Tensor.constant(places.astype(INT32))
    return calculate(k, "min(a0, 0) + i32(a1)", bounds, lengths) if lengths else bounds


def _for_all_keys(k: KernelContext, mask: Tensor, keys: int) -> Tensor:
    """A mask that is too short hides the keys past its end."""
    if mask.ndim == 0 or mask.shape[-1] >= keys:
        return mask
    longer = k.full((*mask.shape[:-1], keys), -np.inf if mask.dtype.kind == "f" else 0, mask.dtype)
    k.copy(mask, longer.slice(-1, 0, mask.shape[-1]))
    return longer
