"""Where the elements of a constant come from.

Equal layers share one plan, so a kernel is not shown their weights. It sees an `Unseen` in their place, and says with
`Derived` what is to be made of them. That is worked out for each layer when its weights are first uploaded.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ortwgpu.support.stored import StoredBytes

SMALL_BYTES = 128


class Small(NamedTuple):
    """Up to `SMALL_BYTES`. Kernels see these, and may build them in."""

    dtype: np.dtype
    data: bytes

    def elements(self) -> np.ndarray:
        return np.frombuffer(self.data, self.dtype)


@dataclass(frozen=True, eq=False)
class Large:
    elements: Callable[[], np.ndarray]
    is_weight: bool = False
    """Whether it is the model's. Otherwise a kernel made it, for some sizes."""
    stored: StoredBytes | None = None
    """Where its bytes are, if they are still in the model's file."""


class Unseen(NamedTuple):
    position: int
    """Among the node's inputs."""

    def elements(self) -> np.ndarray:
        raise ValueError(f"a kernel cannot read constants of more than {SMALL_BYTES} bytes while it plans")


class View(NamedTuple):
    constant: Constant
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    is_whole: bool
    """Whether it has all of the constant's elements, in their order."""

    def elements(self) -> np.ndarray:
        flat = self.constant.elements().reshape(-1)[self.offset :]
        steps = [step * flat.strides[0] for step in self.strides]
        return np.lib.stride_tricks.as_strided(flat, self.shape, steps, writeable=False)


class Derived(NamedTuple):
    make: Callable[..., np.ndarray]
    sources: tuple[View | None, ...]
    settings: tuple[tuple[str, Hashable], ...]

    def elements(self) -> np.ndarray:
        return self.make(*(source and source.elements() for source in self.sources), **dict(self.settings))


Constant = Small | Large | Unseen | Derived


def leaves(constant: Constant) -> Iterator[Constant]:
    if isinstance(constant, Derived):
        return (leaf for source in constant.sources if source for leaf in leaves(source.constant))
    return iter([constant])


def revealed(constant: Constant, inputs: Sequence[Constant | None]) -> Constant:
    """With one layer's own constants in place of the unseen ones."""
    if isinstance(constant, Derived):
        sources = (view and view._replace(constant=revealed(view.constant, inputs)) for view in constant.sources)
        return constant._replace(sources=tuple(sources))
    return inputs[constant.position] or constant if isinstance(constant, Unseen) else constant


def end_to_end(*parts: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The parts' bytes, one after another. A `Derived` that is made so can come straight from the model's file."""
    return (np.concatenate(parts) if len(parts) > 1 else np.ascontiguousarray(parts[0])).view(dtype)


def stored_bytes(constant: Constant) -> StoredBytes | None:
    """Its bytes as pieces of a file, if nothing has to be worked out."""
    if not (isinstance(constant, Derived) and constant.make is end_to_end):
        return constant.stored if isinstance(constant, Large) else None
    parts = [stored_bytes(view.constant) if view and view.is_whole else None for view in constant.sources]
    return StoredBytes([piece for part in parts if part for piece in part.pieces]) if all(parts) else None
