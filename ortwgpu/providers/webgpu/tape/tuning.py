"""Chooses between candidate kernels by running them: each is checked against the default, then timed."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ortwgpu.errors import InvalidArgument
from ortwgpu.providers.webgpu.kernel.context import Candidate, KernelContext
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.tape.commands import Command, Origin
from ortwgpu.providers.webgpu.tape.engine import Engine

KERNEL_SET = "1"
"""Changes when a candidate's name comes to mean another kernel."""
_SAMPLE_SECONDS = 0.005
_SAMPLES = 3


class Tuner:
    """Implements `Tuning`. A result is `{"choice": name, "times_us": {name: time, or None if it was wrong}}`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._results: dict[str, dict[str, Any]] = {}

    def tuning_validators(self) -> dict[str, str]:
        adapter = self._engine.target.adapter
        return {"adapter": adapter.name, "backend": adapter.backend, "driver": adapter.driver, "kernel_set": KERNEL_SET}

    def tuning_results(self) -> dict[str, dict[str, Any]]:
        return self._results

    def load_tuning_results(self, results: Mapping[str, Mapping[str, Any]]) -> None:
        for operator, problems in results.items():
            if not isinstance(problems, Mapping):
                raise InvalidArgument(
                    f"The tuning results for {operator!r} are malformed: they must map problems to choices."
                )
            for problem, result in problems.items():
                if not isinstance(result, Mapping) or not isinstance(result.get("choice"), str):
                    raise InvalidArgument(
                        f"The tuning result for {operator!r}, {problem!r} is malformed: it has no 'choice'."
                    )
        for operator, problems in results.items():
            self._results[operator] = {**problems, **self._results.get(operator, {})}

    @property
    def has_a_say(self) -> bool:
        """A choice by timing may differ between sessions, so deterministic compute bars it."""
        target = self._engine.target
        return not target.deterministic and (target.options.enable_tuning or bool(self._results))

    def choose(
        self,
        context: KernelContext,
        operator: str,
        problem: str,
        candidates: Callable[[], Sequence[Candidate]],
        build: Callable[[KernelContext, Candidate], Tensor],
    ) -> Candidate | None:
        result = self._results.get(operator, {}).get(problem)
        if result is None and not self._engine.target.options.enable_tuning:
            return None
        by_name = {str(candidate): candidate for candidate in candidates()}
        if result is None:
            # The candidates read what the kernel has dispatched so far.
            self._engine.stream.record(context.dispatches, context.origin)
            context.dispatches.clear()
            times = self._measure(f"Tuning {operator} {problem}", by_name, build)
            result = {"choice": min(times, key=lambda name: times[name] or math.inf), "times_us": times}
            self._results.setdefault(operator, {})[problem] = result
        return by_name.get(result["choice"])  # a choice that this session's options rule out is not taken

    def _measure(
        self, title: str, candidates: Mapping[str, Candidate], build: Callable[[KernelContext, Candidate], Tensor]
    ) -> dict[str, float | None]:
        from tqdm.auto import tqdm

        stream = self._engine.stream
        stream.flush()
        recording, trace, stream.recording, stream.trace = stream.recording, stream.trace, None, None
        times: dict[str, float | None] = {}
        expected = None
        for candidate in candidates.values():  # so that their shaders compile side by side
            context = KernelContext(stream.target)
            build(context, candidate)
            for dispatch in context.dispatches:
                stream.command_for(dispatch, Origin(None, "tuning"))
        for name, candidate in tqdm(candidates.items(), title, leave=False, delay=0.5):
            context = KernelContext(stream.target)
            output = build(context, candidate)
            commands = [stream.command_for(dispatch, Origin(None, "tuning")) for dispatch in context.dispatches]
            stream.bind(commands, lasting=True)
            microseconds = self._time(commands)
            [result] = stream.download([output])
            expected = result if expected is None else expected
            times[name] = round(microseconds, 2) if _agrees(result, expected) else None
        stream.recording, stream.trace = recording, trace
        return times

    def _time(self, commands: Sequence[Command]) -> float:
        native = self._engine.stream.native

        def sample(repeats: int) -> float:
            encoded = native.encode([command.launch for command in commands] * repeats)
            began = time.perf_counter()
            native.submit(encoded)
            native.wait()
            return (time.perf_counter() - began) / repeats

        sample(1)  # a software adapter compiles on first use
        repeats = min(math.ceil(_SAMPLE_SECONDS / sample(1)), 100) if not self._engine.target.is_software else 1
        return min(sample(repeats) for _ in range(_SAMPLES)) * 1e6


def _agrees(result: np.ndarray, expected: np.ndarray) -> bool:
    finite = np.isfinite(expected)
    got, want = result[finite].astype(np.float64), expected[finite].astype(np.float64)
    tolerance = {"float16": 2e-3, "float32": 1e-4}.get(expected.dtype.name, 0)
    return bool(np.linalg.norm(got - want) <= tolerance * np.linalg.norm(want))
