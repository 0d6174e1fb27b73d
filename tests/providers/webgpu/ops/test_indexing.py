"""Gathers and scatters: negative indices, repeated ones and those out of range."""

import numpy as np
import pytest

import ortwgpu
from tests.oracle import check_op, model_of, node, normal, ort_results, webgpu_session


def indices(length, *shape):
    return np.random.default_rng(shape).integers(-length, length, shape)


@pytest.mark.parametrize(
    ("op_type", "shape", "picked", "attributes"),
    [
        ("Gather", (5, 8), indices(5, 2, 3), {}),
        ("Gather", (2, 5, 3), np.int32(-1), {"axis": 1}),
        ("Gather", (5, 3), indices(5, 0), {}),
        ("GatherElements", (4, 5, 6), indices(5, 3, 7, 4), {"axis": 1}),
        ("GatherND", (1, 1, 4, 4, 8), indices(4, 1, 1, 8, 2), {"batch_dims": 2}),
        ("GatherND", (3, 4, 5), indices(4, 3, 2, 2), {"batch_dims": 1}),
    ],
)
def test_gather(op_type, shape, picked, attributes):
    check_op(op_type, normal(*shape), picked, **attributes)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_repeated_indices_are_applied_in_order(reduction):
    options = {"deterministic": True, "limits": "browser"}
    inputs = normal(4, 5, 6), indices(5, 3, 20, 4), normal(3, 20, 4)
    check_op("ScatterElements", *inputs, axis=1, reduction=reduction, options=options)
    check_op("ScatterND", normal(3, 3, 5), indices(3, 4, 9, 2), normal(4, 9, 5), reduction=reduction, options=options)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float16, bool])
def test_scatter_adds_any_type(dtype):
    data, where, updates = np.array([100, 0, 0], dtype), np.int64([0, 0, -1, 0]), np.array([100, 1, 3, 0], dtype)
    want = data.copy()
    np.add.at(want, where, updates)
    check_op("ScatterElements", data, where, updates, reduction="add", want=want)


def test_more_updates_to_one_element_than_a_thread_may_loop():
    feeds = {"data": np.int32([5, 5]), "where": np.ones(70_000, np.int32), "updates": np.ones(70_000, np.int32)}
    session = webgpu_session(model_of([node("ScatterElements", feeds, ["y"], reduction="add")], feeds))
    assert session.run(None, feeds)[0].tolist() == [5, 70_005]


def test_a_scattered_mean_counts_the_old_value_and_does_not_overflow():
    inputs = np.float32([1, 3e38, 7]), np.int64([0, 0, 1]), np.float32([2, 6, 3e38])
    check_op("ScatterElements", *inputs, reduction="mean", opset=29, want=np.float32([3, 3e38, 7]), tolerance=1e-6)


@pytest.mark.parametrize(("mode", "starts"), [("linear", [0, 3]), ("circular", [4, 13])])
def test_tensor_scatter(mode, starts):
    cache, update = normal(2, 3, 5, 4), normal(2, 3, 2, 4)
    want = cache.copy()
    for sample, start in enumerate(starts):
        want[sample][:, [start % 5, (start + 1) % 5]] = update[sample]
    check_op("TensorScatter", cache, update, np.int64(starts), mode=mode, opset=24, want=want)


def test_reverse_sequence():
    check_op("ReverseSequence", normal(3, 4, 2), np.int64([4, 1, 3]), batch_axis=0, time_axis=1)


@pytest.mark.parametrize(
    ("op_type", "shape", "updates"),
    [
        ("Gather", (2,), None),
        ("GatherElements", (1, 3), None),
        ("GatherND", (1, 2), None),
        ("ReverseSequence", (3,), None),
        ("ScatterElements", (1, 3), (1, 3)),
        ("ScatterND", (1, 2), (1,)),
    ],
)
def test_an_index_out_of_range_is_an_error_and_the_session_goes_on(op_type, shape, updates):
    feeds = {"data": normal(3, 3), "where": np.ones(shape, np.int64)} | ({"new": normal(*updates)} if updates else {})
    model = model_of([node(op_type, feeds, ["y"])], feeds)
    session = webgpu_session(model)
    for bad in (4, -4, 2**32):
        with pytest.raises(ortwgpu.OrtError, match=f"{op_type} index is out of range"):
            session.run(None, feeds | {"where": np.full(shape, bad)})
    np.testing.assert_array_equal(session.run(None, feeds)[0], ort_results(model, feeds)[0])
