"""RNN, GRU and LSTM. One product projects all inputs; then each step is a small product and a few formulas."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir

from ortwgpu.providers.microsoft import MICROSOFT
from ortwgpu.providers.webgpu.kernel.building_blocks import as_type, check_range, pick
from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.formula import Term, calculate, formula_from_text
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.kernel.types import FLOAT32, INT32, literal
from ortwgpu.providers.webgpu.ops.elementwise.from_expressions import EXPRESSIONS
from ortwgpu.providers.webgpu.ops.indexing.views import split
from ortwgpu.providers.webgpu.ops.products.product import Epilogue, multiply
from ortwgpu.providers.webgpu.ops.quantized.integer_products import dynamic_quantize_matmul

Step = Callable[..., tuple[Tensor, ...]]
"""From a direction's number, its activations, the projected input and the states, to the new states. All float32."""

_ACTIVATIONS = ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")
"""None of these reads `activation_alpha` or `activation_beta`."""


def _unknown_activations(node: ir.Node) -> str | None:
    unknown = [name for name in node.attributes.get_strings("activations", ()) if name.title() not in _ACTIVATIONS]
    return f"its {node.op_type} kernel has no activation {unknown[0]!r}" if unknown else None


def _activated(name: str, text: str, clip: float | None = None) -> str:
    clipped = text if clip is None else f"keep_nan(clamp({text}, {literal(-clip)}, {literal(clip)}), {text})"
    return f"({EXPRESSIONS['', name.title()](Term(f'({clipped})', FLOAT32))})"


def _project(
    k: KernelContext, x: Tensor, weights: Tensor, text: str, *operands: Tensor, quantization: Sequence[Tensor] = ()
) -> Tensor:
    """The formula `text` of `a0`, which is x times the transposed weights, and of the operands."""
    if quantization:
        return calculate(k, text, dynamic_quantize_matmul(k, x, weights.move_axis(0, 1), *quantization), *operands)
    formula = formula_from_text(text, [FLOAT32, *(operand.dtype for operand in operands)], FLOAT32)
    return multiply(k, x, weights.move_axis(0, 1), epilogue=Epilogue(formula, operands))


def _of_side(tensors: Sequence[Tensor], side: int) -> list[Tensor]:
    return [pick(tensor, 0, side) for tensor in tensors]


def _gates(k: KernelContext, x: Tensor, count: int) -> tuple[Tensor, ...]:
    return split(k, x, axis=-1, output_count=count)


def _biases(k: KernelContext, bias: Tensor | None, w: Tensor) -> tuple[Tensor, ...]:
    """That of the input and that of the state, each [directions, gates * size]."""
    return _gates(k, (bias or k.scalar(0, FLOAT32)).broadcast_to((w.shape[0], 2 * w.shape[1])), 2)


def _unroll(
    k: KernelContext,
    step: Step,
    activations: Sequence[str],
    x: Tensor,
    w: Tensor,
    r: Tensor,
    biases: Sequence[Tensor],
    lengths: Tensor | None,
    initial_states: Sequence[Tensor | None],
    direction: str,
    layout: int,
    output_count: int,
    quantization: Sequence[Tensor] = (),
) -> tuple[Tensor, ...]:
    """All hidden states, and then the last of each state. Steps past a sequence's length give zeros."""
    if layout:
        x = x.move_axis(0, 1)
        initial_states = [state and state.move_axis(0, 1) for state in initial_states]
    (steps, batch, _), sides, size = x.shape, 1 + (direction == "bidirectional"), r.shape[2]
    if w.shape[0] != sides or r.shape[:2] != w.shape[:2]:
        raise ValueError(f"weights of shapes {list(w.shape)} and {list(r.shape)} do not fit direction {direction!r}")
    if lengths:
        check_range(k, lengths, 0, steps, "`sequence_lens` is negative, or longer than the input")
        lengths = k.reshape(lengths, (batch, 1))
    outputs = k.empty((steps, sides, batch, size), x.dtype)
    finals = [k.empty((sides, batch, size), x.dtype) for _ in initial_states]
    zeros, per_side = k.scalar(0, FLOAT32), len(activations) // sides
    with_biases = " + ".join(f"a{index}" for index in range(len(biases) + 1))

    for side in range(sides):
        projected = _project(
            k, x, pick(w, 0, side), with_biases, *_of_side(biases, side), quantization=_of_side(quantization, side)
        )
        states: Sequence[Tensor] = [
            as_type(k, pick((state or zeros).broadcast_to((sides, batch, size)), 0, side), FLOAT32)
            for state in initial_states
        ]
        for time in reversed(range(steps)) if side or direction == "reverse" else range(steps):
            updated = step(side, activations[side * per_side :], pick(projected, 0, time), *states)
            output = pick(pick(outputs, 0, time), 0, side)
            if lengths:
                while_running, clock = "select(a0, a1, (a2 < a3))", (k.scalar(time, INT32), lengths)
                states = [calculate(k, while_running, old, new, *clock) for old, new in zip(states, updated)]
                calculate(k, while_running, zeros, states[0], *clock, into=output)
            else:
                states = updated
                k.copy(states[0], output, "keeps one step's hidden state")
        for state, final in zip(states, finals[: output_count - 1]):
            k.copy(state, pick(final, 0, side), "keeps the last state")
    if layout:
        outputs, finals = outputs.move_axis(2, 0), [final.move_axis(0, 1) for final in finals]
    return (outputs, *finals)[:output_count]


