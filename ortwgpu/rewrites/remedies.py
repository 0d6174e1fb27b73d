"""The rule that `repair` would try for a fallback. Only a trial shows whether it helps, so no more is promised."""

from __future__ import annotations

from ortwgpu.ir.schemas import NEWEST_OPSET, has_function_body
from ortwgpu.rewrites.draft import Draft
from ortwgpu.rewrites.rule import Rule
from ortwgpu.rewrites.rules import RULES, bodies, opsets, types

_FOR_TYPES = {
    "int64": types.int64_in_int32,
    "float64": types.float64_in_float32,
    "float16": types.float16_in_float32,
    **dict.fromkeys(("bool", "int8", "uint8", "int16", "uint16"), types.small_integers_as_floats),
}


def remedy_for(operator: str, cause: str, dtype: str | None = None, opset: int = NEWEST_OPSET) -> str:
    """`operator` has its domain in front, if it has one. `dtype` is the type that was refused, and `opset` one that has
    a kernel."""
    rule = _rule_for(operator, cause, dtype, opset)
    if rule is None:
        return ""
    allow = "" if rule.kind == "exact" else f", if {rule.kind} rules are allowed"
    return f"`repair` can try {rule.name}{allow}. {rule.sentence.partition('. ')[0].rstrip('.')}."


def rules_that_fit(draft: Draft, node: str, cause: str) -> list[Rule]:
    """All that can restate one node of a model, the exact ones first. Those for any operator are the last resort."""
    fitting = (
        rule for rule in RULES if rule.is_for(draft.nodes[node]) and (cause == "opset") == (rule in opsets.MOVES)
    )
    rules = sorted((rule for rule in fitting if draft.fits(rule, node)), key=lambda rule: rule.kind != "exact")
    return [rule for rule in rules if rule.op_types] or rules[:1]


def _rule_for(operator: str, cause: str, dtype: str | None, opset: int) -> Rule | None:
    if cause == "opset":
        return next(rule for rule, target in opsets.MOVES.items() if target <= max(opset, 18))
    own = [rule for rule in RULES if operator in rule.op_types]
    if cause == "type" and _FOR_TYPES.get(dtype or "") in own:
        return _FOR_TYPES[dtype or ""]
    if cause != "no kernel":
        return None
    own = [rule for rule in own if rule.function.__module__ != types.__name__] + [
        bodies.function_body
    ] * has_function_body(operator)
    return min(own, key=lambda rule: rule.kind != "exact", default=None)
