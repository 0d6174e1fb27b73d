"""Checks of what users give to the experiments."""

from __future__ import annotations

import numbers
from typing import Any

from ortwgpu.errors import InvalidArgument
from ortwgpu.session import Feeds, InferenceSession


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise InvalidArgument(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def check_tolerance(tolerance: Any) -> None:
    if not isinstance(tolerance, numbers.Real) or not 0 <= float(tolerance) < float("inf"):
        raise InvalidArgument(f"tolerance must be a number, 0 or more, such as 1e-3; not {tolerance!r}.")


def check_session(name: str, session: Any) -> None:
    if not isinstance(session, InferenceSession):
        raise InvalidArgument(f"{name} must be an ortwgpu.InferenceSession, not {type(session).__name__}.")


def feeds_for(session: InferenceSession, feeds: Feeds | None) -> Feeds:
    return session.example_feeds() if feeds is None else feeds
