"""What MatMul, Gemm and Conv take along: a bias, a BatchNorm, an elementwise epilogue, or their siblings."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ortwgpu.ir.attributes import attribute_values
from ortwgpu.ir.nodes import dims_of, is_constant, present, rank_of, readers_of, size_of
from ortwgpu.providers import NHWC_DOMAIN, Fusion
from ortwgpu.providers.webgpu.fusion.matching import Matcher, formula_of, in_words, other_input
from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.formula import evaluate
from ortwgpu.providers.webgpu.kernel.tensor import Shape, Tensor, derived
from ortwgpu.providers.webgpu.ops.images.conv import convolve
from ortwgpu.providers.webgpu.ops.indexing.views import resolve_shape
from ortwgpu.providers.webgpu.ops.products.matmul import gemm
from ortwgpu.providers.webgpu.ops.products.product import Epilogue, multiply, product_shape

_OWN_SLOTS = 5
"""Two operands, a bias, the result, and one to spare for a segment."""


def product_with_epilogue(matcher: Matcher, product: ir.Node) -> Fusion | None:
    if not matcher.is_free(product, "MatMul", "Gemm", "Conv"):
        return None
    nodes, inputs, taken = [product], present(product.inputs), []
    if product.op_type == "MatMul" and (add := _bias_add(matcher, product)):
        nodes, inputs, taken = [product, add], [*inputs, other_input(add, product.outputs[0])], ["its bias"]
    own_count = len(inputs)
    if norm := _batch_norm(matcher, product):
        nodes, inputs, taken = (
            [product, norm],
            [*inputs, *present(norm.inputs)[1:]],
            ["BatchNormalization (folded into its weights)"],
        )
    core = _core(product, own_count, norm)
    core_count = len(inputs)

    slots = matcher.target.binding_slots - _OWN_SLOTS
    reshape = matcher.only_reader(nodes[-1].outputs[0], "Reshape") if product.op_type != "Conv" else None
    region = matcher.region_after((reshape or nodes[-1]).outputs[0], slots)
    if not region or (reshape and reshape.inputs[0] is not nodes[-1].outputs[0]):
        reshape, region = None, []
    if reshape:
        nodes, inputs = [*nodes, reshape], [*inputs, present(reshape.inputs)[1]]
    formula, operands = formula_of(region, nodes[-1].outputs[0]) if region else (None, [])
    if len(nodes) + len(region) == 1:
        return None
    allowzero = reshape.attributes.get_int("allowzero", 0) if reshape else None
    transposed = [bool(product.attributes.get_int(name, 0)) for name in ("transA", "transB")]

    def run(k: KernelContext, *tensors: Any) -> Tensor:
        shape = None
        if allowzero is not None:
            a, b = (each.shape[::-1] if flip else each.shape for each, flip in zip(tensors, transposed))
            shape = resolve_shape(product_shape(a, b), tensors[core_count], allowzero)
        epilogue = Epilogue(formula, tensors[core_count + (allowzero is not None) :], shape) if formula else None
        return core(k, tensors[:core_count], epilogue)

    what = " and ".join([*taken, *([in_words(region)] if region else [])])
    reason = f"The {product.op_type} takes along {what}: results are finished before they are stored."
    host_inputs = (core_count,) if reshape else ()
    return Fusion([*nodes, *region], f"Fused{product.op_type}", reason, run, [*inputs, *operands], host_inputs)


def _core(
    product: ir.Node, own_count: int, norm: ir.Node | None
) -> Callable[[KernelContext, Sequence[Tensor], Epilogue | None], Tensor]:
    attributes = attribute_values(product)
    if product.op_type != "Conv":
        function: Any = gemm if product.op_type == "Gemm" else multiply
        return lambda k, tensors, epilogue: function(k, *tensors, epilogue=epilogue, **attributes)
    epsilon = norm.attributes.get_float("epsilon", 1e-5) if norm else None
    is_channels_last = product.domain == NHWC_DOMAIN

    def run(k: KernelContext, tensors: Sequence[Tensor], epilogue: Epilogue | None) -> Tensor:
        x, *weights = tensors[:own_count]
        if epsilon is not None:
            weights = _folded(weights, tensors[own_count:], epsilon)
        if is_channels_last:
            return convolve(k, x, *weights, epilogue=epilogue, **attributes)
        # The pass that restores the channels-first order applies the epilogue.
        result = convolve(k, x.move_axis(1, -1), *weights, **attributes).move_axis(-1, 1)
        return evaluate(k, epilogue.formula, result, *epilogue.operands) if epilogue else k.contiguous(result)

    return run


def _bias_add(matcher: Matcher, product: ir.Node) -> ir.Node | None:
    add = matcher.only_reader(product.outputs[0], "Add")
    if add is None or (rank_of(product.inputs[1]) or 0) < 2:
        return None
    columns = (dims_of(product.inputs[1]) or ())[-1]
    bias = other_input(add, product.outputs[0])
    return add if isinstance(columns, int) and dims_of(bias) == (columns,) and bias is not product.outputs[0] else None


def _batch_norm(matcher: Matcher, conv: ir.Node) -> ir.Node | None:
    norm = matcher.only_reader(conv.outputs[0], "BatchNormalization") if conv.op_type == "Conv" else None
    if norm is None or norm.domain != conv.domain:
        return None
    return norm if all(map(is_constant, [*present(conv.inputs)[1:], *norm.inputs[1:]])) else None


def _folded(weights: Sequence[Tensor], statistics: Sequence[Tensor], epsilon: float) -> list[Tensor]:
    """Weights and bias that include a BatchNormalization."""
    w, (scale, _, _, variance) = weights[0], statistics
    return [
        derived(_folded_weights, w.shape, w.dtype, w, scale, variance, epsilon=epsilon),
        derived(_folded_bias, w.shape[:1], w.dtype, *statistics, *weights[1:], epsilon=epsilon, stored=w.dtype),
    ]


def _factor(scale: np.ndarray, variance: np.ndarray, epsilon: float) -> np.ndarray:
    return scale.astype(np.float64) / np.sqrt(variance.astype(np.float64) + epsilon)


def _folded_weights(w: np.ndarray, scale: np.ndarray, variance: np.ndarray, *, epsilon: float) -> np.ndarray:
    factor = _factor(scale, variance, epsilon).astype(np.float32)
    return (w * factor.reshape(-1, *[1] * (w.ndim - 1))).astype(w.dtype, copy=False)


def _folded_bias(*arrays: np.ndarray, epsilon: float, stored: np.dtype) -> np.ndarray:
    scale, shift, mean, variance, *bias = arrays
    return ((sum(bias) - mean.astype(np.float64)) * _factor(scale, variance, epsilon) + shift).astype(stored)


@dataclasses.dataclass(frozen=True)
class _Sibling:
    nodes: list[ir.Node]
    weights: ir.Value
    bias: ir.Value | None


def merged_products(matcher: Matcher, first: ir.Node) -> Fusion | None:
    """Products of one value with several constant matrices, such as Q, K and V, become one wider product."""
    if _sibling(matcher, first) is None:
        return None
    x = present(first.inputs)[0]
    siblings = [each for node in readers_of(x) if node.inputs[0] is x and (each := _sibling(matcher, node))]
    nbytes = 4 * sum(size_of(each.weights) or 0 for each in siblings)
    if len(siblings) < 2 or nbytes > matcher.target.segment_bytes:
        return None
    siblings.sort(key=lambda each: matcher.position[each.nodes[0]])
    biased = [each.bias is not None for each in siblings]

    def run(k: KernelContext, rows: Tensor, *constants: Tensor) -> tuple[Tensor, ...]:
        matrices, given = constants[: len(biased)], iter(constants[len(biased) :])
        widths = tuple(matrix.shape[1] for matrix in matrices)
        biases = [next(given) if has_bias else None for has_bias in biased]
        bias = derived(_side_by_side, (sum(widths),), rows.dtype, *biases, widths=widths) if any(biased) else None
        merged = derived(_side_by_side, (matrices[0].shape[0], sum(widths)), rows.dtype, *matrices, widths=widths)
        result = multiply(k, rows, merged, bias)
        return tuple(result.slice(-1, sum(widths[:index]), width) for index, width in enumerate(widths))

    inputs = [x, *(each.weights for each in siblings), *(each.bias for each in siblings if each.bias)]
    reason = f"{len(siblings)} products read {x.name!r}. With their weights side by side they are one wider product."
    return Fusion([node for each in siblings for node in each.nodes], "MergedMatMul", reason, run, inputs)


def _sibling(matcher: Matcher, product: ir.Node) -> _Sibling | None:
    if not matcher.is_free(product, "MatMul"):
        return None
    weights = present(product.inputs)[1]
    if not is_constant(weights) or rank_of(weights) != 2:
        return None
    add = _bias_add(matcher, product)
    bias = other_input(add, product.outputs[0]) if add else None
    nodes = [product, add] if add and is_constant(bias) else [product]
    if matcher.region_after(nodes[-1].outputs[0], matcher.target.binding_slots - _OWN_SLOTS):
        return None  # its own epilogue saves as much
    return _Sibling(nodes, weights, bias if len(nodes) > 1 else None)


def _side_by_side(*parts: np.ndarray | None, widths: Shape) -> np.ndarray:
    """Joined along their last axis, with zeros for a missing one."""
    dtype = next(part.dtype for part in parts if part is not None)
    return np.concatenate([np.zeros(width, dtype) if part is None else part for part, width in zip(parts, widths)], -1)
