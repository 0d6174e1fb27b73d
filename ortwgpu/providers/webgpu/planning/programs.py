"""One session's shader cache. One key must always mean one text."""

from __future__ import annotations

import difflib
import logging
import os
import struct
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from ortwgpu.api.records import Shader
from ortwgpu.devices.jobs import Job
from ortwgpu.devices.protocol import Device
from ortwgpu.devices.tape import Program
from ortwgpu.providers.webgpu.codegen import shaders
from ortwgpu.providers.webgpu.codegen.complaints import in_own_lines
from ortwgpu.providers.webgpu.kernel.context import Target
from ortwgpu.providers.webgpu.kernel.dispatch import Dispatch
from ortwgpu.providers.webgpu.options import BINDING_ALIGNMENT
from ortwgpu.providers.webgpu.planning import checks
from ortwgpu.support.errors import EPFail, InvalidArgument

logger = logging.getLogger("ortwgpu.webgpu")
DUMP_VARIABLE = "ORT_WEBGPU_EP_SHADER_DUMP_FILE"


@dataclass(eq=False)
class CachedProgram:
    program: Program
    key: str
    parts: dict[str, str]
    packer: struct.Struct
    """For its uniforms, padded to where the next command's may begin."""
    compilation: Job[float]
    own_text: str | None
    uses: int = 0

    @property
    def name(self) -> str:
        return self.program.name

    @property
    def is_compiled(self) -> bool:
        return self.compilation.done() and not self.compilation.exception()

    def wait(self, node: str | None) -> None:
        try:
            self.compilation.result()
        except EPFail as error:
            if type(error) is not EPFail:
                raise
            own = self.own_text
            said = error.message if own is None else in_own_lines(error.message, self.program.source, own)
            message = f"The WGSL of program {self.name!r} in node {node!r} does not compile. {said}"
            raise checks.BrokenRule(message, node, "compiles") from None

    def row(self) -> Shader:
        compile_ms = self.compilation.result() if self.is_compiled else 0.0
        return Shader(self.key, self.name, self.parts, max(self.uses - 1, 0), compile_ms, self.program.source)


class ProgramCache:
    _device: Device

    def __init__(self, target: Target) -> None:
        self._target = target
        self.validates = target.options.validation_mode == "full"
        self._programs: dict[Hashable, CachedProgram] = {}
        self._dump_file = target.options.shader_dump_file or os.environ.get(DUMP_VARIABLE)

    def move_to(self, device: Device) -> None:
        self._device = device
        for cached in self._programs.values():
            cached.compilation = device.compile(cached.program)

    def rows(self) -> tuple[Shader, ...]:
        return tuple(program.row() for program in list(self._programs.values()))

    def find(self, dispatch: Dispatch) -> CachedProgram:
        identity = shaders.identity(dispatch)
        cached = self._programs.get(identity)
        if cached is None:
            cached = self._programs[identity] = self._make(dispatch)
        elif self.validates:
            self._validate(cached, shaders.generate(dispatch))
        return cached

    @staticmethod
    def count_uses(programs: Iterable[CachedProgram]) -> None:
        for program in programs:
            program.uses += 1

    def _make(self, dispatch: Dispatch) -> CachedProgram:
        source = shaders.generate(dispatch)
        parts = shaders.key_parts(dispatch, source)
        key = shaders.key_text(parts)
        self._write_down(parts["name"], key, source)
        program = Program(dispatch.name, source, checks.writable_slots(dispatch), dispatch.trusted)
        checks.check_program(dispatch, source, len(program.writable), self._target)
        codes = shaders.uniform_format(dispatch)
        packer = struct.Struct(f"{codes}{-4 * len(codes) % BINDING_ALIGNMENT}x")
        return CachedProgram(program, key, parts, packer, self._device.compile(program), dispatch.own_text)

    def _validate(self, program: CachedProgram, source: str) -> None:
        if source != program.program.source:
            self._write_down(program.parts["name"], program.key, source)
            lines = difflib.unified_diff(
                program.program.source.splitlines(), source.splitlines(), "cached", "needed", n=2, lineterm=""
            )
            raise checks.BrokenRule(
                f'Shader key conflict: "{program.key}" stands for two different shaders. '
                "Something that changes the WGSL is missing from the cache hint.\n" + "\n".join(lines),
                rule="keys",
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
