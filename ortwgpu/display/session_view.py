"""A session's first view: the answer on one screen, and the details folded below. Making it runs nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from ortwgpu.api.records import KernelChoice, Stage, Summary
from ortwgpu.display import palette
from ortwgpu.display.blocks import (
    Badge,
    Block,
    Columns,
    Details,
    Facts,
    Inline,
    LineBreak,
    Muted,
    Name,
    Note,
    Span,
    Strong,
    Title,
    joined,
    provider_badge,
)
from ortwgpu.display.picture import overview
from ortwgpu.display.placement_views import copy_summary, fallback_costs, traffic
from ortwgpu.display.stage_views import stage_table
from ortwgpu.display.views import view
from ortwgpu.display.webgpu_views import (
    adapter_line,
    capture_details,
    capture_line,
    kernel_table,
    memory_line,
    split_k_line,
)
from ortwgpu.display.wording import copy_counts, counted, directions, tally
from ortwgpu.providers.webgpu.kernel.context import DAWN_WOULD_HELP
from ortwgpu.real.log import kernels
from ortwgpu.sessions.inference import InferenceSession


@view.register
def _session(session: InferenceSession) -> list[Block]:
    summary, choices = session.summary, session.kernel_choices
    return [
        Title(summary.model_name, Muted("InferenceSession")),
        Columns(headlines(summary, choices), overview(summary.stages[-1])),
        *folded_details(summary, choices),
    ]


def headlines(summary: Summary, choices: Sequence[KernelChoice]) -> list[Block]:
    placed = Counter(row.provider for row in summary.assignments)
    facts: dict[str, Inline] = {
        **({"Runtime": summary.other_runtime} if summary.other_runtime else {}),
        "Adapter": adapter_line(summary.adapter) if summary.adapter else "none: WebGPU is not in use",
        "Providers": provider_counts({provider: placed[provider] for provider in summary.providers}, ", then "),
        "Nodes": _node_counts(summary),
        "Copies": copy_summary(summary.copies),
        **_border_copies(summary.stages[-1]),
        "Deterministic": "yes" if summary.deterministic else "not required",
        "Capture": capture_line(summary.capture),
    }
    if summary.memory and summary.memory.peak_bytes:
        facts["Device memory"] = memory_line(summary.memory)
    if any(choice.split_k for choice in choices):
        facts["Split-K"] = split_k_line(choices)
    if on_tensor_cores := sum(choice.on_tensor_cores for choice in choices):
        facts["Tensor cores"] = f"{on_tensor_cores} of {counted(len(choices), 'dispatch', 'dispatches')}"
    elif any(DAWN_WOULD_HELP in choice.reason for choice in choices):
        facts["Tensor cores"] = ["not used", Muted(f". {DAWN_WOULD_HELP}")]
    return [
        Facts(facts),
        *fallback_costs(summary.assignments, summary.copies),
        *_what_onnx_runtime_lacks(summary),
        *(Note(note, palette.GREY) for note in summary.notes),
    ]


def _border_copies(stage: Stage) -> dict[str, Inline]:
    copies = {(node.parent, node.branch, *copy) for node in stage.nodes for copy in node.border_copies}
    counts = Badge(directions(op_type for *_, op_type in copies), palette.COPY)
    return {"Without a node": [counts, " as values enter or leave an If or Loop"]} if copies else {}


def _what_onnx_runtime_lacks(summary: Summary) -> list[Block]:
    if not (lacking := kernels.gaps(summary)):
        return []
    kinds = tally(lack.what for lack, nodes in lacking.items() for _ in nodes)
    headline = f"ONNX Runtime's WebGPU provider has no kernel for {counted(sum(map(len, lacking.values())), 'node')}"
    advice = f"It runs them on the CPU ({kernels.table()['version']}). To see its copies: "
    return [Note([Strong(headline), f": {kinds}.", LineBreak(), Muted(advice), Name("OnnxRuntimeSession(model)")])]


def provider_counts(counts: Mapping[str, int], separator: str) -> list[Span]:
    parts: list[Inline] = [[provider_badge(name), f" {counted(count, 'node')}"] for name, count in counts.items()]
    return joined(parts, separator)


def _node_counts(summary: Summary) -> Inline:
    causes = Counter(row.cause for row in summary.assignments)
    remarks = [
        f"{causes[cause]} {words}"
        for cause, words in (("fused", "fused"), ("shape arithmetic", "for shape arithmetic"))
        if causes[cause]
    ]
    counts = f"{len(summary.stages[0].nodes):,} in the model → {len(summary.assignments):,} running"
    return [counts, Muted(f" ({', '.join(remarks)})")] if remarks else counts


def section(title: str, remark: str, blocks: Sequence[Block], in_text: bool = True) -> Details:
    return Details([Strong(title), Muted(f" · {remark}")], blocks, in_text=in_text)


def folded_details(summary: Summary, choices: Sequence[KernelChoice]) -> list[Block]:
    copies, transfers = summary.copies, summary.transfers
    ways = Counter(row.direction for row in transfers)
    sections: list[Block] = [
        section("Assignments", counted(len(summary.assignments), "node"), view(summary.assignments)),
        section("Copy nodes", copy_counts(copies) + traffic(copies), view(copies), in_text=bool(copies)),
        section(
            "Input and output transfers",
            (", ".join(counted(count, way) for way, count in sorted(ways.items())) or "none") + traffic(transfers),
            view(transfers),
            bool(transfers),
        ),
    ]
    if choices:
        remark = counted(len(choices), "dispatch", "dispatches")
        sections.append(section("Kernel choices", remark, kernel_table(choices), in_text=False))
    if details := capture_details(capture := summary.capture):
        tapes = f"{counted(len(capture.latest), 'tape')}, " if capture.latest else ""
        remark = tapes + counted(len(capture.blockers), "blocker")
        sections.append(section("Capture", remark, details, in_text=bool(capture.blockers)))
    steps = " → ".join(stage.name for stage in summary.stages)
    sections.append(section("Stages", steps, [stage_table(summary.stages)], in_text=False))
    capabilities = {name: ", ".join(kinds) or "none" for name, kinds in summary.capabilities.items()}
    device = [Facts(capabilities), *(view(summary.adapter)[1:] if summary.adapter else [])]
    if capabilities:
        sections.append(section("Providers", "capabilities and device limits", device, in_text=False))
    return sections
