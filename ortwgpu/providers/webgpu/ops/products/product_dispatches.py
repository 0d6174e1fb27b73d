"""The dispatches of a tiled product, once its tile and its Split-K are chosen."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.dispatch import Bind
from ortwgpu.providers.webgpu.kernel.tensor import Shape, Tensor, collapse
from ortwgpu.providers.webgpu.kernel.types import accumulator_dtype, computed_type
from ortwgpu.providers.webgpu.ops.products.matrix_tiles import MatrixTile
from ortwgpu.providers.webgpu.ops.products.packed_weights import PackedWeights
from ortwgpu.providers.webgpu.ops.products.product_finishing import Finishing
from ortwgpu.providers.webgpu.ops.products.split_k import Split
from ortwgpu.providers.webgpu.ops.products.tiles import Problem, Tile


class Product(NamedTuple):
    """sums[batch, m, n] = alpha × Σₖ a[batch, m, k] × b[batch, k, n], in terms of vec4s."""

    operator: str
    problem: Problem
    a: Tensor
    b: Tensor | PackedWeights
    """[batch..., K, N], with vec4s along either of the two."""
    a_batch_strides: Shape
    shape: Shape
    """Of the result."""
    uniforms: Mapping[str, Any]
    """With `constants`, how to find a row of A: see `product.wgsl`."""
    constants: Mapping[str, Any]
    alpha: float = 1.0
    is_grouped: bool = False
    """Whether the batches are groups of channels, which lie side by side in each row of the result."""
    picks: Tensor | None = None
    """For each batch, which of B's matrices it takes, as int32. With a negative one its sums are zero."""

    def needs_second_pass(self, finishing: Finishing) -> str:
        """Why slices of K cannot simply be added into the result, if they cannot."""
        if finishing.epilogue or finishing.scale:
            return "the epilogue needs the finished sums"
        return "" if self.a.dtype.itemsize == 4 else f"{self.a.dtype} is summed in another type"


class Sharing(NamedTuple):
    """How a product is shared out among workgroups. Tuning results name it by its text."""

    tile: Tile | MatrixTile
    split: Split

    def __str__(self) -> str:
        return f"{self.tile}, {self.split}"


