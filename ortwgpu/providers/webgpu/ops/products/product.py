"""The tiled matrix product that MatMul, Gemm and Conv share: its operands, and the choice of how to run it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ortwgpu.providers.webgpu.kernel.building_blocks import as_type
from ortwgpu.providers.webgpu.kernel.context import KernelContext, Target
from ortwgpu.providers.webgpu.kernel.dispatch import Bind
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.sizes import remembered
from ortwgpu.providers.webgpu.kernel.tensor import Shape, Tensor, broadcast_shapes, derived
from ortwgpu.providers.webgpu.kernel.types import FLOAT32
from ortwgpu.providers.webgpu.ops.products.few_rows_staging import FEW_ROWS
from ortwgpu.providers.webgpu.ops.products.matrix_tiles import MatrixTile, candidate_matrix_tiles, default_matrix_tile
from ortwgpu.providers.webgpu.ops.products.packed_weights import PackedWeights
from ortwgpu.providers.webgpu.ops.products.product_dispatches import Product, Sharing, dispatch_product
from ortwgpu.providers.webgpu.ops.products.product_finishing import Epilogue, Finishing
from ortwgpu.providers.webgpu.ops.products.product_plain import plain_product, suits_plain_kernel
from ortwgpu.providers.webgpu.ops.products.split_k import candidate_splits, choose_split
from ortwgpu.providers.webgpu.ops.products.tiles import Problem, Tile, candidate_tiles, default_tile
from ortwgpu.providers.webgpu.options import F16_FEATURE

__all__ = ["Epilogue", "multiply", "multiply_into", "product_shape", "run_product", "with_vectors"]

_NO_WINDOW: dict[str, Any] = {"spatial": 0}


def with_vectors(k: KernelContext, x: Tensor) -> Tensor:
    """`x` with its last axis in aligned vec4s: itself, or a copy padded with zeros. A constant is copied once."""
    if x.has_vectors():
        return x
    length = x.shape[-1]
    shape = (*x.shape[:-1], math.ceil(length / 4) * 4)
    if x.is_constant and x.dtype.itemsize >= 2 + 2 * (x.dtype.kind != "f"):
        return derived(_padded_rows, shape, x.dtype, x)
    packed = k.empty(shape, x.dtype)
    k.dispatch(
        "pack_rows.wgsl",
        reads={"x": x},
        writes={"y": Bind(packed, 4)},
        threads=packed.size // 4,
        uniforms={"length": length, "vectors": shape[-1] // 4},
        reason="repacks an operand whose rows cannot be read as vec4s",
    )
    return packed


def _padded_rows(x: np.ndarray) -> np.ndarray:
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % 4)]) if x.shape[-1] % 4 else x


def multiply(
    k: KernelContext,
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    *,
    alpha: float = 1.0,
    epilogue: Epilogue | None = None,
    operator: str = "MatMul",
) -> Tensor:
    """numpy's matmul on any views. `bias` has one element, or one for each column."""
    shape = product_shape(a.shape, b.shape)
    a = a.view((1, *a.shape), (0, *a.strides)) if a.ndim == 1 else a
    b = b.view((*b.shape, 1), (*b.strides, 0)) if b.ndim == 1 else b
    if k.target.options.kernels == "plain" and suits_plain_kernel(k, a, shape):
        return _multiply_plainly(k, a, b, shape, alpha, bias, epilogue)
    depth, columns = b.shape[-2:]
    a, b = with_vectors(k, a), b if b.has_vectors() or b.has_vectors(-2) else with_vectors(k, b)
    if math.prod(b.shape[:-2]) == 1:  # one B for all: the batches are just more rows
        a = k.reshape(a, (math.prod(a.shape[:-1]), a.shape[-1]))
        b = b if b.ndim == 2 else b.view(b.shape[-2:], b.strides[-2:])
    else:
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = a.broadcast_to((*batch, *a.shape[-2:])), b.broadcast_to((*batch, *b.shape[-2:]))
    problem = Problem(math.prod(b.shape[:-2]), a.shape[-2], depth, columns)
    uniforms = {"a_row_stride": a.strides[-2] // 4}
    product = Product(operator, problem, a, b, a.strides[:-2], shape, uniforms, _NO_WINDOW, alpha)
    return run_product(k, product, Finishing(bias, None, epilogue))


def multiply_into(k: KernelContext, a: Tensor, b: Tensor, dtype: np.dtype, alpha: float = 1.0) -> Tensor:
    """A product of floats with a result of this type. One that is still to be added to belongs in float32."""
    return multiply(k, a, b, alpha=alpha, epilogue=None if dtype == a.dtype else Epilogue.storing(dtype))


def _multiply_plainly(
    k: KernelContext, a: Tensor, b: Tensor, shape: Shape, alpha: float, bias: Tensor | None, epilogue: Epilogue | None
) -> Tensor:
    """One pass for each step."""
    sums = plain_product(k, a, b, broadcast_shapes(a.shape[:-2], b.shape[:-2]))
    if alpha != 1:
        sums = calculate(k, "a0 * a1", sums, k.scalar(alpha, FLOAT32))
    if bias is not None:
        sums = calculate(k, "a0 + a1", sums, k.reshape(bias, (bias.size,)))
    return epilogue.apply(k, sums.view(shape)) if epilogue else as_type(k, sums.view(shape), a.dtype)


@remembered
def product_shape(a: Shape, b: Shape) -> Shape:
    if not a or not b or a[-1] != b[-2 if len(b) > 1 else 0]:
        raise ValueError(f"cannot multiply shapes {list(a)} and {list(b)}")
    return (*broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def run_product(k: KernelContext, product: Product, finishing: Finishing) -> Tensor:
    b = product.b.tensors if isinstance(product.b, PackedWeights) else [product.b]
    if postponed := finishing.postponed_epilogue(k.target, product.shape, product.a, *b):
        return postponed.apply(k, run_product(k, product, finishing._replace(epilogue=None)))
    if 0 in product.shape:
        return k.empty(finishing.shape(product.shape), finishing.dtype(product.a))
    return dispatch_product(k, product, finishing, *select(k, product, finishing))


def select(k: KernelContext, product: Product, finishing: Finishing) -> tuple[Sharing, str]:
    """The tile and the Split-K for this shape, adapter, options and tuning results, and why."""
    problem, target = product.problem, k.target
    b = product.b
    is_packed = isinstance(b, PackedWeights)
    is_float16 = product.a.dtype == np.float16 and (
        b.unpacks_to_halves if isinstance(b, PackedWeights) else b.dtype == np.float16
    )
    on_tensor_cores = is_float16 and suits_tensor_cores(problem, target)
    in_halves = is_float16 and not is_packed and _may_use_halves(target, product, finishing)
    default, reason = default_sharing(problem, target, in_halves, on_tensor_cores, product.needs_second_pass(finishing))
    reason += target.without_tensor_cores * (is_float16 and problem.m > FEW_ROWS)
    if k.tuner is None or product.picks:  # tuning makes up its operands, and could not make up picks
        return default, reason

    def candidates() -> list[Sharing]:
        tiles: list[Tile | MatrixTile] = [*candidate_tiles(problem, target, in_halves)]
        tiles += candidate_matrix_tiles(target) if on_tensor_cores else []
        others = [
            Sharing(tile, each) for tile in tiles for each in candidate_splits(problem, tile, target, default.split)
        ]
        return list(dict.fromkeys([default, *others]))

    def build(trial: KernelContext, sharing: Sharing) -> Tensor:
        return dispatch_product(trial, product, finishing, sharing, "")

    window = f" window {product.uniforms['taps']}" if product.constants["spatial"] else ""
    signature = f"{problem} {product.a.dtype} {default.split.mode}{window}" + " packed" * is_packed
    tuned = k.tuner.choose(k, product.operator, signature, candidates, build)
    return (default, reason) if tuned is None else (tuned, f"{problem}: tuning found {tuned} the fastest")


def suits_tensor_cores(problem: Problem, target: Target) -> bool:
    """For float16 operands. With few rows the time goes into reading B, and most of each matrix would be empty."""
    return target.matrix_unit is not None and problem.m > FEW_ROWS and problem.k >= 16


def _may_use_halves(target: Target, product: Product, finishing: Finishing) -> bool:
    """A wider result wants the digits that float16 arithmetic loses, and a scale could magnify sums that vanish."""
    return (
        finishing.dtype(product.a) == np.float16
        and finishing.scale is None
        and abs(product.alpha) <= 1
        and F16_FEATURE not in target.lacks
        and not target.options.sums_in_float32
    )


@remembered
def default_sharing(
    problem: Problem, target: Target, in_halves: bool, on_tensor_cores: bool, needs_second_pass: str
) -> tuple[Sharing, str]:
    tile, tile_reason = (
        default_matrix_tile(problem, target) if on_tensor_cores else default_tile(problem, target, in_halves)
    )
    split, split_reason = choose_split(problem, tile, target, needs_second_pass)
    reason = f"{problem} in {tile.height}x{tile.width} tiles, because {tile_reason}; {split_reason}"
    return Sharing(tile, split), reason
