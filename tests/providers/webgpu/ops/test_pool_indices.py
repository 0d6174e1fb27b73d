"""MaxPool's second output."""

import numpy as np
import pytest

from tests.oracle import check_op, normal


@pytest.mark.parametrize(("dtype", "storage_order"), [(np.float32, 0), (np.float32, 1), (np.int8, 0)])
def test_indices_name_the_first_of_equal_maxima(dtype, storage_order):
    window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1], "dilations": [1, 2]}
    check_op("MaxPool", normal(2, 3, 5, 6).round().astype(dtype), outputs=2, storage_order=storage_order, **window)
