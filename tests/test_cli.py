import subprocess
import sys

import onnx
import pytest

from ortwgpu import examples
from ortwgpu.cli import main
from ortwgpu.version import __version__


def shader(text):
    header = '=== WebGPU Shader code [Scale, Key="Scale:f32"]'
    return f"{header} Start ===\n\n{text}\n{header} End ===\n"


def ortwgpu(*arguments, stdin=b"", python_options=()):
    command = [sys.executable, *python_options, "-m", "ortwgpu", *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


@pytest.fixture
def model_path(tmp_path):
    onnx.save(examples.one_fallback().model, tmp_path / "model.onnx")
    return str(tmp_path / "model.onnx")


def test_version():
    assert ortwgpu("--version") == (0, f"ortwgpu {__version__}\n", "")


def test_a_clean_log_on_standard_input_passes_without_loading_the_runtime():
    status, output, imports = ortwgpu(
        "validate-shader-keys", stdin=(shader("a") * 2).encode("utf-8-sig"), python_options=["-X", "importtime"]
    )
    assert (status, output) == (0, "OK: 1 key, 2 shaders, 0 conflicts, 0 other problems\n")
    imported = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "ortwgpu.experiments.shader_keys" in imported
    assert not imported & {"numpy", "onnx", "wgpu", "matplotlib", "ortwgpu.display"}


def test_encoding_applies_to_standard_input():
    log = shader("a").encode("utf-16")
    assert ortwgpu("validate-shader-keys", "--encoding", "utf-16", stdin=log)[0] == 0
    status, output, error = ortwgpu("validate-shader-keys", stdin=log)
    assert (status, output, error.count("\n")) == (2, "", 1)
    assert "--encoding" in error


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (shader("a") + shader("b"), ["line 5: Conflict", "'Scale:f32'", "at line 1", "-a\n+b"]),
        (shader("a") + shader("a").partition("\n")[0], ["line 5: Unfinished block"]),
        ("nothing here\n", ["no shaders"]),
    ],
    ids=["conflict", "unfinished", "no shaders"],
)
def test_a_bad_log_fails_with_line_numbers(log, expected, tmp_path, capsys):
    (tmp_path / "log").write_text(log)
    assert main(["validate-shader-keys", str(tmp_path / "log")]) == 1
    output = capsys.readouterr().out
    assert [part for part in expected if part not in output] == []


@pytest.mark.parametrize("command", ["validate-shader-keys", "explain"])
def test_a_missing_file_is_one_line_on_standard_error(command, capsys):
    assert main([command, "missing.onnx"]) == 2
    output, error = capsys.readouterr()
    assert (output, error.count("\n")) == ("", 1)
    assert "missing.onnx" in error


def test_explain_names_the_fallback_and_writes_the_report(model_path, tmp_path, capsys):
    assert main(["explain", model_path, "--html", str(tmp_path / "report.html")]) == 0
    assert "Det" in capsys.readouterr().out
    assert "determinant" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_explain_uses_the_given_providers(model_path, capsys):
    assert main(["explain", model_path, "--providers", "CPUExecutionProvider"]) == 0
    assert "[CPU] 6 nodes" in capsys.readouterr().out
    assert main(["explain", model_path, "--providers", "CPUExecutionProvider,Abacus"]) == 2
    assert "'Abacus'" in capsys.readouterr().err


def test_explain_does_not_write_the_report_over_a_model(model_path):
    assert main(["explain", model_path, "--html", model_path]) == 2
    assert onnx.load(model_path) == examples.one_fallback().model


def test_adapters_lists_each_one(capsys):
    from ortwgpu.providers import webgpu

    assert main(["adapters"]) == 0
    assert capsys.readouterr().out.startswith(f"0: {webgpu.list_adapters()[0].name} (")


def test_without_adapters_it_says_how_to_get_one(monkeypatch, capsys):
    monkeypatch.setattr("ortwgpu.devices.native.wgpu_library.Wgpu.adapters", lambda _: [])
    assert main(["adapters"]) == 1
    assert "mesa-vulkan-drivers" in capsys.readouterr().err
