"""The adapter, graph capture, cached shaders and kernel choices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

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
from ortwgpu.records import Adapter, Blocker, CaptureStatus, KernelChoice, Shader

MOST_WHOLE_SOURCE_BYTES = 30_000
_NOT_RUN_YET = "They are chosen when a node first runs on WebGPU: call session.run(...)."


def adapter_line(adapter: Adapter) -> Inline:
    kind = Badge("software: the CPU plays the GPU", palette.BAD) if adapter.is_software else Badge("GPU", palette.GOOD)
    return [adapter.name, Muted(f" · {adapter.backend} · "), kind]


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
    if capture.blockers:
        nodes = [blocker.node for blocker in capture.blockers if blocker.node]
        why = [" by ", *names(nodes, most=1)] if nodes else [" ", capture.blockers[0].reason]
        return [Badge("blocked", palette.BAD), *why]
    if not capture.tapes and not capture.replays:
        return ["on", Muted(", once input shapes repeat")]
    return f"on: {counted(capture.tapes, 'tape')}, {counted(capture.replays, 'replay')}"


@view.register
def _capture(capture: CaptureStatus) -> list[Block]:
    title = Title("Graph capture", provider_badge(capture.provider) if capture.provider else "")
    return [title, Paragraph(capture_line(capture)), *(view(capture.blockers) if capture.blockers else [])]


@table_view(Blocker)
def _blockers(blockers: Sequence[Blocker]) -> list[Block]:
    if not blockers:
        return [Paragraph(Muted("Nothing blocks capture."))]
    groups = grouped(blockers, lambda blocker: pattern(blocker.reason))
    rows = [[group[0].reason, names([each.node for each in group if each.node])] for group in groups]
    return [Grid(["Blocker", "Nodes"], rows)]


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
