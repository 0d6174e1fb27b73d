"""Networks of a few nodes, each of which shows one thing."""

from __future__ import annotations

import math

import numpy as np

from ortwgpu.examples.network import Example, Network, require_positive


def mlp() -> Example:
    """Two dense layers and a softmax: the smallest network worth running."""
    net = Network("mlp", "Two dense layers and a softmax.")
    features = net.input("features", net.normal(8, 64))
    hidden = net.node("relu", "Relu", net.dense("hidden", features, 64, 128))
    logits = net.dense("classifier", hidden, 128, 10)
    net.node("softmax", "Softmax", logits)
    return net.finish("probabilities", [8, 10])


def softmax_chain() -> Example:
    """Three nodes in a row: "scores", "softmax" and "mix". Force the middle one to the CPU and count the copies."""
    net = Network("softmax_chain", "A softmax between two matrix products.")
    queries = net.input("queries", net.normal(32, 64))
    scores = net.node("scores", "MatMul", queries, net.weight("keys", 64, 128))
    shares = net.node("softmax", "Softmax", scores)
    net.node("mix", "MatMul", shares, net.weight("values", 128, 64))
    return net.finish("mixed", [32, 64])


def one_fallback() -> Example:
    """A network whose middle node, "determinant", has no WebGPU kernel."""
    net = Network("one_fallback", "A network with one node in the middle that WebGPU has no kernel for.")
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
    net = Network("branches", "One value with three readers, whose results are joined again.")
    features = net.input("features", net.normal(16, 64))
    trunk = net.node("trunk", "MatMul", features, net.weight("trunk/weight", 64, 64))
    left = net.node("left", "Relu", trunk)
    middle = net.node("middle", "Sigmoid", trunk)
    right = net.node("right", "Tanh", trunk)
    joined = net.node("join", "Concat", left, middle, right, axis=1)
    net.node("head", "MatMul", joined, net.weight("head/weight", 3 * 64, 8))
    return net.finish("prediction", [16, 8])


def conv_net(size: int = 32) -> Example:
    """A classifier of `size` x `size` images with one residual block, for watching layout changes and fusion."""
    require_positive(size=size)
    net = Network("conv_net", "A small image classifier with one residual block.")
    image = net.input("image", net.normal(1, 3, size, size))
    stem = net.node("stem/relu", "Relu", _normalized_conv(net, "stem", image, 3, 16))
    pooled = net.node("stem/pool", "MaxPool", stem, kernel_shape=[2, 2], strides=[2, 2])
    first = net.node("block/first/relu", "Relu", _normalized_conv(net, "block/first", pooled, 16, 16))
    second = _normalized_conv(net, "block/second", first, 16, 16)
    block = net.node("block/relu", "Relu", net.node("block/residual", "Add", second, pooled))
    averages = net.node("head/flatten", "Flatten", net.node("head/pool", "GlobalAveragePool", block))
    weight, bias = net.weight("head/weight", 16, 10), net.vector("head/bias", 10)
    net.node("head/classifier", "Gemm", averages, weight, bias)
    return net.finish("logits", [1, 10])


def _normalized_conv(net: Network, name: str, x: str, channels: int, filters: int) -> str:
    weight = net.constant(f"{name}/weight", net.normal(filters, channels, 3, 3) / math.sqrt(channels * 3 * 3))
    convolved = net.node(f"{name}/conv", "Conv", x, weight, kernel_shape=[3, 3], pads=[1, 1, 1, 1])
    scale, shift = net.vector(f"{name}/scale", filters, around=1), net.vector(f"{name}/shift", filters)
    mean, variance = net.vector(f"{name}/mean", filters), net.vector(f"{name}/variance", filters, around=1)
    return net.node(f"{name}/norm", "BatchNormalization", convolved, scale, shift, mean, variance)


def deep_matmul(m: int = 32, k: int = 8192, n: int = 64) -> Example:
    """One product, `a @ b`, with few outputs and a long sum for each: the case that Split-K is for."""
    require_positive(m=m, k=k, n=n)
    net = Network("deep_matmul", f"One matrix product, {m}x{k} by {k}x{n}.")
    a, b = net.input("a", net.normal(m, k)), net.input("b", net.normal(k, n))
    net.node("matmul", "MatMul", a, b)
    return net.finish("product", [m, n])


def long_signal() -> Example:
    """A network in which only the middle product, "summarize", has a sum long enough for Split-K."""
    net = Network("long_signal", "A network with one deep matrix product in the middle.")
    features = net.input("features", net.normal(16, 32))
    signal = net.node("relu", "Relu", net.node("expand", "MatMul", features, net.weight("expand/weight", 32, 4096)))
    summary = net.node("summarize", "MatMul", signal, net.weight("summarize/weight", 4096, 32))
    net.node("softmax", "Softmax", net.node("head", "MatMul", summary, net.weight("head/weight", 32, 8)))
    return net.finish("probabilities", [16, 8])


def two_slopes() -> Example:
    """Two LeakyRelu nodes, "gentle" and "steep", that differ in one attribute: a trap for a shader cache."""
    net = Network("two_slopes", "LeakyRelu with two slopes, one row of the output each.")
    x = net.input("x", np.linspace(-4, 3, 8, dtype=np.float32).reshape(1, 8))
    gentle, steep = net.node("gentle", "LeakyRelu", x, alpha=0.125), net.node("steep", "LeakyRelu", x, alpha=0.5)
    net.node("stack", "Concat", gentle, steep, axis=0)
    return net.finish("rows", [2, 8])


def half_overflow() -> Example:
    """A float16 model in which "square" passes 65504, the largest float16, although the output stays finite."""
    net = Network("half_overflow", "A float16 network with a middle node that overflows.", np.float16)
    # With a spread of 100, a few of the 256 activations in a row pass 256, and their squares do not fit.
    signal = net.input("signal", 100 * net.normal(8, 64))
    hidden = net.node("project", "MatMul", signal, net.weight("project/weight", 64, 256))
    squares = net.node("square", "Mul", hidden, hidden)
    energy = net.node("mean", "ReduceMean", squares, net.integers(-1))
    normalized = net.node("normalize", "Div", hidden, net.node("root", "Sqrt", energy))
    net.node("head", "MatMul", normalized, net.weight("head/weight", 256, 8))
    return net.finish("prediction", [8, 8])
