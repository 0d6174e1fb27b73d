"""`ortwgpu explain`, and `ortwgpu check`, which compares that with an earlier one."""

from __future__ import annotations

import argparse
import dataclasses
import json
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from ortwgpu.api.ep_devices import CPU, WEBGPU
from ortwgpu.api.options import SessionOptions
from ortwgpu.api.records import NO_FALLBACK
from ortwgpu.cli.arguments import CHECK_FAILED, SUCCESS, dimensions, samples, webgpu_options
from ortwgpu.experiments.as_json import summary_as_data
from ortwgpu.experiments.trial_run import FAILED, NOT_RUN, TrialRun, trial_run
from ortwgpu.graph.loading.source import read_model
from ortwgpu.providers.webgpu.options import BROWSER_LIMITS
from ortwgpu.real.log import read_ort_log
from ortwgpu.real.runtimes import RUNTIMES, open_session
from ortwgpu.sessions.base import Session
from ortwgpu.support.errors import InvalidArgument, NoSuchFile, OrtError, listing
from ortwgpu.support.files import user_path

Report = dict[str, Any]
_LOG_SUFFIXES = (".log", ".txt")


def explain(arguments: argparse.Namespace) -> int:
    if arguments.html and not arguments.html.lower().endswith(".html"):
        raise InvalidArgument(f"--html needs a file name that ends in .html, not {arguments.html!r}.")
    if arguments.model.lower().endswith(_LOG_SUFFIXES):
        return _explain_log(arguments)
    settings = _settings(arguments, {})
    with _session(arguments.model, settings) as session:
        run = TrialRun(NOT_RUN, "It was not run.") if arguments.no_run else _tried(session, arguments)
        if arguments.json:
            print(json.dumps(_report(session, settings, run), indent=2))
        else:
            print(f"FAILED: {run.message}\n\n{session!r}" if run.status == FAILED else f"{session!r}\n{run.message}")
        if arguments.html:
            from ortwgpu.display.explorer.page import save_explorer

            print(f"Wrote {save_explorer(session, arguments.html)}", file=sys.stderr if arguments.json else sys.stdout)
    return CHECK_FAILED if run.status == FAILED else SUCCESS


def _explain_log(arguments: argparse.Namespace) -> int:
    log = read_ort_log(arguments.model, arguments.optimized_model, arguments.encoding)
    if arguments.json:
        tables: dict[str, Any] = {"assignments": log.assignments, "copies": log.copies, "costs": log.costs()}
        rows = {name: list(map(dataclasses.asdict, table)) for name, table in tables.items()}
        print(json.dumps({"log": log.source, "node_counts": log.node_counts, **rows, "notes": log.notes}, indent=2))
    else:
        print(repr(log))
    if arguments.html:
        print(f"Wrote {log.save(arguments.html)}", file=sys.stderr if arguments.json else sys.stdout)
    return SUCCESS


def check(arguments: argparse.Namespace) -> int:
    baseline = _read_baseline(arguments.baseline)
    settings = _settings(arguments, baseline.get("settings", {"runtime": baseline["runtime"].split()[0]}))
    try:
        session = _session(arguments.model, settings)
    except OrtError as error:
        if not error.nodes:
            raise
        news, remark = [f"failure: {error.message}"], ""
    else:
        with session:
            run = _tried(session, arguments)
            news = list(_news(_report(session, settings, run), baseline))
        remark = f" {run.message}" * (run.status == NOT_RUN)
    for line in news:
        print(f"New {line}")
    print(f"FAILED: {len(news)} new." if news else f"OK: no new copy, fallback or failure.{remark}")
    return CHECK_FAILED if news else SUCCESS


def _settings(arguments: argparse.Namespace, earlier: Mapping[str, Any]) -> Report:
    """What makes the session. `check` takes from its baseline what it is not told."""
    named = getattr(arguments, "providers", None)
    return {
        "runtime": arguments.runtime or earlier["runtime"],
        "providers": " ".join(named).replace(",", " ").split() if named else earlier.get("providers"),
        "limits": getattr(arguments, "limits", None) or earlier.get("limits"),
        "dimensions": earlier.get("dimensions", {}) | dimensions(arguments.dim),
        "options": earlier.get("options", {}) | webgpu_options(arguments.option),
    }


def _session(model: str, settings: Report) -> Session:
    source, webgpu, providers = read_model(model), settings["options"], settings["providers"]
    options = SessionOptions(dimensions_by_name=source.checked_dimensions(settings["dimensions"]))
    if settings["limits"] == "browser":
        binding = "maxStorageBufferBindingSize"  # the only limit that ONNX Runtime lets one lower
        limits = {"limits": "browser"} if settings["runtime"] == "ortwgpu" else {binding: BROWSER_LIMITS[binding]}
        webgpu = limits | webgpu
    if webgpu:
        if WEBGPU not in (providers := providers or [WEBGPU, CPU]):
            raise InvalidArgument(f"--limits and --option are about {WEBGPU}, which --providers leaves out.")
        providers = [(name, webgpu if name == WEBGPU else {}) for name in providers]
    return open_session(settings["runtime"], source, options, providers)


def _tried(session: Session, arguments: argparse.Namespace) -> TrialRun:
    runs = [trial_run(session, feeds) for feeds in samples(arguments.feeds) or [None]]  # type: ignore[list-item]
    return next((run for run in runs if run.status == FAILED), runs[0])


def _report(session: Session, settings: Report, run: TrialRun) -> Report:
    return summary_as_data(session.summary) | {"settings": settings, "run": dataclasses.asdict(run)}


def _read_baseline(path: str) -> Report:
    try:
        baseline = json.loads(user_path(path).read_bytes())
        _fallbacks(baseline), _copies(baseline)
        if baseline.get("settings", {}).get("runtime", baseline["runtime"].split()[0]) in RUNTIMES:
            return baseline
        why = "it names no runtime that is known"
    except OSError as error:
        raise NoSuchFile(f"Cannot read the baseline {path!r}: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        why = f"{type(error).__name__}: {error}"
    raise InvalidArgument(f"{path!r} is not what `ortwgpu explain MODEL --json` prints: {why}.")


def _fallbacks(report: Report) -> dict[str, Report]:
    rows = (row for row in report["assignments"] if row["cause"] not in NO_FALLBACK)
    return {node: row for row in rows for node in row["sources"] or [row["node"]]}


def _copies(report: Report) -> Counter[tuple[str, tuple[str, ...]]]:
    """By their kind and the model's nodes that cause them, since a runtime numbers its copy nodes anew each time."""
    sources = {row["node"]: row["sources"] for row in report["assignments"]}
    return Counter(
        (copy["op_type"], tuple(sorted(own for node in copy["caused_by"] for own in sources.get(node) or [node])))
        for copy in report["copies"]
    )


def _news(now: Report, baseline: Report) -> Iterator[str]:
    run, earlier = now["run"], baseline.get("run", {})
    if run["status"] == FAILED and (earlier.get("status"), tuple(earlier.get("nodes", ()))) != (FAILED, run["nodes"]):
        yield f"failure: {run['message']}"
    known = _fallbacks(baseline)
    for node, row in _fallbacks(now).items():
        if node not in known:
            yield f"fallback: {node!r} ({row['op_type']}): {row['reason']}"
    for (op_type, causes), count in (_copies(now) - _copies(baseline)).items():
        kind = "download" if op_type == "MemcpyToHost" else "upload"
        yield f"{kind}{f' ({count} times)' * (count > 1)}: because of {listing(causes, 5) or 'no node'}"
