"""A replay on WebGPU never returns stale data: what can change is on a tape, or runs between tapes."""

import numpy as np

import ortwgpu
from tests.fakes import WEBGPU, assert_same, checked, floats, oracle, parse, session

CHAIN = "(float[n,4] x) => (float[n,4] y) { a = Neg(x) b = Softmax(a) y = Tanh(b) }"


def fresh(*rows):
    return [{"x": floats(count, 4, seed=seed)} for seed, count in enumerate(rows)]


def blockers(running):
    return [blocker.node for blocker in running.capture.blockers]


def test_tokens_and_masks_change_between_replays():
    random = np.random.default_rng(0)
    feeds = [
        {"input_ids": random.integers(256, size=(2, 8)), "attention_mask": np.int64(np.arange(8) < [[8], [length]])}
        for length in (8, 3, 5, 1, 7)
    ]
    running = checked(ortwgpu.examples.transformer(layers=1).model, feeds, WEBGPU)
    assert (running.capture.replays, blockers(running)) == (4, [])
    assert not any(copy.every_run for copy in running.copies)


def test_alternating_shapes_each_get_their_own_frozen_values():
    model = """(float[n,4] x) => (float[n,4] y, int64[2] size) {
        size = Shape(x) count = Size(x) scale = Cast<to=1>(count) y = Mul(x, scale) }"""
    running = checked(model, fresh(*[2, 3, 0] * 4), WEBGPU)
    assert (running.capture.replays, running.capture.tapes) == (10, 2)


def test_a_new_length_plans_once_for_all_layers_and_keeps_the_commands():
    planned = []
    for layers in (1, 4):
        feeds = [{"input_ids": np.arange(n)[None], "attention_mask": np.ones((1, n), np.int64)} for n in (17, 19, 21)]
        running = checked(ortwgpu.examples.transformer(layers=layers).model, feeds, WEBGPU)
        [run] = running.capture.latest
        assert (run.outcome, running.capture.replays, running.capture.tapes) == ("patched", 2, 1)
        planned.append(run.planned)
    assert planned[1] <= planned[0] + 2


def test_branches_and_loop_bodies_are_replayed():
    model = """(bool c, int64 turns, float[n,4] x) => (float[n,4] y) { a = Neg(x) b = If(c) <
        then_branch = yes () => (float[n,4] t) { t = Softmax(a) },
        else_branch = no () => (float[n,4] e) { e = Relu(a) } >
        y = Loop(turns, "", b) <body = body (int64 i, bool on, float[n,4] s) => (bool go, float[n,4] u) {
            go = Identity(on) u = Tanh(s) }> }"""
    feeds = [each | {"c": np.array(i % 2 == 0), "turns": np.array(i + 1)} for i, each in enumerate(fresh(2, 2, 2, 3))]
    running = checked(model, feeds, WEBGPU)
    assert (running.capture.replays, sorted(blockers(running))) == (2, ["b", "y"])
    assert [run.nodes[-1] for run in running.capture.latest] == ["a", "e", "u"]


def test_a_value_that_the_host_must_see_is_named():
    model = "(float[12] x, int64[2] half) => (float[a,b] y) { s = Add(half, half) r = Reshape(x, s) y = Softmax(r) }"
    feeds = [{"x": floats(12), "half": np.array(half)} for half in [(1, 3), (3, 1), (1, 3)]]
    [blocker] = checked(model, feeds, WEBGPU).capture.blockers
    assert blocker.reason == "The host must see 's' before it can plan 'r'."


def test_a_shape_that_is_read_from_an_input_is_planned_anew_when_it_changes():
    model = "(float[12] x, int64[2] s) => (float[a,b] y) { r = Reshape(x, s) y = Softmax(r) }"
    feeds = [{"x": floats(12), "s": np.array(shape)} for shape in [(3, 4), (3, 4), (3, 4), (2, 6), (12, 1)]]
    running = checked(model, feeds, WEBGPU)
    assert running.capture.replays >= 2 and blockers(running) == []


def test_a_shape_that_depends_on_values_splits_the_run():
    model = """(float[n,4] x) => (float[n,4] y) {
        a = Relu(x) found = NonZero(a) count = Size(found) scale = Cast<to=1>(count) y = Mul(a, scale) }"""
    assert "found" in blockers(checked(model, fresh(2, 2, 2, 2, 2), WEBGPU))


