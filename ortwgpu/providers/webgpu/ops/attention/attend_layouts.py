"""How attention's queries and keys are shared out among threads, and which way suits which shape and adapter."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from ortwgpu.api.records import MatrixUnit
from ortwgpu.providers.webgpu.kernel.context import Target

_FILLS_HARDWARE = 16_384
"""Queries, in all heads together."""
_FEWEST_STAGED_QUERIES = 9


class QueryTile(NamedTuple):
    """A workgroup is `lanes_q` × `lanes_k` threads. Each scores `rows` queries against `keys` keys at a time."""

    lanes_q: int
    lanes_k: int
    rows: int = 1
    """With more than one, the operands are staged in workgroup memory."""
    keys: int = 4

    @property
    def template(self) -> str:
        return "attend_staged.wgsl" if self.rows > 1 else "attend.wgsl"

    @property
    def queries(self) -> int:
        return self.lanes_q * self.rows

    @property
    def threads(self) -> int:
        return self.lanes_q * self.lanes_k

    def pitch(self, *vectors: int) -> int:
        """Of staged keys and values, in vec4s. An odd one spreads neighbouring keys over the memory's banks."""
        return max(vectors) | 1

    def staged_bytes(self, depth: int, value_depth: int) -> int:
        quads, block = self.lanes_q * self.rows // 4, self.lanes_k * self.keys
        return 16 * (4 * depth * quads + block * self.pitch(depth, value_depth) + (block + self.lanes_k) * (quads + 1))


class MatrixLayout(NamedTuple):
    """On tensor cores, each of a workgroup's `subgroups` scores `rows` queries against `keys` keys at a time."""

    unit: MatrixUnit
    subgroups: int
    rows: int
    keys: int

    @property
    def template(self) -> str:
        return "attend_matrices.wgsl"

    @property
    def queries(self) -> int:
        return self.subgroups * self.rows

    @property
    def threads(self) -> int:
        return self.subgroups * self.unit.lanes

    def starts(self, depth: int, value_depth: int) -> list[int]:
        """Where keys, values, weights and scores start in workgroup memory, and where it ends, in 16 bytes."""
        lines = self.keys, self.keys, self.queries, self.queries
        lengths = depth // 2, value_depth // 2, self.keys // 8, self.keys // 4
        return [0, *itertools.accumulate(count * (length + 1) for count, length in zip(lines, lengths))]

    def chunks(self, depth: int, value_depth: int) -> int:
        """At first the same memory holds the queries."""
        return max(self.starts(depth, value_depth)[-1], self.queries * (depth // 2 + 1))


MANY_QUERIES = QueryTile(16, 8, 4, 4)
FASTEST_FIRST = [QueryTile(*each) for each in [(8, 16, 4, 2), (8, 16, 4, 1), (8, 8, 4, 2), (6, 16, 4, 1), (4, 8, 4, 1)]]
"""Deep heads and little workgroup memory need the later ones. Even the last is several times as fast as none."""


def choose_layout(target: Target, heads: int, queries: int, vectors: tuple[int, int]) -> tuple[QueryTile, str]:
    """`vectors` are the depths of a key and of a value, in vec4s."""
    if target.is_software:
        return QueryTile(8, 1), "one thread takes each query"
    if queries < _FEWEST_STAGED_QUERIES:
        layout = QueryTile(1, 64) if queries == 1 else QueryTile(8, 16)
        return layout, f"the queries are few, so {layout.lanes_k} threads share each one's keys"
    # The larger tile pays where 16 lanes divide a value's depth so unevenly that half of them would idle.
    suits_larger = queries >= 64 and heads * queries >= _FILLS_HARDWARE and 0 < vectors[1] % 16 <= 8
    for layout in [MANY_QUERIES] * suits_larger + FASTEST_FIRST:
        if layout.staged_bytes(*vectors) <= target.workgroup_bytes:
            tile = f"{layout.lanes_q * layout.rows} queries share each block of {layout.lanes_k * layout.keys} keys"
            return layout, f"{tile} in workgroup memory"
    return QueryTile(8, 16), "the heads are too deep for workgroup memory, so 16 threads share each query's keys"


def choose_matrix_layout(target: Target, queries: int, vectors: tuple[int, int]) -> tuple[MatrixLayout, str] | None:
    """For float16 heads. None without tensor cores, or if the heads do not suit them."""
    unit = target.matrix_unit
    if unit is None or queries < _FEWEST_STAGED_QUERIES or 4 * vectors[0] % unit.k or 4 * vectors[1] % unit.n:
        return None
    is_large = vectors[0] > 16 and queries >= 1024  # staging deep keys then pays for twice the queries
    for subgroups, keys in [(8, 32)] * is_large + [(4, 32), (2, 32), (2, 16)]:
        layout = MatrixLayout(unit, subgroups, unit.m, keys)
        fits = 16 * layout.chunks(*vectors) + 4 * layout.threads + 16 <= target.workgroup_bytes
        if fits and layout.threads <= 256 and keys * unit.m >= 8 * unit.lanes:  # a thread takes eight scores at least
            return layout, f"tensor cores ({unit}) score {layout.queries} queries against each block of {keys} keys"
    return None
