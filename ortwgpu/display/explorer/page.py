"""The explorer's script and style sheet, and the one file that holds them with a session's data."""

from __future__ import annotations

import base64
import functools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from markupsafe import Markup

from ortwgpu.display.as_html import as_html
from ortwgpu.display.explorer.contents import Contents
from ortwgpu.display.explorer.scene import figures, scene
from ortwgpu.display.session_view import headlines
from ortwgpu.display.templating import macros
from ortwgpu.sessions.base import Session
from ortwgpu.support.errors import InvalidArgument
from ortwgpu.support.files import user_path, write_atomically

WEB = Path(__file__).with_name("web")


@functools.cache
def script(name: str = "explorer.js") -> str:
    """A module with those that it imports inside it, since neither a widget nor a lone file can fetch its siblings."""
    source = (WEB / name).read_text(encoding="utf-8")
    return re.sub(
        r'^(import .* from) "\./(\w+\.js)"', lambda found: f'{found[1]} "{_url(found[2])}"', source, flags=re.M
    )


def _url(name: str) -> str:
    return "data:text/javascript;base64," + base64.b64encode(script(name).encode()).decode()


def style_sheet() -> str:
    return (WEB / "explorer.css").read_text(encoding="utf-8")


def save_explorer(session: Session, path: str | os.PathLike[str], shown: Mapping[str, Any] | None = None) -> Path:
    """One file in which search, zoom and details work offline. `shown` is what a live explorer has worked out."""
    suffix = user_path(path).suffix.lower()
    if suffix == ".svg":
        return session.graph().save(path)
    if suffix != ".html":
        raise InvalidArgument(f"Cannot save as {os.fspath(path)!r}: the name must end in .html or .svg.")
    shown = shown or {"scene": scene(session, Contents(session.source)), "figures": figures(session)}
    still = Markup(as_html(headlines(session.summary, session.kernel_choices)))
    page = macros("explorer.html").page(
        session.summary.model_name, Markup(style_sheet()), _url("explorer.js"), shown, still
    )
    return write_atomically(path, str(page))
