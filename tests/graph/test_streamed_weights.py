"""The weights of a large file go from there to the device, and the host keeps no copy."""

import os
import pickle
import tracemalloc

import numpy as np
import onnx
import pytest

import ortwgpu
from ortwgpu.support import stored
from tests.oracle import assert_close, model_from_text, normal, ort_results, webgpu_session
from tests.providers.webgpu.layers import Layer

FEEDS = {"x": normal(1, 1024)}


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(stored, "STREAMED_FROM_BYTES", 0)
    monkeypatch.setattr("ortwgpu.devices.native.upload._PIECE_BYTES", 2**20 + 256)


def gated(seed=0, bits=4):
    layer = Layer(bits)
    layer.random = np.random.default_rng(seed)
    text = f"a = {layer.product('x', 1024, 4096 if bits else 64)}  b = {layer.product('x', 1024, 4096 if bits else 64)}"
    return model_from_text(f"{text}  y = Mul(a, b)", FEEDS, layer.constants)


def save(model, folder, apart):
    onnx.save(model, folder / "m.onnx", save_as_external_data=apart, location="m.data")
    return folder / "m.onnx", folder / ("m.data" if apart else "m.onnx")


@pytest.mark.parametrize("apart", [False, True])
def test_weights_that_stand_side_by_side_never_pass_through_python(tmp_path, apart):
    [want], (path, data) = ort_results(gated(), FEEDS), save(gated(), tmp_path, apart)
    webgpu_session(path).run(None, FEEDS)  # imports and shaders
    tracemalloc.start()
    [got] = webgpu_session(path).run(None, FEEDS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_close(got, want, 1e-4)
    assert peak < data.stat().st_size / 3


@pytest.mark.parametrize("bits", [4, None])
def test_all_that_needs_the_arrays_still_gets_them(tmp_path, bits):
    [want], (path, _) = ort_results(gated(bits=bits), FEEDS), save(gated(bits=bits), tmp_path, True)
    options = ortwgpu.SessionOptions(optimized_model_filepath=str(tmp_path / "saved.onnx"))
    session = ortwgpu.InferenceSession(path, options)
    on_cpu = session.variant(["CPUExecutionProvider"])
    copied = pickle.loads(pickle.dumps(session.source))
    for each in session, on_cpu, webgpu_session(copied, device="plain"), webgpu_session(tmp_path / "saved.onnx"):
        assert_close(each.run(None, FEEDS)[0], want, 1e-4)
    assert ortwgpu.compare(on_cpu, session, FEEDS).first_divergence is None


def test_the_file_may_be_removed_or_replaced(tmp_path):
    path, _ = save(gated(), tmp_path, False)
    session = webgpu_session(path)
    onnx.save(gated(1), tmp_path / "other.onnx")
    os.replace(tmp_path / "other.onnx", path)
    assert_close(session.run(None, FEEDS)[0], ort_results(gated(), FEEDS)[0], 1e-4)


@pytest.mark.parametrize("content", [gated(1).SerializeToString(), b""], ids=["other weights", "cut short"])
def test_a_file_that_is_written_over_gives_an_error_and_never_other_weights(tmp_path, content):
    path, _ = save(gated(), tmp_path, False)
    os.utime(path, (1, 1))
    running, waiting = webgpu_session(path), webgpu_session(path)
    [before] = running.run(None, FEEDS)
    path.write_bytes(content)
    for _ in range(2):
        with pytest.raises(ortwgpu.OrtError, match="has changed since the model was opened"):
            waiting.run(None, FEEDS)
    np.testing.assert_array_equal(running.run(None, FEEDS)[0], before)


def test_a_small_file_may_change_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "STREAMED_FROM_BYTES", 2**28)
    path, data = save(gated(), tmp_path, True)
    session = webgpu_session(path)
    data.write_bytes(b"")
    assert_close(session.run(None, FEEDS)[0], ort_results(gated(), FEEDS)[0], 1e-4)
