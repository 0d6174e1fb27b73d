"""`compare_variants`: which of several files of one model to ship."""

from __future__ import annotations

import contextlib
import os
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ortwgpu.analysis.arguments import Metric, apply_metric, cast_feeds, check_metric, samples_of
from ortwgpu.analysis.distance import relative_error
from ortwgpu.analysis.profile import WARM_UP_RUNS
from ortwgpu.analysis.progress import progress
from ortwgpu.api.ep_devices import CPU, WEBGPU
from ortwgpu.api.records import Adapter
from ortwgpu.graph.loading.source import read_model
from ortwgpu.real.runtimes import open_session
from ortwgpu.sessions.base import Feeds, Session
from ortwgpu.support.displayable import Table, display
from ortwgpu.support.errors import InvalidArgument, OrtError, listing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TIMED_RUNS = 5


@dataclass(frozen=True)
class ModelVariant:
    """One of the models in the runtime. What it did not get as far as is None."""

    name: str
    bytes: int
    cpu_nodes: int | None = None
    uploads: int | None = None
    downloads: int | None = None
    milliseconds: float | None = None
    """The median of warm runs on the first feeds."""
    error: float | None = None
    """The worst output's relative L2 error for the worst feeds or, given a metric, the mean of that over the feeds."""
    fault: str = ""
    """Why it does not load or run."""


class ModelVariants(Table[ModelVariant]):
    """A row for each model. Indexing it by a model's name gives that row."""

    runtime: str
    """Its name and version."""
    adapter: Adapter | None
    has_metric: bool

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if (row := next((row for row in self if row.name == key), None)) is None:
            raise InvalidArgument(f"There is no variant {key!r}, only {listing([row.name for row in self])}.")
        return row

    def plot(self, ax: Axes | None = None) -> Axes:
        """Time against error, with each model's size."""
        return display().experiments.variants_view.variants_plot(self, ax)


def compare_variants(
    models: Mapping[str, Any],
    feeds: Feeds | Sequence[Feeds] | None = None,
    *,
    runtime: str = "onnxruntime",
    metric: Metric | None = None,
    options: Mapping[str, Any] | None = None,
    package: str | os.PathLike[str] | None = None,
) -> ModelVariants:
    """Size, placement, time and error of each model on the runtime's WebGPU provider, whose `options` these are.

    The first model, on the CPU, gives the right outputs. `metric(outputs, reference_outputs)` gives a number to be
    shown in place of the relative error. Float feeds are cast to each model's types. `package` is as for `repair`.
    """
    check_metric(metric)
    if not isinstance(models, Mapping) or not models:
        raise InvalidArgument('compare_variants takes a dict of models by name, such as {"float32": a, "int8": b}.')
    sources, samples = {str(name): read_model(model) for name, model in models.items()}, samples_of(feeds)
    with open_session(runtime, next(iter(sources.values())), None, [CPU], package) as reference:
        samples = samples or [reference.example_feeds()]
        names = [output.name for output in reference.get_outputs()]
        expected = [_run(reference, names, each) for each in samples]
    table, providers = ModelVariants([], ModelVariant), [(WEBGPU, options or {}), CPU]
    table.runtime, table.adapter, table.has_metric = reference.version, None, metric is not None
    for name, source in progress(sources.items(), "Running the variants"):
        known: dict[str, Any] = {}
        with contextlib.ExitStack() as opened:
            try:
                session = opened.enter_context(open_session(runtime, source, None, providers, package))
                table.runtime, table.adapter, summary = session.version, session.adapter, session.summary
                on_cpu = sum(row.provider == CPU for row in summary.assignments)
                known |= {"cpu_nodes": on_cpu, "uploads": summary.uploads, "downloads": summary.downloads}
                results = [_run(session, names, each) for each in samples]
                known["milliseconds"] = _milliseconds(session, samples[0])
            except OrtError as error:
                known["fault"] = error.message
            else:
                known["error"] = _error(results, expected, metric)
        table.append(ModelVariant(name, source.nbytes, **known))
    return table


def _own_feeds(session: Session, feeds: Feeds) -> Feeds:
    """One variant may have an input more than another."""
    names = {each.name for each in session.get_inputs()}
    return cast_feeds(session, {name: feed for name, feed in feeds.items() if name in names})


def _run(session: Session, outputs: Sequence[str], feeds: Feeds) -> list[Any]:
    return session.run(outputs, _own_feeds(session, feeds))


def _milliseconds(session: Session, feeds: Feeds) -> float:
    feeds = _own_feeds(session, feeds)
    times = [session.wall_time_us(feeds) for _ in range(WARM_UP_RUNS + _TIMED_RUNS)]
    return statistics.median(times[WARM_UP_RUNS:]) / 1e3


def _error(results: Sequence[list[Any]], expected: Sequence[list[Any]], metric: Metric | None) -> float:
    if metric is None:
        return max(map(relative_error, results, expected))
    return statistics.fmean(apply_metric(metric, *pair) for pair in zip(results, expected))
