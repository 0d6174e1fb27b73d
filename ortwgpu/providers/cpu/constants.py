"""Work on a node's constant inputs that is worth doing only once."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, TypeVar

import onnx_ir as ir

from ortwgpu.ir.nodes import is_constant
from ortwgpu.providers.cpu.arrays import widen

Kept = TypeVar("Kept")


class ConstantCache:
    """Holds one result for one node. A kernel that names the keyword `cache` receives its own."""

    def __init__(self, node: ir.Node) -> None:
        self._varying = {slot for slot, value in enumerate(node.inputs) if value is not None and not is_constant(value)}
        self._kept: Any = None

    def get(self, compute: Callable[[], Kept], reads: Collection[int]) -> Kept:
        """`compute()`, which is kept for later runs if all the inputs that it `reads` are constants."""
        if not self._varying.isdisjoint(reads):
            return compute()
        if self._kept is None:
            self._kept = compute()
        return self._kept


def with_weights_widened_once(call: Callable[..., Any], node: ir.Node) -> Callable[..., Any]:
    """For a product whose second input is 16-bit weights. Widening them takes far longer than a small product."""
    cache = ConstantCache(node)
    return lambda x, weights, *others: call(x, cache.get(lambda: widen(weights), reads=(1,)), *others)
