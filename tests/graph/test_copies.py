"""A copy node stands wherever a value crosses between memories, and nowhere else."""

import numpy as np
import onnx_ir as ir
import pytest

import ortwgpu
from ortwgpu.providers import CPU
from ortwgpu.providers.cpu import CPUExecutionProvider
from tests.fakes import FakeDevice, checked, floats, parse, refused

X = {"x": floats(2, 2)}
EITHER_WAY = [X | {"c": np.array(each)} for each in (True, False)]
CHAIN = "(float[2,2] x) => (float[2,2] y) { a = Relu(x) b = Softmax(a) y = Tanh(b) }"
BRANCHING = """(bool c, float[2,2] x) => (float[2,2] y) { a = Relu(x) y = If(c) <
    then_branch = yes () => (float[2,2] t) { inner = Tanh(a) other = Sigmoid(a) t = Add(inner, other) },
    else_branch = no () => (float[2,2] e) { e = Sigmoid(a) } > }"""


def copied(running):
    return sorted((copy.op_type.removeprefix("Memcpy"), copy.value) for copy in running.copies)


def test_a_forced_softmax_causes_one_copy_each_way():
    example, device = ortwgpu.examples.softmax_chain(), FakeDevice(forced=["softmax"])
    running = checked(example.model, example.feeds, device)
    down, up = running.copies
    assert (down.op_type, down.producer, down.consumers) == ("MemcpyToHost", "scores", ("softmax",))
    assert (up.op_type, up.producer, up.consumers) == ("MemcpyFromHost", "softmax", ("mix",))
    assert down.caused_by == up.caused_by == ("softmax",)
    assert (down.provider, down.shape, down.nbytes) == ("Fake", (32, 128), 32 * 128 * 4)
    assert "made by 'scores' on Fake, and 'softmax' on CPU reads it from host memory" in down.reason
    assert [row.node for row in running.assignments] == ["scores", "softmax", "mix"]

    device.uploads = device.downloads = 0
    running.run(None, example.feeds)
    assert (device.uploads, device.downloads) == (2, 2)  # the two nodes, the input and the output


def test_one_copy_to_the_device_serves_all_readers():
    model = "(float[2,2] x) => (float[2,2] y) { h = Sigmoid(x) a = Relu(h) b = Tanh(h) y = Add(a, b) }"
    (copy,) = checked(model, X, FakeDevice()).copies
    assert (copy.op_type, copy.value, copy.consumers, copy.caused_by) == ("MemcpyFromHost", "h", ("a", "b"), ("h",))


def test_one_copy_to_the_host_serves_all_readers_and_the_host_value_keeps_the_name():
    model = "(float[2,2] x) => (float[2,2] y, float[2,2] z) { d = Relu(x) a = Exp(d) y = Sub(a, d) z = Tanh(d) }"
    running = checked(model, X, FakeDevice())
    (copy,) = running.copies
    assert (copy.op_type, copy.value, copy.consumers) == ("MemcpyToHost", "d", ("a", "y"))
    reads = {node.name: node.inputs for node in running.stages["with copies"].nodes}
    assert (reads["a"], reads["z"]) == (("d",), ("d_Fake",))


def test_an_input_read_on_both_sides_gets_a_copy():
    running = checked("(float[2,2] x) => (float[2,2] y, float[2,2] z) { y = Relu(x) z = Exp(x) }", X, FakeDevice())
    (copy,) = running.copies
    assert (copy.op_type, copy.value, copy.producer, copy.caused_by) == ("MemcpyFromHost", "x", None, ("z",))


def test_inputs_read_on_one_side_and_outputs_get_transfers_instead_of_nodes():
    running = checked(CHAIN, X, FakeDevice())
    assert not running.copies
    assert [(each.direction, each.value) for each in running.transfers] == [("upload", "x"), ("download", "y")]


def test_an_output_that_the_host_also_reads_is_downloaded_once():
    device = FakeDevice()
    running = checked("(float[2,2] x) => (float[2,2] y, float[2,2] z) { y = Relu(x) z = Exp(y) }", X, device)
    assert (copied(running), device.downloads) == ([("ToHost", "y")], 1)


def test_an_initializer_read_on_both_sides_is_duplicated():
    model = "(float[2,2] x) => (float[2,2] y) <float[2] w = {1, 2}> { a = Add(x, w) y = Sub(a, w) }"
    running = checked(model, X, FakeDevice())
    assert copied(running) == [("ToHost", "a")]
    assert sorted(running.running_model.graph.initializers) == ["w", "w_Fake"]


def test_an_outer_initializer_read_on_the_other_side_in_a_subgraph_is_duplicated():
    model = """(bool c, float[2,2] x) => (float[2,2] y) <float[2] w = {1, 2}> { a = Add(x, w) y = If(c) <
        then_branch = yes () => (float[2,2] t) { t = Sub(a, w) },
        else_branch = no () => (float[2,2] e) { e = Mul(a, w) } > }"""
    running = checked(model, EITHER_WAY, FakeDevice())
    assert not running.copies
    assert sorted(running.running_model.graph.initializers) == ["w", "w_Fake"]


