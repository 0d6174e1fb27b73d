"""All that ortwgpu asks of a device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

from ortwgpu.devices.tape import Program, Tape
from ortwgpu.support.errors import EPFail

if TYPE_CHECKING:
    import numpy as np

    from ortwgpu.devices.jobs import Job
    from ortwgpu.support.stored import StoredBytes

WALL_CLOCK = "host wall clock around one submit a dispatch"


class OutOfDeviceMemory(EPFail):
    pass


class DeviceLost(EPFail):
    pass


class Range(NamedTuple):
    """Offset and size are multiples of four."""

    buffer: int
    offset: int
    size: int


class Timing(NamedTuple):
    clock: str
    """What timed the commands, in words."""
    spans: Sequence[tuple[float, float] | None]
    """Each command's start and duration in microseconds, from the start of the first. None if the clock failed."""
    repeating_us: float = 0.0
    """What it took to repeat the commands, for a clock that is too coarse to time them once."""


class Device(Protocol):
    """Work is done in the order of the calls. Only `time` and `read` need to wait for it.

    A call that raises `OutOfDeviceMemory` has changed nothing, and may be tried again. One thread calls at a time,
    except that `release` may be called from any thread at any moment.
    """

    @property
    def is_lost(self) -> bool: ...

    def compile(self, program: Program) -> Job[float]:
        """Start compiling. The job gives the milliseconds that it took, or raises `EPFail` with the complaint."""

    def allocate(self, size: int) -> int:
        """A new buffer's number, which is never used again."""

    def release(self, buffer: int) -> None: ...

    def write(self, buffer: int, data: np.ndarray | StoredBytes) -> None:
        """Put bytes, a multiple of four of them, at the start of a buffer. The caller may change them afterwards."""

    def run(self, tape: Tape, buffers: Sequence[int]) -> None:
        """`buffers` stand for the tape's, and are at least as large."""

    def time(self, tape: Tape, buffers: Sequence[int]) -> Timing:
        """Like `run`, but it times each command."""

    def read(self, ranges: Sequence[Range]) -> list[np.ndarray]:
        """Wait for all work so far, and give these bytes as arrays that are the caller's own."""


class Trip(NamedTuple):
    """Where the time of a `read` went. The two ends' clocks differ, so only the sum of both ways is known."""

    network_us: float
    far_end_us: float


@runtime_checkable
class RemoteDevice(Device, Protocol):
    """What a device at the far end of a slow line offers besides."""

    latest_trip: Trip | None
    """That of the latest `read`, unless it had nothing to wait for."""

    def time_later(self, tape: Tape, buffers: Sequence[int]) -> Callable[[], Timing]:
        """Like `time`, without a round trip of its own. Call what it gives after the next `read`."""

    def write_weight(self, buffer: int, data: np.ndarray) -> None:
        """Like `write`, for a new buffer that never changes afterwards. Equal weights cross only once."""

    def uploading(self, nbytes: int) -> AbstractContextManager[None]:
        """Shows the progress of that many bytes of weights."""
