"""Convolutions as matrix products: every window of the image becomes a column ("im2col")."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ortwgpu.providers.cpu.arrays import Array, computes_in_float32, per_channel, within_limit
from ortwgpu.providers.cpu.ops.activations import fused_activation, unknown_activation
from ortwgpu.providers.cpu.ops.shapes import pad_with
from ortwgpu.providers.cpu.table import MICROSOFT, kernel, since
from ortwgpu.providers.windows import Window, sliding_window, transposed_window

COLUMN_BUDGET = 1 << 19
"""Elements of columns made at a time. All at once, they would be as many images as the kernel has taps."""
FEWEST_COLUMNS = 512
"""With fewer, BLAS spends its time packing the weights."""


def windows_of(x: Array, window: Window, fill: object) -> Array:
    """A view (batch, channel, *kernel, *output) of what each window sees, with `fill` outside the image."""
    widths = [(0, 0), (0, 0)]
    for size, taps, stride, dilation, begin, count in zip(
        x.shape[2:], window.kernel, window.strides, window.dilations, window.pads_begin, window.output
    ):
        needed = (count - 1) * stride + (taps - 1) * dilation + 1
        widths.append((begin, max(needed - size - begin, 0)))
    padded = pad_with(x, widths, fill)
    steps = padded.strides[2:]
    return np.lib.stride_tricks.as_strided(
        padded,
        (*x.shape[:2], *window.kernel, *window.output),
        (
            *padded.strides[:2],
            *(step * dilation for step, dilation in zip(steps, window.dilations)),
            *(step * stride for step, stride in zip(steps, window.strides)),
        ),
        writeable=False,
    )


def _check_weights(x: Array, w: Array, kernel_shape: Sequence[int] | None, group: int, *, transposed: bool) -> None:
    fits = x.ndim == w.ndim > 2 and group > 0 and w.shape[0] % group == 0
    if not fits or x.shape[1] != (w.shape[0] if transposed else w.shape[1] * group):
        raise ValueError(f"weights of shape {list(w.shape)} in {group} group(s) do not fit an input of {list(x.shape)}")
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ValueError(f"`kernel_shape` is {list(kernel_shape)}, but the weights have shape {list(w.shape)}")


@kernel("Conv", opsets=since(1))
@computes_in_float32
def conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Array:
    _check_weights(x, w, kernel_shape, group, transposed=False)
    window = sliding_window(
        x.shape[2:], w.shape[2:], strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad
    )
    result = np.empty(within_limit((len(x), len(w), *window.output)), x.dtype)
    if result.size == 0:
        return result
    depth = math.prod(w.shape[1:])
    weights = np.ascontiguousarray(w).reshape(group, len(w) // group, depth)
    rows, row_length = window.output[0], math.prod(window.output[1:])
    band = max(COLUMN_BUDGET // max(group * depth * row_length, 1), -(-FEWEST_COLUMNS // row_length))
    if all(taps == 1 for taps in window.kernel):
        band = rows  # The columns are the image itself, or a part of it.
    before_rows = (slice(None),) * (x.ndim - 1)

    for image, output in zip(windows_of(x, window, 0), result.reshape(len(x), group, -1, rows * row_length)):
        for start in range(0, rows, band):
            target = output[..., start * row_length : (start + band) * row_length]
            columns = np.ascontiguousarray(image[(*before_rows, slice(start, start + band))])
            np.matmul(weights, columns.reshape(group, depth, target.shape[-1]), out=target)
    if bias is not None:
        result += per_channel(bias, result.ndim)
    return result


@kernel("FusedConv", domain=MICROSOFT, refuse=unknown_activation)
@computes_in_float32
def fused_conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **conv_attributes: Any,
) -> Array:
    result = conv(x, w, bias, **conv_attributes)
    if residual is not None:
        result += residual
    return fused_activation(result, activation, *activation_params)


@kernel("ConvTranspose", opsets=since(11))
@computes_in_float32
def conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Array:
    """Each input pixel adds a scaled copy of the kernel to a canvas; the padding is then cut off its edges."""
    _check_weights(x, w, kernel_shape, group, transposed=True)
    image, taps = x.shape[2:], w.shape[2:]
    window, sizes = transposed_window(image, taps, auto_pad, dilations, output_padding, output_shape, pads, strides)
    strides, dilations, begins = window.strides, window.dilations, window.pads_begin
    full = map(sum, zip(begins, sizes, window.pads_end))

    channels, depth = w.shape[1] * group, len(w) // group
    weights = w.reshape(group, depth, math.prod(w.shape[1:])).mT
    canvas = np.zeros(within_limit((len(x), channels, *full)), x.dtype)
    for pixels, output in zip(x, canvas):
        columns = weights @ np.ascontiguousarray(pixels).reshape(group, depth, math.prod(image))
        columns = columns.reshape(channels, *taps, *image)
        for tap in np.ndindex(taps):
            starts = [offset * dilation for offset, dilation in zip(tap, dilations)]
            places = [slice(start, start + size * step, step) for start, size, step in zip(starts, image, strides)]
            output[:, *places] += columns[:, *tap]
    result = canvas[:, :, *(slice(begin, begin + size) for begin, size in zip(begins, sizes))]
    return result if bias is None else result + per_channel(bias, result.ndim)
