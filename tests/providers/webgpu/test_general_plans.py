"""Once a node's sizes have changed a few times it is planned without its kernel, and nothing else differs."""

import gc
import math
import weakref

import numpy as np
import pytest

import ortwgpu
from ortwgpu.providers.webgpu.kernel.context import KernelContext, Target
from ortwgpu.providers.webgpu.kernel.sizes import Arithmetic, NoGeneralPlan
from tests.oracle import assert_close, model_from_text, normal, ort_results, webgpu_session

LENGTHS = [20, 24, 28, 32, 21, 22, 23, 25, 1, 2, 3, 4, 36, 64, 65, 130, 7, 40]
"""Alike at first, and then across every kind of threshold."""
CONSTANTS = {"w": normal(32, 48), "g": normal(32), "last": [-1], "rows": [1], "pairs": [0, -1, 2, 16], "half": 0.5}
CONSTANTS |= {"filter": normal(8, 2, 3, 3), "image": [1, 2, -1, 32], "table": normal(9, 32)}
MODELS = {
    "elementwise": "s = Mul(x, g) y = Tanh(s)",
    "product": "p = MatMul(x, w) y = Relu(p)",
    "norm": "y = LayerNormalization(x, g)",
    "reduction over the length": "y = ReduceSum(x, rows)",
    "views": "r = Reshape(x, pairs) t = Transpose<perm=[0,2,1,3]>(r) y = Neg(t)",
    "concatenation": "n = Neg(x) y = Concat<axis=1>(x, n)",
    "attention": "t = Transpose<perm=[0,2,1]>(x) p = MatMul(x, t) s = Mul(p, half) a = Softmax(s) y = MatMul(a, x)",
    "convolution": "i = Reshape(x, image) y = Conv<pads=[1,1,1,1]>(i, filter)",
}


def feeds_of(length, batch=2):
    return {"x": normal(batch, length, 32)}


def model_with(text):
    used = {name: value for name, value in CONSTANTS.items() if f" {name})" in text}
    model = model_from_text(text, feeds_of(1), used, dynamic=True)
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_value = 32
    return model


def kernels_called(session):
    return sum(run.planned for run in session.capture.latest)


def warmed(model, **options):
    session = webgpu_session(model, **{"validationMode": "basic", **options})
    for length in LENGTHS[:3]:
        session.run(None, feeds_of(length))
    return session


@pytest.mark.parametrize(
    "work",
    [
        lambda n: (n + 3) * n - 7 // n,
        lambda n: math.ceil(n / 4) * 4,
        lambda n: min(n, 12) + max(2 * n, 19),
        lambda n: 4 if n % 4 == 0 else 1,
        lambda n: (n, 3) == (9, 3) or -n,
        lambda n: (n - 8 and 1 << n.bit_length()) + 0,
    ],
)
def test_written_arithmetic_gives_what_the_function_gives_or_gives_up(work):
    arithmetic = Arithmetic()
    work_out = arithmetic.as_function("n", (work(arithmetic.size("n", 10)),))
    answered = [n for n in range(1, 40) if work_out(n) is not None]
    assert len(answered) > 1
    assert [work_out(n) for n in answered] == [(work(n),) for n in answered]


IN_NUMPY = [np.zeros, np.ceil, np.arange(3).clip, lambda n: n == np.int64(3), lambda n: np.int64(3) == n]


@pytest.mark.parametrize(
    "use", [range, int, float, math.sqrt, math.trunc, lambda n: n in {1, 2}, "ab".__mul__, *IN_NUMPY]
)
def test_a_size_gives_its_number_to_nothing_that_leaves_no_guard(use):
    with pytest.raises(NoGeneralPlan):
        use(Arithmetic().size("n", 10))


