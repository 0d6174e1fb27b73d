"""Rotary position embeddings: pairs of a head's features are turned by an angle that depends on the token's place."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ortwgpu.providers.microsoft import MICROSOFT, position_streams, without
from ortwgpu.providers.webgpu.kernel.building_blocks import check_range, counting
from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.kernel.types import FLOAT32, INT32, computed_type
from ortwgpu.providers.webgpu.ops.attention.heads import join_heads, split_heads
from ortwgpu.providers.webgpu.ops.indexing.gather import gather, gather_elements

_OUT_OF_RANGE = "a position is out of range for the rotary cache"


def positions_from(k: KernelContext, first: Tensor, tokens: int) -> Tensor:
    """[batch, tokens], counting up from each sequence's `first`."""
    return calculate(k, f"a0 + {computed_type(first.dtype)}(a1)", k.reshape(first, (first.size, 1)), counting(tokens))


def rotate(
    k: KernelContext, x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None, interleaved: int, pairs: int
) -> Tensor:
    """`x` is [batch, heads, tokens, size]. `positions` picks rows of the tables; without it they have one a token."""
    batch, heads, tokens, size = x.shape
    if cos.shape != sin.shape or cos.ndim != (2 if positions else 3) or not pairs <= min(cos.shape[-1], size // 2):
        raise ValueError(f"rotary caches of {list(cos.shape)} do not fit {pairs} pairs among {size} features")
    reads = {"x": x.move_axis(1, 2)}
    for name, table in ("cos", cos), ("sin", sin):
        used = table.slice(-1, 0, pairs)
        reads[name] = used if positions else used.broadcast_to((batch, tokens, pairs))
    if positions:
        reads["positions"] = positions.broadcast_to((batch, tokens))
    result = k.empty((batch, tokens, heads, size), x.dtype)
    k.dispatch(
        "rotary.wgsl",
        reads=reads,
        writes={"y": result},
        threads=result.size,
        uniforms={"heads": heads, "size": size, "pairs": pairs, "places": cos.shape[0]},
        constants={"interleaved": bool(interleaved)},
        fault=_OUT_OF_RANGE if positions else None,
        flops=3 * x.size,
        reason="one thread turns one feature",
    )
    return result.move_axis(2, 1)


@kernel("RotaryEmbedding")
def rotary_embedding(
    k: KernelContext,
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = x if x.ndim == 4 else split_heads(k, x, num_heads)
    result = rotate(k, heads, cos, sin, position_ids, interleaved, (rotary_embedding_dim or heads.shape[-1]) // 2)
    return result if x.ndim == 4 else join_heads(k, result)


@kernel("RotaryEmbedding", domain=MICROSOFT, refuse=without(["is_packed_batching"]))
def microsoft_rotary_embedding(
    k: KernelContext,
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    scale: float = 1.0,
    interleaved: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    """A single position is that of the first token. ONNX Runtime's CPU kernel ignores `scale`, and so does this."""
    if position_ids.size == 1 and x.shape[-2] > 1:
        position_ids = positions_from(k, position_ids, x.shape[-2])
    heads = num_heads or x.shape[-1] // (2 * cos.shape[-1])
    return rotary_embedding(
        k,
        x,
        cos,
        sin,
        position_ids,
        interleaved=interleaved,
        num_heads=heads,
        rotary_embedding_dim=rotary_embedding_dim,
    )


@kernel("MRotaryEmbedding", domain=MICROSOFT, refuse=without(["is_packed_batching"]))
def multimodal_rotary_embedding(
    k: KernelContext,
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    mrope_section: Sequence[int],
    mrope_layout: int = 0,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """Each token has three positions, for its time, height and width."""
    heads = x if x.ndim == 4 else split_heads(k, x, num_heads or x.shape[-1] // (2 * cos.shape[-1]))
    (batch, _, tokens, size), pairs = heads.shape, (rotary_embedding_dim or heads.shape[-1]) // 2
    streams = Tensor.constant(np.array(position_streams(mrope_section, mrope_layout, pairs), INT32))
    if position_ids.shape != (3, batch, tokens) or cos.shape != sin.shape or cos.ndim != 2 or 2 * pairs > size:
        raise ValueError(
            f"positions of shape {list(position_ids.shape)} or the rotary caches do not fit {list(x.shape)}"
        )
    check_range(k, position_ids, 0, cos.shape[0] - 1, _OUT_OF_RANGE)
    places = gather(k, k.reshape(position_ids, (3, batch * tokens)).move_axis(0, 1), streams, axis=1)
    angles = [gather_elements(k, each, places).view((batch, tokens, pairs)) for each in (cos, sin)]
    if scale != 1:
        angles = [calculate(k, "a0 * a1", each, k.scalar(scale, FLOAT32), dtype=FLOAT32) for each in angles]
    result = rotate(k, heads, angles[0], angles[1], None, interleaved, pairs)
    return result if x.ndim == 4 else join_heads(k, result)
