"""Sorts the tokens by expert on the device, so that a tiled product can take them and the host need not wait.

A *choice* is a token with one of its experts. A *band* is a fixed number of rows that all go to one expert. Each
expert's last band may be part empty, so the number of bands has a bound that only depends on the shapes.
"""

from __future__ import annotations

from typing import NamedTuple

from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.kernel.types import INT32
from ortwgpu.providers.webgpu.ops.indexing.generate import sequence
from ortwgpu.providers.webgpu.ops.reductions.reduce import reduce
from ortwgpu.providers.webgpu.ops.reductions.sort import sorted_order


class Bands(NamedTuple):
    """All are int32."""

    experts: Tensor
    """For each band. It is -1 for one that is not needed."""
    tokens: Tensor
    """[bands, rows]. An empty row has token 0."""
    rows: Tensor
    """For each choice, its place among all bands' rows."""


def in_bands(k: KernelContext, chosen: Tensor, experts: int, height: int) -> Bands:
    """`chosen` has each token's experts: [tokens, k]."""
    choices = k.reshape(chosen, (chosen.size,))
    is_earlier = calculate(k, "i32(a0 < a1)", choices, sequence(k, experts + 1).view((experts + 1, 1)))
    count = (chosen.size + experts * (height - 1)) // height
    bands = Bands(k.empty((count,), INT32), k.empty((count, height), INT32), k.empty(chosen.shape, INT32))
    k.dispatch(
        "bands.wgsl",
        reads={"starts": reduce(k, is_earlier, [1], "sum"), "order": sorted_order(k, choices, chosen.size)},
        writes=bands._asdict(),
        threads=count * height,
        uniforms={"experts": experts, "height": height, "k": chosen.shape[1]},
        reason=f"sorts the tokens into bands of {height} for one expert each, so that they share its weights",
    )
    return bands
