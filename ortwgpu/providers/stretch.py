"""A stretch: nodes that one provider can do from beginning to end without the host looking at any of their results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np
import onnx_ir as ir

from ortwgpu.api.records import TapeRun
from ortwgpu.providers.placement import describe_in_model, name_in_model
from ortwgpu.support.errors import Fail, InvalidArgument, OrtError, Unimplemented

ABSENT, UNREAD = 0, 1
"""The slots of absent inputs, and of outputs that are left out."""


class Step(NamedTuple):
    """One node, ready to run. The values of a run have numbers, called slots."""

    node: ir.Node | None
    call: Callable[..., Any]
    """What the provider's `prepare` gave for the node."""
    inputs: Sequence[int]
    outputs: Sequence[int]
    kind: str = "kernel"
    """In a stretch: a "kernel" of the capturing provider, shape arithmetic on the "host", or its result's "upload"."""

    def run(self, slots: Any, *first: Any) -> None:
        """Read the inputs from `slots`, a list or a dict, and put the outputs there. `first` go before the inputs."""
        returned = self.call(*first, *[slots[slot] for slot in self.inputs])
        for slot, result in zip(self.outputs, results_of(returned, len(self.outputs))):
            slots[slot] = np.asarray(result) if isinstance(result, np.generic) else result


@dataclass(eq=False)
class Stretch:
    """What a `GraphCapture` is given to record. It can call it and note what its kernels do, or read its steps.

    Every step is pure, and those that are not the provider's own depend on shapes and constants alone.
    """

    steps: Sequence[Step]
    inputs: Sequence[int]
    outputs: Sequence[int]
    constants: Mapping[int, Any]
    """By slot, each in the memory where it is read."""
    shape_inputs: Collection[int] = ()
    """The inputs of which no step reads more than `.shape` and `.dtype`."""
    host_outputs: Collection[int] = ()
    """The slots that steps write outside the provider's memory."""
    latest: TapeRun | None = None
    tapes: int = 1
    """A provider may set these two for `session.capture`: what it did last, and how many recordings it keeps."""

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        """Run the steps one by one, on inputs that are in the memory where they are read."""
        slots = {ABSENT: None, **self.constants, **dict(zip(self.inputs, inputs, strict=True))}
        for step, unused in zip(self.steps, self._last_uses):
            try:
                step.run(slots)
            except Exception as error:
                raise_for(step.node, error)
            slots.update(dict.fromkeys(unused))
        return [slots[slot] for slot in self.outputs]

    @functools.cached_property
    def _last_uses(self) -> list[list[int]]:
        return last_uses([[*step.inputs, *step.outputs] for step in self.steps], self.outputs)


def last_uses(used: Sequence[Sequence[int]], outputs: Iterable[int]) -> list[list[int]]:
    """Given the slots that each step uses: those that can be emptied after it."""
    needed_later, last = {ABSENT, *outputs}, []
    for slots in reversed(used):
        last.append([slot for slot in dict.fromkeys(slots) if slot not in needed_later or slot == UNREAD])
        needed_later.update(slots)
    return last[::-1]


def results_of(returned: Any, wanted: int) -> tuple[Any, ...]:
    """What a kernel returned, as a tuple."""
    results = returned if type(returned) is tuple else (returned,)
    if len(results) < wanted:
        raise Unimplemented(f"its kernel gave {len(results)} of {wanted} outputs.")
    return results


def raise_for(node: ir.Node | None, error: Exception) -> NoReturn:
    """Raise the error as an `OrtError` that names the node as the model does."""
    if node is None or (isinstance(error, OrtError) and error.node is not None):
        raise error
    name, where = name_in_model(node), f"In {describe_in_model(node)}"
    if isinstance(error, OrtError):
        error.nodes, error.message = (name,), f"{where}: {error.message}"
        raise error
    if isinstance(error, MemoryError):
        raise Fail(f"{where}: out of host memory. {error}", name) from error
    if isinstance(error, ValueError | IndexError):
        raise InvalidArgument(f"{where}: {error}", name) from error
    kind = Unimplemented if isinstance(error, NotImplementedError) else Fail
    raise kind(f"{where}: {type(error).__name__}: {error}", name) from error
