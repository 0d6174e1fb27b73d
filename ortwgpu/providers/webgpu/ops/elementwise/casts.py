"""Conversions between element types."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.formula import Term
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.kernel.types import BOOL, computed_type
from ortwgpu.providers.webgpu.ops.elementwise.from_expressions import apply, elementwise


def converted(text: str, source: str, target: str) -> str:
    """From one WGSL type to another. An integer changes width first, so that its own sign decides what is added."""
    if source == target:
        return text
    if "f32" in (source, target):
        return f"{target}({text})"
    return f"bitcast<{target}>({source[0]}{target[1:]}({text}))"


def rounded(text: str, dtype: np.dtype) -> str:
    """float16 is computed in f32; this gives the value that would have been stored."""
    return f"round_to_half({text})" if dtype == np.float16 else text


@elementwise("Cast")
def cast(x: Term, *, to: int, saturate: int = 1, round_mode: str = "up") -> tuple[str, np.dtype]:
    """`saturate` and `round_mode` concern only 8-bit floats, which WGSL lacks."""
    dtype = ir.DataType(to).numpy()
    if dtype.kind == "f":
        return rounded(converted(str(x), x.type, "f32"), dtype), dtype
    text, source = rounded(str(x), x.dtype), x.type
    if dtype == BOOL:
        return f"u32(magnitude_bits({text}) != 0u)" if x.is_float else f"u32({x} != {source}(0))", dtype
    if x.is_float and dtype.itemsize < 4:
        text, source = f"i32({text})", "i32"  # so that -1.0 wraps around to 255, as on the CPU
    return converted(text, source, computed_type(dtype)), dtype


def cast_to(k: KernelContext, x: Tensor, dtype: np.dtype) -> Tensor:
    return x if x.dtype == dtype else apply(k, "Cast", x, to=int(ir.DataType.from_numpy(dtype)))


@kernel("CastLike", shape_inputs=(1,))
def cast_like(k: KernelContext, x: Tensor, like: Any, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast_to(k, x, like.dtype)


@elementwise("BitCast")
def bit_cast(x: Term, *, to: int) -> tuple[str, np.dtype]:
    dtype = ir.DataType(to).numpy()
    if dtype.itemsize != x.dtype.itemsize:
        raise ValueError(f"{x.dtype} and {dtype} differ in width")
    bits = f"pack2x16float(vec2({rounded(str(x), x.dtype)}, 0.0))" if x.dtype == np.float16 else str(x)
    if dtype == np.float16:
        return f"unpack2x16float(bitcast<u32>({bits})).x", dtype
    return f"u32({bits} != {x.type}(0))" if dtype == BOOL else f"bitcast<{computed_type(dtype)}>({bits})", dtype
