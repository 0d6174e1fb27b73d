"""Work that a device does beside the host: starting up, and compiling."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

_WORKERS = ThreadPoolExecutor(min(8, os.cpu_count() or 1), "ortwgpu-device")

Result = TypeVar("Result")


class Job(Generic[Result]):
    """Work on another thread. A `Future` would not do: an interrupt can leave its lock taken for good, because
    Python code takes and frees it, and every run asks for results."""

    def __init__(self, work: Callable[[], Result]) -> None:
        self._outcome: list[Result | BaseException] = []
        self._working = threading.Lock()
        self._working.acquire()
        _WORKERS.submit(self._do, work)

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
