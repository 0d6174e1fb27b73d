"""One session's buffers. How long each lives depends on its role on a tape.

| role                    | lives                                       | then                                    |
|-------------------------|---------------------------------------------|-----------------------------------------|
| scratch                 | for the commands that the tape lists for it | serves the next tensor, or the next tape |
| input, output or frozen | as long as somebody holds its storage       | goes back to the pool                   |
| weight                  | as long as the session                      | is released                             |

Buffers are reused whole. One arena would not do: wgpu rejects a buffer that a dispatch both reads and writes, even
in disjoint ranges.
"""

from __future__ import annotations

import heapq
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ortwgpu.devices.protocol import Device, OutOfDeviceMemory
from ortwgpu.providers.webgpu.kernel.tensor import Storage
from ortwgpu.providers.webgpu.planning.checks import BrokenRule

_SMALL = 64 * 1024
_MOST_IDLE_BYTES = 4 * 2**20
"""Of pooled buffers that the last two runs have not used."""

Result = TypeVar("Result")


def padded(nbytes: int, multiple: int = 32) -> int:
    """By default, room for a whole last vec4 of the widest type."""
    return -(-nbytes // multiple) * multiple


def _rounded(nbytes: int) -> int:
    """Eight sizes to each doubling, and one for small buffers, so that growing shapes mostly find theirs ready."""
    return 1 << max((nbytes - 1).bit_length(), 8) if nbytes <= _SMALL else padded(nbytes, 1 << nbytes.bit_length() - 4)


class Buffer:
    __slots__ = ("__weakref__", "device", "last_run", "number", "size")

    def __init__(self, device: Device, number: int, size: int) -> None:
        self.device, self.number, self.size, self.last_run = device, number, size, 0

    def __del__(self) -> None:
        if hasattr(self, "number"):  # unless an interrupt came first
            self.device.release(self.number)


class Buffers:
    def __init__(self, device: Device, mode: str, largest: int) -> None:
        """`mode` is storageBufferCacheMode: "bucket" rounds sizes up, "simple" does not, "lazyRelease" keeps nothing
        after a run, and "disabled" nothing after a tape."""
        self._device, self._mode, self._largest = device, mode, largest // 32 * 32
        self._scratch: list[Buffer] = []
        self._free: dict[int, list[tuple[int, Buffer]]] = {}
        """By size. The oldest is taken first, so that equal runs use the same buffers, and with them bind groups."""
        self._lent: dict[weakref.ref[Storage], Buffer] = {}
        # A builtin as the callback: Python code there could swallow an interrupt.
        self._returned: deque[weakref.ref[Storage]] = deque()
        self._all: weakref.WeakSet[Buffer] = weakref.WeakSet()
        self._run = 0

    @property
    def allocated_bytes(self) -> int:
        return sum(buffer.size for buffer in list(self._all))

    @property
    def lent_bytes(self) -> int:
        return sum([buffer.size for buffer in self._lent.values()])

    def create(self, nbytes: int, wish: int = 0) -> Buffer:
        if nbytes > self._largest:
            message = f"A tensor of {nbytes:,} bytes is larger than maxBufferSize, which is {self._largest:,}."
            raise BrokenRule(message, rule="limits")
        size = max(padded(nbytes), min(wish, self._largest))
        buffer = Buffer(self._device, self.making_room(self._device.allocate, size), size)
        self._all.add(buffer)
        return buffer

    def making_room(self, call: Callable[..., Result], *arguments: Any) -> Result:
        """If the device runs out of memory in this call, free what is spare and try once more."""
        try:
            return call(*arguments)
        except OutOfDeviceMemory:
            self.drop_spares()
        try:
            self._device.read([])  # memory comes back only when the work that used it is done
            return call(*arguments)
        except OutOfDeviceMemory as error:
            raise OutOfDeviceMemory(f"The device is out of memory. Use smaller inputs. {error.message}") from error

    def scratch(self, sizes: Sequence[int]) -> list[Buffer]:
        """Tapes run one after another, so all share these. Each asks for its largest first."""
        buffers = self._scratch[: len(sizes)]
        for position, size in enumerate(sizes):
            if position == len(buffers):
                buffers.append(self.create(size, self._size_for(size)))
            elif buffers[position].size < size:  # shapes that have grown will grow again
                ahead = 4 * size if size <= 4 * _SMALL and self._mode == "bucket" else size
                buffers[position] = self.create(size, self._size_for(ahead))
        if self._mode != "disabled":
            self._scratch[: len(sizes)] = buffers
        return buffers

    def lend(self, storage: Storage) -> Buffer:
        """A buffer for as long as the storage lives."""
        if self._returned:
            self._take_back()
        size = self._size_for(storage.nbytes)
        free = self._free.get(size)
        buffer = heapq.heappop(free)[1] if free else self.create(storage.nbytes, size)
        self._lent[weakref.ref(storage, self._returned.append)] = buffer
        return buffer

    def _size_for(self, nbytes: int) -> int:
        return _rounded(nbytes) if self._mode == "bucket" else padded(nbytes)

    def _take_back(self) -> None:
        while self._returned:
            buffer = self._lent.pop(self._returned.pop(), None)
            if buffer is not None and self._mode != "disabled":
                buffer.last_run = self._run
                heapq.heappush(self._free.setdefault(buffer.size, []), (buffer.number, buffer))

    def drop_spares(self) -> None:
        self._take_back()
        self._scratch, self._free = [], {}

    def end_run(self) -> None:
        if self._mode in ("disabled", "lazyRelease"):
            self.drop_spares()
        self._take_back()
        self._run += 1
        latest_first = sorted(filter(None, self._free.values()), key=lambda free: -free[-1][1].last_run)
        idle = [(free, each) for free in latest_first for each in free if each[1].last_run < self._run - 2]
        room = _MOST_IDLE_BYTES
        for free, each in idle:
            room -= each[1].size
            if room < 0:
                free.remove(each)
                heapq.heapify(free)
