"""The core of every normalization: scale rows to unit variance, or to unit root mean square."""

from __future__ import annotations

import math
from typing import Any

from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.dispatch import Bind
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.tensor import Tensor, normalize_axis
from ortwgpu.providers.webgpu.kernel.types import FLOAT32, FLOATS
from ortwgpu.providers.webgpu.ops.reductions.reduce import reduce
from ortwgpu.providers.webgpu.ops.reductions.rows import LONGEST_ROW, merged, row_dispatch


def statistics(k: KernelContext, x: Tensor, axis: int, epsilon: float, centered: bool) -> tuple[Tensor, Tensor]:
    """Mean (zero unless `centered`) and inverse standard deviation over the axes from `axis` on, as float32."""
    axes = range(normalize_axis(axis, x.ndim), x.ndim)
    mean = reduce(k, x, axes, "sum", after="x / n", dtype=FLOAT32) if centered else k.scalar(0, FLOAT32)
    variance = reduce(k, calculate(k, "a0 - a1", x, mean, dtype=FLOAT32), axes, "sum", before="x * x", after="x / n")
    return mean, calculate(k, "1.0 / sqrt(a0 + a1)", variance, k.scalar(epsilon, FLOAT32))


def normalize(
    k: KernelContext,
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    *,
    axis: int,
    epsilon: float,
    centered: bool = True,
    dtype: Any = None,
) -> Tensor:
    """Over the axes from `axis` on. `scale` and `bias` are broadcast to `x`."""
    result, length = k.empty(x.shape, dtype or x.dtype), math.prod(x.shape[normalize_axis(axis, x.ndim) :])
    scale, bias = scale or k.scalar(1, FLOAT32), bias or k.scalar(0, FLOAT32)
    if length > LONGEST_ROW:
        mean, inverse = statistics(k, x, axis, epsilon, centered)
        return calculate(k, "(a0 - a1) * a2 * a3 + a4", x, mean, inverse, scale, bias, into=result)
    if x.size:
        width = 4 if length % 4 == 0 else 1
        # The usual scale and bias are the same for every row, and then need no index arithmetic.
        row_shape = x.shape[axis:]
        per_row = all(each.ndim <= len(row_shape) for each in (scale, bias))
        affine = {"scale": scale, "bias": bias}
        k.dispatch(
            "normalize.wgsl",
            reads={"x": Bind(x, width)}
            | {
                name: Bind(each.broadcast_to(row_shape if per_row else x.shape), width) for name, each in affine.items()
            },
            writes={"y": Bind(result, width)},
            flops=8 * x.size,
            **merged(
                row_dispatch(k, x.size // length, length // width),
                uniforms={"epsilon": float(epsilon)},
                constants={"centered": centered, "width": width, "per_row": per_row},
            ),
        )
    return result


@kernel("LayerNormalization", types=FLOATS)
def layer_normalization(
    k: KernelContext,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    output_count: int = 1,
) -> tuple[Tensor, ...]:
    result = normalize(k, x, scale, bias, axis=axis, epsilon=epsilon)
    return (result, *statistics(k, x, axis, epsilon, centered=True)) if output_count > 1 else (result,)


@kernel("RMSNormalization", types=FLOATS)
def rms_normalization(
    k: KernelContext, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return normalize(k, x, scale, None, axis=axis, epsilon=epsilon, centered=False, dtype=scale.dtype)
