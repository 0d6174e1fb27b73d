"""Weights are the main graph's large initializers. They are held once, apart from the model's skeleton."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ortwgpu.ir.maps import to_proto
from ortwgpu.ir.nodes import all_graphs, name_of
from ortwgpu.support.stored import Data, StoredArray, StoredBytes, Weight

_LARGEST_IN_A_SKELETON = 256  # elements; shape inference and the version converter need the small tensors


def is_weight(shape: Sequence[int], data_type: int) -> bool:
    return math.prod(shape) > _LARGEST_IN_A_SKELETON and data_type != onnx.TensorProto.STRING


def is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def stand_in(tensor: onnx.TensorProto, location: str = "weights", **place: int) -> onnx.TensorProto:
    """The tensor's name, type and shape, marked as having its data elsewhere."""
    empty = onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
    empty.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **place}.items():
        empty.external_data.add(key=key, value=str(value))
    return empty


def on_bytes(tensor: onnx.TensorProto, data: Data) -> ir.TensorProtocol:
    """A tensor of this type and shape on the memory of `data`, or on its file."""
    dtype = ir.DataType(tensor.data_type)
    if dtype.bitwidth < 8:
        return ir.PackedTensor(as_array(data), dtype, shape=ir.Shape(tensor.dims))
    if isinstance(data, StoredBytes):
        return as_tensor(StoredArray(data, dtype.numpy(), tensor.dims))
    return ir.Tensor(np.frombuffer(data, dtype.numpy()).reshape(tensor.dims), dtype)


def as_array(data: Data) -> np.ndarray:
    return np.asarray(data) if isinstance(data, StoredBytes) else np.frombuffer(data, np.uint8)


def as_tensor(weight: Weight, name: str | None = None) -> ir.Tensor:
    return ir.Tensor(weight, ir.DataType.from_numpy(weight.dtype), name=name)


def without_weights(model: ir.Model | onnx.ModelProto) -> tuple[onnx.ModelProto, dict[str, ir.TensorProtocol]]:
    """A copy with stand-ins for the weights whose data the model has, and those weights, which are not copied."""
    aside: dict[str, ir.TensorProtocol] = {}
    if isinstance(model, onnx.ModelProto):
        skeleton = without_field(model, "graph")
        if model.HasField("graph"):
            skeleton.graph.CopyFrom(without_field(model.graph, "initializer"))
        for each in model.graph.initializer:
            if is_weight(each.dims, each.data_type) and not is_external(each):
                aside[each.name], each = ir.serde.deserialize_tensor(each), stand_in(each)
            skeleton.graph.initializer.append(each)
        return skeleton, aside
    before = {value: value.const_value for graph in all_graphs(model.graph) for value in graph.initializers.values()}
    try:
        for value, tensor in before.items():
            if tensor is None or (isinstance(tensor, ir.ExternalTensor) and not tensor.base_dir):
                continue
            if value.graph is model.graph and is_weight(tensor.shape.numpy(), tensor.dtype):
                aside[name_of(value)], shape = tensor, ir.Shape(tensor.shape.numpy())
                value.const_value = ir.ExternalTensor("weights", None, None, tensor.dtype, shape=shape, name="")
            elif isinstance(tensor, ir.ExternalTensor):
                value.const_value = ir.Tensor(tensor.numpy(), tensor.dtype)
        return to_proto(model), aside
    finally:
        for value, tensor in before.items():
            value.const_value = tensor


def without_field(message: Any, left_out: str) -> Any:
    return type(message)(**{field.name: value for field, value in message.ListFields() if field.name != left_out})
