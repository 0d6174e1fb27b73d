"""Operators that split axes, reorder or repeat the parts, and join them again: one copy of a view."""

from __future__ import annotations

import numpy as np

from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.tensor import Tensor


@kernel("Tile", host_inputs=(1,))
def tile(k: KernelContext, x: Tensor, repeats: np.ndarray) -> Tensor:
    counts = repeats.reshape(-1).tolist()
    if len(counts) != x.ndim or min(counts, default=0) < 0:
        raise ValueError(f"cannot repeat shape {list(x.shape)} by {counts}")
    repeated = x.view(
        tuple(size for pair in zip(counts, x.shape) for size in pair),
        tuple(step for stride in x.strides for step in (0, stride)),
    )
    return k.reshape(repeated, tuple(count * size for count, size in zip(counts, x.shape)))


def _check_blocks(x: Tensor, blocksize: int, mode: str) -> None:
    if x.ndim != 4 or blocksize < 1 or mode not in ("DCR", "CRD"):
        raise ValueError(f"cannot move blocks of {blocksize} in mode {mode!r} in shape {list(x.shape)}")


@kernel("DepthToSpace")
def depth_to_space(k: KernelContext, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    batch, depth, height, width = x.shape
    channels = depth // blocksize**2
    if mode == "DCR":
        blocks = k.reshape(x, (batch, blocksize, blocksize, channels, height, width)).permute((0, 3, 4, 1, 5, 2))
    else:
        blocks = k.reshape(x, (batch, channels, blocksize, blocksize, height, width)).permute((0, 1, 4, 2, 5, 3))
    return k.reshape(blocks, (batch, channels, height * blocksize, width * blocksize))


@kernel("SpaceToDepth")
def space_to_depth(k: KernelContext, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = k.reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    moved = blocks.permute((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return k.reshape(moved, (batch, channels * blocksize**2, rows, columns))
