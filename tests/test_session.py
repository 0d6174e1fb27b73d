"""`import ortwgpu as ort` runs an ordinary ONNX Runtime script."""

import json
import os
import queue
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import ortwgpu
from ortwgpu.providers import CPU
from tests.fakes import WEBGPU, FakeDevice, assert_same, checked, floats, options, parse, placed, refused, session

MODEL = """(float[batch,2] x, float[2] w = {1, 2}) => (float[batch,2] y, int64[2] size) {
    a = Add(x, w) y = Relu(a) size = Shape(y) }"""
X = {"x": floats(3, 2)}


def ordinary_script(ort, path):
    """All that it learns on the way, as plain values."""
    settings = ort.SessionOptions()
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    settings.intra_op_num_threads, settings.log_severity_level = 2, 3
    settings.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    running = ort.InferenceSession(path, sess_options=settings, providers=[CPU], provider_options=[{}])
    running.disable_fallback()
    running.enable_fallback()
    meta = running.get_modelmeta()
    yield meta.producer_name, meta.graph_name, meta.version, meta.custom_metadata_map
    yield running.get_providers(), running.get_provider_options(), running.get_session_options().intra_op_num_threads
    for arguments in (running.get_inputs(), running.get_outputs(), running.get_overridable_initializers()):
        yield [(each.name, each.type, each.shape) for each in arguments]
    yield [each.tolist() for each in running.run(None, X)]
    yield [each.tolist() for each in running.run(output_names=["size", "y"], input_feed=X | {"w": floats(2)})]
    yield [each.tolist() for each in running.run([], X, ort.RunOptions())]

    value = ort.OrtValue.ortvalue_from_numpy(X["x"].copy())
    yield value.shape(), value.data_type(), value.element_type(), value.device_name(), value.tensor_size_in_bytes()
    yield value.is_tensor(), value.is_tensor_sequence(), value.is_sparse_tensor(), value.has_value()
    yield np.from_dlpack(value).tolist()
    yield running.run_with_ort_values(["y"], {"x": value})[0].numpy().tolist()

    binding, target = running.io_binding(), ort.OrtValue.ortvalue_from_shape_and_type([3, 2], np.float32)
    binding.bind_input("x", value.device_name(), 0, np.float32, value.shape(), value.data_ptr())
    binding.bind_output("y", "cpu", 0, np.float32, target.shape(), target.data_ptr())
    binding.bind_output("size")
    value.update_inplace(floats(3, 2, seed=1))
    running.run_with_iobinding(binding)
    binding.synchronize_outputs()
    yield target.numpy().tolist(), [each.tolist() for each in binding.copy_outputs_to_cpu()]

    answers = queue.Queue()
    running.run_async(["y"], X, lambda results, tag, error: answers.put((results[0].tolist(), tag, error)), "tag")
    yield answers.get(timeout=60)
    with pytest.raises(ValueError, match="missing"):
        running.run(None, {})


def test_an_ordinary_script_learns_the_same_from_both_runtimes(tmp_path):
    model = parse(MODEL)
    model.producer_name, model.model_version = "teacher", 7
    onnx.helper.set_model_props(model, {"lesson": "one"})
    onnx.save(model, path := str(tmp_path / "model.onnx"))
    assert list(ordinary_script(ortwgpu, path)) == list(ordinary_script(onnxruntime, path))


def test_a_failed_asynchronous_run_reports_to_its_callback():
    answers = queue.Queue()
    session(MODEL).run_async(None, {}, lambda *answer: answers.put(answer), 7)
    results, tag, error = answers.get(timeout=60)
    assert (results, tag) == ([], 7)
    assert "missing" in error


def test_the_default_providers_are_webgpu_then_the_cpu():
    running = ortwgpu.InferenceSession(parse(MODEL))
    assert running.get_providers() == ortwgpu.get_available_providers() == [WEBGPU, CPU]
    assert running.adapter.name
    assert session(MODEL).adapter is None


def test_set_providers_partitions_again_and_a_failure_changes_nothing():
    running = session(MODEL)
    expected = running.run(None, X)
    running.set_providers([FakeDevice(forced=["y"])])
    refused("INVALID_ARGUMENT", "no such node", running.set_providers, [FakeDevice("Other", forced=["z"])])
    assert (placed(running)["a"], placed(running)["y"]) == ("Fake", CPU)
    assert_same(running.run(None, X), expected)


