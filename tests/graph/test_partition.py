"""Providers claim nodes in priority order, and every placement has a reason that a student can read."""

import numpy as np
import onnx_ir as ir
import pytest

import ortwgpu
from ortwgpu.providers import CPU, Refusal
from tests.fakes import WEBGPU, FakeDevice, checked, floats, parse, placed, refused, session

CHAIN = "(float[2,3] x) => (float[2,3] y) { a = Relu(x) b = Softmax(a) y = Tanh(b) }"
FLATTEN = """(float[n,m] x) => (float[k] y) {
    size = Shape(x) first = Constant<value_ints=[0]>() second = Constant<value_ints=[1]>()
    rows = Gather(size, first) columns = Gather(size, second) total = Mul(rows, columns) y = Reshape(x, total) }"""
X = {"x": floats(2, 3)}


def row(running, node):
    return next(each for each in running.assignments if each.node == node)


def test_the_first_provider_with_a_kernel_takes_the_node():
    running = checked(CHAIN, X, FakeDevice("One", ["Relu"]), FakeDevice("Two", ["Relu", "Tanh"]))
    assert placed(running) == {"a": "One", "b": CPU, "y": "Two"}
    assert running.get_providers() == ["One", "Two", CPU]
    assert row(running, "a").reason == "One comes first and has a kernel for this Relu."
    assert "One does not take it: it has no Softmax kernel. Two does not take it" in row(running, "b").reason


def test_the_cpu_takes_everything_when_it_comes_first():
    running = checked(CHAIN, X, CPU, FakeDevice())
    assert set(placed(running).values()) == {CPU}
    assert not running.copies


@pytest.mark.parametrize(
    ("properties", "cause", "why", "fix"),
    [
        ({"operators": []}, "no kernel", "it has no Softmax kernel", "Write a Softmax kernel"),
        ({"opsets": (1, 11)}, "opset", "covers opsets 1 to 11, and this is version 13", "opset from 1 to 11"),
        ({"types": [ir.DataType.FLOAT16]}, "type", "'x' is float32", "Use one of float16"),
        ({"function": lambda x: x}, "attribute", "does not know the attribute 'axis'", "Leave the attribute out"),
        ({"refuse": lambda node: "axis 0 is hard"}, "attribute", "axis 0 is hard.", "Change the node"),
        ({"refuse": lambda node: Refusal("device limit", "too big", "Shrink it.")}, "device limit", "big", "Shrink"),
        ({"forced": ["y"]}, "forced", "forceCpuNodeNames", "Take its name off that list"),
    ],
)
def test_a_fallback_says_why_and_what_would_fix_it(properties, cause, why, fix):
    device = FakeDevice(**{"operators": ["Softmax"], **properties})
    found = row(checked("(float[2,3] x) => (float[2,3] y) { y = Softmax<axis=0>(x) }", X, device), "y")
    assert (found.provider, found.cause, found.is_fallback) == (CPU, cause, True)
    assert why in found.reason
    assert fix in found.reason.partition("To change that: ")[2]


def test_a_kernels_note_is_a_sentence():
    running = session(CHAIN, FakeDevice(note="it is only a toy"))
    assert row(running, "a").reason.endswith("this Relu. It is only a toy.")


def test_shape_arithmetic_stays_on_the_host():
    running = checked(FLATTEN, X, FakeDevice(), level=0)
    assert placed(running) == {"size": "Fake", "rows": CPU, "columns": CPU, "total": CPU, "y": "Fake"}
    assert (row(running, "total").cause, row(running, "total").is_fallback) == ("shape arithmetic", False)
    assert not running.copies


def test_a_large_float_tensor_made_from_shapes_is_not_shape_arithmetic():
    model = "(float[n] x) => (float[n] y) { size = Shape(x) y = ConstantOfShape(size) }"
    assert placed(checked(model, {"x": floats(5)}, FakeDevice(operators=["ConstantOfShape"])))["y"] == "Fake"


@pytest.mark.parametrize("level", [0, 99])
def test_without_fallback_shape_arithmetic_goes_to_the_device(level):
    running = checked(FLATTEN, X, FakeDevice(), cpu_fallback=False, level=level)
    assert set(placed(running).values()) == {"Fake"}
    assert {copy.op_type for copy in running.copies} == {"MemcpyFromHost", "MemcpyToHost"}


def test_without_fallback_the_error_names_every_node_that_needs_the_cpu():
    error = refused("FAIL", "'b', 'y'", session, CHAIN, FakeDevice(operators=["Relu"]), cpu_fallback=False)
    assert error.node == "b"
    assert "no Softmax kernel. To change that" in error.message
    assert "instead" not in error.message


