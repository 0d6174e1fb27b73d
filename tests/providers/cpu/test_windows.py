"""Window geometry, convolution and pooling."""

import numpy as np
import pytest

from ortwgpu.providers.windows import Window, sliding_window
from tests.providers.cpu.oracle import assert_matches_onnxruntime, normal, run, whole


def test_ceil_mode_adds_a_window_but_no_padding():
    window = sliding_window([9], [7], strides=[3], pads=[3, 3], ceil_mode=1)
    assert window == Window((7,), (3,), (1,), (3,), (3,), (4,))


def test_no_window_starts_in_the_end_padding():
    assert sliding_window([2], [1], strides=[2], ceil_mode=1).output == (1,)


@pytest.mark.parametrize(("auto_pad", "pads"), [("SAME_UPPER", ((0,), (1,))), ("SAME_LOWER", ((1,), (0,)))])
def test_the_odd_unit_of_same_padding_goes_to_the_named_side(auto_pad, pads):
    window = sliding_window([8], [3], strides=[2], auto_pad=auto_pad)
    assert (window.pads_begin, window.pads_end) == pads


@pytest.mark.parametrize(
    ("attributes", "named"),
    [
        ({"strides": [0]}, "strides"),
        ({"pads": [1]}, "pads"),
        ({"auto_pad": "SAME"}, "auto_pad"),
        ({"dilations": [9]}, "fit"),
    ],
)
def test_a_senseless_window_names_its_fault(attributes, named):
    with pytest.raises(ValueError, match=named):
        sliding_window([8], [3], **attributes)


@pytest.mark.parametrize(
    ("image", "weights", "attributes"),
    [
        ((2, 6, 9, 7), (4, 3, 3, 2), {"group": 2, "strides": [2, 1], "pads": [1, 0, 2, 1]}),
        ((1, 5, 8, 8), (10, 1, 3, 3), {"group": 5, "dilations": [2, 2], "pads": [2, 2, 2, 2]}),
        ((1, 4, 7, 7), (3, 4, 1, 1), {"strides": [2, 2]}),
        ((1, 4, 3, 3), (3, 4, 1, 1), {"pads": [1, 1, 1, 1]}),
        ((1, 2, 5, 4, 6), (3, 2, 2, 3, 2), {"auto_pad": "SAME_LOWER", "strides": [2, 1, 2]}),
        ((1, 8, 20_001), (2, 8, 7), {"dilations": [3], "pads": [9, 9]}),  # several bands of columns
        ((2, 8, 101, 99), (4, 4, 3, 3), {"group": 2, "pads": [1, 1, 1, 1]}),
        ((0, 2, 5, 5), (3, 2, 3, 3), {}),
    ],
)
def test_conv(image, weights, attributes):
    assert_matches_onnxruntime("Conv", normal(*image), normal(*weights), normal(weights[0]), **attributes)


@pytest.mark.parametrize(
    ("image", "weights", "attributes"),
    [
        ((2, 4, 11), (4, 3, 8), {"strides": [4], "pads": [2, 2]}),
        ((1, 4, 3, 5), (4, 3, 3, 2), {"group": 2, "strides": [2, 3], "output_padding": [1, 2], "dilations": [2, 1]}),
        ((1, 2, 3, 4), (2, 2, 3, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((1, 2, 3, 4), (2, 2, 3, 3), {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ((1, 2, 3, 4), (2, 2, 3, 3), {"strides": [2, 2], "output_shape": [6, 8]}),
    ],
)
def test_conv_transpose(image, weights, attributes):
    bias = normal(weights[1] * attributes.get("group", 1))
    assert_matches_onnxruntime("ConvTranspose", normal(*image), normal(*weights), bias, **attributes)


POOLS = [
    {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 1, 1], "ceil_mode": 1},
    {"kernel_shape": [2, 2], "dilations": [2, 3]},
    {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"},
    {"kernel_shape": [8, 6]},
]


@pytest.mark.parametrize("attributes", POOLS)
@pytest.mark.parametrize("count_include_pad", [0, 1])
def test_average_pool(attributes, count_include_pad):
    assert_matches_onnxruntime("AveragePool", normal(2, 3, 8, 7), count_include_pad=count_include_pad, **attributes)


@pytest.mark.parametrize("attributes", POOLS)
@pytest.mark.parametrize("storage_order", [0, 1])
def test_max_pool_points_at_the_first_of_equal_maxima(attributes, storage_order):
    ties = whole(-3, 0, 2, 3, 8, 7, dtype=np.float32)
    assert_matches_onnxruntime("MaxPool", ties, outputs=2, storage_order=storage_order, **attributes)


def test_what_a_last_window_sees_past_the_padding_is_not_counted():
    ones = np.ones((1, 1, 9), np.float32)
    (got,) = run("AveragePool", ones, kernel_shape=[7], strides=[3], pads=[3, 3], ceil_mode=1, count_include_pad=1)
    np.testing.assert_allclose(got, [[[4 / 7, 1, 6 / 7, 3 / 6]]], rtol=1e-6)


def test_local_response_normalization_reaches_every_channel():
    assert_matches_onnxruntime("LRN", normal(1, 7, 2, 3), size=3, alpha=0.5)
