"""RNN, GRU and LSTM. They differ only in one step's arithmetic; `_unroll` does the rest."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ortwgpu.providers.cpu.arrays import Array, computes_in_float32
from ortwgpu.providers.cpu.ops.activations import elu, hard_sigmoid, leaky_relu, relu, sigmoid, softplus, softsign
from ortwgpu.providers.cpu.ops.products import matmul
from ortwgpu.providers.cpu.ops.quantization import dynamic_quantize_matmul
from ortwgpu.providers.cpu.table import MICROSOFT, kernel, since

Activation = Callable[[Array], Array]
Step = Callable[..., tuple[Array, ...]]
"""From a direction's number, its activations, the projected input and the states, to the new states."""

ACTIVATIONS: dict[str, Any] = {
    "affine": lambda x, *, alpha=1.0, beta=0.0: alpha * x + beta,
    "elu": elu,
    "hardsigmoid": hard_sigmoid,
    "leakyrelu": leaky_relu,
    "relu": relu,
    "scaledtanh": lambda x, *, alpha=1.0, beta=1.0: alpha * np.tanh(beta * x),
    "sigmoid": sigmoid,
    "softplus": softplus,
    "softsign": softsign,
    "tanh": lambda x: np.tanh(x),
    "thresholdedrelu": lambda x, *, alpha=1.0: np.where(x > alpha, x, 0),
}


def _unknown_activations(node: ir.Node) -> str | None:
    unknown = [name for name in node.attributes.get_strings("activations", ()) if name.lower() not in ACTIVATIONS]
    return f"its {node.op_type} kernel has no activation {unknown[0]!r}" if unknown else None


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    """A function that has an alpha or a beta takes the next of that list, and its default once the list is used up."""
    lists = {"alpha": list(alphas), "beta": list(betas)}
    functions: list[Activation] = []
    for function in (ACTIVATIONS[name.lower()] for name in names):
        taken = {key: lists[key].pop(0) for key in inspect.signature(function).parameters if lists.get(key)}
        functions.append(functools.partial(function, **taken))
    return functions


def _project(x: Array, weights: Array, side: int, quantization: Sequence[Array]) -> Array:
    """x times one direction's transposed weights. If those are integers, `quantization` has scales and zero points."""
    if quantization:
        return dynamic_quantize_matmul(x, weights[side].T, *(each[side] for each in quantization))
    return matmul(x, weights[side].T)


def _unroll(
    step: Step,
    functions: list[Activation],
    x: Array,
    w: Array,
    bias: Array | None,
    lengths: Array | None,
    initial_states: Sequence[Array | None],
    size: int,
    direction: str,
    layout: int,
    quantization: Sequence[Array] = (),
) -> tuple[Array, ...]:
    """All hidden states, and then the last of each state. Steps past a sequence's length give zeros."""
    if layout:
        x = x.swapaxes(0, 1)
        initial_states = [None if state is None else state.swapaxes(0, 1) for state in initial_states]
    steps, batch = x.shape[:2]
    if len(w) != 1 + (direction == "bidirectional"):
        raise ValueError(f"weights of shape {list(w.shape)} do not fit the direction {direction!r}")
    if lengths is not None and lengths.size and not 0 <= lengths.min() <= lengths.max() <= steps:
        raise ValueError(f"`sequence_lens` must lie between 0 and {steps}")
    per_side = len(functions) // len(w)
    outputs = np.zeros((steps, len(w), batch, size), x.dtype)
    finals = np.zeros((len(initial_states), len(w), batch, size), x.dtype)

    for side in range(len(w)):
        own_functions = functions[side * per_side : (side + 1) * per_side]
        projected = _project(x, w, side, quantization)  # The input's share of every step is one large product.
        if bias is not None:
            projected += bias[side]
        states = [np.zeros((batch, size), x.dtype) if state is None else state[side] for state in initial_states]
        for time in reversed(range(steps)) if side or direction == "reverse" else range(steps):
            running = True if lengths is None else (time < lengths)[:, None]
            updated = step(side, own_functions, projected[time], *states)
            states = [np.where(running, new, old) for new, old in zip(updated, states)]
            np.copyto(outputs[time, side], states[0], where=running)
        finals[:, side] = states
    return (outputs.transpose(2, 0, 1, 3), *finals.swapaxes(1, 2)) if layout else (outputs, *finals)


