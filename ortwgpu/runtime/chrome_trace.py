"""Events in the Chrome trace format that ONNX Runtime writes, for Perfetto and chrome://tracing."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ortwgpu.files import write_atomically
from ortwgpu.providers.trace import Event


def session_entry(name: str, start_us: float, duration_us: float) -> dict[str, Any]:
    return _entry("Session", name, start_us, duration_us, os.getpid(), 0, {})


def event_entries(events: Iterable[Event], offset_us: float = 0) -> list[dict[str, Any]]:
    entries = []
    for event in events:
        arguments = {"op_name": event.op_type, "provider": event.provider, "phase": event.phase}
        if event.lane == "device":
            category, name, process, thread = "Api", f"{event.node}&{event.op_type}&{event.kernel}", -1, -1
            arguments["cache_key"] = event.key
        elif event.node is not None and event.phase not in ("compile", "wait"):
            category, name, process, thread = "Node", f"{event.node}_kernel_time", os.getpid(), 0
        else:
            category, name, process, thread = "Session", f"{event.phase}: {event.kernel}", os.getpid(), 0
        start = event.start_us + offset_us
        entries.append(_entry(category, name, start, event.duration_us, process, thread, arguments))
    return entries


def write_trace(path: str | os.PathLike[str], entries: list[dict[str, Any]]) -> Path:
    return write_atomically(path, "[\n" + ",\n".join(map(json.dumps, entries)) + "\n]\n")


def _entry(
    category: str, name: str, start: float, duration: float, process: int, thread: int, arguments: dict[str, str]
) -> dict[str, Any]:
    times = {"dur": round(duration, 3), "ts": round(start, 3)}
    return {"cat": category, "pid": process, "tid": thread, **times, "ph": "X", "name": name, "args": arguments}
