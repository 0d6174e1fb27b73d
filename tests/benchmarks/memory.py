"""Prints a model's device and host memory, beside ONNX Runtime's host memory. For Linux.

    python -m tests.benchmarks.memory MODEL.onnx [--dim NAME=SIZE ...] [--vary NAME] [--runs 1000]

Host memory is the process's resident set, above that of a process with a one-node session. On a software adapter it
includes the device's memory. `--vary` names a dimension that then takes 200 sizes, each twice, in three rounds.
"""

import argparse
import re
import tempfile
from pathlib import Path

import numpy as np

from tests.benchmarks.bench import in_own_process, make_feeds, open_ort, save_example

MB = 1e6


def resident(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / MB


def peer_peak(path, feeds):
    run = open_ort("ort-webgpu", path, feeds, None)
    for _ in range(3):
        run(feeds)
    return resident("VmHWM")


def ours(path, feeds, runs, vary):
    import ortwgpu

    session = ortwgpu.InferenceSession(path)
    rows = []

    def note(when):
        allocated = session.providers[0].workspace.buffers.allocated_bytes
        on_device = vars(session.memory) | {"allocated_bytes": allocated}
        device = {name: size / MB for name, size in on_device.items()}
        rows.append((when, resident("VmRSS"), resident("VmHWM"), device))

    for done in range(1, runs + 1):
        session.run(None, feeds)
        if done in (3, runs // 10, runs):
            note(f"{done} runs")
    for turn in range(3 if vary else 0):
        for size in np.repeat(np.arange(1, 201), 2):
            shapes = {
                arg.name: [size if dim == vary else own for dim, own in zip(arg.shape, feeds[arg.name].shape)]
                for arg in session.get_inputs()
            }
            session.run(None, {name: np.resize(feeds[name], shape) for name, shape in shapes.items()})
        note(f"200 shapes, round {turn + 1}")
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--dim", action="append", default=[], metavar="NAME=SIZE")
    parser.add_argument("--vary", metavar="NAME")
    parser.add_argument("--runs", type=int, default=1000)
    arguments = parser.parse_args()
    sizes = {name: int(size) for name, _, size in (each.rpartition("=") for each in arguments.dim)}
    with tempfile.TemporaryDirectory() as folder:
        from ortwgpu import examples

        tiny = examples.deep_matmul(4, 4, 4)
        path = save_example("deep_matmul", Path(folder), 4, 4, 4)
        _, base, base_peak, _ = in_own_process(ours, str(path), tiny.feeds, 3, None)[0]
        peer_base = in_own_process(peer_peak, str(path), tiny.feeds)
    feeds = in_own_process(make_feeds, arguments.model, sizes)[0]
    print(f"{Path(arguments.model).name}: {Path(arguments.model).stat().st_size / MB:.0f} MB; all figures in MB")
    print(
        f"ONNX Runtime's WebGPU provider: host peak {in_own_process(peer_peak, arguments.model, feeds) - peer_base:.0f}"
    )
    print(f"{'after':22}{'host':>8}{'peak':>8}{'weights':>10}{'pool':>8}{'peak':>8}{'live set':>10}")
    for when, now, peak, device in in_own_process(ours, arguments.model, feeds, arguments.runs, arguments.vary):
        lasting, pooled, peak_pooled, live = device.values()
        host = f"{now - base:8.0f}{peak - base_peak:8.0f}"
        print(f"{when:22}{host}{lasting:10.1f}{pooled:8.2f}{peak_pooled:8.2f}{live:10.2f}")


if __name__ == "__main__":
    main()
