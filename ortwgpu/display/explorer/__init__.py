"""`explore`: change a session's settings and see what that does to its graph, copies and timings."""

from __future__ import annotations

from typing import Any

from ortwgpu import examples
from ortwgpu.display.explorer.widget import Explorer
from ortwgpu.session import Feeds, InferenceSession

__all__ = ["Explorer", "explore"]


def explore(model_or_session: Any = None, feeds: Feeds | None = None) -> Explorer:
    """A widget for a model, a session or, given nothing, a small example with one fallback.

    A session that is passed in is never changed. The one for the current settings is the widget's `.session`.
    """
    model_code = None
    if model_or_session is None:
        model_or_session, model_code = examples.one_fallback(), "ortwgpu.examples.one_fallback()"
    if feeds is None and isinstance(model_or_session, examples.Example):
        feeds = model_or_session.feeds
    is_session = isinstance(model_or_session, InferenceSession)
    session = model_or_session.variant() if is_session else InferenceSession(model_or_session)
    return Explorer(session, feeds, model_code or (repr(str(session.model_path)) if session.model_path else "model"))
