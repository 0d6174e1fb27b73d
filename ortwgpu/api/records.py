"""What a session decided, as plain values. The code that decides writes the reason; the display only formats it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from ortwgpu.support.displayable import Displayable, Table, display
from ortwgpu.support.errors import InvalidArgument, did_you_mean

if TYPE_CHECKING:
    from ortwgpu.devices.tape import Tape

Dim = int | str | None
OWN_RUNTIME = "ortwgpu"
NO_FALLBACK = ("claimed", "fused", "shape arithmetic", "conversion")


@dataclass(frozen=True)
class Assignment:
    """Where one running node went, and why."""

    node: str
    op_type: str
    provider: str
    reason: str
    sources: tuple[str, ...] = ()
    """The model's own nodes that this one stands for."""
    cause: str = "claimed"
    """The reason in a word: "claimed", "fused", "shape arithmetic" and "conversion" are normal; the others are
    fallbacks: "no kernel", "opset", "type", "attribute", "device limit", "forced"."""
    remedy: str = ""
    """What would keep a fallback on the device, if that is known."""
    caused_by: tuple[str, ...] = ()
    """For a conversion of type or layout that the runtime added: the nodes that need it."""

    @property
    def is_fallback(self) -> bool:
        """Whether a provider that was asked first refused the node. Shape arithmetic on the CPU is no fallback."""
        return self.cause not in NO_FALLBACK


@dataclass(frozen=True)
class Copy:
    """One MemcpyFromHost or MemcpyToHost node."""

    node: str
    op_type: str
    value: str
    reason: str
    caused_by: tuple[str, ...] = ()
    """The nodes whose placement made the copy necessary."""
    producer: str | None = None
    """None when the value is a graph input."""
    consumers: tuple[str, ...] = ()
    provider: str = ""
    dtype: str | None = None
    shape: tuple[Dim, ...] | None = None
    nbytes: int | None = None
    """None when it depends on the inputs' shapes."""
    every_run: bool = True
    """False in a branch, and when the value depends on shapes alone, so that it is copied once per shape."""
    in_branch: bool = False
    """It is inside an If, and is made only when its branch is taken."""


@dataclass(frozen=True)
class Transfer:
    """A graph input's way to a device, or an output's way back. It is no node of the graph."""

    value: str
    direction: str
    """Either "upload" or "download"."""
    provider: str
    dtype: str | None = None
    shape: tuple[Dim, ...] | None = None
    nbytes: int | None = None


@dataclass(frozen=True)
class Blocker:
    """Something that cannot be on a tape."""

    node: str | None
    reason: str


@dataclass(frozen=True)
class TapeRun:
    """What one stretch of nodes did in the latest run."""

    nodes: tuple[str, ...]
    outcome: str
    """Either "replayed" (its tape was ready), "patched" (sizes were filled in) or "recorded" (new commands)."""
    planned: int
    """How many kernels were called. Equal layers share a call."""
    tape: Tape = field(repr=False)
    reason: str = ""
    """Why it had this outcome."""


@dataclass(frozen=True, repr=False)
class CaptureStatus(Displayable):
    """What graph capture has done in a session so far."""

    provider: str | None
    """The provider that can capture, if there is one."""
    enabled: bool
    replays: int
    """Runs in which no tape had to be recorded."""
    tapes: int
    blockers: Table[Blocker]
    splits: bool = False
    """Whether blockers only cut a run into several tapes. If not, they end capture."""
    latest: Table[TapeRun] = field(default_factory=lambda: Table([], TapeRun))


@dataclass(frozen=True, repr=False)
class Memory(Displayable):
    """What the latest run needed on the device. Before the first run, only the weights are known."""

    weights_bytes: int
    peak_bytes: int
    """With the weights."""
    largest_bytes: int
    """Of one tensor."""


@dataclass(frozen=True)
class ValueView:
    """A value of one stage's graph. `dtype` and `shape` are None where they are unknown."""

    name: str
    dtype: str | None
    shape: tuple[Dim, ...] | None
    is_initializer: bool = False


@dataclass(frozen=True)
class NodeView:
    """A node of one stage's graph."""

    name: str
    op_type: str
    inputs: tuple[str, ...]
    """Value names; "" is an absent input."""
    outputs: tuple[str, ...]
    domain: str = ""
    provider: str | None = None
    """None before partitioning."""
    reason: str = ""
    sources: tuple[str, ...] = ()
    parent: str | None = None
    """The If, Loop or Scan node whose subgraph holds this one."""
    branch: str = ""
    """Which of the parent's subgraphs that is, such as "then_branch"."""
    border_copies: tuple[tuple[str, str], ...] = ()
    """Its values that the parent copies as they enter or leave the subgraph, each with the kind of copy."""
    module: str = ""
    """The PyTorch module that it came from, such as "encoder.layer.0.output", if the model's metadata says."""

    @property
    def is_copy(self) -> bool:
        """Whether the session added it, to copy a value between host and device."""
        return self.op_type in ("MemcpyFromHost", "MemcpyToHost")


