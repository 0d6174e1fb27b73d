"""Saves a model with its weights, one tensor at a time, so that saving never holds a second copy of them."""

from __future__ import annotations

import contextlib
import itertools
import mmap
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import EncodeError

from ortwgpu.graph.loading import wire
from ortwgpu.graph.loading.source import format_of
from ortwgpu.graph.loading.tensors import all_tensors, attributes_of
from ortwgpu.graph.loading.weights import as_tensor, is_external, is_weight, stand_in, without_field, without_weights
from ortwgpu.support.errors import Fail, InvalidArgument
from ortwgpu.support.files import user_path, writing
from ortwgpu.support.stored import Weight

Weights = Mapping[str, Weight | ir.TensorProtocol]
"""By name, the data of those initializers of the main graph that are marked as external."""

_ALIGNMENT = 64


def save_model(
    model: ir.Model | onnx.ModelProto,
    path: str | os.PathLike[str],
    *,
    weights: Weights | None = None,
    external_data: bool = False,
) -> Path:
    """Write the model in the format that onnx gives the path's extension. A failure leaves what was there.

    With `external_data`, or above 2 GB, the weights go to `<path>.data`. If another model needs a file of that name,
    they go to `<path>.1.data`. `weights` completes a skeleton: `save_model(s.skeleton, path, weights=s.weights)`.
    """
    target = user_path(path)
    skeleton, own = without_weights(model)
    given = {name: as_tensor(data) if isinstance(data, Weight) else data for name, data in (weights or {}).items()}
    absent = {each.name for each in skeleton.graph.initializer if is_external(each)}
    held = {name: tensor for name, tensor in (given | own).items() if name in absent}
    for each in all_tensors(skeleton.graph, attributes_of(skeleton)):
        if is_external(each) and each.name not in held:
            raise InvalidArgument(f"Cannot save the model: the data of {each.name!r} is in a file that was not loaded.")
    if external_data or not _fits_one_file(skeleton, held):
        _save_apart(skeleton, held, target)
    else:
        _write_model(skeleton, held, target)
    return target


def _fits_one_file(skeleton: onnx.ModelProto, held: Mapping[str, ir.TensorProtocol]) -> bool:
    try:
        return skeleton.ByteSize() + sum(each.nbytes for each in held.values()) < onnx.checker.MAXIMUM_PROTOBUF
    except EncodeError:
        return False


def _write_model(skeleton: onnx.ModelProto, inline: Mapping[str, ir.TensorProtocol], target: Path) -> None:
    """Protobuf would build the whole file in memory, so the few bytes around each weight are written here."""
    form = format_of(target)
    for each in skeleton.graph.initializer:
        if each.name in inline:
            each.ClearField("data_location")
            each.ClearField("external_data")
            if form != "protobuf":
                each.raw_data = inline[each.name].tobytes()
    with writing(target) as file:
        if form != "protobuf":
            file.write(onnx.serialization.registry.get(form).serialize_proto(skeleton))
            return
        parts: list[tuple[bytes, Any]] = [(without_field(skeleton.graph, "initializer").SerializeToString(), None)]
        for each in skeleton.graph.initializer:
            start, tensor = each.SerializeToString(), inline.get(each.name)
            size = 0 if tensor is None else tensor.nbytes
            start += b"" if tensor is None else wire.header(wire.RAW_DATA, size)
            parts.append((wire.header(wire.INITIALIZER, len(start) + size) + start, tensor))
        size = sum(len(start) for start, _ in parts) + sum(tensor.nbytes for tensor in inline.values())
        file.write(without_field(skeleton, "graph").SerializeToString() + wire.header(wire.GRAPH, size))
        for start, tensor in parts:
            file.write(start)
            if tensor is not None:
                _write_tensor(tensor, file)


def _write_tensor(tensor: ir.TensorProtocol, file: BinaryIO) -> None:
    if isinstance(tensor, ir.Tensor) and tensor.dtype.bitwidth >= 8:
        file.write(np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8).data)
    elif file.write(tensor.tobytes()) != tensor.nbytes:
        raise InvalidArgument(f"Cannot save the model: the data of {tensor.name!r} does not fit its shape.")


def _save_apart(skeleton: onnx.ModelProto, held: Mapping[str, ir.TensorProtocol], target: Path) -> None:
    """Two files cannot be replaced at once. So the data gets a new name, and the model is the only one replaced."""
    if Path(os.path.realpath(target)).parent != target.parent.resolve() or (target.exists() and not target.is_file()):
        raise Fail(f"Cannot write {str(target)!r}: its weights must lie beside it, and it is a link or not a file.")
    outdated = next((each for each in _data_names(target) if _is_outdated(each, target, held)), None)
    data = next(each for each in _data_names(target) if not os.path.lexists(each))
    moved = []
    try:
        with writing(data, like=outdated or target) as file:
            for each, tensor in _tensors_to_move(skeleton, held):
                file.write(bytes(-file.tell() % _ALIGNMENT))
                place = stand_in(each, location=data.name, offset=file.tell(), length=tensor.nbytes)
                _write_tensor(tensor, file)
                each.CopyFrom(place)
                moved.append(each)
        _write_model(skeleton, {}, target)
        if outdated:  # take its name, which the user's program may know
            with contextlib.suppress(OSError):  # some file systems have no hard links
                outdated.unlink()
                os.link(data, outdated)
                for each in moved:
                    each.external_data[0].value = outdated.name
                _write_model(skeleton, {}, target)
    finally:
        for ours in filter(None, [data, outdated]):
            if ours.exists() and not _names(target, ours):
                ours.unlink()


def _tensors_to_move(
    skeleton: onnx.ModelProto, held: Mapping[str, ir.TensorProtocol]
) -> Iterator[tuple[onnx.TensorProto, ir.TensorProtocol]]:
    for each in all_tensors(skeleton.graph, attributes_of(skeleton)):
        if is_external(each) or is_weight(each.dims, each.data_type):
            yield each, held[each.name] if is_external(each) else ir.serde.deserialize_tensor(each)


def _data_names(target: Path) -> Iterator[Path]:
    """Up to the first that is free, and one more: an earlier save may have skipped one."""
    free = 0
    for number in itertools.count():
        yield (data := target.with_name(f"{target.name}.{number}.data" if number else f"{target.name}.data"))
        if (free := free + (not os.path.lexists(data))) == 2:
            return


def _is_outdated(data: Path, target: Path, held: Mapping[str, ir.TensorProtocol]) -> bool:
    """Whether only the model that is being replaced needs this file."""
    if not data.is_file() or data.is_symlink() or not _names(target, data):
        return False
    if any(isinstance(tensor, ir.ExternalTensor) and data.samefile(tensor.path) for tensor in held.values()):
        return False
    others = [each for each in target.parent.iterdir() if ".onnx" in each.name.lower() and each.suffix != ".data"]
    return not any(_names(each, data) and not each.samefile(target) for each in others)


def _names(model: Path, data: Path) -> bool:
    """Whether the model's file holds the data file's name. One that cannot be read may."""
    if not model.is_file() or not model.stat().st_size:
        return False
    try:
        with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(os.fsencode(data.name)) >= 0
    except OSError:
        return True
