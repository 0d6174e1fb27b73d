"""How kernels that reduce along rows share a row between threads."""

from __future__ import annotations

import math
from typing import Any

from ortwgpu.providers.webgpu.kernel.context import MOST_ITERATIONS, KernelContext

_ENOUGH_THREADS = 32_768
_MOST_LANES = 256
_PASSES = 3
LONGEST_ROW = _MOST_LANES * (MOST_ITERATIONS // _PASSES)
"""Elements that one workgroup can go over three times. Kernels cut longer rows into pieces."""


def row_dispatch(k: KernelContext, rows: int, length: int, is_strided: bool = False) -> dict[str, Any]:
    """Arguments of `dispatch` for a template that includes `rows.wgsl`. `length` counts what `get` returns."""
    if k.target.is_software or (is_strided and rows >= _ENOUGH_THREADS):
        # Barriers are slow in software; and with strided rows, neighbouring rows are neighbours in memory.
        lanes = 1 if length <= 4096 else _MOST_LANES
    elif length <= 8:
        lanes = 1
    elif length <= 256:
        lanes = 8 if length <= 64 and rows * 8 >= _ENOUGH_THREADS else 32
    else:
        lanes = 32 if rows * 32 >= _ENOUGH_THREADS and length <= 4096 else _MOST_LANES
    size = max(lanes, 8 if k.target.is_software else 64)
    return {
        "groups": math.ceil(rows / (size // lanes)),
        "workgroup_size": size,
        "uniforms": {"rows": rows, "length": length},
        "constants": {"lanes": lanes},
        "reason": f"{lanes} threads share each row" if lanes > 1 else "one thread takes a whole row",
    }


def merged(arguments: dict[str, Any], **more: dict[str, Any]) -> dict[str, Any]:
    """`row_dispatch`'s arguments with more uniforms and constants."""
    return arguments | {name: arguments[name] | values for name, values in more.items()}
