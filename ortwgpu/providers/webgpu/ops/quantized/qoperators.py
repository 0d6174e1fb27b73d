"""The QLinear operators: dequantize, the float kernel, quantize. For an elementwise one, that is a single formula."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ortwgpu.ir.qoperators import FLOAT_OPERATORS, Operands
from ortwgpu.providers.microsoft import MICROSOFT, without
from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.formula import Expression, Term
from ortwgpu.providers.webgpu.kernel.tensor import Tensor, normalize_axis
from ortwgpu.providers.webgpu.kernel.types import FLOAT32
from ortwgpu.providers.webgpu.ops.elementwise.from_expressions import EXPRESSIONS, elementwise
from ortwgpu.providers.webgpu.ops.images.pool import average_pool, global_average_pool
from ortwgpu.providers.webgpu.ops.indexing.views import concat
from ortwgpu.providers.webgpu.ops.norms.softmax import softmax
from ortwgpu.providers.webgpu.ops.quantized.quantize import dequantize_linear, quantize_linear, saturated

FloatKernel = Callable[..., Tensor]


def _as_expression(op_type: str) -> Expression:
    def expression(*terms: Term | None, **attributes: Any) -> tuple[str, np.dtype]:
        plain, quantized, scale, zero_point = Operands.of(op_type, terms)
        floats = [Term(f"(f32(i32({x}) - i32({zero or 0})) * {step})", FLOAT32) for x, step, zero in quantized]
        answer = EXPRESSIONS["", FLOAT_OPERATORS[op_type]](*plain, *floats, **attributes)
        text, dtype = answer[0] if isinstance(answer, tuple) else answer, quantized[0][0].dtype
        return saturated(f"exact_divide({text}, {scale})", str(zero_point or 0), dtype), dtype

    return expression


def _as_kernel(op_type: str, on_floats: FloatKernel) -> FloatKernel:
    def run(k: KernelContext, *inputs: Tensor | None, **attributes: Any) -> Tensor:
        _, quantized, scale, zero_point = Operands.of(op_type, inputs)
        result = on_floats(k, *(dequantize_linear(k, *each) for each in quantized), **attributes)
        return quantize_linear(k, result, scale, zero_point or k.scalar(0, quantized[0][0].dtype))

    return run


def _channels_first(pool: FloatKernel) -> FloatKernel:
    return lambda k, x, *, channels_last=0, **attributes: pool(k, x.move_axis(1, -1), **attributes).move_axis(-1, 1)


def _softmax(k: KernelContext, x: Tensor, *, opset: int, axis: int = -1) -> Tensor:
    """Before opset 13, it covered all later axes too."""
    axis = normalize_axis(axis, x.ndim)
    shape = x.shape if opset >= 13 else (*x.shape[:axis], math.prod(x.shape[axis:]))
    return k.reshape(softmax(k, k.reshape(x, shape), axis=axis), x.shape)


_FLOAT_KERNELS: dict[str, Any] = {
    "AveragePool": _channels_first(average_pool),
    "Concat": concat,
    "GlobalAveragePool": _channels_first(global_average_pool),
    "Softmax": _softmax,
}

for _op_type, _name in FLOAT_OPERATORS.items():
    if _name in _FLOAT_KERNELS:
        _run = _as_kernel(_op_type, _FLOAT_KERNELS[_name])
        kernel(_op_type, domain=MICROSOFT, refuse=without(["channels_last"]))(_run)
    else:
        elementwise(_op_type, domain=MICROSOFT)(_as_expression(_op_type))
