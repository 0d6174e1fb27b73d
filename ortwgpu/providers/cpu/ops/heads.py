"""Tensors split into attention heads, and joined again."""

from __future__ import annotations

from ortwgpu.providers.cpu.arrays import Array


def split_heads(x: Array, heads: int) -> Array:
    """(batch, tokens, heads * size) as (batch, heads, tokens, size)."""
    if x.ndim != 3 or heads < 1 or x.shape[2] % heads:
        raise ValueError(f"cannot split a tensor of shape {list(x.shape)} into {heads} heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def join_heads(x: Array) -> Array:
    batch, heads, tokens, size = x.shape
    return x.swapaxes(1, 2).reshape(batch, tokens, heads * size)
