"""Products of quantized tensors. The ordinary product kernels sum them exactly, in int32; a formula then rescales."""

from __future__ import annotations

from typing import Any

import numpy as np

from ortwgpu.providers.microsoft import MICROSOFT
from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.tensor import Tensor, derived
from ortwgpu.providers.webgpu.kernel.types import FLOAT32, INT32
from ortwgpu.providers.webgpu.ops.images.conv import convolve
from ortwgpu.providers.webgpu.ops.products.product import multiply
from ortwgpu.providers.webgpu.ops.quantized.quantize import dynamic_quantize_linear, saturated


def _centred(k: KernelContext, x: Tensor, zero_point: Tensor | None) -> Tensor:
    """The tensor less its zero point, as int32. For weights that is worked out once."""
    if x.is_constant and zero_point is None:
        return derived(_as_int32, x.shape, INT32, x)
    if x.is_constant and zero_point and zero_point.is_constant:
        return derived(_as_int32, x.shape, INT32, x, zero_point.broadcast_to(x.shape))
    zero_point = zero_point or k.scalar(0, x.dtype)
    return calculate(k, "i32(a0) - i32(a1)", x, zero_point.broadcast_to(x.shape), dtype=INT32)


def _as_int32(x: np.ndarray, zero_point: np.ndarray | int = 0) -> np.ndarray:
    return np.subtract(x, zero_point, dtype=INT32, order="C")


def _for_each(k: KernelContext, parameter: Tensor, axes_after: int = 0) -> Tensor:
    """A scale or zero point is one number, or one for each index of the axis that has so many axes after it."""
    if parameter.size == 1:
        return parameter.view(())
    return k.reshape(parameter, (parameter.size, *[1] * axes_after)) if parameter.ndim == 1 else parameter


def _requantize(
    k: KernelContext, sums: Tensor, bias: Tensor | None, scales: tuple[Tensor, Tensor, Tensor], zero_point: Tensor
) -> Tensor:
    """`scales` are those of the two factors and of the result. The bias is in the units of the sums."""
    text = saturated("f32(a0 + a1) * exact_divide(a2 * a3, a4)", "a5", zero_point.dtype)
    return calculate(k, text, sums, bias or k.scalar(0, INT32), *scales, zero_point, dtype=zero_point.dtype)


@kernel("MatMulInteger")
def matmul_integer(
    k: KernelContext, a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    left = _centred(k, a, a_zero_point and _for_each(k, a_zero_point, axes_after=1))
    return multiply(k, left, _centred(k, b, b_zero_point and _for_each(k, b_zero_point)))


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
    scales = _for_each(k, a_scale, axes_after=1), _for_each(k, b_scale), _for_each(k, y_scale, axes_after=1)
    sums = matmul_integer(k, a, b, a_zero_point, b_zero_point)
    return _requantize(k, sums, None, scales, _for_each(k, y_zero_point, axes_after=1))


@kernel("QGemm", domain=MICROSOFT)
def quantized_gemm(
    k: KernelContext,
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """`c` is in the units of the integer product. Without a scale of its own, the result is float."""
    a, b = a.move_axis(0, 1) if transA else a, b.move_axis(0, 1) if transB else b
    sums = matmul_integer(k, a, b, a_zero_point, b_zero_point)
    c = (c or k.scalar(0, INT32)).broadcast_to(sums.shape)
    if alpha != 1:
        a_scale = calculate(k, "a0 * a1", k.scalar(alpha, FLOAT32), a_scale)
    if y_scale and y_zero_point:
        return _requantize(k, sums, c, (a_scale, b_scale, y_scale), y_zero_point)
    return calculate(k, "f32(a0 + a1) * (a2 * a3)", sums, c, a_scale, b_scale, dtype=FLOAT32)


@kernel("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    k: KernelContext,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    sums, bias = matmul_integer(k, a, b, a_zero_point, b_zero_point), bias or k.scalar(0, FLOAT32)
    return calculate(k, "f32(a0) * (a1 * a2) + a3", sums, a_scale, b_scale, bias, dtype=b_scale.dtype)


@kernel("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    k: KernelContext,
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    quantized, a_scale, a_zero_point = dynamic_quantize_linear(k, a)
    return matmul_integer_to_float(k, quantized, b, a_scale, b_scale, a_zero_point, b_zero_point, bias)


@kernel("ConvInteger")
def conv_integer(
    k: KernelContext,
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    **conv_attributes: Any,
) -> Tensor:
    """The pass that centres the image also makes it channels-last. Once it is centred, its padding is zero."""
    image = _centred(k, x.move_axis(1, -1), x_zero_point and _for_each(k, x_zero_point))
    weights = _centred(k, w, w_zero_point and _for_each(k, w_zero_point, axes_after=w.ndim - 1))
    return convolve(k, image, weights, **conv_attributes).move_axis(-1, 1)


@kernel("QLinearConv")
def quantized_conv(
    k: KernelContext,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None = None,
    **conv_attributes: Any,
) -> Tensor:
    """The result is a view of a channels-last tensor, which the next convolution reads as it is."""
    sums = conv_integer(k, x, w, x_zero_point, w_zero_point, **conv_attributes).move_axis(1, -1)
    return _requantize(k, sums, bias, (x_scale, w_scale, y_scale), y_zero_point).move_axis(-1, 1)
