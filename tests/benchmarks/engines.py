"""The runtimes that the benchmarks set side by side. Each is opened in a process of its own."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import onnx

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}
PEER_SETTINGS = {
    "ort-webgpu": {"validationMode": "disabled"},
    "ort-webgpu-int64": {"validationMode": "disabled", "enableInt64": "1"},
    "ort-webgpu-capture": {"validationMode": "disabled", "enableGraphCapture": "1"},
}
OURS = {"ortwgpu": "native", "ortwgpu-dawn": "dawn"}
"""Their option `device`."""
ENGINES = (*OURS, *PEER_SETTINGS, "ortwgpu-cpu", "ort-cpu")


def in_own_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def open_session(engine, path, fixed_to=None):
    """`fixed_to` are feeds whose sizes the peer may count on, as its capture of a plain model needs."""
    if engine.startswith("ortwgpu"):
        import ortwgpu

        provider = ("WebGpuExecutionProvider", {"device": OURS[engine]}) if engine in OURS else "CPUExecutionProvider"
        return ortwgpu.InferenceSession(path, providers=[provider])
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level = 4
    if engine in PEER_SETTINGS:
        import onnxruntime_ep_webgpu as plugin

        ort.register_execution_provider_library("webgpu", plugin.get_library_path())
        devices = [device for device in ort.get_ep_devices() if device.ep_name == plugin.get_ep_name()]
        options.add_provider_for_devices(devices[:1], PEER_SETTINGS[engine])
    for value in onnx.load(path, load_external_data=False).graph.input if fixed_to else ():
        for dim, size in zip(value.type.tensor_type.shape.dim, getattr(fixed_to.get(value.name), "shape", ())):
            if dim.dim_param:
                options.add_free_dimension_override_by_name(dim.dim_param, size)
    return ort.InferenceSession(path, options, enable_fallback=False)


def open_run(engine, path, feeds, outputs):
    """A function from feeds to arrays. `feeds` and `outputs` are those of one run."""
    if engine != "ort-webgpu-capture":
        session = open_session(engine, path)
        return lambda inputs: session.run(None, inputs)
    # ONNX Runtime captures only runs whose inputs and outputs are fixed device buffers.
    session = open_session(engine, path, feeds)
    arrays = feeds | {output.name: array for output, array in zip(session.get_outputs(), outputs)}
    values = {
        name: session.create_ortvalue_from_shape_and_type(x.shape, x.dtype.type, "webgpu") for name, x in arrays.items()
    }
    binding = session.io_binding()
    for name, value in values.items():
        (binding.bind_ortvalue_input if name in feeds else binding.bind_ortvalue_output)(name, value)

    def run(inputs):
        for name, array in inputs.items():
            values[name].update_inplace(array)
        session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()

    return run
