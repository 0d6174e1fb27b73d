"""Conversions between numpy's number types, and to and from text as ONNX Runtime writes and reads it."""

from __future__ import annotations

import re

import numpy as np
import onnx_ir as ir

from ortwgpu.providers.cpu.arrays import NUMPY_TYPES, Array, numpy_type
from ortwgpu.providers.cpu.table import kernel, since

TYPES = NUMPY_TYPES | {ir.DataType.STRING}
_NOT_FINITE = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}


def _as_text(number: float) -> str:
    text = f"{number:.8g}" if isinstance(number, float) else str(int(number))
    return _NOT_FINITE.get(text, text)


def _as_whole_number(text: str) -> int:
    """What follows the digits is dropped. The result is in 64 bits without a sign, from which any integer wraps."""
    if (digits := re.match(r"\s*[-+]?[0-9]+", text)) is None:
        raise ValueError(f"the text {text!r} is not a number")
    return int(digits[0]) % 2**64


def _converted(x: Array, dtype: np.dtype) -> Array:
    if dtype.kind == "O" and x.dtype.kind != "O":
        return np.array([_as_text(number) for number in x.ravel().tolist()], object).reshape(x.shape)
    if x.dtype.kind == "O" and dtype.kind in "biu":
        x = np.array([_as_whole_number(text) for text in x.flat], np.uint64).reshape(x.shape)
    return x.astype(dtype, copy=False)


@kernel("Cast", types=TYPES, opsets=since(6))
def cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    """`saturate` and `round_mode` only concern 8-bit floats, which the reference handles."""
    return _converted(x, numpy_type(to))


@kernel("CastLike", types=TYPES)
def cast_like(x: Array, target: Array, *, saturate: int = 1, round_mode: str = "up") -> Array:
    return _converted(x, target.dtype)
