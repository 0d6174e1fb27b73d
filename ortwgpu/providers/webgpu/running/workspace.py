"""One session's share of a device: it gives a tape its buffers, runs it, and reads results and faults back."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ortwgpu.devices.protocol import Device, Range, RemoteDevice, Timing
from ortwgpu.devices.sharing import SharedDevice, check_process
from ortwgpu.providers.base import RunAgain
from ortwgpu.providers.stretch import Step, Stretch, raise_for
from ortwgpu.providers.trace import Trace, span
from ortwgpu.providers.webgpu.kernel.constants import Constant, Derived, Large, leaves, stored_bytes
from ortwgpu.providers.webgpu.kernel.context import CANNOT_APPEND, Target
from ortwgpu.providers.webgpu.kernel.dispatch import Dispatch
from ortwgpu.providers.webgpu.kernel.tensor import Storage, Tensor
from ortwgpu.providers.webgpu.planning.descriptions import Overwritable, TensorFacts
from ortwgpu.providers.webgpu.planning.joining import FAULT_BYTES, INPUT, OUTPUT, WEIGHT, JoinedPlans, PlannedTape
from ortwgpu.providers.webgpu.planning.plans import NodePlan, plan_of
from ortwgpu.providers.webgpu.planning.programs import ProgramCache
from ortwgpu.providers.webgpu.running import reports
from ortwgpu.providers.webgpu.running.buffers import Buffer, Buffers
from ortwgpu.support.errors import EPFail, InvalidArgument


class Workspace:
    device: Device
    remote: RemoteDevice | None
    buffers: Buffers

    def __init__(self, shared: SharedDevice, target: Target) -> None:
        self.shared, self.target = shared, target
        self.programs = ProgramCache(target)
        self.latest = reports.LatestTapes()
        self.generation = 0
        """Changes when what was planned so far no longer holds."""
        self.may_append = True
        self.trace: Trace | None = None
        self._derived: weakref.WeakValueDictionary[Constant, Storage] = weakref.WeakValueDictionary()
        self._from_weights: list[Storage] = []
        self._ready: weakref.WeakKeyDictionary[JoinedPlans, list[int]] = weakref.WeakKeyDictionary()
        self._faults: dict[tuple[ir.Node | None, str], int] = {}
        self._fault_word: Buffer | None = None
        self._timed_in_browser: list[tuple[PlannedTape, Callable[[], Timing]]] = []
        self._written_caches: list[Storage] = []
        self._is_running = self._is_busy = self._may_have_faulted = False

    @contextlib.contextmanager
    def running(self, trace: Trace | None) -> Iterator[None]:
        """One lock covers a run from upload to readback."""
        check_process()
        with self.shared.lock:
            if self._is_running:
                yield
                return
            if (device := self.shared.current) is not getattr(self, "device", None):
                self._move_to(device)
            try:
                self._is_running, self._is_busy, self.trace = True, False, trace
                self.latest.begin_run()
                if self._may_have_faulted:  # the last run ended before it looked, or because it did
                    self._fault_word, self._may_have_faulted = None, False
                yield
                if self._is_busy:
                    self.read([])
                if self.latest.has_run:
                    self.buffers.end_run()
            finally:
                self._is_running, self.trace, self._timed_in_browser = False, None, []
                while self._written_caches:  # after a failed run too, since the caller still holds them
                    self._written_caches.pop().is_new = False

    def _move_to(self, device: Device) -> None:
        """At first, and after a device was lost. Constants are uploaded again as they are needed."""
        options, limits = self.target.options, self.target.adapter.limits
        self.buffers = Buffers(device, options.buffer_cache_mode, limits["maxBufferSize"])
        self._fault_word, self._may_have_faulted = None, False
        self._ready.clear()
        self.programs.move_to(device)
        self.remote = device if isinstance(device, RemoteDevice) else None
        self.device = device

    def span(self, phase: str, what: str, **details: Any) -> contextlib.AbstractContextManager[None]:
        return span(self.trace, phase, reports.PROVIDER, what, **details)

    @contextlib.contextmanager
    def unobserved(self, own_trace: Trace | None = None) -> Iterator[None]:
        """For tapes that are no part of the model's run."""
        outer = self.trace, self._timed_in_browser
        self.trace, self._timed_in_browser = own_trace, []
        yield
        self.trace, self._timed_in_browser = outer

    # From plans to a tape

    def join(self, stretch: Stretch, plans: Sequence[NodePlan]) -> JoinedPlans:
        return JoinedPlans(stretch, plans, self._weight_for, self._fault_for, self.target.segment_bytes)

    def _weight_for(self, constant: Constant, nbytes: int, is_packed: bool) -> Storage:
        storage = self._derived.get(constant)
        if storage is None:
            storage = self._derived[constant] = Storage(nbytes, is_packed, constant)
            if any(type(leaf) is Large for leaf in leaves(constant)):
                self._from_weights.append(storage)  # too costly to work out again when its tape has gone
        return storage

    def _fault_for(self, node: ir.Node | None, meaning: str) -> int:
        """Shaders keep the highest number, which is then that of the earliest node."""
        return ~self._faults.setdefault((node, meaning), len(self._faults)) % 2**32

    def tape_of(self, dispatches: Sequence[Dispatch], outputs: Sequence[Any], node: ir.Node | None) -> PlannedTape:
        """For dispatches that were planned on real tensors, so that the tape takes no inputs."""
        slots = range(2, 2 + len(outputs))
        plans = [plan_of([], dispatches, outputs, self.programs, {})]
        joined = self.join(Stretch([Step(node, tuple, [], slots)], [], slots, {}), plans)
        return joined.fill(plans, [], plans[0].outputs)

    # Running a tape

    def run(self, planned: PlannedTape, inputs: Sequence[Any]) -> list[Any]:
        joined, plans = planned.joined, planned.plans
        storages: dict[Any, Storage] = {}
        for tensor in joined.changing:
            if tensor.role == INPUT:
                storages[tensor] = inputs[tensor.source].storage
            elif tensor.role == OUTPUT:
                storages[tensor] = Storage(tensor.made_by(plans).nbytes)
            else:
                storages[tensor] = tensor.source if tensor.role == WEIGHT else tensor.made_by(plans)
        with self.span("encode", "tape"):
            for tensor, room in planned.caches:
                cache = storages[tensor]
                self._written_caches.append(cache)
                cache.room, cache.is_new = room, True
            if planned.tape.grids:
                self._launch(planned, [storages[tensor] for tensor in joined.inputs + joined.outputs + joined.frozen])
            return [
                _result(storages[tensor], description.tensor, inputs[tensor.source] if tensor.role == INPUT else None)
                if tensor and description and description.tensor
                else description and description.content
                for tensor, description in zip(joined.results, planned.outputs)
            ]

    def _launch(self, planned: PlannedTape, storages: list[Storage]) -> None:
        joined, tape, trace = planned.joined, planned.tape, self.trace
        if trace is not None:
            trace.dispatches += reports.dispatch_records(planned)
        reports.log_starts(planned)
        numbers = [self.buffer_of(storage).number for storage in storages]
        numbers += self._ready.get(joined) or self._make_ready(joined)
        if joined.may_fault:
            self._fault_word = self._fault_word or self.buffers.create(FAULT_BYTES)  # a new buffer holds zeros
            self._may_have_faulted = True
            numbers.append(self._fault_word.number)
        scratch = self.buffers.scratch(tape.sizes[len(numbers) :])
        numbers += [buffer.number for buffer in scratch]
        self.latest.add(planned, self.buffers.lent_bytes)
        self._is_busy = True
        if trace is not None and trace.timed and self.remote:
            self._timed_in_browser.append((planned, self.remote.time_later(tape, numbers)))
        elif trace is not None and trace.timed:
            with self.span("wait", "device"):
                reports.add_kernel_events(trace, planned, trace.now_us(), self.device.time(tape, numbers))
        else:
            self.buffers.making_room(self.device.run, tape, numbers)

    def _make_ready(self, joined: JoinedPlans) -> list[int]:
        """Upload the weights, while the shaders compile. Return their buffers."""
        nbytes = sum(tensor.source.nbytes for tensor in joined.weights if tensor.source.constant is not None)
        with self.remote.uploading(nbytes) if self.remote else contextlib.nullcontext():
            numbers = [self.buffer_of(tensor.source).number for tensor in joined.weights]
        if joined not in self._ready:
            for program, node in zip(joined.programs, joined.origins):
                with contextlib.nullcontext() if program.is_compiled else self.span("compile", program.name):
                    program.wait(node.name if node else None)
            self._ready[joined] = numbers
        return numbers

    # Buffers

    def buffer_of(self, storage: Storage) -> Buffer:
        buffer, constant = storage.buffer, storage.constant
        if buffer is not None and buffer.device is self.device:
            return buffer
        if constant is not None:
            is_weight = type(constant) is Derived or getattr(constant, "is_weight", False)
            with self.span("upload", "weights", nbytes=storage.nbytes):
                buffer = self.buffers.create(storage.nbytes) if is_weight else self.buffers.lend(storage)
                stored = stored_bytes(constant)
                if stored and stored.size % 4 == 0 and not self.remote:
                    self.device.write(buffer.number, stored)
                else:
                    self.write(buffer, constant.elements(), is_weight)
        elif buffer is not None:
            raise EPFail("This value was on a device that has been lost. Make it again.")
        else:
            buffer = self.buffers.lend(storage)
        storage.buffer = buffer
        return buffer

    def write(self, buffer: Buffer, array: np.ndarray, is_weight: bool = False) -> None:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if data.size % 4:
            data = np.concatenate([data, np.zeros(-data.size % 4, np.uint8)])
        (self.remote.write_weight if self.remote and is_weight else self.device.write)(buffer.number, data)

    def read(self, ranges: Sequence[Range]) -> list[np.ndarray]:
        """Also raises for a fault that a shader has reported since the last read."""
        fault_word = self._fault_word if self._may_have_faulted else None
        if self.trace is not None and self._is_busy and not self.remote:
            with self.span("wait", "device"):
                self.device.read([])
        with self.span("download", "read back", nbytes=sum([each.size for each in ranges])):
            wanted = [*ranges, Range(fault_word.number, 0, 4)] if fault_word else ranges
            arrays = self.buffers.making_room(self.device.read, wanted)
            if self.trace is not None and self.remote and (trip := self.remote.latest_trip):
                timed, self._timed_in_browser = self._timed_in_browser, []
                reports.add_trip_events(self.trace, trip, [(planned, timing()) for planned, timing in timed])
        self._is_busy = False
        if fault_word and (code := int(arrays.pop().view(np.uint32)[0])):
            node, meaning = list(self._faults)[~code % 2**32]
            if meaning == CANNOT_APPEND:
                self.may_append, self.generation = False, self.generation + 1
                raise_for(node, RunAgain(f"{meaning}."))
            raise_for(node, InvalidArgument(f"{meaning}."))
        self._may_have_faulted = False
        return arrays


def _result(storage: Storage, facts: TensorFacts, given: Tensor | None) -> Tensor:
    """A cache that was written in place comes back as the caller's own tensor, which spares the next run some work."""
    if type(given) is Overwritable and facts[:4] == (given.dtype, given.shape, given.strides, given.offset):
        return given.original
    return Tensor(storage, *facts[:4])
