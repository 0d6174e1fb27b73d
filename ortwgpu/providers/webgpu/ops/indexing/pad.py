"""Pad in all its modes. A negative amount crops."""

from __future__ import annotations

import numpy as np

from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.tensor import Tensor, normalize_axis


@kernel("Pad", host_inputs=(1, 3))
def pad(
    k: KernelContext,
    x: Tensor,
    pads: np.ndarray,
    fill: Tensor | None = None,
    axes: np.ndarray | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    chosen = range(x.ndim) if axes is None else [normalize_axis(axis, x.ndim) for axis in axes.tolist()]
    amounts = pads.reshape(-1).tolist()
    if len(amounts) != 2 * len(chosen):
        raise ValueError(f"`pads` must hold {2 * len(chosen)} numbers, but holds {len(amounts)}")
    if mode not in ("constant", "reflect", "edge", "wrap"):
        raise ValueError(f"there is no padding mode {mode!r}")
    shape, leading = list(x.shape), [0] * x.ndim
    for axis, before, after in zip(chosen, amounts, amounts[len(chosen) :]):
        kept = range(shape[axis])[max(-before, 0) : max(shape[axis] + min(after, 0), 0)]
        padded = shape[axis] + before + after
        if padded < 0 or (padded and not kept and mode != "constant"):
            raise ValueError(f"cannot pad an axis of {shape[axis]} by {before} and {after} in {mode} mode")
        x, shape[axis], leading[axis] = x.slice(axis, kept.start, len(kept)), padded, min(max(before, 0), padded)
    if tuple(shape) == x.shape:
        return x
    result = k.empty(shape, x.dtype)
    k.dispatch(
        "pad.wgsl",
        reads={"x": x, "fill": fill or k.scalar(0, x.dtype)},
        writes={"y": result},
        threads=result.size,
        uniforms={"padded": shape, "before": leading, "length": x.shape},
        constants={"mode": mode, "rank": x.ndim},
        reason="one thread finds where one element comes from",
    )
    return result


@kernel("CenterCropPad", host_inputs=(1,))
def center_crop_pad(k: KernelContext, x: Tensor, shape: np.ndarray, *, axes: list[int] | None = None) -> Tensor:
    chosen = np.array(range(x.ndim) if axes is None else [normalize_axis(axis, x.ndim) for axis in axes], np.int64)
    growth = shape - np.array(x.shape)[chosen]
    before = np.sign(growth) * (np.abs(growth) // 2)
    return pad(k, x, np.concatenate([before, growth - before]), axes=chosen)
