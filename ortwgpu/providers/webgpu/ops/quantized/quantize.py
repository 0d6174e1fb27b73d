"""From floats to integers and back. Divisions are rounded exactly, since one last bit can decide a whole step."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from ortwgpu.providers.microsoft import MICROSOFT
from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.tensor import Tensor, normalize_axis
from ortwgpu.providers.webgpu.kernel.types import ALL_TYPES, FOUR_BITS, computed_type, literal
from ortwgpu.providers.webgpu.ops.elementwise.casts import rounded
from ortwgpu.providers.webgpu.ops.reductions.reduce import reduce

UINT8 = np.dtype("uint8")
WITH_FOUR_BITS = ALL_TYPES | FOUR_BITS


def whole(text: str, dtype: np.dtype) -> str:
    """A quantized number as an i32. An int4 from the host fills half a byte, so its sign must be extended."""
    return f"extractBits(i32({text}), 0u, 4u)" if dtype.name == "int4" else f"i32({text})"


def saturated(steps: str, zero_point: str, dtype: np.dtype) -> str:
    """WGSL's `round` breaks ties towards even, as ONNX asks."""
    limits = ir.DataType.from_numpy(dtype)
    shifted = f"round({steps}) + f32({whole(zero_point, dtype)})"
    return f"{computed_type(dtype)}(clamp({shifted}, {literal(limits.min)}, {literal(limits.max)}))"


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


@kernel("QuantizeLinear", types=WITH_FOUR_BITS)
@kernel("QuantizeLinear", types=WITH_FOUR_BITS, domain=MICROSOFT)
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
    return calculate(k, saturated(steps, "a2", zero_point.dtype), x, *parameters, dtype=zero_point.dtype)


@kernel("DequantizeLinear", types=WITH_FOUR_BITS)
@kernel("DequantizeLinear", types=WITH_FOUR_BITS, domain=MICROSOFT)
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
    text = f"f32({whole('a0', x.dtype)} - {whole('a2', x.dtype)}) * a1"
    return calculate(k, rounded(text, dtype), x, *parameters, dtype=dtype)


@kernel("DynamicQuantizeLinear")
def dynamic_quantize_linear(k: KernelContext, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = (reduce(k, x, range(x.ndim), kind, after=f"{kind}(x, 0.0)").view(()) for kind in ("min", "max"))
    scale = calculate(k, "select(exact_divide(a1 - a0, 255.0), 1.0, a0 == a1)", low, high)
    zero_point = calculate(k, saturated("exact_divide(-a0, a1)", "0", UINT8), low, scale, dtype=UINT8)
    return quantize_linear(k, x, scale, zero_point), scale, zero_point
