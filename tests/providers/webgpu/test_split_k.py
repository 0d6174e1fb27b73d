import numpy as np
import pytest

from tests.oracle import check, model_of, node, normal, webgpu_session

A, B = normal(32, 8192), normal(8192, 64)
FEEDS = {"a": A, "b": B}
MATMUL = model_of([node("MatMul", ["a", "b"], ["y"], "product")], FEEDS)
EXACT = [(A.astype(np.float64) @ B).astype(np.float32)]


def choice(session):
    return next(row for row in session.kernel_choices if row.split_k)


@pytest.mark.parametrize(
    ("asked", "deterministic", "chosen"),
    [
        ("auto", False, "atomic"),
        ("atomic", False, "atomic"),
        ("ordered", False, "ordered"),
        ("off", False, "off"),
        ("auto", True, "off"),
        ("atomic", True, "off"),
        ("ordered", True, "ordered"),
    ],
)
def test_the_choice_follows_the_option_and_determinism(asked, deterministic, chosen):
    row = choice(check(MATMUL, FEEDS, EXACT, 1e-4, deterministic=deterministic, splitK=asked))
    assert (row.node, row.split_k, len(row.k_slices) > 1) == ("product", chosen, chosen != "off")
    assert [start for start, _ in row.k_slices] == [0, *(stop for _, stop in row.k_slices[:-1])]
    assert row.k_slices[-1][1] == 8192
    assert ("use_deterministic_compute" in row.reason) == (deterministic and chosen == "off")


def test_auto_leaves_a_shallow_product_whole():
    feeds = {"a": normal(32, 64), "b": normal(64, 64)}
    row = choice(check(model_of([node("MatMul", ["a", "b"], ["y"])], feeds), feeds))
    assert row.split_k == "off"
    assert "not deep enough" in row.reason


def test_auto_keeps_order_where_an_epilogue_or_the_type_needs_it():
    with_epilogue = model_of([node("MatMul", ["a", "b"], ["p"]), node("Relu", ["p"], ["y"])], FEEDS)
    assert choice(check(with_epilogue, FEEDS, tolerance=1e-3)).split_k == "ordered"
    halves = {name: x.astype(np.float16) for name, x in FEEDS.items()}
    want = (halves["a"].astype(np.float64) @ halves["b"]).astype(np.float16)
    assert choice(check(model_of([node("MatMul", ["a", "b"], ["y"])], halves), halves, [want])).split_k == "ordered"


@pytest.mark.parametrize("mode", ["atomic", "ordered"])
@pytest.mark.parametrize(
    ("nodes", "shapes", "dtype"),
    [
        ([node("MatMul", ["a", "b"], ["y"])], [(3, 5, 601), (3, 601, 7)], np.float32),
        ([node("MatMul", ["a", "b"], ["y"])], [(2, 5, 600), (2, 600, 8)], np.float16),
        ([node("Gemm", ["a", "b", "c"], ["y"], alpha=0.5, beta=2.0)], [(5, 600), (600, 8), (8,)], np.float32),
        ([node("Gemm", ["a", "b", "c"], ["p"]), node("Relu", ["p"], ["y"])], [(5, 600), (600, 6), (6,)], np.float32),
        (
            [node("Conv", ["a", "b", "c"], ["y"], group=2, pads=[1] * 4)],
            [(1, 64, 4, 4), (8, 32, 3, 3), (8,)],
            np.float32,
        ),
    ],
)
def test_split_products_are_right_on_every_run_and_replay(nodes, shapes, dtype, mode):
    feeds = {name: normal(*shape, dtype=dtype) for name, shape in zip("abc", shapes)}
    session = check(
        model_of(nodes, feeds), feeds, tolerance=1e-4 if dtype == np.float32 else None, splitK=mode, splitKSlices=5
    )
    assert (choice(session).split_k, session.capture.replays) == (mode, 3)
    assert 1 < len(choice(session).k_slices) <= 5


@pytest.mark.parametrize("asked", ["auto", "ordered"])
def test_deterministic_results_are_bit_identical_across_runs_replays_and_sessions(asked):
    sessions = [webgpu_session(MATMUL, True, splitK=asked, enableTuning=True) for _ in range(2)]
    assert len({session.run(None, FEEDS)[0].tobytes() for session in sessions for _ in range(5)}) == 1
    assert sessions[0].get_tuning_results()[0]["results"] == {}


def test_a_sum_too_long_for_one_loop_is_cut_even_when_split_k_is_off():
    feeds = {"a": np.ones((1, 300_001), np.float32), "b": np.ones((300_001, 2), np.float32)}
    check(
        model_of([node("MatMul", ["a", "b"], ["y"])], feeds),
        feeds,
        [np.full((1, 2), 300_001, np.float32)],
        1e-9,
        splitK="off",
    )
