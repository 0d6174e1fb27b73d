"""Times each dispatch, with timestamp queries where the adapter has them.

Metal allows 32 query sets and about 1,300 passes in flight, and gives zeros for timestamps that are resolved before
the work is complete. So there is one query set, and each batch of passes is done before it is resolved.
"""

from __future__ import annotations

import time
from collections.abc import Sequence

import numpy as np

from ortwgpu.devices.native.calls import Gpu, Launch
from ortwgpu.devices.native.library import Handle
from ortwgpu.devices.native.prepared import MOST_COMMANDS
from ortwgpu.devices.native.readback import Readback
from ortwgpu.devices.native.receipts import Receipts
from ortwgpu.devices.protocol import WALL_CLOCK, Timing

TIMESTAMP_CLOCK = "device timestamp queries, one pass a dispatch"


class Timer:
    def __init__(self, gpu: Gpu, receipts: Receipts, readback: Readback, has_timestamps: bool) -> None:
        self._gpu, self._receipts, self._readback, self._has_timestamps = gpu, receipts, readback, has_timestamps
        self._queries: tuple[Handle, Handle] | None = None
        """The query set, and the buffer that it is resolved into."""

    def run(self, batches: Sequence[Sequence[Launch]]) -> Timing:
        """Each batch is one submit."""
        launches = [launch for batch in batches for launch in batch]
        if not self._has_timestamps:
            began = time.perf_counter()
            spans = [self._by_the_wall_clock(launch, began) for launch in launches]
            return Timing(f"{WALL_CLOCK} (the adapter gives no timestamps)", spans)
        ticks = np.concatenate([self._ticks(batch) for batch in batches])
        is_sound = (ticks[:, 0] > 0) & (ticks[:, 1] >= ticks[:, 0])
        if not is_sound.any():
            self._has_timestamps = len(launches) < 4  # too few to tell that none will ever come
            return Timing(TIMESTAMP_CLOCK, [None] * len(launches))
        times = (ticks - ticks[is_sound].min()) * (self._gpu.nanoseconds_per_tick / 1e3)
        pairs = zip(times.tolist(), is_sound)
        return Timing(TIMESTAMP_CLOCK, [(start, stop - start) if sound else None for (start, stop), sound in pairs])

    def _ticks(self, launches: Sequence[Launch]) -> np.ndarray:
        gpu = self._gpu
        if self._queries is None:
            self._queries = gpu.create_queries(2 * MOST_COMMANDS), gpu.create_buffer(16 * MOST_COMMANDS, "timestamps")
        queries, resolved = self._queries
        passes, resolving = gpu.encoder(), gpu.encoder()
        for index, launch in enumerate(launches):
            gpu.encode_pass(passes, [launch], (queries, 2 * index))
        gpu.encode_pass(passes, [self._receipts.launch])
        self._receipts.submit(passes)
        self._readback.read([])
        gpu.encode_resolve(resolving, queries, 2 * len(launches), resolved)
        gpu.submit(resolving)
        return self._readback.read([(resolved, 0, 16 * len(launches))])[0].view(np.uint64).reshape(-1, 2)

    def _by_the_wall_clock(self, launch: Launch, began: float) -> tuple[float, float]:
        encoder = self._gpu.encoder()
        self._gpu.encode_pass(encoder, [launch, self._receipts.launch])
        start = time.perf_counter()
        self._receipts.submit(encoder)
        self._readback.read([])
        return (start - began) * 1e6, (time.perf_counter() - start) * 1e6
