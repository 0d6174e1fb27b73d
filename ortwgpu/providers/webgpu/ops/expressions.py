"""The elementwise operators, each as one WGSL expression."""

from __future__ import annotations

import numpy as np
import onnx

from ortwgpu.providers.webgpu.ops.elementwise import elementwise
from ortwgpu.providers.webgpu.ops.formula import Term
from ortwgpu.providers.webgpu.types import BOOL, FLOATS, computed_type

for _name, _symbol in {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/"}.items():
    elementwise(_name)(lambda a, b, symbol=_symbol: f"{a} {symbol} {b}")
for _name, _call in {"Sqrt": "sqrt", "Exp": "exp", "Tanh": "safe_tanh", "Erf": "erf", "Sigmoid": "sigmoid"}.items():
    elementwise(_name, types=FLOATS)(lambda x, call=_call: f"{call}({x})")


@elementwise("Relu")
def relu(x: Term) -> str:
    return f"max_or_nan({x}, 0.0)" if x.is_float else f"max({x}, {x.type}(0))"


@elementwise("Pow", types=FLOATS)
def power(base: Term, exponent: Term) -> str:
    if exponent.constant in (2, 3):
        return " * ".join([str(base)] * int(exponent.constant))
    return f"pow({base}, {exponent})"


@elementwise("IsNaN")
def is_nan(x: Term) -> tuple[str, np.dtype]:
    return f"u32(is_nan({x}))", BOOL


@elementwise("Where")
def where(condition: Term, a: Term, b: Term) -> tuple[str, np.dtype]:
    return f"select({b}, {a}, {condition} != 0u)", a.dtype


@elementwise("Cast")
def cast(x: Term, *, to: int, saturate: int = 1, round_mode: str = "up") -> tuple[str, np.dtype]:
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(to))
    if dtype == BOOL:
        return f"u32({x} != {x.type}(0))", dtype
    return (f"f32(f16({x}))" if dtype == np.float16 else f"{computed_type(dtype)}({x})"), dtype
