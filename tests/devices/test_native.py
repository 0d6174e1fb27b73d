"""The native device. wgpu's C layer is not a stable interface, so the first test fails first when it changes."""

import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ortwgpu
from ortwgpu.devices.native import header, prepared, wgpu_library
from ortwgpu.devices.native.receipts import COUNTER_BYTES
from ortwgpu.providers.trace import Trace
from tests.oracle import model_of, node, normal, webgpu_session

FEEDS = {"x": normal(2, 4)}


def test_everything_that_we_call_is_declared_and_in_the_library():
    files = [path for path in Path(header.__file__).parent.glob("*.py") if "dawn" not in path.name]
    text = "".join(path.read_text(encoding="utf-8") for path in files)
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
    gpu, called = session.providers[0].workspace.shared.current.gpu, []
    for name in ("create_queries", "encode_pass", "wait_for_mapping", "encode_resolve"):
        call = getattr(gpu, name)
        monkeypatch.setattr(gpu, name, lambda *a, name=name, call=call: called.append(name[-4:]) or call(*a))
    assert len(kernel_events(session)[1]) == 1400
    assert called.count("ries") <= 1
    in_flight = [len(list(run)) for name, run in itertools.groupby(called) if name == "pass"]
    assert sum(in_flight) >= 1400 and max(in_flight) <= 1000
    assert {called[index - 1] for index, name in enumerate(called) if name == "olve"} == {"ping"}


@pytest.mark.parametrize("zeroed", [0, 1, 4, 5])
def test_a_timestamp_of_zero_gives_no_time(monkeypatch, zeroed):
    session = chain_of(3)
    gpu = session.providers[0].workspace.shared.current.gpu
    mapped_bytes = gpu.mapped_bytes

    def as_metal_gives_them(staging, size):
        data = mapped_bytes(staging, size).copy()
        if size == COUNTER_BYTES + 3 * 16:
            data[COUNTER_BYTES:].view(np.uint64)[zeroed] = 0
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


class Library:
    """wgpu's, with some functions replaced."""

    def __init__(self, **replaced):
        vars(self).update(replaced)

    def __getattr__(self, name):
        return getattr(header.lib, name)


@pytest.mark.parametrize("dropped", range(3))
def test_a_submit_that_the_system_ends_gives_an_error_and_no_stale_result(monkeypatch, dropped):
    session, submits = chain_of(60), itertools.count()
    [right] = session.run(None, FEEDS)
    session.run(None, {"x": -FEEDS["x"]})

    def submit(queue, count, commands):  # the tape takes two, and the read a third
        header.lib.wgpuQueueSubmit(queue, count * (next(submits) != dropped), commands)

    monkeypatch.setattr(wgpu_library.library(), "lib", Library(wgpuQueueSubmit=submit))
    with pytest.raises(ortwgpu.OrtError, match="unfinished"):
        session.run(None, FEEDS)
    np.testing.assert_array_equal(session.run(None, FEEDS)[0], right)


def test_no_wait_blocks(monkeypatch):
    def poll(device, blocks, index):
        assert not blocks
        return header.lib.wgpuDevicePoll(device, blocks, index)

    monkeypatch.setattr(wgpu_library.library(), "lib", Library(wgpuDevicePoll=poll))
    x = np.ones(2**24, np.float32)
    assert webgpu_session(model_of([node("Neg", ["x"], ["y"])], {"x": x})).run(None, {"x": x})[0].sum() == -(2**24)
    assert len(kernel_events(chain_of(3))[1]) == 3


def test_heavy_dispatches_go_in_submits_of_their_own(monkeypatch):
    nodes = [node("MatMul", [a, "x"], [b]) for a, b in itertools.pairwise(["x", "a", "b", "c", "y"])]
    session = webgpu_session(model_of(nodes, {"x": normal(8, 8)}, dynamic=True))
    submits = []
    library = Library(wgpuQueueSubmit=lambda *given: submits.append(header.lib.wgpuQueueSubmit(*given)))
    monkeypatch.setattr(wgpu_library.library(), "lib", library)
    monkeypatch.setattr(prepared, "MOST_EFFORT", 3 * 256**3)
    for size, count in (32, 1), (256, 4):
        submits.clear()
        assert (session.run(None, {"x": np.eye(size, dtype=np.float32)})[0] == np.eye(size)).all()
        assert len(submits) == count + 1


def test_a_library_that_does_not_load_is_named_and_the_cpu_still_works(tmp_path):
    (broken := tmp_path / "wgpu.so").write_text("not a library")
    code = "import ortwgpu; print(ortwgpu.InferenceSession(ortwgpu.examples.mlp().model).get_providers())"
    environment = os.environ | {"WGPU_LIB_PATH": str(broken)}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert done.stdout == "['CPUExecutionProvider']\n"
    assert "library does not load" in done.stderr and "force-reinstall wgpu" in done.stderr
