"""How code names what an explorer was given. It names no variable, since that may be bound to another model by then."""

from __future__ import annotations

import functools
import weakref
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ortwgpu import examples
from ortwgpu.graph.loading.source import ModelSource
from ortwgpu.sessions.base import Feeds, Session
from ortwgpu.support.errors import InvalidArgument

_open: weakref.WeakSet[Origin] = weakref.WeakSet()


class Origin:
    """`session` is the explorer's first."""

    def __init__(self, given: Any, session: Session, feeds: Feeds | None) -> None:
        self.session, self.feeds = session, feeds
        is_example = isinstance(given, examples.Example) and given.name in examples.__all__
        is_unchanged = is_example and getattr(examples, given.name)().model == given.model
        self._example = f"ortwgpu.examples.{given.name}()" if is_unchanged else ""
        self._has_examples_feeds = is_unchanged and feeds is given.feeds
        _open.add(self)

    @property
    def model(self) -> ModelSource:
        return self.session.source

    @property
    def model_code(self) -> str:
        return repr(str(path)) if (path := self.session.model_path) else self._example or f"{self.code}.model"

    @property
    def feeds_code(self) -> str:
        if self.feeds is None:
            return "None"
        return f"{self._example}.feeds" if self._has_examples_feeds else f"{self.code}.feeds"

    @property
    def code(self) -> str:
        return f"explored({self.key!r})"

    @functools.cached_property
    def key(self) -> str:
        """A fingerprint, so that pasted code finds the same model after a restart too, and never another."""
        return f"{functools.reduce(lambda crc, data: zlib.crc32(data, crc), self._parts(), 0):08x}"

    def _parts(self) -> Iterator[bytes]:
        session, values = self.session, [*(self.feeds or {}).values()]
        yield ascii([session.model_path, session.get_provider_options(), vars(session.get_session_options())]).encode()
        if session.model_path is None:
            model = self.model
            yield model.skeleton.SerializeToString()
            values += map(np.asarray, model.weights.values())
        for value in values:
            is_numbers = isinstance(value, np.ndarray) and value.dtype != object
            yield value.tobytes() if is_numbers else ascii(value).encode()


def explored(key: str) -> Origin:
    """The `.model`, `.feeds` and first `.session` of the open explorer whose code has this key."""
    for origin in list(_open):
        if origin.key == key:
            return origin
    raise InvalidArgument("No open explorer has this model. Run its cell again, or put your own model in its place.")
