"""Inferred sizes are folded into the graph, so each must be the size that the kernel gives.

Every one of ONNX's node cases gets a Shape after each output, which simplifying replaces by what inference says.
"""

import os
import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import ortwgpu
from tests.fakes import WEBGPU, checked, floats, oracle, parse, session

CASES_EACH = int(os.environ.get("ORTWGPU_TEST_SEEDS", "30")) // 15
"""Of each operator. Raise it for a longer search."""


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def cases_by_operator():
    """One case for each set of attributes and shapes."""
    found = defaultdict(dict)
    with warnings.catch_warnings(action="ignore"):  # Some cases overflow on purpose as they compute their answers.
        cases = collect_testcases(None)
    for case in cases:
        inputs = [as_array(value) for value in case.data_sets[0][0]]
        if len(case.model.graph.node) == 1 and all(isinstance(x, np.ndarray | np.generic) for x in inputs):
            node = case.model.graph.node[0]
            key = str(node.attribute), *(x.shape for x in inputs)
            found[node.op_type].setdefault(key, (case.model, [np.asarray(x) for x in inputs]))
    return {op_type: list(distinct.values()) for op_type, distinct in found.items()}


CASES = cases_by_operator()
DECLARATIONS = {
    "fixed": lambda name, shape: shape,
    "named by size": lambda name, shape: [f"size{size}" for size in shape],
    "all different": lambda name, shape: [f"{name}{axis}" for axis in range(len(shape))],
}


def with_shapes_asked(original, inputs, declare, constants):
    """The model, with outputs that are each tensor and then its shape, and its feeds."""
    model = onnx.ModelProto.FromString(original.SerializeToString())
    graph, feeds = model.graph, {}
    names = [value.name for value in graph.input]
    results = [value.name for value in graph.output if value.type.HasField("tensor_type")]
    del graph.input[:], graph.output[:]
    for name, x in zip(names, inputs):
        if constants and feeds and x.size <= 16:
            graph.initializer.append(numpy_helper.from_array(x, name))
        else:
            kind, feeds[name] = helper.np_dtype_to_tensor_dtype(x.dtype), x
            graph.input.append(helper.make_tensor_value_info(name, kind, declare(name, x.shape)))
    for name in results:
        graph.node.append(helper.make_node("Shape", [name], [f"{name} sizes"]))
        graph.node.append(helper.make_node("Abs", [f"{name} sizes"], [f"{name} shape"]))
        graph.output.extend(map(helper.make_empty_tensor_value_info, [name, f"{name} shape"]))
    if all(each.domain for each in model.opset_import):
        model.opset_import.append(helper.make_opsetid("", 18))
    return model, feeds


def variants(inputs):
    """The case itself in every declaration, then with one axis of one input shrunk to 1, as broadcasting may allow."""
    for declare in DECLARATIONS.values():
        yield inputs, declare, True
    yield inputs, DECLARATIONS["fixed"], False
    for index, x in enumerate(inputs if len(inputs) > 1 else ()):
        for axis in (axis for axis, size in enumerate(x.shape) if size > 1):
            shrunk = [*inputs[:index], x.take([0], axis), *inputs[index + 1 :]]
            yield shrunk, DECLARATIONS["fixed"], False
            yield shrunk, DECLARATIONS["all different"], True


def onnx_runtime_refuses(model, feeds):
    model.opset_import[0].version = min(model.opset_import[0].version, 25)  # it lacks kernels for the newest
    try:
        oracle(model).run(None, feeds)
    except (Fail, InvalidArgument, RuntimeException):
        return True
    return False


@pytest.mark.sweep(one_in=4)
@pytest.mark.parametrize("op_type", sorted(CASES.keys() - {"ImageDecoder"}))
def test_a_folded_shape_is_that_of_the_kernels_result(op_type):
    cases, compared = CASES[op_type], 0
    for index in np.random.default_rng(0).permutation(len(cases))[:CASES_EACH]:
        original, given = cases[index]
        for inputs, declare, constants in variants(given):
            model, feeds = with_shapes_asked(original, inputs, declare, constants)
            try:
                results = session(model).run(None, feeds)
            except ortwgpu.OrtError:
                if inputs is given:
                    raise
                continue  # this operator does not broadcast that axis
            if any(result.shape != tuple(shape) for result, shape in zip(results[::2], results[1::2])):
                # Some kernels broadcast inputs that the operator does not allow. No size is right for those.
                assert inputs is not given, onnx.printer.to_text(model.graph)
                assert onnx_runtime_refuses(model, feeds), onnx.printer.to_text(model.graph)
            compared += 1
    assert compared


@pytest.mark.parametrize("batch", ["1", "n"])
def test_an_einsum_broadcasts_a_letter(batch):
    text = f"""(float[{batch},2,4] a, float[m,4,2] b) => (int64[3] y) {{
        c = Einsum<equation="bij,bjk->bik">(a, b) s = Shape(c) y = Abs(s) }}"""
    checked(text, {"a": floats(1, 2, 4), "b": floats(3, 4, 2)})


def test_an_einsum_keeps_the_sizes_that_cannot_be_stretched():
    text = '(float[n,2,4] a, float[4,3] b) => (float[] y) { y = Einsum<equation="bij,jk->bik">(a, b) }'
    assert session(parse(text), WEBGPU).get_outputs()[0].shape == ["n", 2, 3]
