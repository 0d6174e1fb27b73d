"""Each device does the same with a tape, which needs nothing but its own text and the buffers' contents."""

import dataclasses

import numpy as np
import pytest

import ortwgpu
from ortwgpu.devices.protocol import Range
from ortwgpu.devices.sharing import find_device
from ortwgpu.devices.tape import Program, Tape
from tests.oracle import assert_close, check, model_from_text, normal, ort_results, webgpu_session

each_device = pytest.mark.parametrize("kind", ["native", "plain"])
FEEDS = {"x": normal(6, 8)}
MODEL = model_from_text(
    "a = Softmax(x) b = Softmax<axis=0>(a) c = Softmax(b) y = Softmax<axis=0>(c)", FEEDS, dynamic=True
)


def tape_for(feeds):
    session = webgpu_session(MODEL)
    session.run(None, feeds)
    [run] = session.capture.latest
    return run.tape


@pytest.mark.sweep(one_in=2)
@each_device
def test_a_serialized_tape_runs_without_its_session(kind):
    tape, x = Tape.from_json(tape_for(FEEDS).to_json()), normal(6, 8, seed=1)
    shared = find_device(kind)
    with shared.lock:
        device = shared.current
        buffers = [device.allocate(size) for size in tape.sizes]
        device.write(buffers[tape.outline.roles.index("input")], x.reshape(-1).view(np.uint8))
        device.run(tape, buffers)
        [result] = device.read([Range(buffers[tape.outline.roles.index("output")], 0, x.nbytes)])
        for buffer in buffers:
            device.release(buffer)
    assert_close(result.view(np.float32).reshape(6, 8), ort_results(MODEL, {"x": x})[0])


def test_tapes_compare_by_value_and_other_sizes_keep_the_outline():
    tape, longer = tape_for(FEEDS), tape_for({"x": normal(7, 8)})
    assert tape == tape_for(FEEDS) == Tape.from_json(tape.to_json())
    assert tape != longer and tape != dataclasses.replace(tape, grids=((2, 1, 1),) * 4)
    assert tape.outline == longer.outline


def test_scratch_buffers_are_shared_by_tensors_whose_lifetimes_do_not_overlap():
    tape = tape_for(FEEDS)
    assert tape.outline.roles == ("input", "output", "scratch", "scratch")
    assert tape.outline.lifetimes == ((2, 0, 1), (3, 1, 2), (2, 2, 3))
    assert "b2: scratch, 192 bytes, in use at 0-1, 2-3" in repr(tape)
    assert repr(tape).endswith("b2 -> b1")


@each_device
def test_a_complaint_of_the_compiler_comes_back(kind):
    job = find_device(kind).current.compile(Program("broken", "fn main() { nonsense(); }", ()))
    with pytest.raises(ortwgpu.OrtError, match="nonsense"):
        job.result()


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize("example", ["transformer", "conv_net"])
def test_whole_models_run_and_are_profiled_on_the_plain_device(example):
    model, feeds = getattr(ortwgpu.examples, example)()
    session = check(model, feeds, tolerance=1e-4, device="plain")
    assert type(session.providers[0].workspace.device).__name__ == "PlainDevice"
    profile = session.profile(feeds, runs=1, cold=False)
    assert len([event for event in profile.events if event.lane == "device"]) == len(session.kernel_choices)
