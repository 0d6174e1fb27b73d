"""Phrases and plotting steps that the experiments' views share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ortwgpu.display import palette
from ortwgpu.display.blocks import Badge, Span
from ortwgpu.display.wording import printable
from ortwgpu.records import Adapter

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def duration_text(microseconds: float) -> str:
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if abs(microseconds) >= 0.9995 * size:
            return f"{microseconds / size:.3g} {unit}"
    return f"{microseconds:.0f} µs" if abs(microseconds) >= 10 else f"{microseconds:.2g} µs"


def share_text(share: float) -> str:
    return "<1%" if 0 < share < 0.01 else f"{share:.0%}"


def error_text(error: float) -> str:
    if math.isinf(error):
        return "mismatch"
    return f"{error:.1e}".replace("e-0", "e-") if 0 < error < 0.01 else f"{error:.2g}"


def adapter_spans(adapter: Adapter | None) -> list[Span]:
    if adapter is None:
        return []
    return [adapter.name, " ", Badge("software", palette.WARNING)] if adapter.is_software else [adapter.name]


def axes_or_new(ax: Axes | None, inches: tuple[float, float]) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=inches, layout="constrained")[1]


def legend_above(ax: Axes, handles: Sequence[Any], labels: Sequence[str]) -> None:
    legend = ax.legend(
        handles,
        [printable(label) for label in labels],
        loc="lower left",
        bbox_to_anchor=(0, 1),
        borderaxespad=0,
        ncols=max(len(labels), 1),
        frameon=False,
        handlelength=1,
        handletextpad=0.4,
        columnspacing=1.1,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def label_rows(ax: Axes, labels: Sequence[str]) -> None:
    """Name the rows of a horizontal plot, from the top down."""
    ax.set_yticks(range(len(labels)), [printable(label) for label in labels], parse_math=False)
    ax.set_ylim(max(len(labels), 1) - 0.45, -0.55)
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
