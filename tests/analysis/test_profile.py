import json

import pytest

import ortwgpu
from ortwgpu import examples
from tests.analysis.planted import CPU, WEBGPU, on_cpu, on_webgpu


@pytest.fixture(scope="module")
def mixed():
    model, feeds = examples.one_fallback()
    return ortwgpu.InferenceSession(model).profile(feeds, runs=2)


def test_phases_add_up_to_the_wall_time(mixed):
    for run in (mixed.warm, mixed.cold):
        assert sum(run.phases.values()) == pytest.approx(run.wall_us)
        assert all(microseconds >= 0 for microseconds in run.phases.values())
        assert all(run.phases[phase] > 0 for phase in ("upload", "encode", "kernel", "wait", "download"))


def test_kernels_are_timed_where_they_run(mixed):
    lanes = {event.node: (event.provider, event.lane) for event in mixed.events if event.phase == "kernel"}
    assert lanes["determinant"] == (CPU, "host")
    assert lanes["encode"] == (WEBGPU, "device")
    assert "timestamp" in mixed.clock
    times = [row.duration_us for row in mixed.kernels]
    assert times == sorted(times, reverse=True)
    assert sum(times) == pytest.approx(mixed.warm.device_us + mixed.warm.phases["kernel"])


def test_only_the_cold_run_uploads_weights_even_if_the_session_has_run():
    model, feeds = examples.mlp()
    session = on_webgpu(model)
    session.run(None, feeds)
    profile = session.profile(feeds, runs=1)
    assert "weights" in {event.kernel for event in profile.cold.events}
    assert "weights" not in {event.kernel for event in profile.events}
    assert profile.warm.replayed and not profile.cold.replayed
    assert profile.warm.phases["compile"] == 0


def test_a_products_rate_comes_from_its_arithmetic():
    profile = on_webgpu(examples.deep_matmul(16, 32, 8), splitK="off").profile(runs=1, cold=False)
    operations = sum((row.gflop_per_s or 0) * row.duration_us * 1e3 for row in profile.nodes)
    assert operations == pytest.approx(2 * 16 * 32 * 8)
    assert profile.cold is None


def test_a_cpu_session_is_profiled_without_feeds():
    profile = on_cpu(examples.softmax_chain()).profile(runs=1)
    assert [event.node for event in profile.events] == ["scores", "softmax", "mix"]
    assert {row.op_type: row.nodes for row in profile.kernels} == {"MatMul": ("scores", "mix"), "Softmax": ("softmax",)}
    assert profile.warm.device_us == 0


def test_json_is_a_chrome_trace_and_html_the_view(mixed, tmp_path):
    entries = json.loads(mixed.save(tmp_path / "trace.JSON").read_text())
    assert {"model_run", "determinant_kernel_time"} <= {entry["name"] for entry in entries}
    assert {entry["cat"] for entry in entries} == {"Session", "Node", "Api"}
    assert "Profile of one_fallback" in mixed.save(tmp_path / "view.html").read_text()
    with pytest.raises(ortwgpu.OrtError, match=r"\.json, \.html or \.svg"):
        mixed.save(tmp_path / "trace.txt")


@pytest.mark.parametrize("runs", [0, 1.5, "3"])
def test_runs_must_be_a_count(runs):
    with pytest.raises(ortwgpu.OrtError, match="runs must be a whole number"):
        on_cpu(examples.mlp()).profile(runs=runs)


def test_each_node_has_its_median_and_spread_over_the_timed_runs():
    profile = ortwgpu.InferenceSession(ortwgpu.examples.one_fallback(), providers=[CPU]).profile(runs=3, cold=False)
    row = next(row for row in profile.nodes if row.nodes == ("determinant",))
    times = [event.duration_us for run in profile.timed for event in run.events if event.node == "determinant"]
    assert [row.fastest_us, row.duration_us, row.slowest_us] == sorted(times)
