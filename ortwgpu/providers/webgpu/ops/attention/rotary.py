"""Rotary position embeddings: pairs of a head's features are turned by an angle that depends on the token's place."""

from __future__ import annotations

from ortwgpu.providers.microsoft import MICROSOFT, without
from ortwgpu.providers.webgpu.kernel.building_blocks import counting
from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.formula import calculate
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.kernel.types import computed_type
from ortwgpu.providers.webgpu.ops.attention.heads import join_heads, split_heads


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
        fault="a position is out of range for the rotary cache" if positions else None,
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
