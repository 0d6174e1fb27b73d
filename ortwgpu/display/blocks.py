"""The parts that views are made of. They hold plain text: `as_text` and `as_html` do all the escaping."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ortwgpu.display import palette
from ortwgpu.display.wording import provider_label


@dataclass(frozen=True)
class Badge:
    text: str
    colour: str = palette.GREY


@dataclass(frozen=True)
class Name:
    """A name or a piece of code, in a fixed-width font."""

    text: str


@dataclass(frozen=True)
class Muted:
    text: str


@dataclass(frozen=True)
class MoreNames(Muted):
    """A count of names. In a saved page it folds open to show them."""

    names: Sequence[str]


@dataclass(frozen=True)
class Strong:
    text: str


@dataclass(frozen=True)
class LineBreak:
    text: str = " "
    """What stands for it in a terminal."""


Span = str | Badge | Name | Muted | Strong | LineBreak
Inline = Span | Sequence[Span]
"""One span, or several with nothing between them."""


@dataclass(frozen=True)
class Title:
    text: str
    detail: Inline = ""


@dataclass(frozen=True)
class Paragraph:
    content: Inline


@dataclass(frozen=True)
class Note:
    """A paragraph that stands out."""

    content: Inline
    colour: str = palette.WARNING


@dataclass(frozen=True)
class Facts:
    """Labels on the left, values on the right."""

    rows: Mapping[str, Inline]


@dataclass(frozen=True)
class Grid:
    """A table. Rows that do not fit in a notebook output or a terminal are counted instead."""

    headers: Sequence[str]
    rows: Sequence[Sequence[Inline]]
    numeric: Sequence[str] = ()
    """The headers of the columns that align right."""


@dataclass(frozen=True)
class Code:
    source: str
    language: str = "text"
    """A Pygments lexer's name, such as "wgsl", "python" or "diff"."""


@dataclass(frozen=True)
class Svg:
    markup: str
    width: float
    height: float
    has_tooltips: bool = False
    """If so, it is put straight into the page where that is allowed, instead of into an <img>."""


@dataclass(frozen=True)
class Picture:
    draw: Callable[[], Svg]
    """Not called for text, so drawing libraries can be imported inside it."""
    description: str
    most_height: int | None = None
    """In pixels. A taller picture shrinks a little and then scrolls."""
    caption: Inline = ""


@dataclass(frozen=True)
class Details:
    """A section that folds open."""

    summary: Inline
    blocks: Sequence[Block]
    is_open: bool = False
    in_text: bool = True
    """Whether a terminal, where nothing folds, shows it."""


@dataclass(frozen=True)
class Columns:
    """Side by side where there is room."""

    left: Sequence[Block]
    right: Sequence[Block]


Block = Title | Paragraph | Note | Facts | Grid | Code | Picture | Details | Columns


def spans(content: Inline) -> Sequence[Span]:
    return [content] if isinstance(content, Span) else content


def joined(parts: Sequence[Inline], separator: Span) -> list[Span]:
    return [span for part in parts for span in (separator, *spans(part))][1:]


def names(items: Sequence[str], most: int = 2) -> list[Span]:
    """The first few names, and a count of the rest."""
    shown = joined([Name(item) for item in items[:most]], ", ")
    return shown if len(items) <= most else [*shown, MoreNames(f" and {len(items) - most:,} more", items[most:])]


def provider_badge(provider: str | None) -> Badge:
    return Badge(provider_label(provider), palette.provider_colour(provider))


def walk(blocks: Sequence[Block]) -> Iterator[Block]:
    for block in blocks:
        yield block
        if isinstance(block, Details):
            yield from walk(block.blocks)
        elif isinstance(block, Columns):
            yield from walk([*block.left, *block.right])
