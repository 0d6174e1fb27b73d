"""Everything works on the browser's device as on the native one, and asks little of the network."""

import gc
import json
import re

import numpy as np
import pytest

import ortwgpu
from ortwgpu.devices.browser import memory
from ortwgpu.providers import CPU
from tests.devices.browser import browser_link_on_a_line
from tests.oracle import WEBGPU, assert_close, check, model_from_text, normal, ort_results, webgpu_session

X = {"x": normal(4, 64)}
LAYER = model_from_text("h = MatMul(x, w) y = Softmax(h)", X, {"w": normal(64, 32)}, dynamic=True)


@pytest.fixture(scope="module")
def connected():
    with browser_link_on_a_line() as both:
        yield both


@pytest.fixture
def link(connected):
    return connected[0]


@pytest.fixture
def line(connected):
    yield connected[1]
    connected[1].latency_s = 0


def trips(link, action, *arguments):
    before = link.round_trips
    action(*arguments)
    return link.round_trips - before


def heavy_layer(seed):
    """With 4 MiB of weights."""
    return model_from_text("y = MatMul(x, w)", X, {"w": normal(64, 16384, seed=seed)})


@pytest.mark.parametrize("example", ["conv_net", "transformer"])
def test_a_model_runs_in_the_page_and_a_warm_run_is_one_round_trip(link, example):
    model, feeds = getattr(ortwgpu.examples, example)()
    session = ortwgpu.InferenceSession(model)  # with the CPU for shapes, which would otherwise be read back
    for _ in range(2):
        assert_close(session.run(None, feeds)[0], ort_results(model, feeds)[0], 1e-4)
    assert {row.op_type for row in session.assignments if row.provider == CPU} <= {"Shape", "Gather", "Concat"}
    assert session.adapter.backend == "Browser" and link.adapter.name in repr(session)
    assert trips(link, session.run, None, feeds) == 1


def test_int64_is_exact_and_float16_runs_without_their_features(link):
    assert not {"shader-int64", "shader-f16"} & link.adapter.features
    feeds = {"i": np.int64([3_000_000_001, -7, 2**31]), "h": normal(7, dtype=np.float16)}
    check(model_from_text("y = Mul(i, i) z = Add(h, h)", feeds, outputs=("y", "z")), feeds)


def test_a_session_may_keep_to_the_native_adapter(link):
    assert trips(link, lambda: check(LAYER, X, device="native")) == 0
    assert ortwgpu.connect_browser() is link


def test_new_shapes_send_little(link, line):
    session = check(LAYER, X)
    before, shorter = line.bytes_to_page, {"x": normal(3, 64)}
    assert_close(session.run(None, shorter)[0], ort_results(LAYER, shorter)[0])
    assert line.bytes_to_page - before < shorter["x"].nbytes + 500


def test_large_inputs_and_outputs_cross_in_pieces(link):
    feeds = {"x": normal(3_000_001)}
    [y] = webgpu_session(model_from_text("y = Neg(x)", feeds)).run(None, feeds)
    np.testing.assert_array_equal(y, -feeds["x"])


def test_weights_cross_once_for_all_sessions_of_a_model(link, line):
    model, sent = heavy_layer(1), [line.bytes_to_page]
    for options in ({}, {}, {"enableGraphCapture": False}):  # each session is gone before the next is made
        assert_close(webgpu_session(model, **options).run(None, X)[0], ort_results(model, X)[0])
        sent.append(line.bytes_to_page)
    first, *later = np.diff(sent)
    assert first > 4 * 2**20 and max(later) < 20_000
    check(heavy_layer(2), X)  # the same name and size, and other numbers


def test_spare_weights_are_dropped_and_those_in_use_are_not(link, line, monkeypatch):
    monkeypatch.setattr(memory, "MOST_SPARE_BYTES", 0)
    kept = check(heavy_layer(3), X)
    check(heavy_layer(4), X)
    gc.collect()
    check(LAYER, X)
    before = line.bytes_to_page
    assert_close(kept.run(None, X)[0], ort_results(heavy_layer(3), X)[0])
    assert line.bytes_to_page - before < 20_000
    check(heavy_layer(4), X)
    assert line.bytes_to_page - before > 4 * 2**20


def test_a_slow_upload_shows_its_progress(link, line, capsys):
    line.latency_s = 1.2 * memory._QUIET_SECONDS
    webgpu_session(heavy_layer(5)).run(None, X)
    assert re.search(r"Weights to the browser.*/4\.19M", capsys.readouterr().err)


