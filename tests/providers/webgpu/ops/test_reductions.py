"""Reductions, running sums and searches: long rows, empty sets, infinities and ties."""

import numpy as np
import pytest

from tests.oracle import check_op, normal

NAN, INF = np.nan, np.inf
LOWEST = np.finfo(np.float32).min
LAST = np.int64([-1])
REDUCTIONS = ["Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]


@pytest.mark.parametrize("name", REDUCTIONS)
def test_axes_that_are_not_neighbours(name):
    check_op(f"Reduce{name}", abs(normal(3, 4, 5)) + 0.5, np.int64([0, -1]), fixed=[1], keepdims=0)


@pytest.mark.parametrize(
    ("name", "value"), [("Sum", 0), ("Prod", 1), ("Max", -INF), ("Min", INF), ("LogSum", -INF), ("LogSumExp", -INF)]
)
def test_an_empty_set(name, value):
    check_op(f"Reduce{name}", normal(2, 0), LAST, fixed=[1], want=np.full((2, 1), value, np.float32))


def test_infinities_and_nan():
    x = np.float32([[-INF, -INF], [INF, 1], [NAN, 1], [1, NAN], [1000, 1000], [-INF, 0]])
    check_op("ReduceMax", x, LAST, fixed=[1], keepdims=0, want=x.max(1))
    want = np.float32([-INF, INF, NAN, NAN, 1000 + np.log(2), 0])
    check_op("ReduceLogSumExp", x, LAST, fixed=[1], keepdims=0, want=want)


@pytest.mark.parametrize(
    ("name", "x", "want"),
    [
        ("Sum", np.int64([2**40, 2**40, 1]), 2**41 + 1),
        ("Max", np.int64([-(2**63), -(2**40)]), -(2**40)),
        ("Mean", np.int32([-7, 0]), -3),
        ("L2", np.int32([21, -28]), 35),
        ("Min", np.uint8([255, 254]), 254),
        ("Min", np.array([True, False]), False),
        ("Mean", np.full(5000, 60000, np.float16), 60000),
        ("Sum", np.ones(300_001, np.float32), 300_001),
    ],
)
def test_types_and_lengths(name, x, want):
    check_op(f"Reduce{name}", x, want=np.array([want], x.dtype), tolerance=1e-7)


def test_softmax_of_masked_rows():
    x = np.float32([[LOWEST, LOWEST], [0, LOWEST], [0, -INF], [NAN, 0]])
    check_op("Softmax", x, want=np.float32([[0.5, 0.5], [1, 0], [1, 0], [NAN, NAN]]))


@pytest.mark.parametrize(("op_type", "shape", "axis"), [("Softmax", (2, 50_257), -1), ("LogSoftmax", (3, 8, 5), 1)])
def test_softmax(op_type, shape, axis):
    check_op(op_type, normal(*shape), axis=axis)


@pytest.mark.parametrize(("op_type", "search"), [("ArgMax", np.argmax), ("ArgMin", np.argmin)])
def test_a_search_breaks_ties_by_position(op_type, search):
    x = np.float32([[1, 3, 3, 1], [-INF] * 4, [0, NAN, 5, NAN], [-0.0, 0, 0, -0.0]])
    check_op(op_type, x, axis=1, keepdims=0, want=search(x, 1))
    check_op(op_type, x, axis=1, keepdims=0, select_last_index=1, want=3 - search(x[:, ::-1], 1))


def test_hardmax_marks_only_the_first_maximum():
    check_op("Hardmax", normal(3, 5, 2).round(), axis=1)


@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_a_running_sum_over_many_pieces(exclusive, reverse):
    x = (normal(2, 20_001, 3) * 2.0**40).astype(np.int64)
    check_op("CumSum", x, np.int64(1), fixed=[1], exclusive=exclusive, reverse=reverse)


def test_running_products_and_log_sums():
    x = 1 + normal(2, 300) / 50
    check_op("CumProd", x, np.int64(-1), fixed=[1], opset=26, want=x.cumprod(-1))
    x = 100 * normal(300, 2)
    x[:130, 0], x[200, 0] = -INF, INF
    check_op("LogCumSumExp", x, opset=29, want=np.logaddexp.accumulate(x))


@pytest.mark.parametrize(
    ("shape", "axis", "count", "largest", "dtype"),
    [
        ((2, 50_257), 1, 50, 1, np.float32),
        ((3, 700, 2), 1, 700, 0, np.float32),
        ((65, 3), 0, 9, 1, np.int64),
        ((2, 1), 1, 1, 1, np.float32),
        ((2, 5), 1, 0, 1, np.float32),
    ],
)
def test_top_k_puts_the_earlier_of_equals_first(shape, axis, count, largest, dtype):
    x = (4 * normal(*shape)).round().astype(dtype)
    order = np.argsort(-x if largest else x, axis, stable=True).take(range(count), axis)
    want = [np.take_along_axis(x, order, axis), order]
    check_op("TopK", x, np.int64([count]), outputs=2, axis=axis, largest=largest, want=want)


def test_top_k_takes_nan_as_the_largest():
    want = [np.float32([NAN, NAN, INF]), np.int64([1, 4, 2])]
    check_op("TopK", np.float32([1, NAN, INF, -INF, -NAN]), np.int64([3]), fixed=[1], outputs=2, want=want)
