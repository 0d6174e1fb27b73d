"""Copies WGSL token by token, with its spaces and comments, and lets the latest stretch be replaced."""

from __future__ import annotations

import re

_GAP = r"(?:\s|//.*|/\*(?s:.*?)\*/)*+"
_NUMBER = r"0[xX][\da-fA-F.]+(?:[pP][+-]?\d+)?\w*|\.?\d[\d.]*(?:[eE][+-]?\d+)?\w*"
_TOKEN = re.compile(rf"({_GAP})({_NUMBER}|\w+|->|\+\+|--|&&|\|\||(?:<<|>>|[-+*/%&|^<>=!])=?|.|$)")


class NotWgsl(Exception):
    pass


class Cursor:
    def __init__(self, source: str, position: int = 0) -> None:
        self.source = source
        self._copied: list[str] = []
        self._look_from(position)

    def _look_from(self, position: int) -> None:
        found = _TOKEN.match(self.source, position)
        assert found
        self._gap, self.next, self.position = found[1], found[2], found.start(2)

    def mark(self) -> int:
        """The place before the next token, for `since` and `replace`."""
        self._copied.append(self._gap)
        self._gap = ""
        return len(self._copied)

    def take(self, expected: str = "") -> str:
        """`expected` may be the start of a token, as the first `>` of `array<vec2<u32>>` is."""
        if not self.next or not self.next.startswith(expected):
            raise NotWgsl
        token = expected or self.next
        self._copied += self._gap, token
        self._look_from(self.position + len(token))
        return token

    def accept(self, token: str) -> bool:
        return self.next == token and bool(self.take())

    def since(self, mark: int) -> str:
        return "".join(self._copied[mark:])

    def replace(self, mark: int, text: str) -> None:
        self._copied[mark:] = [text]
