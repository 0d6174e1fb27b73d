"""Fused steps that cancel in algebra, though not in floating point, give what they would give one by one."""

import numpy as np
import pytest

from tests.oracle import check, model_from_text

FEEDS = {"x": np.float32([0, 0.3, -2.6, 7, 3e38, np.inf, -np.inf, np.nan]), "big": np.full(8, 1.5 * 2**23, np.float32)}


@pytest.mark.parametrize(
    "text",
    [
        "d = Sub(x, x) y = IsNaN(d)",
        "n = Neg(x) y = Add(x, n)",
        "s = Add(x, big) y = Sub(s, big)",  # rounds to a whole number
        "s = Sub(x, big) y = Add(big, s)",
        "p = Mul(x, big) q = Mul(big, x) d = Sub(p, q) y = IsNaN(d)",
    ],
)
def test_the_compiler_cannot_cancel_them(text):
    session = check(model_from_text(text, FEEDS), FEEDS)
    assert [row.op_type for row in session.assignments] == ["FusedElementwise"]
