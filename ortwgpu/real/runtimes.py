"""The runtimes that a `runtime=` argument can name. Each is imported when it is chosen."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ortwgpu.real.web.package import ENTRIES
from ortwgpu.support.errors import InvalidArgument
from ortwgpu.support.imports import finishing_imports

if TYPE_CHECKING:
    from ortwgpu.sessions.base import Session

Opener = Callable[..., "Session"]
"""It takes a model, its `SessionOptions` and its providers."""


def _ortwgpu() -> Opener:
    from ortwgpu.sessions.inference import InferenceSession

    return InferenceSession


def _onnxruntime() -> Opener:
    from ortwgpu.real.native.session import OnnxRuntimeSession

    return OnnxRuntimeSession


def _on_the_web(entry: str) -> Opener:
    from ortwgpu.real.web.session import OnnxRuntimeWebSession

    return functools.partial(OnnxRuntimeWebSession, entry=entry)


RUNTIMES: dict[str, Callable[[], Opener]] = {
    "ortwgpu": _ortwgpu,
    "onnxruntime": _onnxruntime,
    **{entry: functools.partial(_on_the_web, entry) for entry in ENTRIES},
}


def open_session(
    runtime: str,
    model: Any,
    sess_options: Any = None,
    providers: Sequence[Any] | None = None,
    package: str | os.PathLike[str] | None = None,
) -> Session:
    """A session of the runtime with this name. One that is not installed gives the line that installs it."""
    if not isinstance(runtime, str) or runtime not in RUNTIMES:
        known = ", ".join(map(repr, RUNTIMES))
        raise InvalidArgument(f"There is no runtime {runtime!r}. Choose one of {known}.")
    if package is not None and runtime not in ENTRIES:
        raise InvalidArgument(f"`package` is a folder of onnxruntime-web, but the runtime is {runtime!r}.")
    with finishing_imports():
        opener = RUNTIMES[runtime]()
    return opener(model, sess_options, providers, **({} if package is None else {"package": package}))
