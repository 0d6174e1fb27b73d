"""Prints device and host memory in MB, beside the peer's host memory. For Linux.

    python -m tests.benchmarks.memory                        SmolLM2, over ten generations of 500 tokens
    python -m tests.benchmarks.memory MODEL.onnx [--dim NAME=SIZE ...] [--vary NAME] [--runs 1000]

Host memory is the process's resident set. On a software adapter it includes the device's memory. `allocated` is what
all of the session's buffers take. `--vary` names a dimension that then takes 200 sizes, in three rounds.
"""

import argparse
import re
from pathlib import Path

import numpy as np

from tests.benchmarks import decoding, models
from tests.benchmarks.engines import in_own_process, open_session
from tests.benchmarks.runs import example_feeds

MB = 1e6


def resident():
    return int(re.search(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / MB


def report(when, session, more=""):
    if hasattr(session, "memory"):
        weights, peak = session.memory.weights_bytes / MB, session.memory.peak_bytes / MB
        allocated = session.providers[0].workspace.buffers.allocated_bytes / MB
        more = f"weights {weights:6.1f}  needed {peak:6.1f}  allocated {allocated:6.1f}  {more}"
    print(f"{when:36}host {resident():5.0f}  {more}", flush=True)


def repeat(engine, path, feeds, runs, vary):
    session = open_session(engine, path)
    for done in range(1, runs + 1):
        session.run(None, feeds)
        if done in (3, runs // 10, runs):
            report(f"{engine}, {done} runs", session)
    for turn in range(3 if vary else 0):
        for size in range(1, 201):
            shapes = {
                arg.name: [size if dim == vary else own for dim, own in zip(arg.shape, feeds[arg.name].shape)]
                for arg in session.get_inputs()
            }
            session.run(None, {name: np.resize(feeds[name], shape) for name, shape in shapes.items()})
        report(f"{engine}, 200 shapes, round {turn + 1}", session)


def generate(engine, path, generations, count, prompt=16):
    session = open_session(engine, path)
    cache_bytes = sum(2 * x.shape[1] * x.shape[3] * (prompt + count) for x in decoding.empty_cache(session).values())
    for generation in range(1, generations + 1):
        for step, _ in enumerate(decoding.fed_back(session, decoding.text(prompt, count), None)):
            if step == count:
                report(f"{engine}, generation {generation}", session, f"cache {cache_bytes / MB:.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--dim", action="append", default=[], metavar="NAME=SIZE")
    parser.add_argument("--vary", metavar="NAME")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--tokens", type=int, default=500)
    arguments = parser.parse_args()
    if arguments.model is None:
        for engine, generations in ("ortwgpu", 10), ("ort-webgpu", 1):
            in_own_process(generate, engine, models.smollm2(), generations, arguments.tokens)
        return
    sizes = {name: int(size) for name, _, size in (each.rpartition("=") for each in arguments.dim)}
    feeds = in_own_process(example_feeds, arguments.model, sizes)[0]
    in_own_process(repeat, "ortwgpu", arguments.model, feeds, arguments.runs, arguments.vary)
    in_own_process(repeat, "ort-webgpu", arguments.model, feeds, 3, None)


if __name__ == "__main__":
    main()
