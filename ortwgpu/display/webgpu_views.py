"""The adapter, graph capture, cached shaders and kernel choices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ortwgpu.api.records import Adapter, Blocker, CaptureStatus, KernelChoice, Memory, Shader, TapeRun
from ortwgpu.display import palette
from ortwgpu.display.blocks import (
    Badge,
    Block,
    Code,
    Details,
    Facts,
    Grid,
    Inline,
    LineBreak,
    Muted,
    Name,
    Paragraph,
    Span,
    Strong,
    Title,
    names,
    provider_badge,
)
from ortwgpu.display.placement_views import pattern
from ortwgpu.display.views import grouped, table_view, view
from ortwgpu.display.wording import byte_size, counted, shape_text
from ortwgpu.providers.webgpu.codegen.shaders import KERNEL_MARK
from ortwgpu.providers.webgpu.options import BROWSER_LIMITS

MOST_WHOLE_SOURCE_BYTES = 30_000
_NOT_RUN_YET = "They are chosen when a node first runs on WebGPU: call session.run(...)."


def adapter_line(adapter: Adapter) -> Inline:
    kind = Badge("software: the CPU plays the GPU", palette.BAD) if adapter.is_software else Badge("GPU", palette.GOOD)
    return [
        adapter.name,
        Muted(f" · {adapter.backend}{f' through {adapter.library}' * bool(adapter.library)} · "),
        kind,
    ]


@view.register
def _adapter(adapter: Adapter) -> list[Block]:
    facts: dict[str, Inline] = {
        "Device": adapter_line(adapter),
        "Vendor": adapter.vendor,
        "Driver": adapter.driver,
        "Features": ", ".join(sorted(adapter.features)) or "none",
    }
    limits: list[list[Inline]] = [[Name(name), _limit(name, value)] for name, value in adapter.limits.items()]
    return [
        Title("WebGPU adapter"),
        Facts({label: value for label, value in facts.items() if value}),
        Details(counted(len(limits), "limit"), [Grid(["Limit", "Value"], limits, numeric=["Value"])]),
    ]


def _limit(name: str, value: int) -> str:
    is_in_bytes = name.lower().endswith("size") and any(word in name.lower() for word in ("buffer", "storage"))
    return byte_size(value) if is_in_bytes else f"{value:,}"


def capture_line(capture: CaptureStatus) -> Inline:
    if capture.provider is None:
        return "no provider can capture"
    if not capture.enabled:
        return "off"
    nodes = [blocker.node for blocker in capture.blockers if blocker.node]
    if capture.blockers and not capture.splits:
        why = [" by ", *names(nodes, most=1)] if nodes else [" ", capture.blockers[0].reason]
        return [Badge("blocked", palette.BAD), *why]
    outside = ["; outside the tapes: ", *names(nodes, most=1)] if nodes else []
    if not capture.splits and capture.tapes:
        return f"on: {counted(capture.tapes, 'tape')}, {counted(capture.replays, 'replay')}"
    if not capture.latest:
        return ["on", Muted(", from the first run" if capture.splits else ", once input shapes repeat"), *outside]
    outcomes = Counter(run.outcome for run in capture.latest)
    latest = ", ".join(f"{counted(count, 'tape')} {outcome}" for outcome, count in outcomes.items())
    cause = [Muted(f" ({run.reason})") for run in capture.latest if run.outcome == "recorded"][:1]
    return [f"on: {counted(capture.replays, 'replay')} so far; latest run: {latest}", *cause, *outside]


@view.register
def _capture(capture: CaptureStatus) -> list[Block]:
    title = Title("Graph capture", provider_badge(capture.provider) if capture.provider else "")
    return [title, Paragraph(capture_line(capture)), *capture_details(capture)]


def capture_details(capture: CaptureStatus) -> list[Block]:
    return [block for table in (capture.latest, capture.blockers) if table for block in view(table)]


@table_view(TapeRun)
def _tapes(runs: Sequence[TapeRun]) -> list[Block]:
    if not runs:
        return [Paragraph(Muted(f"No tapes yet. {_NOT_RUN_YET}"))]
    rows: list[list[Inline]] = [
        [
            names(run.nodes, most=2),
            f"{len(run.tape.grids):,}",
            f"{run.planned:,}",
            [Strong(run.outcome), f": {run.reason}"],
        ]
        for run in runs
    ]
    return [
        Grid(
            ["Tape of", "Dispatches", "Kernels planned", "Latest run"], rows, numeric=["Dispatches", "Kernels planned"]
        )
    ]


def memory_line(memory: Memory) -> Inline:
    sizes = f"{byte_size(memory.weights_bytes)} of weights"
    has_run = memory.peak_bytes > memory.weights_bytes
    if has_run:
        sizes += f", {byte_size(memory.peak_bytes)} at the peak"
    binding, buffer = BROWSER_LIMITS["maxStorageBufferBindingSize"], BROWSER_LIMITS["maxBufferSize"]
    if memory.largest_bytes > buffer:
        fit: Span = Badge(f"more than a browser's default buffer of {byte_size(buffer)}", palette.BAD)
    elif memory.largest_bytes > binding:
        fit = Muted(f"which a browser's default limits allow in bindings of {byte_size(binding)}")
    else:
        fit = Muted("which fits a browser's default limits")
    line: list[Span] = [f"{sizes}; the largest tensor has {byte_size(memory.largest_bytes)}, ", fit]
    return line if has_run else [*line, Muted(". Other tensors count after a run.")]


@view.register
def _memory(memory: Memory) -> list[Block]:
    return [Title("Device memory"), Paragraph(memory_line(memory))]


@table_view(Blocker)
def _blockers(blockers: Sequence[Blocker]) -> list[Block]:
    if not blockers:
        return [Paragraph(Muted("Every node can be on a tape."))]
    groups = grouped(blockers, lambda blocker: pattern(blocker.reason))
    rows = [[group[0].reason, names([each.node for each in group if each.node])] for group in groups]
    return [Grid(["Why it is on no tape", "Nodes"], rows)]


@table_view(Shader)
def _shaders(shaders: Sequence[Shader]) -> list[Block]:
    if not shaders:
        return [Paragraph(Muted(f"No shaders yet. {_NOT_RUN_YET}"))]
    hits, compile_ms = sum(shader.hits for shader in shaders), sum(shader.compile_ms for shader in shaders)
    rows: list[list[Inline]] = [
        [str(index), Strong(shader.name), Name(shader.key), f"{shader.hits:,}", f"{shader.compile_ms:.1f} ms"]
        for index, shader in enumerate(shaders)
    ]
    return [
        Title(counted(len(shaders), "shader"), Muted(f"{counted(hits, 'cache hit')}, {compile_ms:,.0f} ms compiling")),
        Grid(["Index", "Program", "Key", "Hits", "Compile"], rows, numeric=["Index", "Hits", "Compile"]),
        *_sources(shaders),
    ]


def _sources(shaders: Sequence[Shader]) -> list[Details]:
    """Of much WGSL, all kernels come first: what does not fit in a notebook output is then generated code."""
    named = {f"shaders[{index}].source": shader for index, shader in enumerate(shaders)}
    if sum(len(shader.source) for shader in shaders) <= MOST_WHOLE_SOURCE_BYTES:
        return [shader_details(shader, name) for name, shader in named.items()]
    kernels, frames = [], []
    for name, shader in named.items():
        start = max(0, shader.source.find(KERNEL_MARK))
        kernels.append(_folded_wgsl([Strong(shader.name), Muted(f" · the kernel in {name}")], shader.source[start:]))
        frames.append(f"// The start of {name}\n{shader.source[:start]}")
    return [*kernels, _folded_wgsl([Strong("Generated bindings and accessors")], "".join(frames))]


def shader_details(shader: Shader, remark: str) -> Details:
    parts = Facts({label: Name(part) for label, part in shader.parts.items()})
    return _folded_wgsl([Strong(shader.name), Muted(f" · {remark}")], shader.source, parts)


def _folded_wgsl(heading: Sequence[Span], source: str, *above: Block) -> Details:
    length = Muted(f" · {counted(len(source.splitlines()), 'line')}")
    return Details([*heading, length], [*above, Code(source, "wgsl")], in_text=False)


def split_k_line(choices: Sequence[KernelChoice]) -> str:
    modes = Counter({choice.node: choice.split_k for choice in choices if choice.split_k}.values())
    return ", ".join(f"{mode} for {counted(count, 'product')}" for mode, count in modes.most_common())


@table_view(KernelChoice)
def kernel_table(choices: Sequence[KernelChoice]) -> list[Block]:
    if not choices:
        return [Paragraph(Muted(f"No kernels yet. {_NOT_RUN_YET}"))]
    groups = grouped(choices, lambda choice: (choice.key, choice.grid, choice.split_k, pattern(choice.reason)))
    groups.sort(key=lambda group: group[0].split_k is None)
    rows: list[list[Inline]] = [
        [
            str(len(group)),
            [Strong(group[0].kernel), LineBreak(", "), Muted(f"grid {shape_text(group[0].grid)}")],
            kernel_reason(group[0]),
            names([choice.node for choice in group], most=1),
        ]
        for group in groups
    ]
    return [Grid(["Count", "Kernel", "Why", "Nodes"], rows, numeric=["Count"])]


def kernel_reason(choice: KernelChoice) -> Inline:
    if choice.split_k is None:
        return choice.reason
    if choice.split_k == "off":
        return [Badge("Split-K off"), " ", choice.reason]
    label = f"Split-K {choice.split_k}, {counted(len(choice.k_slices), 'slice')}"
    return [Badge(label, palette.BAD if choice.split_k == "atomic" else palette.GOOD), " ", choice.reason]
