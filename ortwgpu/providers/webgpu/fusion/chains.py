"""Connected elementwise nodes become one shader, whose intermediates never leave registers."""

from __future__ import annotations

import onnx_ir as ir

from ortwgpu.ir.nodes import dims_of, readers_of
from ortwgpu.providers import Fusion
from ortwgpu.providers.webgpu.fusion.matching import MOST_NODES, Matcher, formula_of, in_words, outside_operands
from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.formula import evaluate
from ortwgpu.providers.webgpu.kernel.tensor import Tensor


def elementwise_chain(matcher: Matcher, first: ir.Node) -> Fusion | None:
    if not matcher.is_elementwise(first):
        return None
    slots = matcher.target.binding_slots // 2 + 1  # the rest is for the result, and for operands that need segments
    region = [first, *matcher.region_after(first.outputs[0], slots - matcher.slots(outside_operands([first])))]
    while len(region) < MOST_NODES and (feeder := _feeder(matcher, region, slots)) is not None:
        region.append(feeder)
    if len(region) == 1:
        return None
    region.sort(key=matcher.position.__getitem__)
    formula, operands = formula_of(region)

    def run(k: KernelContext, *tensors: Tensor) -> Tensor:
        return evaluate(k, formula, *tensors, name="FusedElementwise")

    reason = f"One shader computes {in_words(region)}, so the values in between are never stored."
    return Fusion(region, "FusedElementwise", reason, run, operands)


def _feeder(matcher: Matcher, region: list[ir.Node], slots: int) -> ir.Node | None:
    """An elementwise node upstream that only the region reads."""
    for value in outside_operands(region):
        node, readers = value.producer(), readers_of(value)
        is_private = not value.is_graph_output() and set(readers) <= set(region)
        if node is not None and matcher.is_elementwise(node) and is_private:
            is_broadcast = dims_of(value) != dims_of(readers[0].outputs[0])  # it would be computed many times over
            if not is_broadcast and matcher.slots(outside_operands([*region, node])) <= slots:
                return node
    return None
