"""MoE and QMoE. The device picks the experts and reads only their weights, so a run replays whichever they are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from ortwgpu.ir.nodes import dims_of
from ortwgpu.providers.experts import Mixture, bits_of, blocks_of, refuse_mixture
from ortwgpu.providers.microsoft import MICROSOFT
from ortwgpu.providers.webgpu.kernel.building_blocks import as_type
from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.tensor import Shape, Tensor
from ortwgpu.providers.webgpu.kernel.types import FLOAT32, INT32, literal
from ortwgpu.providers.webgpu.ops.experts.bands import in_bands
from ortwgpu.providers.webgpu.ops.indexing.gather import gather, gather_elements
from ortwgpu.providers.webgpu.ops.indexing.generate import sequence
from ortwgpu.providers.webgpu.ops.norms.softmax import softmax
from ortwgpu.providers.webgpu.ops.products.few_rows import Picks, multiply_few_rows
from ortwgpu.providers.webgpu.ops.products.packed_weights import PackedWeights, Packing
from ortwgpu.providers.webgpu.ops.products.product import run_product, with_vectors
from ortwgpu.providers.webgpu.ops.products.product_dispatches import Product
from ortwgpu.providers.webgpu.ops.products.product_finishing import Finishing
from ortwgpu.providers.webgpu.ops.products.tiles import Problem
from ortwgpu.providers.webgpu.ops.reductions.reduce import reduce
from ortwgpu.providers.webgpu.ops.reductions.sort import sorted_order

_ACTIVATIONS = {
    "relu": "max_or_nan({0}, 0.0)",
    "gelu": "fast_gelu({0})",
    "silu": "{0} * sigmoid({0})",
    "identity": "{0}",
}
_FEW_CHOICES = 4
"""For each expert. Up to here, every choice reads its expert's weights for itself."""