def _clipped(x: Array, clip: float | None) -> Array:
    return x if clip is None else x.clip(-clip, clip)


def _both_biases(bias: Array | None) -> Array | None:
    """ONNX gives one bias for the input and one for the state, side by side. Usually only their sum matters."""
    return None if bias is None else bias.reshape(len(bias), 2, -1).sum(1)


@kernel("RNN", opsets=since(7), refuse=_unknown_activations)
@computes_in_float32
def rnn(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    initial_hidden: Array | None = None,
    *,
    output_count: int,
    clip: float | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Array, ...]:
    def step(side: int, functions: list[Activation], projected: Array, hidden: Array) -> tuple[Array]:
        return (functions[0](_clipped(projected + hidden @ r[side].T, clip)),)

    chosen = _activations(activations or ["Tanh"] * len(w), activation_alpha, activation_beta)
    outputs = _unroll(step, chosen, x, w, _both_biases(bias), lengths, [initial_hidden], r.shape[2], direction, layout)
    return outputs[:output_count]


@kernel("GRU", opsets=since(7), refuse=_unknown_activations)
@computes_in_float32
def gru(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    initial_hidden: Array | None = None,
    *,
    output_count: int,
    clip: float | None = None,
    linear_before_reset: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Array, ...]:
    size = r.shape[2]
    input_bias, state_bias = np.split(np.zeros((len(r), 6 * size), x.dtype) if bias is None else bias, 2, axis=1)
    gates, rest = slice(2 * size), slice(2 * size, None)

    def step(side: int, functions: list[Activation], projected: Array, hidden: Array) -> tuple[Array]:
        def from_state(state: Array, part: slice) -> Array:
            return state @ r[side, part].T + state_bias[side, part]

        opened = functions[0](_clipped(projected[:, gates] + from_state(hidden, gates), clip))
        update, reset = opened[:, :size], opened[:, size:]
        recalled = reset * from_state(hidden, rest) if linear_before_reset else from_state(reset * hidden, rest)
        candidate = functions[1](_clipped(projected[:, rest] + recalled, clip))
        return ((1 - update) * candidate + update * hidden,)

    chosen = _activations(activations or ["Sigmoid", "Tanh"] * len(w), activation_alpha, activation_beta)
    outputs = _unroll(step, chosen, x, w, input_bias, lengths, [initial_hidden], size, direction, layout)
    return outputs[:output_count]


@kernel("DynamicQuantizeLSTM", domain=MICROSOFT, refuse=_unknown_activations)
@kernel("LSTM", opsets=since(7), refuse=_unknown_activations)
@computes_in_float32
def lstm(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    initial_hidden: Array | None = None,
    initial_cell: Array | None = None,
    peepholes: Array | None = None,
    *quantization: Array,
    output_count: int,
    clip: float | None = None,
    input_forget: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Array, ...]:
    """DynamicQuantizeLSTM adds `quantization`: the scale and zero point of `w`, and then of `r`. Its weights come
    transposed. It quantizes the input once, and the hidden state at every step."""
    if quantization:
        w, r = w.mT, r.mT
    size = r.shape[2]
    peeps = np.zeros((len(r), 3, size), x.dtype) if peepholes is None else peepholes.reshape(len(r), 3, size)

    def step(side: int, functions: list[Activation], projected: Array, hidden: Array, cell: Array) -> tuple[Array, ...]:
        gate, squash_candidate, squash_cell = functions
        sums = projected + _project(hidden, r, side, quantization[2:])
        sums = sums.reshape(len(hidden), 4, size)  # input, output, forget, candidate
        let_in = gate(_clipped(sums[:, 0] + peeps[side, 0] * cell, clip))
        keep = 1 - let_in if input_forget else gate(_clipped(sums[:, 2] + peeps[side, 2] * cell, clip))
        cell = keep * cell + let_in * squash_candidate(_clipped(sums[:, 3], clip))
        let_out = gate(_clipped(sums[:, 1] + peeps[side, 1] * cell, clip))
        return let_out * squash_cell(cell), cell

    states = [initial_hidden, initial_cell]
    chosen = _activations(activations or ["Sigmoid", "Tanh", "Tanh"] * len(w), activation_alpha, activation_beta)
    outputs = _unroll(
        step, chosen, x, w, _both_biases(bias), lengths, states, size, direction, layout, quantization[:2]
    )
    return outputs[:output_count]
