"""The quantized forms of Attention and EmbedLayerNormalization. Only their first step differs from the float one."""

from __future__ import annotations

from typing import Any

from ortwgpu.providers.microsoft import MICROSOFT, without
from ortwgpu.providers.webgpu.kernel.building_blocks import pick
from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.ops.attention.multi_head import multi_head_attention
from ortwgpu.providers.webgpu.ops.indexing.gather import gather
from ortwgpu.providers.webgpu.ops.indexing.generate import sequence
from ortwgpu.providers.webgpu.ops.indexing.views import concat, split
from ortwgpu.providers.webgpu.ops.norms.transformer_norms import embed_layer_normalization
from ortwgpu.providers.webgpu.ops.quantized.integer_products import matmul_integer_to_float
from ortwgpu.providers.webgpu.ops.quantized.quantize import dequantize_linear


@kernel("QAttention", domain=MICROSOFT, refuse=without(["do_rotary", "past_present_share_buffer"]))
def quantized_attention(
    k: KernelContext,
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask_index: Tensor | None = None,
    x_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    past: Tensor | None = None,
    *,
    output_count: int,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Any, ...]:
    attributes: dict[str, Any] = {
        "mask_filter_value": mask_filter_value,
        "scale": scale,
        "unidirectional": unidirectional,
    }
    projected = matmul_integer_to_float(k, x, weights, x_scale, weight_scale, x_zero_point, weight_zero_point, bias)
    query, key, value = split(k, projected, axis=-1, output_count=3)
    past_key, past_value = (past and pick(past, 0, part) for part in range(2))
    result, *presents = multi_head_attention(
        k,
        query,
        key,
        value,
        None,
        mask_index,
        None,
        past_key,
        past_value,
        output_count=3,
        num_heads=num_heads,
        **attributes,
    )
    if output_count == 1:
        return (result,)
    return result, concat(k, *(k.reshape(each, (1, *each.shape)) for each in presents if each), axis=0)


@kernel("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embedding(
    k: KernelContext,
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    *quantization: Any,
    wanted_outputs: frozenset[int],
    epsilon: float = 1e-12,
) -> tuple[Tensor | None, ...]:
    """The rows in use are dequantized, and become small tables with a row for each token.

    `quantization` is the five scales of `words` to `beta`, and then their five zero points.
    """
    in_use = [
        gather(k, words, k.reshape(ids, (ids.size,))),
        gather(k, positions, sequence(k, ids.shape[1])),
        segments and segment_ids and gather(k, segments, k.reshape(segment_ids, (ids.size,))),
        gamma,
        beta,
    ]
    floats: list[Any] = [
        rows and dequantize_linear(k, rows, scale, zero_point)
        for rows, scale, zero_point in zip(in_use, quantization[:5], quantization[5:], strict=True)
    ]
    tokens = k.reshape(sequence(k, ids.size), ids.shape)
    words, positions, segments, gamma, beta = floats
    return embed_layer_normalization(
        k, tokens, tokens, words, positions, segments, gamma, beta, mask, wanted_outputs=wanted_outputs, epsilon=epsilon
    )
