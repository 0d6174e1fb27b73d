"""What the page is told about repairs: the rules that it can offer for a node, and what those that were chosen did."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

from ortwgpu.display.as_html import as_html
from ortwgpu.display.experiments.repair_view import KIND_COLOURS, verdict
from ortwgpu.display.explorer.contents import Contents
from ortwgpu.display.explorer.scene import Data
from ortwgpu.display.explorer.settings import Settings
from ortwgpu.display.views import view
from ortwgpu.repairs.report import RepairedModel
from ortwgpu.rewrites.rule import KINDS, Rule
from ortwgpu.rewrites.rules import RULES


def offers(contents: Contents, causes: Mapping[str, str], settings: Settings) -> list[Data]:
    """For nodes with these causes of trouble. A repair has tried every exact rule, and those that it was allowed."""
    tried = {*settings.repairs, "exact"} if settings.repairs else set()
    rules = (rule for node, cause in causes.items() for rule in contents.rules_for(node, cause))
    return _as_data(rule for rule in rules if tried.isdisjoint(("all", rule.name, rule.kind)))


def outcome(repaired: RepairedModel) -> Data:
    helping = {step.rule for step in repaired.skipped}
    return {
        "verdict": as_html([verdict(repaired)]),
        "report": as_html(view(repaired)),
        "offers": _as_data(rule for rule in RULES if rule.name in helping),
        "file_name": f"{Path(repaired.original.path or 'model').stem}_repaired.onnx",
    }


def _as_data(rules: Iterable[Rule]) -> list[Data]:
    return [
        {
            "rule": rule.name,
            "label": rule.kind,
            "colour": KIND_COLOURS[rule.kind],
            "sentence": rule.sentence,
            "meaning": f"The result is {KINDS[rule.kind]}.",
        }
        for rule in dict.fromkeys(rules)
    ]
