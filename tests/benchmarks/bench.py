"""Times ONNX files on ortwgpu beside ONNX Runtime, and ortwgpu's MatMul in GFLOP/s.

    python -m tests.benchmarks.bench [MODEL.onnx ...] [--dim sequence_length=128 ...]

Each engine gets a process of its own, numpy in and numpy out. Two sets of inputs take turns, and the results are
checked against ONNX Runtime's CPU provider. `start` is import, session and first run.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}
ENGINES = ("ort-cpu", "ortwgpu-cpu", "ort-webgpu", "ort-webgpu-capture", "ortwgpu")
HARDWARE_PRODUCTS = ((4096, 4096, 4096), (4096, 384, 1536), (128, 384, 1536), (128, 1536, 384), (32, 8192, 64))


def in_own_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def make_feeds(path, sizes):
    import ortwgpu

    options = ortwgpu.SessionOptions(graph_optimization_level=0, dimensions_by_name=sizes)
    session = ortwgpu.InferenceSession(path, options, ["CPUExecutionProvider"])
    return [session.example_feeds(seed) for seed in (0, 1)]


def open_ours(engine, path, feeds, expected):
    import ortwgpu

    name = "CPUExecutionProvider" if engine.endswith("cpu") else "WebGpuExecutionProvider"
    session = ortwgpu.InferenceSession(path, providers=[name])
    return lambda inputs: session.run(None, inputs)


def open_ort(engine, path, feeds, expected):
    import onnxruntime as ort
    import onnxruntime_ep_webgpu as plugin

    options, captures = ort.SessionOptions(), engine.endswith("capture")
    options.log_severity_level = 4
    if engine != "ort-cpu":
        ort.register_execution_provider_library("webgpu", plugin.get_library_path())
        devices = [device for device in ort.get_ep_devices() if device.ep_name == plugin.get_ep_name()]
        options.add_provider_for_devices(devices[:1], {"enableGraphCapture": str(int(captures))})
    for value in onnx.load(path, load_external_data=False).graph.input if captures else ():
        for dim, size in zip(value.type.tensor_type.shape.dim, np.shape(feeds.get(value.name))):
            if dim.dim_param:
                options.add_free_dimension_override_by_name(dim.dim_param, size)
    session = ort.InferenceSession(path, options, enable_fallback=False)
    return bound_run(session, feeds, expected) if captures else lambda inputs: session.run(None, inputs)


def bound_run(session, feeds, expected):
    """ONNX Runtime captures only runs whose inputs and outputs are fixed device buffers."""
    arrays = feeds | {output.name: array for output, array in zip(session.get_outputs(), expected)}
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


def measure(engine, path, feeds, expected):
    began = time.perf_counter()
    run = (open_ours if engine.startswith("ortwgpu") else open_ort)(engine, path, feeds[0], expected and expected[0])
    results = [run(feeds[0]), None]
    start, times = time.perf_counter() - began, []
    while len(times) < 8 or (sum(times) < 1 and len(times) < 300):
        turn, began = (len(times) + 1) % 2, time.perf_counter()
        results[turn] = run(feeds[turn])
        times.append(time.perf_counter() - began)
    return start, statistics.median(times[3:]), results


def worst_error(results, expected):
    pairs = [(np.float64(got), np.float64(want)) for run in zip(results, expected) for got, want in zip(*run)]
    return np.max([np.linalg.norm(got - want) / (np.linalg.norm(want) or 1) for got, want in pairs])


def compare(path, sizes, engines):
    feeds = in_own_process(make_feeds, path, sizes)
    print(f"\n{Path(path).name}  {', '.join(f'{name} {list(x.shape)}' for name, x in feeds[0].items())[:90]}")
    expected, medians = None, {}
    for engine in dict.fromkeys(["ort-cpu", *engines]):
        try:
            start, median, results = in_own_process(measure, engine, path, feeds, expected)
        except Exception as error:
            if engine in ("ort-cpu", "ortwgpu"):
                raise
            print(f"  {engine:19} failed: {' '.join(str(error).split())[:90]}")
            continue
        expected = expected or results
        error = worst_error(results, expected)
        if error <= (1e-2 if results[0][0].dtype == np.float16 else 1e-4):
            medians[engine] = median
        verdict = "" if engine in medians else "  DIFFERS"
        print(f"  {engine:19}{median * 1e3:10.3f} ms  start {start:5.2f} s  error {error:.1e}{verdict}", flush=True)
    peers = [median for engine, median in medians.items() if engine.startswith("ort-webgpu")]
    if peers and "ortwgpu" in medians:
        print(f"  {min(peers) / medians['ortwgpu']:.2f}x the speed of ONNX Runtime's WebGPU provider at its best")


def matmul_rates():
    """Device time by timestamp queries, so without upload and download."""
    import ortwgpu
    from ortwgpu.providers.webgpu import list_adapters

    adapter = list_adapters()[0]
    print(f"\nMatMul on {adapter.name} ({adapter.driver})")
    for m, k, n in HARDWARE_PRODUCTS[2 * adapter.is_software :]:
        model, feeds = ortwgpu.examples.deep_matmul(m, k, n)
        profile = ortwgpu.InferenceSession(model).profile(feeds, cold=False)
        print(f"  {f'{m}x{k}x{n}':19}{2 * m * k * n / profile.warm.device_us / 1e3:10,.1f} GFLOP/s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help="ONNX files; by default, two of the example models")
    parser.add_argument("--dim", action="append", default=[], metavar="NAME=SIZE", help="the size of a free dimension")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    arguments = parser.parse_args()
    sizes = {name: int(size) for name, _, size in (each.rpartition("=") for each in arguments.dim)}
    with tempfile.TemporaryDirectory() as folder:
        paths = arguments.models or [save_example(name, Path(folder)) for name in ("transformer", "conv_net")]
        for path in paths:
            compare(str(path), sizes, arguments.engines)
    matmul_rates()


def save_example(name, folder, *arguments):
    from ortwgpu import examples

    onnx.save(getattr(examples, name)(*arguments).model, folder / f"{name}.onnx")
    return folder / f"{name}.onnx"


if __name__ == "__main__":
    main()
