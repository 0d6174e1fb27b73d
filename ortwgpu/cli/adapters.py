"""`ortwgpu adapters`."""

from __future__ import annotations

import argparse
import sys

from ortwgpu.cli.arguments import CHECK_FAILED, SUCCESS
from ortwgpu.support.errors import OrtError


def adapters(arguments: argparse.Namespace) -> int:
    if arguments.runtime == "onnxruntime":
        return _adapter_of_onnxruntime()
    from ortwgpu.devices.sharing import dawn_adapters, list_adapters, why_no_adapter

    found = dawn_adapters() if arguments.device == "dawn" else list_adapters()
    if not found:
        print(why_no_adapter(), file=sys.stderr)
        return CHECK_FAILED
    for index, adapter in enumerate(found):
        kind = "software, runs on the CPU" if adapter.is_software else "hardware"
        kind += f"; tensor cores of {adapter.matrix_unit}" * bool(adapter.matrix_unit)
        print(f"{index}: {adapter.name} ({adapter.backend}; {kind}) {adapter.driver}".rstrip())
    return SUCCESS


def _adapter_of_onnxruntime() -> int:
    from ortwgpu.real.native import drivers

    try:
        started = drivers.start(with_webgpu=True)
    except OrtError as error:
        print(error.message, file=sys.stderr)
        return CHECK_FAILED
    adapter = started.adapter_for({})
    assert adapter
    kind = "software, runs on the CPU" if adapter.is_software else "hardware"
    print(f"{started.version}: {adapter.name} ({kind})")
    return SUCCESS
