"""Attention in one dispatch, on strided views, without ever storing the matrix of scores."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ortwgpu.providers.webgpu.kernel.building_blocks import bindings_of
from ortwgpu.providers.webgpu.kernel.context import MOST_ITERATIONS, KernelContext
from ortwgpu.providers.webgpu.kernel.dispatch import Bind
from ortwgpu.providers.webgpu.kernel.formula import calculate, operands
from ortwgpu.providers.webgpu.kernel.tensor import Shape, Tensor, broadcast_shapes, collapse
from ortwgpu.providers.webgpu.kernel.types import FLOAT32, literal
from ortwgpu.providers.webgpu.ops.attention.attend_layouts import choose_layout, choose_matrix_layout
from ortwgpu.providers.webgpu.ops.indexing.generate import sequence
from ortwgpu.providers.webgpu.ops.norms.softmax import softmax
from ortwgpu.providers.webgpu.ops.products.product import Epilogue, multiply, multiply_into, with_vectors
from ortwgpu.providers.webgpu.ops.reductions.reduce import reduce

DEEPEST = 256
"""A thread holds a query's result in registers, which bounds the head size."""
_UNCHANGED = Epilogue.storing(FLOAT32)


class Span(NamedTuple):
    """Each query sees the keys from its start up to, but without, its end. Both are int32, broadcast to
    [batch..., queries, 1], and never fall from one query to the next. Keys that no query sees may hold anything."""

    starts: Tensor | None = None
    ends: Tensor | None = None

    @property
    def bounds(self) -> dict[str, Tensor]:
        return {name: bound for name, bound in self._asdict().items() if bound}

    def hiding(self, k: KernelContext, scores: Tensor) -> Tensor:
        """Stored scores, with -inf outside the span."""
        for test, bound in (">=", self.starts), ("<", self.ends):
            if bound:
                keys = sequence(k, scores.shape[-1])
                scores = calculate(k, f"select(-infinity(), a0, a1 {test} a2)", scores, keys, bound)
        return scores

    def without_leftovers(self, k: KernelContext, values: Tensor) -> Tensor:
        """With zeros from the last query's end on, since a weight of zero does not hide a NaN."""
        if self.ends is None or self.ends.size == 0:
            return values
        places = sequence(k, values.shape[-2]).view((values.shape[-2], 1))
        return calculate(k, "select(0.0, a0, a1 < a2)", values, places, self.ends.slice(-2, self.ends.shape[-2] - 1, 1))


class _Attention(NamedTuple):
    q: Tensor
    keys: Tensor
    values: Tensor
    scores: Epilogue | None
    grid: Shape
    """Of the scores: [batch..., queries, keys]."""
    query_scale: float
    score_scale: float
    """A scale that shrinks comes before the product and one that grows after it, so that neither overflows."""
    zero_if_nan: bool
    zero_if_hidden: bool
    span: Span
    sink: Tensor | None


def attend(
    k: KernelContext,
    q: Tensor,
    keys: Tensor,
    values: Tensor,
    *,
    scale: float,
    scores: Epilogue | None = None,
    span: Span = Span(),  # noqa: B008  # it is immutable
    sink: Tensor | None = None,
    nan_to_zero: bool = False,
    hidden_to_zero: bool = False,
) -> Tensor:
    """softmax(scores(q · keysᵀ × scale)) · values, for [..., rows, depth] tensors whose batch axes broadcast.

    `sink` is one more score for each query, with no value behind it.
    With `nan_to_zero`, a row whose softmax is NaN, such as one masked wholly with -inf, gives zeros.
    With `hidden_to_zero` only a row masked so does, and a NaN in the inputs still shows.
    """
    masks = scores.operands if scores else ()
    grid = _grid(q, keys, values, *masks)
    scales = (float(scale), 1.0) if abs(scale) <= 1 else (1.0, float(scale))
    attention = _Attention(
        q, keys, values, scores, grid, *scales, nan_to_zero, nan_to_zero or hidden_to_zero, span, sink
    )

    length, depths = grid[-1], (q.shape[-1], values.shape[-1])
    bindings = bindings_of(k, q, q, keys, values, *masks, *span, sink)
    fits_a_thread = min(length, *depths) > 0 and max(depths) <= DEEPEST and length <= 4 * MOST_ITERATIONS
    if not fits_a_thread or bindings > k.target.binding_slots:
        return _with_stored_scores(k, attention)
    if k.target.options.kernels == "tuned":
        return _tuned(k, attention)
    is_small = (length + 1) * (sum(depths) + 3) <= MOST_ITERATIONS and math.prod(grid) * max(depths) < 2**32
    return _plain(k, attention) if is_small and not sink else _with_stored_scores(k, attention)


