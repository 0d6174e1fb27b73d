"""Turns a dispatch into WGSL text, and into the key that stands for that text."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ortwgpu.providers.webgpu.codegen.int64 import in_two_words
from ortwgpu.providers.webgpu.kernel.dispatch import Accessor, Dispatch
from ortwgpu.providers.webgpu.kernel.types import DEVICE_TYPES, literal, wrapped
from ortwgpu.providers.webgpu.options import F16_FEATURE, INT64_FEATURE
from ortwgpu.support.errors import InvalidArgument

HERE = Path(__file__).parent
KERNEL_MARK = "// The kernel"
"""Generated bindings and accessors come before this line of a shader."""
STAND_INS = {
    F16_FEATURE: "// The device has no 16-bit floats, so they are stored two to a word.",
    INT64_FEATURE: "// The device has no 64-bit integers, so each is a vec2u.",
}
"""The first lines of a shader that does without a feature."""
_F16 = re.compile(r"\b(f16|vec\dh|mat\dx\dh|\d+h)\b")

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader([HERE, *sorted(HERE.parent.glob("ops/[a-z]*/"))]),
    line_statement_prefix="$$",
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    bytecode_cache=jinja2.FileSystemBytecodeCache(pattern="ortwgpu-%s.cache"),  # a fifth of a second at each start
)
_templates.globals.update(literal=literal, wrapped=wrapped)
_from_text = functools.lru_cache(maxsize=128)(_templates.from_string)


def _is_float(value: Any) -> bool:
    return isinstance(value, float | np.floating)


def identity(dispatch: Dispatch) -> Hashable:
    """Everything that the template can see, unless a cache hint stands in for the constants."""
    hint = repr(dispatch.constants) if dispatch.cache_hint is None else str(dispatch.cache_hint)
    uniforms = tuple(dispatch.uniforms), tuple(map(type, dispatch.uniforms.values()))
    entry = dispatch.workgroup_size, dispatch.per_element, dispatch.fault is not None
    return dispatch.name, dispatch.template, hint, entry, uniforms, dispatch.accessors, dispatch.lacks


def uniform_format(dispatch: Dispatch) -> str:
    return "".join("f" if _is_float(value) else "I" for value in dispatch.uniforms.values())


def key_parts(dispatch: Dispatch, source: str) -> dict[str, str]:
    """The identity in words, in the order of ONNX Runtime's keys."""
    if dispatch.cache_hint is None:
        hints = [f"{name}={_short(_plain(name, value))}" for name, value in dispatch.constants.items()]
    else:
        hints = [_short(str(dispatch.cache_hint))]
    if dispatch.own_text is not None:
        hints.append(f"text={_digest(dispatch.template)}")
    elif dispatch.template != f"{dispatch.name}.wgsl":
        hints.append(dispatch.template)
    hints += [f"no {feature}" for feature in dispatch.lacks if STAND_INS[feature] in source]
    entry = ("threads" if dispatch.per_element else "groups") + "+fault" * (dispatch.fault is not None)
    return {
        "name": _short(dispatch.name),
        "hints": "|".join(hints),
        "workgroup": f"{dispatch.workgroup_size},1,1",
        "entry": entry,
        "uniforms": f"{len(dispatch.uniforms)}{_digest(repr((list(dispatch.uniforms), uniform_format(dispatch))))}",
        "inputs": "|".join(_describe(each) for each in dispatch.accessors if each.access == "read"),
        "outputs": "|".join(_describe(each) for each in dispatch.accessors if each.access != "read"),
    }


def key_text(parts: dict[str, str]) -> str:
    name, hints, *others = parts.values()
    return ":".join([f"{name}[{hints}]" if hints else name, *others])


def _plain(name: str, value: Any) -> str:
    """Only values that print in full can be part of a key."""
    if isinstance(value, tuple | list):
        return f"({','.join(_short(_plain(name, each)) for each in value)})"
    if not isinstance(value, str | int | float | np.generic | np.dtype | None):
        raise InvalidArgument(f"The shader constant {name!r} is {type(value).__name__}; use numbers, text and tuples.")
    return value if isinstance(value, str) and not re.match(r"[-\d]|(True|False|None)$", value) else repr(value)


def _short(text: str) -> str:
    return text if re.fullmatch(r"[\w.,+\-()=#' ]{0,60}", text, re.ASCII) else _digest(text)


def _digest(text: str) -> str:
    return "#" + hashlib.sha256(text.encode()).hexdigest()[:12]


