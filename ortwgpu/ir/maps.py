"""ONNX's map type, which classifiers return. onnx-ir raises on it, so importing this module adds it there."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir


@dataclass(unsafe_hash=True)
class MapType:
    """At run time a map is a dict of Python numbers or strings."""

    key_type: ir.DataType
    elem_type: Any
    denotation: str | None = None

    @property
    def dtype(self) -> ir.DataType:
        return self.elem_type.dtype


_read_type = ir.serde.deserialize_type_proto_for_type
_read_shape = ir.serde.deserialize_type_proto_for_shape
_write_type = ir.serde.serialize_type_into


@functools.wraps(_read_type)
def _read_any_type(proto: onnx.TypeProto) -> Any:
    if not proto.HasField("map_type"):
        return _read_type(proto)
    if (values := _read_any_type(proto.map_type.value_type)) is None:
        raise ValueError("a map does not say what type its values have")
    return MapType(ir.DataType(proto.map_type.key_type), values)


@functools.wraps(_read_shape)
def _read_any_shape(proto: onnx.TypeProto) -> ir.Shape | None:
    return None if proto.HasField("map_type") else _read_shape(proto)


@functools.wraps(_write_type)
def _write_any_type(type_proto: onnx.TypeProto, from_: Any) -> None:
    if isinstance(from_, MapType):
        type_proto.map_type.key_type = from_.key_type.value
        _write_any_type(type_proto.map_type.value_type, from_.elem_type)
    else:
        _write_type(type_proto, from_)


ir.serde.deserialize_type_proto_for_type = _read_any_type
ir.serde.deserialize_type_proto_for_shape = _read_any_shape
ir.serde.serialize_type_into = _write_any_type
