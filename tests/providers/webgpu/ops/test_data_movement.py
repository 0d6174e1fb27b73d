"""Operators that pad, repeat, rearrange or generate elements."""

import numpy as np
import pytest
from onnx import numpy_helper

from tests.oracle import check, check_op, model_of, node, normal


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_padding_wider_than_the_data(mode):
    x = normal(1, 3, 4)
    want = np.pad(x, [(2, 0), (7, 1), (0, 9)], mode)
    check_op("Pad", x, np.int64([2, 7, 0, 0, 1, 9]), fixed=[1], mode=mode, want=want)


def test_negative_padding_crops():
    x = np.arange(20).reshape(4, 5)
    check_op("Pad", x, np.int64([-1, 2, 3, -2]), np.int64(2**40), np.int64([-1, 0]), fixed=[1, 3])


def test_padding_an_empty_tensor():
    check_op("Pad", normal(0, 2), np.int64([1, 0, 1, 0]), np.float32(7), fixed=[1], want=np.full((2, 2), 7, np.float32))


@pytest.mark.parametrize("repeats", [[2, 1, 3], [1, 4, 1], [1, 0, 2]])
def test_tile(repeats):
    check_op("Tile", normal(2, 1, 3), np.int64(repeats), fixed=[1])


@pytest.mark.parametrize(("upper", "diagonal"), [(1, 0), (0, -1), (1, 2), (0, 2**40), (1, 2**40), (0, -(2**40))])
def test_a_triangle_blanks_even_nan(upper, diagonal):
    check_op("Trilu", np.full((2, 3, 5), np.nan, np.float32), np.int64(diagonal), fixed=[1], upper=upper)


def test_eye_like():
    check_op("EyeLike", normal(3, 5), k=1, dtype=7)


def test_one_hot_leaves_out_what_is_out_of_range():
    check_op("OneHot", np.int64([[0, -1, 3], [-4, 2**32, 1]]), np.int64(3), np.float32([2, 5]), fixed=[1], axis=1)


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_depth_to_space(mode):
    check_op("DepthToSpace", normal(2, 12, 2, 3), blocksize=2, mode=mode)


def test_space_to_depth():
    check_op("SpaceToDepth", normal(2, 3, 4, 6), blocksize=2)


@pytest.mark.parametrize("bounds", [np.int64([2**40, -5, -(2**38)]), np.float32([1, 2, 0.3]), np.int32([3, 3, 1])])
def test_range(bounds):
    check_op("Range", *bounds)


@pytest.mark.parametrize(
    ("shape", "value"), [([2, 3], np.float32([-np.inf])), ([], np.int64([2**40])), ([3], np.array([True]))]
)
def test_constant_of_shape(shape, value):
    check_op("ConstantOfShape", np.int64(shape), value=numpy_helper.from_array(value))


def test_concat_of_more_inputs_than_binding_slots():
    check_op("Concat", *[normal(2, seed % 3, seed=seed) for seed in range(40)], axis=1, options={"limits": "browser"})


def test_expanding_booleans_with_a_tail():
    check_op("Expand", np.array([[True], [False], [True]]), np.int64([3, 3]), fixed=[1])


def test_views_of_views():
    nodes = [
        node("Transpose", ["x"], ["turned"], perm=[2, 0, 1]),
        node("Slice", ["turned", "starts", "ends", "axes", "steps"], ["sliced"]),
        node("Flatten", ["sliced"], ["flat"]),
        node("Split", ["flat"], ["y", "z"], axis=1, num_outputs=2),
    ]
    bounds = {"starts": [-1, 1], "ends": [-99, 99], "axes": [0, 2], "steps": [-2, 1]}
    feeds = {"x": normal(3, 4, 5)}
    check(model_of(nodes, feeds, bounds, outputs=["y", "z"]), feeds)
