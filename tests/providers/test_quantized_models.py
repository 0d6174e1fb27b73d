"""What ONNX Runtime's own quantizers write runs on both providers, and agrees with ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer

import ortwgpu
from tests.oracle import model_from_text, normal, ort_results, webgpu_session
from tests.providers.cpu.oracle import assert_inferred_sizes_are_true, cpu_session, with_every_value_as_output

IMAGES = """
    c = Conv<pads=[1,1,1,1]>(x, w, b)
    r = Relu(c)
    d = Conv<group=8, pads=[1,1,1,1]>(r, depthwise)
    l = LeakyRelu<alpha=0.2>(d)
    s = Sigmoid(d)
    m = Mul(l, s)
    a = Add(m, r)
    chosen = Where(mask, a, r)
    p = AveragePool<kernel_shape=[2,2], strides=[2,2]>(chosen)
    q = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)
    both = Concat<axis=1>(p, q)
    padded = Pad(both, pads)
    large = Resize<mode="linear">(padded, "", scales)
    g = GlobalAveragePool(both)
    f = Flatten(g)
    e = Gemm<transB=1>(f, dense, dense_bias)
    n = MatMul(e, last)
    y = Softmax(n)
"""
IMAGE_WEIGHTS = {
    "w": normal(8, 3, 3, 3) / 4,
    "b": normal(8),
    "depthwise": normal(8, 1, 3, 3) / 3,
    "mask": normal(6, 6) > 0,
    "pads": [0, 0, 1, 0, 0, 0, 0, 1],
    "scales": np.float32([1, 1, 2, 2]),
    "dense": normal(6, 16) / 4,
    "dense_bias": normal(6),
    "last": normal(6, 5) / 2,
}
TEXT = """
    e, lengths = com.microsoft.EmbedLayerNormalization<epsilon=0.00001>(
        ids, kinds, words, places, segments, gamma, beta, mask)
    a = com.microsoft.Attention<num_heads=2>(e, qkv, qkv_bias, lengths)
    g = Gather(words, ids)
    s = Add(a, g)
    h, last_h = LSTM<hidden_size=16, direction="bidirectional">(s, w, r, b)
    y = MatMul(h, dense)
"""
TEXT_WEIGHTS = {
    "words": normal(20, 32),
    "places": normal(9, 32),
    "segments": normal(2, 32),
    "gamma": normal(32),
    "beta": normal(32, seed=1),
    "qkv": normal(32, 96) / 8,
    "qkv_bias": normal(96),
    "w": normal(2, 64, 32) / 6,
    "r": normal(2, 64, 16) / 4,
    "b": normal(2, 128),
    "dense": normal(16, 7),
}


def image_feeds(seed):
    return {"x": normal(2, 3, 6, 6, seed=seed)}


def text_feeds(seed):
    ids = np.random.default_rng(seed).integers(0, 20, (2, 4), np.int32)
    return {"ids": ids, "kinds": ids % 2, "mask": np.int32([[1, 1, 1, 1], [1, 1, 0, 0]])}


def typed(text, feeds, weights, outputs=("y",)):
    model = model_from_text(text, feeds, weights, outputs)
    for index, node in enumerate(model.graph.node):
        node.name = f"node{index}"
    for output in model.graph.output:
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = map(image_feeds, range(4))

    def get_next(self):
        return next(self.feeds, None)


def assert_agrees(model, make_feeds, operators, tolerance):
    """`tolerance` is a share of each output's range: one tie that is rounded the other way moves it by a step."""
    assert set(operators.split()) <= {node.op_type for node in model.graph.node}
    webgpu = webgpu_session(model)
    cpu = ortwgpu.InferenceSession(model, providers=["CPUExecutionProvider"])
    opened = cpu_session(with_every_value_as_output(model))
    assert_inferred_sizes_are_true(opened, opened.run(None, make_feeds(0)))
    for feeds in map(make_feeds, range(3)):
        wanted = ort_results(model, feeds)
        for session in webgpu, cpu:
            for got, want in zip(session.run(None, feeds), wanted, strict=True):
                np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.ptp(want), strict=True)


