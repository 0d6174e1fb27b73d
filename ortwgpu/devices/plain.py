"""A `Device` in ordinary WebGPU calls, through wgpu's public classes. Choose it with the option `device="plain"`.

It is for reading: it makes everything anew for every dispatch, and cannot tell that its device is lost.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence

import numpy as np
import wgpu

from ortwgpu.api.records import Adapter
from ortwgpu.devices.jobs import Job
from ortwgpu.devices.protocol import WALL_CLOCK, OutOfDeviceMemory, Range, Timing
from ortwgpu.devices.tape import Program, Tape
from ortwgpu.support.errors import EPFail
from ortwgpu.support.stored import StoredBytes


class PlainDevice:
    is_lost = False

    def __init__(self, adapter: Adapter) -> None:
        # An adapter is a GPU. A device is one program's connection to it, with the features that it asks for.
        found = wgpu.gpu.enumerate_adapters_sync()
        gpu = next(a for a in found if (a.info["device"], a.info["backend_type"]) == (adapter.name, adapter.backend))
        features = ["subgroup" if name == "subgroups" else name for name in adapter.features]
        self._device = gpu.request_device_sync(required_features=features)  # type: ignore[arg-type]
        self._pipelines: dict[Program, wgpu.GPUComputePipeline] = {}
        self._buffers: dict[int, wgpu.GPUBuffer] = {}
        self._numbers = itertools.count()

    def compile(self, program: Program) -> Job[float]:
        def timed() -> float:
            began = time.perf_counter()
            self._pipeline(program)
            return (time.perf_counter() - began) * 1e3

        job = Job(timed)
        job.exception()  # wgpu's classes keep errors in one place for all threads, so one compiles at a time
        return job

    def _pipeline(self, program: Program) -> wgpu.GPUComputePipeline:
        """A pipeline is a compiled shader, with a layout that says what kinds of buffer it binds."""
        if program not in self._pipelines:
            kinds = [*("storage" if writable else "read-only-storage" for writable in program.writable), "uniform"]
            entries = [
                {"binding": n, "visibility": "COMPUTE", "buffer": {"type": kind}} for n, kind in enumerate(kinds)
            ]
            group_layout = self._device.create_bind_group_layout(entries=entries)
            layout = self._device.create_pipeline_layout(bind_group_layouts=[group_layout])
            try:
                stage = {"module": self._device.create_shader_module(code=program.source), "entry_point": "main"}
                self._pipelines[program] = self._device.create_compute_pipeline(layout=layout, compute=stage)
            except wgpu.GPUError as error:
                raise EPFail(str(error)) from error
        return self._pipelines[program]

    def allocate(self, size: int) -> int:
        number = next(self._numbers)
        try:
            self._buffers[number] = self._device.create_buffer(size=size, usage="STORAGE|COPY_SRC|COPY_DST")
        except wgpu.GPUOutOfMemoryError as error:
            raise OutOfDeviceMemory(str(error)) from error
        return number

    def release(self, buffer: int) -> None:
        del self._buffers[buffer]

    def write(self, buffer: int, data: np.ndarray | StoredBytes) -> None:
        self._device.queue.write_buffer(self._buffers[buffer], 0, np.asarray(data))

    def run(self, tape: Tape, buffers: Sequence[int]) -> None:
        self._submit(tape, buffers, range(len(tape.grids)))

    def _submit(self, tape: Tape, buffers: Sequence[int], indices: Sequence[int]) -> None:
        """Commands are written down by an encoder, and do nothing until they are submitted to the queue."""
        outline, encoder = tape.outline, self._device.create_command_encoder()
        uniforms = self._device.create_buffer_with_data(data=tape.uniforms, usage="UNIFORM")
        compute = encoder.begin_compute_pass()
        for index in indices:
            command = outline.commands[index]
            bound = [(self._buffers[buffers[number]], segment) for number, segment in command.bindings]
            ranges = [(buffer, *outline.range_of(segment, buffer.size)) for buffer, segment in bound]
            ranges.append((uniforms, command.uniform_offset, command.uniform_size))
            # A bind group says which buffers the shader's bindings stand for.
            entries = [
                {"binding": slot, "resource": {"buffer": buffer, "offset": offset, "size": size}}
                for slot, (buffer, offset, size) in enumerate(ranges)
            ]
            pipeline = self._pipeline(outline.programs[command.program])
            group = self._device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
            compute.set_pipeline(pipeline)
            compute.set_bind_group(0, group)
            compute.dispatch_workgroups(*tape.grids[index])
        compute.end()
        self._device.queue.submit([encoder.finish()])

    def time(self, tape: Tape, buffers: Sequence[int]) -> Timing:
        moments = [time.perf_counter() * 1e6]
        for index in range(len(tape.grids)):
            self._submit(tape, buffers, [index])
            self._device.queue.on_submitted_work_done_sync()
            moments.append(time.perf_counter() * 1e6)
        return Timing(WALL_CLOCK, [(start - moments[0], stop - start) for start, stop in itertools.pairwise(moments)])

    def read(self, ranges: Sequence[Range]) -> list[np.ndarray]:
        queue = self._device.queue
        queue.on_submitted_work_done_sync()
        return [np.array(queue.read_buffer(self._buffers[number], *place), np.uint8) for number, *place in ranges]
