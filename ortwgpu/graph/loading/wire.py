"""As much of protobuf's encoding as it takes to read and write a model's weights apart from the rest of its file.

Protobuf would hold the whole file in memory beside the weights. A message is a row of fields. Each starts with its
number and its kind, and one that holds bytes or a message goes on with its length.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import BinaryIO

import onnx

from ortwgpu.support.stored import Data

GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER
_VARINT, _HAS_LENGTH = 0, 2
_FIXED_LENGTHS = {1: 8, 5: 4}
_WORTH_LIFTING = 2**16  # bytes


def header(number: int, length: int) -> bytes:
    """What comes before the content of a field."""
    return _varint(number << 3 | _HAS_LENGTH) + _varint(length)


def read_apart(file: BinaryIO, read: Callable[[int], Data]) -> tuple[bytes, dict[bytes, Data]]:
    """A model with a short token in place of each large initializer's `raw_data`, and the data of each token.

    `read` takes that many bytes from the file's position.
    """
    lifted: dict[bytes, Data] = {}

    def lift(size: int) -> bytes:
        lifted[token := os.urandom(16)] = read(size)
        return token

    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return _replace(file, size, (GRAPH, INITIALIZER, RAW_DATA), lift), lifted


def _replace(file: BinaryIO, size: int, numbers: Sequence[int], change: Callable[[int], bytes]) -> bytes:
    """The next `size` bytes, with the large fields changed that these numbers lead to, from the outside in."""
    if not numbers:
        return change(size)
    parts: list[bytes] = []
    end = file.tell() + size
    while (start := file.tell()) < end:
        number, kind = divmod(_read_varint(file), 8)
        if kind not in (_VARINT, _HAS_LENGTH, *_FIXED_LENGTHS):
            raise ValueError(f"there is no field at position {start:,}")
        value = _FIXED_LENGTHS.get(kind) or _read_varint(file)
        length = 0 if kind == _VARINT else value
        if (stop := file.tell() + length) > end:
            raise ValueError(f"the field at position {start:,} is cut short")
        if number == numbers[0] and length >= _WORTH_LIFTING:
            content = _replace(file, length, numbers[1:], change)
            parts += header(number, len(content)), content
        else:
            file.seek(start)
            parts.append(file.read(stop - start))
    return b"".join(parts)


def _varint(value: int) -> bytes:
    """Seven bits a byte, lowest first. The eighth says that more follow."""
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise ValueError(f"the number before position {file.tell():,} has no end")
