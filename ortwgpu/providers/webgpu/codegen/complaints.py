"""A compiler counts the lines of a generated shader. Its author knows only those of their own text."""

from __future__ import annotations

import difflib
import re

from ortwgpu.providers.webgpu.codegen.shaders import KERNEL_MARK

_LINE_NUMBER = re.compile(r"(?<=:)\d+(?=:\d+\b)|(?<=\bLine )\d+(?=, column)|^ *\d+(?= │)", re.MULTILINE)
"""As Dawn, a browser and wgpu write one."""
_UNDERLINED = re.compile(r"^ *(\d+) │.*\n[ │]*\^", re.MULTILINE)
_PADDING = re.compile(r"\AValidation Error\s*Caused by:\s*In \w+\s*(Shader (?:'' )?)?|\s*- While calling .*", re.DOTALL)
_OUTSIDE = (
    "The compiler stops in the code that is generated around your text. Is a `}` missing, has `run` another name or "
    "other parameters, or is one of your names taken?"
)


def in_own_lines(complaint: str, source: str, text: str) -> str:
    """`source` was generated from the author's `text`."""
    own, lines = _own_lines(source, text), text.splitlines()
    # wgpu names the whole function first, and underlines the fault last.
    blamed = _UNDERLINED.findall(complaint)[-1:] or _LINE_NUMBER.findall(complaint)[:1]
    if not blamed:
        return complaint

    def renumbered(found: re.Match[str]) -> str:
        is_in_margin = found.string[found.end()] == " "
        return str(own.get(int(found[0]), "·")).rjust(len(found[0]) * is_in_margin)

    words = _LINE_NUMBER.sub(renumbered, _PADDING.sub("", complaint))
    if (number := own.get(int(blamed[0]))) is None:
        return f"{_OUTSIDE}\n{words}"
    shown = [each for each in range(1, number + 1) if lines[each - 1].strip()][-2:]  # a missing `;` shows a line late
    excerpt = "".join(f"{each:4} | {lines[each - 1]}\n" for each in shown)
    return f"The fault is in line {number} of your text, or just before it:\n{excerpt}{words}"


def _own_lines(source: str, text: str) -> dict[int, int]:
    """For a line of the source, the line of the text that it is most like. Both count from 1."""
    made, written = ([line.strip() for line in each.splitlines()] for each in (source, text))
    entry = max(index for index, line in enumerate(made) if line.startswith("@compute"))
    start, own = made.index(KERNEL_MARK), {}
    # Backwards, since library functions stand between the mark and the text, and their braces would match too.
    made_at = [index for index in reversed(range(start, entry)) if made[index]]
    written_at = [index for index in reversed(range(len(written))) if written[index]]
    matcher = difflib.SequenceMatcher(None, [made[i] for i in made_at], [written[i] for i in written_at], False)
    for kind, a, b, c, d in matcher.get_opcodes():
        for offset, index in enumerate(made_at[a:b]):
            candidates = [written_at[c + offset]] if kind == "equal" else written_at[c:d]
            likeness = {each: difflib.SequenceMatcher(None, made[index], written[each]).ratio() for each in candidates}
            if likeness:
                own[index + 1] = max(likeness, key=likeness.__getitem__) + 1
    return own
