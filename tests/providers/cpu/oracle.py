"""One-node models, run on our CPU provider and on ONNX Runtime's."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from onnx import ModelProto, helper, numpy_helper

import ortwgpu

CPU = ["CPUExecutionProvider"]


def normal(*shape, dtype=np.float32):
    return np.random.default_rng([len(shape), *shape]).standard_normal(shape).astype(dtype)


def normals(count, *shape):
    """Several different arrays of one shape."""
    return list(normal(count, *shape))


def whole(low, high, *shape, dtype=np.int64):
    return np.random.default_rng([len(shape), *shape]).integers(low, high, shape).astype(dtype)


def one_node(op_type, *inputs, outputs=1, opset=21, domain="", domain_version=1, constants=(), **attributes):
    """A model and its feeds. None is an absent input; those at the `constants` positions are initializers.

    `outputs` is their number, or their names with "" for those left out. The feeds are read-only, so a kernel that
    writes to an input fails.
    """
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    feeds = {name: np.array(value) for name, value in zip(names, inputs) if name}
    weights = [numpy_helper.from_array(feeds.pop(names[index]), names[index]) for index in constants]
    for array in feeds.values():
        array.flags.writeable = False
    results = [f"y{index}" for index in range(outputs)] if isinstance(outputs, int) else outputs
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, name="tested", domain=domain, **attributes)],
        op_type,
        [helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for k, v in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in results if name],
        weights,
    )
    opsets = [helper.make_opsetid(name, version) for name, version in {domain: domain_version, "": opset}.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def cpu_session(model):
    return ortwgpu.InferenceSession(model.SerializeToString(), providers=CPU)


def run(op_type, *inputs, **details):
    model, feeds = one_node(op_type, *inputs, **details)
    return cpu_session(model).run(None, feeds)


def with_every_value_as_output(model):
    opened = ModelProto.FromString(model.SerializeToString())
    del opened.graph.output[:]
    names = (name for node in model.graph.node for name in node.output if name)
    opened.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    return opened


def assert_inferred_sizes_are_true(session, results):
    """They get folded into a graph. An output that the model leaves untyped is described by what was inferred."""
    for inferred, result in zip(session.get_outputs(), results, strict=True):
        sizes = zip(inferred.shape or result.shape, result.shape, strict=True)
        assert all(size == true for size, true in sizes if isinstance(size, int)), inferred


def assert_matches_onnxruntime(op_type, *inputs, tolerance=2e-5, **details):
    model, feeds = one_node(op_type, *inputs, **details)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=CPU).run(None, feeds)
    session = cpu_session(model)
    assert_inferred_sizes_are_true(session, expected)
    for got, want in zip(session.run(None, feeds), expected, strict=True):
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)
