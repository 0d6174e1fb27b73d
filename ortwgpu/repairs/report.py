"""`repair` and its result."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx

from ortwgpu.analysis.arguments import check_tolerance, samples_of
from ortwgpu.analysis.costs import FallbackCost
from ortwgpu.api.options import SessionOptions
from ortwgpu.api.records import Adapter
from ortwgpu.graph.loading.signature import Signature
from ortwgpu.graph.loading.source import ModelSource, read_model
from ortwgpu.graph.saving.model_file import save_model
from ortwgpu.graph.snapshot import snapshot
from ortwgpu.repairs.placement import Target
from ortwgpu.repairs.proof import Prover
from ortwgpu.repairs.search import Outcome, Search
from ortwgpu.rewrites.draft import Draft, Edit
from ortwgpu.rewrites.rule import KINDS, Rule
from ortwgpu.rewrites.rules import RULES
from ortwgpu.sessions.base import Feeds
from ortwgpu.sessions.feeds import seeded_feeds
from ortwgpu.support.displayable import Displayable, Table
from ortwgpu.support.errors import InvalidArgument, did_you_mean
from ortwgpu.support.files import user_path

_SLOWER, _SLOWER_MS = 1.25, 2.0
"""A repair that takes longer than the original by this factor and by this time is not kept."""


@dataclass(frozen=True)
class Figures:
    """One form of the model in the runtime."""

    cpu_nodes: int | None
    """Harmless shape arithmetic included. The counts are None if it does not load."""
    uploads: int | None
    downloads: int | None
    milliseconds: float | None
    """Of a warm run on the first feeds. None if it does not run."""
    error: float | None
    """Against the original on a CPU: the relative L2 error of the worst output. None if nothing could be compared."""
    fault: str = ""
    """Why it does not load, fails or is wrong, if it does or is."""


@dataclass(frozen=True)
class Step:
    """All the uses of one rule."""

    rule: str
    kind: str
    nodes: tuple[str, ...]
    """The model's own nodes that it changes."""
    reason: str
    argument: str = ""
    """For one that was only offered: the argument of `repair` that applies it."""


