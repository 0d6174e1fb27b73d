"""MatMulNBits' weights as shaders read them: a few bits each, with a scale for every block of them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ortwgpu.providers.webgpu.kernel.constants import end_to_end
from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.dispatch import Bind
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.tensor import Tensor, derived
from ortwgpu.providers.webgpu.kernel.types import UINT32


@dataclasses.dataclass(frozen=True)
class Packing:
    """The attributes that matrices must share in order to stand side by side."""

    depth: int
    block_size: int
    bits: int
    accuracy_level: int

    @property
    def blocks(self) -> int:
        return math.ceil(self.depth / self.block_size)

    @property
    def block_words(self) -> int:
        return self.block_size * self.bits // 32

    def words_in(self, most_weights: int) -> int:
        """How many words one load takes: four, if they lie in one block and hold no more weights than this."""
        return 4 if self.block_words % 4 == 0 and 128 // self.bits <= most_weights else 1


@dataclasses.dataclass(frozen=True)
class PackedWeights:
    """A matrix of K rows and N columns, for templates that include `nbits.wgsl`. Its tensors have a row a column."""

    packing: Packing
    words: Tensor
    scales: Tensor
    zero_points: Tensor | None

    @classmethod
    def of(
        cls, k: KernelContext, packing: Packing, widths: Sequence[int], matrices: Sequence[Sequence[Tensor | None]]
    ) -> PackedWeights:
        """Each matrix is a node's bytes, scales and zero points. Several must be constants, and go side by side."""
        weights, scales, zero_points = zip(*matrices)

        if any(each.dtype != np.uint8 for each in weights if each):
            raise ValueError("packed weights must be uint8")
        if any(each.dtype != np.uint8 and each.dtype.kind != "f" for each in zero_points if each):
            raise ValueError("zero points must be uint8, or of the type of the scales")

        def rows(tensors: Sequence[Any], length: int) -> list[Tensor]:
            return [k.reshape(each, (width, length)) for each, width in zip(tensors, widths)]

        zeros = None
        if zero_points[0] is not None:
            are_packed = zero_points[0].dtype == np.uint8
            length = math.ceil(packing.blocks * packing.bits / 8) if are_packed else packing.blocks
            zeros = _stacked(rows(zero_points, length))
        words = _as_words(k, rows(weights, 4 * packing.blocks * packing.block_words))
        return cls(packing, words, _stacked(rows(scales, packing.blocks)), zeros)

    @property
    def shape(self) -> tuple[int, int]:
        return self.packing.depth, self.words.shape[0]

    @property
    def tensors(self) -> list[Tensor]:
        return [each for each in (self.words, self.scales, self.zero_points) if each]

    @property
    def has_whole_zero_points(self) -> bool:
        return self.zero_points is None or self.zero_points.dtype == np.uint8

    @property
    def unpacks_to_halves(self) -> bool:
        """Whether `product_matrices.wgsl` can make float16s of them."""
        is_whole = self.packing.depth % self.packing.block_size == 0
        return is_whole and self.scales.dtype == np.float16 and self.has_whole_zero_points

    @property
    def allows_bytes(self) -> bool:
        """Whether the model lets activations be rounded to 8 bits, and the weights fit signed bytes too."""
        bits, packing = self.packing.bits, self.packing
        fits = self.has_whole_zero_points if bits == 4 else bits == 8 and not self.zero_points
        return packing.accuracy_level == 4 and packing.block_size % 32 == 0 and fits

    @property
    def constants(self) -> dict[str, Any]:
        return {"bits": self.packing.bits, "block_words": self.packing.block_words}

    def bindings(self, width: int = 1) -> dict[str, Bind]:
        """With a `width` of 4, `get_words` gives four words at a time."""
        zeros = {"zero_points": Bind(self.zero_points)} if self.zero_points else {}
        return {"words": Bind(self.words, width), "scales": Bind(self.scales), **zeros}

    def columns(self, start: int, count: int) -> PackedWeights:
        words, scales = self.words.slice(0, start, count), self.scales.slice(0, start, count)
        return PackedWeights(self.packing, words, scales, self.zero_points and self.zero_points.slice(0, start, count))


def _stacked(parts: Sequence[Tensor]) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    shape, dtype = (sum(each.shape[0] for each in parts), parts[0].shape[1]), parts[0].dtype
    return derived(end_to_end, shape, dtype, *parts, dtype=dtype)


def _as_words(k: KernelContext, parts: Sequence[Tensor]) -> Tensor:
    """The same bytes, four to a uint32."""
    shape = sum(each.shape[0] for each in parts), parts[0].shape[1] // 4
    if parts[0].is_constant:
        return derived(end_to_end, shape, UINT32, *parts, dtype=UINT32)
    lanes = (parts[0].slice(1, lane, shape[1], 4) for lane in range(4))
    return calculate(k, "a0 | (a1 << 8u) | (a2 << 16u) | (a3 << 24u)", *lanes, dtype=UINT32)
