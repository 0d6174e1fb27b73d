"""Matrix products. BLAS does the work; what is left to us is to hand it few, large, well laid out matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ortwgpu.providers.cpu.arrays import Array, computes_in_float32, within_limit
from ortwgpu.providers.cpu.ops.activations import fused_activation, unknown_activation
from ortwgpu.providers.cpu.table import MICROSOFT, kernel, since


def _for_blas(x: Array) -> Array:
    """BLAS wants one axis of a matrix dense and the other stepping forwards. Otherwise numpy may loop by itself."""
    strides = x.strides[-2:]
    return x if min(strides) == x.itemsize else np.ascontiguousarray(x)


@kernel("MatMul", opsets=since(1))
@computes_in_float32
def matmul(a: Array, b: Array) -> Array:
    if a.ndim == 0 or b.ndim == 0 or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"cannot multiply matrices of shapes {list(a.shape)} and {list(b.shape)}")
    if a.ndim > 1 and b.ndim > 1:
        batch = a.shape[:-2] if b.ndim == 2 else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        within_limit([*batch, a.shape[-2], b.shape[-1]])
    if a.ndim > 2 and b.ndim == 2:
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])  # One large product beats one for each batch.
        return (_for_blas(rows) @ _for_blas(b)).reshape(*a.shape[:-1], b.shape[1])
    return _for_blas(a) @ _for_blas(b)


@kernel("Gemm", opsets=since(7))
@computes_in_float32
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    if b.ndim != 2:
        raise ValueError(f"B must be a matrix, but has shape {list(b.shape)}")
    result = matmul(a.mT if transA and a.ndim > 1 else a, b.T if transB else b)
    if alpha != 1:
        result = result * alpha
    if c is not None and beta != 0:
        result = result + np.broadcast_to(c if beta == 1 else c * beta, result.shape)
    return result.astype(a.dtype, copy=False)


@kernel("FusedGemm", domain=MICROSOFT, refuse=unknown_activation)
@computes_in_float32
def fused_gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
) -> Array:
    result = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return fused_activation(result, activation, activation_alpha, activation_beta)


@kernel("FusedMatMul", domain=MICROSOFT)
@computes_in_float32
def fused_matmul(
    a: Array,
    b: Array,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    def arrange(x: Array, transposed: int, rows_come_first: int) -> Array:
        x = np.moveaxis(x, 0, -2) if rows_come_first else x
        return x.mT if transposed and x.ndim > 1 else x

    result = matmul(arrange(a, transA, transBatchA), arrange(b, transB, transBatchB))
    return result if alpha == 1 else result * alpha


def _einsum_sizes(equation: str, inputs: Sequence[Array]) -> list[int]:
    """The sizes of the result's axes, in no particular order."""
    terms, arrow, result = equation.partition("->")
    sizes: dict[str, int] = {}
    unnamed = []
    for term, x in zip(terms.split(","), inputs):
        before, _, after = term.partition("...")
        unnamed.append(x.shape[len(before) : x.ndim - len(after)])
        for letter, size in [*zip(before, x.shape), *zip(reversed(after), reversed(x.shape))]:
            sizes[letter] = size if sizes.get(letter, 1) == 1 else sizes[letter]
    kept = [size for letter, size in sizes.items() if (letter in result if arrow else terms.count(letter) == 1)]
    return [*np.broadcast_shapes(*unnamed), *kept]


@kernel("Einsum", opsets=since(12))
@computes_in_float32
def einsum(*inputs: Array, equation: str) -> Array:
    equation = equation.replace(" ", "")
    within_limit(_einsum_sizes(equation, inputs))
    return np.einsum(equation, *inputs, optimize=len(inputs) > 1).astype(inputs[0].dtype, copy=False)
