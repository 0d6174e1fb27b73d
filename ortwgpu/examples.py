"""Small teaching models, built in code with seeded weights. Each comes with inputs.

    example = ortwgpu.examples.mlp()
    ortwgpu.InferenceSession(example).run(None, example.feeds)

A node called "relu" writes the value "relu_out", unless that value is an output of the model.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from ortwgpu.errors import InvalidArgument

__all__ = [
    "Example",
    "branches",
    "conv_net",
    "deep_matmul",
    "half_overflow",
    "long_signal",
    "mlp",
    "one_fallback",
    "softmax_chain",
    "transformer",
    "two_slopes",
]


@dataclass(frozen=True, repr=False, eq=False)
class Example:
    """A model and inputs for it. Also unpacks as `model, feeds = example`."""

    name: str
    description: str
    model: onnx.ModelProto
    feeds: dict[str, np.ndarray]

    def __iter__(self) -> Iterator[Any]:
        return iter((self.model, self.feeds))

    def __repr__(self) -> str:
        feeds = ", ".join(f"{name} {array.dtype}{list(array.shape)}" for name, array in self.feeds.items())
        return f"Example {self.name!r}: {self.description}\n{len(self.model.graph.node)} nodes; feeds: {feeds}"


def mlp() -> Example:
    """Two dense layers and a softmax: the smallest network worth running."""
    net = _Network("mlp", "Two dense layers and a softmax.")
    features = net.input("features", net.normal(8, 64))
    hidden = net.node("relu", "Relu", net.dense("hidden", features, 64, 128))
    logits = net.dense("classifier", hidden, 128, 10)
    net.node("softmax", "Softmax", logits)
    return net.finish("probabilities", [8, 10])


def softmax_chain() -> Example:
    """Three nodes in a row: "scores", "softmax" and "mix". Force the middle one to the CPU and count the copies."""
    net = _Network("softmax_chain", "A softmax between two matrix products.")
    queries = net.input("queries", net.normal(32, 64))
    scores = net.node("scores", "MatMul", queries, net.weight("keys", 64, 128))
    shares = net.node("softmax", "Softmax", scores)
    net.node("mix", "MatMul", shares, net.weight("values", 128, 64))
    return net.finish("mixed", [32, 64])


def one_fallback() -> Example:
    """A network whose middle node, "determinant", has no WebGPU kernel."""
    net = _Network("one_fallback", "A network with one node in the middle that WebGPU has no kernel for.")
    features = net.input("features", net.normal(8, 32))
    encoded = net.node("encode", "MatMul", features, net.weight("encode/weight", 32, 16 * 3 * 3))
    squashed = net.node("tanh", "Tanh", encoded)
    matrices = net.node("as_matrices", "Reshape", squashed, net.constant("matrices_shape", [8, 16, 3, 3], np.int64))
    volumes = net.node("determinant", "Det", matrices)
    decoded = net.node("decode", "MatMul", volumes, net.weight("decode/weight", 16, 4))
    net.node("sigmoid", "Sigmoid", decoded)
    return net.finish("probabilities", [8, 4])


def branches() -> Example:
    """The value of "trunk" is read by "left", "middle" and "right". How many copies does moving two of them cost?"""
    net = _Network("branches", "One value with three readers, whose results are joined again.")
    features = net.input("features", net.normal(16, 64))
    trunk = net.node("trunk", "MatMul", features, net.weight("trunk/weight", 64, 64))
    left = net.node("left", "Relu", trunk)
    middle = net.node("middle", "Sigmoid", trunk)
    right = net.node("right", "Tanh", trunk)
    joined = net.node("join", "Concat", left, middle, right, axis=1)
    net.node("head", "MatMul", joined, net.weight("head/weight", 3 * 64, 8))
    return net.finish("prediction", [16, 8])


def conv_net() -> Example:
    """An image classifier with one residual block, for watching layout changes and fusion."""
    net = _Network("conv_net", "A small image classifier with one residual block.")
    image = net.input("image", net.normal(1, 3, 32, 32))
    stem = net.node("stem/relu", "Relu", _normalized_conv(net, "stem", image, 3, 16))
    pooled = net.node("stem/pool", "MaxPool", stem, kernel_shape=[2, 2], strides=[2, 2])
    first = net.node("block/first/relu", "Relu", _normalized_conv(net, "block/first", pooled, 16, 16))
    second = _normalized_conv(net, "block/second", first, 16, 16)
    block = net.node("block/relu", "Relu", net.node("block/residual", "Add", second, pooled))
    averages = net.node("head/flatten", "Flatten", net.node("head/pool", "GlobalAveragePool", block))
    weight, bias = net.weight("head/weight", 16, 10), net.vector("head/bias", 10)
    net.node("head/classifier", "Gemm", averages, weight, bias)
    return net.finish("logits", [1, 10])


def _normalized_conv(net: _Network, name: str, x: str, channels: int, filters: int) -> str:
    weight = net.constant(f"{name}/weight", net.normal(filters, channels, 3, 3) / math.sqrt(channels * 3 * 3))
    convolved = net.node(f"{name}/conv", "Conv", x, weight, kernel_shape=[3, 3], pads=[1, 1, 1, 1])
    scale, shift = net.vector(f"{name}/scale", filters, around=1), net.vector(f"{name}/shift", filters)
    mean, variance = net.vector(f"{name}/mean", filters), net.vector(f"{name}/variance", filters, around=1)
    return net.node(f"{name}/norm", "BatchNormalization", convolved, scale, shift, mean, variance)


def transformer(layers: int = 2, width: int = 64, heads: int = 4, vocabulary: int = 256) -> Example:
    """A BERT-like encoder for any batch size and up to 512 tokens.

    It is spelt the way older exporters write it: LayerNorm, GELU and attention are many small nodes each,
    and shapes are computed in the graph. That leaves a runtime plenty to simplify and fuse.
    """
    _require_positive(layers=layers, width=width, heads=heads, vocabulary=vocabulary)
    if width % heads:
        raise InvalidArgument(f"The width ({width}) must be a multiple of the number of heads ({heads}).")
    net = _Network("transformer", f"A {layers}-layer BERT-like encoder.")
    two_sentences_one_padded = np.arange(16) < np.array([[16], [11]])
    tokens = net.input("input_ids", net.random.integers(vocabulary, size=(2, 16)), ["batch", "sequence"])
    mask = net.input("attention_mask", two_sentences_one_padded.astype(np.int64), ["batch", "sequence"])

    hidden = _embeddings(net, tokens, vocabulary, width)
    penalty = _padding_penalty(net, mask)
    for layer in range(layers):
        hidden = _attention(net, f"layer{layer}/attention", hidden, penalty, width, heads)
        hidden = _feed_forward(net, f"layer{layer}/feed_forward", hidden, width)
    return net.finish("hidden_states", ["batch", "sequence", width])


def _embeddings(net: _Network, tokens: str, vocabulary: int, width: int) -> str:
    word_table = net.constant("embeddings/word_table", net.normal(vocabulary, width))
    position_table = net.constant("embeddings/position_table", net.normal(512, width))
    words = net.node("embeddings/words", "Gather", word_table, tokens)
    length = _dimension(net, "embeddings/length", tokens, axis=1)
    positions = net.node("embeddings/positions", "Slice", position_table, net.integers(0), length)
    return _layer_norm(net, "embeddings/norm", net.node("embeddings/sum", "Add", words, positions), width)


def _padding_penalty(net: _Network, mask: str) -> str:
    """0 for a real token and -10000 for padding, which the softmax then ignores."""
    spread = net.node("mask/spread", "Unsqueeze", mask, net.integers(1, 2))
    is_token = net.node("mask/to_float", "Cast", spread, to=onnx.TensorProto.FLOAT)
    is_padding = net.node("mask/invert", "Sub", net.constant("one", 1), is_token)
    return net.node("mask/penalty", "Mul", is_padding, net.constant("very_negative", -10000))


def _attention(net: _Network, name: str, x: str, penalty: str, width: int, heads: int) -> str:
    head_size = width // heads
    batch, length = _dimension(net, f"{name}/batch", x, axis=0), _dimension(net, f"{name}/length", x, axis=1)
    split_shape = net.node(f"{name}/split_shape", "Concat", batch, length, net.integers(heads, head_size), axis=0)
    merge_shape = net.node(f"{name}/merge_shape", "Concat", batch, length, net.integers(width), axis=0)

    def project(role: str, order: list[int]) -> str:
        projected = net.dense(f"{name}/{role}", x, width, width)
        split = net.node(f"{name}/{role}_split", "Reshape", projected, split_shape)
        return net.node(f"{name}/{role}_heads", "Transpose", split, perm=order)

    query, key, value = project("query", [0, 2, 1, 3]), project("key", [0, 2, 3, 1]), project("value", [0, 2, 1, 3])
    scores = net.node(f"{name}/scores", "MatMul", query, key)
    scaled = net.node(f"{name}/scale", "Div", scores, net.constant("root_of_head_size", math.sqrt(head_size)))
    shares = net.node(f"{name}/softmax", "Softmax", net.node(f"{name}/mask", "Add", scaled, penalty), axis=-1)
    mixed = net.node(f"{name}/mix", "MatMul", shares, value)
    by_token = net.node(f"{name}/by_token", "Transpose", mixed, perm=[0, 2, 1, 3])
    output = net.dense(f"{name}/output", net.node(f"{name}/merge", "Reshape", by_token, merge_shape), width, width)
    return _layer_norm(net, f"{name}/norm", net.node(f"{name}/residual", "Add", output, x), width)


def _feed_forward(net: _Network, name: str, x: str, width: int) -> str:
    expanded = _gelu(net, f"{name}/gelu", net.dense(f"{name}/expand", x, width, 4 * width))
    output = net.dense(f"{name}/output", expanded, 4 * width, width)
    return _layer_norm(net, f"{name}/norm", net.node(f"{name}/residual", "Add", output, x), width)


def _gelu(net: _Network, name: str, x: str) -> str:
    """x * (1 + erf(x / sqrt(2))) / 2"""
    scaled = net.node(f"{name}/scale", "Div", x, net.constant("root_of_two", math.sqrt(2)))
    gate = net.node(f"{name}/plus_one", "Add", net.node(f"{name}/erf", "Erf", scaled), net.constant("one", 1))
    return net.node(f"{name}/halve", "Mul", net.node(f"{name}/gate", "Mul", x, gate), net.constant("half", 0.5))


def _layer_norm(net: _Network, name: str, x: str, width: int) -> str:
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta"""
    mean = net.node(f"{name}/mean", "ReduceMean", x, net.integers(-1))
    centred = net.node(f"{name}/centre", "Sub", x, mean)
    squares = net.node(f"{name}/square", "Pow", centred, net.constant("two", 2))
    variance = net.node(f"{name}/variance", "ReduceMean", squares, net.integers(-1))
    never_zero = net.node(f"{name}/add_epsilon", "Add", variance, net.constant("epsilon", 1e-5))
    normalized = net.node(f"{name}/normalize", "Div", centred, net.node(f"{name}/deviation", "Sqrt", never_zero))
    scaled = net.node(f"{name}/scale", "Mul", normalized, net.vector(f"{name}/gamma", width, around=1))
    return net.node(f"{name}/shift", "Add", scaled, net.vector(f"{name}/beta", width))