def test_a_cpu_node_in_the_middle_splits_the_run_into_two_tapes():
    running = checked(CHAIN, fresh(2, 2, 2, 2), (WEBGPU, {"forceCpuNodeNames": "b"}))
    assert (running.capture.replays, blockers(running)) == (3, ["b"])
    assert [(run.nodes, run.outcome) for run in running.capture.latest] == [(("a",), "replayed"), (("y",), "replayed")]
    assert all(copy.every_run for copy in running.copies)


def test_an_input_that_is_only_passed_through_is_never_frozen():
    model = "(float[n,4] x, float[1] u) => (float[n,4] y, float[1] u) { y = Neg(x) }"
    checked(model, [each | {"u": floats(1, seed=seed)} for seed, each in enumerate(fresh(2, 2, 2, 2))], WEBGPU)


def test_random_numbers_are_drawn_on_every_run():
    running = session("(float[4] x) => (float[4] y) { noise = RandomUniform<shape=[4]>() y = Add(x, noise) }", WEBGPU)
    assert len({running.run(None, {"x": floats(4)})[0].tobytes() for _ in range(5)}) == 5
    assert blockers(running) == ["noise"]


def test_an_initializer_may_be_overridden_on_any_run():
    model = "(float[n,4] x, float[4] w = {1, 2, 3, 4}) => (float[n,4] y) { twice = Add(w, w) y = Mul(x, twice) }"
    overrides = [{"w": floats(4, seed=seed)} if seed in (3, 4, 5, 7) else {} for seed in range(9)]
    running = checked(model, [each | extra for each, extra in zip(fresh(*[2] * 9), overrides)], WEBGPU)
    assert running.capture.replays == 8


def test_earlier_results_stay_unchanged_and_a_reused_feed_is_read_again():
    running, reference, x = session(CHAIN, WEBGPU), oracle(parse(CHAIN)), floats(2, 4)
    results, expected = [], []
    for seed in range(5):
        x[...] = floats(2, 4, seed=seed)
        results += running.run(None, {"x": x})
        expected += reference.run(None, {"x": x})
    assert running.capture.replays == 4
    assert_same(results, expected)


def test_each_run_may_ask_for_other_outputs():
    model = parse("(float[n,4] x) => (float[n,4] a, float[n,4] y) { a = Neg(x) y = Softmax(a) }")
    running, reference = session(model, WEBGPU), oracle(model)
    for names, feeds in zip([["a"], ["a"], ["y"], ["y", "a"], ["a", "a"]], fresh(*[2] * 5)):
        assert_same(running.run(names, feeds), reference.run(names, feeds))


def test_released_tapes_are_recorded_again():
    running, reference = checked(CHAIN, fresh(2, 2, 2), WEBGPU), oracle(parse(CHAIN))
    running.release_captured_graph()
    assert (running.capture.replays, running.capture.tapes) == (2, 0)
    for feeds in fresh(3, 2, 2, 2):
        assert_same(running.run(None, feeds), reference.run(None, feeds))
    assert (running.capture.replays, running.capture.tapes) == (5, 1)


def test_a_small_tape_survives_larger_runs_that_reuse_its_buffers():
    checked(CHAIN, fresh(2, 2, 2, 50_000, 2, 9, 50_000, 2, 50_000, 2), WEBGPU)


def test_capture_can_be_turned_off_for_a_session_or_for_one_run():
    status = checked(CHAIN, fresh(2, 2, 2), (WEBGPU, {"enableGraphCapture": "0"})).capture
    assert (status.enabled, status.replays) == (False, 0)
    running, bypass = checked(CHAIN, fresh(2, 2, 2), WEBGPU), ortwgpu.RunOptions()
    bypass.add_run_config_entry("gpu_graph_id", "-1")
    running.run(None, fresh(2)[0], bypass)
    assert running.capture.replays == 2


def test_one_dimension_name_with_two_sizes_after_a_capture():
    model = "(float[n,4] x, float[n,4] u) => (float[m,4] y) { size = Shape(u) e = Expand(x, size) y = Neg(e) }"
    pairs = [(3, 3)] * 3 + [(1, 3)] * 3 + [(3, 3)]
    checked(model, [{"x": floats(a, 4, seed=i), "u": floats(b, 4)} for i, (a, b) in enumerate(pairs)], WEBGPU)
