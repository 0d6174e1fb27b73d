"""One to 64 rows times packed weights, laid out as for a GPU, against ONNX Runtime in float32."""

import numpy as np
import pytest

from ortwgpu.providers.webgpu.ops.products import few_rows_staging
from tests.oracle import model_from_text, normal, ort_results, webgpu_session
from tests.providers.webgpu.layers import Layer

pytestmark = pytest.mark.usefixtures("as_hardware")


def gated_layer(layer, depth):
    return f"""
        n, "", "", total = com.microsoft.SkipSimplifiedLayerNormalization(x, skip, {layer.vector(depth)})
        gate = {layer.product("n", depth, 22)}  up = {layer.product("n", depth, 22)}
        s = Sigmoid(gate)  active = Mul(gate, s)  y = Mul(active, up)"""


def errors_of(write, feeds, outputs=("y",), **settings):
    """Each row's relative error, and the reasons of the kernels."""
    exact, layer = Layer(**settings | {"accuracy_level": 0}), Layer(**settings)
    text, wide = write(exact), {name: np.float32(x) for name, x in feeds.items()}
    singles = {name: each if each.dtype == np.uint8 else np.float32(each) for name, each in exact.constants.items()}
    want = ort_results(model_from_text(text, wide, singles, outputs), wide)
    session = webgpu_session(model_from_text(write(layer), feeds, layer.constants, outputs))
    pairs = zip(session.run(None, feeds), want)
    errors = [np.linalg.norm(got - each, axis=-1) / np.linalg.norm(each, axis=-1) for got, each in pairs]
    return np.concatenate(errors, axis=None), " ".join(row.reason for row in session.kernel_choices)


@pytest.mark.sweep(one_in=3)
@pytest.mark.parametrize(
    ("rows", "settings", "reason", "tolerance"),
    [
        (1, {"bits": 4, "dtype": np.float16}, "stages the row once, as 16-bit integers", 1e-3),
        (1, {"bits": 8, "zero_points": True}, "stages the row once, as float32", 1e-5),
        (
            2,
            {"bits": 4, "accuracy_level": 4, "zero_points": True, "block_size": 64},
            "for 2 of them, staged as 16",
            1e-4,
        ),
        (13, {"bits": 4}, "for 4 of them, staged as float32", 1e-5),
        (7, {"bits": 2, "block_size": 16, "dtype": np.float16}, "for 4 of them, staged as float32", 1e-3),
    ],
)
def test_staged_rows_take_a_norm_and_a_gate_along(rows, settings, reason, tolerance, monkeypatch):
    monkeypatch.setattr(few_rows_staging, "LARGE", 1)
    depth, dtype = 2048 + 192, settings.get("dtype", np.float32)
    feeds = {"x": normal(1, rows, depth, dtype=dtype), "skip": normal(1, rows, depth, dtype=dtype, seed=1)}
    errors, reasons = errors_of(lambda layer: gated_layer(layer, depth), feeds, ("y", "total"), **settings)
    assert reason in reasons
    assert errors.max() < tolerance


def test_integers_keep_their_digits_at_any_scale_and_pass_on_a_nan():
    x = normal(6, 64) * np.float32([[1e-20], [1e-3], [1], [1e15], [1], [1]])
    x[2, ::16], x[4, 3], x[5, 9] = 1000, np.nan, np.inf
    with np.errstate(all="ignore"):
        errors, _ = errors_of(lambda layer: f"y = {layer.product('x', 64, 12)}", {"x": x}, bits=4, accuracy_level=4)
    assert errors[1:4].max() < 1e-4
    assert np.isnan(errors[4:]).all()


@pytest.mark.parametrize("rows", [9, 20, 37])
def test_rounded_rows_cut_k_into_slices_to_fill_the_device(rows, monkeypatch):
    monkeypatch.setattr(few_rows_staging, "_LITTLE_WORK", 1)

    def biased(layer):
        return f"p = {layer.product('x', 1568, 38)}  y = Add(p, {layer.vector(38)})"

    errors, reasons = errors_of(biased, {"x": normal(rows, 1568)}, bits=4, accuracy_level=4)
    assert "K is cut into 3 slices" in reasons
    assert errors.max() < 1e-2


def test_a_prompt_in_a_roomy_buffer_skips_the_unused_places_whatever_they_hold():
    text = 'y, a, b = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(x, "", "", k, v, last, total)'
    feeds = {
        "x": normal(1, 40, 32),
        "k": normal(1, 1, 200, 8),
        "v": normal(1, 1, 200, 8, seed=1),
        "last": np.int32([44]),
    }
    model = model_from_text(text, feeds, {"total": np.int32(200)})
    [want] = ort_results(model, feeds)
    feeds["k"][:, :, 45:] = feeds["v"][:, :, 45:] = np.nan
    session = webgpu_session(model)
    np.testing.assert_allclose(session.run(None, feeds)[0], want, atol=1e-5)
    assert "attend_staged" in [row.kernel for row in session.kernel_choices]