def statically_quantized(folder, **settings):
    """With `reduce_range`, ONNX Runtime's sums do not saturate on processors that lack VNNI."""
    model = typed(IMAGES, image_feeds(0), IMAGE_WEIGHTS, outputs=("y", "n", "large"))
    quantization.quantize_static(model, folder / "q.onnx", Calibration(), reduce_range=True, **settings)
    return onnx.load(folder / "q.onnx")


@pytest.mark.parametrize(("activations", "per_channel"), [(QuantType.QUInt8, False), (QuantType.QInt8, True)])
def test_quantized_operators(tmp_path, activations, per_channel):
    settings = {"activation_type": activations, "per_channel": per_channel}
    model = statically_quantized(
        tmp_path, quant_format=QuantFormat.QOperator, extra_options={"ForceQuantizeNoInputCheck": True}, **settings
    )
    operators = """QLinearConv QLinearLeakyRelu QLinearSigmoid QLinearMul QLinearAdd QLinearWhere QLinearAveragePool
        QLinearConcat QLinearGlobalAveragePool QGemm QLinearMatMul QLinearSoftmax"""
    assert_agrees(model, image_feeds, operators, tolerance=0.02)


@pytest.mark.parametrize(
    ("activations", "weights", "domain"),
    [
        (QuantType.QInt8, QuantType.QInt8, ""),
        (QuantType.QUInt16, QuantType.QInt16, "com.microsoft"),
        (QuantType.QUInt8, QuantType.QInt4, ""),
        (QuantType.QUInt4, QuantType.QUInt4, "com.microsoft"),
    ],
)
def test_quantize_and_dequantize_pairs(tmp_path, activations, weights, domain):
    options = {"UseQDQContribOps": bool(domain)}
    model = statically_quantized(
        tmp_path, activation_type=activations, weight_type=weights, per_channel=True, extra_options=options
    )
    assert {node.domain for node in model.graph.node if node.op_type == "DequantizeLinear"} == {domain}
    tolerance = 0.1 if activations == QuantType.QUInt4 else 0.02
    assert_agrees(model, image_feeds, "QuantizeLinear", tolerance)


def dynamically_quantized(folder, model, **settings):
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(model, folder / "q.onnx", reduce_range=True, extra_options=options, **settings)
    return onnx.load(folder / "q.onnx")


def test_dynamically_quantized_convolutions(tmp_path):
    model = dynamically_quantized(tmp_path, typed(IMAGES, image_feeds(0), IMAGE_WEIGHTS), weight_type=QuantType.QUInt8)
    assert_agrees(model, image_feeds, "ConvInteger MatMulInteger", tolerance=5e-3)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantized_text_model(tmp_path, per_channel):
    model = typed(TEXT, text_feeds(0), TEXT_WEIGHTS, outputs=("y", "e", "a", "s", "h", "last_h"))
    model = dynamically_quantized(tmp_path, model, per_channel=per_channel)
    assert_agrees(model, text_feeds, "QEmbedLayerNormalization QAttention DynamicQuantizeLSTM", tolerance=5e-3)


def embedding_and_product():
    return typed("g = Gather(words, ids) y = MatMul(g, qkv)", text_feeds(0), TEXT_WEIGHTS)


@pytest.mark.parametrize(
    ("settings", "operator"),
    [
        ({"is_symmetric": True}, "MatMulNBits"),
        ({"bits": 8}, "MatMulNBits"),
        ({"quant_format": QuantFormat.QDQ, "is_symmetric": True}, "DequantizeLinear"),
        ({"op_types_to_quantize": ("Gather",), "is_symmetric": True}, "GatherBlockQuantized"),
        ({"op_types_to_quantize": ("Gather",)}, "GatherBlockQuantized"),
    ],
)
def test_weights_in_blocks(settings, operator):
    config = DefaultWeightOnlyQuantConfig(block_size=16, **settings)
    quantizer = MatMulNBitsQuantizer(embedding_and_product(), bits=config.bits, algo_config=config)
    quantizer.process()
    assert_agrees(quantizer.model.model, text_feeds, operator, 1e-5)


@pytest.mark.parametrize("kind", [MatMulBnb4Quantizer.FP4, MatMulBnb4Quantizer.NF4])
def test_weights_from_a_code_book(kind):
    quantizer = MatMulBnb4Quantizer(embedding_and_product(), kind, block_size=64)
    quantizer.process()
    assert_agrees(quantizer.model.model, text_feeds, "MatMulBnb4", 1e-6)
