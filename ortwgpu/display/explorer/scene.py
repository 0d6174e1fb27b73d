"""A session as plain data for the page. `web/types.js` describes the same shapes from the other side."""

from __future__ import annotations

import functools
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from ortwgpu.analysis.profile import Profile
from ortwgpu.api.records import NodeView
from ortwgpu.display import palette
from ortwgpu.display.as_html import as_html, as_whole_html
from ortwgpu.display.blocks import Block, Code, Muted, Paragraph, Span, Strong
from ortwgpu.display.experiments.common import duration_text
from ortwgpu.display.experiments.profile_plots import look
from ortwgpu.display.explorer.contents import Contents
from ortwgpu.display.picture.diagram import Marks, make_diagram
from ortwgpu.display.picture.folding import sections, unfolded
from ortwgpu.display.picture.regions import range_name
from ortwgpu.display.picture.svg import draw
from ortwgpu.display.picture.wiring import Wiring
from ortwgpu.display.plots import plot_picture
from ortwgpu.display.session_view import folded_details, headlines
from ortwgpu.display.wording import copy_count, provider_label, shape_text, tally, tensor_text
from ortwgpu.sessions.base import Session

Data = dict[str, Any]

MOST_EDGES = 400
_LAST = {"CPU": 1, "copy": 2}


def scene(session: Session, contents: Contents) -> Data:
    """All that is known before a run: the graph, and what became of each of the model's nodes."""
    stage, loaded = session.stages[-1], session.stages["loaded"]
    wiring = Wiring(stage)
    causes = {copy.node: copy.caused_by for copy in session.copies}
    fallbacks = {row.node for row in session.assignments if row.is_fallback}
    own = {node.name: node for node in loaded.nodes}
    weights = {name for name, value in loaded.values.items() if value.is_initializer}
    return {
        "name": session.summary.model_name,
        "runtime": session.summary.other_runtime,
        "shares": _shares(stage.nodes),
        "sections": [_section(wiring, *section) for section in sections(wiring)],
        "nodes": [
            {
                "name": node.name,
                "op_type": node.op_type,
                "provider": node.provider,
                "reason": node.reason,
                "inputs": list(filter(None, node.inputs)),
                "outputs": list(filter(None, node.outputs)),
                "is_fallback": node.name in fallbacks,
                "caused_by": causes.get(node.name),
                **_place(node),
            }
            for node in stage.nodes
        ],
        "fates": [
            {
                "name": fate.node,
                "op_type": fate.op_type,
                "fate": fate.fate,
                "runs_as": fate.runs_as,
                "reason": fate.reason,
                "outputs": list(filter(None, own[fate.node].outputs)) if fate.node in own else [],
                "weights": [name for name in own[fate.node].inputs if name in weights] if fate.node in own else [],
                "attributes": contents.attributes(fate.node),
                "can_move": fate.node in own and fate.runs_as is not None and fate.op_type != "Constant",
            }
            for fate in session.fates
        ],
        "values": [
            [name, tensor_text(value.dtype, value.shape) + ", constant" * value.is_initializer]
            for name, value in {**loaded.values, **stage.values}.items()
            if name
        ],
    }


def _place(node: NodeView) -> Data:
    if node.is_copy:
        return {"label": "copy", "colour": palette.COPY}
    return {"label": provider_label(node.provider), "colour": palette.provider_colour(node.provider)}


def _shares(nodes: Sequence[NodeView]) -> list[Data]:
    counts = Counter((place["label"], place["colour"]) for place in map(_place, nodes))
    return [
        {"label": copy_count(count) if colour == palette.COPY else f"{count:,} {label}", "colour": colour}
        for (label, colour), count in sorted(counts.items(), key=lambda item: _LAST.get(item[0][0], 0))
    ]


def _section(wiring: Wiring, title: str, positions: range) -> Data:
    nodes = [wiring.nodes[position] for position in positions]
    diagram = make_diagram(wiring, unfolded(wiring, positions), Marks(frozenset(), None), MOST_EDGES)
    svg = draw(diagram)
    return {
        "title": title or range_name(positions) * (len(positions) < len(wiring.nodes)),
        "start": positions.start,
        "stop": positions.stop,
        "contents": tally((node.op_type for node in nodes if not node.is_copy), most=3),
        "shares": _shares(nodes),
        "omitted": ", ".join(diagram.omitted),
        "svg": svg.markup,
        "width": svg.width,
        "height": svg.height,
        "boxes": [box.names for box in diagram.boxes],
        "edges": [(edge.start, edge.end) for edge in diagram.edges],
    }


def figures(session: Session, profile: Profile | None = None, before: Profile | None = None) -> Data:
    """What changes as a session runs: its kernels, its times and its summary. `before` is of the previous settings."""
    summary, choices = session.summary, session.kernel_choices
    used, shaders = {choice.key for choice in choices}, session.shaders
    return {
        "headlines": as_html(headlines(summary, choices)),
        "tables": as_whole_html(folded_details(summary, choices)),
        "kernels": [
            {
                "node": choice.node,
                "kernel": choice.kernel,
                "reason": choice.reason,
                "grid": shape_text(choice.grid),
                "split_k": choice.split_k,
                "key": choice.key,
            }
            for choice in choices
        ],
        "shaders": [[shader.key, _coloured(shader.source)] for shader in shaders if shader.key in used],
        "timing": profile and _timing(profile, before),
    }


@functools.lru_cache(maxsize=128)
def _coloured(wgsl: str) -> str:
    return as_html([Code(wgsl, "wgsl")])


def _timing(profile: Profile, before: Profile | None) -> Data:
    about = f" The plots show one timed run, which the timing itself slows. Kernels are timed by: {profile.clock}."
    blocks: list[Block] = [Paragraph([*_run_time(profile), Muted(about)])]
    if before is not None:
        both = functools.partial(before.plot_beside, profile, labels=("before", "now"))
        other = before.adapter if profile.adapter and before.adapter != profile.adapter else None
        blocks += [
            Paragraph([f"Before the last change{f', on {other.name}' if other else ''}: ", *_run_time(before)]),
            plot_picture(both, "One timed run, before and after the last change", (6, 2.4)),
        ]
    return {
        "summary": as_html(blocks),
        "wall_us": profile.warm.wall_us,
        "nodes": _node_times(profile),
        "events": [
            {
                "lane": event.lane,
                "node": event.node,
                "start_us": round(event.start_us, 1),
                "us": round(event.duration_us, 1),
                **dict(zip(("label", "colour"), look(event))),
            }
            for event in profile.events
        ],
    }


def _node_times(profile: Profile) -> list[Data]:
    """With the time of copies, which `profile.nodes` leaves out as they have no kernel."""
    times: dict[str, list[float]] = defaultdict(lambda: [0.0] * len(profile.timed))
    for number, run in enumerate(profile.timed):
        for event in run.events:
            if event.node and event.phase != "wait":
                times[event.node][number] += event.duration_us
    return [
        {"node": node, "us": statistics.median_low(each), "fastest_us": min(each), "slowest_us": max(each)}
        for node, each in times.items()
    ]


def _run_time(profile: Profile) -> list[Span]:
    fastest, slowest = duration_text(min(profile.untimed_us)), duration_text(max(profile.untimed_us))
    return [Strong(duration_text(profile.run_us)), f" a warm run ({fastest} to {slowest})."]
