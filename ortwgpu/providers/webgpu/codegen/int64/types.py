"""As much of WGSL's typing as it takes to know which values have 64 bits, and what is converted to them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple


class Type(NamedTuple):
    """A pointer or an atomic counts as what it holds."""

    scalar: str
    """Or a struct's name. Literals with no suffix are "int" or "float"; "" is unknown, and never has 64 bits."""
    lanes: int = 0
    arrays: int = 0
    """How many arrays are around it."""

    @property
    def is_wide(self) -> bool:
        return self.scalar in ("i64", "u64") and not self.arrays

    @property
    def element(self) -> Type:
        return self._replace(arrays=self.arrays - 1) if self.arrays else Type(self.scalar)

    @property
    def concrete(self) -> Type:
        return self._replace(scalar={"int": "i32", "float": "f32"}.get(self.scalar, self.scalar))


class Value(NamedTuple):
    text: str
    type: Type


UNKNOWN = Type("")
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_SUFFIXES = {"li": "i64", "lu": "u64", "i": "i32", "u": "u32", "f": "f32", "h": "f16"}
_RESULTS = {
    r"all|any|subgroup(All|Any|Elect)": Type("bool"),
    r"arrayLength|pack\w+|dot4U8Packed": Type("u32"),
    r"dot4I8Packed": Type("i32"),
    r"unpack2x16\w+": Type("f32", 2),
    r"unpack4x8\w+": Type("f32", 4),
    r"unpack4xI8": Type("i32", 4),
    r"unpack4xU8|subgroupBallot": Type("u32", 4),
}


def predeclared(name: str) -> Type | None:
    """The type with this name, before any `<...>` that follows."""
    if vector := re.fullmatch(r"vec([234])([iufh]?)", name):
        return Type(_SUFFIXES.get(vector[2], ""), int(vector[1]))
    if name in ("array", "atomic", "ptr") or re.fullmatch(r"mat\dx\d[fh]?", name):
        return Type("", arrays=int(name == "array"))
    return Type(name) if name == "bool" or name in _SUFFIXES.values() else None


def type_of_number(text: str) -> Type:
    if whole := re.fullmatch(r"(?:0[xX][\da-fA-F]+|\d+)(l?[iu])?", text):
        return Type(_SUFFIXES.get(whole[1], "int"))
    return Type(_SUFFIXES.get(text[-1], "float"))


def common_type(values: Sequence[Value]) -> Type:
    """What operands are converted to: a literal takes the others' type, and a scalar their lanes."""
    types = [value.type for value in values] or [UNKNOWN]
    firmest = max(types, key=lambda each: {"int": 0, "float": 1, "": 2}.get(each.scalar, 3 + each.is_wide))
    return firmest._replace(lanes=max(each.lanes for each in types))


def result_of(operation: str, operands: Sequence[Value]) -> Type:
    """For an operator or a built-in function."""
    if operation in COMPARISONS:
        return Type("bool", common_type(operands).lanes)
    if operation in ("<<", ">>", "extractBits", "ldexp") or operation.startswith("subgroup"):
        operands = operands[:1]
    if operation in ("dot", "length", "distance"):
        return common_type(operands).element
    fixed = (
        result for names, result in _RESULTS.items() if operation.isidentifier() and re.fullmatch(names, operation)
    )
    return next(fixed, common_type(operands[:2] if operation == "select" else operands))
