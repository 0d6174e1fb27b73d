"""The explorer's controls and panels as ordinary ipywidgets, for scripts that set them, read them or lay them out.

They are made when one is first asked for, as `explorer.controls` or `explorer.summary`, and follow the page from then.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import ipywidgets

from ortwgpu.analysis.profile import Profile
from ortwgpu.display import palette
from ortwgpu.display.blocks import Block, Code, LineBreak, Note, Paragraph, Strong
from ortwgpu.display.explorer.scene import kernel_choices
from ortwgpu.display.explorer.scripted.controls import Controls
from ortwgpu.display.explorer.scripted.node_panel import node_panel
from ortwgpu.display.live import show
from ortwgpu.display.plots import plot_picture
from ortwgpu.display.session_view import folded_details
from ortwgpu.display.wording import printable

if TYPE_CHECKING:
    from ortwgpu.display.explorer.widget import Explorer

NAMES = frozenset(
    {"controls", "node_menu", "tabs", "reset_button", "run_button", "time_button"}
    | {"strip", "summary", "node", "tables", "timings", "python"}
)


class ScriptedWidgets:
    def __init__(self, explorer: Explorer) -> None:
        self._explorer = explorer
        self.controls = Controls(explorer)
        self.reset_button = _button("Reset", explorer.reset)
        self.run_button = _button("Run to see kernels", explorer.run)
        self.time_button = _button("Time the kernels", explorer.time)
        self.node_menu = ipywidgets.Dropdown()
        self.node_menu.observe(self._show_node, "value")
        self.strip, self.summary, self.node, self.tables, self.timings, self.python = (
            ipywidgets.HTML() for _ in range(6)
        )
        pages = {
            "Graph": [self.summary, self.tables],
            "Node": [self.node_menu, self.run_button, self.node],
            "Timings": [self.time_button, self.timings],
            "Python": [self.python],
        }
        self.tabs = ipywidgets.Tab([ipywidgets.VBox(each) for each in pages.values()], titles=list(pages))
        explorer.page.observe(self._follow, "answer")
        self._follow()

    def _follow(self, _: object = None) -> None:
        explorer = self._explorer
        session, problem, effects = explorer.session, explorer.page.answer["problem"], explorer.page.answer["effects"]
        self.controls.load(explorer.settings)
        if problem:
            show(self.strip, [Note([Strong(problem["heading"]), LineBreak(), problem["text"]], palette.BAD)])
        else:
            show(self.strip, [Note([Strong("Last change: "), effects], palette.GOOD)] if effects else [])
        show(self.summary, explorer.first_view())
        show(self.tables, folded_details(session.summary, kernel_choices(session)))
        show(self.timings, _plots(*explorer.profiles) if explorer.profiles else [])
        show(self.python, [Code(explorer.code, "python")])
        nodes, chosen = session.stages[-1].nodes, self.node_menu.value
        self.node_menu.options = [(printable(f"{node.name} ({node.op_type})"), node.name) for node in nodes]
        successors = [node.name for node in nodes if chosen in (node.name, *node.sources)]
        self.node_menu.value = next(iter(successors or [node.name for node in nodes]), None)
        self._show_node()

    def _show_node(self, _: object = None) -> None:
        name = self.node_menu.value
        show(self.node, node_panel(self._explorer.session, name) if name else [])


def _plots(now: Profile, before: Profile | None = None) -> list[Block]:
    plots: dict[str, Callable[..., object]] = {"Slowest kernels now": now.plot_kernels}
    if before:
        both = functools.partial(before.plot_beside, now, labels=("before", "now"))
        plots |= {"Slowest kernels before": before.plot_kernels, "One run, before and after the last change": both}
    return [block for title, plot in plots.items() for block in (Paragraph(Strong(title)), plot_picture(plot, title))]


def _button(label: str, action: Callable[[], None]) -> ipywidgets.Button:
    button = ipywidgets.Button(description=label, layout={"width": "max-content"})
    button.on_click(lambda _: action())
    return button
