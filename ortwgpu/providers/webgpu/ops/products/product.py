"""The tiled matrix product that MatMul, Gemm and Conv share, with a fused epilogue."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ortwgpu.providers.webgpu.kernel.context import KernelContext, Target
from ortwgpu.providers.webgpu.kernel.dispatch import Bind
from ortwgpu.providers.webgpu.kernel.formula import Formula, evaluate, operands
from ortwgpu.providers.webgpu.kernel.tensor import Shape, Tensor, broadcast_shapes, collapse, derived
from ortwgpu.providers.webgpu.kernel.types import accumulator_dtype, computed_type
from ortwgpu.providers.webgpu.ops.products.split_k import Split, candidate_splits, choose_split
from ortwgpu.providers.webgpu.ops.products.tiles import Problem, Tile, candidate_tiles, default_tile


@dataclass(frozen=True)
class Epilogue:
    """What is done to each result before it is stored. The result is the formula's `a0`; `operands` are the rest."""

    formula: Formula
    operands: Sequence[Tensor] = ()
    shape: Shape | None = None
    """The result is reshaped to this first."""

    def fits(self, shape: Shape) -> bool:
        """Whether the operands broadcast to the result, and not the result to them."""
        return broadcast_shapes(shape, *(operand.shape for operand in self.operands)) == shape


@dataclass(frozen=True)
class Product:
    """result[batch, m, n] = alpha × Σₖ a[batch, m, k] × b[batch, k, n] + bias[n], in terms of vec4s."""

    problem: Problem
    a: Tensor
    b: Tensor
    """[batch..., K, N], with vec4s along either of the two."""
    a_batch_strides: Shape
    shape: Shape
    """Of the result."""
    uniforms: Mapping[str, Any]
    """How to find a row of A: see `product.wgsl`."""
    constants: Mapping[str, Any] = field(default_factory=lambda: {"spatial": 0})
    bias: Tensor | None = None
    alpha: float = 1.0
    is_grouped: bool = False
    """Whether the batches are groups of channels, which lie side by side in each row of the result."""
    operator: str = "MatMul"