def _dimension(net: _Network, name: str, x: str, axis: int) -> str:
    """`[x.shape[axis]]`, which takes an exporter three nodes."""
    shape = net.node(f"{name}_shape", "Shape", x)
    size = net.node(name, "Gather", shape, net.constant(f"axis{axis}", axis, np.int64))
    return net.node(f"{name}_list", "Unsqueeze", size, net.integers(0))


def deep_matmul(m: int = 32, k: int = 8192, n: int = 64) -> Example:
    """One product, `a @ b`, with few outputs and a long sum for each: the case that Split-K is for."""
    _require_positive(m=m, k=k, n=n)
    net = _Network("deep_matmul", f"One matrix product, {m}x{k} by {k}x{n}.")
    a, b = net.input("a", net.normal(m, k)), net.input("b", net.normal(k, n))
    net.node("matmul", "MatMul", a, b)
    return net.finish("product", [m, n])


def long_signal() -> Example:
    """A network in which only the middle product, "summarize", has a sum long enough for Split-K."""
    net = _Network("long_signal", "A network with one deep matrix product in the middle.")
    features = net.input("features", net.normal(16, 32))
    signal = net.node("relu", "Relu", net.node("expand", "MatMul", features, net.weight("expand/weight", 32, 4096)))
    summary = net.node("summarize", "MatMul", signal, net.weight("summarize/weight", 4096, 32))
    net.node("softmax", "Softmax", net.node("head", "MatMul", summary, net.weight("head/weight", 32, 8)))
    return net.finish("probabilities", [16, 8])


