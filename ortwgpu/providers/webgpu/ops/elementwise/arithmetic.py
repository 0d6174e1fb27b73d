"""Arithmetic, comparisons and logic, each as one WGSL expression. The functions that they call are in `library/`."""

from __future__ import annotations

import functools

import numpy as np

from ortwgpu.providers.webgpu.kernel.formula import Term
from ortwgpu.providers.webgpu.kernel.types import BOOL, FLOATS, INTEGERS, NUMBERS
from ortwgpu.providers.webgpu.ops.elementwise.casts import converted
from ortwgpu.providers.webgpu.ops.elementwise.from_expressions import elementwise, variadic

FUNCTIONS = {
    **{name: f"safe_{name.lower()}" for name in ("Sqrt", "Exp", "Log", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan")},
    **{name: f"safe_{name.lower()}" for name in ("Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh")},
    **{name: name.lower() for name in ("Ceil", "Floor", "Round", "Erf", "Sigmoid")},
    "Expm1": "exp_minus_one",
    "Log1p": "log_one_plus",
}
OPERATORS = {
    **{"Add": "+", "Sub": "-", "Mul": "*"},
    **{"And": "&", "Or": "|", "Xor": "^", "BitwiseAnd": "&", "BitwiseOr": "|", "BitwiseXor": "^"},
}
COMPARISONS = {"Equal": "==", "Less": "<", "LessOrEqual": "<=", "Greater": ">", "GreaterOrEqual": ">="}


def compare(symbol: str, a: Term, b: Term) -> tuple[str, np.dtype]:
    """A driver may turn `!(a < b)` into `a >= b`, so NaN is ruled out by its bits."""
    guard = f" & !is_nan({a}) & !is_nan({b})" if a.is_float else ""
    return f"u32(({a} {symbol} {b}){guard})", BOOL


for _name, _call in FUNCTIONS.items():
    elementwise(_name, types=FLOATS)(lambda x, call=_call: f"{call}({x})")
for _name, _symbol in OPERATORS.items():
    elementwise(_name)(lambda a, b, symbol=_symbol: f"{a} {symbol} {b}")
for _name, _symbol in COMPARISONS.items():
    elementwise(_name)(lambda a, b, symbol=_symbol: compare(symbol, a, b))

elementwise("Abs")(lambda x: f"abs({x})")
elementwise("Neg")(lambda x: f"-{x}")
elementwise("Not")(lambda x: f"{x} ^ 1u")
elementwise("BitwiseNot", types=INTEGERS)(lambda x: f"~{x}")
elementwise("Reciprocal", types=FLOATS)(lambda x: f"1.0 / {x}")
elementwise("IsNaN")(lambda x: (f"u32(is_nan({x}))", BOOL))


@elementwise("Div")
def divide(a: Term, b: Term) -> str:
    return f"divide({a}, {b})" if a.is_float else f"{a} / {b}"


@elementwise("Mod", types=NUMBERS)
def modulo(a: Term, b: Term, *, fmod: int = 0) -> str:
    return f"{'remainder' if fmod else 'modulo'}_{a.type}({a}, {b})"


@elementwise("Pow", types=NUMBERS)
def power(base: Term, exponent: Term) -> str:
    if exponent.constant in (1, 2, 3):
        return " * ".join([str(base)] * int(exponent.constant))
    if exponent.is_float and not base.is_float:
        return f"power_by_float_{base.type}({base}, {exponent})"
    return f"power_{base.type}({base}, {converted(str(exponent), exponent.type, base.type)})"


@elementwise("Sign", types=NUMBERS)
def sign(x: Term) -> str:
    text = f"{x.type}({x} > {x.type}(0)) - {x.type}({x} < {x.type}(0))"
    return f"keep_nan({text}, {x})" if x.is_float else text


@elementwise("IsInf")
def is_infinite(x: Term, *, detect_negative: int = 1, detect_positive: int = 1) -> tuple[str, np.dtype]:
    wanted = f"select({int(bool(detect_positive))}u, {int(bool(detect_negative))}u, has_minus_sign({x}))"
    return f"u32(is_infinite({x})) & {wanted}", BOOL


@elementwise("BitShift", types=INTEGERS)
def bit_shift(x: Term, amount: Term, *, direction: str) -> str:
    """WGSL takes the amount modulo the width; in ONNX, every bit is shifted out."""
    if direction not in ("LEFT", "RIGHT"):
        raise ValueError(f"direction must be LEFT or RIGHT, not {direction!r}")
    bits = 8 * x.dtype.itemsize
    shifted = f"{x} {'<<' if direction == 'LEFT' else '>>'} (u32({amount}) & {bits - 1}u)"
    emptied = f"{x} >> {bits - 1}u" if direction == "RIGHT" and x.dtype.kind == "i" else f"{x.type}(0)"
    return f"select(({emptied}), ({shifted}), ({amount} >= {x.type}(0)) & ({amount} < {x.type}({bits})))"


@elementwise("Where")
def where(condition: Term, a: Term, b: Term) -> tuple[str, np.dtype]:
    return f"select({b}, {a}, {condition} != 0u)", a.dtype


def extreme(which: str, first: Term, *others: Term | str) -> str:
    """The "max" or "min" of the terms, which is NaN if any of them is."""
    call = f"{which}_or_nan" if first.is_float else which
    return functools.reduce(lambda text, term: f"{call}({text}, {term})", others, str(first))


@variadic("Max")
def maximum(*terms: Term) -> str:
    return extreme("max", *terms)


@variadic("Min")
def minimum(*terms: Term) -> str:
    return extreme("min", *terms)


@variadic("Sum")
def total(*terms: Term) -> str:
    return " + ".join(map(str, terms))


@variadic("Mean", partial="Sum", types=FLOATS)
def mean(*terms: Term, count: int = 0) -> str:
    """`count` is the number of inputs, where some terms are already sums of several."""
    return f"({total(*terms)}) / {count or len(terms)}.0"


@elementwise("Clip", types=NUMBERS)
def clip(x: Term, low: Term | None = None, high: Term | None = None) -> str:
    raised = Term(extreme("max", x, low), x.dtype) if low else x
    return extreme("min", raised, high) if high else str(raised)
