"""`explore`: search, zoom and click a session's graph, change its settings, and see what that does.

Python decides and draws: `scene` turns a session into plain data, `contents` reads attributes and weights, `settings`
makes the next session, and `widget` answers the page. The scripts in `web/` only show that data, in a notebook or in
the file that `page` writes.
"""

from __future__ import annotations

from typing import Any

from ortwgpu import examples
from ortwgpu.display.explorer.origin import Origin, explored
from ortwgpu.display.explorer.page import save_explorer
from ortwgpu.display.explorer.widget import Explorer
from ortwgpu.sessions.base import Feeds, Session
from ortwgpu.sessions.inference import InferenceSession

__all__ = ["Explorer", "explore", "explored", "save_explorer"]


def explore(model_or_session: Any = None, feeds: Feeds | None = None) -> Explorer:
    """A widget for a model, a session of any runtime or, given nothing, a small example.

    A session that is passed in is never changed. The one for the current settings is the widget's `.session`.
    """
    given = examples.one_fallback() if model_or_session is None else model_or_session
    if feeds is None and isinstance(given, examples.Example):
        feeds = given.feeds
    session = given.variant() if isinstance(given, Session) else InferenceSession(given)
    return Explorer(Origin(given, session, feeds))