@pytest.mark.sweep(one_in=3)
@pytest.mark.parametrize("is_software", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_results_and_tapes_are_those_that_the_kernels_give(name, is_software, monkeypatch):
    monkeypatch.setattr(Target, "is_software", is_software)
    model, called = model_with(MODELS[name]), []
    session = webgpu_session(model)  # full validation asks the kernel too, and compares
    for length in LENGTHS:
        feeds = feeds_of(length)
        assert_close(session.run(None, feeds)[0], ort_results(model, feeds)[0], 2e-4)
        called.append(kernels_called(session))
    assert called[2] > 0 == called[3]


def test_a_size_that_had_stood_still_may_change_too():
    model = model_with(MODELS["product"])
    session, called = warmed(model), []
    for batch, length in (3, 24), (4, 24), (5, 20):
        feeds = feeds_of(length, batch)
        assert_close(session.run(None, feeds)[0], ort_results(model, feeds)[0])
        called.append(kernels_called(session))
    assert called == [1, 0, 0]


def test_views_tell_of_the_latest_sizes():
    model = model_with(MODELS["product"])
    session, fresh = warmed(model), webgpu_session(model)
    for each in session, fresh:
        each.run(None, feeds_of(32))
    assert (kernels_called(session), kernels_called(fresh)) == (0, 1)
    assert list(session.kernel_choices) == list(fresh.kernel_choices)
    assert session.capture.latest[0].tape == fresh.capture.latest[0].tape


def test_tuning_results_change_the_next_run_and_not_the_account_of_the_last():
    model = model_with(MODELS["product"])
    session, tuned = warmed(model), webgpu_session(model, enableTuning=True)
    for each in session, tuned:
        each.run(None, feeds_of(32))
    session.set_tuning_results(tuned.get_tuning_results())
    assert "tuning found" not in session.kernel_choices[0].reason
    for length in LENGTHS[:4]:
        session.run(None, feeds_of(length))
    assert kernels_called(session) == 1 and "tuning found" in session.kernel_choices[0].reason


def test_sizes_that_do_not_fit_still_get_the_kernels_error():
    def feeds(first, second):
        return {"a": normal(first, 4), "b": normal(second, 4)}

    session = webgpu_session(model_from_text("y = Add(a, b)", feeds(1, 1), dynamic=True), validationMode="basic")
    for length in 2, 3, 4, 5:
        session.run(None, feeds(length, length))
    assert kernels_called(session) == 0
    with pytest.raises(ortwgpu.OrtError, match=r"\[6, 4\] and \[7, 4\] cannot be broadcast"):
        session.run(None, feeds(6, 7))
    broadcast = feeds(6, 1)
    assert_close(session.run(None, broadcast)[0], broadcast["a"] + broadcast["b"])


def test_full_validation_finds_a_missing_guard(monkeypatch):
    monkeypatch.setattr(Arithmetic, "guard", lambda self, condition, holds=True: holds)
    session = warmed(model_with(MODELS["product"]), validationMode="full")
    with pytest.raises(ortwgpu.OrtError, match="general plan differs"):
        session.run(None, feeds_of(1000))


def test_a_fault_in_a_kernel_is_not_taken_for_the_lack_of_a_general_plan(monkeypatch):
    empty = KernelContext.empty

    def faulty(k, shape, dtype):
        return empty(k, shape, dtype) if all(type(size) is int for size in shape) else k.emtpy

    monkeypatch.setattr(KernelContext, "empty", faulty)
    with pytest.raises(ortwgpu.OrtError, match="emtpy"):
        warmed(model_with(MODELS["elementwise"]))


def test_a_users_kernel_gets_only_ints():
    provider, seen = ortwgpu.WebGpuExecutionProvider(), []

    @provider.kernels.register("Neg", pure=True)
    def negate(k, x):
        seen.append(x.shape[1])
        y = k.empty(x.shape, x.dtype)
        k.dispatch("fn run(i: u32) { set_y(i, -get_x(i)); }", reads={"x": x}, writes={"y": y}, threads=x.size)
        return y

    session = ortwgpu.InferenceSession(model_with("y = Neg(x)"), providers=[provider])
    for length in LENGTHS:
        session.run(None, feeds_of(length))
    assert list(map(str, seen)) == list(map(str, LENGTHS))


def test_general_plans_do_not_keep_a_dropped_sessions_buffers():
    session = warmed(model_with(MODELS["product"]))
    session.run(None, feeds_of(32))
    buffers = weakref.ref(session.providers[0].workspace.buffers)
    gc.disable()
    try:
        del session
        assert buffers() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("bounds", ["length, end, one", "one, length, one", "one, end, length"])
def test_any_bound_of_a_range_may_follow_a_size(bounds):
    text = f"s = Shape(x) length = Gather(s, one) end = Add(length, three) r = Range({bounds}) f = Cast<to=1>(r)"
    constants = {"one": np.int64(1), "three": np.int64(3)}
    model = model_from_text(f"{text} t = ReduceSum(f) y = Mul(x, t)", feeds_of(1), constants, dynamic=True)
    for session in webgpu_session(model), ortwgpu.InferenceSession(model):
        for feeds in map(feeds_of, LENGTHS[:7]):
            assert_close(session.run(None, feeds)[0], ort_results(model, feeds)[0])
