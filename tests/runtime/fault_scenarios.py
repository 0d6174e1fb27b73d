"""What could end or hang a process. tests/test_faults.py runs each function in a process of its own."""

import contextlib
import faulthandler
import gc
import itertools
import multiprocessing
import signal
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx

import ortwgpu
from ortwgpu.devices.protocol import OutOfDeviceMemory
from ortwgpu.providers import CPU
from ortwgpu.providers.webgpu.running.buffers import Buffer
from tests.fakes import WEBGPU, assert_same, floats, parse, refused, session

LAYER = "(float[n,16] x, float[16,16] w) => (float[n,16] y) { p = MatMul(x, w) s = Tanh(p) y = Add(s, x) }"
SPLIT = (WEBGPU, {"forceCpuNodeNames": "s"})
ENDLESS = """(float[2] x, bool forever) => (float[2] y) {
    y = Loop("", forever, x) <body = body (int64 i, bool on, float[2] s) => (bool go, float[2] t) {
        go = Identity(on) t = Neg(s) }> }"""


def layer(provider=WEBGPU):
    model = parse(LAYER)
    model.graph.input.pop()
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats(16, 16), "w"))
    return session(model, provider)


def assert_right(running, rows=4, seed=0):
    x = floats(rows, 16, seed=seed)
    assert_same(running.run(None, {"x": x}), [np.tanh(x @ floats(16, 16)) + x])


def in_another_thread(action, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(action, *arguments).result()


def interrupt_after(seconds):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, seconds)


def interrupts_during_runs():
    random, kept = np.random.default_rng(0), []
    sessions = [layer(), layer(SPLIT), layer((WEBGPU, {"enableGraphCapture": False}))]
    for trial in range(180):
        running, feeds = sessions[trial % 3], {"x": floats(1 + trial % 20, 16)}
        try:
            interrupt_after(random.uniform(1e-5, 2e-3))
            for _ in range(200):  # Python drops an interrupt that lands in a finalizer, so this cannot be endless
                running.run(None, feeds)
            interrupt_after(0)
        except KeyboardInterrupt as interrupt:
            kept.append(interrupt)  # as a notebook does
        in_another_thread(assert_right, running, 1 + trial % 20, trial)
    assert len(kept) > 90


def an_endless_loop_is_interrupted_or_terminated():
    for provider in (CPU, WEBGPU):
        running, feeds = session(ENDLESS, provider), {"x": [1, 2], "forever": True}
        with contextlib.suppress(KeyboardInterrupt):
            interrupt_after(0.2)
            running.run(None, feeds)
        options = ortwgpu.RunOptions()
        threading.Timer(0.2, setattr, [options, "terminate", True]).start()
        refused("FAIL", "terminate", running.run, None, feeds, options)
        refused("FAIL", "terminate", running.run, None, feeds | {"forever": False}, options)
        options.terminate = False
        assert running.run(None, feeds | {"forever": False}, options)[0].tolist() == [1, 2]


def eight_threads():
    sys.setswitchinterval(1e-5)
    shared = [layer(), layer(SPLIT), layer(CPU)]

    def work(index):
        own = layer()
        for turn in range(10):
            for running in [*shared, own]:
                assert_right(running, rows=1 + (index + turn) % 3, seed=100 * index + turn)
            assert shared[0].summary.assignments and shared[0].shaders and shared[0].kernel_choices
            if turn == index:
                shared[0].release_captured_graph()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert shared[0].capture.replays


def failed_allocations():
    native = layer().providers[0].workspace.shared.current.gpu
    create = native.create_buffer

    def failing_at(calls):
        count = itertools.count()

        def create_buffer(size, usage):
            if next(count) in calls:
                raise OutOfDeviceMemory("out of memory")
            return create(size, usage)

        return create_buffer

    errors = []
    for first, length in itertools.product(range(12), (1, 2)):
        running = layer()
        native.create_buffer = failing_at(range(first, first + length))
        for seed, rows in enumerate([4, 4, 4, 2000, 2000, 2000, 4, 4]):
            try:
                assert_right(running, rows, seed)
            except ortwgpu.OrtError as error:
                assert length > 1, "one failure is followed by a second try"
                errors.append(str(error))
    assert errors
    assert all("EP_FAIL" in error and "out of memory" in error for error in errors)


def lose(device):
    """As a driver reset would. Destroying also frees the driver's device, so no compilation may be under way."""
    for job, _ in list(device._pipelines.values()):
        job.exception()
    device.gpu.library.lib.wgpuDeviceDestroy(device.gpu._device)
    device.gpu.is_lost = True


def a_lost_device():
    replaying, split = layer(), layer(SPLIT)
    device = replaying.providers[0].workspace.shared
    value = ortwgpu.OrtValue.ortvalue_from_numpy(floats(4, 16), "webgpu")
    for _ in range(2):
        for seed in range(4):
            assert_right(replaying, seed=seed)
            assert_right(split, seed=seed)
        lose(device.current)
    refused("EP_FAIL", "lost", value.numpy)
    refused("EP_FAIL", "lost", replaying.run, None, {"x": value})

    for step in ("write", "create_buffer", "bind", "encoder", "submit", "start_mapping", "wait_for_mapping"):
        doomed = device.current
        proceed = getattr(doomed.gpu, step)
        setattr(doomed.gpu, step, lambda *a, doomed=doomed, proceed=proceed, **k: lose(doomed) or proceed(*a, **k))
        refused("EP_FAIL", "(?i)lost|device", assert_right, replaying)
        assert device.current is not doomed
    assert_right(replaying)
    assert_right(layer())


def _in_the_child(inherited, on_the_cpu):
    refused("EP_FAIL", "spawn", assert_right, inherited[0])
    refused("EP_FAIL", "spawn", layer)
    assert_right(on_the_cpu)
    inherited.clear()
    gc.collect()


def use_after_fork():
    sessions, on_the_cpu = [layer()], layer(CPU)
    for _ in range(3):
        assert_right(sessions[0])
    child = multiprocessing.get_context("fork").Process(target=_in_the_child, args=(sessions, on_the_cpu), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert_right(sessions[0])


def five_hundred_sessions():
    """With the cycle collector off, so that whatever is freed is freed promptly."""
    model = parse("(float[1,256] x) => (float[1,256] y) { t = Neg(w) p = MatMul(x, t) y = Add(p, b) }")
    weights = {"w": floats(256, 256), "b": floats(256)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    feeds = {"x": floats(1, 256)}
    expected = feeds["x"] @ -weights["w"] + weights["b"]

    def make_and_drop(count):
        for index in range(count):
            running = session(model, CPU if index % 2 else WEBGPU)
            for _ in range(3):
                assert np.allclose(running.run(None, feeds)[0], expected, atol=1e-3)

    make_and_drop(450)
    gc.collect()
    gc.disable()
    threads = threading.active_count()
    tracemalloc.start()
    make_and_drop(50)
    assert not [each for each in gc.get_objects() if type(each) is Buffer]
    assert tracemalloc.get_traced_memory()[0] < 50 * weights["w"].nbytes / 4
    gc.collect()
    assert tracemalloc.get_traced_memory()[0] < weights["w"].nbytes
    assert threading.active_count() <= threads


if __name__ == "__main__":
    faulthandler.dump_traceback_later(150, exit=True)
    globals()[sys.argv[1]]()
