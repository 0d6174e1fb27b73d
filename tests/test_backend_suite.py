"""ONNX's own node test cases, run through our backend adapter."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner

import ortwgpu
from ortwgpu.backend import Backend
from tests.fakes import options

PROVIDERS = {
    "cpu": ["CPUExecutionProvider"],
    "webgpu": ["WebGpuExecutionProvider", "CPUExecutionProvider"],
}

# Cases that we do not run, as patterns by reason.
NOT_COMPARABLE = {
    "it repeats another case, with the operator's function body written out": "expanded",
    "the expected values are one random draw": "bernoulli|training_dropout(?!_zero_ratio)",
    "ONNX's comparison cannot take a sequence that holds a scalar": "loop16_seq_none",
    "it counts what a last window sees past the padding, which ONNX Runtime and PyTorch do not": (
        "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    ),
}
# Cases that must be refused with NOT_IMPLEMENTED.
REFUSED = {
    "decoding images needs a library that we do not depend on": "image_decoder",
}

# Cases that may use the CPU on the WebGPU leg, besides those with a type that WGSL lacks. The rest have no fallback.
MAY_FALL_BACK = {
    "training": "adagrad|adam|momentum|training",
    "classic machine learning": "ai_onnx_ml|tfidfvectorizer",
    "the size of the result depends on the values": "nonmaxsuppression|nonzero|unique",
    "the host runs the loop": "loop|scan",
    "a sum of integers may overflow": "scatter.*mean_integer",
    "there is no kernel yet": "deform_conv|dequantizepacked|_det_|linear_attention|maxunpool|melweight|roialign",
    "it passes through an optional": "optional",
}
WGSL_TYPES = {"BOOL", "FLOAT", "FLOAT16", *(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64))}


def is_among(case, patterns):
    return any(re.search(pattern, case.name) for pattern in patterns.values())


with warnings.catch_warnings(action="ignore"):  # Some cases overflow on purpose as they compute their answers.
    CASES = [case for case in collect_testcases(None) if not is_among(case, NOT_COMPARABLE)]

each_provider_list = pytest.mark.parametrize("providers", PROVIDERS.values(), ids=PROVIDERS)


def each_case(*, refused):
    cases = [case for case in CASES if is_among(case, REFUSED) == refused]
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name.removeprefix("test_"))


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def must_run_on_webgpu(case):
    types = {value.type.tensor_type.elem_type for value in [*case.model.graph.input, *case.model.graph.output]}
    return set(map(onnx.TensorProto.DataType.Name, types)) <= WGSL_TYPES and not is_among(case, MAY_FALL_BACK)


@pytest.mark.sweep(one_in=5)
@each_provider_list
@each_case(refused=False)
def test_node_case(case, providers):
    if providers == PROVIDERS["webgpu"] and must_run_on_webgpu(case):
        prepared = Backend.prepare(case.model, sess_options=options(cpu_fallback=False), providers=providers[:1])
    else:
        prepared = Backend.prepare(case.model, providers=providers)
    for inputs, expected in case.data_sets:
        got = prepared.run([plain(value) for value in inputs])
        Runner.assert_similar_outputs([plain(value) for value in expected], got, case.rtol, max(case.atol, 1e-5))


@each_provider_list
@each_case(refused=True)
def test_refused_case_names_its_operator(case, providers):
    with pytest.raises(ortwgpu.OrtError, match=case.model.graph.node[0].op_type) as caught:
        Backend.prepare(case.model, providers=providers)
    assert caught.value.code.name == "NOT_IMPLEMENTED"


def test_one_node_runs_without_a_model():
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    (got,) = Backend.run_node(node, [np.float32([1, 5]), np.float32(2)], providers=PROVIDERS["cpu"])
    assert got.tolist() == [1, 2]


def test_a_wrong_number_of_inputs_is_named():
    (case,) = (case for case in CASES if case.name == "test_add")
    with pytest.raises(ortwgpu.OrtError, match="takes 2 inputs"):
        Backend.run_model(case.model, np.zeros(3, np.float32), providers=PROVIDERS["cpu"])
