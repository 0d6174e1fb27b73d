"""3x3 convolution with a quarter of the multiplications, by Winograd's minimal filtering F(4x4, 3x3).

Filtering is multiplying polynomials, and that takes one multiplication for each point at which they are evaluated.
Four outputs of three taps need six points, where the plain sum takes twelve multiplications; in two dimensions it is
36 against 144. So:

1. Each 6x6 patch of the image is evaluated at the 36 points. The weights are too, once, on the host.
2. At each point, one matrix product sums over the channels.
3. Each 4x4 block of the result is interpolated from its 36 sums.

Everything between the steps is float32, because step 3 subtracts large numbers from each other.
"""

from __future__ import annotations

import math

import numpy as np

from ortwgpu.providers.webgpu.kernel.context import KernelContext, Target
from ortwgpu.providers.webgpu.kernel.dispatch import Bind
from ortwgpu.providers.webgpu.kernel.tensor import Tensor, derived
from ortwgpu.providers.webgpu.kernel.types import FLOAT32
from ortwgpu.providers.webgpu.ops.products.product import multiply, with_vectors
from ortwgpu.providers.webgpu.ops.products.product_finishing import Finishing
from ortwgpu.providers.windows import Window

_NEAR, _FAR = 0.625, 1.5
"""The points are 0, ±near, ±far and infinity. These give less than half the rounding error of the usual 1 and 2."""
_FEWEST_CHANNELS, _FEWEST_BLOCKS, _LEAST_WORK = 64, 64, 2**23
_BAND_BYTES = 2**28
"""Evaluated patches are 2.25 times the image, so a large image goes through the steps in bands."""
_GROUP = 128


def suits_winograd(target: Target, x: Tensor, w: Tensor, window: Window) -> bool:
    """The extra passes over memory pay only with many channels, and the larger weights only with many pixels."""
    if target.is_software or target.options.kernels == "plain" or target.options.split_k not in ("auto", "off"):
        return False
    if (*window.kernel, *window.strides, *window.dilations) != (3, 3, 1, 1, 1, 1) or not w.is_constant:
        return False
    if x.dtype == np.float16 and target.matrix_unit:  # tensor cores gain more, and its steps need float32
        return False
    outputs, channels = w.shape[:2]
    blocks = x.shape[0] * math.ceil(window.output[0] / 4) * math.ceil(window.output[1] / 4)
    largest = 4 * max(x.size, 16 * blocks * outputs, 36 * channels * outputs)
    return (
        channels == x.shape[-1]
        and outputs % 4 == channels % 4 == 0
        and min(outputs, channels) >= _FEWEST_CHANNELS
        and blocks >= _FEWEST_BLOCKS
        and blocks * channels * outputs >= _LEAST_WORK
        and math.ceil(largest / target.segment_bytes) * 2 + 4 <= target.binding_slots
    )


def convolve_by_winograd(k: KernelContext, x: Tensor, w: Tensor, window: Window, finishing: Finishing) -> Tensor:
    (outputs, channels), shape = w.shape[:2], (x.shape[0], *window.output, w.shape[0])
    x, taps = with_vectors(k, x), k.contiguous(w.permute((2, 3, 1, 0)))
    weights = derived(_evaluated_weights, (36, channels, outputs), FLOAT32, w)
    if postponed := finishing.postponed_epilogue(k.target, shape, x, taps, weights):  # `weights` stands for the sums
        return postponed.apply(k, convolve_by_winograd(k, x, w, window, finishing._replace(epilogue=None)))
    result = k.empty(finishing.shape(shape), finishing.dtype(x))
    grid = [math.ceil(size / 4) for size in window.output]
    image = {
        "grid": grid,
        "image_size": x.shape[1:3],
        "image_stride": [stride // 4 for stride in x.strides[:3]],
        "pad": window.pads_begin,
        "channels": channels // 4,
    }
    constants = {"near": _NEAR, "far": _FAR}
    finishing_reads = finishing.bindings(k, shape, outputs, 4)
    for first, count in _bands(k.target, x.shape[0] * math.prod(grid), max(channels, outputs)):
        patches = k.empty((36, count, channels), FLOAT32)
        k.dispatch(
            "conv_winograd_patches.wgsl",
            reads={"x": Bind(x, 4, raw=True)},
            writes={"y": Bind(patches, 4)},
            threads=count * channels // 4,
            workgroup_size=_GROUP,
            uniforms={**image, "first_block": first},
            constants=constants,
            flops=4 * patches.size,
            trusted=True,
            reason="the window is 3x3 and there are many channels, so Winograd's method saves three multiplications "
            "in four; this evaluates each 6x6 patch at 36 points",
        )
        sums = multiply(k, patches, weights, operator="Conv")
        k.dispatch(
            "conv_winograd_blocks.wgsl",
            reads={"sums": Bind(sums, 4), "x": Bind(x, 4, raw=True), "w": Bind(taps, 4), **finishing_reads},
            writes={"y": Bind(result, 4)},
            threads=count * outputs // 4,
            workgroup_size=_GROUP,
            uniforms={**image, "first_block": first, "outputs": outputs // 4, "output_size": window.output},
            constants={**constants, "type": "f32", "formula": finishing.formula(4)},
            flops=4 * sums.size,
            nbytes=4 * sums.size + 16 * count * outputs * result.dtype.itemsize,
            trusted=True,
            reason="interpolates each 4x4 block of the result from its sums at the 36 points",
        )
    return result


def _bands(target: Target, blocks: int, channels: int) -> list[tuple[int, int]]:
    """Each band's first block, and its number of blocks."""
    most = max(min(_BAND_BYTES, target.segment_bytes) // (36 * 4 * channels), 1)
    size = math.ceil(blocks / math.ceil(blocks / most))
    return [(first, min(size, blocks - first)) for first in range(0, blocks, size)]


def _evaluated_weights(w: np.ndarray) -> np.ndarray:
    """[outputs, channels, 3, 3] as [36, channels, outputs], with the divisors of Lagrange's interpolation."""
    points = (0, _NEAR, -_NEAR, _FAR, -_FAR)
    finite = [np.array([1, p, p * p]) / math.prod(p - other for other in points if other != p) for p in points]
    along_one_axis = np.array([*finite, [0, 0, 1]])
    taps = np.ascontiguousarray(w.transpose(2, 3, 1, 0)).astype(np.float32, copy=False).reshape(9, -1)
    with np.errstate(all="ignore"):  # the shader does without sums that are not finite
        evaluated = np.kron(along_one_axis, along_one_axis).astype(np.float32) @ taps
    return evaluated.reshape(36, w.shape[1], w.shape[0])
