"""The keys and values of earlier tokens, each [batch, heads, places, size], and how new ones join them."""

from __future__ import annotations

from typing import NamedTuple

from ortwgpu.providers.webgpu.kernel.context import CANNOT_APPEND, KernelContext
from ortwgpu.providers.webgpu.kernel.dispatch import Bind
from ortwgpu.providers.webgpu.kernel.tensor import Tensor


class Cache(NamedTuple):
    past: Tensor
    present: Tensor
    has_own_past: bool = False
    """Whether the past is the kernel's own copy."""

    @classmethod
    def growing(cls, k: KernelContext, past: Tensor | None, fresh: Tensor, length: int) -> Cache:
        batch, heads, _, size = fresh.shape
        if past is None:
            return cls(fresh.slice(2, 0, 0), k.empty((batch, heads, length, size), fresh.dtype))
        if past.shape[:2] + past.shape[3:] != (batch, heads, size):
            raise ValueError(f"a past of shape {list(past.shape)} does not fit new tokens of {list(fresh.shape)}")
        return cls(past, k.longer(past, 2, length))

    @classmethod
    def pair(
        cls, k: KernelContext, pasts: tuple[Tensor | None, Tensor | None], key: Tensor, value: Tensor, length: int
    ) -> tuple[Cache, Cache]:
        """Those of the keys and of the values, each with room for `length` tokens or for as many as before."""
        shapes = [list(each.shape[:3]) if each else None for each in pasts]
        if shapes[0] != shapes[1]:
            raise ValueError(f"`past_key` and `past_value` must be alike, but start with shapes {shapes}")
        length = max(length, pasts[0].shape[2]) if pasts[0] else length
        return cls.growing(k, pasts[0], key, length), cls.growing(k, pasts[1], value, length)

    @property
    def is_in_place(self) -> bool:
        return self.present.storage is self.past.storage

    @property
    def keeps_past(self) -> bool:
        """Whether new tokens may only go after all of the past, which its owner may still look at."""
        return self.is_in_place and not (self.past.storage.may_overwrite or self.has_own_past)

    def extend(self, k: KernelContext, fresh: Tensor, last: Tensor, *, leaves_gap: bool = False) -> None:
        """Each sequence's new tokens end at its place in `last`, after a past that may not fill the buffer.

        With `leaves_gap` only the past is brought over, and a later dispatch writes the new tokens.
        """
        if leaves_gap and self.is_in_place:
            return
        _, heads, tokens, size = fresh.shape
        width = 4 if size % 4 == 0 else 1
        reads = {"last": Bind(last)}
        if not self.is_in_place:
            reads["past"] = Bind(self.past, width)
        if not leaves_gap:
            reads["fresh"] = Bind(fresh, width)
        result = {"y": Bind(self.present, width)}
        k.dispatch(
            "extend_cache.wgsl",
            reads=reads,
            updates=result if self.is_in_place else None,
            writes=None if self.is_in_place else result,
            threads=(fresh if self.is_in_place else self.present).size // width,
            uniforms={
                "heads": heads,
                "size": size // width,
                "tokens": tokens,
                "held": self.past.shape[2],
                "capacity": self.present.shape[2],
            },
            constants={"keeps_past": self.keeps_past},
            fault=CANNOT_APPEND if self.keeps_past else None,
            reason="writes only the new tokens" if self.is_in_place else "copies the cache to a longer one",
        )