def two_slopes() -> Example:
    """Two LeakyRelu nodes, "gentle" and "steep", that differ in one attribute: a trap for a shader cache."""
    net = _Network("two_slopes", "LeakyRelu with two slopes, one row of the output each.")
    x = net.input("x", np.linspace(-4, 3, 8, dtype=np.float32).reshape(1, 8))
    gentle, steep = net.node("gentle", "LeakyRelu", x, alpha=0.125), net.node("steep", "LeakyRelu", x, alpha=0.5)
    net.node("stack", "Concat", gentle, steep, axis=0)
    return net.finish("rows", [2, 8])


def half_overflow() -> Example:
    """A float16 model in which "square" passes 65504, the largest float16, although the output stays finite."""
    net = _Network("half_overflow", "A float16 network with a middle node that overflows.", np.float16)
    # With a spread of 100, a few of the 256 activations in a row pass 256, and their squares do not fit.
    signal = net.input("signal", 100 * net.normal(8, 64))
    hidden = net.node("project", "MatMul", signal, net.weight("project/weight", 64, 256))
    squares = net.node("square", "Mul", hidden, hidden)
    energy = net.node("mean", "ReduceMean", squares, net.integers(-1))
    normalized = net.node("normalize", "Div", hidden, net.node("root", "Sqrt", energy))
    net.node("head", "MatMul", normalized, net.weight("head/weight", 256, 8))
    return net.finish("prediction", [8, 8])