@dataclass(frozen=True, repr=False)
class Stage(Displayable):
    """The graph after one step of the pipeline. Nodes are in running order, a subgraph's after their parent."""

    name: str
    description: str
    nodes: tuple[NodeView, ...]
    values: Mapping[str, ValueView]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    previous: Stage | None = field(default=None, compare=False)
    opsets: Mapping[str, int] = field(default_factory=dict)

    @property
    def added(self) -> tuple[str, ...]:
        """Names of the nodes that this step made or changed."""
        if self.previous is None:
            return ()
        before = {_identity(node) for node in self.previous.nodes}
        return tuple(node.name for node in self.nodes if _identity(node) not in before)

    @property
    def removed(self) -> tuple[str, ...]:
        """Names of the nodes that this step took out."""
        after = {node.name for node in self.nodes}
        return tuple(node.name for node in self.previous.nodes if node.name not in after) if self.previous else ()

    def graph(self, region: str | None = None, *, around: str | None = None, radius: int = 3) -> Displayable:
        """A picture of the graph, of the folded `region` with that name, or of the nodes `around` one node."""
        return display().graph_picture(self, region, around=around, radius=radius)


def _identity(node: NodeView) -> tuple[str, str, str, str | None]:
    return node.name, node.op_type, node.domain, node.provider


class Stages(Displayable, tuple[Stage, ...]):
    """The pipeline's steps, by position or name: loaded, simplified, partitioned, laid out, fused, with copies."""

    def __getitem__(self, key):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN204
        if not isinstance(key, str):
            return super().__getitem__(key)
        by_name = {stage.name: stage for stage in self}
        if key not in by_name:
            raise InvalidArgument(f"There is no stage {key!r}. {did_you_mean(key, by_name)}")
        return by_name[key]


MATRIX_FEATURE = "chromium-experimental-subgroup-matrix"


class MatrixUnit(NamedTuple):
    """In one step, a subgroup of `lanes` threads adds the product of two float16 matrices, m × k and k × n, to
    float32 sums."""

    m: int
    n: int
    k: int
    lanes: int
    pins_lanes: bool = False
    """Whether a shader must ask for that size of subgroup."""

    def __str__(self) -> str:
        return f"{self.m}x{self.k}x{self.n}"


@dataclass(frozen=True, repr=False)
class Adapter(Displayable):
    """A GPU as WebGPU sees it, or software that plays one, with WebGPU's names for its limits and features."""

    name: str
    backend: str
    vendor: str
    driver: str
    is_software: bool
    limits: Mapping[str, int]
    features: frozenset[str]
    matrix_unit: MatrixUnit | None = None
    """What its tensor cores multiply, if the device reaches them."""
    library: str = ""
    """"Dawn" on the device of that name."""


@dataclass(frozen=True)
class Shader:
    """One cached program."""

    key: str
    name: str
    parts: Mapping[str, str]
    """The key taken apart: what each piece of it is."""
    hits: int
    """How often the program was found in the cache."""
    compile_ms: float
    source: str


@dataclass(frozen=True)
class KernelChoice:
    """One dispatch of a node in the latest run that was not a replay."""

    node: str
    kernel: str
    reason: str
    key: str
    grid: tuple[int, int, int]
    split_k: str | None = None
    """For a matrix product: "off", "atomic" or "ordered"."""
    k_slices: tuple[tuple[int, int], ...] = ()
    """For a matrix product: where each slice of K starts and stops."""
    on_tensor_cores: bool = False


@dataclass(frozen=True)
class ProviderReport:
    """What a provider tells a session's views about itself and its latest run."""

    adapter: Adapter | None = None
    shaders: tuple[Shader, ...] = ()
    kernel_choices: tuple[KernelChoice, ...] = ()
    notes: tuple[str, ...] = ()
    memory: Memory | None = None


@dataclass(frozen=True)
class Summary:
    """All that a session's first view shows. Making it runs nothing."""

    model_name: str
    providers: tuple[str, ...]
    """In priority order."""
    capabilities: Mapping[str, tuple[str, ...]]
    """For each provider, which of "capture", "compile", "layout" and "tuning" it has."""
    adapter: Adapter | None
    assignments: Table[Assignment]
    copies: Table[Copy]
    transfers: Table[Transfer]
    stages: Stages
    deterministic: bool
    capture: CaptureStatus
    notes: tuple[str, ...] = ()
    """What else the user should know, such as an option that has no effect here."""
    memory: Memory | None = None
    runtime: str = OWN_RUNTIME
    """For the real ONNX Runtime, its version."""

    @property
    def downloads(self) -> int:
        """How many of the copy nodes bring a value back from the device. Each makes the host wait."""
        return sum(copy.op_type == "MemcpyToHost" for copy in self.copies)

    @property
    def uploads(self) -> int:
        """How many bring one to the device."""
        return len(self.copies) - self.downloads

    @property
    def other_runtime(self) -> str:
        """The runtime's name and version, or "" if it is ortwgpu itself."""
        return "" if self.runtime == OWN_RUNTIME else self.runtime
