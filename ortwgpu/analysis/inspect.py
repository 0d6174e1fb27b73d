"""Every intermediate value of one run, by the name that it has in the model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ortwgpu.analysis.arguments import feeds_for
from ortwgpu.analysis.distance import is_numeric
from ortwgpu.analysis.observe import Observation, observe
from ortwgpu.analysis.progress import progress
from ortwgpu.displayable import Table, display
from ortwgpu.errors import InvalidArgument, did_you_mean
from ortwgpu.ir.nodes import all_graphs, constant_of
from ortwgpu.options import DISABLE_CPU_FALLBACK, GraphOptimizationLevel
from ortwgpu.providers import CPU
from ortwgpu.providers.placement import placement_of
from ortwgpu.records import NodeView
from ortwgpu.session import Feeds, InferenceSession

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FLOAT16_MAX = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class ValueRange:
    value: str
    node: str | None
    """The model's own node that writes it; None for an input."""
    op_type: str | None
    provider: str | None
    recomputed: bool
    """Fusion or simplification removed it, so the CPU worked it out from the nearest values that the session made."""
    dtype: str | None
    shape: tuple[int, ...] | None
    minimum: float | None = None
    """Of the finite elements; None if there are none."""
    maximum: float | None = None
    nans: int = 0
    infinities: int = 0
    overflows_float16: bool = False
    """A float16 value holds an infinity, or a wider one holds a number that float16 could not."""

    @property
    def is_flagged(self) -> bool:
        return bool(self.nans or self.infinities or self.overflows_float16)


class Inspection(Table[ValueRange]):
    """A table of ranges, in the model's order. Indexing it by a value's name gives that value as numpy."""

    def __init__(self, rows: Iterable[ValueRange], arrays: Mapping[str, Any], outputs_of: Mapping[str, str]) -> None:
        super().__init__(rows, ValueRange)
        self.arrays = arrays
        """All values by name, constants included."""
        self._outputs_of = outputs_of

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        self._check(key)
        content = self.arrays[key]
        # A copy, as it may be a view of a feed or of the session's weights.
        return np.array(content, order="C") if isinstance(content, np.ndarray) else content

    def __contains__(self, key: object) -> bool:
        return key in self.arrays if isinstance(key, str) else super().__contains__(key)

    def row(self, name: str) -> ValueRange:
        rows = {row.value: row for row in self}
        self._check(name)
        return rows.get(name) or _describe(name, self.arrays[name], None, None, recomputed=False)

    @property
    def flagged(self) -> Table[ValueRange]:
        """The values with a NaN, an infinity or a float16 overflow."""
        return Table((row for row in self if row.is_flagged), ValueRange)

    def plot(self, ax: Axes | None = None) -> Axes:
        """The largest magnitude in each float value, against float16's limit."""
        return display().experiments.inspect_view.magnitude_plot(self, ax)

    def _check(self, name: str) -> None:
        if name in self.arrays:
            return
        if self._outputs_of.get(name) in self.arrays:
            raise InvalidArgument(f"{name!r} is a node, not a value. Its output is {self._outputs_of[name]!r}.")
        raise InvalidArgument(f"This run has no value {name!r}. {did_you_mean(name, self.arrays)}")


def inspect(session: InferenceSession, feeds: Feeds | None = None) -> Inspection:
    """Run once and keep every value. One inside a loop is from the last turn; a branch not taken has none."""
    feeds = feeds_for(session, feeds)
    loaded = session.stages["loaded"]
    real = observe(session, feeds)
    arrays = _constants(session) | {name: real.as_read[name] for name in loaded.inputs}
    writers = {name: node for node in loaded.nodes for name in node.outputs if name}
    produced = real.produced
    if not writers.keys() <= produced.keys() | arrays.keys():
        plain = _recompute(real, feeds)
        arrays, produced = _constants(plain.session) | arrays, plain.produced | produced
    arrays |= {name: each.content for name, each in produced.items()}

    rows = [_describe(name, arrays[name], None, None, recomputed=False) for name in loaded.inputs]
    for name in progress([name for name in writers if name in produced], "Measuring ranges"):
        provider = placement_of(produced[name].node).provider
        rows.append(_describe(name, arrays[name], writers[name], provider, recomputed=name not in real.produced))
    own_arrays = {name: content for name, content in arrays.items() if name in loaded.values}
    return Inspection(rows, own_arrays, {node.name: node.outputs[0] for node in loaded.nodes})


def _constants(session: InferenceSession) -> dict[str, Any]:
    initializers = (each for graph in all_graphs(session.running_model.graph) for each in graph.initializers.items())
    return {name: array for name, value in initializers if (array := constant_of(value)) is not None}


def _recompute(real: Observation, feeds: Feeds) -> Observation:
    """Run the model as it was written, and let it carry on from each value that the real session made."""
    session = real.session
    plain = session.variant(
        sorted(session.providers, key=lambda provider: provider.name != CPU),  # the others take what the CPU lacks
        graph_optimization_level=GraphOptimizationLevel.ORT_DISABLE_ALL,
        config_entries=session.get_session_options().config_entries | {DISABLE_CPU_FALLBACK: "0"},
    )
    model_names = session.stages["loaded"].values
    made = {each.name: each.content for each in real.in_main_graph() if each.name in model_names}
    return observe(plain, feeds, lambda produced: made.get(produced.name))


def _describe(name: str, content: Any, node: NodeView | None, provider: str | None, *, recomputed: bool) -> ValueRange:
    identity = name, node.name if node else None, node.op_type if node else None, provider, recomputed
    if not isinstance(content, np.ndarray):
        return ValueRange(*identity, None, None)
    if not is_numeric(content):
        return ValueRange(*identity, content.dtype.name, content.shape)
    numbers = content.astype(np.float64)
    finite = numbers[np.isfinite(numbers)]
    minimum, maximum = (float(finite.min()), float(finite.max())) if finite.size else (None, None)
    nans, infinities = int(np.isnan(numbers).sum()), int(np.isinf(numbers).sum())
    if content.dtype == np.float16:
        overflows = infinities > 0
    else:
        overflows = "float" in content.dtype.name and max(-(minimum or 0), maximum or 0) > FLOAT16_MAX
    return ValueRange(*identity, content.dtype.name, content.shape, minimum, maximum, nans, infinities, overflows)
