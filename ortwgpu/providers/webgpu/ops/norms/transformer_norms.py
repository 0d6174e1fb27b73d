"""The layer normalizations that ONNX Runtime's optimizer writes: each takes in the additions before it."""

from __future__ import annotations

import numpy as np

from ortwgpu.ir.schemas import NEWEST_OPSET
from ortwgpu.providers.microsoft import MICROSOFT
from ortwgpu.providers.webgpu.kernel.building_blocks import as_type, counting
from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.kernel.types import FLOAT32, FLOATS, INT32
from ortwgpu.providers.webgpu.ops.indexing.gather import gather
from ortwgpu.providers.webgpu.ops.norms.normalize import normalize, statistics
from ortwgpu.providers.webgpu.ops.reductions.reduce import reduce

Outputs = tuple[Tensor | None, ...]


def _sum(k: KernelContext, *terms: Tensor | None, is_output: bool = False) -> Tensor:
    """In float32, unless it must be stored in the terms' type anyway."""
    given = [term for term in terms if term]
    return calculate(
        k,
        " + ".join(f"a{index}" for index in range(len(given))),
        *given,
        dtype=given[0].dtype if is_output else FLOAT32,
    )


@kernel("SimplifiedLayerNormalization", types=FLOATS, opsets=(1, NEWEST_OPSET))
@kernel("SimplifiedLayerNormalization", types=FLOATS, domain=MICROSOFT)
def simplified_layer_normalization(
    k: KernelContext,
    x: Tensor,
    scale: Tensor,
    *,
    output_count: int,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Outputs:
    result = normalize(k, x, scale, None, axis=axis, epsilon=epsilon, centered=False, dtype=scale.dtype)
    return (result, statistics(k, x, axis, epsilon, centered=False)[1]) if output_count > 1 else (result,)


def _normalize_sum(
    k: KernelContext,
    wanted_outputs: frozenset[int],
    total: Tensor,
    gamma: Tensor,
    beta: Tensor | None,
    epsilon: float,
    centered: bool,
) -> Outputs:
    result = normalize(k, total, gamma, beta, axis=-1, epsilon=epsilon, centered=centered, dtype=gamma.dtype)
    mean = inverse = None
    if 1 in wanted_outputs or 2 in wanted_outputs:
        mean, inverse = statistics(k, total, -1, epsilon, centered)
        mean = mean.broadcast_to(inverse.shape)
    return (result, mean, inverse, as_type(k, total, gamma.dtype) if 3 in wanted_outputs else None)[
        : max(wanted_outputs) + 1
    ]


@kernel("SkipLayerNormalization", domain=MICROSOFT, types=FLOATS)
def skip_layer_normalization(
    k: KernelContext,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    wanted_outputs: frozenset[int],
    epsilon: float = 1e-12,
) -> Outputs:
    total = _sum(k, x, skip, bias, is_output=3 in wanted_outputs)
    return _normalize_sum(k, wanted_outputs, total, gamma, beta, epsilon, centered=True)


@kernel("SkipSimplifiedLayerNormalization", domain=MICROSOFT, types=FLOATS)
def skip_simplified_layer_normalization(
    k: KernelContext,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    bias: Tensor | None = None,
    *,
    wanted_outputs: frozenset[int],
    epsilon: float = 1e-12,
) -> Outputs:
    total = _sum(k, x, skip, bias, is_output=3 in wanted_outputs)
    return _normalize_sum(k, wanted_outputs, total, gamma, None, epsilon, centered=False)


@kernel("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    k: KernelContext,
    input_ids: Tensor,
    segment_ids: Tensor | None,
    word_embedding: Tensor,
    position_embedding: Tensor,
    segment_embedding: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    wanted_outputs: frozenset[int],
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> Outputs:
    batch, tokens = input_ids.shape
    total = _sum(
        k,
        gather(k, word_embedding, input_ids),
        gather(k, position_embedding, position_ids or counting(tokens)),
        segment_embedding and segment_ids and gather(k, segment_embedding, segment_ids),
    )
    result = normalize(k, total, gamma, beta, axis=-1, epsilon=epsilon, dtype=gamma.dtype)
    if mask is None:
        lengths = Tensor.constant(np.zeros(batch, INT32))
    else:
        lengths = k.reshape(reduce(k, mask, [1], "sum", before="i32(x == 1)"), (batch,))
    return (result, lengths, as_type(k, total, gamma.dtype) if 2 in wanted_outputs else None)[: max(wanted_outputs) + 1]
