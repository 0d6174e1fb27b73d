"""Chromium's adapter has neither 64-bit integers nor float16, and its `exp` drops NaN."""

import numpy as np
import pytest

from tests.devices.browser import browser_link
from tests.oracle import check, check_op, model_from_text, normal

IN_THE_PAGE = {"device": "browser"}


@pytest.fixture(scope="module", autouse=True)
def _link():
    with browser_link():
        yield


def test_int64_is_exact_and_replays():
    feeds = {"a": np.int64([2**53 + 1, -(2**40) - 3, 7]), "b": np.int64([-3, 2**33, -2])}
    model = model_from_text("q = Div(a, b) m = Mod(a, b) p = Mul(q, b) y = Add(p, m)", feeds)
    session = check(model, feeds, [np.int64([2**53 + 1, -(2**40) + 2**33 - 3, 5])], **IN_THE_PAGE)
    assert session.capture.replays > 0


def test_float16_of_an_odd_length():
    check_op("Gather", normal(5, 3, dtype=np.float16), np.int64([4, -5, 2]), tolerance=1e-30, options=IN_THE_PAGE)


def test_nan_is_kept():
    x = np.float32([[np.nan, 0], [0, 0]])
    check_op("Sigmoid", x, want=np.float32([[np.nan, 0.5], [0.5, 0.5]]), options=IN_THE_PAGE)
    check_op("Softmax", x, want=np.float32([[np.nan, np.nan], [0.5, 0.5]]), options=IN_THE_PAGE)