def dispatch_product(k: KernelContext, product: Product, finishing: Finishing, sharing: Sharing, reason: str) -> Tensor:
    problem, mode = product.problem, sharing.split.mode
    result = k.empty(finishing.shape(product.shape), finishing.dtype(product.a))
    width = 4 if problem.n % 4 == 0 else 1
    channels = problem.n * (problem.batch if product.is_grouped else 1)
    reads, formula = finishing.bindings(k, product.shape, channels, width), finishing.formula(width)
    if mode == "off":
        _sum_tiles(k, product, sharing, reason, Bind(result, width), reads, formula)
        return result

    sums = accumulator_dtype(product.a.dtype)
    if mode == "atomic" and not product.needs_second_pass(finishing):
        start = reads["bias"].tensor if finishing.bias else k.scalar(0, sums)
        rows = result.view((result.size // channels, channels))
        k.copy(start, rows, "fills the output with zero or the bias, for the slices to add into")
        _sum_tiles(k, product, sharing, reason, Bind(result), {}, "")
        return result

    if mode == "atomic":
        partials = k.full((1, result.size), 0, sums)
    else:
        partials = k.empty((len(sharing.split.bounds(problem, sharing.tile)) or 1, result.size), sums)
    _sum_tiles(k, product, sharing, reason, Bind(partials, 1 if mode == "atomic" else width), {}, "")
    add_slices(k, partials, result, finishing, product.shape, channels)
    return result


def add_slices(
    k: KernelContext, partials: Tensor, result: Tensor, finishing: Finishing, sums: Shape, channels: int
) -> None:
    """The second pass of Split-K. `partials` has a row for each slice, and `sums` is the shape of one."""
    width = 4 if channels % 4 == 0 else 1
    k.dispatch(
        "product_add_slices.wgsl",
        reads={"partials": Bind(partials, width), **finishing.bindings(k, sums, channels, width)},
        writes={"y": Bind(result, width)},
        threads=result.size // width,
        workgroup_size=64,
        uniforms={"slices": partials.shape[0], "channels": channels // width},
        constants={"type": computed_type(partials.dtype), "formula": finishing.formula(width)},
        flops=partials.size,
        reason="adds the slices' sums in a fixed order, then the bias, and applies the epilogue",
    )


def _sum_tiles(
    k: KernelContext, product: Product, sharing: Sharing, reason: str, y: Bind, reads: dict[str, Bind], formula: str
) -> None:
    problem, (tile, split), b = product.problem, sharing, product.b
    length, bounds = split.slice_length(problem, tile), split.bounds(problem, tile)
    y_strides = (problem.n, problem.batch * problem.n) if product.is_grouped else (problem.m * problem.n, problem.n)
    uniforms = {
        "m": problem.m,
        "k": problem.k,
        "n": problem.n,
        "batches": problem.batch,
        "slice_vectors": length // 4,
        "y_batch_stride": y_strides[0] // y.width,
        "y_row_stride": y_strides[1] // y.width,
        "y_slice_stride": math.prod(product.shape) // y.width if split.mode == "ordered" else 0,
        "bias_batch_stride": problem.n // y.width * product.is_grouped,
        "alpha": float(product.alpha),
        **product.uniforms,
    }
    on_tensor_cores, sizes = isinstance(tile, MatrixTile), tuple[int, ...]()
    a = _in_chunks(product.a, product.a_batch_strides) if on_tensor_cores else product.a
    if isinstance(b, PackedWeights):
        b_reads, along_n = b.bindings(b.packing.words_in(32) if on_tensor_cores else 1), False
        uniforms["blocks"], constants, pick_stride = b.packing.blocks, b.constants, problem.n
    else:
        along_n, constants, pick_stride = b.has_vectors(), {}, b.strides[0] // 4
        lines = b if along_n else b.move_axis(-1, -2)
        b_reads = {"b": Bind(_in_chunks(lines) if on_tensor_cores else b, 4, raw=True)}
        uniforms["b_stride"] = lines.strides[-2] // 4
    if product.picks:
        b_reads["picks"], uniforms["b_pick_stride"] = Bind(product.picks), pick_stride
    if problem.batch > 1:
        batch, strides = ((problem.batch,), (0,)) if product.picks else (b.shape[:-2], b.strides[:-2])  # type: ignore[union-attr]
        sizes, a_strides, b_strides = collapse(batch, product.a_batch_strides, strides)
        uniforms["batch_size"] = sizes
        uniforms["a_batch_stride"] = [stride // 4 for stride in a_strides]
        uniforms["b_batch_stride"] = [stride // 4 for stride in b_strides]
    k.dispatch(
        f"product_{'matrices' if on_tensor_cores else 'staged' if tile.depth else 'direct'}.wgsl",
        name=product.operator,
        reads={"a": Bind(a, 4, raw=True), **b_reads, **reads},
        writes=None if split.mode == "atomic" else {"y": y},
        atomics={"y": y} if split.mode == "atomic" else None,
        groups=tile.count(problem) * (len(bounds) or 1),
        workgroup_size=tile.threads,
        uniforms=uniforms,
        constants={
            "tile": tile,
            "type": computed_type(product.a.dtype),
            "batch_axes": len(sizes),
            "b_along_n": along_n,
            **constants,
            "ragged": problem.k % 4 != 0 or bool(tile.depth and (problem.k % tile.depth or length % tile.depth)),
            "scaled": product.alpha != 1,
            "formula": formula,
            **product.constants,
        },
        flops=2 * math.prod(problem),
        trusted=True,
        reason=reason,
        choice={"split_k": split.mode, "k_slices": bounds, "on_tensor_cores": on_tensor_cores},
    )


def _in_chunks(x: Tensor, other_strides: Shape = ()) -> Tensor:
    """As words, if eight float16s can be loaded at once."""
    return x if any(stride % 8 for stride in other_strides) else x.in_words() or x
