"""The view of a repair: before and after, each step with its reason, what is offered, and what remains."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ortwgpu.display import palette
from ortwgpu.display.blocks import (
    Badge,
    Block,
    Details,
    Grid,
    Inline,
    LineBreak,
    Muted,
    Name,
    Note,
    Paragraph,
    Span,
    Strong,
    Title,
    names,
)
from ortwgpu.display.experiments.common import adapter_spans, duration_text, error_text
from ortwgpu.display.views import table_view, view
from ortwgpu.display.wording import byte_size, clip, counted
from ortwgpu.repairs.report import Figures, RepairedModel, Step

KIND_COLOURS = {
    "exact": palette.GOOD,
    "approximate": palette.WARNING,
    "assumes": palette.WARNING,
    "interface": palette.BLUE,
}
_LONGEST_FAULT = 400
NUMBERS = ["Nodes on the CPU", "Downloads", "Uploads", "Warm run"]
ABOUT_SOFTWARE = "The times are a software adapter's, and say little about a GPU. "


@view.register
def _repaired(fixed: RepairedModel) -> list[Block]:
    rows = [_row("Before", fixed.before), _row(Strong("After"), fixed.after)]
    rows += [_row(Muted("With what is offered"), fixed.offered)] if fixed.offered else []
    blocks: list[Block] = [
        Title(f"Repair of {fixed.original.name}", [f"{fixed.runtime} on ", *adapter_spans(fixed.adapter)]),
        verdict(fixed),
        *(Note([Strong("Not checked: "), clip(sentence, _LONGEST_FAULT)]) for sentence in fixed.unchecked),
        Grid(["Model", *NUMBERS, "Error"], rows, [*NUMBERS, "Error"]),
        Paragraph(_about(fixed)),
    ]
    sections = {
        "steps": ("Applied", fixed.steps),
        "skipped": ("Offered, and not applied", fixed.skipped),
        "remaining": ("Still on the CPU", fixed.remaining),
    }
    for attribute, (title, table) in sections.items():
        if table:
            blocks.append(
                Details([Strong(title), Muted(f" .{attribute}")], view(table), is_open=attribute != "remaining")
            )
    return blocks


def number_cells(
    cpu_nodes: int | None, downloads: int | None, uploads: int | None, milliseconds: float | None
) -> list[Inline]:
    counts = ["" if count is None else f"{count:,}" for count in (cpu_nodes, downloads, uploads)]
    return [*counts, "" if milliseconds is None else duration_text(milliseconds * 1e3)]


def _row(label: Inline, figures: Figures) -> list[Inline]:
    error: Inline = Muted("not checked") if figures.error is None else error_text(figures.error)
    if figures.fault:
        error = Badge("fails" if figures.milliseconds is None else f"off by {error}", palette.BAD)
    return [label, *number_cells(figures.cpu_nodes, figures.downloads, figures.uploads, figures.milliseconds), error]


def verdict(fixed: RepairedModel) -> Note:
    before, after, left = fixed.before, fixed.after, sum(len(row.nodes) for row in fixed.remaining)
    if after.fault:
        return Note([Strong("Not repaired. "), clip(after.fault, _LONGEST_FAULT), *_offer(fixed)], palette.BAD)
    if fixed.steps:
        heading = "Partly repaired. " if left else "Repaired. "
    else:
        heading = "Unchanged: no allowed rule helps. " if left else "Nothing to repair. "
    content: list[Span] = [Strong(heading)]
    if before.fault:
        content.append(f"Before: {clip(before.fault, _LONGEST_FAULT).rstrip('.')}. ")
    stays = f"{counted(left, 'node')} {'stays' if left == 1 else 'stay'} on the CPU at a cost."
    content.append(stays if left else "No node falls back at a cost.")
    if after.error is not None and math.isfinite(fixed.tolerance):
        content.append(f" The error is {error_text(after.error)}, within {error_text(fixed.tolerance)}.")
    is_checked = after.error is not None and not fixed.unchecked
    return Note([*content, *_offer(fixed)], palette.WARNING if left else palette.GOOD if is_checked else palette.GREY)


def _offer(fixed: RepairedModel) -> list[Span]:
    arguments = dict.fromkeys(step.argument for step in fixed.skipped)
    return [span for each in arguments for span in (LineBreak(), "It gets better with ", Name(each), ".")]


def _about(fixed: RepairedModel) -> list[Span]:
    feeds = "made-up feeds: give real ones for a better check" if fixed.feeds_are_made_up else "your feeds"
    text = f"The error is the worst output's relative L2 error against the original on a CPU, for {feeds}. "
    text += ABOUT_SOFTWARE * bool(fixed.adapter and fixed.adapter.is_software)
    if not fixed.steps:
        return [Muted(text)]
    return [Muted(f"{text}The model goes from {byte_size(fixed.original.nbytes)} to {byte_size(fixed.source.nbytes)}.")]


@table_view(Step)
def _steps(steps: Sequence[Step]) -> list[Block]:
    cells: list[list[Inline]] = [
        [
            Name(step.rule),
            Badge(step.kind, KIND_COLOURS[step.kind]),
            names(step.nodes, most=1),
            clip(step.reason, _LONGEST_FAULT),
        ]
        for step in steps
    ]
    return [Grid(["Rule", "Kind", "Nodes", "What it does"], cells)]
