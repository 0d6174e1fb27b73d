"""The long tail of operators, run by the classes of `onnx.reference`. It is imported when first needed."""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ortwgpu.ir.nodes import size_of
from ortwgpu.ir.schemas import NEWEST_OPSET, find_schema, opset_of, version_of
from ortwgpu.providers.cpu.arrays import within_limit
from ortwgpu.providers.registry import Kernel, Refusal

NOTE = "it runs on ONNX's reference implementation, which is written for clarity and may be slow"

PACKAGES = {
    "": "onnx.reference.ops",
    "ai.onnx.ml": "onnx.reference.ops.aionnxml",
    "ai.onnx.preview": "onnx.reference.ops.aionnx_preview",
    "ai.onnx.preview.training": "onnx.reference.ops.aionnx_preview_training",
}

OLDEST_TRUSTED_OPSET = 7
"""Before it, operators broadcast by other rules."""
CHANGED_MEANING = {"BatchNormalization": 14, "Dropout": 12, "Hardmax": 13, "Resize": 11, "RoiAlign": 16}
"""Below these opsets the operator meant something else, and the reference gives it the newer meaning."""
_LONGEST_SHAPE = 64
NEEDS_A_LIBRARY = {"ImageDecoder": "Decode the image first, and feed its pixels to the model."}


def find(node: ir.Node) -> Kernel | Refusal | None:
    """A reference kernel for the node, the reason not to trust one, or None where there is none."""
    opset = opset_of(node)
    has_subgraph = any(attribute.type == ir.AttributeType.GRAPH for attribute in node.attributes.values())
    if node.domain not in PACKAGES or has_subgraph or find_schema(node.op_type, node.domain, opset) is None:
        return None
    if node.op_type in NEEDS_A_LIBRARY:
        return Refusal("no kernel", f"it has no {node.op_type} kernel", NEEDS_A_LIBRARY[node.op_type])
    if node.domain == "" and opset < CHANGED_MEANING.get(node.op_type, OLDEST_TRUSTED_OPSET):
        why = f"it has no kernel for version {version_of(node)} of {node.op_type}"
        return Refusal("opset", why, "Export the model with a newer opset.")
    if operator_class(node.domain, node.op_type, opset) is None:
        return None
    return Kernel(node.op_type, run_reference, node.domain, opsets=(1, NEWEST_OPSET), pure=True, note=NOTE)


@functools.cache
def operator_class(domain: str, op_type: str, opset: int) -> type | None:
    load_op = importlib.import_module(PACKAGES[domain]).load_op
    # Where it has no class, `load_op` offers to interpret the operator's function body. Our own kernels run those.
    extras = {"evaluator_cls": lambda body: None} if domain == "" else {}
    try:
        found = load_op(domain, op_type, opset, **extras)
    except (RuntimeError, ValueError):
        return None
    return found if isinstance(found, type) else None


def run_reference(*inputs: Any, node: ir.Node, **_attributes: Any) -> Any:
    """The function of every reference kernel. The provider's `prepare` binds the node once instead."""
    return bind(node)(*inputs)


def bind(node: ir.Node) -> Callable[..., Any]:
    """The function from this node's inputs to its outputs."""
    opset = opset_of(node)
    found = operator_class(node.domain, node.op_type, opset)
    assert found is not None
    proto = onnx.helper.make_node(
        node.op_type,
        ["" if value is None else f"input{index}" for index, value in enumerate(node.inputs)],
        [f"output{index}" if value.name else "" for index, value in enumerate(node.outputs)],
        domain=node.domain,
    )
    proto.attribute.extend(ir.serde.serialize_attribute(attribute) for attribute in node.attributes.values())
    operator = found(proto, {"opsets": {node.domain: opset}, "new_ops": {}, "log": lambda *_: None})
    output_count = len(node.outputs)
    has_fixed_sizes = all(size_of(value) is not None for value in node.outputs)

    def run(*inputs: Any) -> tuple[Any, ...]:
        if not has_fixed_sizes:
            _check_sizes(proto, opset, inputs)
        try:
            outputs = operator.run(*inputs)
        except TypeError as error:
            # The reference wraps some errors in a TypeError that only lists its arguments.
            raise (error.__cause__ or error) from None
        return tuple(map(_with_object_strings, outputs[:output_count]))

    return run


def _check_sizes(node: onnx.NodeProto, opset: int, inputs: Sequence[Any]) -> None:
    """The reference knows no element limit, so ONNX's inference says beforehand how large its results will be."""
    schema = find_schema(node.op_type, node.domain, opset)
    arrays = {name: each for name, each in zip(node.input, inputs) if isinstance(each, np.ndarray)}
    if schema is None or arrays.keys() != set(node.input) - {""}:
        return
    types = {
        name: onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(each.dtype), each.shape)
        for name, each in arrays.items()
    }
    sizes = {name: each for name, each in arrays.items() if each.dtype.kind == "i" and each.size <= _LONGEST_SHAPE}
    data = {name: onnx.numpy_helper.from_array(each) for name, each in sizes.items()}
    # What is wrong with the inputs is for the operator to say.
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        for result in onnx.shape_inference.infer_node_outputs(schema, node, types, data).values():
            within_limit([dim.dim_value for dim in result.tensor_type.shape.dim])


def _with_object_strings(value: Any) -> Any:
    return value.astype(object) if isinstance(value, np.ndarray) and value.dtype.kind == "U" else value
