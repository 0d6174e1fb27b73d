import math

import numpy as np
import pytest

from ortwgpu.analysis.distance import relative_error, ulp_rank


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("first", "second", "error"),
    [
        (floats(3, 4), floats(3, 4), 0),
        (floats(3, 4), floats(3, 3), 0.2),
        (floats(0, 0), floats(3, 4), 1),
        (floats(), floats(), 0),
        (floats(np.nan, np.inf, 0), floats(np.nan, np.inf, 0), 0),
        (floats(np.nan, 3, 4), floats(np.nan, 3, 3), 0.2),
        (floats(np.nan, 1), floats(1, 1), math.inf),
        (floats(np.inf, 1), floats(-np.inf, 1), math.inf),
        (floats(-3.4e38, 3, 4), floats(-3.4e38, 3, 3), 0.2),
        (floats(1, 1), floats(1), math.inf),
        (np.array([3e200, 4e200]), np.array([3e200, 3e200]), 0.2),
        (np.array([3, 4], np.uint8), np.array([3, 3], np.uint8), 0.2),
        (np.array(["a"], object), np.array(["b"], object), math.inf),
        ([floats(1), floats(3, 4)], [floats(1), floats(3, 3)], 0.2),
        (None, None, 0),
    ],
)
def test_relative_error_is_symmetric_and_sees_every_kind_of_difference(first, second, error):
    assert relative_error(first, second) == pytest.approx(error)
    assert relative_error(second, first) == pytest.approx(error)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_neighbouring_floats_are_one_ulp_apart_also_across_zero(dtype):
    values = np.array([-2, -0.0, 0, 1e-3, 1000], dtype)
    assert (ulp_rank(np.nextafter(values, dtype(np.inf))) - ulp_rank(values)).tolist() == [1] * 5
