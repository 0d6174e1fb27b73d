"""Published models, and the forms that ONNX Runtime's tools give them, against its CPU provider."""

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.optimizer import optimize_model

import ortwgpu
from tests.oracle import WEBGPU, assert_close, model_of, node, normal, ort_results
from tests.providers.cpu.oracle import with_every_value_as_output

CPU = "CPUExecutionProvider"


def minilm(file="model.onnx"):
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}")


def sentences(*lengths, seed=0):
    """A batch, padded to its longest sentence."""
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    ids = np.random.default_rng(seed).integers(1000, 20000, mask.shape) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}


def session_without_copies(model):
    session = ortwgpu.InferenceSession(model, providers=[WEBGPU, CPU])
    assert [copy.reason for copy in session.copies if copy.every_run] == []
    return session


def assert_agrees(session, model, runs, tolerance):
    source = model if isinstance(model, str) else model.SerializeToString()
    oracle = onnxruntime.InferenceSession(source, providers=[CPU])
    for feeds in runs:
        np.testing.assert_allclose(session.run(None, feeds)[0], oracle.run(None, feeds)[0], rtol=0, atol=tolerance)


def operators_on_webgpu(session):
    return {row.op_type for row in session.assignments if row.provider == WEBGPU}


def test_minilm_with_padded_batches_and_changing_lengths():
    session = session_without_copies(minilm())
    products = {each.name for each in onnx.load(minilm()).graph.node if each.op_type == "MatMul"}
    assert products
    assert products <= {source for row in session.assignments if row.provider == WEBGPU for source in row.sources}
    same_shape = [sentences(12, shorter, seed=shorter) for shorter in (3, 8, 12)]
    assert_agrees(session, minilm(), [*same_shape, sentences(5), sentences(12, 1)], 1e-4)
    assert session.capture.replays > 0


def test_quantized_minilm_node_by_node():
    """One rounding that falls the other way grows from layer to layer, so whole runs cannot be held to a tolerance."""
    path = minilm("model_quantized.onnx")
    on_cpu, session = ortwgpu.InferenceSession(path, providers=[CPU]), session_without_copies(path)
    feeds = sentences(8, 5)
    comparison = ortwgpu.compare(on_cpu, session, feeds, tolerance=1e-3)
    assert len(comparison.rows) > 100
    assert comparison.first_divergence is None
    got, want = session.run(None, feeds)[0], onnxruntime.InferenceSession(path, providers=[CPU]).run(None, feeds)[0]
    assert np.corrcoef(got.ravel(), want.ravel())[0, 1] > 0.999


def test_every_node_of_quantized_minilm_has_a_fate():
    path = minilm("model_quantized.onnx")
    session = ortwgpu.InferenceSession(path, providers=[WEBGPU, CPU])
    providers = {row.node: row.provider for row in session.assignments}
    fates = [session.why(each.name) for each in onnx.load(path).graph.node]
    assert {"runs", "fused", "folded"} <= {each.fate for each in fates}
    for each in fates:
        assert each.reason
        assert each.runs_as or each.fate not in ("runs", "fused")
        assert each.provider == (each.runs_as and providers[each.runs_as])


@pytest.mark.exhaustive
def test_float16_minilm():
    model = convert_float_to_float16(onnx.load(minilm()), keep_io_types=True)
    assert_agrees(session_without_copies(model), model, [sentences(12, 7)], 2e-2)


@pytest.mark.exhaustive
def test_minilm_from_the_transformer_optimizer(tmp_path):
    model = str(tmp_path / "optimized.onnx")
    optimize_model(minilm(), "bert", num_heads=12, hidden_size=384, opt_level=0).save_model_to_file(model)
    session = session_without_copies(model)
    assert {"Attention", "EmbedLayerNormalization", "SkipLayerNormalization"} <= operators_on_webgpu(session)
    assert_agrees(session, model, [sentences(12, 7)], 1e-4)


def test_four_bit_minilm_with_few_and_with_many_tokens():
    quantizer = MatMulNBitsQuantizer(onnx.load(minilm()), block_size=32)
    quantizer.process()
    session = session_without_copies(quantizer.model.model)
    assert "FusedMatMulNBits" in operators_on_webgpu(session)
    assert_agrees(session, quantizer.model.model, [sentences(4), sentences(12, 7)], 1e-4)


@pytest.mark.exhaustive
def test_piper_voice_whose_length_depends_on_the_data():
    path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    session = ortwgpu.InferenceSession(path, providers=[WEBGPU, CPU])
    assert "ConvTranspose" in operators_on_webgpu(session)
    phonemes, without_noise = np.int64([[1, 0, 20, 0, 14, 0, 2]]), np.float32([0, 1, 0])
    assert_agrees(session, path, [{"input": phonemes, "input_lengths": np.int64([7]), "scales": without_noise}], 1e-3)


