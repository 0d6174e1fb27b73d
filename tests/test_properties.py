"""Random graphs, shapes, placements and options give ONNX Runtime's results."""

import os

import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from ortwgpu.graph.passes.copies import Memories
from ortwgpu.ir.nodes import all_nodes
from ortwgpu.providers import CPU
from tests.fakes import WEBGPU, FakeDevice, assert_same, oracle, session
from tests.graph.random_models import RandomModel

SEEDS = int(os.environ.get("ORTWGPU_TEST_SEEDS", "30"))
"""Raise it for a longer search."""


def some_nodes(case):
    share = case.pick([0, 0, 0.2, 0.5])
    return [node.name for node in case.model.graph.node if case.random.random() < share]


def assert_runs_agree(case, running):
    reference = oracle(case.model)
    usual, other = case.random.integers(1, 6, (2, 2)).tolist()
    for n, m in [usual, usual, other, usual, (0, 3), usual]:
        feeds = case.feeds(n, m)
        try:
            expected = reference.run(None, feeds)
        except (Fail, InvalidArgument, RuntimeException):
            assert n == 0, "only an empty tensor may be too much for ONNX Runtime"
            continue
        assert_same(running.run(None, feeds), expected, tolerance=1e-3)


def assert_values_are_read_where_they_are_made(running):
    memories = Memories(running.providers)
    for node in all_nodes(running.running_model.graph):
        for index, value in enumerate(node.inputs):
            if value is not None and value.producer() is not None and value.producer().graph is node.graph:
                assert memories.of_input(node, index) in (None, memories.of_output(value.producer(), value.index()))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_on_webgpu_and_the_cpu(seed):
    case = RandomModel(seed)
    options = {
        "forceCpuNodeNames": "\n".join(some_nodes(case)),
        "preferredLayout": case.pick(["NHWC", "NHWC", "NCHW"]),
        "enableGraphCapture": case.pick([True, True, False]),
        "storageBufferCacheMode": case.pick(["bucket", "bucket", "simple", "lazyRelease", "disabled"]),
        "limits": case.pick(["adapter", "browser"]),
        "validationMode": "full",
    }
    running = session(case.model, (WEBGPU, options), level=case.pick([0, 1, 2, 99, 99, 99]))
    assert_values_are_read_where_they_are_made(running)
    assert_runs_agree(case, running)


@pytest.mark.parametrize("seed", range(1000, 1000 + 2 * SEEDS))
def test_on_two_devices_that_check_every_read(seed):
    case = RandomModel(seed)
    operators = sorted({node.op_type for node in case.model.graph.node} - {"If"})
    devices = [FakeDevice(name, [each for each in operators if case.pick([0, 1])]) for name in ("One", "Two")]
    devices[0].forced_cpu_nodes = some_nodes(case)
    assert_runs_agree(case, session(case.model, *devices, level=case.pick([0, 99, 99])))


@pytest.mark.parametrize("seed", range(2000, 2000 + SEEDS))
def test_a_saved_model_gives_the_same_results(seed, tmp_path):
    case, path = RandomModel(seed), tmp_path / "saved.onnx"
    session(case.model, WEBGPU, optimized_model_filepath=path)
    assert_runs_agree(case, session(path, WEBGPU if seed % 5 == 0 else CPU))
    for feeds in case.feeds(2, 3), case.feeds(4, 1):
        assert_same(oracle(path).run(None, feeds), oracle(case.model).run(None, feeds), tolerance=1e-3)
