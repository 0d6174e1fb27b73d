"""Elementwise arithmetic as WGSL text. One operator, a fused chain and a product's epilogue are all formulas."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.dispatch import Bind
from ortwgpu.providers.webgpu.kernel.tensor import Shape, Tensor, broadcast_shapes
from ortwgpu.providers.webgpu.kernel.types import computed_type, wrapped


@dataclass(frozen=True)
class Term:
    """A scalar in a formula. In an f-string it is its WGSL name."""

    name: str
    dtype: np.dtype
    constant: float | None = None
    """Its value, for operators that specialize on it. The term can still be read by name."""
    origins: frozenset[str] = frozenset()
    """The operands that it is computed from."""

    def __str__(self) -> str:
        return self.name

    @property
    def type(self) -> str:
        return computed_type(self.dtype)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"


Expression = Callable[..., str | tuple[str, np.dtype]]
"""From terms and attributes to WGSL; with the result's type, if that is not the first input's."""


@dataclass(frozen=True)
class Formula:
    """A scalar function of the operands `a0`, `a1`, ..."""

    operand_types: tuple[np.dtype, ...]
    lines: tuple[str, ...]
    dtype: np.dtype

    @functools.lru_cache(maxsize=1024)  # noqa: B019  # formulas are small, and equal ones share an entry
    def wgsl(self, width: int, given: bool = False) -> str:
        """`formula` on scalars, and `evaluate(i)` on the bindings of `operands`.

        With `given`, the first operand is not bound but passed: `evaluate(i, a0)`.
        """
        types = [computed_type(dtype) for dtype in self.operand_types]
        result = computed_type(self.dtype)

        def wide(scalar: str) -> str:
            return scalar if width == 1 else f"vec4<{scalar}>"

        lanes = [""] if width == 1 else [".x", ".y", ".z", ".w"]
        calls = (f"formula({', '.join(f'a{index}{lane}' for index in range(len(types)))})" for lane in lanes)
        return "\n".join(
            [
                self.scalar_function(),
                f"fn evaluate(i: u32{f', a0: {wide(types[0])}' if given else ''}) -> {wide(result)} {{",
                *(f"    let a{index} = get_in{index}(i);" for index in range(given, len(types))),
                f"    return {wide(result)}({', '.join(calls)});",
                "}",
            ]
        )

    def scalar_function(self) -> str:
        parameters = ", ".join(f"a{index}: {computed_type(dtype)}" for index, dtype in enumerate(self.operand_types))
        body = "".join(f"    {line}\n" for line in self.lines)
        return f"fn formula({parameters}) -> {computed_type(self.dtype)} {{\n{body}}}\n"


class FormulaBuilder:
    def __init__(self) -> None:
        self._operand_types: list[np.dtype] = []
        self._lines: list[str] = []

    def operand(self, dtype: np.dtype, constant: float | None = None) -> Term:
        self._operand_types.append(dtype)
        name = f"a{len(self._operand_types) - 1}"
        return Term(name, dtype, constant, frozenset([name]))

    def step(self, expression: Expression, terms: Sequence[Term | None], attributes: Mapping[str, Any]) -> Term:
        arguments, origins = [], frozenset[str]()
        for term in terms:
            # Where two paths from one operand meet, a compiler would take `(x + a) - a` for `x` and `x - x` for zero.
            may_cancel = term and term.is_float and term.origins & origins
            arguments.append(replace(term, name=f"opaque({term})") if term and may_cancel else term)
            origins |= term.origins if term else set()
        answer = expression(*arguments, **attributes)
        text, dtype = answer if isinstance(answer, tuple) else (answer, next(term for term in terms if term).dtype)
        result = Term(f"t{len(self._lines)}", dtype, origins=origins)
        self._lines.append(f"let {result}: {result.type} = {wrapped(text, dtype)};")
        return result

    def finish(self, result: Term) -> Formula:
        return Formula(tuple(self._operand_types), (*self._lines, f"return {result};"), result.dtype)


def operands(tensors: Sequence[Tensor], shape: Shape, width: int, first: int = 0) -> dict[str, Bind]:
    """The bindings that a formula's `evaluate` reads."""
    return {f"in{index}": Bind(tensor.broadcast_to(shape), width) for index, tensor in enumerate(tensors, first)}


def evaluate(
    k: KernelContext, formula: Formula, *tensors: Tensor, name: str = "elementwise", into: Tensor | None = None
) -> Tensor:
    """One dispatch that computes the formula on broadcast tensors."""
    result = into or k.empty(broadcast_shapes(*(tensor.shape for tensor in tensors)), formula.dtype)
    width = 4 if result.size % 4 == 0 else 1
    k.dispatch(
        "elementwise.wgsl",
        name=name,
        reads=operands(tensors, result.shape, width),
        writes={"y": Bind(result, width)},
        threads=result.size // width,
        constants={"formula": formula.wgsl(width)},
        flops=result.size * (len(formula.lines) - 1),
        reason="one thread computes four elements" if width == 4 else "one thread computes one element",
    )
    return result


def formula_from_text(text: str, operand_types: Sequence[np.dtype], dtype: np.dtype) -> Formula:
    return Formula(tuple(operand_types), (f"let result = {text};", "return result;"), np.dtype(dtype))


def calculate(k: KernelContext, text: str, *tensors: Tensor, dtype: Any = None, into: Tensor | None = None) -> Tensor:
    """Evaluate a scalar WGSL expression of `a0`, `a1`, ... The result has `dtype`, or else the first tensor's."""
    dtype = into.dtype if into else tensors[0].dtype if dtype is None else dtype
    return evaluate(k, formula_from_text(text, [tensor.dtype for tensor in tensors], dtype), *tensors, into=into)
