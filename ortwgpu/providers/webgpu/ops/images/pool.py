"""Pooling, and BatchNormalization: the image operators that treat each channel by itself."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ortwgpu.providers import NHWC_DOMAIN, Refusal
from ortwgpu.providers.webgpu.kernel.context import MOST_ITERATIONS, KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import image_kernel, kernel
from ortwgpu.providers.webgpu.kernel.dispatch import Bind
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.kernel.types import FLOAT32, FLOATS, INT64, NUMBERS, literal
from ortwgpu.providers.webgpu.ops.elementwise.from_expressions import apply
from ortwgpu.providers.webgpu.ops.images.conv import window_uniforms
from ortwgpu.providers.webgpu.ops.reductions.reduce import reduce
from ortwgpu.providers.windows import sliding_window

Ints = Sequence[int] | None


def _refuse_pool(node: ir.Node) -> Refusal | None:
    if math.prod(node.attributes.get_ints("kernel_shape", ())) > MOST_ITERATIONS:
        why = f"a window has more than {MOST_ITERATIONS:,} elements, which is too long a loop for one thread"
        return Refusal("device limit", why, "Use a global pool or a reduction.")
    return None


def _pool(k: KernelContext, x: Tensor, kind: str, kernel_shape: Sequence[int], **geometry: Any) -> Tensor:
    window = sliding_window(x.shape[1:-1], kernel_shape, **geometry)
    result, width = k.empty((x.shape[0], *window.output, x.shape[-1]), x.dtype), 4 if x.shape[-1] % 4 == 0 else 1
    rows = x.view(x.shape)  # the accessor maps row-major positions to the view's own strides
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    k.dispatch(
        "pool.wgsl",
        reads={"x": Bind(x, width)},
        writes={"y": Bind(result, width)},
        threads=result.size // width,
        uniforms=window_uniforms(window, rows, width)
        | {
            "batch_stride": rows.strides[0] // width,
            "channels": x.shape[-1] // width,
            "tap_count": math.prod(window.kernel),
            "pad_end": window.pads_end,
        },
        constants={
            "spatial": len(window.kernel),
            "kind": kind,
            "neutral": literal(lowest if kind == "max" else 0, x.dtype),
        },
        flops=result.size * math.prod(window.kernel),
        reason="each thread goes over its own window",
    )
    return result


@image_kernel("MaxPool", types=NUMBERS, refuse=_refuse_pool)
def max_pool(
    k: KernelContext,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
    output_count: int = 1,
) -> Tensor | tuple[Tensor, Tensor]:
    geometry: dict[str, Any] = {
        "auto_pad": auto_pad,
        "ceil_mode": ceil_mode,
        "dilations": dilations,
        "pads": pads,
        "strides": strides,
    }
    maxima = _pool(k, x, "max", kernel_shape, **geometry)
    if output_count == 1:
        return maxima
    window, indices = sliding_window(x.shape[1:-1], kernel_shape, **geometry), k.empty(maxima.shape, INT64)
    rows = x.view(x.shape)
    k.dispatch(
        "pool_indices.wgsl",
        reads={"x": x, "maxima": maxima},
        writes={"y": indices},
        threads=indices.size,
        uniforms=window_uniforms(window, rows, 1)
        | {"batch_stride": rows.strides[0], "channels": x.shape[-1], "tap_count": math.prod(window.kernel)},
        constants={"spatial": len(window.kernel), "column_major": bool(storage_order)},
        reason="each thread finds where in its window the maximum was",
    )
    return maxima, indices


@image_kernel("AveragePool", types=FLOATS, refuse=_refuse_pool)
def average_pool(
    k: KernelContext,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    kind = "padded mean" if count_include_pad else "mean"
    return _pool(
        k,
        x,
        kind,
        kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        dilations=dilations,
        pads=pads,
        strides=strides,
    )


def _power(k: KernelContext, x: Tensor, exponent: float) -> Tensor:
    return apply(k, "Pow", calculate(k, "abs(a0)", x, dtype=FLOAT32), k.scalar(exponent, FLOAT32))


@image_kernel("LpPool", types=FLOATS, refuse=_refuse_pool)
def lp_pool(
    k: KernelContext,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    p: int = 2,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    sums = _pool(
        k,
        _power(k, x, p),
        "sum",
        kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        dilations=dilations,
        pads=pads,
        strides=strides,
    )
    return calculate(k, "a0", _power(k, sums, 1 / p), dtype=x.dtype)


@image_kernel("GlobalLpPool", types=FLOATS)
def global_lp_pool(k: KernelContext, x: Tensor, *, p: int = 2) -> Tensor:
    return calculate(k, "a0", _power(k, reduce(k, _power(k, x, p), range(1, x.ndim - 1), "sum"), 1 / p), dtype=x.dtype)


@image_kernel("GlobalAveragePool", types=FLOATS)
def global_average_pool(k: KernelContext, x: Tensor) -> Tensor:
    return reduce(k, x, range(1, x.ndim - 1), "sum", after="x / n")


@image_kernel("GlobalMaxPool", types=FLOATS)
def global_max_pool(k: KernelContext, x: Tensor) -> Tensor:
    return reduce(k, x, range(1, x.ndim - 1), "max")


def _refuse_training(node: ir.Node) -> str | None:
    return "its kernel is for inference, not training_mode" if node.attributes.get_int("training_mode", 0) else None


@kernel("BatchNormalization", types=FLOATS, refuse=_refuse_training, domain=NHWC_DOMAIN)
def batch_normalization(
    k: KernelContext,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Tensor:
    return calculate(
        k, "(a0 - a1) / sqrt(a2 + a3) * a4 + a5", x, mean, variance, k.scalar(epsilon, FLOAT32), scale, bias
    )


@kernel("BatchNormalization", types=FLOATS, refuse=_refuse_training)
def batch_normalization_channels_first(k: KernelContext, x: Tensor, *parameters: Tensor, **attributes: Any) -> Tensor:
    """A vector is a batch with one channel."""
    for_each_channel = (k.reshape(each, (each.size, *[1] * (x.ndim - 2))) for each in parameters)
    return batch_normalization(k, x, *for_each_channel, **attributes)
