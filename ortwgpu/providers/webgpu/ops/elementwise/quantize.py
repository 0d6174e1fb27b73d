"""Quantized operators. Their divisions are rounded exactly, since one last bit can decide a tie and so a whole step."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.tensor import Tensor, derived, normalize_axis
from ortwgpu.providers.webgpu.kernel.types import FLOAT32, INT32, computed_type, literal
from ortwgpu.providers.webgpu.ops.elementwise.casts import rounded
from ortwgpu.providers.webgpu.ops.products.product import multiply
from ortwgpu.providers.webgpu.ops.reductions.reduce import reduce

UINT8 = np.dtype("uint8")


def _spread(k: KernelContext, parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point for the whole tensor, for each slice or for each block, shaped to broadcast on `x`."""
    if parameter.size == 1:
        return parameter.view(())
    axis = normalize_axis(axis, x.ndim)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if not block_size:
        return k.reshape(parameter, (length, *[1] * len(after)))
    blocks = math.ceil(length / block_size)
    if parameter.shape != (*before, blocks, *after):
        raise ValueError(f"{parameter} does not hold one number for each block of {block_size} on axis {axis} of {x}")
    block_size = min(block_size, length)
    repeated = k.reshape(parameter, (*before, blocks, 1, *after)).broadcast_to((*before, blocks, block_size, *after))
    return k.reshape(repeated, (*before, blocks * block_size, *after)).slice(axis, 0, length)


def _saturated(steps: str, zero_point: str, dtype: np.dtype) -> str:
    """WGSL's `round` breaks ties towards even, as ONNX asks."""
    low, high = literal(np.iinfo(dtype).min), literal(np.iinfo(dtype).max)
    return f"{computed_type(dtype)}(clamp(round({steps}) + f32({zero_point}), {low}, {high}))"


@kernel("QuantizeLinear")
def quantize_linear(
    k: KernelContext,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    zero_point = zero_point or k.scalar(0, ir.DataType(output_dtype or ir.DataType.UINT8).numpy())
    divided_in = ir.DataType(precision).numpy() if precision else np.result_type(x.dtype, scale.dtype)
    steps = rounded(f"exact_divide({rounded('f32(a0)', divided_in)}, {rounded('f32(a1)', divided_in)})", divided_in)
    parameters = (_spread(k, each, x, axis, block_size) for each in (scale, zero_point))
    return calculate(k, _saturated(steps, "a2", zero_point.dtype), x, *parameters, dtype=zero_point.dtype)


@kernel("DequantizeLinear")
def dequantize_linear(
    k: KernelContext,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = ir.DataType(output_dtype).numpy() if output_dtype else scale.dtype
    parameters = (_spread(k, each, x, axis, block_size) for each in (scale, zero_point or k.scalar(0, x.dtype)))
    return calculate(k, rounded("f32(i32(a0) - i32(a2)) * a1", dtype), x, *parameters, dtype=dtype)


@kernel("DynamicQuantizeLinear")
def dynamic_quantize_linear(k: KernelContext, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = (reduce(k, x, range(x.ndim), kind, after=f"{kind}(x, 0.0)").view(()) for kind in ("min", "max"))
    scale = calculate(k, "select(exact_divide(a1 - a0, 255.0), 1.0, a0 == a1)", low, high)
    zero_point = calculate(k, _saturated("exact_divide(-a0, a1)", "0", UINT8), low, scale, dtype=UINT8)
    return quantize_linear(k, x, scale, zero_point), scale, zero_point


def _centred(k: KernelContext, x: Tensor, zero_point: Tensor | None) -> Tensor:
    """The matrix less its zero point, as int32. For weights that is worked out once."""
    zero_point = zero_point or k.scalar(0, x.dtype)
    if not (x.is_constant and zero_point.is_constant):
        return calculate(k, "i32(a0) - i32(a1)", x, zero_point.broadcast_to(x.shape), dtype=INT32)
    return derived(np.subtract, x.shape, INT32, x, zero_point, casting="unsafe", signature="ii->i")


def _for_each(k: KernelContext, what: str, parameter: Tensor) -> Tensor:
    """A matrix's scale or zero point is one number, or one for each "row" of the left or "column" of the right."""
    if parameter.size == 1:
        return parameter.view(())
    return k.reshape(parameter, (parameter.size, 1)) if what == "row" and parameter.ndim == 1 else parameter


@kernel("MatMulInteger")
def matmul_integer(
    k: KernelContext, a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    left = _centred(k, a, a_zero_point and _for_each(k, "row", a_zero_point))
    return multiply(k, left, _centred(k, b, b_zero_point and _for_each(k, "column", b_zero_point)))


@kernel("QLinearMatMul")
def quantized_matmul(
    k: KernelContext,
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
) -> Tensor:
    scales = _for_each(k, "row", a_scale), _for_each(k, "column", b_scale), _for_each(k, "row", y_scale)
    factor = calculate(k, "exact_divide(a0 * a1, a2)", *scales, dtype=FLOAT32)
    total = matmul_integer(k, a, b, a_zero_point, b_zero_point)
    text = _saturated("f32(a0) * a1", "a2", y_zero_point.dtype)
    return calculate(k, text, total, factor, _for_each(k, "row", y_zero_point), dtype=y_zero_point.dtype)
