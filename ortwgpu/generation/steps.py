"""One step of a decoder after another, with its cache held in the fastest way that the runtime and the model allow."""

from __future__ import annotations

from typing import cast

import numpy as np

from ortwgpu.generation.decoder import Decoder
from ortwgpu.providers import ExecutionProvider
from ortwgpu.providers.base import HOST
from ortwgpu.runtime.values import OrtValue
from ortwgpu.sessions.base import Session
from ortwgpu.sessions.inference import InferenceSession

_ROOM = 256
"""Capacities are multiples of this, so that one generation can replay the tapes of another."""


class WithArrays:
    """The cache comes back from each run and goes into the next. Without one, each run takes the whole sequence."""

    def __init__(self, session: Session, decoder: Decoder) -> None:
        self._session, self._decoder, self._held = session, decoder, 0
        self._kept = {name: decoder.empty(name, decoder.fixed_capacity or 0) for name in decoder.successors}

    def last_logits(self, tokens: list[int]) -> np.ndarray:
        decoder = self._decoder
        feeds = decoder.feeds(tokens[self._held :], len(tokens), decoder.fixed_capacity or len(tokens))
        logits, *kept = self._session.run([decoder.logits, *decoder.successors.values()], feeds | self._kept)
        self._kept, self._held = dict(zip(self._kept, kept)), len(tokens) if kept else 0
        return logits.reshape(-1, logits.shape[-1])[-1]

    def close(self) -> None:
        self._kept = {}


class OnDevice:
    """The cache never leaves the device. Where it is one buffer as both past and present, no shape changes either."""

    def __init__(self, session: InferenceSession, decoder: Decoder, provider: ExecutionProvider) -> None:
        self._session, self._decoder, self._provider = session, decoder, provider
        self._binding, self._kept = session.io_binding(), dict[str, OrtValue]()
        self._shared, self._capacity, self._held = decoder.caches if decoder.shares_buffers else [], 0, 0

    def last_logits(self, tokens: list[int]) -> np.ndarray:
        decoder, binding, provider = self._decoder, self._binding, self._provider
        new = tokens[self._held :]
        if not self._kept or (self._shared and len(tokens) > self._capacity):
            self._make_room(len(tokens))
        for name, array in decoder.feeds(new, len(tokens), self._capacity or len(tokens)).items():
            binding.bind_cpu_input(name, array)
        # A prompt's logits can be a gigabyte, and only the last token's are needed.
        binding.output_places[decoder.logits] = provider if len(new) > 1 else None
        self._session.run_with_iobinding(binding)
        results = dict(zip(binding.output_places, binding.get_outputs()))
        for name in self._kept.keys() - self._shared:
            self._kept[name] = results[decoder.successors[name]]
            binding.bind_ortvalue_input(name, self._kept[name])
        self._held, logits = len(tokens) if self._kept else 0, results[decoder.logits]
        array = logits.content
        if logits.provider:
            with provider.running(None):
                array = provider.download_last(array, -2)
        return array.reshape(-1, array.shape[-1])[-1]

    def _make_room(self, tokens: int) -> None:
        """At first, and when the buffers are full. They double, so that is rare."""
        decoder, before = self._decoder, self._capacity
        if self._shared:
            self._capacity = decoder.fixed_capacity or (max(tokens + _ROOM // 2, 2 * before) // _ROOM + 1) * _ROOM
        for name in self._shared if self._kept else decoder.successors:
            array = decoder.empty(name, self._capacity)
            if before:
                array[..., :before, :] = self._kept[name].numpy()
            self._kept[name] = value = OrtValue.on(self._provider, array)
            self._binding.bind_ortvalue_input(name, value)
            if name in self._shared:
                self._binding.bind_ortvalue_output(decoder.successors[name], value)
            else:
                self._binding.output_places[decoder.successors[name]] = self._provider

    def close(self) -> None:
        self._kept.clear()
        self._binding.clear_binding_inputs()
        self._binding.clear_binding_outputs()
        with self._provider.running(None):
            self._provider.free_spare_memory()


def steps_of(session: Session, decoder: Decoder) -> WithArrays | OnDevice:
    """Only providers that live in this process can keep values from one run to the next."""
    readers = {row.provider for row in session.assignments}
    provider = next((each for each in session.providers if each.memory != HOST and each.name in readers), None)
    return OnDevice(cast(InferenceSession, session), decoder, provider) if provider else WithArrays(session, decoder)
