"""A provider with its own memory that needs no GPU, and short ways to write models and sessions."""

import dataclasses
from itertools import pairwise

import numpy as np
import onnx
import pytest

import ortwgpu
from ortwgpu.providers import CPU, ExecutionProvider, KernelRegistry
from ortwgpu.providers.cpu import CPUExecutionProvider

WEBGPU = "WebGpuExecutionProvider"
DEVICE_OPERATORS = ("Add", "Concat", "Gather", "MatMul", "Mul", "Neg", "Relu", "Reshape", "Shape", "Softmax", "Tanh")
_HOST_SLOTS = {"Reshape": {"host_inputs": (1,)}, "Shape": {"host_outputs": (0,)}}


class OnDevice:
    """Numpy cannot compute with one of these, so a missing copy fails the run."""

    def __init__(self, array, memory):
        self.array, self.memory, self.shape, self.dtype = array, memory, array.shape, array.dtype

    def __array__(self, *arguments, **keywords):
        raise AssertionError(f"the host reads a value that is on {self.memory}")


class FakeDevice(ExecutionProvider):
    """Computes with the CPU's kernels, and insists that every value is on the side where it is read."""

    def __init__(self, name="Fake", operators=DEVICE_OPERATORS, forced=(), **properties):
        self.name, self.memory, self.forced_cpu_nodes = name, name.lower(), forced
        self.uploads = self.downloads = 0
        self.kernels = KernelRegistry()
        for kernel in CPUExecutionProvider.kernels:
            if kernel.op_type in operators and not kernel.domain:
                self.kernels.add(dataclasses.replace(kernel, **_HOST_SLOTS.get(kernel.op_type, {}), **properties))

    def prepare(self, node, kernel, arguments):
        compute = CPUExecutionProvider().prepare(node, kernel, arguments)

        def read(index, value):
            if value is None or index in kernel.shape_inputs:
                return value
            if index in kernel.host_inputs:
                assert isinstance(value, np.ndarray), f"input {index} is not on the host"
                return value
            return self._unwrap(value)

        def call(*inputs):
            results = compute(*(read(index, value) for index, value in enumerate(inputs)))
            return tuple(
                result if index in kernel.host_outputs else OnDevice(np.asarray(result), self.memory)
                for index, result in enumerate(results if isinstance(results, tuple) else (results,))
            )

        return call

    def _unwrap(self, value):
        assert isinstance(value, OnDevice), f"{self.name} reads a value that is on the host"
        assert value.memory == self.memory, f"{self.name} reads a value that is on {value.memory}"
        return value.array

    def upload(self, array):
        assert isinstance(array, np.ndarray), "only a host value can be uploaded"
        self.uploads += 1
        return OnDevice(array.copy(), self.memory)

    def download(self, value):
        self.downloads += 1
        return self._unwrap(value).copy()


def parse(graph, opset=21, functions="", **other_opsets):
    """A model from ONNX's text syntax. A node that has no name of its own is named after its first output."""
    imports = {"": opset} | {domain.replace("_", "."): version for domain, version in other_opsets.items()}
    listed = ", ".join(f'"{domain}": {version}' for domain, version in imports.items())
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{listed}]> model {graph} {functions}")
    _name_nodes(model.graph)
    return model


def _name_nodes(graph):
    for node in graph.node:
        node.name = node.name or node.output[0]
        for attribute in node.attribute:
            _name_nodes(attribute.g)


def chain(length, operators=("Relu", "Neg")):
    """That many nodes in a row, from x to y."""
    names = ["x", *(f"v{index}" for index in range(1, length)), "y"]
    nodes = (f"{new} = {operators[i % len(operators)]}({old})" for i, (old, new) in enumerate(pairwise(names)))
    return parse(f"(float[n] x) => (float[n] y) {{ {' '.join(nodes)} }}")


def options(level=None, cpu_fallback=True, **fields):
    made = ortwgpu.SessionOptions(**fields)
    if level is not None:
        made.graph_optimization_level = level
    if not cpu_fallback:
        made.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return made


def session(model, *providers, **settings):
    """On these providers, and then the CPU."""
    model = parse(model) if isinstance(model, str) else model
    return ortwgpu.InferenceSession(model, options(**settings), providers=list(providers or [CPU]))


def placed(running):
    return {row.node: row.provider for row in running.assignments}


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def refused(code, match, action, *arguments, **keywords):
    """The OrtError that the action must raise."""
    with pytest.raises(ortwgpu.OrtError, match=match) as caught:
        action(*arguments, **keywords)
    assert caught.value.code.name == code, str(caught.value)
    return caught.value


def oracle(model):
    """ONNX Runtime's CPU provider, with its own optimizer off. `model` is a ModelProto or a path."""
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.enable_mem_reuse = False  # it trusts dimension names
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, settings, providers=[CPU])


def assert_same(got, expected, tolerance=1e-4):
    for ours, theirs in zip(got, expected, strict=True):
        if isinstance(theirs, list):
            assert_same(ours, theirs, tolerance)
        elif theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def checked(model, feeds, *providers, **settings):
    """A session that has given ONNX Runtime's results for the feeds, or for each of a list of feeds."""
    model = parse(model) if isinstance(model, str) else model
    running, reference = session(model, *providers, **settings), oracle(model)
    for each in feeds if isinstance(feeds, list) else [feeds]:
        assert_same(running.run(None, each), reference.run(None, each))
    return running
