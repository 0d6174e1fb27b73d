"""Every node of a model says what became of it, and why."""

import numpy as np
import pytest

import ortwgpu
from ortwgpu.providers import CPU
from tests.fakes import WEBGPU, checked, floats, parse, refused, session
from tests.graph.random_models import RandomModel


def fates(running, *names):
    return [(running.why(name).fate, running.why(name).runs_as) for name in names]


def test_each_rule_records_what_it_did():
    running = session("""(float[n,3] x) => (float[n,3] y) <float[3] w = {1, 2, 3}, int64 one = {1}> {
        k = Constant<value_float=2.0>() folded = Mul(w, k) same = Identity(x) first = Relu(same) twin = Relu(x)
        dead = Exp(x) measured = Neg(x) size = Shape(measured) width = Gather(size, one) wide = Expand(folded, size)
        y = Sum(first, twin, wide) }""")
    expected = {
        "k": ("folded", None, "Constant"),
        "folded": ("folded", None, "inputs are constants"),
        "same": ("merged", None, "readers read 'x'"),
        "first": ("runs", "first", "has a kernel"),
        "twin": ("merged", "first", "repeats 'first'"),
        "dead": ("unused", None, "No output"),
        "measured": ("unused", None, "read by 'size'"),
        "size": ("restated", "Concat(n, 3)", "always [n, 3]"),
        "width": ("folded", None, "is 3 on every run"),
    }
    for name, (fate, runs_as, words) in expected.items():
        found = running.why(name)
        assert (found.node, found.fate, found.runs_as, found.provider) == (name, fate, runs_as, runs_as and CPU)
        assert words in found.reason
    assert repr(running.why("twin")).startswith("'twin' (Relu) is merged, and runs as 'first' on CPU.\nIt repeats")


def test_a_rule_that_declines_says_why():
    running = session("""(float[2] x) => (float[2] y) <uint8[2] q = {1, 2}, float s = {0.5}> {
        w = DequantizeLinear(q, s) a = Add(x, w) y = Identity(a) }""")
    assert fates(running, "w", "y") == [("runs", "w"), ("runs", "y")]
    assert "not folded: quantized weights" in running.why("w").reason
    assert "names an output" in running.why("y").reason


def test_a_repeat_of_a_fused_node_runs_as_the_fusion():
    model = "(float[8] x) => (float[8] y) { a = Relu(x) b = Relu(x) y = Add(a, b) }"
    running = session(model, WEBGPU)
    (row,) = running.assignments
    assert fates(running, "a", "b", "y") == [("fused", row.node), ("merged", row.node), ("fused", row.node)]
    assert row.reason in running.why("y").reason


def test_nodes_of_subgraphs_answer():
    branches = """<then_branch = t () => (float[2] {0}t) {{ {0}i = Identity(x) {0}t = Neg({0}i) }},
        else_branch = e () => (float[2] {0}e) {{ {0}e = Abs(x) }}>"""
    model = parse(f"""(bool c, float[2] x) => (float[2] y) {{
        y = If(c) {branches.format("y")} dead = If(c) {branches.format("d")} }}""")
    running = session(model)
    assert fates(running, "yi", "yt", "dead", "dt") == [("merged", None), ("runs", "yt"), *[("unused", None)] * 2]
    assert "inside 'dead'" in running.why("dt").reason


def test_calls_of_functions_are_inlined_at_every_depth():
    functions = """<domain: "mine", opset_import: ["": 21]> Twice (a) => (b) { [add] b = Add(a, a) }
        <domain: "mine", opset_import: ["": 21, "mine": 1]> Outer (a) => (b) {
            [inner] t = mine.Twice(a) [neg] b = Neg(t) }"""
    running = session(parse("(float[2] x) => (float[2] y) { y = mine.Outer(x) }", functions=functions, mine=1))
    assert fates(running, "y", "inner", "add") == [("inlined", "neg"), ("inlined", "add"), ("runs", "add")]
    assert not any(node.metadata_props for node in running.running_model.graph)


def test_an_operator_without_a_kernel_is_inlined():
    running = session("(float[4,3] x, int64[4] t) => (float y) { y = SoftmaxCrossEntropyLoss(x, t) }", WEBGPU)
    found = running.why("y")
    assert (found.fate, found.provider) == ("inlined", WEBGPU)
    assert "WebGPU does not take it whole" in found.reason


def test_transposes_that_the_layout_step_cancels_answer():
    running = session(
        """(float[1,4,4,2] x) => (float[1,3,3,2] y) { first = Transpose<perm=[0,3,1,2]>(x)
        pool = MaxPool<kernel_shape=[2,2]>(first) last = Transpose<perm=[0,2,3,1]>(pool) y = Softmax(last) }""",
        WEBGPU,
    )
    assert fates(running, "first", "pool", "last") == [("merged", None), ("runs", "pool"), ("merged", None)]
    assert "channels-last" in running.why("first").reason


@pytest.mark.parametrize("seed", range(10))
def test_every_node_of_a_random_model_has_a_fate_that_agrees_with_the_assignments(seed):
    running = session(RandomModel(seed).model, WEBGPU)
    rows = {row.node: row for row in running.assignments}
    for node in running.stages["loaded"].nodes:
        found = running.why(node.name)
        assert found.reason
        if found.runs_as is None:
            assert found.fate not in ("runs", "fused")
            assert not any(node.name in row.sources for row in rows.values())
        else:
            assert node.name in rows[found.runs_as].sources
            assert found.provider == rows[found.runs_as].provider


def test_a_node_that_a_pass_added_answers_and_an_unknown_one_is_refused():
    running = session(ortwgpu.examples.conv_net().model, WEBGPU)
    added = next(row.node for row in running.assignments if not row.sources)
    assert "layout step" in running.why(added).reason
    refused("INVALID_ARGUMENT", "no node 'nothing'. Did you mean", running.why, "nothing")
    refused("INVALID_ARGUMENT", "by its name", running.why, ["a"])


def test_a_session_says_when_it_stops_trusting_the_names_of_dimensions():
    running = checked("(float[n] x, float[n] u) => (float[n] y) { y = Add(x, u) }", {"x": floats(2), "u": floats(2)})
    assert not running.summary.notes
    with pytest.warns(UserWarning, match="prepared again") as said:
        [running.run(None, {"x": floats(size), "u": np.ones(1, np.float32)}) for size in (2, 3)]
    assert [each.filename for each in said] == [__file__]
    assert "prepared again" in running.summary.notes[0]
    assert "prepared again" in repr(running)
    assert "prepared again" in running._repr_html_()
