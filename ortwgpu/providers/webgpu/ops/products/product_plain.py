"""The matrix product as a textbook has it, for the option kernels="plain". Read this before product.py."""

from __future__ import annotations

import math

from ortwgpu.providers.webgpu.kernel.context import MOST_ITERATIONS, KernelContext
from ortwgpu.providers.webgpu.kernel.tensor import Shape, Tensor
from ortwgpu.providers.webgpu.kernel.types import accumulator_dtype


def suits_plain_kernel(k: KernelContext, a: Tensor, shape: Shape) -> bool:
    """It cannot split K, and its positions must fit 32 bits."""
    depth = a.shape[-1]
    return k.target.options.split_k in ("auto", "off") and depth < MOST_ITERATIONS and math.prod(shape) * depth < 2**32


def plain_product(k: KernelContext, a: Tensor, b: Tensor, batch: Shape) -> Tensor:
    """[batch..., M, K] times [batch..., K, N]. The sums are not rounded to the operands' type yet."""
    rows, depth, columns = *a.shape[-2:], b.shape[-1]
    sums = k.empty((*batch, rows, columns), accumulator_dtype(a.dtype))
    k.dispatch(
        "product_plain.wgsl",
        reads={"a": a.broadcast_to((*batch, rows, depth)), "b": b.broadcast_to((*batch, depth, columns))},
        writes={"y": sums},
        threads=sums.size,
        uniforms={"m": rows, "k": depth, "n": columns},
        flops=2 * sums.size * depth,
        reason='kernels is "plain", so one thread sums one element',
        choice={"split_k": "off", "k_slices": ((0, depth),)},
    )
    return sums
