"""Attention of a few tokens over a cache whose length only the device knows.

As the cache grows only uniforms change, except where `_layout` crosses a threshold.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ortwgpu.providers.webgpu.kernel.context import MOST_ITERATIONS, KernelContext, Target
from ortwgpu.providers.webgpu.kernel.dispatch import Bind
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.kernel.types import FLOAT32
from ortwgpu.providers.webgpu.ops.attention.group_query_inputs import Preparation

LARGEST_HEAD = 512
_FOR_ONE_WORKGROUP = 2**16
"""Elements of a head's keys."""
_ENOUGH_WORKGROUPS = 256


class Sight(NamedTuple):
    """Which keys a query sees, and how it scores them."""

    last: Tensor
    """The place of each sequence's last token."""
    shortest: int
    longest: int
    """A sequence of any other length is at fault, and is skipped."""
    scale: float
    causal: bool
    window: int
    """Negative for none."""
    softcap: float
    bias: Tensor | None
    sink: Tensor | None


class NewToken(NamedTuple):
    """One token for the same dispatch to normalize, turn and append. Its query is treated likewise."""

    key: Tensor
    value: Tensor
    preparation: Preparation
    fault: str


def _layout(target: Target, queries: int, keys: int, size: int) -> tuple[int, int, int]:
    """Threads in a workgroup, threads that share a key, and workgroups that share a query."""
    if target.is_software:
        return max(size // 4, 16), 1, 1
    lanes = math.gcd(size // 4, 4)
    if queries >= _ENOUGH_WORKGROUPS:
        return 128, lanes, 1
    if keys * size <= _FOR_ONE_WORKGROUP:
        is_roomy = target.workgroup_bytes >= 32768 and target.adapter.limits["maxComputeInvocationsPerWorkgroup"] >= 512
        return 512 if is_roomy else 256, lanes, 1
    return 256, math.gcd(size // 4, 8), min(1 << (keys // 256 - 1).bit_length(), _ENOUGH_WORKGROUPS // queries + 1, 32)


def attend_cache(
    k: KernelContext, query: Tensor, keys: Tensor, values: Tensor, sight: Sight, new: NewToken | None = None
) -> Tensor:
    """The inputs are [batch, heads, tokens, size], with neighbouring features. Gives [batch, tokens, heads * size]."""
    batch, heads, tokens, size = query.shape
    queries, window = batch * heads * tokens, sight.window if sight.window >= 0 else 2**31 - 1
    threads, lanes, parts = _layout(k.target, queries, min(keys.shape[2], window), size)
    result = k.empty((batch, tokens, heads * size), query.dtype)
    sums = k.empty((queries, parts, size + 4), FLOAT32) if parts > 1 else result
    cache = {"keys": Bind(keys, 4, raw=True), "values": Bind(values, 4, raw=True)}
    reads: dict[str, Any] = {"q": Bind(query, raw=True), "last": sight.last}
    uniforms: dict[str, Any] = {
        "parts": parts,
        "heads": heads,
        "tokens": tokens,
        "sharing": heads // keys.shape[1],
        "shortest": sight.shortest,
        "longest": sight.longest,
        "window": window,
        "scale": sight.scale,
        "cap": float(sight.softcap),
        "q_stride": query.strides[:3],
        "keys_stride": [stride // 4 for stride in keys.strides[:3]],
        "values_stride": [stride // 4 for stride in values.strides[:3]],
    }
    if sight.bias:
        bias = sight.bias.broadcast_to((batch, heads, tokens, sight.bias.shape[-1]))
        reads["bias"], uniforms["bias_stride"] = Bind(bias, raw=True), bias.strides
    if sight.sink:
        reads["sink"] = sight.sink
    sources = []
    if new:
        for name, each in ("k", new.key), ("v", new.value):
            is_packed = each.storage is query.storage  # one binding then serves for both
            sources.append("q" if is_packed else name)
            uniforms[f"{name}_start"] = each.offset - query.offset if is_packed else 0
            uniforms[f"{name}_stride"] = each.strides[:2]
            if not is_packed:
                reads[name] = Bind(each, raw=True)
        reads |= new.preparation.tables
        uniforms["long_from"] = new.preparation.long_rope.offset
        uniforms["q_norm_epsilon"], uniforms["k_norm_epsilon"] = new.preparation.epsilons
    k.dispatch(
        "attend_cache.wgsl",
        reads=reads if new else reads | cache,
        updates=cache if new else None,
        writes={"y": Bind(sums, 4)},
        groups=queries * parts,
        workgroup_size=threads,
        uniforms=uniforms,
        constants={
            "size": size,
            "lanes": lanes,
            # A software adapter is very slow to compile large heads unrolled. A key takes it two turns of the loops.
            "loops": k.target.is_software and size > 64 and keys.shape[2] < MOST_ITERATIONS // 3,
            "in_parts": parts > 1,
            "causal": sight.causal,
            "capped": sight.softcap > 0,
            "sources": tuple(sources),
            "pairs": reads["cos"].shape[1] if "cos" in reads else 0,
            "interleaved": bool(new and new.preparation.interleaved),
            "subgroups": "subgroups" in k.target.adapter.features,
        },
        fault=new.fault if new else None,
        flops=4 * query.size * min(keys.shape[2], window),
        trusted=True,
        reason=("appends the new token, and " if new else "") + "reads each sequence's length on the device",
    )
    if parts > 1:
        k.dispatch(
            "join_parts.wgsl",
            reads={"parts": Bind(sums, 4)},
            writes={"y": Bind(result, 4)},
            threads=result.size // 4,
            workgroup_size=64,
            uniforms={"vectors": size // 4},
            constants={"parts": parts},
            reason="the cache is long, so several workgroups shared each head",
        )
    return result
