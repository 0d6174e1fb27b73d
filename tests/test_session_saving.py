"""Optimized models and tuning results on disk. The files in runtime/format_1 must open in every later release."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import ortwgpu
from ortwgpu.providers import CPU
from tests.fakes import WEBGPU, assert_same, checked, floats, oracle, parse, refused, session

FORMAT_1 = Path(__file__).parent / "runtime" / "format_1"
COMPATIBILITY = f"ep_compatibility_info.{WEBGPU}"
PRODUCT = parse("(float[8,16] x, float[16,8] u) => (float[8,8] y) { y = MatMul(x, u) }")
FACTORS = {"x": floats(8, 16), "u": floats(16, 8)}


@pytest.mark.parametrize(
    "example", [ortwgpu.examples.conv_net(), ortwgpu.examples.transformer(1)], ids=lambda e: e.name
)
def test_a_saved_model_is_standard_onnx_and_opens_as_it_was(example, tmp_path):
    path = tmp_path / "оптимум.onnx"
    first = checked(example.model, example.feeds, WEBGPU, optimized_model_filepath=path)
    expected = first.run(None, example.feeds)
    onnx.checker.check_model(onnx.load(path), full_check=True)
    assert onnx.load(path).functions
    assert_same(oracle(path).run(None, example.feeds), expected)

    again = session(path, WEBGPU)
    assert again.compatibility[WEBGPU].name == "EP_SUPPORTED_OPTIMAL"
    assert (again.get_inputs(), again.get_outputs()) == (first.get_inputs(), first.get_outputs())
    assert len(again.assignments) == len(first.assignments)
    assert_same(again.run(None, example.feeds), expected)


def saved_and_checked(model, feeds, path, *providers):
    """The saved model gives the original's results on each of the feeds, here and in ONNX Runtime."""
    first = session(model, *providers, optimized_model_filepath=path)
    original, again = oracle(model), session(path, *providers)
    assert again.get_inputs() == first.get_inputs()
    for each in feeds:
        assert_same(again.run(None, each), original.run(None, each))
        assert_same(oracle(onnx.load(path)).run(None, each), original.run(None, each))


def test_a_saved_model_does_not_take_equally_named_dimensions_for_equal(tmp_path):
    model = parse("""(float[d,?,d,d] x) => (float[?,?,?] y) <int64[2] front = {1, -1}> {
        r = Relu(x) w = Shape<start=3>(r) t = Concat<axis=0>(front, w) y = Reshape(r, t) }""")
    saved_and_checked(model, [{"x": floats(1, 3, 4, 6)}, {"x": floats(2, 1, 2, 2)}], tmp_path / "saved.onnx", WEBGPU)


