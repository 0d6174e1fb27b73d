"""onnxruntime-web, both imports, in a headless Chromium with the real package."""

import functools
import http.server
import json
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from playwright.sync_api import sync_playwright

import ortwgpu
from ortwgpu.cli import main
from ortwgpu.devices.browser.workers import Worker
from ortwgpu.real.web.pages import PAGES
from ortwgpu.support.errors import OrtError
from tests.devices.browser import PATIENCE_S, WEBGPU_FLAGS, chromium_path
from tests.oracle import WEBGPU, assert_close, model_from_text, normal, ort_results

CPU = "CPUExecutionProvider"
ROOT = Path(__file__).parents[2]
ENTRIES = ("onnxruntime-web/webgpu", "onnxruntime-web")
EXAMPLE = ortwgpu.examples.one_fallback()
ENDLESS = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18]> g (int64 n, float x) => (float y) {
    y = Loop(n, "", x) <body = turn (int64 i, bool go, float a) => (bool on, float b) { on = Identity(go) b = Neg(a) }>
}""")


@pytest.fixture(scope="module", autouse=True)
def _the_browser_ends_with_these_tests():
    yield
    PAGES.close()


@pytest.fixture(scope="module", params=ENTRIES)
def web(request):
    with ortwgpu.OnnxRuntimeWebSession(EXAMPLE, entry=request.param) as session:
        yield session


def assert_runs(session):
    assert_close(session.run(None, EXAMPLE.feeds)[0], ort_results(EXAMPLE.model, EXAMPLE.feeds)[0], 1e-3)


def test_it_runs_and_says_why_a_node_falls_back(web):
    assert_runs(web)
    assert web.version == f"{web.runtime} {json.loads((web.package / 'package.json').read_text())['version']}"
    assert [(row.nodes, row.downloads, row.uploads) for row in web.costs()] == [(("determinant",), 1, 1)]
    assert "no kernel for Det" in web.why("determinant").reason
    assert "native provider's list" in " ".join(repr(web).split())
    assert not ortwgpu.compare_placement(web, ortwgpu.InferenceSession(EXAMPLE)).differences


def test_a_profile_has_the_devices_own_times(web):
    profile = web.profile(runs=2)
    for run in (profile.cold, profile.warm):
        timed = [event for event in run.events if event.lane == "device"]
        assert [event.node for event in timed] == ["encode", "tanh", "decode", "sigmoid"]
        assert 0 < run.device_us < run.wall_us


def test_every_value_agrees_with_ours(web):
    comparison = ortwgpu.compare(web, ortwgpu.InferenceSession(EXAMPLE, providers=[CPU]), EXAMPLE.feeds)
    assert (len(comparison.rows), comparison.first_divergence) == (6, None)


def test_a_providers_option_takes_effect():
    with ortwgpu.OnnxRuntimeWebSession(EXAMPLE, providers=[(WEBGPU, {"forceCpuNodeNames": "tanh"})]) as session:
        assert [row.node for row in session.assignments if row.cause == "forced"] == ["tanh"]


@pytest.mark.parametrize("entry", ENTRIES)
def test_external_data_and_feeds_of_other_types(entry, tmp_path):
    feeds = {
        "h": normal(3, dtype=np.float16),
        "i": np.int64([2**40, -1]),
        "m": np.array([True, False]),
        "x": normal(1, 40),
    }
    text = "y = MatMul(x, w) h2 = Identity(h) i2 = Add(i, i) m2 = Not(m)"
    model = model_from_text(text, feeds, {"w": normal(40, 50)}, ["y", "h2", "i2", "m2"])
    expected = ort_results(model, feeds)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    with ortwgpu.OnnxRuntimeWebSession(tmp_path / "m.onnx", entry=entry) as session:
        for got, want in zip(session.run(None, feeds), expected, strict=True):
            assert_close(got, want, 1e-3)


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize(
    ("text", "x", "w"),
    [
        ("y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(x)", (1, 2, 6, 8), None),
        ("y = AveragePool<kernel_shape = [2], strides = [2], ceil_mode = 1>(x)", (1, 2, 7), None),
        ("y = ConvTranspose<strides = [2, 2, 2]>(x, w)", (1, 2, 3, 3, 3), (2, 3, 2, 2, 2)),
        ("y = ConvTranspose<group = 2, pads = [1, 0, 0, 0, 1, 0]>(x, w)", (1, 4, 3, 3, 3), (4, 1, 2, 3, 2)),
    ],
)
def test_what_fails_under_the_plain_import_is_repaired(text, x, w):
    feeds = {"x": normal(*x)}
    model = model_from_text(f"[culprit] {text}", feeds, w and {"w": normal(*w)}, dynamic=False)
    fixed = ortwgpu.repair(model, feeds, runtime="onnxruntime-web")
    assert "'culprit'" in fixed.before.fault
    with ortwgpu.OnnxRuntimeWebSession(fixed.model, entry="onnxruntime-web") as session:
        assert len(session.copies) == 0
        assert_close(session.run(None, feeds)[0], ort_results(model, feeds)[0], 1e-4)


def test_a_package_in_another_folder_is_the_one_that_is_tried(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    package, feeds = ROOT / "node_modules" / "onnxruntime-web", {"x": normal(1, 2, 6, 8)}
    model = model_from_text(
        "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(x)", feeds, dynamic=False
    )
    with ortwgpu.OnnxRuntimeWebSession(model, entry="onnxruntime-web", package=package) as session:
        explorer = ortwgpu.explore(session, feeds)
        explorer.change(repairs=["exact"])
    assert_close(explorer.session.run(None, feeds)[0], ort_results(model, feeds)[0])
    variants = {"repaired": explorer.session.source}
    explorer.close()
    assert ortwgpu.compare_variants(variants, feeds, runtime="onnxruntime-web", package=package)[0].error < 1e-6
    with pytest.raises(OrtError, match="the runtime is 'onnxruntime'"):
        ortwgpu.repair(model, package=package)


@pytest.mark.sweep(one_in=2)
def test_the_webassembly_crosses_the_link_once(web, monkeypatch):
    sizes, send = [], Worker._send
    monkeypatch.setattr(
        Worker, "_send", lambda self, name, content: (sizes.append(len(content)), send(self, name, content))
    )
    with web.variant() as one, web.variant() as other:
        assert_runs(one)
        assert_runs(other)
    assert 0 < sum(sizes) < 2**20


def test_stop_a_lack_of_memory_and_a_closed_browser_each_leave_a_session_that_works():
    with ortwgpu.OnnxRuntimeWebSession(ENDLESS, providers=[CPU]) as session:
        threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            session.run(None, {"n": 2**60, "x": 1.0})
        assert session.run(None, {"n": 3, "x": 1.0}) == [-1]
        threading.Timer(1, PAGES.browser.close).start()
        with pytest.raises(OrtError, match="page was closed"):
            session.run(None, {"n": 2**60, "x": 1.0})
        assert session.run(None, {"n": 2, "x": 1.0}) == [1]
    model = model_from_text("big = ConstantOfShape(s) y = ReduceSum(big)", {"s": np.int64([1])})
    with ortwgpu.OnnxRuntimeWebSession(model, providers=[CPU]) as session:
        with pytest.raises(OrtError, match=r"(?i)alloc|memory"):
            session.run(None, {"s": np.int64([2**30 - 99])})
        assert session.run(None, {"s": np.int64([3])})[0] == 0


def test_the_browser_ends_when_its_parent_is_killed():
    script = "from ortwgpu.real.web.pages import PAGES; PAGES.find(); print(PAGES.browser.pid, flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        browser = psutil.Process(int(parent.stdout.readline()))
        family = [browser, *browser.children(recursive=True)]
        parent.kill()
    _, alive = psutil.wait_procs(family, timeout=20)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []


def test_the_explorer_switches_to_it_and_gives_its_code():
    explorer = ortwgpu.explore(EXAMPLE)
    explorer.change(runtime="onnxruntime-web")
    assert explorer.session.runtime == "onnxruntime-web"
    exec(explorer.code, made := {"EXAMPLE": EXAMPLE})
    with made["real"] as session:
        assert (session.runtime, len(session.copies)) == ("onnxruntime-web", 2)


def test_the_command_line_takes_it(tmp_path, capsys):
    onnx.save(EXAMPLE.model, path := str(tmp_path / "m.onnx"))
    assert main(["explain", path, "--runtime", "onnxruntime-web", "--json"]) == 0
    (baseline := tmp_path / "baseline.json").write_text(capsys.readouterr().out)
    assert main(["check", path, "--baseline", str(baseline)]) == 0


def test_explain_names_a_node_that_the_runtimes_own_error_does_not(tmp_path, capsys):
    text = "t = Tanh(x) [pool] p = MaxPool<kernel_shape = [2], strides = [2], ceil_mode = 1>(t) y = Tanh(p)"
    onnx.save(model_from_text(text, {"x": normal(1, 1, 5)}), path := str(tmp_path / "m.onnx"))
    assert main(["explain", path, "--runtime", "onnxruntime-web"]) == 1
    assert capsys.readouterr().out.startswith("FAILED: The model fails at 'pool' (MaxPool).")


def test_a_wrong_node_is_exported_with_a_page_that_shows_the_fault(tmp_path):
    """Under the plain import, DequantizeLinear misreads uint8 with a zero point."""
    feeds = {"q": np.arange(100, 228, dtype=np.uint8).reshape(1, 8, 16)}
    model = model_from_text('["</script>"] y = DequantizeLinear(q, s, z)', feeds, {"s": 0.5, "z": np.uint8(140)})
    with ortwgpu.OnnxRuntimeWebSession(model, entry="onnxruntime-web") as session:
        wrong = ortwgpu.compare(session, ortwgpu.InferenceSession(model, providers=[CPU]), feeds).first_divergence
        wrong.export(tmp_path / "node.onnx")
    assert (wrong.node, wrong.reproduces) == ("</script>", True)
    (tmp_path / "node_modules").symlink_to(ROOT / "node_modules")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = playwright.chromium.launch(executable_path=chromium_path(), args=WEBGPU_FLAGS).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/node.html")
        page.wait_for_function("result.textContent !== 'Running.'", timeout=PATIENCE_S * 1000)
        shown = page.inner_text("#result")
        server.shutdown()
    assert float(re.search(r"largest difference is (\S+),", shown)[1]) > 1


def test_what_is_missing_comes_with_the_line_that_installs_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for arguments in ({}, {"package": tmp_path}):
        with pytest.raises(OrtError, match="npm install onnxruntime-web"):
            ortwgpu.OnnxRuntimeWebSession(EXAMPLE, **arguments)
    monkeypatch.setenv("PATH", str(tmp_path))
    PAGES.close()
    with pytest.raises(OrtError, match=r"no Chrome.*Install one"):
        ortwgpu.OnnxRuntimeWebSession(EXAMPLE, package=ROOT / "node_modules" / "onnxruntime-web")
