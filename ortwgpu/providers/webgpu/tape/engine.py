"""One session's state on a device, and the rules that keep a failed run from harming the next."""

from __future__ import annotations

import contextlib
import functools
from collections import OrderedDict
from collections.abc import Iterator, Sequence

from ortwgpu.driver.device import Device, check_process
from ortwgpu.providers.trace import Trace
from ortwgpu.providers.webgpu.kernel.context import Target
from ortwgpu.providers.webgpu.kernel.dispatch import Dispatch
from ortwgpu.providers.webgpu.tape.capture import Tape
from ortwgpu.providers.webgpu.tape.commands import Command, Origin
from ortwgpu.providers.webgpu.tape.stream import Stream
from ortwgpu.records import KernelChoice, Shader


class Engine:
    def __init__(self, device: Device, target: Target) -> None:
        self.device, self.target = device, target
        self.tapes: OrderedDict[int, Tape] = OrderedDict()
        self.replayed: Sequence[Command] = ()
        """The latest run's commands, if it was a replay."""
        self._choices: dict[str | None, list[KernelChoice]] = {}
        self._stream: Stream | None = None
        self._is_running = False

    @property
    def stream(self) -> Stream:
        assert self._stream is not None and self._is_running, "the device is used only inside `running`"
        return self._stream

    @contextlib.contextmanager
    def running(self, trace: Trace | None) -> Iterator[None]:
        """One lock covers a run from upload to unmap. Whatever a failed run leaves is dropped when the next begins."""
        check_process()
        with self.device.lock:
            if self._is_running:
                yield
                return
            native = self.device.native
            if self._stream is None or self._stream.native is not native:
                self.tapes.clear()
                self._stream = Stream(self.device, native, self.target)
                self._stream.pool.on_pressure = self.tapes.clear
                self._stream.pool.on_retire = functools.partial(_drop_broken, self.tapes)
            try:
                self._is_running = True
                self._stream.begin_run(trace)
                yield
                self._stream.end_run()
            finally:
                self._is_running = False
                self._stream.trace = None

    def record(self, dispatches: Sequence[Dispatch], origin: Origin) -> None:
        self.replayed = ()
        self._choices[origin.node] = [command.choice_row() for command in self.stream.record(dispatches, origin)]

    def kernel_choices(self) -> tuple[KernelChoice, ...]:
        if self.replayed:
            return tuple(command.choice_row() for command in self.replayed if command.origin.node)
        return tuple(row for rows in list(self._choices.values()) for row in rows)

    def shaders(self) -> tuple[Shader, ...]:
        return self._stream.programs.rows() if self._stream else ()

    def memory(self) -> dict[str, int]:
        """Device bytes: lasting (weights, frozen and bound values), pooled, and the peaks of pooled and live."""
        names = "lasting_bytes", "pooled_bytes", "peak_pooled_bytes", "peak_live_bytes"
        return {name: getattr(self._stream.pool, name) if self._stream else 0 for name in names}


def _drop_broken(tapes: OrderedDict[int, Tape]) -> None:
    for graph_id in [graph_id for graph_id, tape in tapes.items() if not tape.is_whole]:
        del tapes[graph_id]
