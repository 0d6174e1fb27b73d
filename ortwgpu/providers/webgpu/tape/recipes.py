"""Lets the layers of a model share the work of planning their dispatches.

A run with new shapes cannot be replayed, and most of its time is Python deciding the same thing for layer after
layer. A built-in kernel's dispatches depend only on its node's attributes and on how its inputs are laid out, so
the first layer's are kept as a recipe, and the others only put their own tensors in.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ortwgpu.ir.annotations import BODY_INPUTS
from ortwgpu.ir.attributes import attributes_key
from ortwgpu.ir.nodes import body_of
from ortwgpu.providers.webgpu.kernel.dispatch import Dispatch
from ortwgpu.providers.webgpu.kernel.tensor import Storage, Tensor

MOST_RECIPES = 256
_SMALL_BYTES = 128
"""A constant or host input up to this size is part of the key by value, as kernels and fusions may build it in."""


def signature_of(node: ir.Node) -> Hashable:
    """Equal for nodes that do the same to their inputs."""
    body = body_of(node)
    own = node.domain, node.op_type, attributes_key(node), len(node.outputs)
    if body is None:
        return own
    values = [*(BODY_INPUTS.get(node) or body.inputs), *(value for inner in body for value in inner.outputs)]
    number: dict[ir.Value | None, int] = {value: position for position, value in enumerate(values)}
    steps = tuple((signature_of(inner), *map(number.get, inner.inputs)) for inner in body)
    return own, steps, tuple(map(number.get, body.outputs))


def describe(inputs: Sequence[Any]) -> tuple[Hashable | None, list[Storage]]:
    """All that a kernel can see of its inputs, or None if that is too much for a key; and their storages."""
    parts: list[Hashable] = []
    storages: list[Storage] = []
    for each in inputs:
        if type(each) is Tensor:
            storage = each.storage
            if storage not in storages:
                storages.append(storage)
            content = storage.load is not None and (storage.nbytes > _SMALL_BYTES or storage.load().tobytes())
            view = each.dtype, each.shape, each.strides, each.offset
            parts.append((view, storages.index(storage), storage.nbytes, storage.is_packed, content))
        elif each is None:
            parts.append(None)
        elif type(each) is np.ndarray and each.nbytes <= _SMALL_BYTES:
            parts.append((each.dtype, each.shape, each.tobytes()))
        else:
            return None, storages
    return tuple(parts), storages


@dataclass(frozen=True)
class Recipe:
    """Storages are numbered: first the inputs', then those that the kernel made."""

    made_bytes: list[int]
    dispatches: list[tuple[Dispatch, list[int | None]]]
    outputs: list[tuple[int, tuple[Any, ...]]]

    @classmethod
    def of(cls, given: list[Storage], dispatches: Sequence[Dispatch], results: Any) -> Recipe | None:
        """None if the kernel looked into a large constant, made one of its own, or has a fault to report by node."""
        outputs = results if type(results) is tuple else (results,)
        if not all(type(output) is Tensor for output in outputs) or any(each.fault for each in dispatches):
            return None
        used = [*(storage for each in dispatches for storage in each.storages), *(each.storage for each in outputs)]
        made = [storage for storage in dict.fromkeys(used) if storage is not None and storage not in given]
        if any(each.load for each in made) or any(each.was_read and each.nbytes > _SMALL_BYTES for each in given):
            return None
        number = {storage: position for position, storage in enumerate([*given, *made])}
        return cls(
            [storage.nbytes for storage in made],
            [
                (each.with_storages([]), [number[storage] if storage else None for storage in each.storages])
                for each in dispatches
            ],
            [(number[each.storage], (each.dtype, each.shape, each.strides, each.offset)) for each in outputs],
        )

    def follow(self, given: list[Storage]) -> tuple[list[Dispatch], tuple[Tensor, ...]]:
        storages = [*given, *map(Storage.of_bytes, self.made_bytes)]
        dispatches = [
            dispatch.with_storages([None if number is None else storages[number] for number in numbers])
            for dispatch, numbers in self.dispatches
        ]
        return dispatches, tuple(Tensor(storages[number], *view) for number, view in self.outputs)
