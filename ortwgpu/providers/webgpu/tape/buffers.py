"""Device memory of one session: pooled buffers for what lives during a run, and own buffers for what lasts.

Buffers are reused whole. One arena would not do: wgpu rejects a buffer that a dispatch both reads and writes, even
in disjoint ranges. Between runs every pooled buffer is free, so all tapes can share them.
"""

from __future__ import annotations

import bisect
import itertools
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from ortwgpu.driver.native import Handle, NativeDevice, OutOfDeviceMemory
from ortwgpu.errors import EPFail
from ortwgpu.providers.webgpu.kernel.tensor import Storage

_SLACK = 64 * 1024
"""Waste that is not worth another buffer."""
_size = attrgetter("size")


def padded(nbytes: int, multiple: int = 32) -> int:
    """By default, room for a whole last vec4 of the widest type."""
    return -(-nbytes // multiple) * multiple


def _rounded(nbytes: int) -> int:
    """Eight sizes to each doubling, so that slowly growing shapes mostly find their buffers ready."""
    return padded(nbytes, max(256, 1 << max(nbytes.bit_length() - 4, 0)))


@dataclass(eq=False)
class Buffer:
    handle: Handle
    size: int
    device: NativeDevice
    serial: int = field(default_factory=itertools.count().__next__)
    last_batch: int = -1
    last_run: int = -1
    is_retired: bool = False
    """The pool has let it go, so tapes that use it should go too."""


class BufferPool:
    def __init__(self, native: NativeDevice, mode: str, largest: int) -> None:
        """`mode` is storageBufferCacheMode: "bucket" reuses any buffer that fits well, "simple" only equal sizes,
        "lazyRelease" keeps nothing after a run, and "disabled" never reuses."""
        self._native, self._mode, self._largest = native, mode, largest
        self._all: list[Buffer] = []
        self._free: list[Buffer] = []
        self._leases: dict[weakref.ref[Storage], tuple[Buffer, int]] = {}
        # A builtin as the callback: Python code there could swallow an interrupt.
        self._ended: deque[weakref.ref[Storage]] = deque()
        self._lasting: weakref.WeakSet[Buffer] = weakref.WeakSet()
        self.run = self.live_bytes = self.peak_live_bytes = self.pooled_bytes = self.peak_pooled_bytes = 0
        self._uploaded_bytes = self._most_uploaded_bytes = 0
        self.on_pressure: Callable[[], Any] = lambda: None
        """Asked to let go of what it can when an allocation fails."""
        self.on_retire: Callable[[], Any] = lambda: None

    @property
    def lasting_bytes(self) -> int:
        return sum(buffer.size for buffer in self._lasting)

    def create(self, size: int, usage: str = "storage") -> Buffer:
        if size > self._largest:
            raise EPFail(f"A tensor of {size:,} bytes is larger than maxBufferSize, which is {self._largest:,}.")
        try:
            return Buffer(self._native.create_buffer(size, usage), size, self._native)
        except OutOfDeviceMemory:
            self._reclaim()
            self._retire(list(self._free))
            self.on_pressure()
            self._native.wait()  # memory comes back only when the work that used it is done
        try:
            return Buffer(self._native.create_buffer(size, usage), size, self._native)
        except OutOfDeviceMemory as error:
            raise OutOfDeviceMemory(
                f"The device is out of memory: {size:,} more bytes are needed. Use smaller inputs."
            ) from error

    def create_lasting(self, nbytes: int) -> Buffer:
        buffer = self.create(padded(nbytes))
        self._lasting.add(buffer)
        return buffer

    def lease(self, storage: Storage, untouched_by_batch: int | None = None) -> Buffer:
        """A buffer for as long as the storage lives. An upload takes effect before the batch that is being
        recorded, so it needs a buffer which that batch has not used."""
        self._reclaim()
        needed = padded(storage.nbytes)
        self.live_bytes += needed
        self.peak_live_bytes = max(self.peak_live_bytes, self.live_bytes)
        if untouched_by_batch is not None:
            self._uploaded_bytes += storage.nbytes
        for position in range(bisect.bisect_left(self._free, needed, key=_size), len(self._free)):
            if self._fits(self._free[position], needed) and self._free[position].last_batch != untouched_by_batch:
                buffer = self._free.pop(position)
                break
        else:
            buffer = self._grow(needed)
        buffer.last_run = self.run
        self._leases[weakref.ref(storage, self._ended.append)] = buffer, needed
        return buffer

    def _fits(self, buffer: Buffer, needed: int) -> bool:
        if self._mode == "simple":
            return buffer.size == needed
        if buffer.last_run != self.run and self._uploaded_bytes > self._most_uploaded_bytes:
            # The largest run so far will outgrow the large buffers. A small tensor must not keep one from going.
            return buffer.size <= _rounded(needed)
        return buffer.size <= 4 * needed + _SLACK

    def hold(self, buffers: list[Buffer]) -> None:
        """A replay uses these for the rest of the run."""
        for buffer in buffers:
            buffer.last_run = self.run
        held = set(buffers)
        self._free = [buffer for buffer in self._free if buffer not in held]

    def _grow(self, needed: int) -> Buffer:
        size = needed if self._mode == "simple" else _rounded(needed)
        self._trim(size)
        buffer = self.create(max(needed, min(size, self._largest)))
        self._all.append(buffer)
        self.pooled_bytes += buffer.size
        self.peak_pooled_bytes = max(self.peak_pooled_bytes, self.pooled_bytes)
        return buffer

    def _reclaim(self) -> None:
        while self._ended:
            if lease := self._leases.pop(self._ended.pop(), None):
                self.live_bytes -= lease[1]
                if self._mode == "disabled":
                    self._forget(lease[0])
                else:
                    bisect.insort(self._free, lease[0], key=_size)

    def _trim(self, room: int) -> None:
        """Keep the pool within twice the largest live set, by dropping what earlier runs left unused."""
        excess = self.pooled_bytes + room - 2 * self.peak_live_bytes - _SLACK
        stale = []
        for buffer in sorted(self._free, key=attrgetter("last_run")) if excess > 0 else ():
            if excess > 0 and buffer.last_run != self.run:
                stale.append(buffer)
                excess -= buffer.size
        self._retire(stale)

    def _retire(self, buffers: list[Buffer]) -> None:
        for buffer in buffers:
            buffer.is_retired = True
            self._free.remove(buffer)
            self._forget(buffer)
        if buffers:
            self.on_retire()

    def _forget(self, buffer: Buffer) -> None:
        self._all.remove(buffer)
        self.pooled_bytes -= buffer.size

    def begin_run(self) -> None:
        """Whatever an earlier run still held, even one that was interrupted, is free again."""
        self.run += 1
        if self._leases or len(self._free) != len(self._all):
            self._leases.clear()
            self._free = sorted(self._all, key=_size)
        self._ended.clear()
        self._most_uploaded_bytes = max(self._most_uploaded_bytes, self._uploaded_bytes)
        self.live_bytes = self._uploaded_bytes = 0

    def end_run(self) -> None:
        if self._mode in ("disabled", "lazyRelease"):
            self._all, self._free, self._leases, self.pooled_bytes = [], [], {}, 0
