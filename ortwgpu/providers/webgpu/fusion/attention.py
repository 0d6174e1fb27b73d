"""MatMul, Softmax, MatMul, with whatever scales and masks the scores in between.

Splitting and merging the heads needs no pattern: those Reshape and Transpose nodes give views, which the kernel reads.
"""

from __future__ import annotations

import onnx_ir as ir

from ortwgpu.ir.nodes import present, rank_of, readers_of
from ortwgpu.providers import Fusion
from ortwgpu.providers.webgpu.fusion.matching import (
    Matcher,
    formula_of,
    in_words,
    other_input,
    scalar_of,
    with_the_rest,
)
from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.ops.attention.attend import attend
from ortwgpu.providers.webgpu.ops.products.product import Epilogue

_SMALLEST_FACTOR = 2.0**-12
"""Factors from this to 1 join the kernel's one scale. Others stay where the model has them: gathered in one place,
they could overflow or vanish."""


def attention(matcher: Matcher, first: ir.Node) -> Fusion | None:
    if not matcher.is_free(first, "MatMul"):
        return None
    score_scale, scaling = _scaling_after(matcher, first.outputs[0])
    scaled = [first, *scaling][-1].outputs[0]
    between = matcher.region_after(scaled, matcher.target.binding_slots - 4)
    scores = between[-1].outputs[0] if between else scaled
    softmax = matcher.only_reader(scores, "Softmax")
    if softmax is None or softmax.attributes.get_int("axis", -1) not in (-1, (rank_of(scores) or 0) - 1):
        return None
    guard = _nan_guard(matcher, softmax.outputs[0])
    weights = (guard[-1] if guard else softmax).outputs[0]
    second = matcher.only_reader(weights, "MatMul")
    if second is None or second.inputs[1] is weights or scores.dtype != first.outputs[0].dtype:
        return None
    values = present(second.inputs)[1]
    if any((rank_of(value) or 0) < 2 for value in [*first.inputs, values]):
        return None
    (q, q_scale, q_nodes), (keys, key_scale, key_nodes) = (_unscaled(matcher, value) for value in present(first.inputs))
    if first.inputs[0] is first.inputs[1]:
        key_nodes = []
    formula, masks = formula_of(between, scaled) if between else (None, [])
    scale = q_scale * key_scale * score_scale

    def run(k: KernelContext, queries: Tensor, transposed_keys: Tensor, values: Tensor, *others: Tensor) -> Tensor:
        epilogue = Epilogue(formula, others[: len(masks)]) if formula else None
        keys = transposed_keys.move_axis(-1, -2)
        return attend(k, queries, keys, values, scale=scale, scores=epilogue, nan_to_zero=bool(guard))

    nodes = [*q_nodes, *key_nodes, first, *scaling, *between, softmax, *guard, second]
    steps = ", ".join(filter(None, ["MatMul", in_words([*scaling, *between]), "Softmax", "MatMul"]))
    reason = f"{steps} is attention. One shader computes it with a running softmax, and never stores the scores."
    return Fusion(
        nodes, "FusedAttention", reason, run, with_the_rest([q, keys, values, *masks], nodes), name=softmax.name
    )


def _unscaled(matcher: Matcher, value: ir.Value) -> tuple[ir.Value, float, list[ir.Node]]:
    """Current exporters scale queries and keys before the product."""
    node = matcher.private_producer(value, "Mul", "Div")
    for source in present(node.inputs) if node else []:
        if node and (factor := _factor(node, source)):
            return source, factor, [node]
    return value, 1.0, []


def _scaling_after(matcher: Matcher, product: ir.Value) -> tuple[float, list[ir.Node]]:
    """Older ones scale the scores. Scaling the queries instead is less work."""
    node = matcher.only_reader(product, "Mul", "Div")
    return (factor, [node]) if node and (factor := _factor(node, product)) else (1.0, [])


def _factor(node: ir.Node, source: ir.Value) -> float | None:
    """What a Mul or Div multiplies `source` by, if that is a constant which can join the scale."""
    constant = scalar_of(other_input(node, source))
    rank = rank_of(source)
    if not constant or rank is None or rank != rank_of(node.outputs[0]):
        return None
    if node.op_type == "Div" and node.inputs[0] is not source:
        return None
    factor = constant if node.op_type == "Mul" else 1 / constant
    return factor if _SMALLEST_FACTOR <= abs(factor) <= 1 else None


def _nan_guard(matcher: Matcher, weights: ir.Value) -> list[ir.Node]:
    """Where(IsNaN(weights), 0, weights), which current exporters add for rows that are masked wholly."""
    readers = sorted(readers_of(weights), key=lambda node: node.op_type)
    if len(readers) != 2 or weights.is_graph_output() or not matcher.is_free(readers[0], "IsNaN"):
        return []
    test, where = readers
    if matcher.only_reader(test.outputs[0], "Where") is not where or where.inputs[0] is not test.outputs[0]:
        return []
    is_zero = scalar_of(where.inputs[1]) == 0 and rank_of(where.outputs[0]) == rank_of(weights)
    return readers if is_zero and where.inputs[2] is weights else []
