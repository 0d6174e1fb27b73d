"""The core of an execution provider: a name, a memory, kernels, claims and transfers."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np
import onnx_ir as ir

from ortwgpu.api.options import SessionOptions
from ortwgpu.api.records import ProviderReport
from ortwgpu.providers.registry import Kernel, KernelRegistry, Refusal
from ortwgpu.providers.trace import Trace
from ortwgpu.support.errors import EPFail, Unimplemented

HOST = "host"
CPU = "CPUExecutionProvider"

Capability = TypeVar("Capability")


class RunAgain(EPFail):
    """A provider's shortcut did not hold. It has changed nothing, and will not take that shortcut again."""


class ExecutionProvider:
    """Runs the nodes that it claims.

    The smallest provider sets `name` and `kernels` and works on numpy arrays. One with its own `memory` also
    writes `upload` and `download`, and gets copy nodes at its borders. Capture, compilation, data layout and
    tuning are optional protocols: see `ortwgpu.providers.capabilities`.
    """

    name: str
    kernels: KernelRegistry
    memory: str = HOST
    """Where its kernels keep their values. Providers that name the same memory share values without copies."""
    streams_weights: bool = False
    """Whether `upload_constant` also takes a weight that is still in its file, which `np.asarray` then reads."""
    is_asynchronous: bool = False
    """Whether calling a kernel only queues its work, so that the time of the call is not that of the kernel."""
    forced_cpu_nodes: Collection[str] = ()
    """Names of the model's nodes that the user keeps off this provider. No pass merges or fuses them."""

    def attach(self, options: SessionOptions) -> ExecutionProvider:
        """The provider that a new session uses. One that keeps state for each session returns a new object."""
        return self

    def claim(self, node: ir.Node) -> Kernel | Refusal:
        """The kernel that will run this node, or the reason for refusing it."""
        if node.name in self.forced_cpu_nodes:
            return Refusal("forced", "the user forced it off with forceCpuNodeNames", "Take its name off that list.")
        return self.kernels.find(node)

    def prepare(self, node: ir.Node, kernel: Kernel, arguments: Mapping[str, Any]) -> Callable[..., Any]:
        """Called once a node: the function from its inputs to its outputs that every run calls."""
        return functools.partial(kernel.function, **arguments)

    def upload(self, array: np.ndarray) -> Any:
        """Bring an array from the host into the provider's memory."""
        raise Unimplemented(f"{self.name} has its own memory, so it needs an `upload` method.")

    def download(self, value: Any) -> np.ndarray:
        """Bring a value from the provider's memory to the host."""
        raise Unimplemented(f"{self.name} has its own memory, so it needs a `download` method.")

    def upload_constant(self, array: Any) -> Any:
        """Upload a value that never changes and outlives every run."""
        return self.upload(array)

    def download_last(self, value: Any, axis: int) -> np.ndarray:
        """Bring back only the last place along one axis, such as the logits of a prompt's last token."""
        return self.download(value).take([-1], axis)

    def free_spare_memory(self) -> None:
        """Give back what it keeps only so that later runs need not allocate."""

    def download_all(self, values: Sequence[Any]) -> list[np.ndarray]:
        """Bring several back. Override it if one wait can serve them all."""
        return [self.download(value) for value in values]

    def keep(self, value: Any) -> Any:
        """A result that stays in this provider's memory after the run that made it."""
        return value

    def overwritable(self, value: Any) -> Any:
        """For an input that the caller has bound as an output too: the value, marked so that a kernel may write it."""
        return value

    def running(self, trace: Trace | None) -> contextlib.AbstractContextManager[object]:
        """Entered around each run, and around transfers between runs. Timed work goes into `trace`, if given."""
        return contextlib.nullcontext()

    def capability(self, kind: type[Capability]) -> Capability | None:
        """The object that implements the protocol `kind` for this provider, or None. Asking changes nothing."""
        return self if isinstance(self, kind) else None

    def get_options(self) -> dict[str, str]:
        """The provider's options, as text."""
        return {}

    def report(self) -> ProviderReport:
        """What the session's views show about this provider."""
        return ProviderReport()


def capable(
    providers: Iterable[ExecutionProvider], kind: Callable[..., Capability]
) -> list[tuple[ExecutionProvider, Capability]]:
    """The providers that have the protocol `kind`, each with the object that implements it."""
    answers = ((provider, provider.capability(cast(type[Capability], kind))) for provider in providers)
    return [(provider, answer) for provider, answer in answers if answer is not None]
