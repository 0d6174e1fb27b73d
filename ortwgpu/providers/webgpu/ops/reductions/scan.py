"""Running sums and products. A long row is cut into pieces, whose totals are scanned in the same way."""

from __future__ import annotations

import math

import numpy as np

from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.tensor import Tensor, normalize_axis
from ortwgpu.providers.webgpu.kernel.types import FLOATS, NUMBERS, accumulator_dtype

_PIECE = 128


def _scan_rows(k: KernelContext, x: Tensor, result: Tensor, combine: str, neutral: float, gives: str) -> None:
    length, wide = x.shape[-1], accumulator_dtype(x.dtype)
    rows, pieces = x.size // length, math.ceil(length / _PIECE)

    def dispatch(carried: Tensor, y: Tensor, gives: str) -> None:
        k.dispatch(
            "scan.wgsl",
            reads={"x": x, "carried": carried},
            writes={"y": y},
            threads=rows * pieces,
            workgroup_size=64,
            uniforms={"rows": rows, "length": length, "pieces": pieces, "piece_length": _PIECE},
            constants={"combine": combine, "gives": gives},
            flops=x.size,
            reason=f"one thread goes along up to {_PIECE} elements of a row",
        )

    carried = k.scalar(neutral, wide)
    if pieces > 1:
        totals = k.empty((rows, pieces), wide)
        dispatch(carried, totals, "totals")
        carried = k.empty(totals.shape, wide)
        _scan_rows(k, totals, carried, combine, neutral, "exclusive")
    dispatch(carried, result, gives)


def scan(
    k: KernelContext, x: Tensor, axis: int, combine: str, neutral: float, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    """`combine` is WGSL for the result so far, `a`, and the next element, `b`."""
    axis, result = normalize_axis(axis, x.ndim), k.empty(x.shape, x.dtype)
    length = x.shape[axis]

    def as_rows(tensor: Tensor) -> Tensor:
        return (tensor.slice(axis, length - 1, length, -1) if reverse else tensor).move_axis(axis, -1)

    if x.size:
        _scan_rows(k, as_rows(x), as_rows(result), combine, neutral, "exclusive" if exclusive else "inclusive")
    return result


@kernel("CumSum", types=NUMBERS, host_inputs=(1,))
def cumulative_sum(k: KernelContext, x: Tensor, axis: np.ndarray, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return scan(k, x, axis.item(), "a + b", 0, exclusive, reverse)


@kernel("CumProd", types=NUMBERS, host_inputs=(1,))
def cumulative_product(
    k: KernelContext, x: Tensor, axis: np.ndarray, *, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    return scan(k, x, axis.item(), "a * b", 1, exclusive, reverse)


@kernel("LogCumSumExp", types=FLOATS)
def log_cumulative_sum_exp(k: KernelContext, x: Tensor, *, axis: int = 0) -> Tensor:
    return scan(k, x, axis, "log_add_exp(a, b)", -math.inf)
