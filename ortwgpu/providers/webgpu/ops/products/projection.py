"""A decoder's projection: a norm, products with constant weights, and what ends them. Few rows take one dispatch."""

from __future__ import annotations

from ortwgpu.providers.webgpu.kernel.building_blocks import as_type
from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.formula import calculate, evaluate
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.ops.norms.normalize import normalize
from ortwgpu.providers.webgpu.ops.products.few_rows import Ending, Norm, multiply_few_rows
from ortwgpu.providers.webgpu.ops.products.matmul_nbits import multiply_packed
from ortwgpu.providers.webgpu.ops.products.packed_weights import PackedWeights
from ortwgpu.providers.webgpu.ops.products.product import Epilogue, multiply


def project(
    k: KernelContext,
    x: Tensor,
    weights: Tensor | PackedWeights,
    bias: Tensor | None,
    norm: Norm | None,
    ending: Ending | None,
) -> Tensor:
    if x.shape[-1:] != weights.shape[:1]:
        raise ValueError(f"an input of shape {list(x.shape)} does not fit weights with K = {weights.shape[0]}")
    if result := multiply_few_rows(k, x, weights, bias, norm, ending):
        return result
    if norm:
        total = calculate(k, "a0 + a1", x, norm.skip, into=norm.total) if norm.skip else x
        x = normalize(k, total, norm.gamma, None, axis=-1, epsilon=norm.epsilon, centered=False)
        return project(k, as_type(k, x, norm.dtype), weights, bias, None, ending)
    if isinstance(weights, PackedWeights):
        product = multiply_packed(k, x, weights, bias)
    elif ending and ending.sets == 1:
        return multiply(k, x, weights, bias, epilogue=Epilogue(ending.formula, ending.operands))
    else:
        product = multiply(k, x, weights, bias)
    if ending is None:
        return product
    width = weights.shape[1] // ending.sets
    blocks = (product.slice(-1, index * width, width) for index in range(ending.sets))
    return evaluate(k, ending.formula, *blocks, *ending.operands)
