"""What the native device keeps for an outline: pipelines, a uniform buffer, bind groups and encoded commands."""

from __future__ import annotations

import bisect
import itertools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ortwgpu.devices.native.calls import Gpu, Launch
from ortwgpu.devices.native.library import Handle
from ortwgpu.devices.native.receipts import Receipts
from ortwgpu.devices.tape import Grid, Outline, Tape

BATCHES = (16, 48, 128)
"""Commands in the first submits, and in all later ones. The device starts on a few while wgpu checks the next."""
MOST_COMMANDS = BATCHES[-1] * 3 // 2
MOST_EFFORT = 2**38
"""Operations in one submit: a quarter of a second on a weak GPU. macOS and Windows end work that takes seconds."""
_MOST_VARIANTS = 4
"""Bind groups kept for one command. Inputs and outputs take turns in a few buffers."""

_Work = tuple[list[Handle], tuple[Grid, ...]]
"""The bind groups and the grids of a batch's commands."""


@dataclass
class _Batch:
    commands: slice
    recent: tuple[_Work, ...] = ()
    """Of its last two runs."""
    expected: _Work | None = None
    encoded: Handle | None = None
    """The expected work, ready to be submitted."""


class PreparedOutline:
    def __init__(self, gpu: Gpu, receipts: Receipts, outline: Outline, pipelines: Sequence[Handle]) -> None:
        commands = outline.commands
        self._gpu, self._receipts = gpu, receipts
        self._efforts = outline.efforts or [0] * len(commands)
        self._pipelines = [pipelines[command.program] for command in commands]
        self._uniform_buffer = gpu.create_buffer(commands[-1].uniform_offset + commands[-1].uniform_size, "uniform")
        self._uniforms: bytes | None = None
        self._buffers: Sequence[int] = ()
        self._grids: tuple[Grid, ...] = ()
        self._groups: list[Handle] = [None] * len(commands)
        self._variants: list[dict[tuple[int, ...], Handle]] = [{} for _ in commands]
        self._ever_bound: set[int] = set()
        self._readers: list[list[int]] = [[] for _ in outline.roles]
        for index, command in enumerate(commands):
            for buffer, _ in command.bindings:
                self._readers[buffer].append(index)
        self._batches: list[_Batch] = []

    def update(self, tape: Tape, buffers: Sequence[int], handles: Mapping[int, tuple[Handle, int]]) -> None:
        """Bring only what differs from the last run up to date."""
        if tape.grids != self._grids:
            cuts = _cut_into_batches([each * x * y for each, (x, y, _) in zip(self._efforts, tape.grids)])
            if cuts != [batch.commands for batch in self._batches]:
                self._batches = list(map(_Batch, cuts))
            self._grids = tape.grids
        if tape.uniforms != self._uniforms:
            self._uniforms = None  # an interrupt must not leave it naming what the buffer does not hold
            self._gpu.write(self._uniform_buffer, 0, tape.uniforms)
            self._uniforms = tape.uniforms
        if buffers != self._buffers:
            before, self._buffers = self._buffers, ()
            changed = itertools.compress(self._readers, map(operator.ne, before, buffers))
            self._ever_bound.update(buffers)
            for index in set().union(*changed) if before else range(len(self._groups)):
                self._groups[index] = self._bind_group(tape.outline, index, buffers, handles)
            self._buffers = buffers

    def _bind_group(
        self, outline: Outline, index: int, buffers: Sequence[int], handles: Mapping[int, tuple[Handle, int]]
    ) -> Handle:
        command, variants = outline.commands[index], self._variants[index]
        key = tuple([buffers[buffer] for buffer, _ in command.bindings])
        if key not in variants:
            if len(variants) >= _MOST_VARIANTS:
                variants.clear()
            ranges = [
                (handles[number][0], *outline.range_of(segment, handles[number][1]))
                for number, (_, segment) in zip(key, command.bindings)
            ]
            ranges.append((self._uniform_buffer, command.uniform_offset, command.uniform_size))
            variants[key] = self._gpu.bind(self._gpu.layout(outline.programs[command.program].writable)[0], ranges)
        return variants[key]

    def unbind(self, released: set[int]) -> None:
        if self._ever_bound.isdisjoint(released):
            return
        self._buffers, self._groups = (), [None] * len(self._groups)
        self._batches = [_Batch(batch.commands) for batch in self._batches]
        self._variants = [
            {key: group for key, group in variants.items() if released.isdisjoint(key)} for variants in self._variants
        ]
        self._ever_bound -= released

    def launches(self) -> list[list[Launch]]:
        """Batch by batch."""
        launches = list(zip(self._pipelines, self._groups, self._grids))
        return [launches[batch.commands] for batch in self._batches]

    def submit(self) -> None:
        for batch in self._batches:
            encoded, batch.encoded = batch.encoded, None  # submitting one twice would abort the process
            work = self._groups[batch.commands], self._grids[batch.commands]
            is_ready = encoded is not None and work == batch.expected
            self._receipts.submit(encoded if is_ready else self._encode(batch, work))
            # Runs that are all alike, or that take turns in two sets of buffers, go on like the one before this.
            batch.expected = batch.recent[-1] if work in batch.recent else None
            batch.recent = *batch.recent[-1:], work

    def encode_ahead(self) -> None:
        for batch in self._batches:
            if batch.expected and batch.encoded is None:
                batch.encoded = self._encode(batch, batch.expected)

    def _encode(self, batch: _Batch, work: _Work) -> Handle:
        encoder = self._gpu.encoder()
        self._gpu.encode_pass(encoder, [*zip(self._pipelines[batch.commands], *work), self._receipts.launch])
        return encoder


def _cut_into_batches(efforts: Sequence[int]) -> list[slice]:
    """Given each command's effort. A single command is a batch even if it is too long."""
    before, batches, start = [0, *itertools.accumulate(efforts)], list[slice](), 0
    while start < len(efforts):
        size = BATCHES[min(len(batches), len(BATCHES) - 1)]
        size += size // 2 * (len(efforts) - start <= size + size // 2)  # a short rest is not worth a submit
        affordable = bisect.bisect_right(before, before[start] + MOST_EFFORT) - 1
        batches.append(slice(start, max(min(start + size, affordable), start + 1)))
        start = batches[-1].stop
    return batches
