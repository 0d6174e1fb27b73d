"""Reads an expression, works out its type, and replaces each part that has 64 bits."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ortwgpu.providers.webgpu.codegen.int64.cursor import Cursor, NotWgsl
from ortwgpu.providers.webgpu.codegen.int64.operations import Operations, coerced, number, spelled, unsupported
from ortwgpu.providers.webgpu.codegen.int64.types import (
    COMPARISONS,
    UNKNOWN,
    Type,
    Value,
    common_type,
    predeclared,
    result_of,
    type_of_number,
)

_LOOSEST_FIRST = (("||",), ("&&",), ("|",), ("^",), ("&",), COMPARISONS, ("<<", ">>"), ("+", "-"), ("*", "/", "%"))
_BINDING = {operator: level for level, operators in enumerate(_LOOSEST_FIRST) for operator in operators}


class Declared(NamedTuple):
    keyword: str
    type: Type
    """Of a function, what it returns."""
    parts: Mapping[str, Type] = {}
    """A function's parameters or a struct's members."""


class Expressions(Cursor):
    def __init__(
        self, source: str, position: int, in_module: Callable[[str], Declared | None], operations: Operations
    ) -> None:
        super().__init__(source, position)
        self.in_module, self.operations = in_module, operations
        self.scopes: ChainMap[str, Type] = ChainMap()

    def expression(self, wanted: Type = UNKNOWN, level: int = 0) -> Value:
        start = self.mark()
        value = self._unary()
        while _BINDING.get(self.next, -1) >= level:
            operator = self.take()
            value = self.applied(start, operator, [value, self.expression(level=_BINDING[operator] + 1)])
        return self._becomes(start, *coerced(value, wanted))

    def applied(self, start: int, operation: str, operands: Sequence[Value]) -> Value:
        result = result_of(operation, operands)
        if any(each.type.is_wide for each in operands):
            return self._becomes(start, self.operations.apply(operation, operands, result), result)
        return Value(self.since(start), result)

    def _becomes(self, start: int, text: str, type: Type) -> Value:
        self.replace(start, text)
        return Value(text, type)

    def _unary(self) -> Value:
        start = self.mark()
        if self.next not in ("-", "~", "!", "*", "&"):
            return self._with_suffixes(start, self._primary(start))
        operator, operand = self.take(), self._unary()
        if operator in "-~":
            return self.applied(start, "negate" if operator == "-" else operator, [operand])
        return Value(self.since(start), operand.type)

    def _with_suffixes(self, start: int, type: Type) -> Value:
        while self.next in ("[", "."):
            suffix = self.mark()
            if self.take() == "[":
                self._index()
                type = type.element
                continue
            name = self.take()
            if not type.lanes:
                struct = self.in_module(type.scalar)
                type = struct.parts.get(name, UNKNOWN) if struct else UNKNOWN
                continue
            if type.is_wide:
                if len(name) > 1 or name not in "xyzwrgba":
                    raise unsupported(f"swizzle `.{name}`")
                self.replace(suffix, f"[{'xyzwrgba'.index(name) % 4}]")
            type = Type(type.scalar, len(name) if len(name) > 1 else 0)
        return Value(self.since(start), type)

    def _index(self) -> None:
        start, index = self.mark(), self.expression()
        if index.type.is_wide:
            self.replace(start, self.operations.construct(Type("u32"), [index]))
        self.take("]")

    def _primary(self, start: int) -> Type:
        name = self.next
        if self.accept("("):
            inner = self.expression()
            self.take(")")
            return inner.type
        if re.match(r"\.?\d", name):
            type = type_of_number(self.take())
            return self._becomes(start, number(name[:-2]), type).type if type.is_wide else type
        if not name.isidentifier():
            raise NotWgsl
        if name in self.scopes or name in ("true", "false"):
            return self.scopes.get(self.take(), Type("bool"))
        declared = self.in_module(name)
        if declared.keyword == "alias" if declared else predeclared(name):
            return self._constructed(start, self.type())
        self.take()
        if name == "bitcast":
            return self._bit_cast(start)
        if self.next != "(":
            return declared.type if declared else UNKNOWN
        operands = self._arguments([*declared.parts.values()] if declared else [])
        if declared:
            return declared.type
        if name == "workgroupUniformLoad":
            return common_type(operands)
        return self.applied(start, name, operands).type

    def _arguments(self, wanted: Sequence[Type] = ()) -> list[Value]:
        self.take("(")
        values: list[Value] = []
        while not self.accept(")"):
            values.append(self.expression(wanted[len(values)] if len(values) < len(wanted) else UNKNOWN))
            self.accept(",")
        return values

    def _constructed(self, start: int, type: Type) -> Type:
        operands = self._arguments()
        if not type.scalar:  # as in vec4(a, b, c, d) and array(a, b)
            given = common_type(operands)
            type = (
                given._replace(arrays=given.arrays + 1)
                if type.arrays
                else Type(given.scalar, type.lanes or given.lanes)
            )
        is_conversion = not type.arrays and predeclared(type.scalar) and any(each.type.is_wide for each in operands)
        if type.is_wide or is_conversion:
            self.replace(start, self.operations.construct(type, operands))
        return type

    def _bit_cast(self, start: int) -> Type:
        self.take("<")
        type = self.type()
        self.take(">")
        operands = self._arguments()
        if type.is_wide and common_type(operands).is_wide:
            self.replace(start, f"({operands[0].text})")
        return type

    def type(self) -> Type:
        start, name = self.mark(), self.take()
        declared = self.in_module(name)
        type = declared.type if declared else predeclared(name) or UNKNOWN
        if self.accept("<"):
            if name == "ptr":
                self.take(), self.take(",")
            inner = self.type()
            if self.accept(",") and not self.next.startswith(">"):
                self.expression(level=_BINDING["+"])  # a length, which must not swallow the closing bracket
            self.take(">")
            type = Type(inner.scalar, type.lanes or inner.lanes, type.arrays + inner.arrays)
        if type.is_wide and name == "atomic":
            raise unsupported("atomics")
        if type.is_wide and not declared and name != "ptr":
            self.replace(start, spelled(type))
        return type