def _require_positive(**sizes: int) -> None:
    for name, size in sizes.items():
        if not isinstance(size, int | np.integer) or size < 1:
            raise InvalidArgument(f"{name} must be a whole number, 1 or more, not {size!r}.")


class _Network:
    """Collects a model's parts. A method that adds a value returns that value's name."""

    def __init__(self, name: str, description: str, dtype: DTypeLike = np.float32) -> None:
        self.graph = onnx.GraphProto(name=name, doc_string=description)
        self.dtype = np.dtype(dtype)
        self.random = np.random.default_rng(0)
        self.feeds: dict[str, np.ndarray] = {}
        self.constants: dict[str, np.ndarray] = {}

    def normal(self, *shape: int) -> np.ndarray:
        return self.random.standard_normal(shape).astype(self.dtype)

    def input(self, name: str, feed: np.ndarray, shape: Sequence[int | str] | None = None) -> str:
        self.graph.input.append(_declare(name, feed.dtype, shape or feed.shape))
        self.feeds[name] = feed
        return name

    def constant(self, name: str, value: ArrayLike, dtype: DTypeLike | None = None) -> str:
        self.constants[name] = np.asarray(value, dtype or self.dtype)
        return name

    def integers(self, *values: int) -> str:
        return self.constant(str(list(values)), values, np.int64)

    def weight(self, name: str, rows: int, columns: int) -> str:
        """Scaled so that a product's outputs are about as large as its inputs."""
        return self.constant(name, self.normal(rows, columns) / math.sqrt(rows))

    def vector(self, name: str, size: int, around: float = 0) -> str:
        return self.constant(name, around + 0.1 * self.normal(size))

    def node(self, name: str, op_type: str, *inputs: str, **attributes: Any) -> str:
        self.graph.node.append(helper.make_node(op_type, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def dense(self, name: str, x: str, rows: int, columns: int) -> str:
        product = self.node(name, "MatMul", x, self.weight(f"{name}/weight", rows, columns))
        return self.node(f"{name}_bias", "Add", product, self.vector(f"{name}/bias", columns))

    def finish(self, output: str, shape: Sequence[int | str]) -> Example:
        """Make the last node's value the model's output, under the name `output`."""
        self.graph.node[-1].output[0] = output
        self.graph.output.append(_declare(output, self.dtype, shape))
        self.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in self.constants.items())
        opsets = [helper.make_opsetid("", 18)]
        model = helper.make_model(self.graph, opset_imports=opsets, ir_version=10, producer_name="ortwgpu.examples")
        return Example(self.graph.name, self.graph.doc_string, model, self.feeds)


def _declare(name: str, dtype: np.dtype, shape: Sequence[int | str]) -> onnx.ValueInfoProto:
    sizes = [size if isinstance(size, str) else int(size) for size in shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), sizes)
