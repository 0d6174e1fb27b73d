"""What the explorer's controls say, and the session that stands for it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ortwgpu.api.options import DISABLE_CPU_FALLBACK, GraphOptimizationLevel, parse_flag
from ortwgpu.devices import sharing
from ortwgpu.display import palette
from ortwgpu.display.explorer.contents import Contents
from ortwgpu.display.wording import printable, provider_label
from ortwgpu.providers.base import CPU
from ortwgpu.providers.selection import WEBGPU, get_available_providers
from ortwgpu.providers.webgpu import WebGpuExecutionProvider
from ortwgpu.real.native.session import OnnxRuntimeSession
from ortwgpu.real.web.package import ENTRIES
from ortwgpu.real.web.session import OnnxRuntimeWebSession
from ortwgpu.repairs.report import RepairedModel, repair
from ortwgpu.sessions.base import Feeds, Session
from ortwgpu.sessions.inference import InferenceSession
from ortwgpu.support.errors import InvalidArgument, did_you_mean

OURS, REAL = "ortwgpu", "ONNX Runtime"
RUNTIMES = (OURS, REAL, *ENTRIES)
LEVELS = {level.name.removeprefix("ORT_").replace("_", " ").lower(): level for level in GraphOptimizationLevel}
_SHARED_OPTIONS = ("forceCpuNodeNames", "preferredLayout")
"""Those of WebGPU's that go from one runtime to the other."""


@dataclass(frozen=True)
class Control:
    """A list, or without choices a checkbox, for one field of `Settings`."""

    field: str
    label: str
    choices: tuple[str, ...] = ()
    webgpu_option: str | None = None
    """The option of the WebGPU provider that it sets, if it is one."""
    is_ours: bool = False
    """Whether it means nothing to ONNX Runtime."""


CONTROLS = (
    Control("runtime", "Runtime", RUNTIMES),
    Control("device", "Device", ("native", "dawn", "browser", "plain"), "device", is_ours=True),
    Control("level", "Optimization", tuple(LEVELS)),
    Control("deterministic", "Deterministic"),
    Control("split_k", "Split-K", ("auto", "off", "atomic", "ordered"), "splitK", is_ours=True),
    Control("layout", "Layout", ("NHWC", "NCHW"), "preferredLayout"),
    # ONNX Runtime captures only runs with bound inputs and outputs, which the explorer does not make.
    Control("capture", "Graph capture", webgpu_option="enableGraphCapture", is_ours=True),
)


@dataclass(frozen=True)
class Settings:
    """Plain values, which travel to and from the page as they are."""

    providers: list[str]
    """Those that are switched on, in priority order."""
    runtime: str
    device: str
    level: str
    deterministic: bool
    split_k: str
    layout: str
    capture: bool
    forced_nodes: list[str]
    forced_op_types: list[str]
    repairs: list[str]
    """`repair`'s argument `allow`. Empty for the model as it was given."""


class Model(NamedTuple):
    contents: Contents
    repaired: RepairedModel | None = None


