"""Runs a session once, since a runtime may take a node and fail on it only then."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

from ortwgpu.api.ep_devices import CPU
from ortwgpu.graph.loading.source import ModelSource
from ortwgpu.real.failures import first_nodes, naming, shortest_failing_start
from ortwgpu.real.runtimes import open_session
from ortwgpu.sessions.base import Feeds, Session
from ortwgpu.support.errors import OrtError

RAN, FAILED, NOT_RUN = "ran", "failed", "not run"
LACKS_FLOAT16 = "requires f16"
"""In ONNX Runtime's error where the adapter is at fault, and not the model."""


@dataclass(frozen=True)
class TrialRun:
    status: str
    """One of "ran", "failed" and "not run"."""
    message: str
    nodes: tuple[str, ...] = ()
    """Those that failed, as the model names them."""

    @classmethod
    def failed(cls, error: OrtError) -> TrialRun:
        return cls(FAILED, error.message, error.nodes)


def trial_run(session: Session, feeds: Feeds | None = None) -> TrialRun:
    """A failure counts only if the same feeds run on the CPU. Feeds that were given must."""
    kind = "made-up" if feeds is None else "given"
    try:
        used = session.example_feeds() if feeds is None else feeds
        try:
            session.run(None, used)
        except OrtError as error:
            if LACKS_FLOAT16 in error.message:
                return TrialRun(NOT_RUN, "It was not run, as the adapter lacks float16.")
            with session.variant([CPU]) as on_cpu:
                on_cpu.run(None, used)
            options, providers = session.get_session_options(), list(session.get_provider_options().items())
            reopen = functools.partial(
                open_session, session.runtime, sess_options=options, providers=providers, package=session.package
            )
            return TrialRun.failed(located(error, session.source, used, reopen))
    except OrtError as error:
        if feeds is not None:
            raise
        return TrialRun(NOT_RUN, f"It was not run, as made-up feeds do not suit it. {error.message}")
    return TrialRun(RAN, f"A run on {kind} feeds ended without an error. Its values were not checked.")


def located(error: OrtError, source: ModelSource, feeds: Feeds, reopen: Callable[[ModelSource], Session]) -> OrtError:
    """A crash names no node. It is then put down to the last node of the shortest start of the model that fails too."""

    def run_start(count: int) -> None:
        with reopen(replace(source, skeleton=first_nodes(source.skeleton, count))) as session:
            session.run(None, feeds)

    nodes = source.skeleton.graph.node
    count = 0 if error.nodes else shortest_failing_start(error, len(nodes), run_start, least=1)
    if not 0 < count <= len(nodes):
        return error
    name, op_type = nodes[count - 1].name, nodes[count - 1].op_type
    return naming([name], type(error), f"The model fails at {name!r} ({op_type}). {error.message}")
