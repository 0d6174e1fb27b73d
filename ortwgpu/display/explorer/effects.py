"""What one change of settings did, in a line: "copies 3 → 5, 1 fusion lost"."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ortwgpu.api.records import CaptureStatus
from ortwgpu.display.webgpu_views import split_k_line
from ortwgpu.display.wording import counted, provider_label
from ortwgpu.providers.base import CPU
from ortwgpu.sessions.base import Session
from ortwgpu.support.errors import listing


def effects(before: Session, after: Session) -> str:
    """Empty if the same nodes run in the same places."""
    old_places, new_places = _places(before), _places(after)
    moves = Counter(provider for node, provider in new_places.items() if old_places.get(node, provider) != provider)
    phrases = [f"{counted(count, 'node')} moved to {provider_label(provider)}" for provider, count in moves.items()]

    old_model, new_model = (Counter(node.op_type for node in each.stages["loaded"].nodes) for each in (before, after))
    phrases += ["the model has other nodes"] * (old_model != new_model)
    phrases = [*_changes(_setting(before), _setting(after)), *phrases, *_changes(_figures(before), _figures(after))]

    had, has = _fusions(before), _fusions(after)
    changes = {"lost": had - has, "gained": has - had}
    phrases += [f"{counted(len(fusions), 'fusion')} {verb}" for verb, fusions in changes.items() if fusions]
    return ", ".join(phrases)


def unmoved(session: Session, forced: Sequence[str]) -> str:
    """Why nodes that were forced to the CPU are not there, if any is not."""
    places = _places(session)
    left = [name for name in forced if places.get(name, CPU) != CPU]
    if not left:
        return ""
    fate, runtime = session.why(left[0]), session.runtime_title
    if fate.runs_as == fate.node:
        return f"{runtime} leaves {listing(left, 3)} on WebGPU. It does not heed forceCpuNodeNames there."
    return (
        f"{runtime} leaves {listing(left, 3)} on WebGPU. Its optimizers turn {fate.node!r} into {fate.runs_as!r} "
        'before it reads forceCpuNodeNames, so that name matches nothing. The Optimization "disable all" lets it move.'
    )


def _changes(old: dict[str, object], new: dict[str, object]) -> list[str]:
    return [f"{name} {old[name]} → {new[name]}" for name in new if name in old and old[name] != new[name]]


def _setting(session: Session) -> dict[str, object]:
    return {"runtime": session.runtime_title, **({"adapter": session.adapter.name} if session.adapter else {})}


def _places(session: Session) -> dict[str, str]:
    """Where each of the model's own nodes runs, alone or as part of another."""
    return {source: row.provider for row in session.assignments for source in row.sources}


def _fusions(session: Session) -> set[frozenset[str]]:
    """Each as the model's nodes that it joins. A count alone would miss a fusion that a smaller one replaces."""
    return {frozenset(row.sources) for row in session.assignments if row.cause == "fused"}


def _figures(session: Session) -> dict[str, object]:
    summary = session.summary
    capture = summary.capture
    figures: dict[str, object] = {
        "downloads": summary.downloads,
        "uploads": summary.uploads,
        "running nodes": len(session.assignments),
        "transposes": sum(row.op_type == "Transpose" for row in session.assignments),
        "capture": _capture_state(capture),
    }
    if capture.enabled and capture.latest:
        figures["tapes in a run"] = len(capture.latest)
    if choices := session.kernel_choices:
        figures["dispatches"] = len(choices)
        if split_k := split_k_line(choices):
            figures["Split-K"] = split_k
    return figures


def _capture_state(capture: CaptureStatus) -> str:
    if capture.provider is None or not capture.enabled:
        return "off"
    return "blocked" if capture.blockers and not capture.splits else "on"