@dataclass(frozen=True, repr=False, eq=False)
class RepairedModel(Displayable):
    """A standard ONNX model, with what was changed in it and what the runtime made of that."""

    source: ModelSource
    before: Figures
    after: Figures
    steps: Table[Step]
    skipped: Table[Step]
    """What was seen to help, but was not allowed."""
    offered: Figures | None
    """The model with those rules too."""
    remaining: Table[FallbackCost]
    """What `costs()` says of the result."""
    tolerance: float
    unchecked: tuple[str, ...]
    """A sentence for each thing that no run has checked."""
    feeds_are_made_up: bool
    runtime: str
    """Its name and version."""
    adapter: Adapter | None
    original: ModelSource

    @functools.cached_property
    def model(self) -> onnx.ModelProto:
        """With all its weights in memory."""
        return self.source.as_proto()

    @property
    def error(self) -> float | None:
        """Of the result in the runtime, against the original on a CPU: for the worst output and the worst feeds."""
        return self.after.error

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the model, or this view as `.html`. Weights that were in a file of their own get one again."""
        target, original = user_path(path), self.original.path
        if target.suffix.lower() == ".html":
            return super().save(path)
        check_is_another_file(target, original)
        weight_bytes = sum(array.nbytes for array in self.original.weights.values())
        was_apart = original is not None and original.is_file() and original.stat().st_size < weight_bytes / 2
        return save_model(self.source.skeleton, target, weights=self.source.weights, external_data=was_apart)


def check_is_another_file(target: Path, original: Path | None) -> None:
    if original is not None and target.exists() and original.exists() and target.samefile(original):
        raise InvalidArgument(f"{os.fspath(target)!r} is the original model. Save the repaired one under another name.")


def repair(
    model: Any,
    feeds: Feeds | Sequence[Feeds] | None = None,
    *,
    runtime: str = "onnxruntime",
    allow: str | Rule | Sequence[str | Rule] = (),
    dims: Mapping[str, int] | None = None,
    tolerance: float | None = None,
    options: Mapping[str, Any] | None = None,
    package: str | os.PathLike[str] | None = None,
) -> RepairedModel:
    """Rewrite the nodes that a runtime's WebGPU provider leaves to the CPU, fails on or gets wrong, and prove it there.

    `feeds` are one set of inputs or a list of them. Exact rules always apply; `allow` is "all", or lists more kinds,
    rules' names, and rules of your own. `dims` fixes free dimensions, and `options` are the WebGPU provider's. The
    result's error may not pass `tolerance`: by default 1e-3, 1e-2 in float16, and 0.3 where activations are quantized.
    `package` is the folder of onnxruntime-web, if it is not in the nearest `node_modules`.
    """
    check_tolerance(0 if tolerance in (None, math.inf) else tolerance)
    allowed, samples, original = _allowed(allow), samples_of(feeds), read_model(model)
    fixed = SessionOptions(dimensions_by_name=original.checked_dimensions(dims or {}))
    with contextlib.closing(Target(runtime, options or {}, package)) as target:
        base = Draft(original, fixed)
        are_made_up, samples = samples is None, samples or [_made_up_feeds(base)]
        prover = Prover(target, base, samples, tolerance, are_made_up=are_made_up)
        search = given = Search(target, prover, base)
        if dims:
            free = Draft(original)
            given = Search(target, Prover(target, free, samples, tolerance, are_made_up=are_made_up), free)
        before = _figures(given.original, prover)
        best = search.best(allowed)
        after = _figures(best, prover) if best.draft.edits or dims else before
        if target.adapter and not target.adapter.is_software:
            best, after = _no_slower(search, prover, best, before, after)
        offers, offered = _offers(search, prover, best, allowed)
        offers += _option_that_helps(target, search, best, samples, tolerance)
    steps = [*_fixing(dims), *_steps(best.draft.edits, search, base)]
    return RepairedModel(
        source=best.draft.export() if steps else original,
        before=before,
        after=after,
        steps=Table(steps, Step, why_empty="Nothing was changed."),
        skipped=Table(offers, Step, why_empty="No other rule was seen to help."),
        offered=offered,
        remaining=Table((_with_remedy(row, offers) for row in best.placement.costs), FallbackCost),
        tolerance=best.proof.tolerance if best.proof else tolerance or 0.0,
        unchecked=tuple(best.proof.unchecked if best.proof else ()),
        feeds_are_made_up=are_made_up,
        runtime=target.version,
        adapter=target.adapter,
        original=original,
    )


def _allowed(allow: Any) -> list[Rule]:
    wishes = [allow] if isinstance(allow, str | Rule) else list(allow) if isinstance(allow, Iterable) else [allow]
    known = ["all", *KINDS, *(rule.name for rule in RULES)]
    for wish in wishes:
        if not isinstance(wish, Rule) and wish not in known:
            raise InvalidArgument(
                f"`allow` takes 'all', kinds and rules, and there is no {wish!r}. {did_you_mean(str(wish), known)}"
            )
    own = [wish for wish in wishes if isinstance(wish, Rule)]
    return own + [rule for rule in RULES if rule.kind == "exact" or {"all", rule.kind, rule.name} & set(wishes)]


def _made_up_feeds(draft: Draft) -> Feeds:
    """None at all for inputs that cannot be made up, such as text. The report then says that nothing was run."""
    graph = draft.model.graph
    try:
        return seeded_feeds(list(Signature.of(graph).inputs.values()), graph=snapshot(graph, "loaded", ""))
    except InvalidArgument:
        return {}


def _figures(outcome: Outcome, prover: Prover) -> Figures:
    placement, proof = outcome.placement, outcome.proof
    if proof is None:
        return Figures(None, None, None, None, None, placement.refusal.message if placement.refusal else "")
    fault = proof.failure.message if proof.failure else ""
    if proof.is_off and proof.troubles:
        fault = f"Its results are wrong, first at {next(iter(proof.troubles))!r}."
    elif proof.is_off:
        fault = "Its error passes the tolerance, but no node was found to be wrong. The model may amplify rounding."
    ran = not proof.failure and (proof.error is not None or not proof.unchecked)
    time = prover.milliseconds(outcome.draft) if ran else None
    return Figures(placement.cpu_nodes, placement.uploads, placement.downloads, time, proof.error, fault)


def _no_slower(
    search: Search, prover: Prover, best: Outcome, before: Figures, after: Figures
) -> tuple[Outcome, Figures]:
    """On a GPU, a rule is left out if it makes a model that worked slower. A software adapter's times say nothing."""

    def is_slower(figures: Figures) -> bool:
        now, then = figures.milliseconds or 0.0, before.milliseconds
        return then is not None and not before.fault and now > max(then * _SLOWER, then + _SLOWER_MS)

    if not is_slower(after):
        return best, after
    for rule in dict.fromkeys(edit.rule for edit in best.draft.edits):
        other = search.without(best, rule)
        if (
            search.score(other) < search.score(search.original)
            and not (figures := _figures(other, prover)).fault
            and not is_slower(figures)
        ):
            return other, figures
    return search.original, _figures(search.original, prover)