@pytest.mark.parametrize("counter", ["int64", "int64[1]"])
def test_a_saved_loop_runs_in_onnx_runtime(counter, tmp_path):
    model = parse(f"""(int64 n, float[3,2] x) => (float[3,2] y, float[] z, float[] rows) <bool go = {{1}}> {{
        y, z, rows = Loop(n, go, x) <body = turn ({counter} i, bool c, float[3,2] a)
            => (bool d, float[3,2] b, float[3,2] e, float[] row) {{
            d = Identity(c) b = Tanh(a) e = Neg(a) row = Gather(x, i) }}> }}""")
    saved_and_checked(model, [{"n": np.array(3), "x": floats(3, 2)}], tmp_path / "saved.onnx", WEBGPU)
    no_turn = {"n": np.array(0), "x": floats(3, 2)}
    assert session(tmp_path / "saved.onnx").run(["z"], no_turn)[0].shape == (0, 3, 2)


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize("suffix", [".onnxtxt", ".json", ".textproto", ".bin"])
def test_a_model_is_saved_in_the_format_of_its_extension(suffix, tmp_path):
    example = ortwgpu.examples.transformer(1)
    saved_and_checked(example.model, [example.feeds], tmp_path / f"saved{suffix}", WEBGPU)


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64, np.int8, np.uint64, np.bool_])
def test_weights_saved_as_text_keep_every_bit(dtype, tmp_path):
    weights = np.abs(floats(300) * 30).astype(dtype)
    if weights.dtype.kind == "f":
        weights[:4] = np.inf, -np.inf, np.nan, np.finfo(dtype).smallest_subnormal
    model = parse("(int64[n] i) => () { y = Gather(w, i) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info("y"))
    session(model, optimized_model_filepath=tmp_path / "saved.onnxtxt")
    (got,) = session(tmp_path / "saved.onnxtxt").run(None, {"i": np.arange(300)})
    np.testing.assert_array_equal(got, weights, strict=True)


def test_a_model_is_saved_under_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    session(PRODUCT, optimized_model_filepath="~/saved.onnx")
    assert (tmp_path / "saved.onnx").is_file()


def with_metadata(model, **changes):
    onnx.helper.set_model_props(model, {entry.key: entry.value for entry in model.metadata_props} | changes)
    return model


def test_webgpu_gives_each_of_the_other_compatibility_answers(tmp_path):
    path = tmp_path / "saved.onnx"
    assert session(PRODUCT, WEBGPU, optimized_model_filepath=path).compatibility[WEBGPU].name == "EP_NOT_APPLICABLE"
    info = json.loads(session(path).get_modelmeta().custom_metadata_map[COMPATIBILITY])
    elsewhere = with_metadata(onnx.load(path), **{COMPATIBILITY: json.dumps(info | {"adapter": "another"})})
    assert checked(elsewhere, FACTORS, WEBGPU).compatibility[WEBGPU].name == "EP_SUPPORTED_PREFER_RECOMPILATION"
    newer = with_metadata(onnx.load(path), **{COMPATIBILITY: json.dumps(info | {"compiler": 999})})
    refused("FAIL", "EP_UNSUPPORTED", session, newer, WEBGPU)


def test_a_saved_model_from_a_later_format_is_refused():
    later = with_metadata(onnx.load(FORMAT_1 / "saved.onnx"), **{"ortwgpu.format_version": "2"})
    refused("INVALID_GRAPH", "format version '2'", session, later)


def test_a_model_that_cannot_be_saved_names_the_path(tmp_path):
    refused("FAIL", "Cannot write.*nowhere", session, PRODUCT, optimized_model_filepath=tmp_path / "nowhere/saved.onnx")


@pytest.mark.parametrize("provider", [WEBGPU, CPU])
def test_a_saved_model_of_format_1_opens(provider):
    running = session(FORMAT_1 / "saved.onnx", provider)
    assert running.get_modelmeta().custom_metadata_map["ortwgpu.format_version"] == "1"
    assert running.run(None, {"x": [[1, 2], [3, -4]]})[0].tolist() == [[8, 9], [0, 0]]


def test_tuning_results_of_format_1_open():
    running = session(PRODUCT, WEBGPU)
    with pytest.warns(UserWarning, match="they were measured with"):
        running.set_tuning_results(FORMAT_1 / "tuning.json")
    (stored,) = json.loads((FORMAT_1 / "tuning.json").read_text())
    stored["validators"] = running.get_tuning_results()[0]["validators"]
    running.set_tuning_results([stored], error_on_invalid=True)
    assert running.get_tuning_results()[0]["results"] == stored["results"]
    assert_same(running.run(None, FACTORS), [FACTORS["x"] @ FACTORS["u"]])


@pytest.fixture(scope="module")
def tuned():
    results = checked(PRODUCT, FACTORS, (WEBGPU, {"enableTuning": True})).get_tuning_results()
    assert results[0]["results"]
    return results


@pytest.mark.parametrize("encoding", [None, "utf-8", "utf-8-sig", "utf-16"])
def test_tuning_results_round_trip_as_text_and_as_windows_saves_them(tuned, encoding, tmp_path):
    source = json.dumps(tuned, indent=2).replace("\n", "\r\n")
    if encoding:
        (tmp_path / "настройки.json").write_bytes(source.encode(encoding))
        source = str(tmp_path / "настройки.json")
    running = session(PRODUCT, WEBGPU)
    running.set_tuning_results(source, error_on_invalid=True)
    assert running.get_tuning_results() == tuned


def test_loaded_results_replace_the_choice_that_a_tape_holds(tuned):
    running = checked(PRODUCT, [FACTORS] * 3, WEBGPU)
    before = running.kernel_choices[0].reason
    running.set_tuning_results(tuned)
    assert_same(running.run(None, FACTORS), [FACTORS["x"] @ FACTORS["u"]])
    assert running.kernel_choices[0].reason != before


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"validators": {"adapter": "another"}}, "measured with adapter 'another'"),
        ({"format_version": 2}, "format version 2"),
        ({"ep": "CUDAExecutionProvider"}, "no such provider"),
        ({"results": {"MatMul": {"8x8": 3}}}, "malformed"),
    ],
)
def test_results_that_do_not_fit_are_refused_whole(tuned, change, cause):
    running = session(PRODUCT, WEBGPU)
    refused("INVALID_ARGUMENT", cause, running.set_tuning_results, [tuned[0] | change], error_on_invalid=True)
    assert running.get_tuning_results()[0]["results"] == {}


def test_results_in_a_models_metadata_load_by_themselves(tuned):
    model = onnx.ModelProto.FromString(PRODUCT.SerializeToString())
    assert session(with_metadata(model, tuning_results=json.dumps(tuned)), WEBGPU).get_tuning_results() == tuned
    with pytest.warns(UserWarning, match="own tuning results are not used"):
        running = session(with_metadata(model, tuning_results="{"), WEBGPU)
    assert np.shape(running.run(None, FACTORS)[0]) == (8, 8)
