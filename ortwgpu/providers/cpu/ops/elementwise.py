"""Arithmetic and comparisons: each output element depends on one element of each input."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from ortwgpu.providers.cpu.arrays import Array, computes_in_float32, widen
from ortwgpu.providers.cpu.table import kernel, since

EXACT_UNARY: dict[str, np.ufunc] = {
    "Abs": np.absolute,
    "BitwiseNot": np.invert,
    "Ceil": np.ceil,
    "Floor": np.floor,
    "IsNaN": np.isnan,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Round": np.rint,
    "Sign": np.sign,
}
ROUNDED_UNARY: dict[str, np.ufunc] = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Log": np.log,
    "Log1p": np.log1p,
    "Reciprocal": np.reciprocal,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Tan": np.tan,
    "Tanh": np.tanh,
}
BINARY: dict[str, np.ufunc] = {
    "Add": np.add,
    "And": np.logical_and,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Mul": np.multiply,
    "Or": np.logical_or,
    "Sub": np.subtract,
    "Xor": np.logical_xor,
}


# A bare ufunc would take a surplus input as the place to write its result, so each gets a strict signature.
def _unary(ufunc: np.ufunc) -> Callable[[Array], Array]:
    return lambda x: ufunc(x)


def _binary(ufunc: np.ufunc) -> Callable[[Array, Array], Array]:
    return lambda a, b: ufunc(a, b)


for _op_type, _ufunc in EXACT_UNARY.items():
    kernel(_op_type, opsets=since(7))(_unary(_ufunc))
for _op_type, _ufunc in ROUNDED_UNARY.items():
    kernel(_op_type, opsets=since(7))(computes_in_float32(_unary(_ufunc)))
for _op_type, _ufunc in BINARY.items():
    kernel(_op_type, opsets=since(7))(_binary(_ufunc))


def _check_divisor(divisor: Array) -> None:
    if not divisor.all():
        raise ValueError("integer division by zero")


@kernel("Div", opsets=since(7))
def divide(a: Array, b: Array) -> Array:
    if a.dtype.kind not in "iu":
        return a / b
    _check_divisor(b)
    return (a - np.fmod(a, b)) // b  # ONNX rounds towards zero, and numpy downwards.


@kernel("Mod", opsets=since(10))
def modulo(a: Array, b: Array, *, fmod: int = 0) -> Array:
    if a.dtype.kind in "iu":
        _check_divisor(b)
    return np.fmod(a, b) if fmod else np.mod(a, b)


@kernel("Pow", opsets=since(7))
@computes_in_float32
def power(base: Array, exponent: Array) -> Array:
    if exponent.size == 1 and exponent.ndim <= base.ndim and exponent.item() in (2, 3):
        # Normalizations square and GELU cubes, and a product is many times quicker than `pow`.
        return base * base if exponent.item() == 2 else base * base * base
    if base.dtype.kind != "f" and exponent.dtype.kind in "iu" and (exponent >= 0).all():
        return np.power(base, exponent.astype(base.dtype))
    return np.power(base if base.dtype.kind == "f" else base.astype(np.float64), widen(exponent)).astype(
        base.dtype, copy=False
    )


@kernel("Max", opsets=since(8))
def maximum(*inputs: Array) -> Array:
    return functools.reduce(np.maximum, inputs)


@kernel("Min", opsets=since(8))
def minimum(*inputs: Array) -> Array:
    return functools.reduce(np.minimum, inputs)


@kernel("Sum", opsets=since(8))
@computes_in_float32
def sum_(*inputs: Array) -> Array:
    return functools.reduce(np.add, inputs)


@kernel("Mean", opsets=since(8))
@computes_in_float32
def mean(*inputs: Array) -> Array:
    return sum_(*inputs) / len(inputs)


@kernel("Clip", opsets=since(11))
def clip(x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    if low is not None and high is not None and x.dtype.kind in "fiu":
        return x.clip(low.reshape(()), high.reshape(()))
    if low is not None:
        x = np.maximum(x, low.reshape(()))
    return x if high is None else np.minimum(x, high.reshape(()))


@kernel("Where", opsets=since(9))
def where(condition: Array, if_true: Array, if_false: Array) -> Array:
    return np.where(condition, if_true, if_false)
