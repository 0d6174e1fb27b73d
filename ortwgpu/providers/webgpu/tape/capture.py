"""Graph capture: a run's dispatches, kept with their bind groups, so that a replay is upload, submit, download."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ortwgpu.driver.native import Handle
from ortwgpu.providers import NodeAssignmentPolicy
from ortwgpu.providers.trace import span
from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.tensor import Storage, Tensor
from ortwgpu.providers.webgpu.tape.buffers import Buffer
from ortwgpu.providers.webgpu.tape.commands import Command, Origin
from ortwgpu.providers.webgpu.tape.stream import Recording, Stream
from ortwgpu.providers.webgpu.tape.timing import PROVIDER

if TYPE_CHECKING:
    from ortwgpu.providers.webgpu.tape.engine import Engine

MOST_TAPES = 64
MOST_TAPE_BYTES = 64 * 2**20
"""For the frozen values and uniforms of all tapes. Their intermediates are in the pool, which they share."""


@dataclass
class Tape:
    commands: list[Command]
    inputs: list[Tensor]
    outputs: list[Tensor]
    own_bytes: int
    buffers: list[Buffer]
    encoded: Handle | None = None
    """The next replay's commands, encoded while the device was busy with the last."""

    @property
    def is_whole(self) -> bool:
        return not any(buffer.is_retired for buffer in self.buffers)


class Tapes:
    """Implements `GraphCapture`."""

    node_assignment_policy = NodeAssignmentPolicy.ALLOW_CPU_FOR_SHAPES

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def is_capture_enabled(self) -> bool:
        return self._engine.target.options.enable_graph_capture

    def is_captured(self, graph_id: int) -> bool:
        tape = self._engine.tapes.get(graph_id)
        return tape is not None and tape.is_whole

    def release(self, graph_id: int) -> None:
        self._engine.tapes.pop(graph_id, None)

    def capture(self, graph_id: int, run: Callable[[list[Any]], list[Any]], inputs: list[Any]) -> list[Any]:
        stream = self._engine.stream
        placed = [_slot_for(stream, each) for each in inputs]
        slots = [_detached(tensor) for tensor in placed]
        _fill(stream, slots, inputs)
        recording = stream.recording = Recording()
        try:
            outputs = run(placed)
            context = KernelContext(stream.target)
            outputs = [context.contiguous(output) for output in outputs]
            stream.record(context.dispatches, Origin(None, "download"))
            stream.flush()
        finally:
            stream.recording = None
        buffers = {buffer for command in recording.commands for buffer, _, _ in command.ranges}
        buffers.update(tensor.storage.buffer for tensor in [*slots, *outputs] if tensor.storage.buffer)
        tape = Tape(
            recording.commands, slots, [_detached(each) for each in outputs], recording.own_bytes, list(buffers)
        )
        self._engine.tapes[graph_id] = tape
        _keep_within_budget(self._engine.tapes)
        return outputs

    def replay(self, graph_id: int, inputs: list[Any]) -> list[Any]:
        stream, tape = self._engine.stream, self._engine.tapes[graph_id]
        self._engine.tapes.move_to_end(graph_id)
        self._engine.replayed = tape.commands
        stream.pool.hold(tape.buffers)
        _fill(stream, tape.inputs, inputs)
        with span(stream.trace, "encode", PROVIDER, "replay"):
            encoded, tape.encoded = tape.encoded, None  # submitting one twice would abort the process
            stream.launch(tape.commands, encoded)

        def encode_next() -> None:
            tape.encoded = stream.native.encode([command.launch for command in tape.commands])

        stream.while_waiting = encode_next
        return list(tape.outputs)


def _slot_for(stream: Stream, feed: np.ndarray | Tensor) -> Tensor:
    storage = Storage(feed.size, feed.dtype, from_host=isinstance(feed, np.ndarray))
    if feed.size:
        stream.buffer_of(storage)
    return Tensor(storage, feed.dtype, feed.shape)


def _fill(stream: Stream, slots: list[Tensor], feeds: list[Any]) -> None:
    for slot, feed in zip(slots, feeds):
        if isinstance(feed, Tensor):
            context = KernelContext(stream.target)
            context.copy(feed, slot, "brings a bound input to where the tape reads it")
            stream.record(context.dispatches, Origin(None, "input"))
        elif slot.size:
            with span(stream.trace, "upload", PROVIDER, "inputs", nbytes=feed.nbytes):
                stream.write(slot.storage.buffer, feed)
    stream.flush()


def _detached(tensor: Tensor) -> Tensor:
    """The same place in the same buffer, without the lease that keeps the pool from reusing it."""
    if tensor.is_constant:
        return tensor
    storage = Storage.of_bytes(tensor.storage.nbytes)
    storage.is_packed, storage.buffer = tensor.storage.is_packed, tensor.storage.buffer
    return Tensor(storage, tensor.dtype, tensor.shape, tensor.strides, tensor.offset)


def _keep_within_budget(tapes: OrderedDict[int, Tape]) -> None:
    while len(tapes) > 1 and (
        len(tapes) > MOST_TAPES or sum(tape.own_bytes for tape in tapes.values()) > MOST_TAPE_BYTES
    ):
        tapes.popitem(last=False)
