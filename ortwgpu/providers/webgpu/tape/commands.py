"""A dispatch once it has buffers: as it is submitted, and as a trace remembers it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from ortwgpu.records import KernelChoice

if TYPE_CHECKING:
    from ortwgpu.providers.webgpu.kernel.dispatch import Accessor, Dispatch
    from ortwgpu.providers.webgpu.tape.buffers import Buffer
    from ortwgpu.providers.webgpu.tape.programs import Program


class Origin(NamedTuple):
    node: str | None
    op_type: str


@dataclass(slots=True)
class Command:
    """It refers to buffers, not to tensors, so that waiting in a batch or on a tape keeps no tensor alive."""

    origin: Origin
    program: Program
    ranges: list[tuple[Buffer, int, int]]
    uniforms: bytes
    grid: tuple[int, int, int]
    reason: str
    choice: Mapping[str, Any]
    flops: int
    nbytes: int
    may_fault: bool
    launch: Any = None

    def choice_row(self) -> KernelChoice:
        return KernelChoice(
            self.origin.node or "", self.program.name, self.reason, self.program.key, self.grid, **self.choice
        )


@dataclass(frozen=True)
class BoundRange:
    accessor: Accessor
    buffer: int
    """Equal numbers mean the same buffer."""
    offset: int
    size: int
    tensor: int
    """Equal numbers mean views of the same tensor."""
    is_constant: bool


@dataclass(frozen=True)
class DispatchRecord:
    node: str | None
    op_type: str
    dispatch: Dispatch
    """Without its storages."""
    key: str
    source: str
    """The text that ran, which came from the cache."""
    grid: tuple[int, int, int]
    ranges: tuple[BoundRange, ...]


def record_of(dispatch: Dispatch, command: Command) -> DispatchRecord:
    bound = [(accessor, storage) for accessor, storage in zip(dispatch.accessors, dispatch.storages) if storage]
    segments = [(accessor, storage) for accessor, storage in bound for _ in range(accessor.segments)]
    ranges = tuple(
        BoundRange(accessor, buffer.serial, offset, size, storage.serial, storage.load is not None)
        for (accessor, storage), (buffer, offset, size) in zip(segments, command.ranges)
    )
    bare = dispatch.with_storages([])
    return DispatchRecord(*command.origin, bare, command.program.key, command.program.source, command.grid, ranges)