def _grid(q: Tensor, keys: Tensor, values: Tensor, *masks: Tensor) -> Shape:
    """A mask may be larger than the product, along any axis: a single query or key is then repeated."""
    if min(q.ndim, keys.ndim, values.ndim) >= 2 and q.shape[-1] == keys.shape[-1]:
        batch = broadcast_shapes(q.shape[:-2], keys.shape[:-2], values.shape[:-2])
        grid = broadcast_shapes((*batch, q.shape[-2], keys.shape[-2]), *[mask.shape for mask in masks])
        if grid[-1] == values.shape[-2]:
            return grid
    raise ValueError(
        f"queries {list(q.shape)}, keys {list(keys.shape)} and values {list(values.shape)} do not fit together"
    )


def _with_stored_scores(k: KernelContext, attention: _Attention) -> Tensor:
    q, alpha = attention.q, attention.query_scale * attention.score_scale
    if q.dtype == FLOAT32 and attention.query_scale != 1:  # float16 operands cannot overflow a float32 sum
        q, alpha = calculate(k, "a0 * a1", q, k.scalar(alpha, FLOAT32)), 1.0
    scores = attention.scores or _UNCHANGED
    in_float32 = replace(scores, formula=replace(scores.formula, dtype=FLOAT32))
    stored = multiply(k, q, attention.keys.move_axis(-1, -2), alpha=alpha, epilogue=in_float32)
    stored = attention.span.hiding(k, stored)
    weights = softmax_with_sink(k, stored, attention.sink) if attention.sink else softmax(k, stored)
    if attention.zero_if_nan:
        weights = calculate(k, "select(a0, 0.0, is_nan(a0))", weights)
    elif attention.zero_if_hidden:
        peaks = reduce(k, stored, [-1], "max")
        weights = calculate(k, "select(a0, 0.0, is_infinite(a1) && a1 < 0.0)", weights, peaks)
    return multiply_into(k, weights, attention.span.without_leftovers(k, attention.values), attention.values.dtype)


def softmax_with_sink(k: KernelContext, scores: Tensor, sink: Tensor) -> Tensor:
    """A row that sees nothing gets zeros."""
    lowest = literal(np.finfo(FLOAT32).min)  # keeps -inf minus -inf out of such a row
    top = calculate(k, f"max_or_nan(a0, max(a1, {lowest}))", reduce(k, scores, [-1], "max"), sink)
    powers = calculate(k, "weight_of(a0 - a1)", scores, top)
    # The top score adds 1 to the total, so only a row of zeros has less.
    totals = reduce(k, powers, [-1], "sum")
    return calculate(k, "a0 / max_or_nan(a1 + weight_of(a2 - a3), 1.0)", powers, totals, sink, top)


def _plain(k: KernelContext, attention: _Attention) -> Tensor:
    q, keys, values, scores, grid = attention[:5]
    (*batch, queries, length), scores = grid, scores or _UNCHANGED
    result = k.empty((*batch, queries, values.shape[-1]), values.dtype)
    k.dispatch(
        "attend_plain.wgsl",
        reads={
            "q": q.broadcast_to((*batch, queries, q.shape[-1])),
            "keys": keys.broadcast_to((*batch, length, q.shape[-1])),
            "values": values.broadcast_to((*batch, length, values.shape[-1])),
            **operands(scores.operands, grid, 1, first=1),
            **{name: bound.broadcast_to((*batch, queries, 1)) for name, bound in attention.span.bounds.items()},
        },
        writes={"y": result},
        threads=math.prod(grid[:-1]),
        workgroup_size=64,
        uniforms={
            "queries": queries,
            "length": length,
            "depth": q.shape[-1],
            "query_scale": attention.query_scale,
            "score_scale": attention.score_scale,
            "zero_if_nan": int(attention.zero_if_nan),
            "zero_if_hidden": int(attention.zero_if_hidden),
        },
        constants={"value_depth": values.shape[-1], "formula": scores.formula.wgsl(1, given=True)},
        flops=2 * math.prod(grid) * (q.shape[-1] + values.shape[-1]),
        reason='kernels is "plain", so one thread takes each query, one key at a time',
    )
    return result