def test_a_decoders_cache_stays_in_the_page_and_a_token_is_one_round_trip(link, line):
    def step(length):
        lengths = {"last": np.int32([length]), "total": np.array(length + 1, np.int32)}
        return {name: normal(1, 1, 64, seed=3 * length + seed) for seed, name in enumerate("qkv")} | lengths

    cache = {"past_k": normal(1, 2, 200, 32), "past_v": normal(1, 2, 200, 32, seed=1)}
    attention = "com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>(q, k, v, past_k, past_v, last, total)"
    model = model_from_text(f"y, ks, vs = {attention}", step(200) | cache, None, ("y", "ks", "vs"), dynamic=True)
    session = ortwgpu.InferenceSession(model)
    binding = session.io_binding()
    on_device = [ortwgpu.OrtValue.ortvalue_from_numpy(each, "webgpu") for each in cache.values()]
    for length in range(200, 206):
        for name, array in step(length).items():
            binding.bind_cpu_input(name, array)
        for name, value in zip(cache, on_device):
            binding.bind_ortvalue_input(name, value)
        for name, device in {"y": "cpu", "ks": "webgpu", "vs": "webgpu"}.items():
            binding.bind_output(name, device)
        before = line.bytes_to_page
        cost = trips(link, session.run_with_iobinding, binding), line.bytes_to_page - before
        y, *on_device = binding.get_outputs()
        want, cache["past_k"], cache["past_v"] = ort_results(model, step(length) | cache)
        assert_close(y.numpy(), want, 1e-4)
    assert cost[0] == 1 and cost[1] < 3000
    assert_close(on_device[0].numpy(), cache["past_k"])


def test_a_fault_in_a_shader_comes_back_and_the_next_run_is_sound(link):
    feeds = {"x": normal(4), "i": np.int32([1])}
    session = check(model_from_text("y = Gather(x, i)", feeds), feeds)
    with pytest.raises(ortwgpu.OrtError, match="ind"):
        session.run(None, feeds | {"i": np.int32([9])})
    assert session.run(None, feeds)[0] == feeds["x"][1]


def test_a_students_wgsl_runs_and_a_mistake_comes_back_with_its_line(link, monkeypatch):
    monkeypatch.delenv("ORT_WEBGPU_EP_SHADER_DUMP_FILE", raising=False)

    def doubling(expression):
        provider = ortwgpu.WebGpuExecutionProvider()

        @provider.kernels.register("Abs")
        def twice(k, x):
            y = k.empty(x.shape, x.dtype)
            source = f"fn run(i: u32) {{\n    set_y(i, {expression});\n}}"
            k.dispatch(source, reads={"x": x}, writes={"y": y}, threads=x.size)
            return y

        return ortwgpu.InferenceSession(model_from_text("y = Abs(x)", X), providers=[provider])

    broken = doubling("2 * gett_x(i)")
    with pytest.raises(ortwgpu.OrtError, match=r"(?s)does not compile.*gett_x.*set_y\(i, 2 \* gett_x") as caught:
        broken.run(None, X)
    assert set(re.findall(r"[Ll]ine (\d+)", str(caught.value))) == {"2"}
    assert_close(doubling("2 * get_x(i)").run(None, X)[0], 2 * X["x"])


def test_the_profile_has_a_lane_for_the_network_and_keeps_it_out_of_kernel_times(link, line, tmp_path):
    session = check(LAYER, X)
    line.latency_s = 0.05
    before = link.round_trips
    profile = session.profile(X, runs=1, cold=False)
    assert link.round_trips - before == 4  # three plain runs, and the timed one
    there, back = (event for event in profile.events if event.lane == "network")
    kernels = [event for event in profile.events if event.lane == "device"]
    assert len(kernels) == len(session.kernel_choices)
    assert profile.warm.phases["network"] >= 49_000 and min(profile.warm.phases.values()) >= 0
    assert there.start_us + there.duration_us <= kernels[0].start_us + 1
    assert kernels[-1].start_us + kernels[-1].duration_us <= back.start_us + 200  # the page's clock is rounded
    assert "network" in [label.get_text() for label in profile.plot().get_yticklabels()]
    assert "to the browser and back" in repr(profile)
    assert "network: to the page" in [
        each["name"] for each in json.loads(profile.save(tmp_path / "t.json").read_text())
    ]


def test_inspect_compare_and_review(link):
    session = webgpu_session(LAYER)
    assert_close(session.inspect(X)["h"], X["x"] @ normal(64, 32), 1e-4)
    assert "No node diverges" in repr(ortwgpu.compare(session, ortwgpu.InferenceSession(LAYER, providers=[CPU]), X))
    assert not ortwgpu.review(session, X).findings


def test_split_k(link):
    variants = ortwgpu.compare_split_k((4, 1024, 8), runs=2, slices=4).variants
    assert [len(each.k_slices) > 1 for each in variants.values()] == [False, True, True]
    assert all(each.error < 1e-5 and each.device_us > 0 for each in variants.values())


def test_tuning_times_kernels_by_the_devices_clock(link, line):
    feeds = {"x": normal(2, 64)}
    model = model_from_text("y = MatMul(x, w)", feeds, {"w": normal(64, 8)})
    line.latency_s = 0.05
    session = check(model, feeds, enableTuning=True)
    [results] = [each["results"] for each in session.get_tuning_results() if each["ep"] == WEBGPU]
    [[result]] = [problems.values() for problems in results.values()]
    assert 0 < result["times_us"][result["choice"]] < line.latency_s * 1e6