class _Layer(NamedTuple):
    """One product of every expert. Its `shape` is [experts, outputs, inputs]."""

    weights: Tensor | PackedWeights
    bias: Tensor | None
    shape: Shape

    def multiply(self, k: KernelContext, x: Tensor, experts: Tensor) -> Tensor:
        """`x` is [bands, rows, inputs], and each band has one of the `experts`. The bias is not added yet."""
        (bands, rows, depth), columns, b = x.shape, self.shape[1], self.weights
        if isinstance(b, Tensor):
            b = with_vectors(k, b).move_axis(1, 2)
        elif rows == 1 and (result := multiply_few_rows(k, x, b, picks=Picks(experts, columns))):
            return result
        x = with_vectors(k, x)
        problem, uniforms = (
            Problem(bands, rows, x.shape[2] if isinstance(b, Tensor) else depth, columns),
            {"a_row_stride": x.strides[1] // 4},
        )
        product = Product(
            "Experts", problem, x, b, x.strides[:1], (bands, rows, columns), uniforms, {"spatial": 0}, picks=experts
        )
        return run_product(k, product, Finishing())

    def biases(self, k: KernelContext, experts: Tensor) -> Tensor:
        """Of these experts, with the outputs as one more axis."""
        if self.bias is None:
            return k.scalar(0, FLOAT32).broadcast_to((*experts.shape, self.shape[1]))
        return gather(k, self.bias, experts)


def _activated(
    k: KernelContext, x: Tensor, experts: Tensor, first: _Layer, third: _Layer | None, mixture: Mixture
) -> Tensor:
    column = k.reshape(experts, (experts.size, 1))
    terms = [
        each for layer in (first, third) if layer for each in (layer.multiply(k, x, experts), layer.biases(k, column))
    ]
    if parts := mixture.fused_parts(first.shape[1]):
        terms = [each.slice(2, part.start, first.shape[1] // 2, part.step) for part in parts for each in terms]
    gate, gated = "(a0 + a1)", "(a2 + a3)"
    if mixture.activation_type != "swiglu":
        return calculate(k, _ACTIVATIONS[mixture.activation_type].format(gate) + f" * {gated}" * bool(third), *terms)
    if math.isfinite(mixture.swiglu_limit):
        limit = literal(mixture.swiglu_limit)
        gate, gated = f"min_or_nan({gate}, {limit})", f"keep_nan(clamp({gated}, -{limit}, {limit}), {gated})"
    alpha, beta = literal(mixture.activation_alpha), literal(mixture.activation_beta)
    return calculate(k, f"{gate} * sigmoid({alpha} * {gate}) * ({gated} + {beta})", *terms)


def _mix(
    k: KernelContext,
    x: Tensor,
    scores: Tensor,
    shares: Tensor | None,
    layers: Sequence[_Layer | None],
    mixture: Mixture,
) -> Tensor:
    mixture.check(x, scores, [each and each.shape for each in layers], [each and each.bias for each in layers])
    (first, second, third), (tokens, experts), width = layers, scores.shape, x.shape[-1]
    assert first and second
    if x.size == 0:
        return x
    chosen = as_type(k, sorted_order(k, scores, mixture.k, descending=True), INT32)
    shares = gather_elements(k, shares or softmax(k, as_type(k, scores, FLOAT32)), chosen, axis=1)
    total = reduce(k, shares, [1], "sum", dtype=FLOAT32) if mixture.normalize_routing_weights else k.scalar(1, FLOAT32)

    if chosen.size <= _FEW_CHOICES * experts:
        repeated = k.reshape(x, (tokens, 1, width)).broadcast_to((tokens, mixture.k, width))
        rows, picks = k.reshape(repeated, (chosen.size, 1, width)), k.reshape(chosen, (chosen.size,))
        results = second.multiply(k, _activated(k, rows, picks, first, third, mixture), picks)
    else:
        height = 16 if chosen.size <= 16 * experts else 32 if chosen.size <= 128 * experts else 128
        bands = in_bands(k, chosen, experts, height)
        rows = gather(k, k.reshape(x, (tokens, width)), bands.tokens)
        results = second.multiply(k, _activated(k, rows, bands.experts, first, third, mixture), bands.experts)
        results = gather(k, k.reshape(results, (bands.tokens.size, width)), bands.rows)

    terms = k.reshape(results, (tokens, mixture.k, width)), second.biases(k, chosen)
    weighting = (k.reshape(each, (*each.shape, 1)) for each in (shares, total))
    weighted = calculate(k, "(a0 + a1) * (a2 / a3)", *terms, *weighting, dtype=FLOAT32)
    return k.reshape(reduce(k, weighted, [1], "sum", dtype=x.dtype), x.shape)


@kernel("MoE", domain=MICROSOFT, refuse=refuse_mixture)
def mixture_of_experts(
    k: KernelContext, x: Tensor, scores: Tensor, /, *others: Tensor | None, **attributes: Any
) -> Tensor:
    """The `others` are weights and a bias for three products."""
    given = (*others, None, None, None)[:6]
    layers = [
        _Layer(weights, bias, weights.shape) if weights else None for weights, bias in zip(given[::2], given[1::2])
    ]
    return _mix(k, x, scores, None, layers, Mixture.of(attributes))


def _packed(
    k: KernelContext, weights: Tensor, scales: Any, bias: Tensor | None, zero_points: Tensor | None, bits: int
) -> _Layer:
    """All experts' rows are the columns of one matrix."""
    blocks = blocks_of(weights, scales, zero_points, bits)
    (experts, outputs), depth = weights.shape[:2], weights.shape[2] * 8 // bits
    if depth % (16 * blocks):
        raise ValueError(f"WebGPU takes experts whose blocks are a multiple of 16 long, not {depth // blocks}")
    if zero_points and scales.ndim == 2:  # they are packed along the outputs, where a product has them along its blocks
        per_byte = 8 // bits
        grid = k.reshape(zero_points, (*zero_points.shape, 1)), sequence(k, per_byte)
        unpacked = calculate(k, f"f32(extractBits(a0, u32(a1) * {bits}u, {bits}u))", *grid, dtype=scales.dtype)
        zero_points = unpacked.view((experts, zero_points.shape[1] * per_byte)).slice(1, 0, outputs)
    packing = Packing(depth, depth // blocks, bits, 0)
    packed = PackedWeights.of(k, packing, [experts * outputs], [(weights, scales, zero_points)])
    return _Layer(packed, bias, (experts, outputs, depth))


def _refuse_packed(node: ir.Node) -> str | None:
    attributes = {name: each.value for name, each in node.attributes.items()}
    for number, weights in enumerate(node.inputs[2:9:3], 1):
        length = (dims_of(weights) or [None])[-1]
        if isinstance(length, int) and length * 8 % (16 * bits_of(attributes, number)):
            return "its QMoE kernel takes widths that are multiples of 16"
    return refuse_mixture(node)


@kernel("QMoE", domain=MICROSOFT, refuse=_refuse_packed)
def quantized_mixture_of_experts(
    k: KernelContext, x: Tensor, scores: Tensor, /, *others: Tensor | None, **attributes: Any
) -> Tensor:
    """The `others` are weights, scales and a bias for three products, their three zero points, and the shares."""
    given = (*others, *[None] * 13)[:13]
    layers = [
        _packed(k, weights, scales, bias, zero_points, bits_of(attributes, number)) if weights else None
        for number, weights, scales, bias, zero_points in zip(
            (1, 2, 3), given[0:9:3], given[1:9:3], given[2:9:3], given[9:]
        )
    ]
    return _mix(k, x, scores, given[12], layers, Mixture.of(attributes))
