"""What the explorer's controls say, and the session and Python code that stand for it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ortwgpu.errors import InvalidArgument
from ortwgpu.options import DISABLE_CPU_FALLBACK, GraphOptimizationLevel, SessionOptions, parse_flag
from ortwgpu.providers.base import CPU
from ortwgpu.providers.selection import WEBGPU, get_available_providers
from ortwgpu.providers.webgpu import WebGpuExecutionProvider
from ortwgpu.session import InferenceSession


@dataclass(frozen=True)
class Settings:
    providers: tuple[str, ...]
    """Those that are switched on, in priority order."""
    deterministic: bool
    level: GraphOptimizationLevel
    split_k: str
    capture: bool
    layout: str
    forced_nodes: tuple[str, ...]
    forced_op_types: tuple[str, ...] = ()


class Recipe:
    """Makes variants of one session. What the controls do not cover stays as that session has it."""

    def __init__(self, session: InferenceSession, model_code: str) -> None:
        self.session = session
        self.model_code = model_code
        self.custom = {each.name: each for each in session.providers if each.name not in (WEBGPU, CPU)}
        self.provider_names = tuple(dict.fromkeys([*session.get_providers(), *get_available_providers()]))
        self.op_types = {node.name: node.op_type for node in session.stages["loaded"].nodes}
        self.webgpu_defaults = WebGpuExecutionProvider().get_options()
        self.webgpu_options = self.webgpu_defaults | session.get_provider_options().get(WEBGPU, {})

    def first_settings(self) -> Settings:
        options, webgpu = self.session.get_session_options(), self.webgpu_options
        has_cpu = not options.is_set(DISABLE_CPU_FALLBACK)
        return Settings(
            providers=tuple(name for name in self.session.get_providers() if name != CPU or has_cpu),
            deterministic=options.use_deterministic_compute,
            level=GraphOptimizationLevel(options.graph_optimization_level),
            split_k=webgpu["splitK"],
            capture=parse_flag("enableGraphCapture", webgpu["enableGraphCapture"]),
            layout=webgpu["preferredLayout"],
            forced_nodes=tuple(filter(None, webgpu.get("forceCpuNodeNames", "").split("\n"))),
        )

    def make_session(self, settings: Settings) -> InferenceSession:
        if not settings.providers:
            raise InvalidArgument("Every provider is switched off, so no node has anywhere to run.")
        built_in = {WEBGPU: (WEBGPU, self._webgpu_options(settings)), CPU: CPU}
        providers = [self.custom.get(name) or built_in[name] for name in settings.providers]
        return self.session.variant(providers, **self._session_options(settings))

    def python(self, settings: Settings) -> str:
        lines = ["import ortwgpu", "", "options = ortwgpu.SessionOptions()"]
        wanted = vars(self.session.get_session_options()) | self._session_options(settings)
        for name, default in vars(SessionOptions()).items():
            if name == "config_entries":
                lines += [f"options.add_session_config_entry({k!r}, {v!r})" for k, v in wanted[name].items()]
            elif name not in ("optimized_model_filepath", "enable_profiling") and wanted[name] != default:
                lines.append(f"options.{name} = {_literal(wanted[name])}")
        lines += ["providers = [", *(f"    {self._provider_code(name, settings)}," for name in settings.providers), "]"]
        return "\n".join([*lines, f"session = ortwgpu.InferenceSession({self.model_code}, options, providers)"])

    def _provider_code(self, name: str, settings: Settings) -> str:
        if name in self.custom:
            return f"{type(self.custom[name]).__name__}()"
        options = self._webgpu_options(settings) if name == WEBGPU else {}
        if not options:
            return repr(name)
        entries = "".join(f"        {key!r}: {_line_by_line(value)},\n" for key, value in options.items())
        return f"({name!r}, {{\n{entries}    }})"

    def _session_options(self, settings: Settings) -> dict[str, Any]:
        # WebGPU's options can also come as config entries. They are among its own options by now.
        entries = {
            key: value
            for key, value in self.session.get_session_options().config_entries.items()
            if key != DISABLE_CPU_FALLBACK and not key.startswith(f"ep.{WEBGPU.lower()}.")
        }
        return {
            "use_deterministic_compute": settings.deterministic,
            "graph_optimization_level": settings.level,
            "config_entries": entries if CPU in settings.providers else entries | {DISABLE_CPU_FALLBACK: "1"},
        }

    def _webgpu_options(self, settings: Settings) -> Mapping[str, str]:
        """Only those that differ from the defaults."""
        by_type = [name for name, op_type in self.op_types.items() if op_type in settings.forced_op_types]
        options = self.webgpu_options | {
            "splitK": settings.split_k,
            "enableGraphCapture": str(int(settings.capture)),
            "preferredLayout": settings.layout,
            "forceCpuNodeNames": "\n".join(dict.fromkeys([*settings.forced_nodes, *by_type])),
        }
        return {key: value for key, value in options.items() if value != self.webgpu_defaults.get(key, "")}


def _line_by_line(text: str) -> str:
    """Python joins neighbouring string literals, so a list of node names can have a line for each."""
    lines = [repr(line) for line in text.splitlines(keepends=True)]
    return "\n            ".join(["(", *lines]) + "\n        )" if len(lines) > 1 else repr(text)


def _literal(value: Any) -> str:
    is_enum = hasattr(value, "name")
    return f"ortwgpu.{type(value).__name__}.{value.name}" if is_enum else repr(value)
