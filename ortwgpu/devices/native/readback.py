"""Brings bytes back to the host, through one staging buffer that is kept."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from ortwgpu.devices.jobs import Job
from ortwgpu.devices.native.calls import Gpu
from ortwgpu.devices.native.header import Handle

_PART_BYTES, _MOST_PARTS = 3 * 2**18, 4


class Readback:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._staging: tuple[Handle, int] | None = None

    def read(
        self, ranges: Sequence[tuple[Handle, int, int]], while_waiting: Callable[[], None] = lambda: None
    ) -> list[np.ndarray]:
        """A range is a buffer, an offset and a size."""
        gpu = self._gpu
        starts = [0, *itertools.accumulate(size + -size % 16 for _, _, size in ranges)]
        total = max(starts[-1], 16)
        # While it is mapped nobody else knows of it, so no failure can leave a mapped buffer to be submitted.
        kept, self._staging = self._staging, None
        if kept is None or kept[1] < total:
            room = max(total, min(total + total // 16 * 4, 2**28))
            kept = gpu.create_buffer(room, "staging"), room
        staging, encoder = kept[0], gpu.encoder()
        for (buffer, offset, size), start in zip(ranges, starts):
            gpu.encode_copy(encoder, buffer, offset, staging, start, size)
        gpu.submit(encoder)
        gpu.start_reading(staging, total)
        while_waiting()
        gpu.wait_for_reading()
        data = gpu.mapped_bytes(staging, total)
        try:
            arrays = [_copied(data[start : start + size], staging) for (_, _, size), start in zip(ranges, starts)]
        finally:
            del data  # a traceback must not keep a view of memory that is going away
        gpu.finish_reading(staging)
        self._staging = kept
        return arrays


def _copied(data: np.ndarray, staging: Handle) -> np.ndarray:
    """One core takes several times as long to fill new memory as the device takes to send it, so several share that."""
    count = min(data.size // _PART_BYTES, _MOST_PARTS)
    if count < 2:
        return data.copy()
    result = np.empty_like(data)
    own, *others = zip(np.array_split(result, count), np.array_split(data, count))
    jobs = [Job(functools.partial(_copy_part, *part, staging)) for part in others]
    np.copyto(*own)
    for job in jobs:
        job.result()
    return result


def _copy_part(target: np.ndarray, source: np.ndarray, _staging: Handle) -> None:
    """The buffer comes along so that its memory stays, even if an interrupt has ended the read."""
    np.copyto(target, source)
