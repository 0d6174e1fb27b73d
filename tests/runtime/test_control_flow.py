"""If, Loop and Scan run their subgraphs on any provider."""

import numpy as np
import pytest

from ortwgpu.providers import CPU
from tests.fakes import WEBGPU, FakeDevice, checked, floats, refused, session

each_provider = pytest.mark.parametrize("provider", [CPU, FakeDevice(), WEBGPU], ids=["cpu", "fake", "webgpu"])


@each_provider
def test_a_loop_carries_state_reads_outer_values_and_stacks_its_steps(provider):
    model = """(int64 turns, float[2] x) => (float[2] y, float[n,2] steps) { outer = Tanh(x)
        y, steps = Loop(turns, "", x) <body = body (int64 i, bool on, float[2] s) => (bool go, float[2] t, float[2] u) {
            go = Identity(on) t = Add(s, outer) u = Sigmoid(t) }> }"""
    checked(model, [{"turns": np.array(turns), "x": floats(2, seed=turns)} for turns in (3, 0, 5, 3)], provider)


@each_provider
def test_a_loops_state_may_grow_until_its_condition_ends_it(provider):
    model = """(float[1] x) => (float[n] y) <bool yes = {1}, int64 most = {9}> {
        y = Loop("", yes, x) <body = body (int64 i, bool on, float[k] s) => (bool go, float[m] t) {
            r = Neg(s) t = Concat<axis=0>(s, r) size = Size(t) go = Less(size, most) }> }"""
    checked(model, {"x": floats(1)}, provider)


@each_provider
def test_a_counter_that_is_declared_as_a_vector_keeps_its_axis(provider):
    model = """(float[3,2] x) => (y) <int64 turns = {3}, bool yes = {1}> {
        y = Loop(turns, yes) <body = body (int64[1] i, bool on) => (bool go, float[1,2] row) {
            go = Identity(on) row = Gather(x, i) }> }"""
    checked(model, {"x": floats(3, 2)}, provider)


@each_provider
def test_a_scan_walks_its_input(provider):
    model = """(float[2] x, float[n,2] rows) => (float[2] y, float[n,2] sums) {
        y, sums = Scan<num_scan_inputs=1, body = body (float[2] s, float[2] row) => (float[2] t, float[2] u) {
            t = Add(s, row) u = Relu(t) }>(x, rows) }"""
    checked(model, [{"x": floats(2), "rows": floats(count, 2)} for count in (4, 1)], provider)


@each_provider
def test_nested_branches_read_values_from_two_levels_up(provider):
    model = """(bool c, bool d, float[2] x) => (float[n] y) <float[2] w = {1, 2}> { a = Add(x, w) y = If(c) <
        then_branch = yes () => (float[n] t) { b = Neg(a) t = If(d) <
            then_branch = both () => (float[4] tt) { tt = Concat<axis=0>(a, b) },
            else_branch = one () => (float[2] te) { te = Identity(a) } > },
        else_branch = no () => (float[2] e) { e = Neg(w) } > }"""
    feeds = [{"c": np.array(c), "d": np.array(d), "x": floats(2)} for c in (True, False) for d in (True, False)]
    checked(model, feeds, provider)


def test_an_error_in_a_subgraph_names_the_inner_node():
    model = """(bool c, int64 i, float[2] x) => (float y) { y = If(c) <
        then_branch = yes () => (float t) { t = Gather(x, i) },
        else_branch = no () => (float e) { e = ReduceMax<keepdims=0>(x) } > }"""
    feeds = {"c": True, "i": 5, "x": [1, 2]}
    assert refused("INVALID_ARGUMENT", "Gather", session(model).run, None, feeds).node == "t"


@pytest.mark.parametrize(("forced", "copied"), [("t", ["'a'", "'t'"]), ("", [])])
def test_what_an_if_copies_for_its_branch_is_named(forced, copied):
    model = """(bool c, float[n,4] x) => (float[n,4] y) { a = Neg(x) y = If(c) <
        then_branch = yes () => (float[n,4] t) { t = Softmax(a) },
        else_branch = no () => (float[n,4] e) { e = Relu(a) } > }"""
    notes = " ".join(session(model, (WEBGPU, {"forceCpuNodeNames": forced})).summary.notes)
    assert [name for name in ("'a'", "'t'", "'e'") if name in notes] == copied
