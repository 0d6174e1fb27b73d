"""Bound tensors stay on the device between runs."""

import mmap

import numpy as np
import pytest

from ortwgpu import OrtValue, copy_tensors
from ortwgpu.providers import CPU
from tests.fakes import WEBGPU, FakeDevice, assert_same, floats, refused, session

STEP = "(float[n] x) => (float[n] y) <float one = {1}> { twice = Add(x, x) y = Add(twice, one) }"
each_device = pytest.mark.parametrize(
    ("provider", "device"),
    [(FakeDevice(), "fake"), (WEBGPU, "webgpu"), ((WEBGPU, {"forceCpuNodeNames": "twice\ny"}), "webgpu"), (CPU, "cpu")],
    ids=["fake", "webgpu", "bound to webgpu, run on the cpu", "cpu"],
)


def fed_back(running, device, first, steps):
    binding, values = running.io_binding(), []
    binding.bind_cpu_input("x", first)
    binding.bind_output("y", device)
    for _ in range(steps):
        running.run_with_iobinding(binding)
        values += binding.get_outputs()
        binding.bind_ortvalue_input("x", values[-1])
    return values


@each_device
def test_outputs_are_fed_back_and_earlier_ones_stay_unchanged(provider, device):
    values = fed_back(session(STEP, provider), device, np.float32([0, 1]), 6)
    assert [value.numpy().tolist() for value in values] == [[2**k - 1, 2 ** (k + 1) - 1] for k in range(1, 7)]
    assert {(value.device_name(), value.data_type(), *value.shape()) for value in values} == {
        (device, "tensor(float)", 2)
    }


def test_fed_back_values_never_visit_the_host():
    device = FakeDevice()
    running = session(STEP, device)
    device.uploads = 0
    fed_back(running, "fake", floats(2), 5)
    assert (device.uploads, device.downloads) == (1, 0)


def test_a_cache_grows_on_the_device_from_empty():
    model = "(float[n] x) => (float[m] y) <float[1] one = {1}> { twice = Add(x, x) y = Concat<axis=0>(twice, one) }"
    assert fed_back(session(model, WEBGPU), "webgpu", floats(0), 4)[-1].numpy().tolist() == [8, 4, 2, 1]


def test_values_made_without_a_session_are_inputs_and_outputs():
    running = session(STEP, WEBGPU)
    source = OrtValue.ortvalue_from_numpy(floats(5), "webgpu")
    target = OrtValue.ortvalue_from_shape_and_type([5], np.float32, "webgpu")
    binding = running.io_binding()
    binding.bind_input("x", "webgpu", 0, np.float32, [5], source.data_ptr())
    binding.bind_ortvalue_output("y", target)
    for seed in range(4):
        source.update_inplace(floats(5, seed=seed))
        running.run_with_iobinding(binding)
        assert_same([target.numpy(), *binding.copy_outputs_to_cpu()], [2 * floats(5, seed=seed) + 1] * 2)
    assert running.capture.replays == 3


@each_device
def test_one_value_may_be_both_input_and_output(provider, device):
    running = session(STEP, provider)
    state, binding = running.create_ortvalue_from_shape_and_type([3], np.float32, device), running.io_binding()
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    for _ in range(5):
        running.run_with_iobinding(binding)
    assert state.numpy().tolist() == [31] * 3


@pytest.mark.parametrize("second", [CPU, WEBGPU, FakeDevice()], ids=["cpu", "webgpu", "fake"])
def test_a_value_outlives_its_session_and_feeds_another(second):
    (value,) = fed_back(session(STEP, WEBGPU), "webgpu", np.float32([0, 1]), 1)
    running = session(STEP, second)
    assert [running.run(None, {"x": value})[0].tolist() for _ in range(3)] == [[3, 7]] * 3


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int8, np.int32, np.int64])
def test_narrow_and_wide_types_survive_on_the_device(dtype):
    name = np.dtype(dtype).name
    running = session(f"({name}[n] x) => ({name}[m] y) {{ y = Concat<axis=0>(x, x) }}", WEBGPU)
    first = np.array([1, 0, -7]).astype(dtype)
    assert_same([fed_back(running, "webgpu", first, 2)[-1].numpy()], [np.tile(first, 4)])


def test_a_failed_transfer_is_an_ort_error():
    class Unplugged(FakeDevice):
        def download(self, value):
            raise OSError("the cable is out")

    refused("FAIL", "inputs or outputs: OSError: the cable", session(STEP, Unplugged()).run, None, {"x": floats(2)})


def test_a_wrong_binding_is_named():
    running = session(STEP, WEBGPU)
    binding = running.io_binding()
    binding.bind_cpu_input("x", floats(2))
    refused("INVALID_ARGUMENT", "No output is bound", running.run_with_iobinding, binding)
    refused("INVALID_ARGUMENT", "no device 'cuda'", binding.bind_output, "y", "cuda")
    refused("NOT_IMPLEMENTED", "data_ptr", binding.bind_input, "x", "webgpu", 0, np.float32, [2], 4096)
    refused("INVALID_ARGUMENT", "float64", OrtValue.ortvalue_from_numpy, np.zeros(2), "webgpu")
    binding.bind_ortvalue_output("y", OrtValue.ortvalue_from_numpy(floats(3)))
    refused("INVALID_ARGUMENT", "The output 'y' is", running.run_with_iobinding, binding)
    binding.bind_ortvalue_input("x", OrtValue.ortvalue_from_numpy(np.int32([1, 2, 3]), "webgpu"))
    refused("INVALID_ARGUMENT", "wrong type", running.run_with_iobinding, binding)


