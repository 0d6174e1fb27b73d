"""The one place where dispatches meet the device: they are bound, checked, batched, submitted and read back."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ortwgpu.driver.device import Device
from ortwgpu.driver.native import Handle, NativeDevice
from ortwgpu.errors import EPFail, InvalidArgument
from ortwgpu.providers.trace import Trace, span
from ortwgpu.providers.webgpu.kernel.context import KernelContext, Target
from ortwgpu.providers.webgpu.kernel.dispatch import Dispatch
from ortwgpu.providers.webgpu.kernel.tensor import Storage, Tensor
from ortwgpu.providers.webgpu.kernel.types import accumulator_dtype
from ortwgpu.providers.webgpu.options import BINDING_ALIGNMENT
from ortwgpu.providers.webgpu.tape import checks
from ortwgpu.providers.webgpu.tape.buffers import Buffer, BufferPool, padded
from ortwgpu.providers.webgpu.tape.commands import Command, Origin, record_of
from ortwgpu.providers.webgpu.tape.programs import Program, ProgramCache
from ortwgpu.providers.webgpu.tape.recipes import Recipe
from ortwgpu.providers.webgpu.tape.timing import PROVIDER, KernelTimer

_BATCH = 64
"""Dispatches after which a batch is submitted, so that the device works while the host encodes the next."""
_UPLOAD_BYTES = 32 * 2**20
"""wgpu keeps a host copy of each upload until the device has taken it, so large ones go in parts."""


@dataclass
class Recording:
    """What a capture collects."""

    commands: list[Command] = field(default_factory=list)
    own_bytes: int = 0
    """Of the frozen values and uniforms that only this recording keeps alive."""


class Stream:
    """One session's work on one device. The caller holds the device's lock."""

    def __init__(self, device: Device, native: NativeDevice, target: Target) -> None:
        self.native, self.target = native, target
        self.programs = ProgramCache(device, native, target)
        self.pool = BufferPool(native, target.options.buffer_cache_mode, target.adapter.limits["maxBufferSize"])
        self.recipes: dict[Hashable, Recipe | None] = {}
        self.trace: Trace | None = None
        self.recording: Recording | None = None
        self.while_waiting: Callable[[], None] | None = None
        """Host work to do once the next download is under way."""
        self._timer = KernelTimer(native, self.pool, target)
        self._pending: list[Command] = []
        self._batch = self._staged_bytes = 0
        self._uniforms: Buffer | None = None
        self._staging: Buffer | None = None
        self._fault_word: Buffer | None = None
        self._faults: dict[tuple[str | None, str], int] = {}
        self._may_have_faulted = False

    def begin_run(self, trace: Trace | None) -> None:
        self.trace, self.recording, self.while_waiting = trace, None, None
        self._pending.clear()
        self._timer.forget()
        self.pool.begin_run()
        if self._may_have_faulted and self._fault_word is not None:  # the last run ended before it looked
            self.native.write(self._fault_word.handle, 0, bytes(4))
            self._may_have_faulted = False

    def end_run(self) -> None:
        if self._pending or self._may_have_faulted or self.while_waiting:
            self.download([])
        if self.trace is not None:
            self._timer.collect(self.trace, self.read)
        self.pool.end_run()

    # Uploads

    def upload(self, array: np.ndarray) -> Tensor:
        tensor = Tensor(Storage(array.size, array.dtype, from_host=True), array.dtype, array.shape)
        if array.size:
            if self.recording is None:
                tensor.storage.buffer = self.pool.lease(tensor.storage, untouched_by_batch=self._batch)
            else:  # a replay will not upload it again
                tensor.storage.buffer = self.pool.create_lasting(tensor.storage.nbytes)
                self.recording.own_bytes += tensor.storage.nbytes
            self.write(tensor.storage.buffer, array)
        return tensor

    def write(self, buffer: Buffer, array: np.ndarray) -> None:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if data.size % 4:
            data = np.concatenate([data, np.zeros(-data.size % 4, np.uint8)])
        for start in range(0, data.size, _UPLOAD_BYTES):
            part = data[start : start + _UPLOAD_BYTES]
            if self._staged_bytes + part.size > _UPLOAD_BYTES:
                self.native.submit(self.native.encode())
                self.native.wait()
                self._staged_bytes = 0
            self.native.write(buffer.handle, start, part)
            self._staged_bytes += part.size

    def buffer_of(self, storage: Storage) -> Buffer:
        buffer = storage.buffer
        if buffer is not None and buffer.device is self.native:
            return buffer
        if storage.load is not None:
            with span(self.trace, "upload", PROVIDER, "weights", nbytes=storage.nbytes):
                buffer = self.pool.create_lasting(storage.nbytes)
                self.write(buffer, storage.load())
        elif buffer is not None:
            raise EPFail("This value was on a device that has been lost. Make it again.")
        else:
            buffer = self.pool.create_lasting(storage.nbytes) if storage.is_lasting else self.pool.lease(storage)
        storage.buffer = buffer
        return buffer

    # Dispatches

    def command_for(self, dispatch: Dispatch, origin: Origin) -> Command:
        checks.check_aliasing(dispatch)
        if dispatch.resolved:
            program, uniforms, grid = dispatch.resolved
            self.programs.count_hit(program, grid)
        else:
            program, uniforms, grid = dispatch.resolved[:] = self._resolve(dispatch, origin)
        ranges, segment = [], self.target.segment_bytes
        for storage in dispatch.storages:
            if storage is not None:
                buffer, size = self.buffer_of(storage), padded(storage.nbytes)
                buffer.last_batch = self._batch
                ranges += [(buffer, start, min(segment, size - start)) for start in range(0, size, segment)]
        if dispatch.fault is not None:
            self._fault_word = self._fault_word or self.pool.create(16)
            ranges.append((self._fault_word, 0, 16))
        details = dispatch.reason, dispatch.choice, dispatch.flops, dispatch.nbytes, dispatch.fault is not None
        return Command(origin, program, ranges, uniforms, grid, *details)

    def _resolve(self, dispatch: Dispatch, origin: Origin) -> tuple[Program, bytes, tuple[int, int, int]]:
        grid = checks.grid_for(dispatch.groups)
        if dispatch.fault is not None:
            dispatch.uniforms["fault"] = (
                ~self._faults.setdefault((origin.node, dispatch.fault), len(self._faults)) % 2**32
            )
        program = self.programs.find(dispatch, grid)
        if program is None:
            with span(self.trace, "compile", PROVIDER, dispatch.name, origin.node):
                program = self.programs.add(dispatch, grid)
        return program, checks.pack_uniforms(program.packer, dispatch), grid

    def record(self, dispatches: Sequence[Dispatch], origin: Origin) -> list[Command]:
        commands = []
        for dispatch in dispatches:
            commands.append(self.command_for(dispatch, origin))
            self._pending.append(commands[-1])
            if self.trace is not None:
                self.trace.dispatches.append(record_of(dispatch, commands[-1]))
        if len(self._pending) >= _BATCH and all(each.program.compilation.done() for each in self._pending[-_BATCH:]):
            self.flush()
        return commands

    def bind(self, commands: Sequence[Command], lasting: bool) -> None:
        """Give the commands their pipelines and bind groups. Unless `lasting`, they are good for one submit."""
        blocks = [each.uniforms.ljust(padded(len(each.uniforms), BINDING_ALIGNMENT), b"\0") for each in commands]
        data = b"".join(blocks)
        uniforms = None if lasting else self._uniforms
        if uniforms is None or uniforms.size < len(data):
            uniforms = self.pool.create(len(data) if lasting else 2 * len(data), "uniform")
            self._uniforms = self._uniforms if lasting else uniforms
        self.native.write(uniforms.handle, 0, data)
        offset = 0
        for command, block in zip(commands, blocks):
            if self.trace is not None and not command.program.compilation.done():
                with span(self.trace, "compile", PROVIDER, command.program.name, command.origin.node):
                    command.program.pipeline(command.origin.node)
            ranges = [(buffer.handle, start, size) for buffer, start, size in command.ranges]
            group = self.native.bind(command.program.group_layout, [*ranges, (uniforms.handle, offset, len(block))])
            command.launch = command.program.pipeline(command.origin.node), group, command.grid
            offset += len(block)
        if self.recording is not None:
            self.recording.own_bytes += len(data)

    def flush(self) -> None:
        if not self._pending:
            return
        with span(self.trace, "encode", PROVIDER, "submit"):
            commands, self._pending = self._pending, []
            self._batch += 1
            self.bind(commands, lasting=self.recording is not None)
            self.launch(commands)
            if self.recording is not None:
                self.recording.commands += commands

    def launch(self, commands: Sequence[Command], encoded: Handle | None = None) -> None:
        """Submit bound commands; `encoded` is their encoding, if it was made ahead."""
        self._may_have_faulted |= self._fault_word is not None and any(each.may_fault for each in commands)
        if self.trace is not None and self.trace.timed:
            self._timer.launch(commands, self.trace)
        else:
            self.native.submit(encoded or self.native.encode([command.launch for command in commands]))

    # Downloads

    def download(self, tensors: Sequence[Tensor]) -> list[np.ndarray]:
        """Also raises for a fault that a shader has reported since the last download."""
        context = KernelContext(self.target)
        tensors = [_copyable(context, tensor) for tensor in tensors]
        self.record(context.dispatches, Origin(None, "download"))
        self.flush()
        wanted = [tensor for tensor in tensors if tensor.size]
        ranges = [(self.buffer_of(t.storage), t.offset * _stored(t).itemsize, t.size, _stored(t)) for t in wanted]
        checks_faults = self._may_have_faulted and self._fault_word is not None
        if self._fault_word is not None and checks_faults:
            ranges.append((self._fault_word, 0, 1, np.dtype(np.uint32)))
        arrays = self.read(ranges)
        if checks_faults and (word := int(arrays[-1][0])):
            node, meaning = list(self._faults)[~word % 2**32]
            raise InvalidArgument(f"In node {node!r}: {meaning}.", node)
        self._may_have_faulted = False
        found = iter(arrays)
        return [
            next(found).astype(t.dtype, copy=False).reshape(t.shape) if t.size else np.empty(t.shape, t.dtype)
            for t in tensors
        ]

    def read(self, ranges: Sequence[tuple[Buffer, int, int, np.dtype]]) -> list[np.ndarray]:
        """The contents of ranges given as buffer, byte offset, count and type, after all submitted work."""
        sizes = [padded(count * dtype.itemsize, 4) for _, _, count, dtype in ranges]
        starts = [0, *itertools.accumulate(padded(size, 16) for size in sizes)]
        total = max(starts[-1], 16)
        # While it is mapped nobody else knows of it, so no failure can leave a mapped buffer to be submitted.
        staging, self._staging = self._staging, None
        if staging is None or staging.size < total:
            staging = self.pool.create(max(total, min(total + total // 4, 2**28)), "staging")
        copies = [
            (buffer.handle, offset, staging.handle, start, size)
            for (buffer, offset, _, _), start, size in zip(ranges, starts, sizes)
        ]
        encoded = self.native.encode(copies=copies)
        with span(self.trace, "wait", PROVIDER, "device"):  # some drivers finish the earlier work first
            self.native.submit(encoded)
        self.native.start_reading(staging.handle, total)
        if self.while_waiting is not None:
            with span(self.trace, "encode", PROVIDER, "the next replay"):
                work, self.while_waiting = self.while_waiting, None
                work()
        with span(self.trace, "wait", PROVIDER, "device"):
            self.native.wait_for_reading()
        self._staged_bytes = 0
        with span(self.trace, "download", PROVIDER, "read back", nbytes=total):
            data = self.native.mapped_bytes(staging.handle, total)
            try:
                arrays = [
                    np.frombuffer(data, dtype, count, start).copy()
                    for (_, _, count, dtype), start in zip(ranges, starts)
                ]
            finally:
                del data  # a traceback must not keep a view of memory that is going away
            self.native.finish_reading(staging.handle)
        self._staging = staging
        return arrays


def _stored(tensor: Tensor) -> np.dtype:
    is_widened = tensor.dtype.kind != "f" and not tensor.storage.is_packed
    return accumulator_dtype(tensor.dtype) if is_widened else tensor.dtype


def _copyable(context: KernelContext, tensor: Tensor) -> Tensor:
    """Buffer copies need one contiguous range that starts on a word."""
    if tensor.is_contiguous and tensor.offset * _stored(tensor).itemsize % 4 == 0:
        return tensor
    packed = context.empty(tensor.shape, tensor.dtype)
    context.copy(tensor, packed, "puts a strided view into row-major order for the host")
    return packed
