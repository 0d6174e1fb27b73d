"""One run from feeds to results: inputs go where they are read, the plan runs or replays, outputs come back."""

from __future__ import annotations

import contextlib
import threading
import traceback
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ortwgpu.displayable import Table
from ortwgpu.errors import Fail, OrtError
from ortwgpu.graph.passes.copies import Memories
from ortwgpu.graph.snapshot import dtype_name, nbytes_of
from ortwgpu.ir.attributes import to_array
from ortwgpu.ir.nodes import all_nodes, dims_of, name_of
from ortwgpu.providers import HOST, ExecutionProvider, GraphCapture
from ortwgpu.providers.base import capable
from ortwgpu.providers.trace import span
from ortwgpu.records import Blocker, CaptureStatus, Transfer
from ortwgpu.runtime.plan import Place, Plan, RunState, move
from ortwgpu.runtime.replay import Replayer


@dataclass(frozen=True)
class DeviceFeed:
    """A feed that is in a provider's memory already."""

    content: Any
    provider: ExecutionProvider
    shape: tuple[int, ...]
    dtype: np.dtype


class Executor:
    def __init__(self, graph: ir.Graph, providers: Sequence[ExecutionProvider]) -> None:
        memories = Memories(providers)
        self._plan = Plan(graph, memories)
        self._names = [name_of(value) for value in graph.inputs]
        self._defaults = {}
        for value, place in zip(graph.inputs, self._plan.input_places):
            if value.const_value is not None:
                array = to_array(value.const_value)
                self._defaults[name_of(value)] = place.upload_constant(array) if place else array
        used = {memories.provider_of(node).name for node in all_nodes(graph)}
        working = [provider for provider in providers if provider.name in used]
        self._providers = _in_lock_order(working)
        self.replayer: Replayer | None = None
        if capturing := capable(working, GraphCapture):
            self.replayer = Replayer(self._plan, memories, *capturing[0])
        # A replay's results stay valid only until the next one.
        self._lock = threading.RLock() if self.replayer else contextlib.nullcontext()

    def run(self, feeds: Mapping[str, Any], fetches: Sequence[tuple[int, Place]], state: RunState) -> list[Any]:
        """`fetches` are output positions, each with the place where it is wanted. The results are the caller's own."""
        try:
            return self._run(feeds, fetches, state)
        except KeyboardInterrupt as interrupt:
            # A notebook keeps the traceback, and with it any provider's `running` that was only half entered or left.
            traceback.clear_frames(interrupt.__traceback__)
            raise
        except OrtError:
            raise
        except Exception as error:  # an error in a node is an OrtError by now
            raise Fail(f"While moving the run's inputs or outputs: {type(error).__name__}: {error}") from error

    def _run(self, feeds: Mapping[str, Any], fetches: Sequence[tuple[int, Place]], state: RunState) -> list[Any]:
        providers = self._providers
        guests = [feed.provider for feed in feeds.values() if type(feed) is DeviceFeed]
        guests += [place for _, place in fetches if place]
        if guests:
            # A value may belong to another session's provider. Ours does the work, so that all of it is in one queue.
            workers = {provider.memory: provider for provider in [*guests, *providers]}
            providers = _in_lock_order([*providers, *workers.values()])
            fetches = [(position, place and workers[place.memory]) for position, place in fetches]
            feeds = {
                name: replace(feed, provider=workers[feed.provider.memory]) if type(feed) is DeviceFeed else feed
                for name, feed in feeds.items()
            }
        with contextlib.ExitStack() as stack:
            for provider in providers:
                stack.enter_context(provider.running(state.trace))
            with self._lock, np.errstate(all="ignore"):
                state.check_terminate()
                outputs = self._replay(feeds, state)
                if outputs is None:
                    outputs = self._plan.run(self._place_inputs(feeds, state, {}), state)
                return self._fetch(outputs, fetches, state)

    def _place_inputs(self, feeds: Mapping[str, Any], state: RunState, placed: dict[str, Any]) -> list[Any]:
        inputs = []
        for name, place in zip(self._names, self._plan.input_places):
            if name in placed:
                inputs.append(placed.pop(name))
            elif name not in feeds:
                inputs.append(self._defaults.get(name))
            else:
                inputs.append(self._feed(name, feeds[name], place, state))
        return inputs

    def _feed(self, name: str, feed: Any, place: Place, state: RunState) -> Any:
        if type(feed) is DeviceFeed:
            return move(feed.content, feed.provider, place)
        if place is None:
            return feed
        with span(state.trace, "upload", place.name, f"input {name}", nbytes=feed.nbytes):
            return place.upload(feed)

    def _replay(self, feeds: Mapping[str, Any], state: RunState) -> list[Any] | None:
        replayer = self.replayer
        if replayer is None or not replayer.is_active or state.options.config_entries.get("gpu_graph_id") == "-1":
            return None
        if (state.trace and state.trace.observer) or not all(hasattr(feed, "shape") for feed in feeds.values()):
            return None
        memory = replayer.provider.memory
        names, inputs = [], []
        for name, place in zip(self._names, self._plan.input_places):
            if name in feeds and (place.memory if place else HOST) == memory:
                feed = feeds[name]
                names.append(name)
                inputs.append(move(feed.content, feed.provider, place) if type(feed) is DeviceFeed else feed)
        key: Any = tuple((type(feeds[name]), feeds[name].shape) if name in feeds else None for name in self._names)

        def execute(placed: list[Any]) -> list[Any]:
            by_name = dict(zip(names, placed))
            placed.clear()  # so that each input is freed after its last reader
            return self._plan.run(self._place_inputs(feeds, state, by_name), state)

        answer = replayer.run(key, inputs, execute)
        if answer is not None and state.trace:
            state.trace.replayed = answer[1]
        return answer and answer[0]

    def _fetch(self, outputs: list[Any], fetches: Sequence[tuple[int, Place]], state: RunState) -> list[Any]:
        results: list[Any] = [None] * len(fetches)
        downloads: dict[ExecutionProvider, list[int]] = {}
        for index, (position, wanted) in enumerate(fetches):
            place = self._plan.output_places[position]
            if wanted is not None:
                results[index] = wanted.keep(move(outputs[position], place, wanted))
            elif place is not None:
                downloads.setdefault(place, []).append(index)
            else:
                results[index] = _own_copy(outputs[position])
        for provider, indices in downloads.items():
            with span(state.trace, "download", provider.name, "outputs"):
                arrays = provider.download_all([outputs[fetches[index][0]] for index in indices])
            for index, array in zip(indices, arrays):
                results[index] = array
        return results

    def release_tapes(self) -> None:
        if self.replayer is not None:
            with self.replayer.provider.running(None), self._lock:
                self.replayer.release()

    def capture_status(self) -> CaptureStatus:
        return self.replayer.status() if self.replayer else CaptureStatus(None, False, 0, 0, Table([], Blocker))

    def transfers(self) -> Table[Transfer]:
        graph = self._plan.graph
        sides = [
            ("upload", graph.inputs, self._plan.input_places),
            ("download", graph.outputs, self._plan.output_places),
        ]
        rows = (
            Transfer(name_of(value), direction, place.name, dtype_name(value), dims_of(value), nbytes_of(value))
            for direction, values, places in sides
            for value, place in zip(values, places)
            if place is not None and value.const_value is None
        )
        return Table(rows, Transfer)


def _in_lock_order(providers: Iterable[ExecutionProvider]) -> list[ExecutionProvider]:
    """Two sessions that took the same two devices in different orders could wait for each other forever."""
    return sorted(dict.fromkeys(providers), key=lambda provider: provider.memory)


def _own_copy(result: Any) -> Any:
    """A host result may be a view of a feed, a constant or a frozen value, which the caller must not share."""
    if isinstance(result, list):
        return [_own_copy(each) for each in result]
    return np.array(result, order="C") if isinstance(result, np.ndarray) else result
