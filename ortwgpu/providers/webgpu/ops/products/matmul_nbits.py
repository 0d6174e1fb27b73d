"""MatMulNBits. The weights stay packed on the device, and are unpacked as they are multiplied."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from ortwgpu.providers.microsoft import MICROSOFT, check_bias, unsupported_packing
from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.ops.indexing.views import concat
from ortwgpu.providers.webgpu.ops.products.few_rows import multiply_few_rows
from ortwgpu.providers.webgpu.ops.products.nbits_tiles import multiply_tiles
from ortwgpu.providers.webgpu.ops.products.packed_weights import PackedWeights, Packing
from ortwgpu.providers.webgpu.ops.products.product import multiply, run_product, suits_tensor_cores, with_vectors
from ortwgpu.providers.webgpu.ops.products.product_dispatches import Product
from ortwgpu.providers.webgpu.ops.products.product_finishing import Finishing
from ortwgpu.providers.webgpu.ops.products.tiles import Problem

_BAND_BYTES = 32 * 2**20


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
    weights = PackedWeights.of(k, Packing(K, block_size, bits, accuracy_level), [N], [(b, scales, zero_points)])
    return multiply_packed(k, a, weights, bias)


def multiply_packed(k: KernelContext, a: Tensor, weights: PackedWeights, bias: Tensor | None) -> Tensor:
    if a.shape[-1:] != weights.shape[:1]:
        raise ValueError(f"an input of shape {list(a.shape)} does not fit weights with K = {weights.shape[0]}")
    check_bias(bias, weights.shape[1])
    return (
        multiply_few_rows(k, a, weights, bias)
        or _on_tensor_cores(k, a, weights, bias)
        or multiply_tiles(k, a, weights, bias)
        or _multiply_unpacked(k, a, weights, bias)
    )


def _on_tensor_cores(k: KernelContext, a: Tensor, weights: PackedWeights, bias: Tensor | None) -> Tensor | None:
    """Each tile unpacks its weights to float16 as it stages them."""
    problem = Problem(1, math.prod(a.shape[:-1]), *weights.shape)
    if a.dtype != np.float16 or not weights.unpacks_to_halves or not suits_tensor_cores(problem, k.target):
        return None
    rows, shape = k.reshape(with_vectors(k, a), (problem.m, problem.k)), (*a.shape[:-1], problem.n)
    uniforms = {"a_row_stride": rows.strides[0] // 4}
    product = Product("MatMulNBits", problem, rows, weights, (), shape, uniforms, {"spatial": 0})
    return run_product(k, product, Finishing(bias))


def _multiply_unpacked(k: KernelContext, a: Tensor, weights: PackedWeights, bias: Tensor | None) -> Tensor:
    """A band of columns at a time, so that a vocabulary's weights never exist whole as floats."""
    (depth, columns), padded_depth = weights.shape, weights.packing.blocks * weights.packing.block_size
    band, parts = max(min(k.target.segment_bytes, _BAND_BYTES) // max(16 * padded_depth, 1), 1) * 4, []
    for start in range(0, max(columns, 1), band):
        count = min(band, columns - start)
        some, floats = weights.columns(start, count), k.empty((padded_depth, count), a.dtype)
        k.dispatch(
            "unpack_nbits.wgsl",
            reads=some.bindings(),
            writes={"y": floats},
            threads=some.words.size,
            uniforms={"blocks": weights.packing.blocks, "columns": count},
            constants=weights.constants,
            flops=2 * floats.size,
            reason="with many rows, the weights are unpacked once, into a scratch matrix",
        )
        parts.append(multiply(k, a, floats.slice(0, 0, depth), bias and bias.slice(0, start, count)))
    return concat(k, *parts, axis=-1)
