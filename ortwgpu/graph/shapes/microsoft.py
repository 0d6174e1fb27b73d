"""Output types and shapes of ONNX Runtime's own operators, for which onnx has no schema."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from ortwgpu.ir.nodes import dims_of
from ortwgpu.records import Dim

Answer = tuple[Any, Sequence[Dim] | None]
_FLOAT = ir.TensorType(ir.DataType.FLOAT)
_SAME_SHAPE = ("Gelu", "FastGelu", "BiasGelu", "QuickGelu", "RotaryEmbedding", "BiasAdd")
_ATTENTIONS = ("Attention", "MultiHeadAttention", "GroupQueryAttention")


def infer_contrib(node: ir.Node) -> list[Answer]:
    """A type and shape for each output. What is not known keeps the type that the file declares."""
    first = node.inputs[0] if node.inputs else None
    if first is None:
        return []
    same, dims = first.type, dims_of(first)
    if node.op_type == "SimplifiedLayerNormalization" and node.inputs[1] is not None:
        return [(node.inputs[1].type, dims), (_FLOAT, None)]
    if node.domain != "com.microsoft":
        return []
    if node.op_type in _SAME_SHAPE:
        return [(same, dims)]
    if node.op_type in ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"):
        return [(same, dims), (_FLOAT, None), (_FLOAT, None), (same, dims)]
    if node.op_type in _ATTENTIONS:
        return [(same, dims and [*dims[:2], None]), *[(same, [None] * 4 if node.op_type != "Attention" else None)] * 3]
    if node.op_type == "MatMulNBits":
        return [(same, dims and [*dims[:-1], node.attributes.get_int("N")])]
    if node.op_type == "GatherBlockQuantized" and node.inputs[2] is not None:
        return [(node.inputs[2].type, _gathered_shape(node))]
    if node.op_type in ("FusedConv", "FusedGemm"):
        return [(same, dims and [None] * len(dims))]
    if node.op_type == "FusedMatMul":
        return [(same, _product_shape(node))]
    if node.op_type in ("MatMulIntegerToFloat", "DynamicQuantizeMatMul") and node.inputs[2] is not None:
        return [(node.inputs[2].type, _product_shape(node))]
    if node.op_type == "EmbedLayerNormalization" and node.inputs[2] is not None:
        embedded = node.inputs[2].type, dims and [*dims, (dims_of(node.inputs[2]) or [None])[-1]]
        return [embedded, (ir.TensorType(ir.DataType.INT32), dims and dims[:1]), embedded]
    return []


def _product_shape(node: ir.Node) -> list[Dim] | None:
    a, b = dims_of(node.inputs[0]), dims_of(node.inputs[1])
    if a is None or b is None or min(len(a), len(b)) < 2:
        return None
    flags = {name: node.attributes.get_int(name, 0) for name in ("transA", "transB", "transBatchA", "transBatchB")}
    if flags["transBatchA"] or flags["transBatchB"]:
        return [None] * max(len(a), len(b))
    batch = a[:-2] if len(b) == 2 or a[:-2] == b[:-2] else [None] * (max(len(a), len(b)) - 2)
    return [*batch, a[-1 if flags["transA"] else -2], b[-2 if flags["transB"] else -1]]


def _gathered_shape(node: ir.Node) -> list[Dim] | None:
    data, indices = node.inputs[0], dims_of(node.inputs[1])
    table = list(dims_of(data) or ())
    if data is None or not table or indices is None:
        return None
    if data.dtype == ir.DataType.UINT8:
        table[-1] = table[-1] * 8 // (node.attributes.get_int("bits", 4) or 8) if isinstance(table[-1], int) else None
    axis = range(len(table))[node.attributes.get_int("gather_axis", 0)]
    return [*table[:axis], *indices, *table[axis + 1 :]]
