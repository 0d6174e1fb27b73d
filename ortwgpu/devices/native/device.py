"""The `Device` that sessions use unless told otherwise. It does what `plain.py` does, but nothing twice."""

from __future__ import annotations

import itertools
import time
import weakref
from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from ortwgpu.api.records import Adapter
from ortwgpu.devices.jobs import SHARED_FROM_BYTES, Job
from ortwgpu.devices.native.calls import Gpu
from ortwgpu.devices.native.library import Handle, Library
from ortwgpu.devices.native.prepared import PreparedOutline
from ortwgpu.devices.native.readback import Readback
from ortwgpu.devices.native.receipts import Receipts
from ortwgpu.devices.native.timer import Timer
from ortwgpu.devices.native.upload import Upload
from ortwgpu.devices.protocol import Range, Timing
from ortwgpu.devices.tape import Outline, Program, Tape
from ortwgpu.support.stored import StoredBytes

_MOST_PIPELINES = 512
_MOST_STAGED_BYTES = 32 * 2**20
"""The queue keeps a host copy of each small upload until the device has taken it."""


class NativeDevice:
    def __init__(self, library: Library, adapter: Adapter) -> None:
        self.gpu = Gpu(library, adapter)
        self._receipts = Receipts(self.gpu)
        self._readback = Readback(self.gpu, self._receipts)
        self._upload = Upload(self.gpu, self._receipts)
        self._timer = Timer(self.gpu, self._receipts, self._readback, "timestamp-query" in adapter.features)
        self._pipelines: OrderedDict[Program, tuple[Job[float], list[Handle]]] = OrderedDict()
        self._buffers: dict[int, tuple[Handle, int]] = {}
        self._numbers = itertools.count()
        self._released: list[int] = []
        self._prepared: dict[int, PreparedOutline] = {}
        self._just_run: set[int] = set()
        self._staged_bytes = 0

    @property
    def is_lost(self) -> bool:
        return self.gpu.is_lost

    def compile(self, program: Program) -> Job[float]:
        return self._compilation(program)[0]

    def _compilation(self, program: Program) -> tuple[Job[float], list[Handle]]:
        """The job, and a list that it leaves the pipeline in. Shaders compile side by side while Python plans on."""
        known = self._pipelines.get(program)
        if known is None or (known[0].done() and known[0].exception()):
            layout, pipeline = self.gpu.layout(program.writable)[1], list[Handle]()

            def timed() -> float:
                began = time.perf_counter()
                pipeline.append(self.gpu.compile(program.source, layout, program.trusted))
                return (time.perf_counter() - began) * 1e3

            known = self._pipelines[program] = Job(timed), pipeline
            if len(self._pipelines) > _MOST_PIPELINES:
                self._pipelines.popitem(last=False)
        self._pipelines.move_to_end(program)
        return known

    def allocate(self, size: int) -> int:
        self._unbind_released()
        number = next(self._numbers)
        self._buffers[number] = self.gpu.create_buffer(size, "storage"), size
        return number

    def release(self, buffer: int) -> None:
        del self._buffers[buffer]
        self._released.append(buffer)

    def _unbind_released(self) -> None:
        """A bind group keeps its buffers alive."""
        if self._released:
            released = {self._released.pop() for _ in range(len(self._released))}
            for prepared in list(self._prepared.values()):
                prepared.unbind(released)

    def write(self, buffer: int, data: np.ndarray | StoredBytes) -> None:
        handle = self._buffers[buffer][0]
        if data.size >= SHARED_FROM_BYTES:
            self._upload.write(handle, data)
            return
        if self._staged_bytes > _MOST_STAGED_BYTES:
            self._readback.read([])
            self._staged_bytes = 0
        self.gpu.write(handle, 0, np.asarray(data))
        self._staged_bytes += data.size

    def run(self, tape: Tape, buffers: Sequence[int]) -> None:
        self._ready_for(tape, buffers).submit()
        self._just_run.add(tape.outline.serial)

    def time(self, tape: Tape, buffers: Sequence[int]) -> Timing:
        return self._timer.run(self._ready_for(tape, buffers).launches())

    def _ready_for(self, tape: Tape, buffers: Sequence[int]) -> PreparedOutline:
        prepared = self._prepared.get(tape.outline.serial) or self._prepare(tape.outline)
        prepared.update(tape, buffers, self._buffers)
        return prepared

    def _prepare(self, outline: Outline) -> PreparedOutline:
        compilations = [self._compilation(program) for program in outline.programs]
        for job, _ in compilations:
            job.result()
        weakref.finalize(outline, self._prepared.pop, outline.serial, None).atexit = False
        prepared = PreparedOutline(self.gpu, self._receipts, outline, [pipeline for _, [pipeline] in compilations])
        self._prepared[outline.serial] = prepared
        return prepared

    def read(self, ranges: Sequence[Range]) -> list[np.ndarray]:
        self._unbind_released()
        arrays = self._readback.read([(self._buffers[each[0]][0], *each[1:]) for each in ranges], self._encode_ahead)
        self._staged_bytes = 0
        return arrays

    def _encode_ahead(self) -> None:
        """The host has nothing else to do while it waits, and the tapes that have just run will likely run again."""
        while self._just_run:
            if prepared := self._prepared.get(self._just_run.pop()):
                prepared.encode_ahead()
