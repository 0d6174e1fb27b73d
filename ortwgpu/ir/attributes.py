"""A node's attributes and tensors as plain values."""

from __future__ import annotations

from typing import Any

import onnx
import onnx_ir as ir


def attribute_values(node: ir.Node) -> dict[str, Any]:
    """A node's attributes as plain Python values and numpy arrays."""
    values: dict[str, Any] = {}
    for name, attribute in node.attributes.items():
        if attribute.type == ir.AttributeType.TENSOR:
            values[name] = to_array(attribute.value)
        else:
            values[name] = list(attribute.value) if isinstance(attribute.value, tuple) else attribute.value
    return values


def to_array(tensor: ir.TensorProtocol) -> Any:
    """A tensor as kernels see it. Strings are arrays of `str` objects, as in ONNX Runtime."""
    if isinstance(tensor, ir.StringTensor):
        return onnx.numpy_helper.to_array(ir.serde.serialize_tensor(tensor)).astype(object)
    return tensor.numpy()


def attributes_key(node: ir.Node) -> tuple[Any, ...]:
    """Equal for nodes whose attributes are exactly equal."""
    return tuple(
        (name, ir.serde.serialize_attribute(attribute).SerializeToString())
        if attribute.type not in (ir.AttributeType.INT, ir.AttributeType.INTS, ir.AttributeType.FLOAT)
        else (name, repr(attribute.value))
        for name, attribute in sorted(node.attributes.items())
    )
