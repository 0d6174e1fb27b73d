"""ONNX Runtime's QLinear operators. Each means: dequantize the inputs, apply a float operator, quantize the result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

FLOAT_OPERATORS = {
    f"QLinear{name}": name
    for name in ("Add", "AveragePool", "Concat", "GlobalAveragePool", "LeakyRelu", "Mul", "Sigmoid", "Softmax", "Where")
}


class Operands(NamedTuple):
    """A node's inputs by role, be they values of a graph, arrays or tensors. A zero point may be None."""

    plain: Sequence[Any]
    """Those that are not quantized. The float operator takes them first."""
    quantized: Sequence[tuple[Any, Any, Any]]
    """Each with its scale and its zero point."""
    result_scale: Any
    result_zero_point: Any

    @classmethod
    def of(cls, op_type: str, inputs: Sequence[Any]) -> Operands:
        first = int(op_type == "QLinearWhere")
        given = [*inputs[2:], *inputs[:2]] if op_type == "QLinearConcat" else list(inputs[first:])
        *flat, scale, zero_point = given + [None] * (len(given) % 3 == 1)
        if not flat or len(flat) % 3:
            raise ValueError(f"{len(inputs)} inputs are not tensors with a scale and a zero point each")
        return cls(inputs[:first], list(zip(flat[::3], flat[1::3], flat[2::3])), scale, zero_point)
