"""Makes an expression a kernel. The same expression is what fusion puts into chains and epilogues."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ortwgpu.providers.registry import Function
from ortwgpu.providers.webgpu.context import KernelContext
from ortwgpu.providers.webgpu.ops.formula import Expression, Formula, FormulaBuilder, evaluate
from ortwgpu.providers.webgpu.ops.registry import kernel
from ortwgpu.providers.webgpu.tensor import Tensor

EXPRESSIONS: dict[tuple[str, str], Expression] = {}
"""By domain and operator."""
SPECIALIZED_INPUTS = {("Pow", 1)}
"""Operators and inputs whose constant value changes the expression."""


def elementwise(op_type: str, *, domain: str = "", **properties: Any) -> Callable[[Function], Function]:
    """The function takes a `Term` for each input and the attributes as keywords, and returns WGSL."""

    def decorate(expression: Function) -> Function:
        @functools.wraps(expression)
        def run(k: KernelContext, *inputs: Tensor | None, **attributes: Any) -> Tensor:
            return apply(k, op_type, *inputs, domain=domain, **attributes)

        EXPRESSIONS[domain, op_type] = expression
        kernel(op_type, domain=domain, **properties)(run)
        return expression

    return decorate


def apply(k: KernelContext, op_type: str, *inputs: Tensor | None, domain: str = "", **attributes: Any) -> Tensor:
    """Run one elementwise operator. Other kernels use it too: `apply(k, "Add", a, b)`."""
    kinds = tuple(
        tensor and (tensor.dtype, _constant(tensor) if (op_type, index) in SPECIALIZED_INPUTS else None)
        for index, tensor in enumerate(inputs)
    )
    formula = _formula(domain, op_type, kinds, tuple(attributes.items()), repr(attributes))
    return evaluate(k, formula, *(tensor for tensor in inputs if tensor), name=op_type)


def _constant(tensor: Tensor) -> float | None:
    return tensor.loader()().item() if tensor.is_constant and tensor.size == 1 else None


@functools.lru_cache(maxsize=1024)
def _formula(
    domain: str,
    op_type: str,
    kinds: tuple[tuple[np.dtype, float | None] | None, ...],
    attributes: tuple[tuple[str, Any], ...],
    _spelling: str,  # tells 0.0 from -0.0
) -> Formula:
    builder = FormulaBuilder()
    terms = [kind and builder.operand(*kind) for kind in kinds]
    return builder.finish(builder.step(EXPRESSIONS[domain, op_type], terms, dict(attributes)))
