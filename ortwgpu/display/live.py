"""A widget that leaves a picture behind in a saved notebook.

Without its kernel, JupyterLab shows a widget as "model not found", even if the output also holds HTML. So the HTML
is an output of its own. Style rules hide it while the widget lives, and hide that error afterwards.
"""

from __future__ import annotations

import contextlib
import gc
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ipywidgets
from IPython import get_ipython
from IPython.display import display, update_display

from ortwgpu.analysis import progress
from ortwgpu.display.as_html import as_html
from ortwgpu.display.as_text import as_text
from ortwgpu.display.blocks import Block, Muted, Paragraph
from ortwgpu.support.errors import OrtError

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_unseen: set[LiveView] = set()
"""Those whose last view is gone."""


class LiveView(ipywidgets.VBox):
    """A column of widgets. Call `set_still` whenever what they show changes."""

    _parts: Sequence[ipywidgets.Widget] = ()

    def __init__(self, children: Sequence[ipywidgets.Widget]) -> None:
        self._still_name = f"ortwgpu-still-{uuid.uuid4().hex}"
        self._still: Sequence[Block] = ()
        self._is_shown = False
        hider = ipywidgets.HTML(f"<style>.{self._still_name}{{display:none}}</style>", layout={"display": "none"})
        super().__init__([*children, hider])
        self.add_class(f"{self._still_name}-live")
        self._parts = _with_parts(self)
        self._view_count = 0  # the page counts its views from now on
        self.observe(_note_views, "_view_count")
        if (shell := get_ipython()) and _release_unseen not in shell.events.callbacks["post_run_cell"]:
            shell.events.register("post_run_cell", _release_unseen)

    def close(self) -> None:
        """End the widget. Its still picture stays."""
        self._disconnect()
        self._parts = ()

    def _disconnect(self) -> None:
        for widget in self._parts:
            ipywidgets.Widget.close(widget)

    def set_still(self, blocks: Sequence[Block]) -> None:
        """Replace what is shown where the widget cannot run."""
        self._still = blocks
        if self._is_shown:
            update_display(self.still_bundle(), raw=True, display_id=self._still_name)

    def still_bundle(self) -> dict[str, str]:
        """That still view as text and HTML, by MIME type."""
        blocks = [Paragraph(Muted("A still picture of a widget. Run the cell to use its controls.")), *self._still]
        name, output = self._still_name, ".jp-OutputArea-child"
        hider = f"<style>{output}:has(+ {output} .{name}):not(:has(.{name}-live)){{display:none}}</style>"
        return {"text/html": f'<div class="{name}">{hider}{as_html(blocks)}</div>', "text/plain": repr(self)}

    def __repr__(self) -> str:
        return as_text(self._still)

    def _ipython_display_(self) -> None:
        _unseen.discard(self)
        for widget in self._parts:
            widget.open()  # again, if it was released
        if self._parts:
            view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}  # ipywidgets 7 cannot make it
            display({_WIDGET_VIEW: view, "text/plain": f"{type(self).__name__} widget"}, raw=True)
        display(self.still_bundle(), raw=True, display_id=self._still_name)
        self._is_shown = True


def _with_parts(widget: ipywidgets.Widget) -> list[ipywidgets.Widget]:
    """Each after those that it is made of."""
    held = widget.trait_values(sync=True)
    parts = filter(None, [*held.get("children", ()), held.get("layout"), held.get("style")])
    return [*(each for part in parts for each in _with_parts(part)), widget]


def _note_views(change: Any) -> None:
    (_unseen.discard if change.new else _unseen.add)(change.owner)


def _release_unseen(_: object = None) -> None:
    """ipywidgets and IPython's history of outputs would hold a widget for ever. Now only a variable can keep it.

    This waits for the end of a cell, since moving a cell also takes its view away for a moment.
    """
    if _unseen:
        while _unseen:
            _forget(_unseen.pop(), get_ipython())
        gc.collect()  # a widget refers to itself, and a session's device memory is too dear to wait


def _forget(view: LiveView, shell: Any) -> None:
    view._disconnect()
    outputs = shell.history_manager.output_hist
    for number in [number for number in outputs if outputs[number] is view]:
        shell.drop_by_id({f"_{number}": outputs.pop(number)})
    for name in ("_", "__", "___"):
        if getattr(shell.displayhook, name) is view:
            setattr(shell.displayhook, name, "")
            shell.drop_by_id({name: view})
    if shell.last_execution_result and shell.last_execution_result.result is view:
        shell.last_execution_result.result = None


@contextlib.contextmanager
def telling_progress(tell: Callable[[str], None]) -> Iterator[None]:
    """A bar that a widget's callback displays would go to JupyterLab's hidden log."""
    token = progress.listener.set(tell)
    try:
        yield
    finally:
        progress.listener.reset(token)


def explanation(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "The kernel was interrupted."
    return str(error) if isinstance(error, OrtError) else repr(error)


def show(panel: ipywidgets.HTML, blocks: Sequence[Block]) -> None:
    panel.value = as_html(blocks, inline_svg=True)