@pytest.mark.exhaustive
def test_quantized_kokoro_node_by_node():
    """It takes the phase of rounding noise, so two runtimes' waves differ. Each node gets ONNX Runtime's inputs."""
    path = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx")
    model = with_every_value_as_output(onnx.load(path))
    feeds = {"input_ids": np.int64([[0, 50, 0]]), "style": normal(1, 256) / 20, "speed": np.float32([20])}
    wanted = {output.name: x for output, x in zip(model.graph.output, ort_results(model, feeds))}
    given = {f"given {name}": x for name, x in wanted.items()}
    model.graph.input.extend(model_of([], given).graph.input)
    for each in model.graph.node:
        each.input[:] = [f"given {name}" if name in wanted else name for name in each.input]
    results = ortwgpu.InferenceSession(model, providers=[CPU]).run(None, feeds | given)
    for (name, want), got in zip(wanted.items(), results, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), name
        largest = np.abs(np.nan_to_num(want * 1.0)).max(initial=1)
        assert np.allclose(got * 1.0, want * 1.0, rtol=0, atol=1e-4 * largest, equal_nan=True), name


def small_decoder(feeds):
    """One layer as decoders are exported for ONNX Runtime: lengths come from the mask, and the cache grows."""
    nodes = [
        node("Gather", ["embedding", "tokens"], ["hidden"]),
        node("ReduceSum", ["mask", "second_axis"], ["lengths"], keepdims=0),
        node("Sub", ["lengths", "one"], ["wide_last"]),
        node("Cast", ["wide_last"], ["last"], to=onnx.TensorProto.INT32),
        node("Shape", ["mask"], ["mask_shape"]),
        node("Gather", ["mask_shape", "one"], ["wide_total"]),
        node("Cast", ["wide_total"], ["total"], to=onnx.TensorProto.INT32),
        node("MatMul", ["hidden", "projection"], ["packed"]),
        node(
            "GroupQueryAttention",
            ["packed", "", "", "past_key", "past_value", "last", "total", "cos", "sin"],
            ["attended", "key", "value"],
            domain="com.microsoft",
            num_heads=2,
            kv_num_heads=1,
            do_rotary=1,
        ),
        node(
            "SkipSimplifiedLayerNormalization", ["attended", "hidden", "gain"], ["normalized"], domain="com.microsoft"
        ),
        node("MatMul", ["normalized", "unembedding"], ["logits"]),
    ]
    weights = {"embedding": normal(50, 32), "projection": normal(32, 64) / 4, "unembedding": normal(32, 50)}
    angles = {"cos": np.cos(normal(16, 8)), "sin": np.sin(normal(16, 8))}
    constants = {**weights, **angles, "gain": normal(32), "second_axis": np.int64([1]), "one": np.int64(1)}
    return model_of(nodes, feeds, constants, ["logits", "key", "value"], dynamic=True)


@pytest.mark.parametrize("limits", ["adapter", "browser"])
def test_decoding_token_by_token_with_the_cache_on_the_device(limits):
    empty = np.zeros((1, 1, 0, 16), np.float32)
    feeds = {
        "tokens": np.int64([[3, 41, 7]]),
        "mask": np.ones((1, 3), np.int64),
        "past_key": empty,
        "past_value": empty,
    }
    model = small_decoder(feeds)
    session = ortwgpu.InferenceSession(model, providers=[(WEBGPU, {"limits": limits}), CPU])
    assert not any(copy.every_run for copy in session.copies)
    binding, cache = session.io_binding(), [ortwgpu.OrtValue.ortvalue_from_numpy(empty)] * 2
    binding.bind_output("logits")
    for name in "key", "value":
        binding.bind_output(name, "webgpu")

    for length in range(3, 10):
        for name in "tokens", "mask":
            binding.bind_cpu_input(name, feeds[name])
        for name, value in zip(("past_key", "past_value"), cache):
            binding.bind_ortvalue_input(name, value)
        session.run_with_iobinding(binding)
        logits, *cache = binding.get_outputs()
        assert [value.device_name() for value in cache] == ["webgpu"] * 2
        want, key, value = ort_results(model, feeds)
        assert_close(logits.numpy(), want, 1e-4)
        mask = np.ones((1, length + 1), np.int64)
        feeds = {"tokens": want[:, -1:].argmax(-1), "mask": mask, "past_key": key, "past_value": value}
    assert_close(cache[0].numpy(), key)
