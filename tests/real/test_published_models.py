"""On published models, the views agree with what ONNX Runtime logs when a script of its own loads the same file."""

import os
import re
import subprocess
import sys
from collections import Counter

import pytest
from huggingface_hub import hf_hub_download

import ortwgpu
from ortwgpu.real.log.kernels import gaps

CPU = "CPUExecutionProvider"
SCRIPT = """
import sys, onnxruntime as ort, onnxruntime_ep_webgpu as plugin
ort.register_execution_provider_library("webgpu", plugin.get_library_path())
options = ort.SessionOptions()
options.log_severity_level = 0
devices = [each for each in ort.get_ep_devices() if each.ep_name == plugin.get_ep_name()]
options.add_provider_for_devices(devices[:1], {})
ort.InferenceSession(sys.argv[1], options, enable_fallback=False)
"""


def assert_counts_match_its_own_log(path, real):
    driver = {"VK_DRIVER_FILES": real.adapter.driver} if real.adapter.driver else {}
    environment = os.environ | driver | {"ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}
    log = subprocess.run([sys.executable, "-c", SCRIPT, path], env=environment, capture_output=True, check=True).stderr
    logged = {name.decode(): int(n) for name, n in re.findall(rb"placed on \[(\w+)\]\. Number of nodes: (\d+)", log)}
    assert Counter(row.provider for row in [*real.assignments, *real.copies]) == real.node_counts == logged
    assert len(real.copies) == log.count(b"] Add Memcpy") > 0


def test_quantized_minilm():
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    with ortwgpu.OnnxRuntimeSession(path) as real:
        assert_counts_match_its_own_log(path, real)
    assert [row.op_type for row in real.costs()[:2]] == ["DynamicQuantizeLinear", "MatMulInteger"]
    warned = [node for nodes in gaps(ortwgpu.InferenceSession(path).summary).values() for node in nodes]
    assert len(warned) >= 60
    assert {real.why(node).provider for node in warned} == {CPU}


def test_most_of_pipers_cpu_nodes_are_harmless():
    path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    with ortwgpu.OnnxRuntimeSession(path) as real:
        assert_counts_match_its_own_log(path, real)
    causes = Counter(row.cause for row in real.assignments if row.provider == CPU)
    assert causes["shape arithmetic"] / causes.total() == pytest.approx(0.88, abs=0.05)
    assert not causes["unknown"]
    warned = {node for nodes in gaps(ortwgpu.InferenceSession(path).summary).values() for node in nodes}
    assert {node for row in real.costs() for node in row.nodes} <= warned
    assert "shape arithmetic" not in {row.cause for row in real.assignments if row.node in warned}
    assert {copy for row in real.costs() for copy in row.copies} == {copy.node for copy in real.copies}


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize(("entry", "counts"), [("onnxruntime-web/webgpu", (67, 87)), ("onnxruntime-web", (70, 88))])
def test_quantized_minilm_on_the_web(entry, counts):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    with ortwgpu.OnnxRuntimeWebSession(path, entry=entry) as web:
        assert (web.node_counts[CPU], len(web.copies)) == counts


@pytest.mark.exhaustive
def test_quantized_minilm_is_wrong_under_the_plain_import_until_it_is_repaired():
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    fixed = ortwgpu.repair(path, runtime="onnxruntime-web", allow="all")
    assert "DequantizeLinear" in fixed.before.fault
    assert (fixed.after.fault, fixed.after.uploads + fixed.after.downloads <= 10) == ("", True)
