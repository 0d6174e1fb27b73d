"""MatMulNBits. The weights stay packed on the device, a few bits each, with a scale for every block of them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from ortwgpu.providers.microsoft import MICROSOFT, unsupported_packing
from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.dispatch import Bind
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.tensor import Tensor, derived
from ortwgpu.providers.webgpu.kernel.types import FLOAT32, UINT32
from ortwgpu.providers.webgpu.ops.indexing.views import concat
from ortwgpu.providers.webgpu.ops.products.product import multiply
from ortwgpu.providers.webgpu.ops.reductions.rows import LONGEST_ROW, merged, row_dispatch

_FEW_ROWS = 8
"""Up to here, unpacking the weights again for each row moves fewer bytes than writing them out as floats."""


def _unsupported(node: ir.Node) -> str | None:
    if len(node.inputs) > 4 and node.inputs[4] is not None:
        return "its MatMulNBits kernel does not implement `g_idx`"
    block_size = node.attributes.get_int("block_size", 0)
    if block_size < 16 or block_size % 16:
        return "its MatMulNBits kernel takes a `block_size` that is a multiple of 16"
    return unsupported_packing(node)


@kernel("MatMulNBits", domain=MICROSOFT, refuse=_unsupported)
def matmul_n_bits(
    k: KernelContext,
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    _refused: None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    """Sums are taken in float32, which meets every `accuracy_level`."""
    if a.shape[-1:] != (K,):
        raise ValueError(f"an input of shape {list(a.shape)} does not fit weights with K = {K}")
    blocks, per_word = math.ceil(K / block_size), 32 // bits
    zero_points = zero_points or k.scalar(2 ** (bits - 1), FLOAT32).broadcast_to((N, blocks))
    zeros_are_packed = zero_points.dtype == np.uint8
    weights = {
        "words": _as_words(k, b, (N, blocks * block_size // per_word)),
        "scales": k.reshape(scales, (N, blocks)),
        "zero_points": k.reshape(zero_points, (N, math.ceil(blocks * bits / 8) if zeros_are_packed else blocks)),
    }
    layout = {
        "uniforms": {"blocks": blocks},
        "constants": {"bits": bits, "block_words": block_size // per_word, "zeros_are_packed": zeros_are_packed},
    }
    if math.prod(a.shape[:-1]) <= _FEW_ROWS and K % per_word == 0 and K // per_word <= LONGEST_ROW:
        return _multiply_packed(k, a, weights, bias, layout, K // per_word)
    # A band of columns at a time, so that a vocabulary's weights never exist whole as floats.
    band, parts = max(k.target.segment_bytes // max(16 * blocks * block_size, 1), 1) * 4, []
    for start in range(0, max(N, 1), band):
        count = min(band, N - start)
        some = {name: each.slice(0, start, count) for name, each in weights.items()}
        floats = _unpack(k, some, layout, k.empty((blocks * block_size, count), a.dtype))
        parts.append(multiply(k, a, floats.slice(0, 0, K), bias and bias.slice(0, start, count)))
    return concat(k, *parts, axis=-1)


def _as_words(k: KernelContext, b: Tensor, shape: tuple[int, int]) -> Tensor:
    """The same bytes, four to a uint32."""
    quads = k.reshape(b, (*shape, 4))
    if quads.is_constant:
        return derived(_words, shape, UINT32, quads)
    lanes = (quads.slice(2, lane, 1) for lane in range(4))
    return calculate(k, "a0 | (a1 << 8u) | (a2 << 16u) | (a3 << 24u)", *lanes, dtype=UINT32).view(shape)


def _words(quads: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(quads).view(UINT32)


def _multiply_packed(
    k: KernelContext, a: Tensor, weights: dict[str, Tensor], bias: Tensor | None, layout: dict[str, Any], words: int
) -> Tensor:
    columns = weights["words"].shape[0]
    result = k.empty((*a.shape[:-1], columns), a.dtype)
    sharing = merged(merged(row_dispatch(k, result.size, words), **layout), uniforms={"columns": columns})
    sharing["reason"] = "with so few rows, the weights are unpacked as they are multiplied"
    k.dispatch(
        "matmul_nbits.wgsl",
        reads={"a": Bind(a, 4), **weights, "bias": (bias or k.scalar(0, FLOAT32)).broadcast_to((columns,))},
        writes={"y": result},
        flops=2 * a.size * columns,
        **sharing,
    )
    return result


def _unpack(k: KernelContext, weights: dict[str, Tensor], layout: dict[str, Any], floats: Tensor) -> Tensor:
    k.dispatch(
        "unpack_nbits.wgsl",
        reads=weights,
        writes={"y": floats},
        threads=weights["words"].size,
        flops=2 * floats.size,
        reason="with many rows, the weights are unpacked once, into a scratch matrix",
        **merged(layout, uniforms={"columns": floats.shape[1]}),
    )
    return floats
