"""Reads a model file and sets its weights aside, so that everything after works on a small skeleton."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
import onnx_ir as ir

from ortwgpu.api.options import SessionOptions
from ortwgpu.graph.loading import wire
from ortwgpu.graph.loading.external_data import LFS_POINTER, ExternalData
from ortwgpu.graph.loading.size_limits import admit
from ortwgpu.graph.loading.tensors import all_tensors, attributes_of, make_dense, replace_initializers
from ortwgpu.graph.loading.weights import as_array, is_external, is_weight, on_bytes, stand_in, without_weights
from ortwgpu.support.errors import InvalidArgument, InvalidGraph, InvalidProtobuf, NoSuchFile, did_you_mean
from ortwgpu.support.files import user_path
from ortwgpu.support.stored import Data, OpenFile, Piece, StoredArray, StoredBytes, Weight

_Aside = dict[str, ir.TensorProtocol]


@dataclass(frozen=True)
class ModelSource:
    """A model as it was read. Sessions built from it share its weights, and none changes it."""

    skeleton: onnx.ModelProto
    weights: dict[str, Weight]
    """Those of a large file stay there. `np.asarray` gives any as an array."""
    path: Path | None = None

    @property
    def name(self) -> str:
        return self.path.name if self.path else self.skeleton.graph.name

    @property
    def nbytes(self) -> int:
        """Of the graph and all its weights, as a file would hold them."""
        apart = (each for each in self.skeleton.graph.initializer if each.name in self.weights)
        bits = sum(self.weights[each.name].size * ir.DataType(each.data_type).bitwidth for each in apart)
        return self.skeleton.ByteSize() + bits // 8

    def as_proto(self) -> onnx.ModelProto:
        """A copy that holds its weights."""
        proto = onnx.ModelProto()
        proto.CopyFrom(self.skeleton)
        for each in (each for each in proto.graph.initializer if each.name in self.weights):
            each.raw_data = ir.Tensor(self.weights[each.name], ir.DataType(each.data_type)).tobytes()
            each.ClearField("external_data")
            each.ClearField("data_location")
        return proto

    def checked_dimensions(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """Sizes for free dimensions by name, each of which an input must have."""
        if not isinstance(sizes, Mapping):
            raise InvalidArgument(f"Dimensions are a dict such as {{'batch_size': 1}}, not {sizes!r}.")
        dims = (dim for value in self.skeleton.graph.input for dim in value.type.tensor_type.shape.dim)
        free = {dim.dim_param for dim in dims} - {""}
        for name, size in sizes.items():
            if name not in free:
                raise InvalidArgument(f"The model has no free dimension {name!r}. {did_you_mean(str(name), free)}")
            if isinstance(size, bool) or not isinstance(size, int | np.integer) or size < 0:
                raise InvalidArgument(f"The size of {name!r} must be a whole number, not {size!r}.")
        return {name: int(size) for name, size in sizes.items()}


def read_model(model: Any, options: SessionOptions | None = None) -> ModelSource:
    """`model` is a path, bytes, an `onnx.ModelProto`, an `onnx_ir.Model`, or an object that has one."""
    if isinstance(source := getattr(model, "source", model), ModelSource):
        return source
    model = getattr(model, "model", model)
    options = options or SessionOptions()
    proto, aside, path = _open(model)
    admit(proto)
    attributes, external = attributes_of(proto), ExternalData(path, options)
    for index, tensor in enumerate(all_tensors(proto.graph, attributes)):
        is_main = index < len(proto.graph.initializer)
        # The data of an initializer that is replaced need not exist.
        if is_external(tensor) and not (is_main and tensor.name in aside) and tensor.name not in options.initializers:
            _give_data(tensor, external.of(tensor), aside if is_main else None)
    make_dense(proto.graph, attributes)
    replace_initializers(proto.graph, options.initializers)
    weights = _take_weights(proto.graph, aside)
    # Protobuf frees a cleared field only with its whole message.
    return ModelSource(onnx.ModelProto.FromString(proto.SerializeToString()), weights, path)


def read_proto(model: Any) -> tuple[onnx.ModelProto, Path | None]:
    """The caller's own copy of the model, without its external data, and the path of its file."""
    proto, aside, path = _open(model)
    for tensor in proto.graph.initializer:
        if tensor.name in aside:
            _give_data(tensor, aside.pop(tensor.name).tobytes(), None)
    return proto, path


def _open(model: Any) -> tuple[onnx.ModelProto, _Aside, Path | None]:
    path = None
    if isinstance(model, onnx.ModelProto | ir.Model):
        if isinstance(model, onnx.ModelProto):
            admit(model)  # copying one that is nested too deeply fails
        proto, aside = without_weights(model)
    elif isinstance(model, bytes | bytearray | memoryview):
        proto, aside = _parse(io.BytesIO(model), "protobuf", "The model's bytes")
    elif isinstance(model, str | os.PathLike):
        path = user_path(model)
        proto, aside = _read_file(path)
    else:
        raise InvalidArgument(f"A model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}.")
    if not proto.HasField("graph") or not proto.opset_import:
        missing = "opset" if proto.HasField("graph") else "graph"
        raise InvalidProtobuf(f"The model has no {missing}: the file is cut short, or is not an ONNX model.")
    return proto, aside, path