class Variants:
    """Makes variants of one session. What the controls do not cover stays as that session has it."""

    def __init__(self, first: Session, feeds: Feeds | None) -> None:
        self._first, self._feeds = first, feeds
        self.session = session = first if isinstance(first, InferenceSession) else _in_ortwgpu(first)
        self.custom = {each.name: each for each in session.providers if each.name not in (WEBGPU, CPU)}
        self.provider_names = list(dict.fromkeys([*session.get_providers(), *get_available_providers()]))
        self._original = Model(Contents(session.source))
        self._repaired: dict[str, Model] = {}
        self._webgpu_defaults = WebGpuExecutionProvider().get_options()
        self._webgpu_options = self._webgpu_defaults | session.get_provider_options().get(WEBGPU, {})
        self._first_device = self._device_meant()

    def first_settings(self) -> Settings:
        options = self.session.get_session_options()
        has_cpu = not options.is_set(DISABLE_CPU_FALLBACK)
        webgpu: dict[str, Any] = {}
        for control in CONTROLS:
            if option := control.webgpu_option:
                text = self._webgpu_options[option]
                webgpu[control.field] = text if control.choices else parse_flag(option, text)
        webgpu["device"] = self._first_device
        return Settings(
            runtime=self._first.runtime_title,
            providers=[name for name in self.session.get_providers() if name != CPU or has_cpu],
            level=next(label for label, level in LEVELS.items() if level == options.graph_optimization_level),
            deterministic=options.use_deterministic_compute,
            forced_nodes=list(filter(None, self._webgpu_options.get("forceCpuNodeNames", "").split("\n"))),
            forced_op_types=[],
            repairs=[],
            **webgpu,
        )

    def offer(self) -> dict[str, Any]:
        """What the page makes its controls from."""
        # Forcing an operator that only ever makes constants would do nothing.
        computing = {fate.op_type for fate in self._first.fates if fate.op_type != "Constant" and fate.runs_as}
        return {
            "providers": [
                {"name": name, "label": printable(provider_label(name)), "colour": palette.provider_colour(name)}
                for name in self.provider_names
            ],
            "webgpu": WEBGPU,
            "ours": OURS,
            "controls": [vars(control) for control in CONTROLS],
            "op_types": sorted(computing),
            "first": vars(self.first_settings()),
        }

    def repair_arguments(self, settings: Settings) -> dict[str, Any]:
        unforced = dataclasses.replace(settings, repairs=[], forced_nodes=[], forced_op_types=[])
        runtime = "onnxruntime" if settings.runtime == REAL else settings.runtime
        options = self.webgpu_options(unforced)
        return {"runtime": runtime, "allow": settings.repairs, "options": options, "package": self.package(settings)}

    def model_for(self, settings: Settings) -> Model:
        """A repair takes long, so the last two are kept."""
        if settings.runtime not in RUNTIMES:
            raise InvalidArgument(f"The runtime is one of {', '.join(map(repr, RUNTIMES))}, not {settings.runtime!r}.")
        if not settings.repairs:
            return self._original
        arguments = self.repair_arguments(settings)
        if (model := self._repaired.pop(key := repr(arguments), None)) is None:
            repaired = repair(self.session.source, self._feeds, **arguments)
            model = Model(Contents(repaired.source), repaired)
        self._repaired = dict([*self._repaired.items(), (key, model)][-2:])
        return model

    def forced(self, settings: Settings) -> list[str]:
        """By name and by operator. A repair may have replaced some of those that are named."""
        nodes = self.model_for(settings).contents.nodes
        by_name = [name for name in settings.forced_nodes if name in nodes or not settings.repairs]
        by_type = [name for name, node in nodes.items() if node.op_type in settings.forced_op_types]
        return list(dict.fromkeys([*by_name, *by_type]))

    def make_session(self, settings: Settings) -> Session:
        source = self.model_for(settings).contents.source
        if not settings.providers:
            raise InvalidArgument("Every provider is switched off, so no node has anywhere to run.")
        built_in = {WEBGPU: (WEBGPU, self.webgpu_options(settings))}
        providers = [self.custom.get(name) or built_in.get(name, name) for name in settings.providers]
        if settings.runtime == OURS and not settings.repairs:  # a variant shares the weights
            return self.session.variant(providers, **self.session_options(settings))
        options = dataclasses.replace(self.session.get_session_options(), **self.session_options(settings))
        if settings.runtime == OURS:
            return InferenceSession(source, options, providers)
        for name in self.custom.keys() & settings.providers:
            raise InvalidArgument(f"{name} is written in Python, so ONNX Runtime cannot use it. Switch it off.")
        if settings.runtime == REAL:
            return OnnxRuntimeSession(source, options, providers)
        return OnnxRuntimeWebSession(source, options, providers, entry=settings.runtime, package=self.package(settings))

    def package(self, settings: Settings) -> str | None:
        """onnxruntime-web stays the copy that the first session runs."""
        return str(self._first.package) if self._first.package and settings.runtime in ENTRIES else None

    def session_options(self, settings: Settings) -> dict[str, Any]:
        if settings.level not in LEVELS:
            raise InvalidArgument(f"There is no level {settings.level!r}. {did_you_mean(settings.level, LEVELS)}")
        # WebGPU's options can also come as config entries. They are among its own options by now.
        entries = {
            key: value
            for key, value in self.session.get_session_options().config_entries.items()
            if key != DISABLE_CPU_FALLBACK and not key.startswith(f"ep.{WEBGPU.lower()}.")
        }
        return {
            "use_deterministic_compute": settings.deterministic,
            "graph_optimization_level": LEVELS[settings.level],
            "config_entries": entries if CPU in settings.providers else entries | {DISABLE_CPU_FALLBACK: "1"},
        }

    def webgpu_options(self, settings: Settings) -> Mapping[str, str]:
        """Only those that differ from the defaults."""
        options = self._webgpu_options | {"forceCpuNodeNames": "\n".join(self.forced(settings))}
        for control in CONTROLS:
            if control.webgpu_option:
                value = getattr(settings, control.field)
                options[control.webgpu_option] = value if control.choices else str(int(value))
        if settings.device == self._device_meant():
            options["device"] = self._webgpu_options["device"]
        if settings.runtime != OURS:
            options = {key: value for key, value in options.items() if key in _SHARED_OPTIONS}
        changed = {key: value for key, value in options.items() if value != self._webgpu_defaults.get(key, "")}
        if settings.runtime == OURS or self._first is self.session:
            return changed
        given = self._first.get_provider_options().get(WEBGPU, {})
        return {key: value for key, value in given.items() if key not in _SHARED_OPTIONS} | changed

    def _device_meant(self) -> str:
        """What the first session's option stands for now: "auto" changes its meaning when a link opens or closes."""
        device, index = self._webgpu_options["device"], self._webgpu_options.get("adapterIndex", "0")
        if device != "auto":
            return device
        if sharing.link and sharing.link.adapter and index == "0":
            return "browser"
        return "dawn" if self.session.adapter and self.session.adapter.library == "Dawn" else "native"


def uses_browser(settings: Settings) -> bool:
    return settings.runtime == OURS and settings.device == "browser" and WEBGPU in settings.providers


def _in_ortwgpu(real: Session) -> InferenceSession:
    asked = real.get_provider_options()
    for name in asked.keys() - {WEBGPU, CPU}:
        raise InvalidArgument(f"The explorer can switch only between WebGPU and the CPU, and this session has {name}.")
    webgpu = {key: value for key, value in asked.get(WEBGPU, {}).items() if key in _SHARED_OPTIONS}
    providers = [(name, webgpu if name == WEBGPU else {}) for name in asked]
    return InferenceSession(real.source, real.get_session_options(), providers)
