import logging

import numpy as np
import pytest

import ortwgpu
from tests.oracle import assert_close, check, model_of, node, normal, webgpu_session

X = {"x": normal(8)}
TWO_SLOPES = model_of(
    [node("LeakyRelu", ["x"], ["a"], "first", alpha=0.5), node("LeakyRelu", ["x"], ["y"], "second", alpha=0.25)],
    X,
    outputs=("a", "y"),
)
LEAKY = "fn run(i: u32) { let x = get_x(i); set_y(i, select(x, x * {{ alpha }}, x < 0.0)); }"
POINTERS = """struct Pair { x: f32, y: f32 }
fn fill(i: u32, into: ptr<function, f32>) { *into = get_x(i); }
fn run(i: u32) { var pair: Pair; var list: array<f32, 2>; var whole: f32; CALL; set_y(i, whole + pair.x + list[1]); }"""


@pytest.fixture(autouse=True)
def keep_planted_conflicts_out_of_the_shared_dump(monkeypatch):
    monkeypatch.delenv("ORT_WEBGPU_EP_SHADER_DUMP_FILE", raising=False)


def own_kernel(template=LEAKY, hint=None, **options):
    provider = ortwgpu.WebGpuExecutionProvider(options)

    @provider.kernels.register("LeakyRelu", pure=True)
    def leaky_relu(k, x, *, alpha):
        y = k.empty(x.shape, x.dtype)
        k.dispatch(
            template, reads={"x": x}, writes={"y": y}, threads=x.size, constants={"alpha": alpha}, cache_hint=hint
        )
        return y

    return ortwgpu.InferenceSession(TWO_SLOPES, providers=[provider])


def leaky(alpha):
    return np.where(X["x"] < 0, X["x"] * np.float32(alpha), X["x"])


def test_the_key_holds_every_constant_by_default():
    session = own_kernel(validationMode="full")
    assert_close(np.stack(session.run(None, X)), np.stack([leaky(0.5), leaky(0.25)]))
    assert len({shader.key for shader in session.shaders}) == 2


def test_a_hint_that_forgets_an_attribute_gives_a_wrong_result():
    session = own_kernel(hint="leaky")
    assert_close(session.run(None, X)[1], leaky(0.5))
    assert [shader.hits for shader in session.shaders] == [1]


def test_full_validation_catches_it_with_the_key_and_a_diff(tmp_path):
    session = own_kernel(hint="leaky", validationMode="full", shaderDumpFile=tmp_path / "dump")
    with pytest.raises(ortwgpu.OrtError, match=r"(?s)conflict.*\[leaky.*\n-.*0\.5.*\n\+.*0\.25") as caught:
        session.run(None, X)
    assert caught.value.node == "second"
    assert len(ortwgpu.validate_shader_keys(tmp_path / "dump").conflicts) == 1


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("fn run(i: u32) { set_y(i, nonsense); }", "(?s)does not compile.*nonsense"),
        ("{{ missing }}", "missing"),
        ("\n\n{{ 1 }", "Line 3"),
        (
            "\nfn run(i: u32) {\n\n\n  let y = {{ 2.0 }}\n  set_y(i, y); }",
            r"(?s)line 6 of.* 5 \|   let y = \{\{ 2.0 .*:6:3",
        ),
        ("fn run(i: u32) {\n  let y = get_x(i);\n  set_y(y, i);\n}", "line 3 of your text"),
        ("fn run(i: u32) {\n  set_y(i, 1.0);", "Is a `}` missing"),
        (POINTERS.replace("CALL", "fill(i, &pair.x)"), "pointer to a part"),
        (POINTERS.replace("CALL", "fill(i, &(list[1]))"), "pointer to a part"),
        (POINTERS.replace("CALL", "let part = &list[i % 2]; fill(i, part)"), "pointer to a part"),
    ],
)
def test_a_mistake_in_a_users_shader_names_the_node(template, message):
    session = own_kernel(template)
    for _ in range(2):
        with pytest.raises(ortwgpu.OrtError, match=message) as caught:
            session.run(None, X)
        assert caught.value.node == "first"
    check(TWO_SLOPES, X)


def test_a_pointer_to_a_whole_variable_is_fine():
    assert_close(own_kernel(POINTERS.replace("CALL", "fill(i, &whole)")).run(None, X)[0], X["x"])


def test_the_dump_file_and_the_log_are_in_orts_format(tmp_path, caplog):
    model, feeds = ortwgpu.examples.mlp()
    session = webgpu_session(model, shaderDumpFile=tmp_path / "dump")
    with caplog.at_level(logging.DEBUG, "ortwgpu"):
        session.run(None, feeds)
    (tmp_path / "log").write_text(caplog.text, encoding="utf-8")
    for name in ("dump", "log"):
        report = ortwgpu.validate_shader_keys(tmp_path / name)
        assert (report.ok, report.key_count) == (True, len(session.shaders))
    assert caplog.text.count("Starting program") == len(session.kernel_choices)


def test_a_new_length_compiles_nothing():
    session = webgpu_session(model_of([node("Softmax", ["x"], ["y"])], {"x": normal(1, 1)}, dynamic=True))
    for rows in (3, 5, 7):
        session.run(None, {"x": normal(rows, 12)})
    assert [shader.hits for shader in session.shaders] == [2]


def test_tuning_checks_and_times_candidates_and_its_choice_is_used():
    feeds = {"a": normal(20, 32), "b": normal(32, 24)}
    model = model_of([node("MatMul", ["a", "b"], ["y"])], feeds)
    results = check(model, feeds, enableTuning=True).get_tuning_results()
    [result] = results[0]["results"]["MatMul"].values()
    assert len(result["times_us"]) > 3
    assert result["choice"] == min(result["times_us"], key=result["times_us"].get)

    result["choice"] = max(result["times_us"], key=result["times_us"].get)
    session = webgpu_session(model)
    session.set_tuning_results(results)
    assert_close(session.run(None, feeds)[0], feeds["a"] @ feeds["b"])
    assert result["choice"] in session.kernel_choices[0].reason


@pytest.mark.parametrize(
    ("options", "message"),
    [({"splitk": "off"}, "Did you mean 'splitK'"), ({"splitK": "atomik"}, "'atomic'"), ({"adapterIndex": 99}, "0 is ")],
)
def test_a_bad_option_is_an_invalid_argument(options, message):
    with pytest.raises(ortwgpu.OrtError, match=message) as caught:
        webgpu_session(TWO_SLOPES, **options)
    assert caught.value.code == ortwgpu.StatusCode.INVALID_ARGUMENT


def test_orts_other_options_are_accepted_with_a_note():
    assert "enableInt64" in webgpu_session(TWO_SLOPES, enableInt64="1").summary.notes[0]
