"""Memory that a script names by its address, as ONNX Runtime's bindings let it."""

from __future__ import annotations

import ctypes
import math
import os

import numpy as np


def array_at(address: int, dtype: np.dtype, shape: tuple[int, ...], *, writable: bool) -> np.ndarray:
    """A view of that memory, which the caller must keep alive. Raises ValueError where the process has none."""
    size = math.prod(shape) * dtype.itemsize
    if dtype.hasobject:
        raise ValueError("strings have no layout in memory")
    if size == 0:
        return np.empty(shape, dtype)
    if not 0 < address < address + size < 2 ** (8 * ctypes.sizeof(ctypes.c_void_p)):
        raise ValueError("that is no address")
    memory = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))
    _probe([memory[:1], memory[-1:]], writable)
    return memory.view(dtype).reshape(shape)


def _probe(samples: list[np.ndarray], writable: bool) -> None:
    """Touching a wrong address would end the process. The system only reports it, so it goes first, through a pipe."""
    read_end, write_end = os.pipe()
    with open(read_end, "rb", buffering=0) as reader, open(write_end, "wb", buffering=0) as writer:
        try:
            for sample in samples:
                writer.write(sample.data)
                if writable:
                    reader.readinto(sample.data)
        except OSError as error:
            raise ValueError(f"this process has no such memory to {'write' if writable else 'read'}") from error
