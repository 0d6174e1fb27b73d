"""Finds adapters, and shares one device and its lock among all sessions on each."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ortwgpu.api.records import Adapter
from ortwgpu.devices.jobs import Job
from ortwgpu.devices.protocol import Device
from ortwgpu.support.errors import EPFail, InvalidArgument
from ortwgpu.support.imports import finishing_imports

if TYPE_CHECKING:
    from ortwgpu.devices.browser.link import BrowserLink
    from ortwgpu.devices.native.library import Found, Library

_why_none = (
    "On Debian or Ubuntu, `sudo apt-get install libvulkan1 mesa-vulkan-drivers` gives one, even without a GPU. "
    "On Windows and macOS, update the graphics driver or the system."
)
_NONE_FOR_DAWN = (
    "Dawn finds no adapter. It needs a newer driver than wgpu does, and refuses Mesa 22. "
    'Leave the option device at "auto".'
)
_CHECKED_DAWN = "checked dawn"

_opening = threading.Lock()
_shared: dict[str, SharedDevice] = {}
_owner: int | None = None
"""The process that first touched the driver, or opened a link."""
link: BrowserLink | None = None
"""The open link to a browser."""


class SharedDevice:
    """Hold `lock` while using it. Sessions tell by the identity of `current` that a lost device was replaced."""

    def __init__(self, name: str, adapter: Adapter, open_device: Callable[[], Device]) -> None:
        self.name, self.adapter, self._open_device = name, adapter, open_device
        self.lock = threading.RLock()
        self._opened = Job(open_device)  # the driver starts up while the session still works on the graph

    @property
    def current(self) -> Device:
        if self._opened.exception() is not None or self._opened.result().is_lost:
            self._opened = Job(self._open_device)
        return self._opened.result()


def check_process() -> None:
    if _owner not in (None, os.getpid()):
        raise EPFail(
            "WebGPU cannot be used in a forked process, because the driver's threads stay in the parent. "
            'Start workers with multiprocessing.get_context("spawn") instead.'
        )


def why_no_adapter() -> str:
    return _why_none


def _library(kind: str) -> Library:
    """Their modules are slow to import, so they wait until a device is wanted."""
    global _owner
    check_process()
    with _opening, finishing_imports():
        if kind.endswith("dawn"):
            from ortwgpu.devices.native import dawn_library

            opened: Library = dawn_library.library(kind == _CHECKED_DAWN)
        else:
            from ortwgpu.devices.native import wgpu_library

            opened = wgpu_library.library()
        _owner = os.getpid()
        return opened


def _adapters() -> list[Found]:
    global _why_none
    check_process()
    try:
        return _library("native").adapters()
    except EPFail as error:  # wgpu's library does not load, but the CPU and a browser still work
        _why_none = error.message
        return []


def has_dawn() -> bool:
    """Whether the extra `dawn` is installed."""
    return importlib.util.find_spec("wgpudawn") is not None


def use_link(opened: BrowserLink | None) -> None:
    global _owner, link
    _owner, link = os.getpid(), opened


def native_adapters() -> list[Adapter]:
    """The fastest kind first."""
    return [each.adapter for each in _adapters()]


def dawn_adapters() -> list[Adapter]:
    """Those that the option `device="dawn"` counts."""
    if not (found := _library("dawn").adapters()):
        raise EPFail(_NONE_FOR_DAWN)
    return [each.adapter for each in found]


def list_adapters() -> list[Adapter]:
    """A linked browser's, then the native ones. The option `adapterIndex` counts those that `device` allows."""
    linked = link.adapter if link else None
    return [linked, *native_adapters()] if linked else native_adapters()


def find_device(
    kind: str = "auto", index: int | None = None, low_power: bool = False, checked: bool = False
) -> SharedDevice:
    """`kind` is the WebGPU option `device`. With `checked`, no index of an untrusted shader goes unchecked."""
    check_process()
    offered = [link.adapter] if kind == "auto" and link and link.adapter else []
    if kind == "browser" or (offered and not index):
        if link is None:
            raise EPFail('The option device is "browser", but no link is open. Call ortwgpu.connect_browser() first.')
        return link.shared_device()
    kind = _CHECKED_DAWN if kind == "dawn" and checked else kind
    adapters = _library(kind).adapters() if kind.endswith("dawn") else _adapters()
    if not adapters and not offered:
        raise EPFail(_NONE_FOR_DAWN if kind.endswith("dawn") else f"There is no WebGPU adapter. {why_no_adapter()}")
    if index is None:
        integrated = [position for position, each in enumerate(adapters) if each.kind == "IntegratedGPU"]
        index = integrated[0] if low_power and integrated else 0
    if index >= len(offered) + len(adapters):
        names = [each.name for each in offered] + [each.adapter.name for each in adapters]
        known = ", ".join(f"{position} is {name}" for position, name in enumerate(names))
        raise InvalidArgument(f"There is no adapter with adapterIndex {index}: {known}.")
    index -= len(offered)
    if kind == "auto":
        twin = _index_for_dawn(adapters, index)
        return find_device("native", index) if twin is None else find_device("dawn", twin, checked=checked)
    name, adapter = str(index) if kind == "native" else f"{kind}:{index}", adapters[index].adapter
    open_device = _device_class(kind)
    with _opening:
        if name not in _shared:
            _shared[name] = SharedDevice(name, adapter, functools.partial(open_device, adapter))
        return _shared[name]


def _index_for_dawn(adapters: Sequence[Found], index: int) -> int | None:
    """Where Dawn lists the same hardware GPU, if it is installed and does. A machine may have several of one name."""
    adapter = adapters[index].adapter
    if adapter.is_software or not has_dawn():
        return None

    def namesakes(found: Sequence[Found]) -> list[int]:
        named = [(each.adapter.name, each.adapter.backend) for each in found]
        return [position for position, each in enumerate(named) if each == (adapter.name, adapter.backend)]

    return dict(zip(namesakes(adapters), namesakes(_library("dawn").adapters()))).get(index)


def _device_class(kind: str) -> Callable[[Adapter], Device]:
    with finishing_imports():
        if kind == "plain":
            from ortwgpu.devices.plain import PlainDevice

            return PlainDevice
        from ortwgpu.devices.native.device import NativeDevice

    return functools.partial(NativeDevice, _library(kind))


def warm_up() -> None:
    """Start opening the default device on another thread. If that fails, it fails again where the device is needed."""
    global _owner
    if _owner is None:
        with contextlib.suppress(EPFail), finishing_imports():
            import ortwgpu.devices.native.device  # another thread must not be the first to import what this one needs
            import ortwgpu.devices.native.wgpu_library  # noqa: F401

            _owner = os.getpid()
            Job(find_device)