class Plan(NamedTuple):
    tile: Tile
    split: Split

    def __str__(self) -> str:
        return f"{self.tile}, {self.split}"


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
) -> Tensor:
    """numpy's matmul on any views. `bias` has one element, or one for each column."""
    shape = product_shape(a.shape, b.shape)
    a = a.view((1, *a.shape), (0, *a.strides)) if a.ndim == 1 else a
    b = b.view((*b.shape, 1), (*b.strides, 0)) if b.ndim == 1 else b
    depth, columns = b.shape[-2:]
    a, b = with_vectors(k, a), b if b.has_vectors(-2) and not b.has_vectors() else with_vectors(k, b)
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if math.prod(b.shape[:-2]) == 1:  # one B for all: the batches are just more rows
        rows = (math.prod(a.shape[:-1]), a.shape[-1])
        a, b, batch = k.reshape(a, rows), b.view(b.shape[-2:], b.strides[-2:]), ()
    a, b = a.broadcast_to((*batch, *a.shape[-2:])), b.broadcast_to((*batch, *b.shape[-2:]))
    problem = Problem(math.prod(batch), a.shape[-2], depth, columns)
    uniforms = {"a_row_stride": a.strides[-2] // 4}
    return run_product(k, Product(problem, a, b, a.strides[:-2], shape, uniforms, bias=bias, alpha=alpha), epilogue)


@functools.lru_cache(maxsize=1024)
def product_shape(a: Shape, b: Shape) -> Shape:
    if not a or not b or a[-1] != b[-2 if len(b) > 1 else 0]:
        raise ValueError(f"cannot multiply shapes {list(a)} and {list(b)}")
    return (*broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def run_product(k: KernelContext, product: Product, epilogue: Epilogue | None) -> Tensor:
    shape = epilogue.shape if epilogue and epilogue.shape is not None else product.shape
    if epilogue is not None and (not epilogue.fits(shape) or not _has_slots(k, product, epilogue)):
        return evaluate(k, epilogue.formula, run_product(k, product, None).view(shape), *epilogue.operands)
    if math.prod(shape) == 0:
        return k.empty(shape, epilogue.formula.dtype if epilogue else product.a.dtype)
    plan, reason = select(k, product, epilogue, shape)
    return _dispatch(k, product, epilogue, shape, plan, reason)


def _has_slots(k: KernelContext, product: Product, epilogue: Epilogue) -> bool:
    tensors = [product.a, product.b, *filter(None, [product.bias]), *epilogue.operands]
    sizes = [each.storage.nbytes for each in tensors if each.size > 1 or not each.is_constant]
    return (
        sum(math.ceil(size / k.target.segment_bytes) for size in [*sizes, 4 * math.prod(product.shape)])
        <= k.target.binding_slots
    )


def select(k: KernelContext, product: Product, epilogue: Epilogue | None, shape: Shape) -> tuple[Plan, str]:
    """The tile and the Split-K for this shape, adapter, options and tuning results, and why."""
    problem, target = product.problem, k.target
    default, reason = _default_plan(problem, target, _needs_second_pass(product, epilogue))
    split = default.split

    def candidates() -> list[Plan]:
        plans = [Plan(t, s) for t in candidate_tiles(target) for s in candidate_splits(problem, t, target, split)]
        return list(dict.fromkeys([default, *plans]))

    if k.tuner is not None:
        signature = f"{problem} {product.a.dtype} {split.mode}" + f" window {product.uniforms.get('taps')}" * bool(
            product.constants["spatial"]
        )
        tuned = k.tuner.choose(
            k,
            product.operator,
            signature,
            candidates,
            lambda trial, plan: _dispatch(trial, product, epilogue, shape, plan, ""),
        )
        if tuned is not None:
            return tuned, f"{problem}: tuning found {tuned} the fastest"
    return default, reason


@functools.lru_cache(maxsize=1024)
def _default_plan(problem: Problem, target: Target, needs_second_pass: str) -> tuple[Plan, str]:
    tile, tile_reason = default_tile(problem, target)
    split, split_reason = choose_split(problem, tile, target, needs_second_pass)
    return Plan(tile, split), f"{problem} in {tile.height}x{tile.width} tiles, because {tile_reason}; {split_reason}"


def _needs_second_pass(product: Product, epilogue: Epilogue | None) -> str:
    if epilogue is not None:
        return "the epilogue needs the finished sums"
    return "" if product.a.dtype.itemsize == 4 else f"{product.a.dtype} is summed in another type"


def _dispatch(
    k: KernelContext, product: Product, epilogue: Epilogue | None, shape: Shape, plan: Plan, reason: str
) -> Tensor:
    problem, (tile, split) = product.problem, plan
    result = k.empty(shape, epilogue.formula.dtype if epilogue else product.a.dtype)
    width = 4 if problem.n % 4 == 0 else 1
    channels = problem.n * (problem.batch if product.is_grouped else 1)
    bias = product.bias and k.reshape(product.bias, (product.bias.size,)).broadcast_to((channels,))
    finishing: dict[str, Any] = {"bias": Bind(bias, width)} if bias else {}
    finishing |= operands(epilogue.operands, shape, width, first=1) if epilogue else {}
    formula = epilogue.formula.wgsl(width, given=True) if epilogue else ""
    length = split.slice_length(problem, tile)
    slices = max(math.ceil(problem.k / length), 1)
    bounds = tuple((start, min(start + length, problem.k)) for start in range(0, problem.k, length))
    details = {"reason": reason, "choice": {"split_k": split.mode, "k_slices": bounds}}
    sums = accumulator_dtype(product.a.dtype)

    if split.mode == "off":
        _sum_tiles(k, product, plan, length, formula, finishing, writes={"y": Bind(result, width)}, **details)
    elif split.mode == "atomic" and not _needs_second_pass(product, epilogue):
        rows = result.view((result.size // channels, channels))
        k.copy(bias or k.scalar(0, sums), rows, "fills the output with zero or the bias, for the slices to add into")
        _sum_tiles(k, product, plan, length, "", {}, atomics={"y": result}, **details)
    else:
        if split.mode == "atomic":
            partials, slices = k.full((result.size,), 0, sums), 1
            _sum_tiles(k, product, plan, length, "", {}, atomics={"y": partials}, **details)
        else:
            partials = k.empty((slices, result.size), sums)
            _sum_tiles(k, product, plan, length, "", {}, writes={"y": Bind(partials, width)}, **details)
        k.dispatch(
            "product_finish.wgsl",
            reads={"partials": Bind(partials, width), **finishing},
            writes={"y": Bind(result, width)},
            threads=result.size // width,
            workgroup_size=64,
            uniforms={"slices": slices, "channels": channels // width},
            constants={"formula": formula},
            flops=partials.size,
            reason="adds the slices' sums in a fixed order, then the bias, and applies the epilogue",
        )
    return result


def _sum_tiles(
    k: KernelContext,
    product: Product,
    plan: Plan,
    length: int,
    formula: str,
    finishing: dict[str, Any],
    **arguments: Any,
) -> None:
    problem, tile, b = product.problem, plan.tile, product.b
    along_n = b.has_vectors()
    width = 4 if problem.n % 4 == 0 and "writes" in arguments else 1
    sizes, a_strides, b_strides = collapse(b.shape[:-2], product.a_batch_strides, b.strides[:-2])
    batch_axes = len(sizes) * (problem.batch > 1)
    slices = max(math.ceil(problem.k / length), 1)
    y_strides = (problem.n, problem.batch * problem.n) if product.is_grouped else (problem.m * problem.n, problem.n)
    k.dispatch(
        "product_staged.wgsl" if tile.depth else "product_direct.wgsl",
        name=product.operator,
        reads={"a": Bind(product.a, 4, raw=True), "b": Bind(b, 4, raw=True), **finishing},
        groups=tile.count(problem) * slices,
        workgroup_size=tile.threads,
        uniforms={
            "m": problem.m,
            "k": problem.k,
            "n": problem.n,
            "batches": problem.batch,
            "slice_vectors": length // 4,
            "batch_size": sizes[:batch_axes],
            "a_batch_stride": [stride // 4 for stride in a_strides[:batch_axes]],
            "b_batch_stride": [stride // 4 for stride in b_strides[:batch_axes]],
            "b_stride": b.strides[-2 if along_n else -1] // 4,
            "y_batch_stride": y_strides[0] // width,
            "y_row_stride": y_strides[1] // width,
            "y_slice_stride": math.prod(product.shape) // width if plan.split.mode == "ordered" else 0,
            "bias_batch_stride": problem.n // width * product.is_grouped,
            "alpha": float(product.alpha),
            **product.uniforms,
        },
        constants={
            "tile": tile,
            "type": computed_type(product.a.dtype),
            "batch_axes": batch_axes,
            "b_along_n": along_n,
            "ragged": problem.k % 4 != 0 or bool(tile.depth and (problem.k % tile.depth or length % tile.depth)),
            "scaled": product.alpha != 1,
            "formula": formula,
            **product.constants,
        },
        flops=2 * math.prod(problem),
        trusted=True,
        **arguments,
    )