def _offers(
    search: Search, prover: Prover, best: Outcome, allowed: Sequence[Rule]
) -> tuple[list[Step], Figures | None]:
    """The rules that were not allowed, if a search with them ends better."""
    others = [rule for rule in RULES if rule not in allowed]
    nodes = [*search.original.draft.nodes.values(), *best.draft.nodes.values()]
    if not any(rule.is_for(node) for rule in others for node in nodes if node.name in search.why):
        return [], None
    wider = search.best([rule for rule in allowed if rule not in RULES] + list(RULES))
    edits = [edit for edit in wider.draft.edits if edit.rule in others]
    size, size_before = (len(each.draft.nodes) for each in (wider, best))
    if not edits or (search.score(wider), size) >= (search.score(best), size_before):
        return [], None
    kinds = sorted({edit.rule.kind for edit in wider.draft.edits} - {"exact"})
    argument = f"allow={kinds[0] if len(kinds) == 1 else kinds!r}"
    return [replace(step, argument=argument) for step in _steps(edits, search, search.original.draft)], _figures(
        wider, prover
    )


def _option_that_helps(
    target: Target, search: Search, best: Outcome, samples: Sequence[Feeds], tolerance: float | None
) -> list[Step]:
    """`enableInt64` moves int64 nodes to the device. That removes copies from some models, and multiplies others'."""
    nodes = [node for cost in best.placement.costs if "int64" in cost.reason for node in cost.nodes]
    if not nodes or "enableInt64" in target.options or not best.placement.uploads + best.placement.downloads:
        return []
    with contextlib.closing(target.with_options(enableInt64="1")) as other:
        placed, now = other.place(best.draft), best.placement
        if (
            placed.refusal
            or placed.downloads > now.downloads
            or placed.uploads + placed.downloads >= now.uploads + now.downloads
        ):
            return []
        proof = Prover(other, best.draft, samples, tolerance, are_made_up=True).prove(best.draft)
    if proof.error is None or proof.is_off or proof.failure:
        return []
    reason = (
        f"With this option of the provider, downloads went from {now.downloads} to {placed.downloads} and uploads from "
        f"{now.uploads} to {placed.uploads}. It computes with 32 of the 64 bits, and your program must set it too."
    )
    return [Step("enableInt64", "assumes", tuple(nodes), reason, 'options={"enableInt64": "1"}')]


def _with_remedy(row: FallbackCost, offers: Sequence[Step]) -> FallbackCost:
    """The rules have been tried by now."""
    helping = [step for step in offers if not set(step.nodes).isdisjoint(row.nodes)]
    return replace(row, remedy=f"{helping[0].rule}, which is offered" if helping else "")


def _fixing(dims: Mapping[str, int] | None) -> Iterator[Step]:
    if dims:
        sizes = ", ".join(f"{name} = {size}" for name, size in dims.items())
        yield Step(
            "fix_dimensions", "interface", (), f"You fixed {sizes}, so the runtime can fold what follows from them."
        )


def _steps(edits: Sequence[Edit], search: Search, base: Draft) -> Iterator[Step]:
    by_rule: dict[Rule, list[Edit]] = defaultdict(list)
    for edit in edits:
        by_rule[edit.rule].append(edit)
    for rule, own in by_rule.items():
        nodes = dict.fromkeys(name for edit in own for name in (edit.node, *edit.touched) if name in base.nodes)
        why = next((search.why[edit.node].reason for edit in own if edit.node in search.why), "")
        trouble = f" Before, {why.rstrip('.')}." if why else ""
        yield Step(rule.name, rule.kind, tuple(nodes), rule.sentence + trouble)
