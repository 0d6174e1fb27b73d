"""Brings large arrays to the device through two staging buffers that are kept, and take turns.

The queue's own way makes a new staging buffer each time, which on Dawn takes several times as long as the copy.
"""

from __future__ import annotations

import functools

import numpy as np

from ortwgpu.devices.jobs import in_parts
from ortwgpu.devices.native.calls import Gpu
from ortwgpu.devices.native.library import Handle
from ortwgpu.devices.native.receipts import Receipts
from ortwgpu.support.stored import StoredBytes

_PIECE_BYTES = 32 * 2**20


class Upload:
    def __init__(self, gpu: Gpu, receipts: Receipts) -> None:
        self._gpu, self._receipts = gpu, receipts
        self._staging: list[tuple[Handle, int]] = []
        """With their sizes, the one that was used longest ago first."""

    def write(self, buffer: Handle, data: np.ndarray | StoredBytes) -> None:
        """One piece is filled while the device copies the one before."""
        for start in range(0, data.size, _PIECE_BYTES):
            self._write_piece(buffer, start, data[start : start + _PIECE_BYTES])

    def _write_piece(self, buffer: Handle, offset: int, piece: np.ndarray | StoredBytes) -> None:
        gpu = self._gpu
        # While it is mapped nobody else knows of it, so no failure can leave a mapped buffer to be submitted.
        staging, room = self._staging.pop(0) if len(self._staging) > 1 else (None, 0)
        if room < piece.size:
            room = 1 << (piece.size - 1).bit_length()
            staging = gpu.create_buffer(room, "upload")
        gpu.start_mapping(staging, piece.size, writes=True)
        gpu.wait_for_mapping()
        in_parts(
            piece.size, functools.partial(_fill, gpu.mapped_bytes(staging, piece.size, writes=True), piece, staging)
        )
        gpu.unmap(staging)
        encoder = gpu.encoder()
        gpu.encode_copy(encoder, staging, 0, buffer, offset, piece.size)
        gpu.encode_pass(encoder, [self._receipts.launch])
        self._receipts.submit(encoder)
        self._staging.append((staging, room))


def _fill(mapped: np.ndarray, piece: np.ndarray | StoredBytes, _staging: Handle, part: slice) -> None:
    """The buffer comes along so that its memory stays, even if an interrupt has ended the upload."""
    if isinstance(piece, StoredBytes):
        piece[part].read_into(mapped[part])
    else:
        np.copyto(mapped[part], piece[part])
