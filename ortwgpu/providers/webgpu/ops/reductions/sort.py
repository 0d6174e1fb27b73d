"""Operators that look for the largest or smallest elements. Of equal ones, the earlier comes first."""

from __future__ import annotations

import math

import numpy as np

from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.tensor import Tensor, normalize_axis
from ortwgpu.providers.webgpu.kernel.types import FLOATS, INT32, INT64, NUMBERS, UINT32
from ortwgpu.providers.webgpu.ops.indexing.gather import gather_elements
from ortwgpu.providers.webgpu.ops.indexing.generate import positions
from ortwgpu.providers.webgpu.ops.reductions.reduce import reduce, without_axes

_WAYS = 8
"""Runs that one round merges. More would save dispatches and cost comparisons."""


def sorted_order(k: KernelContext, x: Tensor, count: int, descending: bool = False) -> Tensor:
    """For each row, the positions of the `count` elements that a stable sort puts first, as uint32.

    No run keeps more than `count` elements, so the rounds get cheaper when only a few are wanted.
    """
    length = x.shape[-1]
    if x.size == 0 or count == 0:
        return k.empty((*x.shape[:-1], count), UINT32)
    order, runs, span, held = None, length, 1, 1
    while order is None or runs > 1:
        merged_runs, merged_held = math.ceil(runs / _WAYS), min(held * _WAYS, count)
        merged = k.empty((*x.shape[:-1], merged_runs * merged_held), UINT32)
        k.dispatch(
            "sort.wgsl",
            reads={"x": x, "order": order} if order else {"x": x},
            writes={"y": merged},
            threads=x.size // length * runs * held,
            uniforms={"length": length, "runs": runs, "span": span, "held": held}
            | {"merged_runs": merged_runs, "merged_held": merged_held},
            constants={"ways": _WAYS, "is_first": not order, "is_float": x.dtype.kind == "f", "descending": descending},
            reason=f"one thread places one element as {_WAYS} sorted runs are merged",
        )
        order, runs, span, held = merged, merged_runs, span * _WAYS, merged_held
    return order


@kernel("TopK", types=NUMBERS, host_inputs=(1,))
def top_k(
    k: KernelContext, x: Tensor, wanted: np.ndarray, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    """The result is sorted whether or not that is asked for. NaN counts as the largest."""
    axis, count = normalize_axis(axis, x.ndim), wanted.item()
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"k is {count}, but axis {axis} has {x.shape[axis]} elements")
    order = sorted_order(k, x.move_axis(axis, -1), count, bool(largest)).move_axis(-1, axis)
    return gather_elements(k, x, order, axis=axis), calculate(k, "i64(a0)", order, dtype=INT64)


def _position_of(k: KernelContext, x: Tensor, axis: int, kind: str, last: bool, dtype: np.dtype) -> Tensor:
    """Where the "max" or "min" is along an axis. As in numpy, a NaN is both."""
    if x.shape[axis] == 0:
        raise ValueError(f"axis {axis} is empty, so it has no {kind}imum")
    matches = "float_order(a0) == float_order(a1)" if x.dtype.kind == "f" else "a0 == a1"
    text = f"select({-1 if last else 2**31 - 1}, a2, {matches})"
    candidates = calculate(k, text, x, reduce(k, x, [axis], kind), positions(k, x.shape, axis), dtype=INT32)
    return reduce(k, candidates, [axis], "max" if last else "min", dtype=dtype)


def _register(op_type: str, kind: str) -> None:
    @kernel(op_type, types=NUMBERS)
    def run(k: KernelContext, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        axis = normalize_axis(axis, x.ndim)
        return without_axes(_position_of(k, x, axis, kind, bool(select_last_index), INT64), [axis], keepdims)


_register("ArgMax", "max")
_register("ArgMin", "min")


@kernel("Hardmax", types=FLOATS)
def hardmax(k: KernelContext, x: Tensor, *, axis: int = -1) -> Tensor:
    axis = normalize_axis(axis, x.ndim)
    if x.size == 0:
        return x
    winners = _position_of(k, x, axis, "max", last=False, dtype=INT32)
    return calculate(k, "f32(a0 == a1)", winners, positions(k, x.shape, axis), dtype=x.dtype)
