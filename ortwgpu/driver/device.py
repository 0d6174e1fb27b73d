"""Finds adapters, and shares one device, its lock and its compiled pipelines among all sessions on each."""

from __future__ import annotations

import importlib
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Generic, TypeVar

from ortwgpu.errors import EPFail, InvalidArgument
from ortwgpu.records import Adapter

if TYPE_CHECKING:
    from ortwgpu.driver.native import Handle, NativeDevice

NO_ADAPTER_HELP = (
    "On Debian or Ubuntu, `sudo apt-get install libvulkan1 mesa-vulkan-drivers` gives one, even without a GPU. "
    "On Windows and macOS, update the graphics driver or the system."
)
_MOST_PIPELINES = 512
_ORDER = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")

_opening = threading.Lock()
_devices: dict[int, Device] = {}
_owner: int | None = None
"""The process that first touched the driver."""


def check_process() -> None:
    if _owner not in (None, os.getpid()):
        raise EPFail(
            "WebGPU cannot be used in a forked process, because the driver's threads stay in the parent. "
            'Start workers with multiprocessing.get_context("spawn") instead.'
        )


def _adapters() -> list[tuple[Adapter, str, Handle]]:
    global _owner
    check_process()
    with _opening:
        from ortwgpu.driver import native  # not before a device is wanted

        _owner = os.getpid()
        return sorted(native.find_adapters(), key=lambda found: _ORDER.index(found[1]))


def list_adapters() -> list[Adapter]:
    """The fastest kind first. The option `adapterIndex` counts in this list."""
    return [adapter for adapter, _, _ in _adapters()]


def find_device(index: int | None, low_power: bool) -> Device:
    adapters = _adapters()
    if not adapters:
        raise EPFail(f"There is no WebGPU adapter. {NO_ADAPTER_HELP}")
    if index is None:
        integrated = [position for position, (_, kind, _) in enumerate(adapters) if kind == "IntegratedGPU"]
        index = integrated[0] if low_power and integrated else 0
    if index >= len(adapters):
        known = ", ".join(f"{position} is {adapter.name}" for position, (adapter, _, _) in enumerate(adapters))
        raise InvalidArgument(f"There is no adapter with adapterIndex {index}: {known}.")
    with _opening:
        if index not in _devices:
            _devices[index] = Device(index, adapters[index][0], adapters[index][2])
        return _devices[index]


def warm_up() -> None:
    """Start opening the default device on another thread. If that fails, it fails again where the device is needed."""
    global _owner
    if _owner is None:
        importlib.import_module("ortwgpu.driver.native")
        _owner = os.getpid()
        Job(ThreadPoolExecutor(1, "ortwgpu-driver"), lambda: find_device(None, low_power=False))


Result = TypeVar("Result")


class Job(Generic[Result]):
    """Work on another thread. A `Future` would not do: an interrupt can leave its lock taken for good, because
    Python code takes and frees it, and every run asks for results."""

    def __init__(self, workers: ThreadPoolExecutor, work: Callable[[], Result]) -> None:
        self._outcome: list[Result | BaseException] = []
        self._working = threading.Lock()
        self._working.acquire()
        workers.submit(self._do, work)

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


class Device:
    """Hold `lock` while using it. Sessions tell by the identity of `native` that a lost device was replaced."""

    def __init__(self, index: int, adapter: Adapter, handle: Handle) -> None:
        self.index, self.adapter, self._handle = index, adapter, handle
        self.lock = threading.RLock()
        self._workers = ThreadPoolExecutor(min(8, os.cpu_count() or 1), "ortwgpu-driver")
        self._open()

    def _open(self) -> None:
        from ortwgpu.driver.native import NativeDevice

        self._pipelines: OrderedDict[tuple[str, bool], Job[tuple[Handle, float]]] = OrderedDict()
        # The driver starts up while the session still works on the graph.
        self._native = Job(self._workers, lambda: NativeDevice(self.adapter, self._handle))

    @property
    def native(self) -> NativeDevice:
        if self._native.exception() is not None or self._native.result().is_lost:
            self._open()
        return self._native.result()

    def compile(self, native: NativeDevice, source: str, layout: Handle, trusted: bool) -> Job[tuple[Handle, float]]:
        """The pipeline and its compile time in ms. Shaders compile side by side while later nodes are encoded."""

        def timed() -> tuple[Handle, float]:
            began = time.perf_counter()
            return native.compile(source, layout, trusted), (time.perf_counter() - began) * 1e3

        known = self._pipelines.get((source, trusted))
        if known is None or (known.done() and known.exception()):
            self._pipelines[source, trusted] = Job(self._workers, timed)
            if len(self._pipelines) > _MOST_PIPELINES:
                self._pipelines.popitem(last=False)
        self._pipelines.move_to_end((source, trusted))
        return self._pipelines[source, trusted]
