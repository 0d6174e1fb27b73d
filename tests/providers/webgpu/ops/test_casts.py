"""Casts round, wrap and overflow as they do on the CPU."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.oracle import check_op, model_of, node, webgpu_session


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@pytest.mark.parametrize(
    ("x", "dtype"),
    [
        (np.float32([np.nan, np.inf, 0, -0.0, 1e-30, -2]), bool),
        (np.float32([-2.9, -0.5, 0.99, 2147483520, -(2**31)]), np.int32),
        (np.float32([-2.9, 0.99, 2**40, -(2**62)]), np.int64),
        (np.float32([0.5, 255.9, 128]), np.uint8),
        (np.int32([-1, 5, -(2**31)]), np.int64),
        (np.int32([-1, 5, -(2**31)]), np.uint64),
        (np.uint32([2**32 - 1, 5, 2**31]), np.int64),
        (np.int64([2**40 + 7, -(2**33) - 1, 200]), np.int32),
        (np.int64([2**40 + 7, -1, 200]), np.int8),
        (np.int64([2**32, 0, -1]), bool),
        (np.int64([2**40, -(2**62), 3]), np.float32),
        (np.int8([-128, -1, 127]), np.uint16),
        (np.array([True, False, True]), np.float16),
    ],
)
def test_cast(x, dtype):
    check_op("Cast", x, to=code(dtype), want=x.astype(dtype))


@pytest.mark.parametrize("back", [False, True], ids=["stored", "within a chain"])
def test_float16_rounds_ties_to_even_and_overflows(back):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    x = np.concatenate([halves, -ties, np.nextafter(ties, 1e9), np.float32([65519, 65520, -1e9, np.inf, np.nan])])
    nodes = [node("Cast", ["x"], ["half"], to=TensorProto.FLOAT16), node("Cast", ["half"], ["y"], to=TensorProto.FLOAT)]
    model = model_of(nodes, {"x": x}) if back else model_of(nodes[:1], {"x": x}, outputs=["half"])
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(webgpu_session(model).run(None, {"x": x})[0], x.astype(np.float16))


def test_cast_like_ignores_the_shape_of_its_example():
    check_op("CastLike", np.float32([1.5, -2.5]), np.zeros((3, 5), np.int32), want=np.int32([1, -2]))


@pytest.mark.parametrize(
    ("x", "dtype"),
    [
        (np.float32([1, -np.inf, -0.0]), np.int32),
        (np.float16([1, -2.5, 65504]), np.int16),
        (np.uint16([0x3C00, 0xC100, 0x7C00]), np.float16),
        (np.int8([-1, 5, -128]), np.uint8),
    ],
)
def test_bit_cast(x, dtype):
    check_op("BitCast", x, to=code(dtype), want=x.view(dtype), opset=26)
