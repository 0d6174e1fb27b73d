"""The HTML and SVG templates, in which every value is escaped."""

from __future__ import annotations

import functools
from typing import Any

import jinja2

from ortwgpu.display import palette
from ortwgpu.display.wording import printable


def _finalize(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.1f}".removesuffix(".0")
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("ortwgpu.display"),
    autoescape=True,
    finalize=_finalize,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@functools.cache
def macros(template: str) -> Any:
    """A template's macros, as functions that return markup."""
    return _ENVIRONMENT.get_template(template).make_module({"palette": palette})
