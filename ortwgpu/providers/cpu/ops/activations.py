"""Activation functions, and Softmax."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from ortwgpu.providers.cpu.arrays import Array, axis_index, computes_in_float32
from ortwgpu.providers.cpu.ops.shapes import flatten
from ortwgpu.providers.cpu.table import MICROSOFT, kernel, since

# numpy has no erf, but it has a quick tanh. These are the coefficients of P, highest first, in a minimax fit of
# erf(x) = tanh(x * P(x * x)). In float32 its error stays under 2e-7.
ERF_POLYNOMIAL = (
    1.41853305e-07,
    -5.66849531e-06,
    8.76374535e-05,
    -6.19785011e-04,
    -1.91830373e-04,
    0.102769056,
    1.12837927,
)
CACHE_BLOCK = 32768
"""Elements worked on at a time, so that the polynomial's many passes stay in the processor's cache."""


@kernel("Erf", opsets=since(9))
@computes_in_float32
def erf(x: Array) -> Array:
    if x.dtype != np.float32:
        return np.vectorize(math.erf, otypes=[np.float64])(x).astype(x.dtype)
    flat = x.ravel()
    result = np.empty_like(flat)
    for start in range(0, flat.size, CACHE_BLOCK):
        block, total = flat[start : start + CACHE_BLOCK], result[start : start + CACHE_BLOCK]
        square = block * block
        np.multiply(square, ERF_POLYNOMIAL[0], out=total)
        for coefficient in ERF_POLYNOMIAL[1:-1]:
            total += coefficient
            total *= square
        total += ERF_POLYNOMIAL[-1]
        total *= block
        np.tanh(total, out=total)
    return result.reshape(x.shape)


@kernel("Gelu")
@kernel("Gelu", domain=MICROSOFT)
@computes_in_float32
def gelu(x: Array, *, approximate: str = "none") -> Array:
    if approximate == "tanh":
        gate = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    else:
        gate = erf(x * math.sqrt(0.5))
    gate += 1
    gate *= 0.5
    gate *= x
    return gate


@kernel("BiasGelu", domain=MICROSOFT)
@computes_in_float32
def bias_gelu(x: Array, bias: Array) -> Array:
    return gelu(x + bias)


@kernel("FastGelu", domain=MICROSOFT)
@computes_in_float32
def fast_gelu(x: Array, bias: Array | None = None) -> Array:
    return gelu(x if bias is None else x + bias, approximate="tanh")


@kernel("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    return swish(x, alpha=alpha)


@kernel("Swish")
@computes_in_float32
def swish(x: Array, *, alpha: float = 1.0) -> Array:
    return x / (1 + np.exp(-alpha * x))


@kernel("Sigmoid", opsets=since(6))
@computes_in_float32
def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


@kernel("Relu", opsets=since(6))
def relu(x: Array) -> Array:
    # With two scalar bounds `clip` is vectorised; `maximum` with one scalar is not.
    return x.clip(0, np.inf) if x.dtype.kind == "f" else np.maximum(x, x.dtype.type(0))


@kernel("LeakyRelu", opsets=since(6))
@computes_in_float32
def leaky_relu(x: Array, *, alpha: float = 0.01) -> Array:
    return np.maximum(x, x * alpha) if 0 < alpha <= 1 else np.where(x < 0, x * alpha, x)


@kernel("PRelu", opsets=since(7))
def parametric_relu(x: Array, slope: Array) -> Array:
    return np.where(x < 0, x * slope, x)


@kernel("Elu", opsets=since(6))
@computes_in_float32
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x < 0, alpha * np.expm1(x), x)


@kernel("HardSigmoid", opsets=since(6))
@computes_in_float32
def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return (alpha * x + beta).clip(0, 1)


@kernel("HardSwish")
@computes_in_float32
def hard_swish(x: Array) -> Array:
    return x * hard_sigmoid(x, alpha=1 / 6)


@kernel("Softplus", opsets=since(1))
@computes_in_float32
def softplus(x: Array) -> Array:
    return relu(x) + np.log1p(np.exp(-np.abs(x)))


@kernel("Softsign", opsets=since(1))
@computes_in_float32
def softsign(x: Array) -> Array:
    return x / (1 + np.abs(x))


@kernel("Mish")
@computes_in_float32
def mish(x: Array) -> Array:
    return x * np.tanh(softplus(x))


@kernel("Softmax")
@computes_in_float32
def softmax(x: Array, *, axis: int = -1) -> Array:
    result = x - x.max(axis_index(axis, x.ndim), keepdims=True, initial=-np.inf)
    np.exp(result, out=result)
    result /= result.sum(axis, keepdims=True)
    return result


@kernel("LogSoftmax")
@computes_in_float32
def log_softmax(x: Array, *, axis: int = -1) -> Array:
    shifted = x - x.max(axis_index(axis, x.ndim), keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _over_all_later_axes(function: Callable[..., Array]) -> Callable[..., Array]:
    """What Softmax meant before opset 13, for the models that cannot be upgraded."""
    return lambda x, *, axis=1: function(flatten(x, axis=axis)).reshape(x.shape)


kernel("Softmax", opsets=(1, 12))(_over_all_later_axes(softmax))
kernel("LogSoftmax", opsets=(1, 12))(_over_all_later_axes(log_softmax))


NAMED_ACTIVATIONS: dict[str, Callable[..., Array]] = {
    "Clip": lambda x, *, alpha, beta: x.clip(alpha, beta),
    "Elu": elu,
    "HardSigmoid": hard_sigmoid,
    "HardSwish": hard_swish,
    "LeakyRelu": leaky_relu,
    "Relu": relu,
    "Sigmoid": sigmoid,
    "Softplus": softplus,
    "Tanh": np.tanh,
}
"""The activations that other operators name in an attribute."""


def fused_activation(x: Array, name: str, alpha: float | None = None, beta: float | None = None) -> Array:
    parameters = {key: value for key, value in (("alpha", alpha), ("beta", beta)) if value is not None}
    return NAMED_ACTIVATIONS[name](x, **parameters) if name else x


def unknown_activation(node: ir.Node) -> str | None:
    name = node.attributes.get_string("activation")
    return f"its kernel has no fused activation {name!r}" if name and name not in NAMED_ACTIVATIONS else None
