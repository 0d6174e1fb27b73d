"""Sizes that write down what a kernel does with them, so that the same can be done to other sizes without it.

A `Size` is no int. Arithmetic on it adds a line of Python, and a comparison adds a *guard*: a line that gives up if
the answer is another. Whatever else needs its number, such as `range`, a dict or numpy, raises `NoGeneralPlan`. So no
choice of a kernel can depend on a size without a guard.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np

Result = TypeVar("Result")


class NoGeneralPlan(Exception):
    """The kernel needs the sizes' numbers here, so it must be called for each new size. A kernel may raise this too."""


class Arithmetic:
    """The lines so far. Only numbers and names of its own making are in them, never text from a model."""

    def __init__(self) -> None:
        self._lines: dict[str, None] = {}
        self._sizes: dict[str, Size] = {}
        self._constants: dict[str, Any] = {"ceil": math.ceil}

    def size(self, expression: str, value: Any) -> Size:
        if expression not in self._sizes:
            self._sizes[expression] = Size(self, f"v{len(self._sizes)}", value)
            self._lines[f"{self._sizes[expression].name} = {expression}"] = None
        return self._sizes[expression]

    def guard(self, condition: str, holds: bool = True) -> bool:
        self._lines[f"if {'not ' * holds}{condition}: return None"] = None
        return holds

    def text_of(self, value: Any) -> str:
        if type(value) is Size:
            return value.name
        if type(value) is int:
            return f"({value})"
        if isinstance(value, tuple) and not _is_fixed(value):
            items = "".join(f"{self.text_of(each)}, " for each in value)
            return f"{'' if type(value) is tuple else self.text_of(type(value))}({items})"
        self._constants[name := f"c{len(self._constants)}"] = value
        return name

    def as_function(self, argument: str, result: Any) -> Callable[[Any], Any]:
        """It gives `result` for the sizes in its argument, or None if a guard fails."""
        body = "\n    ".join([*self._lines, f"return {self.text_of(result)}"])
        names = dict(self._constants)
        exec(f"def work_out({argument}):\n    {body}", names)
        return names.pop("work_out")


def _is_fixed(value: Any) -> bool:
    return all(map(_is_fixed, value)) if isinstance(value, tuple) else type(value) is not Size


def _binary(symbol: str, apply: Callable[[Any, Any], Any], *, reflected: bool = False) -> Callable[[Size, Any], Any]:
    def method(size: Size, other: Any) -> Any:
        if isinstance(other, np.generic | np.ndarray):  # a float64 would pass for a float, and compare to no bool
            raise NoGeneralPlan("numpy's numbers do not mix with a Size")
        if not isinstance(other, Size | int | float):
            return NotImplemented
        left, right = (other, size) if reflected else (size, other)
        value, arithmetic = apply(getattr(left, "value", left), getattr(right, "value", right)), size.arithmetic
        if type(other) is int and (symbol, other) in (("+", 0), ("*", 1)):
            return size
        text = f"{arithmetic.text_of(left)} {symbol} {arithmetic.text_of(right)}"
        return arithmetic.guard(text, value) if type(value) is bool else arithmetic.size(text, value)

    return method


def _both_ways(symbol: str, apply: Callable[[Any, Any], Any]) -> tuple[Callable[[Size, Any], Any], ...]:
    return _binary(symbol, apply), _binary(symbol, apply, reflected=True)


class Size:
    def __init__(self, arithmetic: Arithmetic, name: str, value: Any) -> None:
        self.arithmetic, self.name, self.value = arithmetic, name, value

    __add__, __radd__ = _both_ways("+", operator.add)
    __sub__, __rsub__ = _both_ways("-", operator.sub)
    __mul__, __rmul__ = _both_ways("*", operator.mul)
    __truediv__, __rtruediv__ = _both_ways("/", operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways("//", operator.floordiv)
    __mod__, __rmod__ = _both_ways("%", operator.mod)
    __lshift__, __rlshift__ = _both_ways("<<", operator.lshift)
    __eq__, __ne__ = _binary("==", operator.eq), _binary("!=", operator.ne)  # type: ignore[assignment]
    __lt__, __le__ = _binary("<", operator.lt), _binary("<=", operator.le)
    __gt__, __ge__ = _binary(">", operator.gt), _binary(">=", operator.ge)

    def _needs_the_number(self, *_: Any, **__: Any) -> NoReturn:
        raise NoGeneralPlan("the kernel needs a size's number")

    __index__ = __int__ = __float__ = __hash__ = __round__ = __floor__ = __abs__ = __invert__ = _needs_the_number
    __pow__ = __rpow__ = __divmod__ = __rdivmod__ = __rshift__ = __rrshift__ = __trunc__ = _needs_the_number
    __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __array_ufunc__ = _needs_the_number

    def __bool__(self) -> bool:
        return self != 0

    def __neg__(self) -> Size:
        return 0 - self

    def __ceil__(self) -> Size:
        return self.arithmetic.size(f"ceil({self.name})", math.ceil(self.value))

    def bit_length(self) -> Size:
        return self.arithmetic.size(f"{self.name}.bit_length()", self.value.bit_length())

    def __format__(self, _: str = "") -> str:
        """Not its number: text with this in it differs from the real text, and so cannot pass for a shader's."""
        return "<a size>"

    __repr__ = __format__


def whole(number: Any) -> int:
    """`int(number)`, which a `Size` is already."""
    return number if type(number) is Size else int(number)  # type: ignore[return-value]


def remembered(function: Callable[..., Result]) -> Callable[..., Result]:
    """A cache for a function of sizes. A `Size` cannot be looked up, and goes through the function itself."""
    cached = functools.lru_cache(maxsize=4096)(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> Result:
        try:
            return cached(*arguments)
        except NoGeneralPlan:
            return function(*arguments)

    return call
