"""The `ortwgpu` command. Each subcommand imports what it needs, so that checking a log loads no GPU library."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence

from ortwgpu.cli.arguments import BAD_INPUT, CHECK_FAILED, INTERRUPTED, add_model_flags
from ortwgpu.support.errors import OrtError
from ortwgpu.support.imports import import_whole
from ortwgpu.version import __version__


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names come from the user's files, and not every terminal has every character.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        module, function = arguments.command
        status = getattr(import_whole(f"ortwgpu.cli.{module}"), function)(arguments)
        sys.stdout.flush()
    except OrtError as error:
        print("ortwgpu: error:", *error.message.splitlines(), file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # The reader, such as `head`, has left. Without this, Python would complain as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return CHECK_FAILED
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ortwgpu", description="An ONNX runtime on WebGPU and numpy that shows where every node ran, and why."
    )
    parser.add_argument("--version", action="version", version=f"ortwgpu {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    explain = commands.add_parser("explain", help="say where a model's nodes would run, and why")
    explain.add_argument("model", metavar="MODEL", help="an .onnx file, or a verbose .log of ONNX Runtime")
    explain.add_argument("--html", metavar="FILE", help="also save the explorer, as one HTML file that works offline")
    explain.add_argument(
        "--providers",
        nargs="+",
        metavar="NAME",
        help="in priority order (default: WebGpuExecutionProvider CPUExecutionProvider)",
    )
    add_model_flags(explain, "ortwgpu")
    explain.add_argument(
        "--limits", choices=("adapter", "browser"), help="browser: plan within the limits that every browser grants"
    )
    explain.add_argument("--json", action="store_true", help="print the report as JSON")
    explain.add_argument("--no-run", action="store_true", help="do not try a run")
    explain.add_argument("--optimized-model", metavar="FILE", help="for a log: the model that its session saved")
    explain.add_argument("--encoding", default="utf-8", help="for a log: its encoding (default: utf-8)")
    explain.set_defaults(command=("explain", "explain"))

    repair = commands.add_parser(
        "repair",
        help="rewrite a model so that a runtime's WebGPU provider runs it well",
        epilog="Exits with 1, and writes nothing, if the result still fails or is wrong.",
    )
    repair.add_argument("model", metavar="IN", help="an .onnx file, which is never changed")
    repair.add_argument("output", metavar="OUT", help="the file to write")
    add_model_flags(repair, "onnxruntime")
    repair.add_argument(
        "--allow",
        nargs="+",
        action="extend",
        default=[],
        metavar="KIND",
        help="all, approximate, assumes, interface, or a rule",
    )
    repair.add_argument("--tolerance", type=float, help="the largest relative error that the result may have")
    repair.add_argument("--json", action="store_true", help="print the report as JSON")
    repair.set_defaults(command=("repair", "repair"))

    check = commands.add_parser(
        "check",
        help="fail if a model has a copy, fallback or failure that a baseline lacks",
        epilog="Exits with 0 if it has none, 1 if it has, and 2 for bad use.",
    )
    check.add_argument("model", metavar="MODEL", help="an .onnx file")
    check.add_argument("--baseline", required=True, metavar="FILE", help="what `explain --json` printed earlier")
    add_model_flags(check, None)
    check.set_defaults(command=("explain", "check"))

    adapters = commands.add_parser("adapters", help="list the WebGPU adapters, or say how to get one")
    adapters.add_argument("--runtime", choices=("ortwgpu", "onnxruntime"), default="ortwgpu", help="the runtime to ask")
    adapters.add_argument("--device", choices=("auto", "dawn"), default="auto", help="the WebGPU option of that name")
    adapters.set_defaults(command=("adapters", "adapters"))

    self_test = commands.add_parser(
        "self-test", help="check that this machine's adapter computes rightly", epilog="Exits with 1 for a failure."
    )
    self_test.add_argument("--option", metavar="NAME=VALUE", action="append", default=[], help="such as adapterIndex=1")
    self_test.set_defaults(command=("self_test", "self_test"))

    validate = commands.add_parser(
        "validate-shader-keys",
        help="check in a log that each shader key meant one shader",
        description="Reads a verbose log or shader dump of ortwgpu or ONNX Runtime, or a Chromium debug log.",
        epilog="Exits with 1 for a conflict, a malformed block or a log without shaders, and 2 if it cannot read it.",
    )
    validate.add_argument("file", metavar="FILE", nargs="?", default="-", help="the log (default: standard input)")
    validate.add_argument("--encoding", default="utf-8", help="the log's encoding (default: utf-8)")
    validate.set_defaults(command=("validate_shader_keys", "validate_shader_keys"))
    return parser
