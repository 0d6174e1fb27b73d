"""Normalizations. The variance is taken after subtracting the mean, so that a large mean costs no precision."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from ortwgpu.providers.cpu.arrays import Array, axis_index, computes_in_float32, per_channel, widen
from ortwgpu.providers.cpu.ops.activations import swish
from ortwgpu.providers.cpu.ops.indexing import gather
from ortwgpu.providers.cpu.ops.reductions import Axes, mean_over
from ortwgpu.providers.cpu.table import MICROSOFT, kernel, since


def _inverse_root_mean_square(x: Array, axes: Axes, epsilon: float) -> Array:
    return 1 / np.sqrt(mean_over(x * x, axes, keepdims=True) + epsilon)


def _standardize(x: Array, axes: Axes, epsilon: float) -> tuple[Array, Array, Array]:
    """A new array with mean 0 and variance 1 over `axes`; then the mean, and one over the standard deviation."""
    mean = mean_over(x, axes, keepdims=True)
    result = x - mean
    inverse_deviation = _inverse_root_mean_square(result, axes, epsilon)
    result *= inverse_deviation
    return result, mean, inverse_deviation


def _axes_from(axis: int, x: Array) -> Axes:
    return tuple(range(axis_index(axis, x.ndim), x.ndim))


@kernel("LayerNormalization", opsets=since(1))
def layer_normalization(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    output_count: int = 1,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Array, ...]:
    result, *statistics = _standardize(widen(x), _axes_from(axis, x), epsilon)
    result *= widen(scale)
    if bias is not None:
        result += widen(bias)
    stash = ir.DataType(stash_type).numpy()
    return (result.astype(x.dtype, copy=False), *(each.astype(stash) for each in statistics[: output_count - 1]))


@kernel("RMSNormalization", "SimplifiedLayerNormalization", opsets=since(1))
@kernel("SimplifiedLayerNormalization", domain=MICROSOFT)
def rms_normalization(
    x: Array, scale: Array, *, output_count: int = 1, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Array, ...]:
    wide = widen(x)
    inverse = _inverse_root_mean_square(wide, _axes_from(axis, x), epsilon)
    result = wide * inverse
    result *= widen(scale)
    return (result.astype(scale.dtype, copy=False), inverse.astype(ir.DataType(stash_type).numpy()))[:output_count]


def _skip_sum(x: Array, skip: Array, bias: Array | None) -> Array:
    total = widen(x) + widen(skip)
    if bias is not None:
        total += widen(bias)
    return total


@kernel("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    x: Array,
    skip: Array,
    gamma: Array,
    beta: Array | None = None,
    bias: Array | None = None,
    *,
    output_count: int,
    epsilon: float = 1e-12,
) -> tuple[Array, ...]:
    total = _skip_sum(x, skip, bias)
    result, mean, inverse = layer_normalization(total, gamma, beta, output_count=3, epsilon=epsilon)
    return (result.astype(x.dtype, copy=False), mean, inverse, total.astype(x.dtype, copy=False))[:output_count]


@kernel("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_normalization(
    x: Array, skip: Array, gamma: Array, bias: Array | None = None, *, output_count: int, epsilon: float = 1e-12
) -> tuple[Array, ...]:
    total = _skip_sum(x, skip, bias)
    result, inverse = rms_normalization(total, gamma, output_count=2, epsilon=epsilon)
    return (result, np.zeros_like(inverse), inverse, total.astype(x.dtype, copy=False))[:output_count]


@kernel("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    input_ids: Array,
    segment_ids: Array | None,
    word_embedding: Array,
    position_embedding: Array,
    segment_embedding: Array | None,
    gamma: Array,
    beta: Array,
    mask: Array | None = None,
    position_ids: Array | None = None,
    *,
    output_count: int,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Array, ...]:
    positions = np.arange(input_ids.shape[1]) if position_ids is None else position_ids
    total = widen(gather(word_embedding, input_ids)) + widen(gather(position_embedding, positions))
    if segment_ids is not None and segment_embedding is not None:
        total += widen(gather(segment_embedding, segment_ids))
    (result,) = layer_normalization(total, gamma, beta, epsilon=epsilon)
    lengths = np.zeros(len(input_ids), np.int32) if mask is None else (mask == 1).sum(1, dtype=np.int32)
    return (result.astype(gamma.dtype, copy=False), lengths, total.astype(gamma.dtype, copy=False))[:output_count]


def _old_training_form(node: ir.Node) -> str | None:
    if len(node.outputs) > 1 and not node.attributes.get_int("training_mode"):
        return "it only gives BatchNormalization's statistics in training mode, from opset 14"
    return None


@kernel("BatchNormalization", opsets=since(9), refuse=_old_training_form)
def batch_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    running_mean: Array,
    running_variance: Array,
    *,
    output_count: int,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> tuple[Array, ...]:
    wide, mean, variance = widen(x), widen(running_mean), widen(running_variance)
    updated = []
    if training_mode:
        axes = (0, *range(2, x.ndim))
        mean = mean_over(wide, axes, keepdims=False)
        variance = mean_over((wide - per_channel(mean, x.ndim)) ** 2, axes, keepdims=False)
        for running, current in (running_mean, mean), (running_variance, variance):
            updated.append((widen(running) * momentum + current * (1 - momentum)).astype(running.dtype))
    result = wide - per_channel(mean, x.ndim)
    result *= per_channel(widen(scale) / np.sqrt(variance + epsilon), x.ndim)
    result += per_channel(widen(bias), x.ndim)
    return (result.astype(x.dtype, copy=False), *updated)[:output_count]


@kernel("GroupNormalization")
@computes_in_float32
def group_normalization(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    if x.size == 0:
        return x
    channels = x.shape[1]
    if num_groups < 1 or channels % num_groups:
        raise ValueError(f"{channels} channels cannot form {num_groups} groups")
    grouped = x.reshape(len(x), num_groups, channels // num_groups, math.prod(x.shape[2:]))
    result = _standardize(grouped, (2, 3), epsilon)[0]
    # Opset 18 has one scale and bias for each group, and opset 21 one for each channel. This shape fits both.
    result *= scale.reshape(num_groups, -1, 1)
    result += bias.reshape(num_groups, -1, 1)
    return result.reshape(x.shape)


@kernel("GroupNorm", domain=MICROSOFT)
@computes_in_float32
def group_norm(
    x: Array, gamma: Array, beta: Array, *, groups: int, activation: int, channels_last: int = 1, epsilon: float = 1e-5
) -> Array:
    axis = -1 if channels_last else 1
    result = np.moveaxis(
        group_normalization(np.moveaxis(x, axis, 1), gamma, beta, num_groups=groups, epsilon=epsilon), 1, axis
    )
    return swish(result) if activation else result


@kernel("SkipGroupNorm", domain=MICROSOFT)
@computes_in_float32
def skip_group_norm(
    x: Array,
    gamma: Array,
    beta: Array,
    skip: Array,
    bias: Array | None = None,
    *,
    output_count: int,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> tuple[Array, ...]:
    shape = (-1, 1, 1, gamma.size) if channels_last else (-1, gamma.size, 1, 1)
    total = x + (skip if skip.ndim == 4 else skip.reshape(shape)) + (0 if bias is None else bias.reshape(shape))
    return (
        group_norm(
            total, gamma, beta, groups=groups, activation=activation, channels_last=channels_last, epsilon=epsilon
        ),
        total,
    )[:output_count]


@kernel("InstanceNormalization", opsets=since(6))
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    return group_normalization(x, scale, bias, num_groups=x.shape[1], epsilon=epsilon)
