"""Work that a device does beside the host: starting up, compiling, and its share of a large copy."""

from __future__ import annotations

import functools
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

_WORKERS = ThreadPoolExecutor(min(8, os.cpu_count() or 1), "ortwgpu-device")
SHARED_FROM_BYTES = 3 * 2**19
"""A smaller copy is not worth a second core."""
_MOST_PARTS = min(8, os.cpu_count() or 1)

Result = TypeVar("Result")
Task = Callable[[], None]


class Job(Generic[Result]):
    """Work on another thread. A `Future` would not do: an interrupt can leave its lock taken for good, because
    Python code takes and frees it, and every run asks for results."""

    def __init__(self, work: Callable[[], Result], start: Callable[[Task], object] = _WORKERS.submit) -> None:
        self._outcome: list[Result | BaseException] = []
        self._working = threading.Lock()
        self._working.acquire()
        start(functools.partial(self._do, work))

    def _do(self, work: Callable[[], Result]) -> None:
        try:
            self._outcome.append(work())
        except BaseException as error:
            self._outcome.append(error)
        self._working.release()

    def done(self) -> bool:
        return bool(self._outcome)

    def exception(self) -> BaseException | None:
        outcome = self._wait()
        return outcome if isinstance(outcome, BaseException) else None

    def result(self) -> Result:
        outcome = self._wait()
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def _wait(self) -> Result | BaseException:
        with self._working:
            return self._outcome[0]


@functools.cache
def _copiers() -> queue.SimpleQueue[Task]:
    """Copies have bare threads of their own: in the pool they would wait for shaders, and start 0.1 ms later."""
    tasks = queue.SimpleQueue[Task]()

    def serve() -> None:
        while True:
            tasks.get()()

    for _ in range(_MOST_PARTS - 1):
        threading.Thread(target=serve, name="ortwgpu-copy", daemon=True).start()
    return tasks


def in_parts(nbytes: int, copy: Callable[[slice], object]) -> None:
    """One core takes several times as long to fill new memory as the device takes to move it, so several share that."""
    count = min(2 * nbytes // SHARED_FROM_BYTES, _MOST_PARTS) or 1
    size = -(-nbytes // (count * 256)) * 256
    others = [functools.partial(copy, slice(start, start + size)) for start in range(size, nbytes, size)]
    jobs = [Job(each, _copiers().put) for each in others]
    try:
        copy(slice(0, size))
    finally:
        for job in jobs:
            job.result()
