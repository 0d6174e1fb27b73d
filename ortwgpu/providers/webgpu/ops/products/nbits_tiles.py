"""Many rows times packed weights, which each workgroup unpacks into its own memory as it goes."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ortwgpu.providers.webgpu.kernel.context import KernelContext, Target
from ortwgpu.providers.webgpu.kernel.dispatch import Bind
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.kernel.types import FLOAT32, UINT32
from ortwgpu.providers.webgpu.ops.products.packed_weights import PackedWeights
from ortwgpu.providers.webgpu.ops.products.product_dispatches import add_slices
from ortwgpu.providers.webgpu.ops.products.product_finishing import Finishing


class _Tile(NamedTuple):
    """A workgroup is `lanes_m` × `lanes_n` threads, and each thread sums `rows` × `columns` results."""

    lanes_m: int
    lanes_n: int
    rows: int
    columns: int

    @property
    def height(self) -> int:
        return self.lanes_m * self.rows

    @property
    def width(self) -> int:
        return self.lanes_n * self.columns

    def groups(self, rows: int, columns: int) -> int:
        return math.ceil(rows / self.height) * math.ceil(columns / self.width)


_LARGE, _MEDIUM = _Tile(16, 8, 4, 16), _Tile(16, 8, 4, 8)
_FOR_32_ROWS, _FOR_16_ROWS = _Tile(8, 8, 4, 8), _Tile(4, 8, 4, 4)
_ENOUGH_THREADS = 2**16
_SHORTEST_SLICE = 512
_NEEDS_FLOAT32 = 1
"""A value of `accuracy_level`."""


def _share(target: Target, rows: int, depth: int, columns: int, in_bytes: bool) -> tuple[_Tile, int]:
    """The tile, and the slices of K that fill the device. They are added in a fixed order."""
    tile = _FOR_16_ROWS if rows <= 16 else _FOR_32_ROWS if rows <= 32 else _MEDIUM
    if in_bytes and rows > 32 and _LARGE.groups(rows, columns) >= 256:
        return _LARGE, 1
    useful = min(
        _ENOUGH_THREADS // (tile.groups(rows, columns) * tile.lanes_m * tile.lanes_n), depth // _SHORTEST_SLICE
    )
    return tile, 1 if target.options.split_k == "off" else max(useful, 1)


def multiply_tiles(k: KernelContext, a: Tensor, weights: PackedWeights, bias: Tensor | None) -> Tensor | None:
    """None if the types or shapes do not allow it, and on a software adapter, where barriers cost too much."""
    rows, (length, columns), packing = math.prod(a.shape[:-1]), weights.shape, weights.packing
    depth = math.gcd(packing.block_size, 32)
    if k.target.is_software or length % depth or 0 in (rows, length, columns):
        return None
    if not weights.has_whole_zero_points:
        return None
    tile, slices = _share(k.target, rows, length, columns, weights.allows_bytes)
    takes_halves = a.dtype == np.float16 and "shader-f16" not in k.target.lacks and not k.target.options.sums_in_float32
    if weights.allows_bytes:
        reads, how = _rounded(k, a, packing.bits), "accuracy_level 4 lets it multiply 8-bit activations"
    elif takes_halves and packing.accuracy_level != _NEEDS_FLOAT32 and (a := k.contiguous(a)).has_vectors():
        reads, how = {"a": Bind(a, 4)}, f"it sums {depth} products in float16, and those sums in float32"
    else:
        return None
    reads |= weights.bindings(4 if depth * packing.bits % 128 == 0 else 1)
    result, finishing = k.empty((*a.shape[:-1], columns), a.dtype), Finishing(bias)
    sums = result if slices == 1 else k.empty((slices, result.size), FLOAT32)
    if slices == 1:
        reads |= finishing.bindings(k, result.shape, columns, 1)
    strip_bytes = (tile.height + tile.width + 8) * (depth * (1 if "a_scales" in reads else 2) + 4)
    sides = 2 if 2 * strip_bytes <= k.target.workgroup_bytes else 1
    k.dispatch(
        "nbits_tiles.wgsl",
        reads=reads,
        writes={"y": sums},
        groups=tile.groups(rows, columns) * slices,
        workgroup_size=tile.lanes_m * tile.lanes_n,
        uniforms={
            "rows": rows,
            "columns": columns,
            "strips": length // depth,
            "blocks": packing.blocks,
            "slices": slices,
        },
        constants={**weights.constants, "tile": tile, "depth": depth, "sides": sides},
        flops=2 * a.size * columns,
        trusted=True,
        reason=f"there are many rows, so each tile unpacks its weights once for all of its rows; {how}"
        + f"; K is cut into {slices} slices, to fill the device" * (slices > 1)
        + k.target.without_tensor_cores * (a.dtype == np.float16),
    )
    if slices > 1:
        add_slices(k, sums, result, finishing, result.shape, columns)
    return result


def _rounded(k: KernelContext, a: Tensor, bits: int) -> dict[str, Bind]:
    words, scales = k.empty((a.size // 4,), UINT32), k.empty((a.size // 32,), FLOAT32)
    k.dispatch(
        "round_rows.wgsl",
        reads={"x": Bind(a, 4)},
        writes={"y": Bind(words, 4), "scales": scales},
        threads=scales.size,
        constants={"evens_first": bits == 4},
        reason="rounds the activations to 8 bits, with a scale for every 32",
    )
    return {"a": Bind(words, 4), "a_scales": Bind(scales)}