@kernel("RNN", refuse=_unknown_activations)
def rnn(
    k: KernelContext,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_hidden: Tensor | None = None,
    *,
    output_count: int,
    activations: Sequence[str] = (),
    clip: float | None = None,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    def step(side: int, names: Sequence[str], projected: Tensor, hidden: Tensor) -> tuple[Tensor]:
        return (_project(k, hidden, pick(r, 0, side), _activated(names[0], "a0 + a1", clip), projected),)

    names, states = activations or ["Tanh"] * w.shape[0], [initial_hidden]
    return _unroll(k, step, names, x, w, r, _biases(k, bias, w), lengths, states, direction, layout, output_count)


@kernel("GRU", refuse=_unknown_activations)
def gru(
    k: KernelContext,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_hidden: Tensor | None = None,
    *,
    output_count: int,
    activations: Sequence[str] = (),
    clip: float | None = None,
    linear_before_reset: int = 0,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    size, (input_bias, state_bias) = r.shape[2], _biases(k, bias, w)

    def step(side: int, names: Sequence[str], projected: Tensor, hidden: Tensor) -> tuple[Tensor]:
        def from_state(state: Tensor, first: int, count: int, text: str, *more: Tensor) -> Tensor:
            """For `count` gates from `first` on. In `text`, a1 is the state's bias and a2 the projected input."""
            weights, own_bias = (pick(each, 0, side).slice(0, first * size, count * size) for each in (r, state_bias))
            return _project(k, state, weights, text, own_bias, projected.slice(1, first * size, count * size), *more)

        update, reset = _gates(k, from_state(hidden, 0, 2, _activated(names[0], "a0 + a1 + a2", clip)), 2)
        if linear_before_reset:
            candidate = from_state(hidden, 2, 1, _activated(names[1], "a3 * (a0 + a1) + a2", clip), reset)
        else:
            recalled = calculate(k, "a0 * a1", reset, hidden)
            candidate = from_state(recalled, 2, 1, _activated(names[1], "a0 + a1 + a2", clip))
        return (calculate(k, "(1.0 - a0) * a1 + a0 * a2", update, candidate, hidden),)

    _check_gates(r, 3)
    names, states = activations or ["Sigmoid", "Tanh"] * w.shape[0], [initial_hidden]
    return _unroll(k, step, names, x, w, r, [input_bias], lengths, states, direction, layout, output_count)


@kernel("DynamicQuantizeLSTM", domain=MICROSOFT, refuse=_unknown_activations)
@kernel("LSTM", refuse=_unknown_activations)
def lstm(
    k: KernelContext,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_hidden: Tensor | None = None,
    initial_cell: Tensor | None = None,
    peepholes: Tensor | None = None,
    *quantization: Tensor,
    output_count: int,
    activations: Sequence[str] = (),
    clip: float | None = None,
    input_forget: int = 0,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    """DynamicQuantizeLSTM adds `quantization`: the scale and zero point of `w`, and then of `r`. Its weights come
    transposed. It quantizes the input once, and the hidden state at every step."""
    if quantization:
        w, r = w.move_axis(1, 2), r.move_axis(1, 2)
    peeps = (peepholes or k.scalar(0, FLOAT32)).broadcast_to((r.shape[0], 3 * r.shape[2]))

    def step(side: int, names: Sequence[str], projected: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
        sums = _project(
            k, hidden, pick(r, 0, side), "a0 + a1", projected, quantization=_of_side(quantization[2:], side)
        )
        to_input, to_output, to_forget, candidate = _gates(k, sums, 4)
        peep_input, peep_output, peep_forget = _gates(k, pick(peeps, 0, side), 3)
        first_gate = _activated(names[0], "a1 + a2 * a0", clip)
        keep = f"(1.0 - {first_gate})" if input_forget else _activated(names[0], "a3 + a4 * a0", clip)
        new_cell = f"{keep} * a0 + {first_gate} * {_activated(names[1], 'a5', clip)}"
        cell = calculate(k, new_cell, cell, to_input, peep_input, to_forget, peep_forget, candidate)
        return calculate(k, f"{first_gate} * {_activated(names[2], 'a0')}", cell, to_output, peep_output), cell

    _check_gates(r, 4)
    names, states = activations or ["Sigmoid", "Tanh", "Tanh"] * w.shape[0], [initial_hidden, initial_cell]
    biases = _biases(k, bias, w)
    return _unroll(k, step, names, x, w, r, biases, lengths, states, direction, layout, output_count, quantization[:2])


def _check_gates(r: Tensor, count: int) -> None:
    if r.shape[1] != count * r.shape[2]:
        raise ValueError(f"recurrent weights of shape {list(r.shape)} do not hold {count} gates")
