"""What lessons 5 and 6 measure, as measured on a real GPU. `make lesson-figures` renews it."""

import dataclasses
import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx

import ortwgpu
from ortwgpu.analysis.profile import Profile, TimedRun
from ortwgpu.experiments.split_k.sweep import SplitKSweep, SweepPoint
from ortwgpu.providers.trace import Event

FILE = Path(__file__).parent / "data" / "on_a_gpu.json"
CPU, WEBGPU = "CPUExecutionProvider", "WebGpuExecutionProvider"
WORKLOAD = """
    <ir_version: 10, opset_import: ["": 21]>
    workload (float[n, 1] column, float[1, n] row) => (float[1, 1] largest) {
        matrix = Add(column, row)
        squared = MatMul(matrix, matrix)
        largest = ReduceMax(squared)
    }
"""


def load() -> SimpleNamespace:
    """The adapter's `name`, and the objects that the lessons plot."""
    stored = json.loads(FILE.read_text(encoding="utf-8"))
    for name in ("without", "replayed"):
        run = TimedRun(
            **stored[name] | {"events": [Event(**each) for each in stored[name]["events"]]}
        )
        stored[name] = Profile("transformer", (WEBGPU, CPU), None, run, None, ())
    rows = [SweepPoint(**row) for row in stored["sweep"]["rows"]]
    stored["sweep"] = SplitKSweep(**stored["sweep"] | {"rows": rows})
    return SimpleNamespace(**stored)


def _warm_milliseconds(session: ortwgpu.InferenceSession, n: int) -> float:
    row, times = np.linspace(0, 1, n, dtype=np.float32)[None], []
    for _ in range(4):
        began = time.perf_counter()
        session.run(None, {"column": row.T, "row": row})
        times.append(1000 * (time.perf_counter() - began))
    return float(np.median(times[1:]))


def _measure() -> dict[str, Any]:
    model, feeds = ortwgpu.examples.transformer(layers=1)
    session = ortwgpu.InferenceSession(model, providers=[WEBGPU, CPU])
    if session.adapter.is_software:
        sys.exit(f"{session.adapter.name} is a software adapter, and these figures need a GPU.")
    uncaptured = session.variant([(WEBGPU, {"enableGraphCapture": False}), CPU])
    sizes, workload = [4, 8, 16, 32, 96, 256, 1024, 3072], onnx.parser.parse_model(WORKLOAD)
    timed = {
        provider: ortwgpu.InferenceSession(workload, providers=[provider])
        for provider in (WEBGPU, CPU)
    }
    sweep = ortwgpu.sweep_split_k(m=16, n=16, ks=[256, 2048, 16384], runs=3)
    return {
        "name": session.adapter.name,
        "sizes": sizes,
        "times": {
            provider: [_warm_milliseconds(each, n) for n in sizes]
            for provider, each in timed.items()
        },
        "without": dataclasses.asdict(uncaptured.profile(feeds, runs=9, cold=False).warm),
        "replayed": dataclasses.asdict(session.profile(feeds, runs=9, cold=False).warm),
        "sweep": dataclasses.asdict(dataclasses.replace(sweep, adapter=None)),
    }


if __name__ == "__main__":
    FILE.write_text(json.dumps(_measure()) + "\n", encoding="utf-8")
