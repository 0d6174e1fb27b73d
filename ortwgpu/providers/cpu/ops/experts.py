"""MoE and QMoE. Each expert takes all of its tokens at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ortwgpu.providers.cpu.arrays import Array, computes_in_float32
from ortwgpu.providers.cpu.ops.activations import gelu, relu, softmax, swish
from ortwgpu.providers.cpu.ops.packed_weights import unpack
from ortwgpu.providers.cpu.ops.products import matmul
from ortwgpu.providers.cpu.table import MICROSOFT, kernel
from ortwgpu.providers.experts import Mixture, bits_of, blocks_of, refuse_mixture

_ACTIVATIONS: dict[str, Any] = {
    "relu": relu,
    "gelu": lambda x: gelu(x, approximate="tanh"),
    "silu": swish,
    "identity": lambda x: x,
}


class _Layer(NamedTuple):
    """One product of every expert. With `scales` its weights are packed, and only one expert's are ever unpacked."""

    weights: Array
    bias: Array | None
    scales: Array | None = None
    zero_points: Array | None = None
    bits: int = 8

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.weights.shape[:-1], self.weights.shape[-1] * 8 // self.bits

    def apply(self, expert: int, x: Array) -> Array:
        matrix = self.weights[expert]
        if self.scales is not None:
            blocks, scales = blocks_of(self.weights, self.scales, self.zero_points, self.bits), self.scales[expert]
            zeros: Any = 2 ** (self.bits - 1)
            if self.zero_points is not None:
                lines = unpack(self.zero_points[expert], self.bits, len(scales) if scales.ndim > 1 else 1)
                zeros = lines[:, : scales.shape[-1]].reshape(-1, blocks, 1)
            numbers = unpack(matrix, self.bits, len(matrix)).reshape(len(matrix), blocks, -1).astype(np.float32)
            matrix = ((numbers - zeros) * scales.reshape(-1, blocks, 1)).reshape(len(matrix), -1)
        product = matmul(x, matrix.T)
        return product if self.bias is None else product + self.bias[expert]


def _activated(mixture: Mixture, first: Array, third: Array | None) -> Array:
    if parts := mixture.fused_parts(first.shape[1]):
        first, third = first[:, parts[0]], first[:, parts[1]]
    if mixture.activation_type != "swiglu" or third is None:
        return _ACTIVATIONS[mixture.activation_type](first) * (1 if third is None else third)
    limit = mixture.swiglu_limit
    gate = swish(np.minimum(first, limit), alpha=mixture.activation_alpha)
    return gate * (np.clip(third, -limit, limit) + mixture.activation_beta)


def _mix(x: Array, scores: Array, shares: Array | None, layers: Sequence[_Layer | None], mixture: Mixture) -> Array:
    mixture.check(x, scores, [each and each.shape for each in layers], [each and each.bias for each in layers])
    first, second, third = layers
    assert first and second
    chosen = np.argsort(-scores, axis=1, kind="stable")[:, : mixture.k]
    shares = np.take_along_axis(softmax(scores) if shares is None else shares, chosen, 1)
    if mixture.normalize_routing_weights:
        shares = shares / shares.sum(1, keepdims=True)
    rows = x.reshape(len(scores), x.shape[-1])
    result = np.zeros_like(rows)
    for expert in np.unique(chosen).tolist():
        tokens, ranks = np.nonzero(chosen == expert)
        inner = _activated(mixture, first.apply(expert, rows[tokens]), third and third.apply(expert, rows[tokens]))
        result[tokens] += second.apply(expert, inner) * shares[tokens, ranks, None]
    return result.reshape(x.shape)


@kernel("MoE", domain=MICROSOFT, refuse=refuse_mixture)
@computes_in_float32
def mixture_of_experts(x: Array, scores: Array, *weights_and_biases: Array | None, **attributes: Any) -> Array:
    given = (*weights_and_biases, None, None, None)[:6]
    layers = [None if weights is None else _Layer(weights, bias) for weights, bias in zip(given[::2], given[1::2])]
    return _mix(x, scores, None, layers, Mixture.of(attributes))


@kernel("QMoE", domain=MICROSOFT, refuse=refuse_mixture)
@computes_in_float32
def quantized_mixture_of_experts(x: Array, scores: Array, *others: Array | None, **attributes: Any) -> Array:
    """The `others` are weights, scales and a bias for three products, their three zero points, and the shares."""
    given = (*others, *[None] * 13)[:13]
    layers = [
        None if weights is None else _Layer(weights, bias, scales, zero_points, bits_of(attributes, number))
        for number, weights, scales, bias, zero_points in zip(
            (1, 2, 3), given[0:9:3], given[1:9:3], given[2:9:3], given[9:]
        )
    ]
    return _mix(x, scores, given[12], layers, Mixture.of(attributes))
