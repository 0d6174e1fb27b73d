"""Times whole runs of a model, numpy in and numpy out."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tests.benchmarks import models
from tests.benchmarks.engines import in_own_process, open_run


class Workload(NamedTuple):
    model: Callable[[], str]
    feeds: Callable[[], list]
    """Two sets take turns. More than two are each used once."""
    tolerance: float = 1e-4
    is_heavy: bool = True
    """Too much for a software adapter."""


class Result(NamedTuple):
    ms: float
    start: float
    """Seconds for the import, the session and the first run."""
    error: float


def tokens(batch, *lengths, masked=True):
    def feeds(seed, length):
        ids = np.random.default_rng(seed).integers(1000, 20000, (batch, length))
        mask = np.ones_like(ids)
        mask[:, length - 1 - seed % 3 :] = 0
        return {"input_ids": ids} | ({"attention_mask": mask, "token_type_ids": ids % 2} if masked else {})

    return lambda: [feeds(*each) for each in enumerate(lengths)]


def noise(name, *shape, dtype=np.float32):
    return lambda: [{name: x} for x in np.random.default_rng(0).standard_normal((2, *shape)).astype(dtype)]


REAL = {
    "MiniLM 1x16": Workload(models.minilm, tokens(1, 16, 16), is_heavy=False),
    "MiniLM 1x128": Workload(models.minilm, tokens(1, 128, 128), is_heavy=False),
    "MiniLM, a new length every run": Workload(models.minilm, tokens(1, *range(9, 49)), is_heavy=False),
    "MiniLM 8x512": Workload(models.minilm, tokens(8, 512, 512)),
    "MiniLM 32x128": Workload(models.minilm, tokens(32, 128, 128)),
    "MiniLM 32x128, float16": Workload(models.minilm_float16, tokens(32, 128, 128), 0.1),
    "ResNet-50, 1": Workload(models.resnet50, noise("pixel_values", 1, 3, 224, 224), is_heavy=False),
    "ResNet-50, 16": Workload(models.resnet50, noise("pixel_values", 16, 3, 224, 224)),
    "distilgpt2 1x64": Workload(models.distilgpt2, tokens(1, 64, 64, masked=False)),
}
SYNTHETIC = {
    "square products": Workload(models.square_products, noise("x0", 4096, 64)),
    "deep products": Workload(models.deep_products, noise("x0", 32, 64), is_heavy=False),
    "3x3 convolutions": Workload(models.convolutions, noise("x0", 1, 3, 512, 512)),
    "4-bit products, 512 rows": Workload(models.four_bit_products, noise("x0", 512, 4096, dtype=np.float16), 0.05),
}


def example_feeds(path, sizes):
    import ortwgpu

    options = ortwgpu.SessionOptions(graph_optimization_level=0, dimensions_by_name=sizes)
    session = ortwgpu.InferenceSession(path, options, ["CPUExecutionProvider"])
    return [session.example_feeds(seed) for seed in (0, 1)]


def relative_error(got, want):
    return np.linalg.norm(np.float64(got) - want) / (np.linalg.norm(np.float64(want)) or 1)


def expected_outputs(path, feeds):
    return list(map(open_run("ort-cpu", path, None, None), feeds))


def measure(engine, path, feeds, expected):
    began = time.perf_counter()
    run = open_run(engine, path, feeds[0], expected[0])
    run(feeds[0])
    start, times, results = time.perf_counter() - began, [], {}
    while len(times) < len(feeds) - 1 or (len(feeds) == 2 and (len(times) < 8 or sum(times) < 0.5)):
        turn, began = (len(times) + 1) % len(feeds), time.perf_counter()
        results[turn] = run(feeds[turn])
        times.append(time.perf_counter() - began)
    errors = [relative_error(*pair) for turn, got in results.items() for pair in zip(got, expected[turn])]
    return Result(statistics.median(times[3:]) * 1e3, start, np.max(errors))


def right_results(name, attempts, tolerance):
    """`attempts` are a function and its arguments for each engine. The peer may fail or be wrong, and ortwgpu not."""
    results = {}
    for engine, attempt in attempts.items():
        try:
            result = in_own_process(*attempt)
            print(f"{name:32}{engine:26}{result.ms:9.2f} ms  start {result.start:5.2f} s  error {result.error:.1e}")
            if not result.error <= tolerance:
                raise ValueError("its results differ from the CPU's")
            results[engine] = result
        except Exception as error:
            if engine.startswith("ortwgpu"):
                raise
            print(f"{name:32}{engine:26}failed: {' '.join(str(error).split())[:90]}")
    return results


def compare(name, workload, engines):
    path, feeds = workload.model(), workload.feeds()
    expected = in_own_process(expected_outputs, path, feeds)
    possible = [engine for engine in engines if len(feeds) == 2 or not engine.endswith("capture")]
    attempts = {engine: (measure, engine, path, feeds, expected) for engine in possible}
    return right_results(name, attempts, workload.tolerance)
