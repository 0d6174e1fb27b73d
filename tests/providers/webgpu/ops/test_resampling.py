"""Resize, GridSample and ConvTranspose."""

import numpy as np
import pytest

from ortwgpu import OrtError
from tests.oracle import check, check_op, model_of, node, normal, webgpu_session

IMAGE = normal(2, 3, 5, 7)


@pytest.mark.parametrize(
    ("scales", "attributes"),
    [
        ([2, 3], {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}),
        ([0.6, 1], {"nearest_mode": "round_prefer_ceil"}),
        ([1.7, 0.6], {"mode": "linear"}),
        ([2, 2], {"mode": "linear", "coordinate_transformation_mode": "align_corners"}),
        ([0.4, 0.3], {"mode": "linear", "antialias": 1}),
        ([1.5, 2], {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5}),
    ],
)
def test_resize(scales, attributes):
    check_op("Resize", IMAGE, None, np.float32([1, 1, *scales]), fixed=[2], **attributes)


def test_resize_extrapolates_outside_its_region():
    region = np.float32([0, 0, 0.4, -0.3, 1, 1, 1.3, 0.8])
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    check_op("Resize", IMAGE, region, None, np.int64([2, 3, 4, 4]), fixed=[1, 3], mode="linear", **crop)


def test_nearest_resize_is_exact_for_integers():
    x = np.int32([[2**30 + 1, -7, 5]])
    check_op("Resize", x, None, np.float32([1, 41]), fixed=[2], want=x.repeat(41, 1))


def test_interpolating_integers_is_refused_with_a_reason():
    nodes = [node("Resize", ["x", "", "scales"], ["y"], mode="linear")]
    with pytest.raises(OrtError, match="interpolates only floats"):
        webgpu_session(model_of(nodes, {"x": np.uint8([[1, 2]])}, {"scales": np.float32([1, 2])}))


def test_resize_of_a_channels_last_image_between_convolutions():
    nodes = [
        node("Conv", ["x", "w"], ["features"]),
        node("Resize", ["features", "", "scales"], ["large"], mode="linear"),
        node("ConvTranspose", ["large", "w"], ["y"]),
    ]
    check(model_of(nodes, {"x": IMAGE}, {"w": normal(4, 3, 1, 1), "scales": np.float32([1, 1, 2, 2])}), {"x": IMAGE})


@pytest.mark.parametrize(
    ("mode", "padding", "align_corners"),
    [("linear", "zeros", 0), ("nearest", "border", 1), ("linear", "reflection", 1), ("cubic", "reflection", 0)],
)
def test_grid_sample_inside_and_far_outside(mode, padding, align_corners):
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": align_corners}
    check_op("GridSample", IMAGE, 2 * normal(2, 4, 3, 2), tolerance=1e-4, **attributes)


def test_grid_sample_of_a_volume():
    check_op("GridSample", normal(1, 2, 3, 4, 5), normal(1, 2, 2, 3, 3), padding_mode="border")


@pytest.mark.parametrize(
    ("image", "weights", "attributes"),
    [
        ((1, 8, 21), (8, 4, 16), {"strides": [8], "pads": [4, 4]}),
        ((2, 7, 4, 4), (7, 1, 3, 3), {}),
        ((2, 4, 3, 5), (4, 3, 3, 2), {"group": 2, "strides": [2, 3], "dilations": [2, 2], "output_padding": [1, 0]}),
        ((1, 4, 3, 3), (4, 1, 3, 3), {"group": 4, "strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ((1, 2, 2, 3, 2), (2, 3, 2, 1, 3), {"strides": [1, 2, 2], "output_shape": [3, 5, 4]}),
    ],
)
def test_conv_transpose(image, weights, attributes):
    bias = normal(weights[1] * attributes.get("group", 1))
    check_op("ConvTranspose", normal(*image), normal(*weights), bias, fixed=[1, 2], **attributes)


def test_float16_conv_transpose_adds_its_patches_in_float32():
    """Each patch is beyond float16, but neighbours cancel."""
    x, w = np.float16([[[300, 301, 303]]]), np.float16([[[300, -300]]])
    check_op("ConvTranspose", x, w, pads=[1, 1], want=np.float16([[[300, 600]]]), options={"preferredLayout": "NCHW"})


def test_col2im():
    feeds = {"x": normal(2, 12, 12)}
    nodes = [node("Col2Im", ["x", "image", "block"], ["y"], strides=[2, 1], pads=[1, 0, 1, 0])]
    model = model_of(nodes, feeds, {"image": np.int64([5, 6]), "block": np.int64([2, 3])})
    check(model, feeds)
