"""What ONNX Runtime scripts set up around a session has its effect here too."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import onnxruntime_ep_webgpu
import pytest

import ortwgpu
from ortwgpu.providers import CPU
from tests.fakes import WEBGPU, FakeDevice, assert_same, floats, parse, placed, refused, session

MODEL = "(float[2] x) => (float[2] y) <float[2] w = {1, 2}> { a = Add(x, w) y = Softmax(a) }"
X = {"x": floats(2)}


def test_the_plugin_way_chooses_webgpu_with_its_options():
    ortwgpu.register_execution_provider_library("plugin", onnxruntime_ep_webgpu.get_library_path())
    devices = [each for each in ortwgpu.get_ep_devices() if each.ep_name == onnxruntime_ep_webgpu.get_ep_name()]
    options = ortwgpu.SessionOptions()
    options.add_provider_for_devices(devices, {"forceCpuNodeNames": "y"})
    running = ortwgpu.InferenceSession(parse(MODEL), options)
    assert placed(running) == placed(running.variant()) == {"a": WEBGPU, "y": CPU}
    assert running.adapter.name == devices[0].device.metadata["Description"]
    with pytest.warns(UserWarning, match="Only those given"):
        assert ortwgpu.InferenceSession(parse(MODEL), options, [CPU]).get_providers() == [CPU]
    refused("INVALID_ARGUMENT", "get_ep_devices", options.add_provider_for_devices, [], {})
    with pytest.warns(UserWarning, match="cannot load"):
        ortwgpu.register_execution_provider_library("qnn", "onnxruntime_providers_qnn.dll")


def test_a_device_or_a_policy_can_choose_the_cpu():
    by_device, by_policy = ortwgpu.SessionOptions(), ortwgpu.SessionOptions()
    by_device.add_provider_for_devices(ortwgpu.get_ep_devices()[:1], {})
    by_policy.set_provider_selection_policy(ortwgpu.OrtExecutionProviderDevicePolicy.PREFER_CPU)
    for options in (by_device, by_policy):
        assert ortwgpu.InferenceSession(parse(MODEL), options).get_providers() == [CPU]


def test_the_assignment_record_and_the_path_are_onnx_runtimes(tmp_path):
    onnx.save(parse(MODEL), tmp_path / "m.onnx")

    def record(ort):
        options = ort.SessionOptions()
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        running = ort.InferenceSession(tmp_path / "m.onnx", options, [(CPU, {"device_id": 0})])
        parts = running.get_provider_graph_assignment_info()
        return running._model_path, [(p.ep_name, [(n.name, n.domain, n.op_type) for n in p.get_nodes()]) for p in parts]

    assert record(ortwgpu) == record(onnxruntime)
    parts = session(MODEL, FakeDevice(forced=["y"])).get_provider_graph_assignment_info()
    assert [part.ep_name for part in parts] == ["Fake", CPU]


def test_loose_lists_of_providers_are_taken():
    assert ortwgpu.InferenceSession(parse(MODEL), None, [CPU], []).get_providers() == [CPU]
    with pytest.warns(UserWarning, match="listed twice"):
        assert session(MODEL, CPU, WEBGPU, CPU).get_providers() == [CPU, WEBGPU]
    with pytest.warns(UserWarning, match="ignores 'threads'"):
        session(MODEL, (CPU, {"threads": 2}))
    refused("INVALID_ARGUMENT", "listed twice", session, MODEL, FakeDevice(), FakeDevice())


@pytest.mark.parametrize("provider", [CPU, WEBGPU])
def test_a_seed_repeats_the_series_of_runs(provider, monkeypatch):
    monkeypatch.setattr("ortwgpu.providers.cpu.provider._seed", None)
    model = """() => (float[4] a, float[4] b, float[4] own) {
        a = RandomNormal<shape=[4]>() b = RandomNormal<shape=[4]>() own = RandomNormal<shape=[4], seed=1.0>() }"""

    def series(seed):
        if seed is not None:
            ortwgpu.set_seed(seed)
        running = session(model, provider)
        return np.array([running.run(None, {}) for _ in range(3)])

    assert (series(None) != series(None))[:, :2].all()
    first, again, other = series(3), series(3), series(4)
    assert (first == again).all()
    assert len(np.unique(first)) == first.size
    assert (first != other)[:, :2].all()
    assert (first == other)[:, 2].all()


@pytest.mark.parametrize("size", [2, 1000])
def test_an_added_initializer_replaces_the_weight(size, caplog):
    model = parse(f"(float[{size}] x) => (float[{size}] y) {{ y = Add(x, w) }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats(size), "w"))
    options, x, w = ortwgpu.SessionOptions(), floats(size, seed=1), floats(size, seed=2)
    options.add_initializer("w", ortwgpu.OrtValue.ortvalue_from_numpy(w, "webgpu"))
    options.add_initializer("v", ortwgpu.OrtValue.ortvalue_from_numpy(w))
    running = ortwgpu.InferenceSession(model, options)
    assert_same(running.run(None, {"x": x}) + running.variant([CPU]).run(None, {"x": x}), [x + w] * 2)
    assert "no initializer 'v'" in caplog.text
    options.add_initializer("w", ortwgpu.OrtValue.ortvalue_from_numpy(floats(3)))
    refused("INVALID_ARGUMENT", r"replaced by float\[3\]", ortwgpu.InferenceSession, model, options)


def test_a_verbose_logger_prints_each_message_once():
    script = """import logging, sys, ortwgpu
ortwgpu.set_default_logger_severity(0)
for step in (logging.basicConfig, lambda: ortwgpu.set_default_logger_severity(3), print):
    ortwgpu.InferenceSession(ortwgpu.examples.softmax_chain(), providers=["CPUExecutionProvider"])
    step()"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300).stderr
    assert [line[:6] for line in printed.splitlines() if "'softmax' (Softmax)" in line] == ["[D:ort", "DEBUG:"]
