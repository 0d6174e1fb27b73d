"""Where the elements of a constant come from.

Equal layers share one plan, so a kernel is not shown their weights. It sees an `Unseen` in their place, and says with
`Derived` what is to be made of them. That is worked out for each layer when its weights are first uploaded.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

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
