"""GridSample: reads an image at positions that another tensor gives."""

from __future__ import annotations

import math

import onnx_ir as ir

from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.kernel.types import FLOATS

_TAPS = {"nearest": 1, "linear": 2, "bilinear": 2, "cubic": 4, "bicubic": 4}
"""Neighbours along each axis. Before opset 20 the modes had the longer names."""
_MOST_AXES = 6
"""A cubic sample of more axes has more neighbours than one invocation may visit."""


def _unsupported(node: ir.Node) -> str | None:
    mode, padding = node.attributes.get_string("mode", "linear"), node.attributes.get_string("padding_mode", "zeros")
    if mode not in _TAPS or padding not in ("zeros", "border", "reflection"):
        return f"its GridSample kernel has no mode {mode!r} with padding {padding!r}"
    return None


@kernel("GridSample", types=FLOATS, refuse=_unsupported)
def grid_sample(
    k: KernelContext,
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    image, rank = x.shape[2:], x.ndim - 2
    if not 0 < rank <= _MOST_AXES or grid.ndim != x.ndim or (grid.shape[0], grid.shape[-1]) != (x.shape[0], rank):
        raise ValueError(f"a grid of shape {list(grid.shape)} does not fit an image of {list(x.shape)}")
    result = k.empty((*x.shape[:2], *grid.shape[1:-1]), x.dtype)
    if result.size and not x.size:
        raise ValueError("an empty image cannot be sampled")
    k.dispatch(
        "grid_sample.wgsl",
        reads={"x": x, "grid": grid},
        writes={"y": result},
        threads=result.size,
        uniforms={"channels": x.shape[1], "points": math.prod(grid.shape[1:-1]), "image": image},
        constants={"rank": rank, "taps": _TAPS[mode], "padding": padding_mode, "align_corners": bool(align_corners)},
        flops=2 * _TAPS[mode] ** rank * result.size,
        reason="one thread samples one channel at one point",
    )
    return result
