"""The user's own copy of the npm package, so that what is examined is the version that they ship."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from ortwgpu.support.errors import InvalidArgument, NoSuchFile
from ortwgpu.support.files import user_path

NAME = "onnxruntime-web"
ENTRIES = {f"{NAME}/webgpu": "ort.webgpu.bundle.min.mjs", NAME: "ort.bundle.min.mjs"}
"""For each import, the file in `dist/` that a bundler takes for it."""
_WASM = re.compile(rb"ort-wasm[\w.-]*\.wasm")


@dataclass(frozen=True)
class Build:
    """One import of one copy of the package. Its two files are all of that folder that a page is ever sent."""

    entry: str
    version: str
    folder: Path
    module: Path
    wasm: Path


def find_build(entry: str, package: str | os.PathLike[str] | None = None) -> Build:
    if not isinstance(entry, str) or entry not in ENTRIES:
        raise InvalidArgument(f"`entry` is the import that your app uses: {' or '.join(map(repr, ENTRIES))}.")
    folder = _nearest() if package is None else user_path(package)
    try:
        version = json.loads((folder / "package.json").read_bytes())["version"]
        module = folder / "dist" / ENTRIES[entry]
        wasm = module.with_name(_WASM.findall(module.read_bytes())[0].decode())
        wasm.stat()
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise NoSuchFile(
            f"{os.fspath(folder)!r} is not a whole copy of {NAME}, 1.19 or newer ({error}). Get one: npm install {NAME}"
        ) from error
    return Build(entry, str(version), folder.resolve(), module.resolve(), wasm.resolve())


def _nearest() -> Path:
    """As Node finds a package: in this folder's `node_modules`, or in that of the nearest folder above."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (found := folder / "node_modules" / NAME).is_dir():
            return found
    raise NoSuchFile(
        f"There is no node_modules/{NAME} in or above {os.fspath(here)!r}. Give its folder as `package`, or install "
        f"it here: npm install {NAME}"
    )
