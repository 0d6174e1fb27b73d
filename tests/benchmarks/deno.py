"""Prints a model's device time, and what Split-K gains, under the page's script and on the native device.

pip install deno
python -m tests.benchmarks.deno MODEL.onnx --size batch_size=1 --size sequence_length=128

Deno has WebGPU and WebSocket, so it can play the page on a machine that has a GPU and no browser. Each readback takes
it about 12 ms, so only its timestamps say anything about a browser. The aim is at most 1.5 times the native time.
"""

import argparse
import collections
import contextlib
import json
import os
import shutil
import statistics
import subprocess

import numpy as np

import ortwgpu
from ortwgpu.analysis.distance import relative_error
from ortwgpu.analysis.profile import WARM_UP_RUNS, timed_run
from ortwgpu.devices.browser import page as page_module
from ortwgpu.devices.browser.server import script
from tests.benchmarks.sized import add_model_arguments, sized_feeds

WEBGPU = "WebGpuExecutionProvider"
DEVICES = {
    "native": {"device": "native"},
    "native, a browser's limits": {"device": "native", "limits": "browser"},
    "Deno": {"device": "browser"},
}


@contextlib.contextmanager
def deno_link():
    deno = shutil.which("deno")
    if deno is None:
        raise SystemExit("There is no deno on the PATH. `pip install deno` gives one.")
    page_module.SILENCE_SECONDS = 300  # unlike a browser, Deno answers no ping while its driver compiles
    command = [deno, "run", "--unstable-webgpu", "--allow-net=127.0.0.1", "--no-remote", "--no-config", "--ext=js", "-"]
    environment = os.environ | {"DENO_NO_UPDATE_CHECK": "1"}
    with ortwgpu.connect_browser() as link, subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as page:
        address, secret = link.url.replace("http", "ws", 1).split("#")
        start = f"await serve(new WebSocket({json.dumps(address + 'socket')}), {json.dumps(secret)});"
        try:
            with page.stdin:
                page.stdin.write((script() + start).encode())
            if link.wait(60) is None:
                raise SystemExit(1)
            yield link
        finally:
            page.kill()


def print_device_times(arguments):
    sessions = {
        name: ortwgpu.InferenceSession(arguments.model, providers=[(WEBGPU, options), "CPUExecutionProvider"])
        for name, options in DEVICES.items()
    }
    feeds = sized_feeds(sessions["native"], arguments.size)
    want = sessions["native"].run(None, feeds)[0].astype(np.float64)
    # The devices take turns, so that all meet the same machine.
    turns = [[timed_run(each, feeds) for each in sessions.values()] for _ in range(WARM_UP_RUNS + arguments.runs)]
    times = {name: [run.device_us for run in runs] for name, runs in zip(sessions, zip(*turns[WARM_UP_RUNS:]))}
    print(
        f"{'device time, µs':28}{'median':>10}{'fastest':>10}{'slowest':>10}{'× native':>10}{'kernels':>9}{'error':>9}"
    )
    for name, session in sessions.items():
        median, error = statistics.median(times[name]), relative_error(session.run(None, feeds)[0], want)
        print(f"{name:28}{median:10.0f}{min(times[name]):10.0f}{max(times[name]):10.0f}", end="")
        print(f"{median / statistics.median(times['native']):10.2f}{len(session.kernel_choices):9}{error:9.1e}")
    for (name, session), run in zip(sessions.items(), turns[-1]):
        print(f"{name}: {session.adapter.name}, with {', '.join(sorted(session.adapter.features))}; {run.clock}")
    print(f"\n{'the last turn, µs':28}" + "".join(f"{name[-17:]:>19}" for name in sessions))
    kernels = [kernel_times(run) for run in turns[-1]]
    for kernel, _ in sum(kernels, collections.Counter()).most_common(8):
        print(f"{kernel:28}" + "".join(f"{each[kernel]:19.0f}" for each in kernels))


def kernel_times(run):
    totals = collections.Counter()
    for event in run.events:
        totals[event.kernel] += event.duration_us * (event.lane == "device")
    return totals


def print_split_k(name, arguments):
    sweep = ortwgpu.sweep_split_k(ks=arguments.ks, runs=arguments.runs)
    print(f"\n{f'Split-K on {name}, µs':28}{'off':>10}{'atomic':>10}{'ordered':>10}{'gain':>10}")
    for row in sweep.rows:
        shape = f"{sweep.m}×{row.k}×{sweep.n}"
        print(f"{shape:28}{row.off_us:10.1f}{row.atomic_us:10.1f}{row.ordered_us:10.1f}{row.speedup:10.2f}")
    verdict = f"pays from K = {sweep.pays_from}" if sweep.pays_from else "does not pay"
    print(f"It {verdict} on {sweep.adapter.name} ({sweep.adapter.backend}).")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_model_arguments(parser)
    parser.add_argument("--ks", type=int, nargs="+", default=[256, 1024, 4096, 16384, 65536], help="Split-K's depths")
    arguments = parser.parse_args()
    with deno_link():
        print_device_times(arguments)
        print_split_k("Deno", arguments)
    print_split_k("native", arguments)


if __name__ == "__main__":
    main()