def test_options_that_change_later_do_not_reach_the_session():
    settings = options()
    running = ortwgpu.InferenceSession(parse(MODEL), settings, [FakeDevice(operators=[])])
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    running.set_providers([FakeDevice(operators=[])])
    assert set(placed(running).values()) == {CPU}


@pytest.mark.parametrize(("by", "key"), [("name", "batch"), ("denotation", "DATA_BATCH")])
def test_a_free_dimension_can_be_fixed(by, key):
    model, settings = parse(MODEL), options()
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    getattr(settings, f"add_free_dimension_override_by_{by}")(key, 3)
    running = ortwgpu.InferenceSession(model, settings, [CPU])
    assert running.get_inputs()[0].shape == running.get_outputs()[0].shape == [3, 2]
    assert "size" not in placed(running)  # it is a constant now
    assert running.run(["size"], X)[0].tolist() == [3, 2]
    refused("INVALID_ARGUMENT", "wrong shape", running.run, None, {"x": floats(4, 2)})


def test_a_size_of_minus_one_means_any():
    model = parse(MODEL)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    assert session(model).run(["size"], X)[0].tolist() == [3, 2]


@pytest.mark.parametrize("provider", [CPU, WEBGPU])
def test_results_are_the_callers_own(provider):
    model = """(float[2,2] x) => (float[2,2] t, float[2] w, float[2,2] e) <float[2] w = {1, 2}> {
        t = Transpose(x) size = Shape(x) e = Expand(w, size) }"""
    feeds = {"x": floats(2, 2)}
    running = checked(model, feeds, provider)
    expected = [result.copy() for result in running.run(None, feeds)]
    for _ in range(3):
        for result in running.run(None, feeds):
            result[...] = 0
        assert_same(running.run(None, feeds), expected)


def test_strings_sequences_and_optionals_pass_through():
    model = """(string[2] text, seq(float[]) list, optional(float[1]) maybe)
        => (string[4] y, seq(float[]) z, bool has) {
        y = Concat<axis=0>(text, text) z = SequenceErase(list) has = OptionalHasElement(maybe) }"""
    feeds = {"text": np.array(["a", "ü"], object), "list": [floats(2), floats(3)]}
    checked(model, [feeds, feeds | {"maybe": floats(1)}], WEBGPU)


def test_profiling_writes_one_chrome_trace(tmp_path):
    running = session(MODEL, enable_profiling=True, profile_file_prefix=str(tmp_path / "profile"))
    running.run(None, X)
    running.run(None, X)
    names = [entry["name"] for entry in json.loads(Path(running.end_profiling()).read_text())]
    assert (names.count("model_run"), names.count("a_kernel_time")) == (2, 2)
    assert running.end_profiling() == ""


WITHOUT_AN_ADAPTER = """
import sys, warnings, ortwgpu
model, feeds = ortwgpu.examples.mlp()
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for providers in (None, ["WebGpuExecutionProvider", "CPUExecutionProvider"]):
        session = ortwgpu.InferenceSession(model, providers=providers)
        print(session.get_providers(), session.adapter, session.run(None, feeds)[0].shape)
print([str(warning.message) for warning in caught], ortwgpu.get_available_providers())
try:
    ortwgpu.InferenceSession(model, providers=["WebGpuExecutionProvider"])
except ortwgpu.OrtError as error:
    print(error)
print(sorted({"matplotlib", "ipywidgets", "IPython", "pygraphviz", "onnxruntime"} & sys.modules.keys()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Vulkan's drivers can be hidden")
def test_without_an_adapter_the_default_runs_on_the_cpu_and_warns_once():
    hidden = os.environ | dict.fromkeys(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"], "/nowhere.json")
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_AN_ADAPTER], env=hidden, text=True, timeout=120)
    first, second, warned, alone, imported = printed.splitlines()
    assert first == second == f"['{CPU}'] None (8, 10)"
    assert warned.count("mesa-vulkan-drivers") == 1
    assert warned.endswith(f"] ['{CPU}']")
    assert alone.startswith("EP_FAIL")
    assert "mesa-vulkan-drivers" in alone
    assert imported == "[]"
