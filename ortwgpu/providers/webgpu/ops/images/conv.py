"""Convolution as a matrix product whose rows, the image's patches, are never written out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ortwgpu.providers.webgpu.kernel.context import MOST_ITERATIONS, KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import image_kernel
from ortwgpu.providers.webgpu.kernel.dispatch import Bind
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.kernel.types import FLOATS, computed_type
from ortwgpu.providers.webgpu.ops.images.conv_winograd import convolve_by_winograd, suits_winograd
from ortwgpu.providers.webgpu.ops.products.product import run_product, with_vectors
from ortwgpu.providers.webgpu.ops.products.product_dispatches import Product
from ortwgpu.providers.webgpu.ops.products.product_finishing import Epilogue, Finishing
from ortwgpu.providers.webgpu.ops.products.tiles import Problem
from ortwgpu.providers.windows import Window, sliding_window

_MAGIC_BITS = 15


def window_uniforms(window: Window, image: Tensor, width: int) -> dict[str, Any]:
    """A window over a channels-last image, whose strides are given in units of `width` elements."""
    return {
        "image_size": image.shape[1:-1],
        "image_stride": [stride // width for stride in image.strides[1:-1]],
        "output_size": window.output,
        "taps": window.kernel,
        "stride": window.strides,
        "dilation": window.dilations,
        "pad": window.pads_begin,
    }


@image_kernel("Conv", types=FLOATS)
def convolve(
    k: KernelContext,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    scale: Tensor | None = None,
    epilogue: Epilogue | None = None,
) -> Tensor:
    """`x` and the result are channels-last; `w` is as ONNX has it, [outputs, channels of a group, taps...].

    `scale` multiplies each channel's sums before the bias is added.
    """
    if (
        w.ndim != x.ndim
        or x.shape[-1] != w.shape[1] * group
        or w.shape[0] % group
        or (bias and bias.shape != w.shape[:1])
    ):
        raise ValueError(
            f"weights {list(w.shape)} in {group} groups, or their bias, do not fit {x.shape[-1]} input channels"
        )
    window = sliding_window(
        x.shape[1:-1], w.shape[2:], strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad
    )
    finishing = Finishing(bias, scale, epilogue)
    if group > 1 and w.shape[1] < 4 and math.prod(w.shape[1:]) < MOST_ITERATIONS:
        return _convolve_narrow_groups(k, x, w, window, finishing)
    if suits_winograd(k.target, x, w, window):
        return convolve_by_winograd(k, x, w, window, finishing)
    return run_product(k, _as_product(k, x, w, window, group), finishing)


def _as_product(k: KernelContext, x: Tensor, w: Tensor, window: Window, groups: int) -> Product:
    shape, outputs = (x.shape[0], *window.output, w.shape[0]), w.shape[0] // groups
    # Each group's channels are filled up to whole vec4s, in the image and the weights alike.
    grouped = with_vectors(k, k.reshape(x, (*x.shape[:-1], groups, w.shape[1])))
    channels = grouped.shape[-1]
    image = grouped.view((*x.shape[:-1], channels), (*grouped.strides[:-2], 1))
    depth = math.prod(window.kernel) * channels

    taps_first = k.reshape(w, (groups, outputs, *w.shape[1:])).move_axis(2, -1)
    padded = taps_first if channels == w.shape[1] else with_vectors(k, taps_first)
    b = k.reshape(with_vectors(k, padded.move_axis(1, -1)), (groups, depth, math.ceil(outputs / 4) * 4))

    problem = Problem(groups, math.prod(shape[:-1]), depth, outputs)
    is_pointwise = (
        depth == channels
        and window.output == x.shape[1:-1]
        and not any(window.pads_begin)
        and set(window.strides) == {1}
    )
    uniforms: dict[str, Any]
    if is_pointwise and (rows := image.reshaped((problem.m, channels))) is not None:
        uniforms, constants = {"a_row_stride": rows.strides[0] // 4}, {"spatial": 0}
    else:
        multipliers, shifts = zip(*map(_magic, window.kernel))
        uniforms = window_uniforms(window, image, 4) | {
            "a_row_stride": image.strides[0] // 4,
            "channels": channels // 4,
            "channel_magic": _magic(channels // 4),
            "tap_magic": multipliers,
            "tap_shift": shifts,
        }
        constants = {"spatial": len(window.kernel), "magic": depth // 4 < 2**_MAGIC_BITS}
    strides = (grouped.strides[-2],)
    return Product("Conv", problem, image, b, strides, shape, uniforms, constants, is_grouped=groups > 1)


def _magic(divisor: int) -> tuple[int, int]:
    """A multiplier and a shift that divide numbers below 2¹⁵ exactly. GPUs have no integer division."""
    shift = _MAGIC_BITS + (max(divisor, 1) - 1).bit_length()
    return -(-(1 << shift) // max(divisor, 1)), shift


def _convolve_narrow_groups(k: KernelContext, x: Tensor, w: Tensor, window: Window, finishing: Finishing) -> Tensor:
    """Depthwise convolutions and their like have too few channels in a group for a tiled product."""
    shape = (x.shape[0], *window.output, w.shape[0])
    if postponed := finishing.postponed_epilogue(k.target, shape, x, w):
        return postponed.apply(k, _convolve_narrow_groups(k, x, w, window, finishing._replace(epilogue=None)))
    result = k.empty(finishing.shape(shape), finishing.dtype(x))
    per_group = w.shape[0] * w.shape[1] // x.shape[-1]
    width = 4 if per_group == w.shape[1] == 1 and w.shape[0] % 4 == 0 else 1
    x = k.contiguous(x)
    reads = {"x": Bind(x, width), "w": Bind(k.contiguous(w.move_axis(1, -1).move_axis(0, -1)), width)}
    k.dispatch(
        "conv_narrow.wgsl",
        reads=reads | finishing.bindings(k, shape, w.shape[0], width),
        writes={"y": Bind(result, width)},
        threads=result.size // width,
        uniforms=window_uniforms(window, x, width)
        | {
            "batch_stride": x.strides[0] // width,
            "channels": w.shape[0] // width,
            "per_group": per_group,
            "tap_count": math.prod(window.kernel),
        },
        constants={
            "spatial": len(window.kernel),
            "inputs": w.shape[1],
            "type": computed_type(x.dtype),
            "formula": finishing.formula(width),
        },
        flops=2 * result.size * math.prod(w.shape[1:]),
        reason=f"a group has only {w.shape[1]} input channels, so each thread sums its own window",
    )
    return result
