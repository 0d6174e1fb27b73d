"""Arithmetic on dimensions that are not known until the inputs come.

A dimension is an int or the name of a size. Two dimensions with the same name are equal on every run. Products
are kept as factors, so that reshaping [batch, tokens, 384] to [batch × tokens, 384] and back loses nothing.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from ortwgpu.ir.nodes import UniqueNames

Size = int | str

_MOST_PARTS = 16
"""A size made of more names than this is just another name. Squaring one again and again would double them."""


class Dims:
    def __init__(self) -> None:
        self._names = UniqueNames()
        self._named: dict[object, str] = {}
        self._factors: dict[str, tuple[int, tuple[str, ...]]] = {}
        self._broadcast_of: dict[str, frozenset[str]] = {}
        self._capped: dict[str, str] = {}

    def fresh(self, wish: str = "n") -> str:
        return self._names(wish)

    def named(self, meaning: object, wish: str) -> str:
        """The same name for the same meaning, and no other."""
        if meaning not in self._named:
            self._named[meaning] = self.fresh(wish if len(wish) <= 60 else "n")
        return self._named[meaning]

    def factors(self, size: Size) -> tuple[int, tuple[str, ...]]:
        return (size, ()) if isinstance(size, int) else self._factors.get(size, (1, (size,)))

    def product(self, sizes: Iterable[Size]) -> Size:
        number, symbols = 1, list[str]()
        for size in sizes:
            factor, more = self.factors(size)
            number *= factor
            symbols += more
        if not symbols or number == 0:
            return number
        if number == 1 and len(symbols) == 1:
            return symbols[0]
        factors = number, tuple(sorted(symbols))
        if len(symbols) > _MOST_PARTS or number >= 2**63:
            return self.named(factors, "n")
        name = self.named(factors, "×".join([*factors[1], *([str(number)] if number != 1 else [])]))
        self._factors[name] = factors
        return name

    def quotient(self, dividend: Size, divisor: Size) -> Size | None:
        """None unless it is known to divide exactly."""
        (top, above), (bottom, below) = self.factors(dividend), self.factors(divisor)
        if bottom <= 0 or top % bottom or Counter(below) - Counter(above):
            return None
        return self.product([top // bottom, *(Counter(above) - Counter(below)).elements()])

    def sum(self, sizes: Iterable[Size]) -> Size:
        sizes = list(sizes)
        number = sum(size for size in sizes if isinstance(size, int))
        symbols = sorted(size for size in sizes if isinstance(size, str))
        if not symbols or (number == 0 and len(symbols) == 1):
            return symbols[0] if symbols else number
        terms = [*symbols, *([str(number)] if number else [])]
        return self.named(("sum", number, *symbols), f"({'+'.join(terms)})")

    def at_most(self, size: str, cap: int) -> str:
        name = self.named(("min", size, cap), f"min({size},{cap})")
        if cap >= 1:
            self._capped[name] = size
        return name

    def broadcast(self, shapes: Sequence[Sequence[Size]]) -> list[Size]:
        rank = max(len(shape) for shape in shapes)
        return [self._broadcast([shape[axis] for shape in shapes if -axis <= len(shape)]) for axis in range(-rank, 0)]

    def _broadcast(self, sizes: list[Size]) -> Size:
        numbers = {size for size in sizes if isinstance(size, int) and size != 1}
        if len(numbers) > 1:
            raise ValueError(f"sizes {' and '.join(map(str, sorted(numbers)))} cannot be broadcast together")
        if numbers:
            return numbers.pop()
        symbols = {part for size in sizes if isinstance(size, str) for part in self._broadcast_of.get(size, [size])}
        # Beside n, min(n, cap) is either equal to it, or 1, or an error.
        parts = frozenset(symbol for symbol in symbols if self._capped.get(symbol) not in symbols)
        if len(parts) <= 1:
            return next(iter(parts), 1)
        name = self.named(parts, f"max({','.join(sorted(parts))})")
        if len(parts) <= _MOST_PARTS:
            self._broadcast_of[name] = parts
        return name