def test_without_fallback_the_cpu_cannot_be_listed():
    refused("INVALID_ARGUMENT", "disable_cpu_ep_fallback", session, CHAIN, FakeDevice(), CPU, cpu_fallback=False)


def test_a_forced_node_is_neither_merged_nor_folded_nor_dropped():
    model = """(float[2,3] x) => (float[2,3] y) <float[3] w = {1, 2, 3}> {
        one = Relu(x) twin = Relu(x) same = Identity(twin) folded = Neg(w) sum = Add(one, same)
        y = Add(sum, folded) }"""
    assert list(placed(checked(model, X, FakeDevice()))) == ["one", "sum", "y"]
    forced = checked(model, X, FakeDevice(forced=["twin", "same", "folded"]))
    assert [node for node, provider in placed(forced).items() if provider == CPU] == ["twin", "same", "folded"]


def test_nodes_in_subgraphs_are_claimed_and_forced_too():
    model = """(bool c, float[2,3] x) => (float[2,3] y) { y = If(c) <
        then_branch = yes () => (float[2,3] t) { r = Relu(x) t = Tanh(r) },
        else_branch = no () => (float[2,3] e) { e = Neg(x) } > }"""
    feeds = [X | {"c": np.array(each)} for each in (True, False)]
    assert placed(checked(model, feeds, FakeDevice(forced=["t"]))) == {"y": CPU, "r": "Fake", "t": CPU, "e": "Fake"}


def test_an_operator_without_a_kernel_runs_through_its_function_body():
    model = "(float[2,3] x) => (float[2,3] y) { one = Mish(x) two = Mish(x) y = Add(one, two) }"
    running = checked(model, X, FakeDevice(operators=["Softplus", "Tanh", "Mul", "Add"]))
    assert set(placed(running).values()) == {"Fake"}
    assert "the body that ONNX defines for Mish" in running.assignments[0].reason
    assert running.assignments[0].sources == ("one", "two")


def test_a_node_that_nobody_runs_is_named_with_every_refusal():
    model = parse("(float[2] x) => (float[2] y) { y = mine.Magic(x) }", mine=3)
    error = refused("NOT_IMPLEMENTED", r"'y' \(mine.Magic, version 3\)", session, model, FakeDevice())
    assert error.node == "y"
    assert "Fake does not take it" in error.message


def test_a_model_in_onnx_runtimes_own_layout_says_how_to_get_a_portable_one():
    model = parse("(float[1,8,2,2] x) => (y) { y = com.microsoft.nchwc.ReorderInput(x) }", com_microsoft_nchwc=1)
    refused("NOT_IMPLEMENTED", "save it again with .* ORT_ENABLE_EXTENDED", session, model)


def test_a_provider_from_a_notebook_cell_runs_its_own_operator():
    class Mine(ortwgpu.ExecutionProvider):
        name, kernels = "Mine", ortwgpu.KernelRegistry()

    Mine.kernels.register("Magic", domain="mine", types=[np.float32])(lambda x, *, factor: x * factor)
    running = session(parse("(float[2] x) => (float[2] y) { y = mine.Magic<factor=3>(x) }", mine=1), Mine())
    assert running.run(None, {"x": [1, 2]})[0].tolist() == [3, 6]


@pytest.mark.parametrize(
    ("provider", "nearest"),
    [
        ("WebGPUExecutionProvider", WEBGPU),
        ("CpuExecutionprovider", CPU),
        ((WEBGPU, {"forceCPUNodeName": "b"}), "forceCpuNodeNames"),
        ((WEBGPU, {"forceCpuNodeNames": "B"}), "b"),
        (FakeDevice(forced=["yy"]), "y"),
    ],
)
def test_a_misspelt_name_gets_the_nearest_valid_one(provider, nearest):
    refused("INVALID_ARGUMENT", f"Did you mean '{nearest}'", session, CHAIN, provider)


def test_a_provider_that_only_onnx_runtime_has_is_skipped_with_a_warning():
    with pytest.warns(UserWarning, match="CUDAExecutionProvider") as caught:
        running = session(CHAIN, ("CUDAExecutionProvider", {"device_id": 0}), CPU)
    assert running.get_providers() == [CPU]
    assert caught[0].filename.endswith("fakes.py")  # the caller's line, not one of ours


@pytest.mark.parametrize("providers", [[FakeDevice], [3], [(CPU, "options")], [(FakeDevice(), {"a": 1})]])
def test_a_malformed_provider_list_is_refused(providers):
    refused("INVALID_ARGUMENT", "provider|options", session, CHAIN, *providers)
