"""An ipywidget for each of the explorer's settings."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import ipywidgets

from ortwgpu.display.explorer.settings import CONTROLS, LEVELS, Settings
from ortwgpu.display.wording import printable, provider_label
from ortwgpu.providers.selection import WEBGPU

if TYPE_CHECKING:
    from ortwgpu.display.explorer.widget import Explorer


class Picker(ipywidgets.VBox):
    """A list to pick from. Each pick becomes a button that takes it back."""

    def __init__(self, choices: Sequence[str], on_change: Callable[[], None]) -> None:
        self.picked: tuple[str, ...] = ()
        self.on_change = on_change
        self.menu = ipywidgets.Dropdown(options=[("", ""), *((printable(choice), choice) for choice in choices)])
        self.menu.observe(self._pick, "value")
        self.buttons = ipywidgets.HBox(layout={"flex_flow": "row wrap"})
        super().__init__([self.menu, self.buttons])

    def set_picked(self, picked: Sequence[str]) -> None:
        if tuple(picked) == self.picked:
            return
        self.picked = tuple(dict.fromkeys(picked))
        self.buttons.children = [ipywidgets.Button(description=printable(name), icon="times") for name in self.picked]
        for name, button in zip(self.picked, self.buttons.children):
            button.on_click(functools.partial(self._release, name))
        self.on_change()

    def _pick(self, _: object) -> None:
        if choice := self.menu.value:
            self.menu.value = ""
            self.set_picked([*self.picked, choice])

    def _release(self, name: str, _: object) -> None:
        self.set_picked([each for each in self.picked if each != name])


class Controls(ipywidgets.HBox):
    def __init__(self, explorer: Explorer) -> None:
        self._explorer = explorer
        self._is_loading = False
        self.order = list(explorer.recipe.provider_names)
        self.switches = {name: ipywidgets.Checkbox(description=printable(provider_label(name))) for name in self.order}
        self.raisers = {name: ipywidgets.Button(icon="arrow-up", layout={"width": "34px"}) for name in self.order}
        for name, raiser in self.raisers.items():
            raiser.on_click(functools.partial(self._raise, name))
        self._fields = {
            control.field: ipywidgets.Dropdown(description=control.label, options=control.choices)
            if control.choices
            else ipywidgets.Checkbox(description=control.label)
            for control in CONTROLS
        }
        self.level, self.deterministic, self.split_k, self.layout_choice, self.capture = (
            self._fields[field] for field in ("level", "deterministic", "split_k", "layout", "capture")
        )
        self.level.options = LEVELS
        for widget in (*self.switches.values(), *self._fields.values()):
            widget.observe(self._changed, "value")
        op_types = explorer.recipe.op_types
        self.forced_nodes = Picker(list(op_types), self._changed)
        self.forced_op_types = Picker(sorted(set(op_types.values())), self._changed)
        providers = [ipywidgets.HBox([self.raisers[name], self.switches[name]]) for name in self.order]
        columns = providers, list(self._fields.values()), [self.forced_op_types, self.forced_nodes]
        super().__init__([ipywidgets.VBox(column) for column in columns], layout={"flex_flow": "row wrap"})

    def read(self) -> Settings:
        return dataclasses.replace(
            self._explorer.settings,
            providers=[name for name in self.order if self.switches[name].value],
            forced_nodes=list(self.forced_nodes.picked),
            forced_op_types=list(self.forced_op_types.picked),
            **{field: widget.value for field, widget in self._fields.items()} | {"level": self.level.label},
        )

    def load(self, settings: Settings) -> None:
        """Set every control, without changing the session."""
        self._is_loading = True
        try:
            turns = iter(settings.providers)  # a provider that is switched off keeps its place
            self.order = [next(turns) if name in settings.providers else name for name in self.order]
            for name, switch in self.switches.items():
                switch.value = name in settings.providers
            for control in CONTROLS:
                widget = self._fields[control.field]
                setattr(widget, "label" if control.choices else "value", getattr(settings, control.field))
                widget.disabled = bool(control.webgpu_option) and WEBGPU not in settings.providers
            self.forced_nodes.set_picked(settings.forced_nodes)
            self.forced_op_types.set_picked(settings.forced_op_types)
        finally:
            self._is_loading = False

    def _changed(self, _: object = None) -> None:
        if not self._is_loading:
            self._explorer.change(**vars(self.read()))

    def _raise(self, name: str, _: object) -> None:
        place = self.order.index(name)
        self.order.insert(max(0, place - 1), self.order.pop(place))
        self._changed()
