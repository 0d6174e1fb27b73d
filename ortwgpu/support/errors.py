"""One family of errors, with ONNX Runtime's status codes."""

from __future__ import annotations

import difflib
import enum
import inspect
import itertools
import traceback
import warnings
from collections.abc import Iterable


class StatusCode(enum.IntEnum):
    """The kind of an `OrtError`. The numbers are ONNX Runtime's."""

    OK = 0
    FAIL = 1
    INVALID_ARGUMENT = 2
    NO_SUCHFILE = 3
    NO_MODEL = 4
    ENGINE_ERROR = 5
    RUNTIME_EXCEPTION = 6
    INVALID_PROTOBUF = 7
    MODEL_LOADED = 8
    NOT_IMPLEMENTED = 9
    INVALID_GRAPH = 10
    EP_FAIL = 11


class OrtError(Exception):
    """Base of every error. `code` says what kind it is; `nodes` names the nodes at fault, and `node` the first."""

    code = StatusCode.FAIL

    def __init__(self, message: str, node: str | None = None) -> None:
        super().__init__(message, node)
        self.message = message
        self.nodes: tuple[str, ...] = () if node is None else (node,)

    @property
    def node(self) -> str | None:
        """The first of `nodes`."""
        return self.nodes[0] if self.nodes else None

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"


class Fail(OrtError):
    code = StatusCode.FAIL


class InvalidArgument(OrtError, ValueError):
    """Also a ValueError, which is what ONNX Runtime raises for a missing input."""

    code = StatusCode.INVALID_ARGUMENT


class NoSuchFile(OrtError):
    code = StatusCode.NO_SUCHFILE


class InvalidProtobuf(OrtError):
    code = StatusCode.INVALID_PROTOBUF


class Unimplemented(OrtError):
    code = StatusCode.NOT_IMPLEMENTED


class InvalidGraph(OrtError):
    code = StatusCode.INVALID_GRAPH


class EPFail(OrtError):
    code = StatusCode.EP_FAIL


def warn(message: str) -> None:
    """A warning that points at the user's own line, however deep in the package it arises."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    ours = itertools.takewhile(lambda module: module.partition(".")[0] in ("ortwgpu", "contextlib"), modules)
    warnings.warn(message, stacklevel=len(list(ours)) + 1)


def did_you_mean(name: object, valid: Iterable[str]) -> str:
    """A sentence that offers the valid names nearest to a misspelt one."""
    by_folded = {candidate.casefold(): candidate for candidate in valid}
    nearest = difflib.get_close_matches(str(name).casefold(), by_folded, n=3, cutoff=0.0)
    if not nearest:
        return "There are none to choose from."
    return f"Did you mean {' or '.join(repr(by_folded[each]) for each in nearest)}?"


def listing(names: Iterable[str], most: int = 8) -> str:
    """Names for a message: the first few, and a count of the rest."""
    names = list(names)
    shown = ", ".join(repr(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
