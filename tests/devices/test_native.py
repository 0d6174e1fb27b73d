"""The native device. wgpu's C layer is not a stable interface, so the first test fails first when it changes."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest

from ortwgpu.devices.native import header
from ortwgpu.providers.trace import Trace
from tests.oracle import model_of, node, normal, webgpu_session

FEEDS = {"x": normal(2, 4)}


def test_everything_that_we_call_is_declared_and_in_the_library():
    text = "".join(path.read_text(encoding="utf-8") for path in Path(header.__file__).parent.glob("*.py"))
    names = set(re.findall(r"\blib\.(\w+)", text))
    assert len(names) > 30
    assert [name for name in names if not hasattr(header.lib, name)] == []


def chain_of(length):
    """A session whose run is this many dispatches."""
    names = ["x", *(f"v{index}" for index in range(length - 1)), "y"]
    nodes = [node("Softmax", [a], [b], b) for a, b in itertools.pairwise(names)]
    return webgpu_session(model_of(nodes, FEEDS), validationMode="basic")


def kernel_events(session):
    trace = Trace()
    session.run_traced(FEEDS, trace)
    return trace, [event for event in trace.events if event.lane == "device"]


def test_timing_keeps_to_metals_caps_and_resolves_only_finished_work(monkeypatch):
    session = chain_of(1400)
    gpu, calls = session.providers[0].workspace.shared.current.gpu, []
    for name in ("create_queries", "encode_pass", "wait", "encode_resolve"):
        call = getattr(gpu, name)
        monkeypatch.setattr(gpu, name, lambda *a, name=name, call=call: calls.append(name[-4:]) or call(*a))
    assert len(kernel_events(session)[1]) == 1400
    assert calls.count("ries") <= 1
    in_flight = [len(list(run)) for name, run in itertools.groupby(calls) if name == "pass"]
    assert sum(in_flight) == 1400 and max(in_flight) <= 1000
    assert {calls[index - 1] for index, name in enumerate(calls) if name == "olve"} == {"wait"}


@pytest.mark.parametrize("zeroed", [0, 1, 4, 5])
def test_a_timestamp_of_zero_gives_no_time(monkeypatch, zeroed):
    session = chain_of(3)
    gpu = session.providers[0].workspace.shared.current.gpu
    mapped_bytes = gpu.mapped_bytes

    def as_metal_gives_them(staging, size):
        data = mapped_bytes(staging, size).copy()
        if size == 3 * 16:
            data.view(np.uint64)[zeroed] = 0
        return data

    monkeypatch.setattr(gpu, "mapped_bytes", as_metal_gives_them)
    trace, events = kernel_events(session)
    assert (len(events), trace.untimed_dispatches) == (2, 1)
    assert all(0 <= event.start_us <= event.start_us + event.duration_us <= trace.now_us() for event in events)


def test_a_large_result_that_several_threads_copy_arrives_whole():
    x = np.arange(1_000_003, dtype=np.float32)
    session = webgpu_session(model_of([node("Neg", ["x"], ["y"])], {"x": x}))
    first, second = (session.run(None, {"x": each})[0] for each in (x, x + 1))
    np.testing.assert_array_equal([first, second], [-x, -x - 1])
