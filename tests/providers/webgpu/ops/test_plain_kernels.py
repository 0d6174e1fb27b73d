"""The kernels that `kernels="plain"` chooses. test_fusion.py runs the plain attention on masks."""

import numpy as np
import pytest

from tests.oracle import check, check_op, model_from_text, normal

PLAIN = {"kernels": "plain"}


def plain_ones(session):
    return [row.kernel for row in session.kernel_choices if 'kernels is "plain"' in row.reason]


@pytest.mark.parametrize(
    ("a", "b"), [((5,), (5,)), ((2, 3, 8), (8,)), ((3, 1, 4, 7), (2, 7, 5)), ((70, 101), (101, 133)), ((3, 0), (0, 4))]
)
def test_matmul_follows_numpy(a, b):
    a, b = normal(*a), normal(*b, seed=1)
    assert plain_ones(check_op("MatMul", a, b, want=np.asarray(a @ b), options=PLAIN)) == ["product_plain"]


def test_float16_is_summed_in_float32_and_integers_exactly():
    ones, a = np.ones((2, 5000), np.float16), (normal(5, 7) * 9000).astype(np.int32)
    assert plain_ones(check_op("MatMul", ones, ones.T.copy(), want=np.full((2, 2), 5000, np.float16), options=PLAIN))
    assert plain_ones(check_op("MatMul", a, a.T.copy(), want=a @ a.T, options=PLAIN))


def test_a_gemm_with_an_epilogue():
    feeds = {"a": normal(8, 4), "b": normal(6, 8), "c": normal(6)}
    model = model_from_text("p = Gemm<transA=1, transB=1, alpha=2.0, beta=0.25>(a, b, c) y = Relu(p)", feeds)
    assert plain_ones(check(model, feeds, **PLAIN)) == ["product_plain"]


def test_a_sum_too_long_for_one_thread_goes_to_the_tuned_kernel():
    ones = np.ones((1, 70_000), np.float32)
    assert not plain_ones(check_op("MatMul", ones, ones.T.copy(), want=np.float32([[70_000]]), options=PLAIN))


@pytest.mark.parametrize(("dtype", "causal"), [(np.float32, 1), (np.float16, 0)])
def test_attention_with_shared_heads(dtype, causal):
    q, keys, values = normal(2, 4, 5, 6, dtype=dtype), normal(2, 2, 9, 6, dtype=dtype), normal(2, 2, 9, 7, dtype=dtype)
    session = check_op("Attention", q, keys, values, opset=23, is_causal=causal, options=PLAIN)
    assert plain_ones(session) == ["attend_plain"]
