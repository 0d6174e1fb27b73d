"""The Python that makes the session of some settings, ready to paste into the notebook that shows the explorer."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Any

from ortwgpu.api.options import SessionOptions
from ortwgpu.display.explorer.origin import Origin
from ortwgpu.display.explorer.settings import OURS, REAL, Settings, Variants, uses_browser
from ortwgpu.providers.selection import WEBGPU

_CALLS = {OURS: "session = ortwgpu.InferenceSession", REAL: "real = ortwgpu.OnnxRuntimeSession"}
_NOT_INHERITED = ("config_entries", "optimized_model_filepath", "enable_profiling", "providers")


def python_for(origin: Origin, variants: Variants, settings: Settings) -> str:
    """It assigns no name that a reader is likely to have given their model or feeds."""
    model, lines = origin.model_code, ["ortwgpu.connect_browser()"] * uses_browser(settings)
    if settings.repairs:
        arguments = [f"{name}={value!r}" for name, value in variants.repair_arguments(settings).items() if value]
        given = "".join(f"    {each},\n" for each in (model, origin.feeds_code, *arguments))
        model, lines = "repaired.source", [*lines, f"repaired = ortwgpu.repair(\n{given})"]
    providers = [f"    {_provider(name, origin, variants, settings)}," for name in settings.providers]
    lines += ["providers = [", *providers, "]", *_options(origin, variants, settings)]
    arguments = [model, "options", "providers"]
    if (call := _CALLS.get(settings.runtime)) is None:
        call = "real = ortwgpu.OnnxRuntimeWebSession"
        named = {"entry": settings.runtime, "package": variants.package(settings)}
        arguments += [f"{name}={value!r}" for name, value in named.items() if value]
    body = "\n".join([*lines, f"{call}({', '.join(arguments)})"])
    return "import ortwgpu\n" + "from ortwgpu.display.explorer import explored\n" * ("explored(" in body) + f"\n{body}"


def _options(origin: Origin, variants: Variants, settings: Settings) -> list[str]:
    chosen, defaults = variants.session_options(settings), vars(SessionOptions())
    given = vars(variants.session.get_session_options()) | chosen
    lines = ["options = ortwgpu.SessionOptions()"]
    for name in (name for name in defaults if name not in _NOT_INHERITED and given[name] != defaults[name]):
        lines.append(
            f"options.{name} = {_literal(given[name]) or f'{origin.code}.session.get_session_options().{name}'}"
        )
    return lines + [f"options.add_session_config_entry({k!r}, {v!r})" for k, v in chosen["config_entries"].items()]


def _provider(name: str, origin: Origin, variants: Variants, settings: Settings) -> str:
    if name in variants.custom:
        return f"next(each for each in {origin.code}.session.providers if each.name == {name!r})"
    options: Mapping[str, str] = variants.webgpu_options(settings) if name == WEBGPU else {}
    if not options:
        return repr(name)
    entries = "".join(f"        {key!r}: {_line_by_line(value)},\n" for key, value in options.items())
    return f"({name!r}, {{\n{entries}    }})"


def _line_by_line(text: str) -> str:
    """Python joins neighbouring string literals, so a list of node names can have a line for each."""
    lines = [repr(line) for line in text.splitlines(keepends=True)]
    return "\n            ".join(["(", *lines]) + "\n        )" if len(lines) > 1 else repr(text)


def _literal(value: Any) -> str | None:
    if isinstance(value, enum.Enum):
        return f"ortwgpu.{type(value).__name__}.{value.name}"
    return repr(value) if isinstance(value, int | float | str) else None
