"""One session's shader cache. One key must always mean one text."""

from __future__ import annotations

import difflib
import logging
import os
import struct
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ortwgpu.driver.device import Device, Job
from ortwgpu.errors import EPFail, InvalidArgument
from ortwgpu.providers.webgpu.codegen import shaders
from ortwgpu.providers.webgpu.kernel.context import Target
from ortwgpu.providers.webgpu.kernel.dispatch import Dispatch
from ortwgpu.providers.webgpu.tape import checks
from ortwgpu.records import Shader

if TYPE_CHECKING:
    from ortwgpu.driver.native import Handle, NativeDevice

logger = logging.getLogger("ortwgpu.webgpu")
DUMP_VARIABLE = "ORT_WEBGPU_EP_SHADER_DUMP_FILE"


@dataclass
class Program:
    name: str
    key: str
    parts: dict[str, str]
    source: str
    packer: struct.Struct
    writable: tuple[bool, ...]
    """For each storage binding."""
    group_layout: Handle
    compilation: Job[tuple[Handle, float]]
    hits: int = 0

    def pipeline(self, node: str | None) -> Handle:
        """Waits until it is compiled."""
        try:
            return self.compilation.result()[0]
        except EPFail as error:
            if type(error) is not EPFail:
                raise
            raise EPFail(
                f"The WGSL of program {self.name!r} in node {node!r} does not compile. {error.message}", node
            ) from None

    def row(self) -> Shader:
        compiled = self.compilation.done() and not self.compilation.exception()
        return Shader(
            self.key, self.name, self.parts, self.hits, self.compilation.result()[1] if compiled else 0.0, self.source
        )


class ProgramCache:
    def __init__(self, device: Device, native: NativeDevice, target: Target) -> None:
        self._device, self._native, self._target = device, native, target
        self._programs: dict[Hashable, Program] = {}
        self._dump_file = target.options.shader_dump_file or os.environ.get(DUMP_VARIABLE)

    def rows(self) -> tuple[Shader, ...]:
        return tuple(program.row() for program in list(self._programs.values()))

    def find(self, dispatch: Dispatch, grid: tuple[int, int, int]) -> Program | None:
        program = self._programs.get(shaders.identity(dispatch))
        if program is not None:
            self.count_hit(program, grid)
            if self._target.options.validation_mode == "full":
                self._validate(program, shaders.generate(dispatch))
        return program

    def count_hit(self, program: Program, grid: tuple[int, int, int]) -> None:
        program.hits += 1
        logger.info('Starting program "%s" (%d, %d, %d)', program.key, *grid)

    def add(self, dispatch: Dispatch, grid: tuple[int, int, int]) -> Program:
        parts, source = shaders.key_parts(dispatch), shaders.generate(dispatch)
        key = shaders.key_text(parts)
        logger.info('Starting program "%s" (%d, %d, %d)', key, *grid)
        self._write_down(parts["name"], key, source)
        writable = checks.writable_slots(dispatch)
        checks.check_program(dispatch, source, len(writable), self._target)
        group_layout, pipeline_layout = self._native.layout(writable)
        compilation = self._device.compile(self._native, source, pipeline_layout, dispatch.trusted)
        packer = struct.Struct(shaders.uniform_format(dispatch))
        program = Program(dispatch.name, key, parts, source, packer, writable, group_layout, compilation)
        self._programs[shaders.identity(dispatch)] = program
        return program

    def _validate(self, program: Program, source: str) -> None:
        if source != program.source:
            self._write_down(program.parts["name"], program.key, source)
            lines = difflib.unified_diff(
                program.source.splitlines(), source.splitlines(), "cached", "needed", n=2, lineterm=""
            )
            raise EPFail(
                f'Shader key conflict: "{program.key}" stands for two different shaders. '
                "Something that changes the WGSL is missing from the cache hint.\n" + "\n".join(lines)
            )

    def _write_down(self, name: str, key: str, source: str) -> None:
        """In ONNX Runtime's format, so that one validator reads both."""
        title = f'=== WebGPU Shader code [{name}, Key="{key}"]'
        block = f"{title} Start ===\n\n{source}\n{title} End ===\n"
        logger.debug("\n%s", block)
        if self._dump_file:
            try:
                with open(self._dump_file, "ab", buffering=0) as dump:  # one write, as processes may share the file
                    dump.write(block.encode())
            except OSError as error:
                raise InvalidArgument(
                    f"Cannot write the shaderDumpFile {self._dump_file!r}: {error.strerror}."
                ) from error