def format_of(path: Path) -> str:
    """The format that onnx gives the path's extension."""
    return onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower()) or "protobuf"


def _read_file(path: Path) -> tuple[onnx.ModelProto, _Aside]:
    try:
        if path.stat().st_size <= onnx.checker.MAXIMUM_PROTOBUF:
            with path.open("rb") as file:
                if not file.seekable():
                    return _parse(io.BytesIO(file.read()), format_of(path), repr(str(path)))
                return _parse(file, format_of(path), repr(str(path)), OpenFile(path))
    except OSError as error:
        raise NoSuchFile(f"Cannot read the model {str(path)!r}: {error.strerror}.") from error
    raise InvalidProtobuf(f"{str(path)!r} is larger than the 2 GB that an ONNX file can be. Is it the external data?")


def _parse(file: BinaryIO, form: str, what: str, kept: OpenFile | None = None) -> tuple[onnx.ModelProto, _Aside]:
    """`kept` is the same file, in which its weights may stay."""

    def read(size: int) -> Data:
        if kept and kept.is_large:
            return StoredBytes([Piece(kept, file.seek(size, os.SEEK_CUR) - size, size)])
        return file.read(size)

    start = file.read(200)
    _refuse_other_files(start, what)
    if start.startswith(b"\x08"):  # a binary model's first field; runtimes save in binary under any name
        form = "protobuf"
    try:
        content, lifted = wire.read_apart(file, read) if form == "protobuf" else (start + file.read(), {})
        text_or_bytes: Any = content if form == "protobuf" else content.decode("utf-8-sig")
        proto = onnx.serialization.registry.get(form).deserialize_proto(text_or_bytes, onnx.ModelProto())
    except UnicodeDecodeError as error:
        raise InvalidProtobuf(f"{what} is not UTF-8 text. Save it as UTF-8.") from error
    except Exception as error:  # each format has its own parser and its own errors
        message = f"{what} cannot be read as ONNX ({form}); it may be truncated, or another kind of file: {error}"
        raise InvalidProtobuf(message) from error
    aside: _Aside = {}
    for tensor in proto.graph.initializer if lifted else ():
        if (data := lifted.pop(tensor.raw_data, None)) and not is_external(tensor):
            _give_data(tensor, data, aside)
    return proto, aside


def _refuse_other_files(start: bytes, what: str) -> None:
    text = start.lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if not text:
        raise InvalidProtobuf(f"{what} is empty, so it holds no model.")
    if text.startswith(LFS_POINTER):
        raise InvalidProtobuf(f"{what} is a Git LFS pointer, not the model. Run `git lfs pull` to get the model.")
    if text.startswith((b"<!doctype", b"<html", b"<?xml", b"<head")):
        raise InvalidProtobuf(f"{what} is a web page, not a model. Download the raw file instead of its page.")
    if start[4:8] == b"ORTM":
        raise InvalidProtobuf(
            f"{what} is in ONNX Runtime's own .ort format. Use the .onnx file that it was made from, "
            "or have ONNX Runtime save it as .onnx."
        )


def _give_data(tensor: onnx.TensorProto, data: Data, aside: _Aside | None) -> None:
    """A weight's data goes aside as it is, since protobuf would copy it on the way in and on the way out."""
    if aside is not None and is_weight(tensor.dims, tensor.data_type):
        with _fitting(tensor):
            aside[tensor.name] = on_bytes(tensor, data)
        tensor.CopyFrom(stand_in(tensor))
    else:
        tensor.raw_data = data if isinstance(data, bytes) else as_array(data).tobytes()
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def _take_weights(graph: onnx.GraphProto, aside: _Aside) -> dict[str, Weight]:
    weights = {}
    for tensor in graph.initializer:
        if is_weight(tensor.dims, tensor.data_type):
            with _fitting(tensor):
                held = aside.pop(tensor.name) if is_external(tensor) else ir.serde.TensorProtoTensor(tensor)
                weights[tensor.name] = _to_weight(held)
            tensor.CopyFrom(stand_in(tensor))
    return weights


def _to_weight(tensor: ir.TensorProtocol) -> Weight:
    if isinstance(tensor.raw, StoredArray):
        return tensor.raw
    # onnx-ir would fill up a proto's 4-bit data that is too short.
    array = onnx.numpy_helper.to_array(tensor.raw) if isinstance(tensor, ir.serde.TensorProtoTensor) else tensor.numpy()
    array = array.view()  # the caller's own array stays writable
    array.flags.writeable = False
    return array


@contextlib.contextmanager
def _fitting(tensor: onnx.TensorProto) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, AssertionError) as error:
        raise InvalidGraph(f"The data of initializer {tensor.name!r} does not fit its shape: {error}") from error
