"""A session of the real ONNX Runtime. It is made of the parts of our own session's view."""

from __future__ import annotations

from ortwgpu.display.blocks import Block, Columns, Muted, Paragraph, Title
from ortwgpu.display.picture import overview
from ortwgpu.display.session_view import folded_details, headlines, provider_counts
from ortwgpu.display.views import view
from ortwgpu.real.session import OnnxRuntimeSession


@view.register
def _real_session(session: OnnxRuntimeSession) -> list[Block]:
    summary = session.summary
    logged = Paragraph([Muted("Its log counts the copies too: "), *provider_counts(session.node_counts, ", ")])
    return [
        Title(summary.model_name, Muted(session.version)),
        Columns([*headlines(summary, []), *([logged] if summary.copies else [])], overview(summary.stages[-1])),
        *folded_details(summary, []),
    ]
