"""Attention in one dispatch, on strided views, without ever storing the matrix of scores."""

from __future__ import annotations

import math
from typing import Any

from ortwgpu.providers.webgpu.kernel.context import MOST_ITERATIONS, KernelContext
from ortwgpu.providers.webgpu.kernel.dispatch import Bind
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.tensor import Shape, Tensor, broadcast_shapes, collapse
from ortwgpu.providers.webgpu.ops.norms.softmax import softmax
from ortwgpu.providers.webgpu.ops.products.product import Epilogue, multiply, with_vectors
from ortwgpu.providers.webgpu.ops.reductions.reduce import reduce

_DEEPEST = 256
"""A thread holds a query and its result in registers, which bounds the head size."""
_KEYS_A_TURN = 4
_FILLS_HARDWARE = 32_768


def attend(
    k: KernelContext,
    q: Tensor,
    keys: Tensor,
    values: Tensor,
    *,
    scale: float,
    scores: Epilogue | None = None,
    nan_to_zero: bool = False,
    hidden_to_zero: bool = False,
) -> Tensor:
    """softmax(scores(q · keysᵀ × scale)) · values, for [..., rows, depth] tensors whose batch axes broadcast.

    With `nan_to_zero`, a row whose softmax is NaN, such as one masked wholly with -inf, gives zeros.
    With `hidden_to_zero` only a row masked so does, and a NaN in the inputs still shows.
    """
    if min(q.ndim, keys.ndim, values.ndim) < 2 or q.shape[-1] != keys.shape[-1] or keys.shape[-2] != values.shape[-2]:
        raise ValueError(
            f"queries {list(q.shape)}, keys {list(keys.shape)} and values {list(values.shape)} do not fit together"
        )
    batch = broadcast_shapes(q.shape[:-2], keys.shape[:-2], values.shape[:-2])
    queries, length, depth = q.shape[-2], keys.shape[-2], values.shape[-1]
    grid = (*batch, queries, length)
    masks = list(scores.operands) if scores else []
    bindings = sum(math.ceil(each.storage.nbytes / k.target.segment_bytes) for each in [q, q, keys, values, *masks])
    fits = (scores is None or scores.fits(grid)) and bindings <= k.target.binding_slots
    if (
        not fits
        or 0 in (q.shape[-1], depth, length)
        or max(q.shape[-1], depth) > _DEEPEST
        or length > _KEYS_A_TURN * MOST_ITERATIONS
    ):
        stored = multiply(k, q, keys.move_axis(-1, -2), alpha=scale, epilogue=scores)
        weights = softmax(k, stored)
        if hidden_to_zero:
            weights = calculate(
                k, "select(a0, 0.0, is_infinite(a1) && a1 < 0.0)", weights, reduce(k, stored, [-1], "max")
            )
        return multiply(k, calculate(k, "select(a0, 0.0, is_nan(a0))", weights) if nan_to_zero else weights, values)

    inputs = {"q": q, "keys": keys, "values": values}
    inputs = {name: with_vectors(k, each) for name, each in inputs.items()}
    result = _heads_side_by_side(k, (*batch, queries, inputs["values"].shape[-1]), values)
    views = {name: each.broadcast_to((*batch, *each.shape[-2:])) for name, each in inputs.items()}
    views |= {f"in{index}": mask.broadcast_to(grid) for index, mask in enumerate(masks, 1)} | {"y": result}
    sizes, *batch_strides = collapse(batch, *(view.strides[:-2] for view in views.values()))
    uniforms: dict[str, Any] = {"queries": queries, "length": length, "scale": float(scale), "batch_size": sizes}
    for (name, view), strides in zip(views.items(), batch_strides):
        unit = 1 if name.startswith("in") else 4
        uniforms[f"{name}_batch_stride"] = [stride // unit for stride in strides]
        uniforms[f"{name}_row_stride"], uniforms[f"{name}_column_stride"] = view.strides[-2] // unit, view.strides[-1]
    lanes_q, rows, lanes_k = _layout(k, math.prod(batch), queries, length, q.shape[-1] + depth)
    k.dispatch(
        "attend.wgsl",
        reads={name: Bind(view, 4 if name in inputs else 1, raw=True) for name, view in views.items() if name != "y"},
        writes={"y": Bind(result, 4, raw=True)},
        groups=math.prod(batch) * math.ceil(queries / (lanes_q * rows)),
        workgroup_size=lanes_q * lanes_k,
        uniforms=uniforms,
        constants={
            "depth": inputs["q"].shape[-1] // 4,
            "value_depth": result.shape[-1] // 4,
            "lanes_q": lanes_q,
            "rows": rows,
            "lanes_k": lanes_k,
            "keys_a_turn": _KEYS_A_TURN,
            "batch_axes": len(sizes),
            "masks": len(masks),
            "formula": scores.formula.scalar_function() if scores else "",
            "nan_to_zero": nan_to_zero,
            "hidden_to_zero": hidden_to_zero,
        },
        flops=2 * math.prod(grid) * (q.shape[-1] + depth),
        trusted=True,
        reason=f"a running softmax over {length} keys, so no scores are stored"
        + f"; {lanes_k} threads share each query's keys" * (lanes_k > 1),
    )
    return result.slice(-1, 0, depth)


def _heads_side_by_side(k: KernelContext, shape: Shape, like: Tensor) -> Tensor:
    """[batch, heads..., queries, depth], stored with the queries before the heads: merging these is then free."""
    if len(shape) < 4:
        return k.empty(shape, like.dtype)
    return k.empty((shape[0], shape[-2], *shape[1:-2], shape[-1]), like.dtype).move_axis(1, -2)


def _layout(k: KernelContext, batch: int, queries: int, length: int, depths: int) -> tuple[int, int, int]:
    """Threads along the queries, queries for each thread, and threads that share one query's keys."""
    if k.target.is_software:
        return 8, 1, 1
    if queries == 1:
        return 1, 1, 64
    if batch * queries >= _FILLS_HARDWARE:
        return (32, 2, 1) if depths <= 64 else (64, 1, 1)
    return (8, 1, 16) if batch * queries < _FILLS_HARDWARE // 8 else (32, 1, 4)
