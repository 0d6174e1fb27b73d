"""Goes through a shader's declarations and statements, and notes the type of each name."""

from __future__ import annotations

import re

from ortwgpu.providers.webgpu.codegen.int64.cursor import Cursor, NotWgsl
from ortwgpu.providers.webgpu.codegen.int64.expressions import Declared, Expressions
from ortwgpu.providers.webgpu.codegen.int64.operations import Operations, unsupported
from ortwgpu.providers.webgpu.codegen.int64.types import UNKNOWN, Type, Value

_VARIABLES = ("let", "var", "const", "override")
_DECLARATIONS = ("fn", "struct", "alias", *_VARIABLES)
_NEED_NO_CHANGE = ("if", "else", "while", "loop", "continuing", "break", "continue", "case", "default", "const_assert")


def rewrite(source: str) -> str:
    starts, operations = _module_declarations(source), Operations()
    known: dict[str, Declared | None] = {}

    def in_module(name: str) -> Declared | None:
        """A name may be used before it is declared, so its declaration is read when it is first needed."""
        if name in starts and name not in known:
            known[name] = None  # in case it refers to itself
            known[name] = _Statements(source, starts[name], in_module, operations).declaration()
        return known.get(name)

    reader = _Statements(source, 0, in_module, operations)
    while reader.next:
        reader.statement()
    return "\n\n".join([reader.since(0), *(f"fn {name}{text}" for text, name in operations.functions.items())]) + "\n"


def _module_declarations(source: str) -> dict[str, int]:
    cursor, depth, starts = Cursor(source), 0, {}
    while cursor.next:
        start, token = cursor.position, cursor.take()
        depth += (token == "{") - (token == "}")
        if token in _DECLARATIONS and not depth:
            _skip_address_space(cursor)
            starts[cursor.next] = start
    return starts


def _skip_address_space(cursor: Cursor) -> None:
    if cursor.accept("<"):
        while cursor.take() != ">":
            pass


class _Statements(Expressions):
    _returns = UNKNOWN

    def statement(self) -> None:
        """Or a piece of one: what stands between keywords and punctuation is an expression either way."""
        if self.next == "{":
            self._block({})
        elif self.next == "@":
            self._attributes()
        elif self.next in _DECLARATIONS:
            declared = self.declaration()
            if declared.keyword == "fn":
                self._returns = declared.type
                self._block(dict(declared.parts))
        elif self.accept("for"):
            self.scopes = self.scopes.new_child()
            self.take("(")
            while not self.accept(")"):
                self.statement()
            self._block({})
            self.scopes = self.scopes.parents
        elif self.accept("return"):
            if self.next != ";":
                self.expression(self._returns)
        elif self.accept("switch"):
            if self.expression().type.is_wide:
                raise unsupported("`switch`")
        elif self.next in ("enable", "requires"):
            while self.take() != ";":
                pass
        elif self.next in (*_NEED_NO_CHANGE, ";", ":", ","):
            self.take()
        else:
            self._assignment()

    def _block(self, names: dict[str, Type]) -> None:
        self._attributes()
        self.scopes = self.scopes.new_child(names)
        self.take("{")
        while not self.accept("}"):
            self.statement()
        self.scopes = self.scopes.parents

    def _attributes(self) -> None:
        while self.accept("@"):
            self.take()
            depth = int(self.accept("("))
            while depth:
                depth += {"(": 1, ")": -1}.get(self.take(), 0)

    def _assignment(self) -> None:
        start, target = self.mark(), self.expression()
        if self.accept("="):
            self.expression(target.type)
        elif re.fullmatch(r"\+\+|--|.+=", self.next):
            token = self.take()
            operand = self.expression() if token.endswith("=") else Value("1", Type("int"))
            if target.type.is_wide:
                operands = [target, Value(f"({operand.text})", operand.type) if operand.type.is_wide else operand]
                self.replace(start, f"{target.text} = {self.operations.apply(token[:-1], operands, target.type)}")

    def declaration(self) -> Declared:
        """Up to a function's body."""
        keyword = self.take()
        _skip_address_space(self)
        name = self.take()
        if not name.isidentifier():
            raise NotWgsl
        if keyword == "struct":
            return Declared(keyword, Type(name), self._typed_names("{", "}"))
        if keyword == "alias":
            self.take("=")
            return Declared(keyword, self.type())
        if keyword == "fn":
            parameters, returns = self._typed_names("(", ")"), UNKNOWN
            if self.accept("->"):
                self._attributes()
                returns = self.type()
            return Declared(keyword, returns, parameters)
        stated = self.type() if self.accept(":") else None
        given = self.expression(stated or UNKNOWN).type if self.accept("=") else UNKNOWN
        type = self.scopes[name] = stated or (given if keyword == "const" else given.concrete)
        return Declared(keyword, type)

    def _typed_names(self, opening: str, closing: str) -> dict[str, Type]:
        names = {}
        self.take(opening)
        while not self.accept(closing):
            self._attributes()
            name = self.take()
            self.take(":")
            names[name] = self.type()
            self.accept(",")
        return names
