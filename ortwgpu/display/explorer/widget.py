"""The explorer: controls on top, then what the last change did, the session, and tabs for a closer look."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence

import ipywidgets

from ortwgpu.display import palette
from ortwgpu.display.blocks import Block, Code, Columns, LineBreak, Muted, Note, Paragraph, Strong, Title
from ortwgpu.display.explorer.controls import Controls
from ortwgpu.display.explorer.effects import effects
from ortwgpu.display.explorer.node_panel import node_panel
from ortwgpu.display.explorer.settings import Recipe
from ortwgpu.display.live import LiveView, show
from ortwgpu.display.picture import overview
from ortwgpu.display.plots import plot_picture
from ortwgpu.display.session_view import folded_details, headlines
from ortwgpu.display.wording import printable
from ortwgpu.errors import OrtError
from ortwgpu.session import Feeds, InferenceSession

# A model within both of these runs after every change, so that its kernels are always known.
SMALL_NODES = 32
SMALL_ELEMENTS = 2_000_000

_WELCOME = "Switch a provider off, or force a node to the CPU. This line will say what that did."


class Explorer(LiveView):
    """`.session` is the session for the latest settings that worked."""

    def __init__(self, session: InferenceSession, feeds: Feeds | None, model_code: str) -> None:
        self.recipe = Recipe(session, model_code)
        self.feeds = feeds
        self.runs_itself = _is_small(session)
        self.session = session
        self.previous: InferenceSession | None = None

        self.controls = Controls(self.recipe, self._apply)
        self.reset_button = _button("Reset", "undo", self.reset)
        self.run_button = _button("Run to see kernels", "play", self.run)
        self.time_button = _button("Time the kernels", "clock-o", self.time)
        self.node_menu = ipywidgets.Dropdown(layout={"width": "420px", "max_width": "70%"})
        self.node_menu.observe(self._show_node, "value")
        self.strip, self.summary, self.node, self.tables, self.timings, self.python = (
            ipywidgets.HTML() for _ in range(6)
        )
        self.strip.layout.flex = "1"
        self.tabs = ipywidgets.Tab(
            [
                ipywidgets.VBox([self.summary, self.tables]),
                ipywidgets.VBox([ipywidgets.HBox([self.node_menu, self.run_button]), self.node]),
                ipywidgets.VBox([self.time_button, self.timings]),
                self.python,
            ],
            titles=["Graph", "Node", "Timings", "Python"],
        )
        strip_row = ipywidgets.HBox([self.strip, self.reset_button], layout={"align_items": "center"})
        super().__init__([self.controls, strip_row, self.tabs])
        self.layout.max_width = "1100px"
        self.controls.load(self.recipe.first_settings())
        show(self.python, [Code(self.recipe.python(self.controls.read()), "python")])
        self._present()

    def reset(self) -> None:
        self.controls.load(self.recipe.first_settings())
        self._apply()

    def run(self) -> None:
        with _reporting(self.strip, "The model did not run."):
            self.session.run(None, self._feeds())
            self._show_session()
            self._say_effects()

    def time(self) -> None:
        """Both settings are timed now, one straight after the other, so that they meet the same machine."""
        show(self.timings, [Paragraph(Muted("Timing…"))])
        with _reporting(self.timings, "The model could not be timed."):
            now = self.session.profile(self._feeds(), cold=False)
            blocks = _titled_plot("Slowest kernels now", now.plot_kernels)
            if self.previous is not None:
                before = self.previous.profile(self._feeds(), cold=False)
                both = functools.partial(before.plot_beside, now, labels=("before", "now"))
                blocks = _titled_plot("One run, before and after the last change", both) + blocks
                blocks += _titled_plot("Slowest kernels before", before.plot_kernels)
            show(self.timings, blocks)
            self._show_session()

    def _feeds(self) -> Feeds:
        return self.session.example_feeds() if self.feeds is None else self.feeds

    def _apply(self) -> None:
        settings = self.controls.read()
        show(self.python, [Code(self.recipe.python(settings), "python")])
        show(self.strip, [Note(Muted("Working…"), palette.GREY)])
        with _reporting(self.strip, "No session has these settings; the last one that worked is shown."):
            self.previous, self.session = self.session, self.recipe.make_session(settings)
            self._present()

    def _present(self) -> None:
        """The picture goes out first: the run after it may have shaders to compile."""
        self._show_session()
        self._say_effects()
        beside = ", beside the previous setting's" if self.previous else ""
        show(self.timings, [Paragraph(Muted(f"The button runs the model and plots its timings{beside}."))])
        if self.runs_itself:
            self.run()

    def _say_effects(self) -> None:
        if self.previous is None:
            show(self.strip, [Note(Muted(_WELCOME), palette.GREY)])
        else:
            what = ", ".join(effects(self.previous, self.session)) or "the same nodes run in the same places"
            show(self.strip, [Note([Strong("Last change: "), what], palette.GOOD)])

    def _show_session(self) -> None:
        summary, choices = self.session.summary, self.session.kernel_choices
        first_view: list[Block] = [
            Title(summary.model_name),
            Columns(headlines(summary, choices), overview(summary.stages[-1], opener=".session.graph")),
        ]
        show(self.summary, first_view)
        show(self.tables, folded_details(summary, choices))
        self.set_still(first_view)
        self.run_button.layout.display = "none" if choices or not self.session.adapter else None
        self._list_nodes()

    def _list_nodes(self) -> None:
        """Keep the chosen node, or follow it into the node that it was fused into."""
        nodes, chosen = self.session.stages[-1].nodes, self.node_menu.value
        self.node_menu.unobserve(self._show_node, "value")
        self.node_menu.options = [(printable(f"{node.name} ({node.op_type})"), node.name) for node in nodes]
        candidates = [node for node in nodes if chosen in (node.name, *node.sources)] or nodes
        self.node_menu.value = candidates[0].name if candidates else None
        self.node_menu.observe(self._show_node, "value")
        self._show_node()

    def _show_node(self, _: object = None) -> None:
        show(self.node, node_panel(self.session, self.node_menu.value) if self.node_menu.value else [])


@contextlib.contextmanager
def _reporting(panel: ipywidgets.HTML, heading: str) -> Iterator[None]:
    """Show an error in place. Raised from a widget's callback, it would only reach JupyterLab's hidden log."""
    try:
        yield
    except Exception as error:
        message = str(error) if isinstance(error, OrtError) else repr(error)
        show(panel, [Note([Strong(heading), LineBreak(), message], palette.BAD)])


def _titled_plot(title: str, plot: Callable[..., object]) -> list[Block]:
    return [Paragraph(Strong(title)), plot_picture(plot, title, (8, 2.4))]


def _button(label: str, icon: str, action: Callable[[], None]) -> ipywidgets.Button:
    button = ipywidgets.Button(description=label, icon=icon, layout={"width": "max-content"})
    button.on_click(lambda _: action())
    return button


def _is_small(session: InferenceSession) -> bool:
    loaded = session.stages["loaded"]
    elements = sum(_element_count(value.shape or ()) for value in loaded.values.values())
    return len(loaded.nodes) <= SMALL_NODES and elements <= SMALL_ELEMENTS


def _element_count(shape: Sequence[object]) -> int:
    return math.prod(size for size in shape if isinstance(size, int))
