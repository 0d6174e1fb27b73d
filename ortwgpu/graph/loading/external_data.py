"""Weights that lie outside the model's file: beside it, in a download cache, or in memory that the caller gives."""

from __future__ import annotations

import posixpath
from pathlib import Path, PurePath

import onnx

from ortwgpu.api.options import EXTERNAL_DATA_FOLDER, SessionOptions
from ortwgpu.support.errors import InvalidArgument, InvalidProtobuf, NoSuchFile
from ortwgpu.support.files import user_path
from ortwgpu.support.stored import Data, OpenFile, Piece, StoredBytes

LFS_POINTER = b"version https://git-lfs"


class ExternalData:
    """Reads one model's external tensors. Each file is opened once."""

    def __init__(self, model_path: Path | None, options: SessionOptions) -> None:
        self._model_path, self._options = model_path, options
        self._files: dict[str, OpenFile] = {}

    def of(self, tensor: onnx.TensorProto) -> Data:
        """The data of a large file stays there."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        what = f"The weights {tensor.name!r} are external data in {location!r}"
        try:
            offset, length = int(entries.get("offset") or 0), int(entries.get("length") or 0)
            for name, content in self._options.external_files.items():
                if posixpath.normpath(name) == posixpath.normpath(location):
                    return bytes(content[offset : offset + _length(offset, length, len(content))])
            file = self._files.get(location) or self._open(location, what)
            piece = Piece(file, offset, _length(offset, length, file.size))
            if not file.is_large:
                return file.read(offset, piece.size)
            self._files[location] = file  # only these, since a model may have thousands of small files
            return StoredBytes([piece])
        except InvalidArgument:
            raise
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InvalidProtobuf(f"{what}, which cannot be read; it may be truncated: {error}") from error

    def _open(self, location: str, what: str) -> OpenFile:
        given_folder, model_path = self._options.config_entries.get(EXTERNAL_DATA_FOLDER), self._model_path
        folder = user_path(given_folder) if given_folder else model_path and model_path.parent
        if folder is None:
            raise InvalidArgument(
                f"{what}. Open the model by its path, name the data's folder in the config entry "
                f"{EXTERNAL_DATA_FOLDER!r}, or call add_external_initializers_from_files_in_memory."
            )
        file = OpenFile(_find(location, folder, model_path, what))
        if file.read(0, min(len(LFS_POINTER), file.size)) == LFS_POINTER:
            raise InvalidProtobuf(f"{what}, which is a Git LFS pointer, not the data. Run `git lfs pull` to get it.")
        return file


def _find(location: str, folder: Path, model_path: Path | None, what: str) -> Path:
    """A model may come from anyone, so it may name only what lies in its own folder, links followed."""
    allowed = [folder.resolve()]
    if model_path:
        allowed.append(model_path.resolve().parent)
    if not PurePath(location).anchor and ".." not in PurePath(location).parts:
        allowed += _download_stores(allowed[0])
    data = (folder / location).resolve()
    if not any(map(data.is_relative_to, allowed)):
        raise InvalidArgument(f"{what}, which is outside the model's folder.")
    if not data.is_file():
        raise NoSuchFile(f"{what}, which is missing. Put that file in {str(folder)!r}.")
    return data


def _download_stores(folder: Path) -> list[Path]:
    """huggingface_hub's CACHE/REPOSITORY/snapshots holds only links, into REPOSITORY/blobs or CACHE/blobs."""
    repositories = [each.parent for each in folder.parents if each.name == "snapshots" and "--" in each.parent.name]
    return [(owner / "blobs").resolve() for repository in repositories for owner in (repository, repository.parent)]


def _length(offset: int, length: int, size: int) -> int:
    """Without a length of its own, a tensor takes the rest of the file."""
    if min(offset, length) < 0 or offset + length > size:
        raise ValueError(f"it has {size:,} bytes, and they are to be {length:,} from position {offset:,}")
    return length or size - offset