def _tuned(k: KernelContext, attention: _Attention) -> Tensor:
    q, keys, values = [with_vectors(k, each) for each in attention[:3]]
    scores, grid = attention.scores, attention.grid
    batch, (queries, length), vectors = grid[:-2], grid[-2:], (q.shape[-1] // 4, values.shape[-1] // 4)
    result = _heads_side_by_side(k, (*batch, queries, values.shape[-1]), values)
    masks = [mask.broadcast_to(grid) for mask in scores.operands] if scores else []
    rows = {
        "q": q.broadcast_to((*batch, queries, q.shape[-1])),
        "keys": keys.broadcast_to((*batch, length, q.shape[-1])),
        "values": values.broadcast_to((*batch, length, values.shape[-1])),
    }
    words = {name: view for name, each in rows.items() if each.dtype == np.float16 and (view := each.in_words())}
    on_tensor_cores = choose_matrix_layout(k.target, queries, vectors) if len(words) == len(rows) else None
    layout, reason = on_tensor_cores or choose_layout(k.target, math.prod(batch), queries, vectors)
    for_each_query = attention.span.bounds | ({"sink": attention.sink} if attention.sink else {})
    binds = {
        **{name: Bind(each, 4, raw=True) for name, each in (words if on_tensor_cores else rows).items()},
        **{f"in{index}": Bind(mask, raw=True) for index, mask in enumerate(masks, 1)},
        **{name: Bind(each.broadcast_to((*batch, queries, 1)), raw=True) for name, each in for_each_query.items()},
        "y": Bind(result, 4, raw=True),
    }
    sizes, *batch_strides = collapse(batch, *[bind.tensor.strides[:-2] for bind in binds.values()])
    uniforms: dict[str, Any] = {"queries": queries, "length": length, "batch_size": sizes}
    uniforms["query_scale"], uniforms["score_scale"] = attention.query_scale, attention.score_scale
    for (name, (view, width, _)), strides in zip(binds.items(), batch_strides):
        uniforms[f"{name}_batch_stride"] = [stride // width for stride in strides]
        uniforms[f"{name}_row_stride"], uniforms[f"{name}_column_stride"] = view.strides[-2] // width, view.strides[-1]
    k.dispatch(
        layout.template,
        writes={"y": binds.pop("y")},
        reads=binds,
        groups=math.prod(batch) * math.ceil(queries / layout.queries),
        workgroup_size=layout.threads,
        uniforms=uniforms,
        constants={
            "layout": layout,
            "depth": vectors[0],
            "value_depth": vectors[1],
            "batch_axes": len(sizes),
            "masks": tuple([mask.strides[-2] != 0 for mask in masks]),
            "formula": scores.formula.scalar_function() if scores else "",
            "scales_up": attention.score_scale != 1,
            "zero_if_nan": attention.zero_if_nan,
            "zero_if_hidden": attention.zero_if_hidden,
        },
        flops=2 * math.prod(grid) * (attention.q.shape[-1] + attention.values.shape[-1]),
        trusted=True,
        choice={"on_tensor_cores": bool(on_tensor_cores)},
        reason=f"a running softmax over {length} keys, so no scores are stored; {reason}"
        + "; blocks of keys that no query sees are skipped" * bool(attention.span.bounds)
        + k.target.without_tensor_cores * (len(words) == len(rows) and queries > 8),
    )
    return result.slice(-1, 0, attention.values.shape[-1])


def _heads_side_by_side(k: KernelContext, shape: Shape, like: Tensor) -> Tensor:
    """[batch, heads..., queries, depth], stored with the queries before the heads: merging these is then free."""
    if len(shape) < 4:
        return k.empty(shape, like.dtype)
    return k.empty((shape[0], shape[-2], *shape[1:-2], shape[-1]), like.dtype).move_axis(1, -2)
