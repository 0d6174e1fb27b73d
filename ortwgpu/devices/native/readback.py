"""Brings bytes back to the host, through one staging buffer that is kept."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from ortwgpu.devices.jobs import SHARED_FROM_BYTES, in_parts
from ortwgpu.devices.native.calls import Gpu
from ortwgpu.devices.native.library import Handle
from ortwgpu.devices.native.receipts import COUNTER_BYTES, Receipts


class Readback:
    def __init__(self, gpu: Gpu, receipts: Receipts) -> None:
        self._gpu, self._receipts = gpu, receipts
        self._staging: tuple[Handle, int] | None = None

    def read(
        self, ranges: Sequence[tuple[Handle, int, int]], while_waiting: Callable[[], None] = lambda: None
    ) -> list[np.ndarray]:
        """A range is a buffer, an offset and a size. Reading none only waits for all submitted work."""
        gpu, receipts = self._gpu, self._receipts
        ranges = [(receipts.counter, 0, COUNTER_BYTES), *ranges]
        starts = [0, *itertools.accumulate(size + -size % 16 for _, _, size in ranges)]
        total = starts[-1]
        # While it is mapped nobody else knows of it, so no failure can leave a mapped buffer to be submitted.
        kept, self._staging = self._staging, None
        if kept is None or kept[1] < total:
            room = max(total, min(total + total // 16 * 4, 2**28))
            kept = gpu.create_buffer(room, "staging"), room
        staging, encoder = kept[0], gpu.encoder()
        submit = gpu.submit
        if not receipts.are_due:  # only a new count shows that `staging` does not still hold the last read
            gpu.encode_pass(encoder, [receipts.launch])
            submit = receipts.submit
        for (buffer, offset, size), start in zip(ranges, starts):
            gpu.encode_copy(encoder, buffer, offset, staging, start, size)
        submit(encoder)
        gpu.start_mapping(staging, total)
        while_waiting()
        gpu.wait_for_mapping()
        data = gpu.mapped_bytes(staging, total)
        try:
            arrays = [_copied(data[start : start + size], staging) for (_, _, size), start in zip(ranges, starts)]
        finally:
            del data  # a traceback must not keep a view of memory that is going away
        gpu.unmap(staging)
        self._staging = kept
        receipts.confirm(int.from_bytes(arrays.pop(0)[:4], "little"))
        return arrays


def _copied(data: np.ndarray, staging: Handle) -> np.ndarray:
    if data.size < SHARED_FROM_BYTES:
        return data.copy()
    result = np.empty_like(data)
    # The buffer comes along so that its memory stays, even if an interrupt has ended the read.
    in_parts(data.size, lambda part, _=staging: np.copyto(result[part], data[part]))  # type: ignore[misc]
    return result
