"""Normalizations of images and feature vectors: by group, by channel, by length and by neighbouring channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from ortwgpu.providers.microsoft import MICROSOFT
from ortwgpu.providers.webgpu.kernel.building_blocks import as_type
from ortwgpu.providers.webgpu.kernel.context import MOST_ITERATIONS, KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.kernel.types import FLOAT32, FLOATS
from ortwgpu.providers.webgpu.ops.norms.normalize import normalize, statistics
from ortwgpu.providers.webgpu.ops.reductions.reduce import reduce


@kernel("GroupNormalization", types=FLOATS)
def group_normalization(
    k: KernelContext,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    if x.size == 0:
        return x
    batch, channels, *image = x.shape
    if num_groups < 1 or channels % num_groups:
        raise ValueError(f"{channels} channels cannot form {num_groups} groups")
    grouped = k.reshape(x, (batch, num_groups, channels // num_groups, math.prod(image)))
    # Opset 18 has one scale and bias for each group, and opset 21 one for each channel. This shape fits both.
    scale, bias = (k.reshape(each, (num_groups, each.size // num_groups, 1)) for each in (scale, bias))
    return k.reshape(normalize(k, grouped, scale, bias, axis=2, epsilon=epsilon), x.shape)


@kernel("GroupNorm", domain=MICROSOFT, types=FLOATS)
def group_norm(
    k: KernelContext,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
    dtype: Any = None,
) -> Tensor:
    """For the large images of diffusion models: many workgroups share each group's statistics."""
    image = x if channels_last else x.move_axis(1, -1)
    batch, channels = image.shape[0], image.shape[-1]
    if groups < 1 or channels % groups or not gamma.size == beta.size == channels:
        raise ValueError(f"{channels} channels cannot form {groups} groups with {gamma.size} weights")
    result = k.empty(x.shape, dtype or x.dtype)
    if x.size:
        shape = batch, math.prod(image.shape[1:-1]), groups, channels // groups
        grouped, into = (
            k.reshape(each, shape) for each in (image, result if channels_last else result.move_axis(1, -1))
        )
        mean, inverse = (
            each.move_axis(1, 2) for each in statistics(k, grouped.move_axis(2, 1), 2, epsilon, centered=True)
        )
        affine, text = [k.reshape(each, shape[2:]) for each in (gamma, beta)], "((a0 - a1) * a2 * a3 + a4)"
        calculate(k, text + f" * sigmoid{text}" * bool(activation), grouped, mean, inverse, *affine, into=into)
    return result


@kernel("SkipGroupNorm", domain=MICROSOFT, types=FLOATS)
def skip_group_norm(
    k: KernelContext,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    skip: Tensor,
    bias: Tensor | None = None,
    *,
    output_count: int,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> tuple[Tensor, ...]:
    channels = (1, 1, gamma.size) if channels_last else (gamma.size, 1, 1)
    skip = skip if skip.ndim == 4 else k.reshape(skip, (skip.shape[0], *channels))
    bias = k.reshape(bias, channels) if bias else k.scalar(0, FLOAT32)
    total = calculate(k, "a0 + a1 + a2", x, skip.broadcast_to(x.shape), bias, dtype=FLOAT32)
    result = group_norm(
        k,
        total,
        gamma,
        beta,
        dtype=x.dtype,
        groups=groups,
        activation=activation,
        channels_last=channels_last,
        epsilon=epsilon,
    )
    return (result, as_type(k, total, x.dtype)) if output_count > 1 else (result,)


@kernel("InstanceNormalization", types=FLOATS)
def instance_normalization(
    k: KernelContext, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    return group_normalization(k, x, scale, bias, num_groups=x.shape[1], epsilon=epsilon)


@kernel("MeanVarianceNormalization", types=FLOATS)
def mean_variance_normalization(
    k: KernelContext, x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Tensor:
    axes = axes or range(x.ndim)
    centered = calculate(k, "a0 - a1", x, reduce(k, x, axes, "sum", after="x / n", dtype=FLOAT32), dtype=FLOAT32)
    deviation = reduce(k, centered, axes, "sum", before="x * x", after="sqrt(x / n)")
    return calculate(k, "a0 / (a1 + a2)", centered, deviation, k.scalar(epsilon, FLOAT32), dtype=x.dtype)


def _unknown_norm(node: ir.Node) -> str | None:
    return None if node.attributes.get_int("p", 2) in (1, 2) else "its LpNormalization kernel takes a `p` of 1 or 2"


@kernel("LpNormalization", types=FLOATS, refuse=_unknown_norm)
def lp_normalization(k: KernelContext, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    """Dividing by the largest element first keeps the squares from overflowing. Zeros stay zeros."""
    largest = reduce(k, x, [axis], "max", before="abs(x)")
    scaled = calculate(k, "select(a0 / a1, a0, a1 == 0.0 || is_infinite(a1))", x, largest, dtype=FLOAT32)
    before, after = ("abs(x)", "x") if p == 1 else ("x * x", "sqrt(x)")
    norm = reduce(k, scaled, [axis], "sum", before=before, after=after)
    return calculate(k, "select(a0 / a1, 0.0, a1 == 0.0)", scaled, norm, dtype=x.dtype)


def _unfit_size(node: ir.Node) -> str | None:
    fits = 0 < node.attributes.get_int("size", 0) <= MOST_ITERATIONS
    return None if fits else f"its LRN kernel takes a `size` from 1 to {MOST_ITERATIONS:,}"


@kernel("LRN", types=FLOATS, refuse=_unfit_size)
def local_response_normalization(
    k: KernelContext, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    result = k.empty(x.shape, x.dtype)
    k.dispatch(
        "local_response.wgsl",
        reads={"x": x},
        writes={"y": result},
        threads=x.size,
        uniforms={"channels": x.shape[1], "pixels": math.prod(x.shape[2:]), "size": size}
        | {"alpha": alpha / size, "beta": beta, "bias": bias},
        flops=2 * size * x.size,
        reason="one thread sums the squares of one element's neighbouring channels",
    )
    return result
