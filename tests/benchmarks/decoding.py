"""Times generation token by token, in the three ways in which scripts hold the cache."""

import statistics
import time

import numpy as np

from tests.benchmarks import models
from tests.benchmarks.engines import OURS, in_own_process, open_session
from tests.benchmarks.runs import Result, relative_error, right_results

CAPACITY, HEAD_SIZE = 1024, 64
TOLERANCE = 0.1
"""The model lets an engine round its activations to 8 bits, and the CPU does."""


def empty_cache(session):
    pasts = [each for each in session.get_inputs() if each.name.startswith("past")]
    return {each.name: np.zeros((1, each.shape[1], 0, HEAD_SIZE), np.float16) for each in pasts}


def present(name):
    return name.replace("past_key_values", "present")


def with_arrays(session, pieces, options):
    """Yields the logits after each piece of the text, as the others do. The cache goes out and comes back."""
    cache, length = empty_cache(session), 0
    wanted = ["logits", *map(present, cache)]
    for ids in pieces:
        length += ids.size
        logits, *arrays = session.run(wanted, {"input_ids": ids, "attention_mask": np.ones((1, length), int)} | cache)
        cache = dict(zip(cache, arrays))
        yield logits[0, -1]


def fed_back(session, pieces, options):
    """Each step's presents stay on the device as the next one's pasts."""
    cache, length, bindings = empty_cache(session), 0, []
    presents = list(map(present, cache))
    for ids in pieces:
        length, binding = length + ids.size, session.io_binding()
        binding.bind_cpu_input("input_ids", ids)
        binding.bind_cpu_input("attention_mask", np.ones((1, length), int))
        binding.bind_output("logits", "cpu")
        bind_past = binding.bind_ortvalue_input if bindings else binding.bind_cpu_input
        for (name, value), output in zip(cache.items(), presents):
            bind_past(name, value)
            binding.bind_output(output, "webgpu")
        session.run_with_iobinding(binding)
        logits, *values = binding.get_outputs()
        cache, bindings = dict(zip(cache, values)), [binding]  # the peer's values go when their binding does
        yield logits.numpy()[0, -1]


def in_one_buffer(session, pieces, options):
    """Past and present are the same buffer, so that the peer can capture the steps of one token."""

    def on_device(dtype, *shape):
        return session.create_ortvalue_from_shape_and_type(shape, dtype, "webgpu")

    binding, mask, length = session.io_binding(), on_device(np.int64, 1, CAPACITY), 0
    binding.bind_ortvalue_input("attention_mask", mask)
    cache = {name: on_device(np.float16, *x.shape[:2], CAPACITY, HEAD_SIZE) for name, x in empty_cache(session).items()}
    for name, value in cache.items():
        binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output(present(name), value)
    for step, ids in enumerate(pieces):
        if step < 2:  # the prompt, and then the first of the steps that are all alike
            tokens = on_device(np.int64, *ids.shape)
            logits = on_device(np.float16, *ids.shape, session.get_outputs()[0].shape[-1])
            binding.bind_ortvalue_input("input_ids", tokens)
            binding.bind_ortvalue_output("logits", logits)
            run_options = options()
            run_options.add_run_config_entry("gpu_graph_id", "1" if step else "-1")
        length += ids.size
        tokens.update_inplace(ids)
        mask.update_inplace(np.int64([np.arange(CAPACITY) < length]))
        session.run_with_iobinding(binding, run_options)
        yield logits.numpy()[0, -1]


STYLES = {"in one buffer": in_one_buffer, "fed back on the device": fed_back, "as numpy arrays": with_arrays}


def text(prompt, count):
    ids = np.random.default_rng(0).integers(1000, 20000, (1, prompt + count))
    return np.split(ids, range(prompt, prompt + count), axis=1)


def last_logits(path, pieces):
    return next(with_arrays(open_session("ort-cpu", path), [np.hstack(pieces)], None))


def measure(engine, style, path, pieces, expected):
    times = [time.perf_counter()]
    session = open_session(engine, path)
    options = __import__("ortwgpu" if engine in OURS else "onnxruntime").RunOptions
    for logits in style(session, pieces, options):  # noqa: B007  # the last ones are checked
        times.append(time.perf_counter())
    start, *steps = np.diff(times)
    return Result(statistics.median(steps) * 1e3, start, relative_error(logits, expected))


def compare(styles, prompt, count):
    """For each style, the results by engine."""
    pieces, results = text(prompt, count), {}
    expected = in_own_process(last_logits, models.smollm2(), pieces)
    for name in styles:
        style, captures = STYLES[name], STYLES[name] is in_one_buffer
        path = models.smollm2_for_capture() if captures else models.smollm2()
        engines = *OURS, "ort-webgpu" + "-capture" * captures
        attempts = {engine: (measure, engine, style, path, pieces, expected) for engine in engines}
        results[name] = right_results(f"cache {name}", attempts, TOLERANCE)
    return results
