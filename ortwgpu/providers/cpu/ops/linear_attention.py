"""ONNX Runtime's operators with a recurrent state, and the gates that come with them."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from ortwgpu.providers.cpu.arrays import Array, computes_in_float32, widen
from ortwgpu.providers.cpu.ops.activations import sigmoid, softplus, swish
from ortwgpu.providers.cpu.ops.normalization import rms_normalization
from ortwgpu.providers.cpu.table import MICROSOFT, kernel
from ortwgpu.providers.linear_attention import (
    BOUNDED_GATES,
    check_heads,
    gates_of,
    length_epsilon,
    packed_widths,
    refuse_recurrent,
)
from ortwgpu.providers.microsoft import without


def _recur(
    query: Array, key: Array, value: Array, state: Array, decay: Array | None, beta: Array | None, scale: float
) -> tuple[Array, Array]:
    """Shapes are as for `check_heads`. The gates have a row for each token."""
    check_heads(query, key, value, state)
    (batch, tokens, heads, size), depth = value.shape, key.shape[3]
    outputs, state = max(heads, query.shape[2]), state.astype(np.float32)
    query = query.repeat(outputs // query.shape[2], 2).reshape(batch, tokens, heads, outputs // heads, depth)
    key, results = (
        key.repeat(heads // key.shape[2], 2),
        np.empty((batch, tokens, heads, outputs // heads, size), np.float32),
    )
    for token in range(tokens):
        row, update = key[:, token, :, None], value[:, token, :, None]
        if decay is not None:
            state *= np.exp(decay[:, token]).reshape(batch, heads, -1, 1)
        if beta is not None:
            update = beta[:, token].reshape(batch, -1, 1, 1) * (update - row @ state)
        state += row.mT * update
        results[:, token] = query[:, token] @ state
    return results.reshape(batch, tokens, outputs, size) * np.float32(scale or 1 / math.sqrt(depth)), state


@kernel("LinearAttention", domain=MICROSOFT, refuse=refuse_recurrent)
def linear_attention(
    query: Array,
    key: Array,
    value: Array,
    state: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    *,
    output_count: int,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,
    state_window: int = 0,
) -> tuple[Array, ...]:
    (batch, tokens, width), dtype, depth = value.shape, query.dtype, query.shape[2] // q_num_heads
    size = width // kv_num_heads
    query, key, value = (
        widen(each).reshape(batch, tokens, each.shape[2] // length, length)
        for each, length in ((query, depth), (key, depth), (value, size))
    )
    state = np.zeros((batch, kv_num_heads, depth, size), dtype) if state is None else state
    decay, beta = map(widen, gates_of(update_rule, decay, beta))
    result, final = _recur(query, key, value, state, decay, beta, scale)
    return (result.reshape(batch, tokens, result.shape[2] * size).astype(dtype), final.astype(state.dtype))[
        :output_count
    ]


@kernel("GatedDeltaNet", domain=MICROSOFT, refuse=refuse_recurrent)
def gated_delta_net(
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    starts: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    state: Array | None = None,
    a_log: Array | None = None,
    dt_bias: Array | None = None,
    *_for_speculation: Any,
    output_count: int,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    gate_activation: str = "none",
    gate_lower_bound: float = -5.0,
    beta_activation: str = "none",
    qk_l2_norm: int = 0,
    chunk_size: int = 64,
    state_update_capacity: int = 0,
) -> tuple[Array | None, ...]:
    """Its state has the values' axis first. With `starts`, sequences of different lengths follow each other."""
    if key is None or value is None:
        width, _ = packed_widths(query.shape[-1], state)
        assert state is not None
        parts = zip(np.split(query, [width, 2 * width], -1), (state.shape[3], state.shape[3], state.shape[2]))
        query, key, value = (each.reshape(*each.shape[:-1], each.shape[-1] // size, size) for each, size in parts)
    outer, (heads, size), depth, dtype = value.shape[:-2], value.shape[-2:], key.shape[-1], query.dtype
    if starts is None and state is None and len(outer) == 1:
        raise ValueError("without `cu_seqlens`, the input `initial_state` must tell the batch's size")
    sequences = len(starts) - 1 if starts is not None else outer[0] if state is None else len(state)
    tokens = math.prod(outer)
    query, key, value = (widen(each).reshape(1, tokens, *each.shape[-2:]) for each in (query, key, value))
    if qk_l2_norm:
        epsilon = length_epsilon(gate_activation)
        query, key = (
            each / np.sqrt((each * each).sum(-1, keepdims=True) + np.float32(epsilon)) for each in (query, key)
        )
    decay, beta = map(widen, gates_of(update_rule, decay, beta))
    if decay is not None:
        decay = decay.reshape(1, tokens, heads, depth if decay.ndim > len(outer) + 1 else 1)
        if gate_activation != "none":
            if a_log is None or dt_bias is None:
                raise ValueError("a `gate_activation` needs the inputs `a_log` and `dt_bias`")
            rate, raw = np.exp(a_log)[:, None], decay + dt_bias.reshape(heads, -1)
            is_bounded = gate_activation in BOUNDED_GATES
            decay = gate_lower_bound * sigmoid(rate * raw) if is_bounded else -rate * softplus(raw)
    if beta is not None:
        beta = (sigmoid(beta) if beta_activation == "sigmoid" else beta).reshape(1, tokens, heads)
    bounds = np.arange(sequences + 1) * (tokens // max(sequences, 1)) if starts is None else starts
    if bounds[0] != 0 or bounds[-1] != tokens or (np.diff(bounds) < 0).any():
        raise ValueError(f"{tokens} tokens do not form sequences that start at {bounds.tolist()}")
    final = np.zeros((sequences, heads, size, depth), np.float32) if state is None else state.copy()
    result = np.empty_like(value)
    for index, (start, stop) in enumerate(itertools.pairwise(bounds)):
        own: list[Any] = [None if each is None else each[:, start:stop] for each in (query, key, value, decay, beta)]
        result[:, start:stop], last = _recur(own[0], own[1], own[2], final[index, None].mT, own[3], own[4], scale)
        final[index] = last[0].mT
    return (result.reshape(*outer, heads, size).astype(dtype), final, None)[:output_count]


@kernel("CausalConvWithState", domain=MICROSOFT, refuse=refuse_recurrent)
@computes_in_float32
def causal_conv_with_state(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    past: Array | None = None,
    *,
    output_count: int,
    activation: str = "none",
    dilation: int = 1,
    channels_last: int = 0,
    ndim: int = 1,
    state_window: int = 0,
) -> tuple[Array | None, ...]:
    """Each channel has its own taps. The state is the last inputs."""
    (channels, _, taps), axis = weights.shape, 1 if channels_last else 2
    tokens, held = x.shape[axis], (taps - 1) * dilation
    shape = (*x.shape[:axis], held, *x.shape[axis + 1 :])
    if x.size != len(x) * tokens * channels or (past is not None and past.shape != shape):
        raise ValueError(
            f"an input of shape {list(x.shape)} does not fit its state or weights of {list(weights.shape)}"
        )
    joined = np.concatenate([np.zeros(shape, x.dtype) if past is None else past, x], axis)
    rows = np.moveaxis(joined, axis, 1).reshape(len(x), held + tokens, channels)
    result: Any = sum(
        (rows[:, tap * dilation :][:, :tokens] * weights[:, 0, tap] for tap in range(taps)),
        np.float32(0) if bias is None else bias,
    )
    result = result if activation == "none" else swish(result)
    present = joined.take(range(tokens, tokens + held), axis)
    return (result.reshape(x.shape) if channels_last else result.mT, present, None)[:output_count]


@kernel("LinearAttentionGate", domain=MICROSOFT)
@computes_in_float32
def linear_attention_gate(
    a: Array, dt_bias: Array, decay_scale: Array, b: Array | None = None, *, output_count: int
) -> tuple[Array | None, ...]:
    return (decay_scale * softplus(a + dt_bias), None if b is None else sigmoid(b))[:output_count]


@kernel("GatedRMSNorm", domain=MICROSOFT, refuse=refuse_recurrent)
@computes_in_float32
def gated_rms_norm(x: Array, scale: Array, gate: Array, *, activation: str = "silu", epsilon: float = 1e-5) -> Array:
    normalized = rms_normalization(x.reshape(-1, scale.size), scale, epsilon=epsilon)[0].reshape(x.shape)
    return normalized * (sigmoid(gate) if activation == "sigmoid" else swish(gate))


@kernel("GatedAdd", domain=MICROSOFT, refuse=without(inputs={3: "gate_weight"}))
def gated_add(x: Array, y: Array, gate: Array, _refused: None = None) -> Array:
    return x + y * gate
