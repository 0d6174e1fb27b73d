"""A profile's plots: the timeline, the slowest kernels, and two profiles side by side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ortwgpu.analysis.profile import KernelTime, Profile, TimedRun
from ortwgpu.display import palette
from ortwgpu.display.experiments.common import (
    MOST_VECTOR_MARKS,
    axes_or_new,
    duration_text,
    label_rows,
    legend_above,
    share_text,
)
from ortwgpu.display.wording import clip, clip_start, counted, printable, provider_label
from ortwgpu.providers.trace import Event

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PHASE_COLOURS = {
    "compile": palette.VERMILLION,
    "upload": palette.COPY,
    "encode": palette.SKY,
    "kernel": palette.ORANGE,
    "network": palette.YELLOW,
    "wait": palette.GREY,
    "download": palette.GREEN,
    "remainder": palette.tint(palette.GREY, 0.4),
}
_LANES = ("host", "copy", "network", "device")
_LETTERS_ACROSS = 120


def timeline(run: TimedRun, ax: Axes | None) -> Axes:
    ax = axes_or_new(ax, (9, 2.2))
    lanes = [lane for lane in _LANES if any(event.lane == lane for event in run.events)]
    groups: dict[tuple[str, str, str], list[Event]] = {}
    for event in run.events:
        groups.setdefault((event.lane, *look(event)), []).append(event)
    handles = {}
    for (lane, label, colour), events in groups.items():
        # Neighbouring kernels alternate in shade, so that each can be told from the next.
        shades = [colour, palette.tint(colour, 0.7)] if events[0].phase == "kernel" else [colour]
        handles[label] = ax.broken_barh(
            [(event.start_us / 1e3, event.duration_us / 1e3) for event in events],
            (lanes.index(lane) - 0.36, 0.72),
            facecolors=shades,
            linewidth=0,
            rasterized=len(run.events) > MOST_VECTOR_MARKS,
        )
    for event in run.events:
        letters = int(_LETTERS_ACROSS * event.duration_us / run.wall_us)
        if name := next((each for each in _names(event) if each and len(each) <= letters), None):
            middle = (event.start_us + event.duration_us / 2) / 1e3
            ink = "white" if look(event)[1] in (palette.BLUE, palette.GREY) else palette.INK
            style: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 8, "parse_math": False}
            ax.text(middle, lanes.index(event.lane), printable(name), color=ink, **style)
    label_rows(ax, lanes)
    ax.set(xlim=(0, run.wall_us / 1e3), xlabel="milliseconds")
    legend_above(ax, list(handles.values()), list(handles))
    return ax


def _names(event: Event) -> tuple[str | None, ...]:
    """What may be written on an event's bar, the best first."""
    return ("wait",) if event.phase == "wait" else (event.node, event.kernel)


def look(event: Event) -> tuple[str, str]:
    """An event's entry in the legend, and its colour."""
    if event.phase == "kernel":
        return f"{provider_label(event.provider)} kernel", palette.provider_colour(event.provider)
    return event.phase, PHASE_COLOURS[event.phase]


def top_kernels(kernels: Sequence[KernelTime], top: int, ax: Axes | None) -> Axes:
    shown, rest = kernels[:top], kernels[top:]
    ax = axes_or_new(ax, (9, kernel_plot_height(len(shown) + bool(rest))))
    total_us = sum(row.duration_us for row in kernels) or 1.0
    labels, handles = [_kernel_label(row) for row in shown], {}
    bars = [(row.duration_us, row.provider, row.gflop_per_s) for row in shown]
    if rest:
        labels.append(counted(len(rest), "other kernel"))
        bars.append((sum(row.duration_us for row in rest), "", None))
    for position, (duration_us, provider, speed) in enumerate(bars):
        bar = ax.barh(position, duration_us / 1e3, 0.7, color=palette.provider_colour(provider))
        text = f"{duration_text(duration_us)}, {share_text(duration_us / total_us)}"
        ax.bar_label(bar, [f"{text}, {rate_text(speed)} GFLOP/s" if speed else text], padding=4, fontsize=8)
        if provider:
            handles[provider_label(provider)] = bar
    label_rows(ax, labels)
    ax.margins(x=0.35)
    ax.set_xlabel("milliseconds in one timed run")
    legend_above(ax, list(handles.values()), list(handles))
    return ax


def kernel_plot_height(rows: int) -> float:
    return 0.9 + 0.24 * rows


def rate_text(rate: float | None) -> str:
    if rate is None:
        return ""
    return f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"


def _kernel_label(row: KernelTime) -> str:
    name = row.op_type if row.kernel.casefold() == row.op_type.casefold() else f"{row.op_type}: {row.kernel}"
    where = clip_start(row.nodes[0], 24) if len(row.nodes) == 1 else counted(len(row.nodes), "node")
    return f"{clip(name, 40)} ({where})" if row.nodes else clip(name, 40)


def side_by_side(first: Profile, second: Profile, labels: Sequence[str] | None, ax: Axes | None) -> Axes:
    ax = axes_or_new(ax, (9, 2.4))
    if labels is None:
        labels = [", ".join(map(provider_label, each.providers)) for each in (first, second)]
        labels = labels if labels[0] != labels[1] else ["first", "second"]
    rows: list[str] = []
    handles = {}
    for label, run in zip(labels, (first.warm, second.warm)):
        start_us = 0.0
        for phase, duration_us in run.phases.items():
            bar = ax.barh(len(rows), duration_us / 1e3, 0.7, left=start_us / 1e3, color=PHASE_COLOURS[phase])
            start_us += duration_us
            if duration_us > 0:
                handles["host kernel" if phase == "kernel" else phase] = bar
        ax.bar_label(bar, [duration_text(run.wall_us)], padding=4, fontweight="bold")
        rows.append(str(label))
        if run.device_us:
            bar = handles["device kernel"] = ax.barh(len(rows), run.device_us / 1e3, 0.35, color=palette.BLUE)
            ax.bar_label(bar, [duration_text(run.device_us)], padding=4)
            rows.append("its device, meanwhile")
    label_rows(ax, rows)
    ax.set(xlim=(0, 1.15 * max(first.warm.wall_us, second.warm.wall_us) / 1e3), xlabel="milliseconds in one timed run")
    legend_above(ax, list(handles.values()), list(handles))
    return ax
