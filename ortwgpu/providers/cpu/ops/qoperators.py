"""ONNX Runtime's quantized forms of float operators. Each dequantizes, and hands the rest to the float kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ortwgpu.ir.qoperators import FLOAT_OPERATORS, Operands
from ortwgpu.providers.cpu.arrays import Array
from ortwgpu.providers.cpu.ops.activations import leaky_relu, sigmoid, softmax
from ortwgpu.providers.cpu.ops.attention import multi_head_attention
from ortwgpu.providers.cpu.ops.indexing import gather
from ortwgpu.providers.cpu.ops.normalization import embed_layer_normalization
from ortwgpu.providers.cpu.ops.pooling import average_pool, global_average_pool
from ortwgpu.providers.cpu.ops.quantization import dequantize_linear, matmul_integer_to_float, quantize_linear
from ortwgpu.providers.cpu.ops.shapes import concat, flatten
from ortwgpu.providers.cpu.table import kernel
from ortwgpu.providers.microsoft import MICROSOFT, without


def _softmax(x: Array, *, opset: int, axis: int = -1) -> Array:
    """Before opset 13, it covered all later axes too."""
    return softmax(x, axis=axis) if opset >= 13 else softmax(flatten(x, axis=axis)).reshape(x.shape)


_FLOAT_KERNELS: dict[str, Callable[..., Array]] = {
    "Add": lambda a, b: a + b,
    "AveragePool": average_pool,
    "Concat": concat,
    "GlobalAveragePool": global_average_pool,
    "LeakyRelu": leaky_relu,
    "Mul": lambda a, b: a * b,
    "Sigmoid": sigmoid,
    "Softmax": _softmax,
    "Where": np.where,
}


def _as_kernel(op_type: str) -> Callable[..., Array]:
    def run(*inputs: Array | None, channels_last: int = 0, **attributes: Any) -> Array:
        plain, quantized, scale, zero_point = Operands.of(op_type, inputs)
        floats = (dequantize_linear(*each) for each in quantized)
        result = _FLOAT_KERNELS[FLOAT_OPERATORS[op_type]](*plain, *floats, **attributes)
        return quantize_linear(result, scale, np.zeros((), quantized[0][0].dtype) if zero_point is None else zero_point)

    return run


for _op_type in FLOAT_OPERATORS:
    kernel(_op_type, domain=MICROSOFT, refuse=without(["channels_last"]))(_as_kernel(_op_type))


@kernel("QAttention", domain=MICROSOFT, refuse=without(["do_rotary", "past_present_share_buffer"]))
def quantized_attention(
    x: Array,
    weights: Array,
    bias: Array,
    x_scale: Array,
    weight_scale: Array,
    mask_index: Array | None = None,
    x_zero_point: Array | None = None,
    weight_zero_point: Array | None = None,
    past: Array | None = None,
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
    projected = matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero_point, weight_zero_point, bias)
    query, key, value = np.split(projected, 3, axis=-1)
    past_key, past_value = (None, None) if past is None else past
    result, *presents = multi_head_attention(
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
    return (result, np.array(presents)) if output_count > 1 else (result,)


@kernel("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embedding(
    ids: Array,
    segment_ids: Array | None,
    words: Array,
    positions: Array,
    segments: Array | None,
    gamma: Array,
    beta: Array,
    mask: Array | None,
    *quantization: Any,
    output_count: int,
    epsilon: float = 1e-12,
) -> tuple[Array, ...]:
    """The rows in use are dequantized, and become small tables with a row for each token.

    `quantization` is the five scales of `words` to `beta`, and then their five zero points.
    """
    segment_rows = None if segments is None or segment_ids is None else gather(segments, segment_ids.ravel())
    in_use = gather(words, ids.ravel()), positions[: ids.shape[1]], segment_rows, gamma, beta
    operands: list[Any] = [
        None if rows is None else dequantize_linear(rows, scale, zero_point)
        for rows, scale, zero_point in zip(in_use, quantization[:5], quantization[5:], strict=True)
    ]
    operands.append(mask)
    tokens = np.arange(ids.size).reshape(ids.shape)
    return embed_layer_normalization(tokens, tokens, *operands, output_count=output_count, epsilon=epsilon)
