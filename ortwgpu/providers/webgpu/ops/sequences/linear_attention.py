"""ONNX Runtime's operators with a recurrent state, and the gates that come with them."""

from __future__ import annotations

import math
from typing import Any

from ortwgpu.providers.linear_attention import (
    BOUNDED_GATES,
    check_heads,
    gates_of,
    length_epsilon,
    packed_widths,
    refuse_recurrent,
)
from ortwgpu.providers.microsoft import MICROSOFT, without
from ortwgpu.providers.webgpu.kernel.context import MOST_ITERATIONS, KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.dispatch import Bind
from ortwgpu.providers.webgpu.kernel.formula import calculate, formula_from_text
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.kernel.types import FLOAT32, literal
from ortwgpu.providers.webgpu.ops.images.conv import convolve
from ortwgpu.providers.webgpu.ops.indexing.generate import filled
from ortwgpu.providers.webgpu.ops.indexing.views import concat
from ortwgpu.providers.webgpu.ops.norms.normalize import normalize
from ortwgpu.providers.webgpu.ops.products.product import Epilogue, with_vectors

_DEEPEST = 512
"""A thread holds a column of the state."""


def _recur(
    k: KernelContext,
    heads: tuple[Tensor, Tensor, Tensor],
    states: tuple[Tensor, Tensor],
    gates: tuple[Tensor | None, Tensor | None],
    scale: float,
    starts: Tensor | None = None,
) -> Tensor:
    """Shapes are as for `check_heads`. It writes the second state. With `starts` there is one row of all sequences."""
    (query, key, value), (past, present), (decay, beta) = heads, states, gates
    check_heads(query, key, value, past)
    (batch, tokens, count, size), depth = value.shape, key.shape[3]
    if not starts and past.shape[0] != batch:
        raise ValueError(f"a state of shape {list(past.shape)} does not fit {batch} sequences")
    if not 0 < depth <= _DEEPEST or tokens > MOST_ITERATIONS:
        raise ValueError(f"WebGPU takes keys of up to {_DEEPEST} features, and {MOST_ITERATIONS:,} tokens in one run")
    outputs = max(count, query.shape[2])
    result = k.empty((batch, tokens, outputs, size), value.dtype)
    reads = {"queries": Bind(with_vectors(k, query), 4), "keys": Bind(with_vectors(k, key), 4), "values": Bind(value)}
    if decay and decay.size == batch * tokens * count:
        reads["decay"] = Bind(decay)
    elif decay:
        reads["decay"] = Bind(with_vectors(k, k.reshape(decay, (batch, tokens, count, depth))), 4)
    if beta:
        reads["beta"] = Bind(beta.broadcast_to((batch, tokens, count)))
    k.dispatch(
        "linear_attention.wgsl",
        reads=reads | {"past": Bind(past)} | ({"starts": Bind(starts)} if starts else {}),
        writes={"y": result, "present": present},
        threads=past.shape[0] * count * size,
        workgroup_size=32,
        uniforms={"tokens": tokens, "heads": count, "size": size, "scale": scale or 1 / math.sqrt(depth)}
        | {"query_heads": query.shape[2], "key_heads": key.shape[2]},
        constants={"depth": depth, "readers": outputs // count},
        fault="`cu_seqlens` must rise from 0 to the number of tokens" if starts else None,
        flops=8 * value.size * depth,
        reason="each thread takes one column of the state through all tokens, in registers",
    )
    return result


@kernel("LinearAttention", domain=MICROSOFT, refuse=refuse_recurrent)
def linear_attention(
    k: KernelContext,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    state: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    output_count: int,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,
    state_window: int = 0,
) -> tuple[Tensor, ...]:
    (batch, tokens, width), depth = value.shape, query.shape[2] // q_num_heads
    size = width // kv_num_heads
    query, key, value = (
        k.reshape(each, (batch, tokens, each.shape[2] // length, length))
        for each, length in ((query, depth), (key, depth), (value, size))
    )
    past = state or filled(k, (batch, kv_num_heads, depth, size), 0, query.dtype)
    present = k.empty(past.shape, past.dtype)
    result = _recur(k, (query, key, value), (past, present), gates_of(update_rule, decay, beta), scale)
    return (result.view((batch, tokens, result.shape[2] * size)), present)[:output_count]


@kernel("GatedDeltaNet", domain=MICROSOFT, refuse=refuse_recurrent)
def gated_delta_net(
    k: KernelContext,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    starts: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    state: Tensor | None = None,
    a_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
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
) -> tuple[Tensor | None, ...]:
    """Its state has the values' axis first. With `starts`, sequences of different lengths follow each other."""
    if key is None or value is None:
        width, rest = packed_widths(query.shape[-1], state)
        assert state is not None
        parts = (0, width, state.shape[3]), (width, width, state.shape[3]), (2 * width, rest, state.shape[2])
        query, key, value = [
            k.reshape(query.slice(-1, start, length), (*query.shape[:-1], length // size, size))
            for start, length, size in parts
        ]
    outer, (heads, size), depth = value.shape[:-2], value.shape[-2:], key.shape[-1]
    if not (starts or state) and len(outer) == 1:
        raise ValueError("without `cu_seqlens`, the input `initial_state` must tell the batch's size")
    sequences = starts.size - 1 if starts else state.shape[0] if state else outer[0]
    rows = (1, math.prod(outer)) if starts else (sequences, math.prod(outer) // max(sequences, 1))
    query, key, value = (k.reshape(each, (*rows, *each.shape[-2:])) for each in (query, key, value))
    if qk_l2_norm:  # a length is a root mean square times the root of the depth
        epsilon = length_epsilon(gate_activation)
        shrink = k.scalar(depth**-0.5, FLOAT32)
        query, key = (
            normalize(k, each, shrink, None, axis=-1, epsilon=epsilon / depth, centered=False, dtype=FLOAT32)
            for each in (query, key)
        )
    decay, beta = gates_of(update_rule, decay, beta)
    decay = decay and k.reshape(decay, (*rows, heads, depth if decay.ndim > len(outer) + 1 else 1))
    if decay and gate_activation != "none":
        if not (a_log and dt_bias):
            raise ValueError("a `gate_activation` needs the inputs `a_log` and `dt_bias`")
        bounded = f"{literal(gate_lower_bound)} * sigmoid(safe_exp(a1) * (a0 + a2))"
        text = bounded if gate_activation in BOUNDED_GATES else "-safe_exp(a1) * log_add_exp(a0 + a2, 0.0)"
        of_heads = (k.reshape(each, (heads, each.size // heads)) for each in (a_log, dt_bias))
        decay = calculate(k, text, decay, *of_heads, dtype=FLOAT32)
    beta = beta and k.reshape(beta, (*rows, heads))
    if beta and beta_activation == "sigmoid":
        beta = calculate(k, "sigmoid(a0)", beta, dtype=FLOAT32)
    past = state or filled(k, (sequences, heads, size, depth), 0, FLOAT32)
    if past.shape[0] != sequences:
        raise ValueError(f"a state of shape {list(past.shape)} does not fit {sequences} sequences")
    present = k.empty(past.shape, FLOAT32)
    result = _recur(
        k, (query, key, value), (past.move_axis(2, 3), present.move_axis(2, 3)), (decay, beta), scale, starts
    )
    return (result.view((*outer, heads, size)), present, None)[:output_count]


@kernel("CausalConvWithState", domain=MICROSOFT, refuse=refuse_recurrent)
def causal_conv_with_state(
    k: KernelContext,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    output_count: int,
    activation: str = "none",
    dilation: int = 1,
    channels_last: int = 0,
    ndim: int = 1,
    state_window: int = 0,
) -> tuple[Tensor | None, ...]:
    """Each channel has its own taps. The state is the last inputs."""
    (channels, _, taps), axis = weights.shape, 1 if channels_last else 2
    batch, tokens, held = x.shape[0], x.shape[axis], (taps - 1) * dilation
    shape = (*x.shape[:axis], held, *x.shape[axis + 1 :])
    if x.size != batch * tokens * channels or (past and past.shape != shape):
        raise ValueError(
            f"an input of shape {list(x.shape)} does not fit its state or weights of {list(weights.shape)}"
        )
    joined = concat(k, (past or filled(k, shape, 0, x.dtype)).move_axis(axis, 1), x.move_axis(axis, 1), axis=1)
    present = k.empty(shape, x.dtype)
    k.copy(joined.slice(1, tokens, held).move_axis(1, axis), present, "keeps the last inputs as the state")
    if tokens == 0:
        return (x, present, None)[:output_count]
    silu = Epilogue(formula_from_text("a0 * sigmoid(a0)", [FLOAT32], x.dtype)) if activation != "none" else None
    rows = k.reshape(joined, (batch, held + tokens, channels))
    result = convolve(k, rows, weights, bias, dilations=[dilation], group=channels, epilogue=silu)
    return (result.view(x.shape) if channels_last else result.move_axis(1, 2), present, None)[:output_count]


@kernel("LinearAttentionGate", domain=MICROSOFT)
def linear_attention_gate(
    k: KernelContext, a: Tensor, dt_bias: Tensor, decay_scale: Tensor, b: Tensor | None = None, *, output_count: int
) -> tuple[Tensor | None, ...]:
    decay = calculate(k, "a2 * log_add_exp(a0 + a1, 0.0)", a, dt_bias, decay_scale)
    return (decay, b and calculate(k, "sigmoid(a0)", b))[:output_count]


@kernel("GatedRMSNorm", domain=MICROSOFT, refuse=refuse_recurrent)
def gated_rms_norm(
    k: KernelContext, x: Tensor, scale: Tensor, gate: Tensor, *, activation: str = "silu", epsilon: float = 1e-5
) -> Tensor:
    rows = k.reshape(x, (x.size // scale.size, scale.size))
    normalized = normalize(k, rows, scale, None, axis=-1, epsilon=epsilon, centered=False, dtype=FLOAT32)
    return calculate(k, "a1 * sigmoid(a0)" + " * a0" * (activation != "sigmoid"), gate, normalized.view(x.shape))


@kernel("GatedAdd", domain=MICROSOFT, refuse=without(inputs={3: "gate_weight"}))
def gated_add(k: KernelContext, x: Tensor, y: Tensor, gate: Tensor, _refused: None = None) -> Tensor:
    return calculate(k, "a0 + a1 * a2", x, y, gate)
