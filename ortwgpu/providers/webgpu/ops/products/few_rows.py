"""The product of a few rows with a matrix of weights, which is most of a decoding step.

Each weight is used once, and a small product takes no longer than its dispatch takes to start. So one shader also does
what comes before the product (a residual sum and an RMS norm) and after it (a bias, a gate and an activation).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ortwgpu.providers.webgpu.kernel.building_blocks import bindings_of
from ortwgpu.providers.webgpu.kernel.context import MOST_ITERATIONS, KernelContext, Target
from ortwgpu.providers.webgpu.kernel.dispatch import Bind
from ortwgpu.providers.webgpu.kernel.formula import Formula, operands
from ortwgpu.providers.webgpu.kernel.tensor import Tensor, broadcast_shapes
from ortwgpu.providers.webgpu.ops.products.few_rows_staging import DEEP, FEW_ROWS, LARGE, choose_staging, quads_of
from ortwgpu.providers.webgpu.ops.products.packed_weights import PackedWeights


class Norm(NamedTuple):
    """The rows, plus `skip`, are scaled to unit root mean square and multiplied by `gamma`."""

    gamma: Tensor
    epsilon: float
    dtype: np.dtype
    """Of the product. Gemma keeps its residual and its norms in float32, and multiplies in float16."""
    skip: Tensor | None = None
    total: Tensor | None = None
    """Takes the rows plus `skip`."""


class Ending(NamedTuple):
    """The product's columns are `sets` equal blocks, such as a gate and what it gates: the formula's first operands."""

    formula: Formula
    sets: int
    operands: Sequence[Tensor]


class Picks(NamedTuple):
    """Packed weights are several matrices side by side, each this wide, and each row takes one of them."""

    of_rows: Tensor
    columns: int


def _layout(target: Target, weights: Tensor | PackedWeights, sets: int) -> tuple[int, int, int]:
    """The vec4s of a row in one piece, the threads in a team, and the teams in a workgroup."""
    depth, columns = weights.shape
    is_large = depth * columns >= LARGE
    if isinstance(weights, Tensor):
        quads, teams = 2 if depth % 8 == 0 else 1, 8 if is_large else 4
    else:
        quads, teams = 8 // weights.packing.bits, 8 if is_large and depth < DEEP else 1
        if (is_large or target.is_software) and weights.packing.block_words % 4 == 0 and depth % (16 * quads) == 0:
            quads *= 4
    if target.is_software:
        return quads, 1, 8
    pieces = math.ceil(depth / (4 * quads))
    turns = math.ceil(pieces / (256 // teams))
    return quads, max(math.ceil(pieces / turns), 4), teams


def multiply_few_rows(
    k: KernelContext,
    x: Tensor,
    weights: Tensor | PackedWeights,
    bias: Tensor | None = None,
    norm: Norm | None = None,
    ending: Ending | None = None,
    picks: Picks | None = None,
) -> Tensor | None:
    """In one dispatch, or None if the shapes or the device's limits do not allow that."""
    sets, others = (ending.sets, ending.operands) if ending else (1, ())
    rows, depth, columns = (
        math.prod(x.shape[:-1]),
        weights.shape[0],
        picks.columns if picks else weights.shape[1] // sets,
    )
    shape = (*x.shape[:-1], columns)
    if not (rows and 0 < depth <= 2 * MOST_ITERATIONS and columns):
        return None
    staging = (
        choose_staging(k.target, 1 if picks else rows, weights, sets, bool(norm))
        if isinstance(weights, PackedWeights)
        else None
    )
    if staging and isinstance(weights, PackedWeights):
        quads, lanes, teams = quads_of(weights), staging.lanes, staging.teams
        groups = math.ceil(rows / staging.rows) * math.ceil(columns / (staging.columns * teams))
    elif rows <= FEW_ROWS or picks:
        quads, lanes, teams = _layout(k.target, weights, sets)
        groups = rows * math.ceil(columns / (4 * teams))
    else:
        return None
    if depth % (4 * quads) or broadcast_shapes(shape, *(each.shape for each in others)) != shape:
        return None
    constants: dict[str, Any] = {
        "quads": quads,
        **({"layout": staging} if staging else {"lanes": lanes}),
        "sets": sets,
        "operands": len(others),
    }
    uniforms: dict[str, Any] = {"rows": rows, "columns": columns, "pieces": depth // (4 * quads)}
    reads = {"x": Bind(x, 4)} | operands(others, shape, 1, first=sets)
    if isinstance(weights, PackedWeights):
        reads |= weights.bindings(quads * weights.packing.bits // 8)
        constants |= weights.constants
        uniforms["blocks"] = weights.packing.blocks
    elif columns % 4 == 0:
        reads["matrix"] = Bind(weights, 4)
    else:
        return None
    result = k.empty(shape, ending.formula.dtype if ending else (norm or x).dtype)
    writes = {"y": Bind(result)}
    if picks:
        reads["picks"] = Bind(picks.of_rows)
    if bias:
        reads["bias"] = Bind(bias.broadcast_to(weights.shape[1:]))
    if norm:
        reads["gamma"], uniforms["epsilon"] = Bind(norm.gamma.broadcast_to((depth,)), 4), norm.epsilon
        if norm.skip:
            reads["skip"] = Bind(norm.skip.broadcast_to(x.shape), 4)
        if norm.total:
            writes["total"] = Bind(norm.total, 4)
    bound = (each.tensor for each in (reads | writes).values() if each.tensor.size > 1 or not each.tensor.is_constant)
    if bindings_of(k, *bound) > k.target.binding_slots:
        return None
    k.dispatch(
        "few_rows_staged.wgsl" if staging else "few_rows.wgsl",
        name="few_rows",
        reads=reads,
        writes=writes,
        groups=groups,
        workgroup_size=lanes * teams,
        uniforms=uniforms,
        constants=constants | {"formula": ending.formula.scalar_function() if ending else ""},
        flops=2 * x.size * columns * sets,
        trusted=True,
        reason=(staging.reason if staging else "there are few rows, so each reads the weights as they are stored")
        + f"; {lanes} threads share each result" * (lanes > 1),
    )
    return result
