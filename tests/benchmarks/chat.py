"""Decoders of the sizes that people chat with: Llama's shapes in the model builder's operators, with random weights."""

import re
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from tests.benchmarks.engines import OURS, in_own_process, open_session
from tests.benchmarks.models import kept
from tests.benchmarks.runs import relative_error

PEER = "ort-webgpu-capture"
VOCABULARY, KEY_HEADS, HEADS, STEPS, TOLERANCE = 128256, 8, 32, 32, 0.05


def write_llama(path, layers, width, inner, accuracy_level=4):
    """4-bit weights, float16 activations, and logits for the last token only. Weights go straight to their file."""
    random, size, lines, stored = np.random.default_rng(0), width // HEADS, [], []

    def weight(array):
        tensor = onnx.TensorProto(name=f"w{len(stored)}", dims=array.shape, data_location=onnx.TensorProto.EXTERNAL)
        tensor.data_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        for key, value in ("location", "weights"), ("offset", data.tell()), ("length", data.write(array.tobytes())):
            tensor.external_data.add(key=key, value=str(value))
        stored.append(tensor)
        return tensor.name

    def product(x, depth, columns, gain=1.0):
        words = np.frombuffer(random.bytes(columns * depth // 2), np.uint8).reshape(columns, -1, 16)
        scales = np.float16(random.choice([-gain, gain], words.shape[:2]) / (4.6 * depth**0.5))
        attributes = f"K={depth}, N={columns}, bits=4, block_size=32, accuracy_level={accuracy_level}"
        return f"com.microsoft.MatMulNBits<{attributes}>({x}, {weight(words)}, {weight(scales)})"

    with (path.parent / "weights").open("wb") as data:
        angles = np.outer(np.arange(16384), 5e5 ** -np.linspace(0, 1, size // 2, endpoint=False))
        tables = ", ".join(weight(np.float16(each(angles))) for each in (np.cos, np.sin))
        ones, norm = weight(np.ones(width, np.float16)), "com.microsoft.SkipSimplifiedLayerNormalization<epsilon=1e-5>"
        lines.append(f"""
            seen = Cast<to=6>(attention_mask)  lengths = ReduceSum<keepdims=0>(seen, axis)  last = Sub(lengths, one)
            total = ReduceMax<keepdims=0>(lengths)
            r0 = Gather({weight(np.float16(random.normal(size=(512, width))))}, input_ids)
            n0 = SimplifiedLayerNormalization<epsilon=1e-5, axis=-1, stash_type=1>(r0, {ones})""")
        caches = [f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")]
        for i in range(layers):
            attention = f"com.microsoft.GroupQueryAttention<num_heads={HEADS}, kv_num_heads={KEY_HEADS}, do_rotary=1>"
            lines.append(f"""
                qkv{i} = {product(f"n{i}", width, (HEADS + 2 * KEY_HEADS) * size)}
                a{i}, "present.{i}.key", "present.{i}.value" = {attention}(
                    qkv{i}, "", "", "past_key_values.{i}.key", "past_key_values.{i}.value", last, total, {tables})
                o{i} = {product(f"a{i}", width, width, 0.3)}  m{i}, "", "", s{i} = {norm}(r{i}, o{i}, {ones})
                gate{i} = {product(f"m{i}", width, inner)}  up{i} = {product(f"m{i}", width, inner)}
                share{i} = Sigmoid(gate{i})  active{i} = Mul(gate{i}, share{i})  h{i} = Mul(active{i}, up{i})
                down{i} = {product(f"h{i}", inner, width, 0.3)}
                n{i + 1}, "", "", r{i + 1} = {norm}(s{i}, down{i}, {ones})""")
        lines.append(f"newest = Gather<axis=1>(n{layers}, end)  logits = {product('newest', width, VOCABULARY)}")
    pasts, presents = (
        ", ".join(f'float16[1, {KEY_HEADS}, {length}, {size}] "{name}.{each}"' for each in caches)
        for name, length in (("past_key_values", "held"), ("present", "places"))
    )
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        llama (int64[1, n] input_ids, int64[1, m] attention_mask, {pasts})
        => (float16[1, 1, {VOCABULARY}] logits, {presents})
        <int64[1] axis = {{1}}, int32[1] one = {{1}}, int32[1] end = {{-1}}> {{ {" ".join(lines)} }}""")
    model.graph.initializer.extend(stored)
    onnx.save(model, path)


@kept
def llama_1b(path):
    write_llama(path, 16, 2048, 8192)


@kept
def llama_8b(path):
    write_llama(path, 32, 4096, 14336)


@kept
def llama_8b_unrounded(path):
    write_llama(path, 32, 4096, 14336, accuracy_level=0)


CASES = [
    ("1b", llama_1b, (16, 512, 2048, 8192)),
    ("8b", llama_8b, (512, 2048)),
    ("8b unrounded", llama_8b_unrounded, (2048,)),
]


class Times(NamedTuple):
    prompt_ms: float
    token_ms: float
    first_s: float
    """From the import to the first prompt's logits."""
    host_gb: float


def peak_gb():
    """Of this process alone: `getrusage` would count what its parent held."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e6


def measure(engine, path, prompt):
    began, capacity = time.perf_counter(), prompt + 256
    session, ids = open_session(engine, path), np.random.default_rng(0).integers(0, 512, (1, prompt + STEPS))
    on_device, options = (
        session.create_ortvalue_from_shape_and_type,
        __import__("ortwgpu" if engine in OURS else "onnxruntime").RunOptions,
    )
    size = session.get_inputs()[2].shape[3]
    cache = {
        each.name: on_device((1, KEY_HEADS, capacity, size), np.float16, "webgpu") for each in session.get_inputs()[2:]
    }
    mask, logits = on_device((1, capacity), np.int64, "webgpu"), on_device((1, 1, VOCABULARY), np.float16, "webgpu")

    def milliseconds(count, totals):
        """Of steps of this many tokens. The peer captures those of one."""
        binding, run_options, tokens = session.io_binding(), options(), on_device((1, count), np.int64, "webgpu")
        run_options.add_run_config_entry("gpu_graph_id", "1" if count == 1 or engine in OURS else "-1")
        for name, value in {"input_ids": tokens, "attention_mask": mask, **cache}.items():
            binding.bind_ortvalue_input(name, value)
        for name, value in {"logits": logits, **cache}.items():
            binding.bind_ortvalue_output(name.replace("past_key_values", "present"), value)
        for total in totals:
            start = time.perf_counter()
            tokens.update_inplace(ids[:, total - count : total].copy())
            mask.update_inplace(np.int64([np.arange(capacity) < total]))
            session.run_with_iobinding(binding, run_options)
            logits.numpy()
            yield (time.perf_counter() - start) * 1e3

    prompts = milliseconds(prompt, [prompt] * 4)
    next(prompts)
    first, fastest = time.perf_counter() - began, min(prompts)
    token = statistics.median(milliseconds(1, range(prompt + 1, prompt + STEPS + 1)))
    return Times(fastest, token, first, peak_gb()), logits.numpy()


def compare(path, prompt):
    """The times by engine. Each of ours must give the peer's last logits."""
    results = {engine: in_own_process(measure, engine, path, prompt) for engine in (*OURS, PEER)}
    for engine, (times, logits) in results.items():
        error = relative_error(logits, results[PEER][1])
        print(f"{prompt:5} tokens {engine:20}{times}  apart by {error:.1e}")
        if not error <= TOLERANCE:
            raise SystemExit(f"{engine} and the peer give different logits.")
    return {engine: times for engine, (times, _) in results.items()}
