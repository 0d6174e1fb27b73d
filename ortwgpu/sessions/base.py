"""What every session offers, whichever runtime is behind it.

Views and experiments use only this interface. What a runtime cannot give is an empty table that says why.
"""

from __future__ import annotations

import abc
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ortwgpu.api.options import SessionOptions
from ortwgpu.api.records import Adapter, Assignment, Copy, KernelChoice, Shader, Stages, Summary, Transfer
from ortwgpu.support.displayable import Displayable, Table, display
from ortwgpu.support.errors import InvalidArgument
from ortwgpu.support.imports import finishing_imports

if TYPE_CHECKING:
    import onnx
    import onnx_ir as ir

    from ortwgpu.analysis.costs import FallbackCost
    from ortwgpu.analysis.inspect import Inspection
    from ortwgpu.analysis.profile import Profile
    from ortwgpu.graph.fates import Fate
    from ortwgpu.graph.loading.signature import NodeArg
    from ortwgpu.graph.loading.source import ModelSource
    from ortwgpu.providers import ExecutionProvider
    from ortwgpu.providers.trace import Trace

Feeds = Mapping[str, Any]


class Session(Displayable, abc.ABC):
    """A model in some runtime, split between execution providers, with the reason for each decision."""

    runtime: str
    """The runtime's name, as `runtime=` arguments spell it."""
    runtime_title: str
    """The runtime's name in a sentence."""
    package: Path | None = None
    """The folder of the npm package that it runs, if the runtime is a web one."""

    # Its life

    @abc.abstractmethod
    def variant(self, providers: Sequence[Any] | None = None, **options: Any) -> Session:
        """A new session on the same model and weights, with other providers or other `SessionOptions` fields."""

    def close(self) -> None:
        """End what the session keeps outside this process, if anything. The views remain."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    # Running

    @abc.abstractmethod
    def run(self, output_names: Sequence[str] | None, input_feed: Feeds) -> list[Any]:
        """The named outputs as numpy arrays; all of them, in order, for None."""

    @abc.abstractmethod
    def run_traced(self, feeds: Feeds, trace: Trace) -> list[Any]:
        """Run, and record in `trace` what happened."""

    @abc.abstractmethod
    def run_alike(self, model: onnx.ModelProto, feeds: Feeds) -> list[Any]:
        """Run another model once, with this session's providers and settings."""

    def page_that_runs(self, model: onnx.ModelProto, feeds: Feeds) -> str:
        """A web page that runs another model as this session would. It is empty unless the runtime is a web one."""
        return ""

    def wall_time_us(self, feeds: Feeds) -> float:
        """Run once, and give the microseconds that the runtime took."""
        began = time.perf_counter_ns()
        self.run(None, feeds)
        return (time.perf_counter_ns() - began) / 1e3

    # What the model is

    @property
    @abc.abstractmethod
    def source(self) -> ModelSource:
        """The model as it was read. It is for reading only."""

    @property
    @abc.abstractmethod
    def model_path(self) -> Path | None:
        """The model's file, or None if it came from memory."""

    @abc.abstractmethod
    def get_inputs(self) -> list[NodeArg]:
        """The name, type and shape of each input that a run must be given."""

    @abc.abstractmethod
    def get_outputs(self) -> list[NodeArg]:
        """The name, type and shape of each output."""

    @abc.abstractmethod
    def get_providers(self) -> list[str]:
        """The providers' names, in priority order."""

    @abc.abstractmethod
    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """Each provider's options, as text."""

    @abc.abstractmethod
    def get_session_options(self) -> SessionOptions:
        """A copy of the options that the session was made with."""

    @finishing_imports()
    def example_feeds(self, seed: int = 0, *, tokens: int | None = None, past: int | None = None) -> dict[str, Any]:
        """Seeded inputs that fit the model's signature.

        A decoder gets a step of generation: one token after a cache of `past` (16), or with `past=0` a prompt of
        `tokens` (16).
        """
        from ortwgpu.sessions.feeds import seeded_feeds

        graph = next((stage for stage in self.stages if stage.name == "simplified"), self.stages["loaded"])
        return seeded_feeds(self.get_inputs(), seed, tokens=tokens, past=past, graph=graph)

    # What was decided

    @property
    @abc.abstractmethod
    def version(self) -> str:
        """The runtime's name and version."""

    @property
    def providers(self) -> list[ExecutionProvider]:
        """The providers as Python objects, in priority order. Empty if they live in another process."""
        return []

    @property
    @abc.abstractmethod
    def summary(self) -> Summary:
        """All that the session's first view shows."""

    @property
    @abc.abstractmethod
    def adapter(self) -> Adapter | None:
        """The GPU, or the software that plays one. None if no provider uses WebGPU."""

    @property
    @abc.abstractmethod
    def running_model(self) -> ir.Model:
        """The graph that runs, copy nodes included. It is for reading only."""

    @property
    @abc.abstractmethod
    def stages(self) -> Stages:
        """The graph after each step that the runtime shows, from "loaded" to "with copies"."""

    @property
    @abc.abstractmethod
    def assignments(self) -> Table[Assignment]:
        """Each running node's provider, and why it went there."""

    @property
    @abc.abstractmethod
    def copies(self) -> Table[Copy]:
        """The copy nodes between host and device, each with the nodes that made it necessary."""

    @property
    @abc.abstractmethod
    def transfers(self) -> Table[Transfer]:
        """The inputs and outputs that cross between host and device. They need no copy node."""

    @abc.abstractmethod
    def why(self, node: str) -> Fate:
        """What became of one of the model's nodes, and why."""

    @property
    @abc.abstractmethod
    def fates(self) -> Table[Fate]:
        """`why` for every node of the model."""

    @property
    def shaders(self) -> Table[Shader]:
        """The shaders that the session has compiled, with their keys and WGSL."""
        return Table([], Shader, why_empty=f"{self.runtime_title} does not give its shaders to a program.")

    @property
    def kernel_choices(self) -> Table[KernelChoice]:
        """Which kernel each node chose in the latest run, and why. Empty before the first run."""
        return Table([], KernelChoice, why_empty=f"{self.runtime_title} does not say why it chose a kernel.")

    def graph(self, region: str | None = None, *, around: str | None = None, radius: int = 3) -> Displayable:
        """A picture of the graph that runs, of one folded region, or of the nodes around one."""
        return display().graph_picture(self.stages[-1], region, around=around, radius=radius, why=self.why)

    # What a run shows. Running a model needs none of these modules, so they are imported when they are called.

    def profile(self, feeds: Feeds | None = None, *, runs: int = 5, cold: bool = True) -> Profile:
        """Where the time goes in `runs` warm runs and, unless `cold` is off, in the first run of a new session."""
        with finishing_imports():
            from ortwgpu.analysis.profile import profile
        return profile(self, feeds, runs=runs, cold=cold)

    def inspect(self, feeds: Feeds | None = None) -> Inspection:
        """Run once, and keep every intermediate value under the name that it has in the model."""
        with finishing_imports():
            from ortwgpu.analysis.inspect import inspect
        return inspect(self, feeds)

    def costs(self, profile: Profile | None = None) -> Table[FallbackCost]:
        """The causes of fallback with their remedies, by the copies that they cause or, given a profile, by time."""
        with finishing_imports():
            from ortwgpu.analysis.costs import fallback_costs
        return fallback_costs(self.assignments, self.copies, profile)


def check_session(name: str, session: Any) -> None:
    """Refuse an argument that is not a session."""
    if not isinstance(session, Session):
        wanted = "a session, such as ortwgpu.InferenceSession or ortwgpu.OnnxRuntimeSession"
        raise InvalidArgument(f"{name} must be {wanted}, not {type(session).__name__}.")