@pytest.mark.parametrize("provider", [CPU, WEBGPU])
def test_each_run_reads_and_writes_the_memory_at_a_bound_address(provider):
    running, x, y = session(STEP, provider), floats(4), np.zeros(6, np.float32)
    binding = running.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, (4,), x.ctypes.data)
    binding.bind_output("y", "cpu", 0, 1, [4], y[1:].ctypes.data)
    for seed in range(4):
        x[:] = floats(4, seed=seed)
        running.run_with_iobinding(binding)
        assert_same([y], [np.pad(2 * x + 1, 1)])


def test_what_cannot_be_bound_is_refused():
    running, frozen = session(STEP), np.frombuffer(bytes(8), np.float32)
    binding, value = running.io_binding(), OrtValue.ortvalue_from_numpy(floats(2))
    with mmap.mmap(-1, 8, access=mmap.ACCESS_READ) as read_only:
        address = np.frombuffer(read_only).ctypes.data
        refused("INVALID_ARGUMENT", "memory to write", binding.bind_output, "y", "cpu", 0, np.float32, [2], address)
    for cause, action, *arguments in [
        ("memory to read", binding.bind_input, "x", "cpu", 0, np.float32, [2], 4096),
        ("no address", binding.bind_input, "x", "cpu", 0, np.float32, [2], 0),
        ("that address is", binding.bind_input, "x", "cpu", 0, np.float32, [3], value.data_ptr()),
        ("integer", binding.bind_input, "x", "cpu", 0, np.float32, [2], frozen),
        ("neither a numpy type", binding.bind_input, "x", "cpu", 0, "real", [2], frozen.ctypes.data),
        ("needs a type", binding.bind_output, "y", "cpu", 0, None, None, frozen.ctypes.data),
        ("read-only", binding.bind_ortvalue_output, "y", OrtValue.ortvalue_from_numpy(frozen)),
        ("read-only", OrtValue.ortvalue_from_numpy(frozen).update_inplace, value),
        ("device type", binding.bind_output, "y", 0),
        ("device type", binding.bind_output, "y", value.numpy()),
        ("device type", OrtValue.ortvalue_from_numpy, frozen, None),
        ("by name", binding.bind_output, ["y"]),
        ("by name", binding.bind_cpu_input, frozen, "x"),
        ("io_binding", running.run_with_iobinding, None),
        ("no array", OrtValue.ortvalue_from_numpy, [[1], [2, 3]]),
        ("DLPack", OrtValue.from_dlpack, [1]),
        ("not a tensor", OrtValue([frozen]).shape),
        ("callback", running.run_async, None, {}, None, None),
    ]:
        refused("INVALID_ARGUMENT", cause, action, *arguments)


def test_values_are_copied_between_devices_and_read_as_other_types():
    there, back = (OrtValue.ortvalue_from_shape_and_type([3], np.float32, device) for device in ("webgpu", "cpu"))
    copy_tensors([OrtValue.ortvalue_from_numpy(floats(3)), there], [there, back])
    assert_same([back.numpy()], [floats(3)])
    value = OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([0x3F80]), 16)
    assert (value.data_type(), value.numpy().tolist()) == ("tensor(bfloat16)", [1])


def bound_to_a_value():
    running = session("(float[4] x) => (float[4] y) { y = Neg(x) }", WEBGPU, cpu_fallback=False)
    binding, y = running.io_binding(), running.create_ortvalue_from_shape_and_type([4], np.float32, "webgpu")
    binding.bind_ortvalue_output("y", y)

    def run(seed):
        binding.bind_cpu_input("x", floats(4, seed=seed))
        running.run_with_iobinding(binding)
        return -floats(4, seed=seed)

    return run, y, running.providers[0].workspace.device


def test_an_output_that_is_read_after_every_run_takes_one_round_trip(monkeypatch):
    run, y, device = bound_to_a_value()
    trips, read = [], type(device).read
    monkeypatch.setattr(type(device), "read", lambda self, ranges: trips[-1].append(len(ranges)) or read(self, ranges))
    for seed, is_read in enumerate([True, True, True, False, False, True]):
        trips.append([])
        want = run(seed)
        if is_read:
            np.testing.assert_array_equal(y.numpy(), want)
    assert trips == [[0, 1], [1], [1], [1], [0], [0, 1]]


def test_what_was_read_ahead_is_neither_shared_nor_stale():
    run, y, _ = bound_to_a_value()
    run(0), y.numpy()
    want = run(1)
    y.numpy()[:] = 0
    np.testing.assert_array_equal(y.numpy(), want)
    run(2)
    want = run(3)
    np.testing.assert_array_equal(y.numpy(), want)
    run(4)
    y.update_inplace(floats(4, seed=5))
    np.testing.assert_array_equal(y.numpy(), floats(4, seed=5))
