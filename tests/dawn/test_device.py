"""What is particular to the Dawn device. With --dawn, any other test runs on it too."""

import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ortwgpu
from ortwgpu.devices import sharing
from ortwgpu.devices.native import dawn_library, wgpu_library
from ortwgpu.devices.protocol import Range
from ortwgpu.devices.tape import Command, Outline, Program, Tape
from ortwgpu.providers.webgpu import WebGpuExecutionProvider
from tests.dawn.test_matrix_products import halves
from tests.oracle import model_from_text, webgpu_session

FEEDS = halves(a=(32, 32), b=(32, 32))
PRODUCT = model_from_text("y = MatMul(a, b)", FEEDS)


def test_everything_that_we_call_is_in_the_library():
    files = [path for path in Path(dawn_library.__file__).parent.glob("*.py") if path.stem != "wgpu_library"]
    names = set(re.findall(r"\blib\.(\w+)", "".join(path.read_text(encoding="utf-8") for path in files)))
    assert len(names) > 30
    assert [name for name in names if not hasattr(dawn_library.library(False).lib, name)] == []


@pytest.mark.parametrize(
    ("is_software", "is_installed", "name"), [(False, True, "dawn:0"), (True, True, "0"), (False, False, "0")]
)
def test_auto_takes_dawn_on_a_hardware_gpu_where_it_is_installed(is_software, is_installed, name, monkeypatch):
    monkeypatch.undo()  # --dawn would make the choice
    found = wgpu_library.library().adapters()[0]
    sharing.find_device("native")
    as_told = found._replace(adapter=dataclasses.replace(found.adapter, is_software=is_software))
    monkeypatch.setattr(wgpu_library.Wgpu, "adapters", lambda _: [as_told])
    monkeypatch.setattr(sharing, "has_dawn", lambda: is_installed)
    assert sharing.find_device().name == name


def test_without_the_extra_the_error_has_the_line_that_installs_it():
    code = """import sys, ortwgpu; sys.modules["wgpudawn"] = None
ortwgpu.InferenceSession(ortwgpu.examples.mlp().model, providers=[("WebGpuExecutionProvider", {"device": "dawn"})])"""
    assert (
        'pip install "ortwgpu[dawn]"'
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


def test_the_view_counts_the_dispatches_on_tensor_cores_or_says_what_would_reach_them(request, unit):
    (with_dawn := webgpu_session(PRODUCT, device="dawn")).run(None, FEEDS)
    request.getfixturevalue("as_hardware")  # only now, since a GPU's tile takes lavapipe long to compile
    (without := webgpu_session(PRODUCT, device="native")).run(None, FEEDS)
    assert re.search(r"Tensor cores +1 of 1 dispatch", repr(with_dawn))
    assert f"tensor cores multiply them, {unit} at a time" in with_dawn.kernel_choices[0].reason
    assert "ortwgpu[dawn]" in repr(without) and "ortwgpu[dawn]" not in repr(with_dawn)


@pytest.mark.parametrize("options", [{"kernels": "plain"}, {"limits": "browser"}])
def test_options_that_rule_out_tensor_cores(options):
    session = webgpu_session(PRODUCT, device="dawn", **options)
    session.run(None, FEEDS)
    assert not any(choice.on_tensor_cores for choice in session.kernel_choices)


def test_tuning_results_pass_between_the_two_libraries():
    tuned = webgpu_session(PRODUCT, device="dawn", enableTuning=1)
    [want] = tuned.run(None, FEEDS)
    assert "subgroups of" in str(tuned.get_tuning_results())
    other = webgpu_session(PRODUCT, device="native")
    other.set_tuning_results(tuned.get_tuning_results(), error_on_invalid=True)
    np.testing.assert_allclose(other.run(None, FEEDS)[0], want, atol=2e-2)


def test_an_untrusted_shader_stays_inside_its_buffer():
    source = """@group(0) @binding(0) var<storage, read_write> y: array<u32>;
        @compute @workgroup_size(1) fn main() { let far = 1u << 28u; y[far] = 7u; }"""
    outline = Outline((Program("wild", source, (True,)),), (Command(0, ((0, 0),), 0, 256),), ("output",), (), 2**20)
    shared = sharing.find_device("dawn")
    with shared.lock:
        buffer = shared.current.allocate(16)
        shared.current.run(Tape(outline, (16,), ((1, 1, 1),), bytes(256)), [buffer])
        assert shared.current.read([Range(buffer, 0, 16)])[0].view(np.uint32).tolist() == [0, 0, 0, 7]


def test_a_users_own_kernel_gets_a_device_that_checks_every_index():
    provider = WebGpuExecutionProvider(device="dawn")

    @provider.kernels.register("Neg")
    def wild(k, x):
        y, text = k.empty(x.shape, x.dtype), "var<workgroup> few: array<f32, 2>;"
        text += "fn run(i: u32) { few[i + u.far] = 1.0; set_y(i, -get_x(i)); }"
        k.dispatch(text, reads={"x": x}, writes={"y": y}, threads=x.size, uniforms={"far": 2**29})
        return y

    feeds = {"x": np.float32([1, 2])}
    session = ortwgpu.InferenceSession(model_from_text("y = Neg(x)", feeds), providers=[provider])
    assert session.providers[0].memory == "webgpu:checked dawn:0"
    assert session.run(None, feeds)[0].tolist() == [-1, -2]


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize("scenario", ["eight_threads", "failed_allocations", "a_lost_device", "interrupts_during_runs"])
def test_the_process_survives(scenario):
    code = "from tests.conftest import take_dawn; take_dawn(setattr)\n"
    code += f"from tests.runtime import fault_scenarios; fault_scenarios.{scenario}()"
    ended = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr[-4000:]
