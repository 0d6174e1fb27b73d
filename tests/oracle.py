"""Small models, run on WebGPU with the CPU fallback off and compared with ONNX Runtime's CPU provider."""

import contextlib

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper, parser

import ortwgpu

WEBGPU = "WebGpuExecutionProvider"
node = helper.make_node


def normal(*shape, dtype=np.float32, seed=None):
    rng = np.random.default_rng([*shape, seed or 0])
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def model_of(nodes, feeds, constants=None, outputs=("y",), opset=21, dynamic=False):
    """With `dynamic`, no input dimension is known before the run."""
    inputs = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim if dynamic else x.shape
        )
        for name, x in feeds.items()
    ]
    weights = [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()]
    graph = helper.make_graph(
        nodes, "test", inputs, [helper.make_empty_tensor_value_info(name) for name in outputs], weights
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def webgpu_session(model, deterministic=False, **provider_options):
    options = ortwgpu.SessionOptions(use_deterministic_compute=deterministic)
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return ortwgpu.InferenceSession(model, options, [(WEBGPU, {"validationMode": "full", **provider_options})])


def ort_results(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]).run(None, feeds)


def assert_close(got, want, tolerance=None):
    """Floats agree to `tolerance`, relative to each element or to the typical one; anything else is equal."""
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want, strict=True)
        return
    tolerance = tolerance or (4e-3 if want.dtype == np.float16 else 2e-5)
    finite = np.abs(want[np.isfinite(want)].astype(np.float64))
    typical = float(np.median(finite)) if finite.size else 0.0
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * (typical or 1), strict=True)


def check(model, feeds, want=None, tolerance=None, **provider_options):
    """Run it on other values and on `feeds` in turn, and return the session. `want` replaces ONNX Runtime's results.

    So the results that are checked come from replays, into buffers that hold another run's leftovers.
    """
    session = webgpu_session(model, **provider_options)
    expected = ort_results(model, feeds) if want is None else want
    others = {name: np.array(np.flip(x / 2 if x.dtype.kind == "f" else x), x.dtype) for name, x in feeds.items()}
    for _ in range(2):
        with contextlib.suppress(ortwgpu.OrtError):  # flipped indices or shapes need not be valid
            session.run(None, others)
        for got, each in zip(session.run(None, feeds), expected, strict=True):
            assert_close(got, each, tolerance)
    return session


def check_op(op_type, *inputs, want=None, fixed=(), outputs=1, opset=21, tolerance=None, options=None, **attributes):
    """One node. Inputs at the `fixed` positions are initializers, and None is an absent input."""
    names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    results = [f"y{index}" for index in range(outputs)]
    feeds = {names[index]: np.asarray(x) for index, x in enumerate(inputs) if x is not None and index not in fixed}
    constants = {names[index]: inputs[index] for index in fixed}
    model = model_of([node(op_type, names, results, **attributes)], feeds, constants, results, opset)
    return check(model, feeds, [want] if isinstance(want, np.ndarray) else want, tolerance, **(options or {}))


def model_from_text(text, feeds, constants=None, outputs=("y",), dynamic=False):
    """Nodes in ONNX's text syntax. A constant that is a Python float becomes float32."""
    nodes = parser.parse_graph(f"g () => () {{ {text} }}").node
    typed = {name: np.float32(x) if isinstance(x, float) else np.asarray(x) for name, x in (constants or {}).items()}
    return model_of(list(nodes), feeds, typed, outputs, dynamic=dynamic)
