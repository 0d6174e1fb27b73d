"""The explorer's switches and lists."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import ipywidgets

from ortwgpu.display.blocks import Paragraph, Strong
from ortwgpu.display.explorer.settings import Recipe, Settings
from ortwgpu.display.live import show
from ortwgpu.display.wording import clip_start, printable, provider_label
from ortwgpu.options import GraphOptimizationLevel
from ortwgpu.providers.selection import WEBGPU

_LEVELS = {level.name.removeprefix("ORT_").replace("_", " ").lower(): level for level in GraphOptimizationLevel}


class Picker(ipywidgets.VBox):
    """A list to pick from. Each pick becomes a button that takes it back."""

    def __init__(self, prompt: str, choices: Sequence[str], on_change: Callable[[], None]) -> None:
        self.picked: tuple[str, ...] = ()
        self.on_change = on_change
        options = [(prompt, ""), *((printable(choice), choice) for choice in choices)]
        self.menu = ipywidgets.Dropdown(options=options, layout={"width": "auto"})
        self.buttons = ipywidgets.HBox(layout={"flex_flow": "row wrap", "max_height": "100px"})
        self.menu.observe(self._pick, "value")
        super().__init__([self.menu, self.buttons])

    def set_picked(self, picked: Sequence[str]) -> None:
        self.picked = tuple(dict.fromkeys(picked))
        old, self.buttons.children = self.buttons.children, [self._button(name) for name in self.picked]
        for button in old:
            button.close()
        self.on_change()

    def _pick(self, _: object) -> None:
        if choice := self.menu.value:
            self.menu.value = ""
            self.set_picked([*self.picked, choice])

    def _button(self, name: str) -> ipywidgets.Button:
        label = clip_start(printable(name), 30)
        button = ipywidgets.Button(description=label, icon="times", tooltip="Take back", layout={"width": "auto"})
        button.on_click(lambda _: self.set_picked([each for each in self.picked if each != name]))
        return button


class Controls(ipywidgets.HBox):
    """Calls `on_change` once for each change that the user makes."""

    def __init__(self, recipe: Recipe, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._is_loading = False
        self._all_providers = recipe.provider_names
        self.order = list(recipe.provider_names)
        self.switches = {name: self._checkbox(provider_label(name)) for name in self.order}
        self.raisers = {name: self._raiser(name) for name in self.order}
        self._rows = {name: ipywidgets.HBox([self.raisers[name], self.switches[name]]) for name in self.order}
        self._provider_list = ipywidgets.VBox()
        self.deterministic = self._checkbox("Deterministic")
        self.level = self._dropdown("Optimization", _LEVELS)
        self.capture = self._checkbox("Graph capture")
        self.split_k = self._dropdown("Split-K", ["auto", "off", "atomic", "ordered"])
        self.layout_choice = self._dropdown("Layout", ["NHWC", "NCHW"])
        self.forced_op_types = Picker("an operator type…", sorted(set(recipe.op_types.values())), self._changed)
        self.forced_nodes = Picker("a node…", list(recipe.op_types), self._changed)
        columns = [
            _column("Providers, in order", [self._provider_list], "150px"),
            _column("Session", [self.level, self.deterministic], "210px"),
            _column("WebGPU", [self.split_k, self.layout_choice, self.capture], "190px"),
            _column("Force to the CPU", [self.forced_op_types, self.forced_nodes], "200px"),
        ]
        super().__init__(columns, layout={"flex_flow": "row wrap", "max_width": "1100px"})

    def read(self) -> Settings:
        return Settings(
            providers=tuple(name for name in self.order if self.switches[name].value),
            deterministic=self.deterministic.value,
            level=self.level.value,
            split_k=self.split_k.value,
            capture=self.capture.value,
            layout=self.layout_choice.value,
            forced_nodes=self.forced_nodes.picked,
            forced_op_types=self.forced_op_types.picked,
        )

    def load(self, settings: Settings) -> None:
        """Set every control, without calling `on_change`."""
        self._is_loading = True
        try:
            self.order = list(dict.fromkeys([*settings.providers, *self._all_providers]))
            for name, switch in self.switches.items():
                switch.value = name in settings.providers
            self.deterministic.value = settings.deterministic
            self.level.value = settings.level
            self.split_k.value = settings.split_k
            self.capture.value = settings.capture
            self.layout_choice.value = settings.layout
            self.forced_nodes.set_picked(settings.forced_nodes)
            self.forced_op_types.set_picked(settings.forced_op_types)
        finally:
            self._is_loading = False
        self._arrange()

    def _changed(self, _: object = None) -> None:
        if not self._is_loading:
            self._arrange()
            self._on_change()

    def _arrange(self) -> None:
        self._provider_list.children = [self._rows[name] for name in self.order]
        for name, raiser in self.raisers.items():
            raiser.disabled = name == self.order[0]
        has_webgpu = WEBGPU in self.read().providers
        menus = self.forced_nodes.menu, self.forced_op_types.menu
        for control in (self.split_k, self.layout_choice, self.capture, *menus):
            control.disabled = not has_webgpu

    def _raise(self, name: str) -> None:
        place = self.order.index(name)
        self.order.insert(max(0, place - 1), self.order.pop(place))
        self._changed()

    def _raiser(self, name: str) -> ipywidgets.Button:
        button = ipywidgets.Button(icon="arrow-up", tooltip="Ask this provider earlier", layout={"width": "34px"})
        button.on_click(lambda _: self._raise(name))
        return button

    def _checkbox(self, label: str) -> ipywidgets.Checkbox:
        checkbox = ipywidgets.Checkbox(description=printable(label), indent=False, layout={"width": "auto"})
        checkbox.observe(self._changed, "value")
        return checkbox

    def _dropdown(self, label: str, options: object) -> ipywidgets.Dropdown:
        style = {"description_width": "initial" if len(label) > 8 else "48px"}
        dropdown = ipywidgets.Dropdown(description=label, options=options, style=style, layout={"width": "auto"})
        dropdown.observe(self._changed, "value")
        return dropdown


def _column(heading: str, controls: Sequence[ipywidgets.Widget], width: str) -> ipywidgets.VBox:
    title = ipywidgets.HTML()
    show(title, [Paragraph(Strong(heading))])
    return ipywidgets.VBox([title, *controls], layout={"flex": f"1 1 {width}", "margin": "0 16px 0 0"})
