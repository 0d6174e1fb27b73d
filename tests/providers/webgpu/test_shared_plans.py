"""Nodes that look alike share a plan. These pairs look alike and must not."""

import pytest

from tests.oracle import assert_close, check, model_from_text, normal, webgpu_session

FEEDS = {"a": normal(4, 4), "b": normal(4, 4, seed=1)}
CONSTANTS = {"two": 2.0, "three": 3.0, "first": [0], "last": [-1], "both": [-2, -1], "flat": [16], "wide": [2, 8]}
CONSTANTS |= {"u": normal(4, 50), "v": normal(4, 50, seed=1), "p": normal(4, 52), "q": normal(4, 52, seed=1)}


def norm(x, out, axes, epsilon):
    steps = "{o}s = Mul({x}, {x}) {o}m = ReduceMean({o}s, {axes}) {o}e = Add({o}m, {eps}) "
    steps += "{o}r = Sqrt({o}e) {o} = Div({x}, {o}r) "
    return steps.format(x=x, o=out, axes=axes, eps=epsilon)


@pytest.mark.parametrize(
    "text",
    [
        "y = LeakyRelu<alpha=0.5>(a) z = LeakyRelu<alpha=0.25>(b)",
        "y = Pow(a, two) z = Pow(b, three)",
        "y = Sub(a, a) z = Sub(a, b)",
        "t = Transpose(a) y = Relu(t) z = Relu(b)",
        "y = ReduceSum(a, first) z = ReduceSum(b, last)",
        "y = Reshape(a, flat) z = Reshape(b, wide)",
        "y = MatMul(a, u) z = MatMul(b, v)",
        "y = MatMul(a, p) z = MatMul(b, q)",
        "c = Relu(a) y = Sub(c, a) d = Relu(b) z = Sub(b, d)",
        norm("a", "y", "last", "two") + norm("b", "z", "last", "three"),
        norm("a", "y", "last", "two") + norm("b", "z", "both", "two"),
    ],
)
def test_nodes_that_differ_in_one_thing_give_their_own_results(text):
    check(model_from_text(text, FEEDS, CONSTANTS, ("y", "z")), FEEDS)


def test_equal_layers_share_one_plan_and_keep_their_own_weights():
    weights = {name: normal(50, 50, seed=seed) / 7 for seed, name in enumerate("uvw")}  # rows that must be padded
    feeds = {"a": normal(4, 50)}
    session = webgpu_session(model_from_text("c = MatMul(a, u) d = MatMul(c, v) y = MatMul(d, w)", feeds, weights))
    assert_close(session.run(None, feeds)[0], feeds["a"] @ weights["u"] @ weights["v"] @ weights["w"])
    assert [run.planned for run in session.capture.latest] == [1]
    assert {row.node for row in session.kernel_choices} == {row.node for row in session.assignments}
