"""Writing files so that an interrupt or a full disk never leaves half of one."""

from __future__ import annotations

import os
import uuid
from pathlib import Path

from ortwgpu.errors import Fail


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> Path:
    target = Path(path)
    draft = target.parent / f".ortwgpu-{uuid.uuid4().hex}.tmp"
    try:
        try:
            draft.write_bytes(content.encode() if isinstance(content, str) else content)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise Fail(f"Cannot write {str(target)!r}: {error.strerror}.") from error
    return target