def _describe(accessor: Accessor) -> str:
    details = [f"{accessor.name}={accessor.dtype}" + "x4" * (accessor.width == 4)]
    details += [accessor.access] * (accessor.access in ("update", "atomic"))
    details += [accessor.mode] * (accessor.mode not in ("scalar", "vector"))
    details += [f"rank {accessor.rank}"] * (accessor.rank > 0) + ["packed"] * accessor.is_packed
    details += [f"{accessor.segments} segments of {accessor.segment_bytes}"] * (accessor.segments > 1)
    return ";".join(details)


def generate(dispatch: Dispatch) -> str:
    tensors = {accessor.name: _template_view(accessor, dispatch.lacks) for accessor in dispatch.accessors}
    try:
        own = dispatch.own_text
        template = _templates.get_template(dispatch.template) if own is None else _from_text(own)
        kernel = template.render({"workgroup_size": dispatch.workgroup_size, "tensors": tensors, **dispatch.constants})
    except jinja2.TemplateError as error:
        where = f"Line {error.lineno}: " if isinstance(error, jinja2.TemplateSyntaxError) else ""
        raise InvalidArgument(f"The WGSL template of {dispatch.name!r} cannot be filled in. {where}{error}") from error
    code = re.sub("//.*", "", kernel)  # a word in a comment must not ask for a feature
    text = _templates.get_template("program.wgsl").render(
        tensors=list(tensors.values()),
        uniforms=zip(dispatch.uniforms, ("f32" if code == "f" else "u32" for code in uniform_format(dispatch))),
        dispatch=dispatch._replace(storages=()),  # jinja's context is a reference cycle, which must not keep buffers
        kernel=f"{KERNEL_MARK}\n{_library_for(kernel)}\n{kernel.strip()}",
        uses_subgroups=bool(re.search(r"\bsubgroup(_lane|_size|[A-Z]\w*\()", code)),
        uses_matrices="subgroupMatrix" in code,
        uses_f16=bool(_F16.search(code)) or any(tensor["stored"] == "f16" for tensor in tensors.values()),
    )
    if any(tensor["in_pairs"] for tensor in tensors.values()):
        text = f"{STAND_INS[F16_FEATURE]}\n{text}\n\n{_library_for(text)}"
    if INT64_FEATURE in dispatch.lacks:
        text = without_int64(text)
    return re.sub(r"\n\s*\n", "\n\n", text).strip() + "\n"


def without_int64(source: str) -> str:
    rewritten = in_two_words(source)
    return source if rewritten == source else f"{STAND_INS[INT64_FEATURE]}\n{rewritten}\n\n{_library_for(rewritten)}"


def _template_view(accessor: Accessor, lacks: tuple[str, ...]) -> dict[str, Any]:
    dtype = np.dtype(accessor.dtype)
    device_type = DEVICE_TYPES[dtype]
    is_vector, is_bound = accessor.mode == "vector", accessor.mode not in ("uniform", "empty")
    lacks_halves = dtype == np.float16 and F16_FEATURE in lacks
    in_pairs = lacks_halves and is_bound and accessor.access != "atomic"
    in_words = accessor.is_packed or accessor.access == "atomic" or (in_pairs and not is_vector)
    word_bytes = 4 if in_words else device_type.stored_bytes
    return accessor._asdict() | {
        "dtype": dtype,
        "stored": device_type.computed if lacks_halves else device_type.stored,
        "computed": device_type.computed,
        "segment_length": accessor.segment_bytes // (word_bytes * (4 if is_vector else 1)),
        "in_pairs": in_pairs,
        "shares_words": in_pairs and not is_vector and accessor.access != "read",
    }


@functools.cache
def _library() -> dict[str, str]:
    text = "".join(
        _templates.get_template(f"library/{path.name}").render() + "\n" for path in HERE.glob("library/*.wgsl")
    )
    return {match[1]: match[0] for match in re.finditer(r"^(?://.*\n)*fn (\w+)(?s:.*?)^}\n", text, re.MULTILINE)}


def _library_for(kernel: str) -> str:
    """The functions of `library/` that a kernel calls, and those that they call."""
    library, needed = _library(), dict[str, str]()
    defined, unread = set(re.findall(r"\bfn (\w+)", kernel)), [kernel]
    while unread:
        for name in re.findall(r"(\w+)\(", unread.pop()):
            if name in library and name not in needed and name not in defined:
                needed[name] = library[name]
                unread.append(library[name])
    return "\n".join(needed.values())
