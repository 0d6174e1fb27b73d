"""The `Device` protocol as commands for a page. Only `read` waits for it, so a run is one round trip."""

from __future__ import annotations

import contextlib
import itertools
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence

import numpy as np

from ortwgpu.devices.browser.memory import PageMemory
from ortwgpu.devices.browser.page import Answer, BrowserPage
from ortwgpu.devices.jobs import Job
from ortwgpu.devices.protocol import Range, Timing, Trip
from ortwgpu.devices.tape import Outline, Program, Tape, with_subgroups_enabled
from ortwgpu.support.errors import EPFail
from ortwgpu.support.stored import StoredBytes

_MOST_PIPELINES = 1024
_REPEATED = "dispatches were repeated, up to {repeats:.0f} times, and averaged; the run's time leaves the repeats out"
_CLOCKS = (
    "the browser's timestamp queries, one pass a dispatch",
    "the browser's timestamp queries; it rounds them to {step_us:.0f} µs, so " + _REPEATED,
    "the page's wall clock; the browser gives no timestamps, so " + _REPEATED,
)
"""In the order of `script/timer.js`."""


def _timing_in(data: bytearray) -> Timing:
    numbers = np.frombuffer(data, "<f8")
    (clock, step_us, repeats, repeating_ms), spans = numbers[:4].tolist(), numbers[4:].reshape(-1, 2).tolist()
    if not np.isfinite(numbers).all() or clock not in range(len(_CLOCKS)) or repeating_ms < 0:
        raise EPFail("The browser's page sent times that make no sense. Reload it, and run this again.")
    sound = [(start, duration) if min(start, duration) >= 0 else None for start, duration in spans]
    return Timing(_CLOCKS[int(clock)].format(step_us=step_us, repeats=repeats), sound, repeating_ms * 1e3)


class _Compilation(Job[float]):
    """The page does the work, so it needs no thread."""

    def __init__(self, page: BrowserPage, answer: Answer) -> None:
        self._page, self.answer = page, answer

    def done(self) -> bool:
        return self.answer.is_done

    def _wait(self) -> float | BaseException:
        if not self.answer.is_done:
            self._page.wait(self.answer)
        return self.answer.error or self.answer.page_ms


class BrowserDevice:
    """Implements `RemoteDevice`. The page cannot say at once that it is out of memory, so that loses the device."""

    def __init__(self, page: BrowserPage) -> None:
        self.page = page
        self._memory = PageMemory(page)
        self._pipelines: OrderedDict[Program, _Compilation] = OrderedDict()
        self._words: dict[int, np.ndarray | None] = {}
        """For each outline that the page has: the buffers, grids and uniforms of its latest run."""
        self._has_work = False
        self.latest_trip: Trip | None = None

    @property
    def is_lost(self) -> bool:
        return self.page.why_gone is not None

    def compile(self, program: Program) -> _Compilation:
        known = self._pipelines.get(program)
        if known is None:
            source = (
                with_subgroups_enabled(program.source) if "subgroups" in self.page.adapter.features else program.source
            )
            answer = self.page.ask("compile", source, program.writable)
            known = self._pipelines[program] = _Compilation(self.page, answer)
        self._pipelines.move_to_end(program)
        return known

    def allocate(self, size: int) -> int:
        return self._memory.allocate(size)

    def release(self, buffer: int) -> None:
        self._memory.release(buffer)

    def write(self, buffer: int, data: np.ndarray | StoredBytes) -> None:
        self._memory.write(buffer, np.asarray(data))

    def write_weight(self, buffer: int, data: np.ndarray) -> None:
        self._memory.write_weight(buffer, data)

    def uploading(self, nbytes: int) -> contextlib.AbstractContextManager[None]:
        return self._memory.uploading(nbytes)

    def run(self, tape: Tape, buffers: Sequence[int]) -> None:
        self._update(tape, buffers)
        self._has_work = True
        self.page.tell("run", tape.outline.serial)

    def time(self, tape: Tape, buffers: Sequence[int]) -> Timing:
        timing = self.time_later(tape, buffers)
        self.read([])
        return timing()

    def time_later(self, tape: Tape, buffers: Sequence[int]) -> Callable[[], Timing]:
        self._update(tape, buffers)
        self._has_work = True
        answer = self.page.ask("time", tape.outline.serial, size=8 * (4 + 2 * len(tape.grids)))
        return lambda: _timing_in(self.page.result(answer))

    def _update(self, tape: Tape, buffers: Sequence[int]) -> None:
        """Send the words that differ from the outline's last run: few, even when sizes have changed."""
        serial = tape.outline.serial
        numbers = [*map(self._memory.place_of, buffers), *itertools.chain.from_iterable(tape.grids)]
        words = np.concatenate([np.array(numbers, np.uint32), np.frombuffer(tape.uniforms, np.uint32)])
        if serial not in self._words:
            self._introduce(tape.outline, words.size)
        before, self._words[serial] = self._words[serial], None  # after an interrupt, all are sent
        changed = np.arange(words.size) if before is None else np.flatnonzero(words != before)
        if changed.size:
            self.page.tell("update", serial, payload=np.stack([changed, words[changed]], 1).astype("<u4").tobytes())
        self._words[serial] = words

    def _introduce(self, outline: Outline, word_count: int) -> None:
        pipelines = [self.compile(program).answer.number for program in outline.programs]
        fields = pipelines, outline.commands, outline.roles, outline.segment_bytes, word_count
        self.page.tell("outline", outline.serial, *fields)
        weakref.finalize(outline, self._forget, outline.serial).atexit = False
        self._words[outline.serial] = np.zeros(word_count, np.uint32)
        while len(self._pipelines) > _MOST_PIPELINES:
            self.page.tell("forgetPipeline", self._pipelines.popitem(last=False)[1].answer.number)

    def _forget(self, serial: int) -> None:
        self._words.pop(serial, None)
        self.page.tell("forgetOutline", serial)

    def read(self, ranges: Sequence[Range]) -> list[np.ndarray]:
        self.latest_trip = None
        if not ranges and not self._has_work:
            return []
        places = [(self._memory.place_of(buffer), offset, size) for buffer, offset, size in ranges]
        starts = [0, *itertools.accumulate(each.size for each in ranges)]
        began = time.perf_counter()
        answer = self.page.ask("read", places, size=starts[-1])
        data = np.frombuffer(self.page.result(answer), np.uint8)
        elapsed_us = (time.perf_counter() - began) * 1e6
        far_end_us = min(answer.page_ms * 1e3, elapsed_us)  # the page's clock is rounded
        self._has_work, self.latest_trip = False, Trip(elapsed_us - far_end_us, far_end_us)
        return [data] if len(ranges) == 1 else [data[start:stop].copy() for start, stop in itertools.pairwise(starts)]
