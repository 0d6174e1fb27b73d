"""Times each dispatch on the device, with timestamp queries where the adapter has them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ortwgpu.driver.native import Handle, NativeDevice
from ortwgpu.providers.trace import Event, Trace
from ortwgpu.providers.webgpu.kernel.context import Target
from ortwgpu.providers.webgpu.tape.buffers import Buffer, BufferPool
from ortwgpu.providers.webgpu.tape.commands import Command

PROVIDER = "WebGpuExecutionProvider"
TIMESTAMP_CLOCK = "device timestamp queries, one pass a dispatch"
WALL_CLOCK = "host wall clock around one submit a dispatch (the adapter gives no timestamps)"
_MOST_QUERIES = 4096


class KernelTimer:
    def __init__(self, native: NativeDevice, pool: BufferPool, target: Target) -> None:
        self._native, self._pool = native, pool
        self._has_timestamps = "timestamp-query" in target.adapter.features
        self._batches: list[tuple[Sequence[Command], Buffer, float, Handle]] = []

    def forget(self) -> None:
        self._batches.clear()

    def launch(self, commands: Sequence[Command], trace: Trace) -> None:
        trace.clock = TIMESTAMP_CLOCK if self._has_timestamps else WALL_CLOCK
        if not self._has_timestamps:
            for command in commands:
                self._launch_alone(command, trace)
            return
        for start in range(0, len(commands), _MOST_QUERIES // 2):
            batch = commands[start : start + _MOST_QUERIES // 2]
            ticks = self._pool.create(16 * len(batch), "timestamps")
            encoded = self._native.encode([command.launch for command in batch], timestamps=ticks.handle)
            self._batches.append((batch, ticks, trace.now_us(), encoded))
            with trace.span("wait", PROVIDER, "device"):  # some drivers finish the earlier work first
                self._native.submit(encoded)

    def _launch_alone(self, command: Command, trace: Trace) -> None:
        encoded = self._native.encode([command.launch])
        with trace.span("wait", PROVIDER, "device"):
            start = trace.now_us()
            self._native.submit(encoded)
            self._native.wait()
            trace.events.append(_event(command, start, trace.now_us() - start))

    def collect(self, trace: Trace, read: Callable[[Any], list[np.ndarray]]) -> None:
        """Add the device's events. Its clock is not the host's, so a batch is drawn from its submit onward."""
        if not self._batches:
            return
        all_ticks = read([(ticks, 0, 2 * len(batch), np.dtype(np.uint64)) for batch, ticks, _, _ in self._batches])
        busy_until = 0.0
        for (batch, _, submitted, _), ticks in zip(self._batches, all_ticks):
            if not ticks.any():  # some Metal drivers
                self._has_timestamps = False
                trace.clock = "none: the adapter's timestamps are all zero, so later runs use the host's clock"
                continue
            times = (ticks - ticks[0]).astype(np.int64) * self._native.nanoseconds_per_tick / 1e3 + max(
                submitted, busy_until
            )
            for command, (start, stop) in zip(batch, times.reshape(-1, 2).tolist()):
                trace.events.append(_event(command, start, max(stop - start, 0.0)))
            busy_until = float(times.max())
        self.forget()


def _event(command: Command, start: float, duration: float) -> Event:
    origin, program = command.origin, command.program
    return Event(
        origin.node,
        PROVIDER,
        program.name,
        duration,
        start,
        "kernel",
        "device",
        origin.op_type,
        command.flops,
        command.nbytes,
        program.key,
    )
