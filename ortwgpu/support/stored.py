"""Weights that stay in their file, and are read whenever they are needed.

Mapping the file into memory would be shorter. But if the user then saved another model over it, the next read would
give other numbers, or end the process. Here each read checks that the file is still the same.
"""

from __future__ import annotations

import math
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ortwgpu.support.errors import Fail

STREAMED_FROM_BYTES = 256 * 2**20
"""A smaller file is read at once, and may change afterwards."""


class OpenFile:
    """It stays readable if its name is removed, or given to another file."""

    def __init__(self, path: Path) -> None:
        self._path, self._file, self._position = path, path.open("rb", buffering=0), threading.Lock()
        weakref.finalize(self, self._file.close)
        self._version = self._current_version()
        self.size = self._version[0]
        self.is_large = self.size >= STREAMED_FROM_BYTES

    def _current_version(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def read(self, offset: int, size: int) -> bytearray:
        self.read_into(memoryview(data := bytearray(size)), offset)
        return data

    def read_into(self, target: memoryview, offset: int) -> None:
        while target and (count := self._read_some(target, offset)):
            target, offset = target[count:], offset + count
        if target or self._current_version() != self._version:
            raise Fail(
                f"{str(self._path)!r} has changed since the model was opened, and its weights are needed from there. "
                "Open the model again."
            )

    def _read_some(self, target: memoryview, offset: int) -> int:
        target = target[: 2**30]  # macOS refuses 2 GiB at once
        if hasattr(os, "preadv"):  # it has no position that threads or forked processes would share
            return os.preadv(self._file.fileno(), [target], offset)
        with self._position:
            self._file.seek(offset)
            return self._file.readinto(target) or 0


class Piece(NamedTuple):
    file: OpenFile
    offset: int
    size: int


class StoredBytes:
    """Pieces of files, end to end. It can be sliced like an array of bytes, and `np.asarray` reads it."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self.pieces, self.size = pieces, sum(piece.size for piece in pieces)

    def __getitem__(self, part: slice) -> StoredBytes:
        (start, stop, _), pieces = part.indices(self.size), []
        for file, offset, size in self.pieces:
            if max(start, 0) < min(stop, size):
                pieces.append(Piece(file, offset + max(start, 0), min(stop, size) - max(start, 0)))
            start, stop = start - size, stop - size
        return StoredBytes(pieces)

    def read_into(self, array: np.ndarray) -> None:
        start = 0
        for file, offset, size in self.pieces:
            file.read_into(array[start : start + size].data, offset)
            start += size

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        self.read_into(array := np.empty(self.size, np.uint8))
        return array


class StoredArray:
    """It has an array's `shape`, `dtype`, `size` and `nbytes`. `np.asarray` reads it, once for all who hold it."""

    def __init__(self, data: StoredBytes, dtype: np.dtype, shape: Sequence[int]) -> None:
        self.data, self.dtype, self.shape = data, dtype, tuple(shape)
        self.size, self.nbytes = math.prod(shape), data.size
        if self.size * dtype.itemsize != data.size or min(shape, default=0) < 0:
            raise ValueError(f"{data.size:,} bytes are not {dtype}{list(shape)}")
        self._held: Callable[[], np.ndarray | None] = lambda: None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if (read := self._held()) is None:
            read = np.asarray(self.data)
            read.flags.writeable = False
            self._held = weakref.ref(read)
        return np.array(read.view(self.dtype).reshape(self.shape), dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        """An open file cannot be pickled."""
        return np.asarray, (np.asarray(self),)


Data = bytes | bytearray | StoredBytes
Weight = np.ndarray | StoredArray