def test_an_overridable_initializer_is_copied_like_an_input():
    model = "(float[2,2] x, float[2] w = {1, 2}) => (float[2,2] y, float[2,2] z) { y = Add(x, w) z = Sub(y, w) }"
    running = checked(model, [X, X | {"w": floats(2)}, X], FakeDevice())
    assert copied(running) == [("FromHost", "w"), ("ToHost", "y")]


def test_a_device_kernels_host_input_counts_as_host():
    model = "(float[2,2] x, int64[1] s) => (float[4] y) { twice = Add(s, s) y = Reshape(x, twice) }"
    running = checked(model, X | {"s": np.array([2])}, FakeDevice())
    assert copied(running) == [("ToHost", "twice")]


def test_a_device_kernels_host_output_counts_as_host():
    model = "(float[n,m] x, int64[2] s) => (int64[2] y) { size = Shape(x) y = Add(size, s) }"
    running = checked(model, X | {"s": np.array([2, 5])}, FakeDevice(), level=0)
    assert copied(running) == [("FromHost", "size")]


def test_asking_for_a_shape_needs_no_copy():
    model = "(float[n,m] x) => (int64 y) { a = Relu(x) y = Size(a) }"
    assert not checked(model, X, FakeDevice(), level=0).copies


def test_an_outer_value_is_copied_only_in_the_subgraph_that_reads_it_on_both_sides():
    running = checked(BRANCHING, EITHER_WAY, FakeDevice())
    assert copied(running) == [("FromHost", "a"), ("FromHost", "other")]
    assert {node.parent for node in running.stages[-1].nodes if node.is_copy} == {"y"}


def test_a_value_goes_from_one_device_to_another_by_way_of_the_host():
    model = "(float[2,2] x) => (float[2,2] y, float[2,2] z) { a = Relu(x) b = Tanh(a) y = Neg(b) z = Exp(a) }"
    running = checked(model, X, FakeDevice("One", ["Relu", "Neg"]), FakeDevice("Two", ["Tanh"]))
    assert [(copy.op_type, copy.value, copy.provider) for copy in running.copies] == [
        ("MemcpyToHost", "a", "One"),
        ("MemcpyFromHost", "a", "Two"),
        ("MemcpyToHost", "b", "Two"),
        ("MemcpyFromHost", "b", "One"),
    ]


def test_an_input_read_on_two_devices_is_copied_to_each():
    model = "(float[2,2] x) => (float[2,2] y, float[2,2] z) { y = Relu(x) z = Tanh(x) }"
    running = checked(model, X, FakeDevice("One", ["Relu"]), FakeDevice("Two", ["Tanh"]))
    assert [(copy.value, copy.provider) for copy in running.copies] == [("x", "One"), ("x", "Two")]


def test_providers_with_the_same_memory_share_values():
    one, two = FakeDevice("One", ["Relu", "Tanh"]), FakeDevice("Two", ["Softmax"])
    two.memory = one.memory
    assert not checked(CHAIN, X, one, two).copies


# The pass on its own


def assigned(text, **providers):
    """Every node is on "Fake" unless it is named here; None leaves it without a provider."""
    model = ir.from_proto(parse(text))
    for node in model.graph.all_nodes():
        if (provider := providers.get(node.name, "Fake")) is not None:
            ortwgpu.assign(node, provider)
    return model


def insert(model):
    return ortwgpu.insert_copies(model, [FakeDevice(), CPUExecutionProvider()])


def contents(model):
    return ir.to_proto(model).SerializeToString()


def test_the_pass_reports_a_change_once():
    model = assigned(CHAIN, b=CPU)
    assert insert(model) is True
    assert [node.op_type for node in model.graph] == ["Relu", "MemcpyToHost", "Softmax", "MemcpyFromHost", "Tanh"]
    before = contents(model)
    assert insert(model) is False
    assert contents(model) == before


def test_a_duplicated_initializer_alone_is_a_change():
    text = "(float[2] x, float[2] u) => (float[2] y, float[2] z) <float[2] w = {1, 2}> { y = Add(x, w) z = Add(u, w) }"
    assert insert(assigned(text, z=CPU)) is True


def test_a_copy_in_a_subgraph_alone_is_a_change():
    assert insert(assigned(BRANCHING, y=CPU, other=CPU, e=CPU)) is True


@pytest.mark.parametrize("provider", [CPU, "Fake"])
def test_a_graph_on_one_side_is_unchanged(provider):
    model = assigned(CHAIN, a=provider, b=provider, y=provider)
    before = contents(model)
    assert insert(model) is False
    assert contents(model) == before


@pytest.mark.parametrize(("provider", "code"), [(None, "NOT_IMPLEMENTED"), ("Faky", "INVALID_ARGUMENT")])
@pytest.mark.parametrize(
    ("text", "others", "node", "described"),
    [
        (CHAIN, {"b": CPU}, "a", r"'a' \(Relu, version 14\)"),
        (CHAIN, {"b": CPU}, "y", r"'y' \(Tanh, version 13\)"),
        (BRANCHING, {"y": CPU, "other": CPU}, "e", r"'e' \(Sigmoid, version 13\)"),
    ],
    ids=["first", "after device nodes", "in a subgraph"],
)
def test_a_badly_assigned_node_is_named_and_the_graph_stays_as_it_was(provider, code, text, others, node, described):
    model = assigned(text, **others, **{node: provider})
    before = contents(model)
    assert refused(code, described, insert, model).node == node
    assert contents(model) == before
