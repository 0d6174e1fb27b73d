"""A tape: work for a device as plain data, which can be printed, compared and sent.

Its buffers are numbered from 0. Whoever runs it says which of the device's buffers each number stands for.
"""

from __future__ import annotations

import dataclasses
import itertools
import json
from dataclasses import dataclass
from typing import NamedTuple

Grid = tuple[int, int, int]


class Program(NamedTuple):
    """WGSL with the entry point `main`. Group 0 holds its storage buffers, followed by one uniform buffer."""

    name: str
    source: str
    writable: tuple[bool, ...]
    """For each storage buffer."""
    trusted: bool = False
    """Whether it stays in bounds by itself, so that a device may leave out its own checks."""


def with_subgroups_enabled(source: str) -> str:
    """wgpu refuses the line that Dawn and browsers need for subgroups. It joins the first line, so that none moves."""
    return f"enable subgroups; {source}" if "subgroup" in source else source


class Command(NamedTuple):
    """One dispatch."""

    program: int
    bindings: tuple[tuple[int, int], ...]
    """A buffer and one of its segments for each storage binding."""
    uniform_offset: int
    uniform_size: int


class Lifetime(NamedTuple):
    """A scratch buffer holds one tensor from one command to another, both included, and is then free for the next."""

    buffer: int
    first: int
    last: int


@dataclass(frozen=True)
class Outline:
    """The part of a tape that stays the same when sizes change. A device may keep what it has prepared for it."""

    programs: tuple[Program, ...]
    commands: tuple[Command, ...]
    roles: tuple[str, ...]
    """For each buffer: "input", "output", "weight", "frozen" (worked out on the host), "scratch" or "fault"."""
    lifetimes: tuple[Lifetime, ...]
    segment_bytes: int
    """The most that one binding may hold. A larger buffer is bound in several segments."""
    efforts: tuple[int, ...] = dataclasses.field(default=(), compare=False, repr=False)
    """Roughly the operations of one workgroup of each command, by which a device keeps its submits short."""
    serial: int = dataclasses.field(default_factory=itertools.count().__next__, compare=False, repr=False)

    def range_of(self, segment: int, buffer_size: int) -> tuple[int, int]:
        """The offset and the size of a segment."""
        offset = segment * self.segment_bytes
        return offset, min(self.segment_bytes, buffer_size - offset)


@dataclass(frozen=True, repr=False)
class Tape:
    """Dispatches on numbered buffers, with their sizes and uniforms: all that a device needs to run them."""

    outline: Outline
    sizes: tuple[int, ...]
    """The least bytes of each buffer."""
    grids: tuple[Grid, ...]
    """The workgroups of each command."""
    uniforms: bytes

    def __repr__(self) -> str:
        outline = self.outline
        lines = [f"Tape of {len(outline.commands)} commands on {len(self.sizes)} buffers"]
        for number, (role, size) in enumerate(zip(outline.roles, self.sizes)):
            lives = ", ".join(f"{first}-{last}" for buffer, first, last in outline.lifetimes if buffer == number)
            lines.append(f"  b{number}: {role}, {size:,} bytes" + f", in use at {lives}" * bool(lives))
        for index, (command, grid) in enumerate(zip(outline.commands, self.grids)):
            program = outline.programs[command.program]
            bound = dict(zip((f"b{buffer}" for buffer, _ in command.bindings), program.writable))
            reads, writes = (", ".join(name for name in bound if bound[name] == side) for side in (False, True))
            lines.append(f"  {index}: {program.name}{list(grid)} {reads} -> {writes}")
        return "\n".join(lines)

    def to_json(self) -> str:
        """The whole tape as text, shaders included."""
        outline = {name: value for name, value in vars(self.outline).items() if name != "serial"}
        return json.dumps(outline | {"sizes": self.sizes, "grids": self.grids, "uniforms": self.uniforms.hex()})

    @classmethod
    def from_json(cls, text: str) -> Tape:
        """The tape that `to_json` wrote."""
        data = json.loads(text)
        outline = Outline(
            tuple(Program(name, source, tuple(slots), trusted) for name, source, slots, trusted in data["programs"]),
            tuple(Command(program, tuple(map(tuple, bound)), *rest) for program, bound, *rest in data["commands"]),
            tuple(data["roles"]),
            tuple(Lifetime(*each) for each in data["lifetimes"]),
            data["segment_bytes"],
            tuple(data.get("efforts", ())),
        )
        return cls(outline, tuple(data["sizes"]), tuple(map(tuple, data["grids"])), bytes.fromhex(data["uniforms"]))
