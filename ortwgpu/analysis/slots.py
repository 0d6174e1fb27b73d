"""Which of a node's inputs and outputs change their type when the node is to compute in another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import onnx
import onnx_ir as ir

from ortwgpu.ir.nodes import present, subgraphs
from ortwgpu.ir.schemas import find_schema, opset_of

FLOATS = (ir.DataType.FLOAT16, ir.DataType.FLOAT)
READS_ANY_TYPE = ("Cast", "Shape", "Size")
_TYPE_IN_ATTRIBUTE = ("Cast", "ConstantOfShape")
_RESULTS_FOLLOW_FIRST_INPUT = ("LinearAttention",)
"""The type of their state is that of the optional past state or, without one, that of their first input."""
_ONE_FLOAT_TYPE = frozenset(
    "Attention BiasAdd BiasGelu BiasSplitGelu EmbedLayerNormalization FastGelu FusedMatMul GatherBlockQuantized Gelu "  # noqa: SIM905
    "GroupQueryAttention MatMulNBits MultiHeadAttention QuickGelu RotaryEmbedding SimplifiedLayerNormalization "
    "SkipLayerNormalization SkipSimplifiedLayerNormalization CausalConvWithState GatedAdd GatedRMSNorm GroupNorm "
    "LinearAttention MoE MRotaryEmbedding QMoE SkipGroupNorm".split()
)
"""ONNX Runtime's own operators, for which onnx has no schema."""


class Slots(NamedTuple):
    """The types of a node's float tensors, by position."""

    inputs: dict[int, ir.DataType]
    outputs: dict[int, ir.DataType]
    obstacle: str = ""
    """Why they are the types that the node has already."""


def float_slots(node: ir.Node, dtype: ir.DataType) -> Slots:
    """As the node's schema allows. The scales of a Resize, for one, are float32 whatever the image is."""
    inputs, outputs = _floats(node.inputs), _floats(node.outputs)
    values = present([*node.inputs, *node.outputs])
    if subgraphs(node):
        return Slots(inputs, outputs, "What passes in and out of it keeps its type. The nodes inside are converted.")
    if not all(isinstance(value.type, ir.TensorType) for value in values):
        return Slots(inputs, outputs, "It works on sequences, maps or values of unknown type.")
    schema = find_schema(node.op_type, node.domain, opset_of(node))
    if schema is None and node.op_type in _ONE_FLOAT_TYPE:
        statistics = (1, 2) if node.op_type.endswith("LayerNormalization") and "Embed" not in node.op_type else ()
        return Slots(dict.fromkeys(inputs, dtype), {i: old if i in statistics else dtype for i, old in outputs.items()})
    no_form = Slots(inputs, outputs, f"{node.op_type} has no {dtype.numpy().name} form in opset {opset_of(node)}.")
    if schema is None:
        return no_form._replace(obstacle=f"The types that {node.op_type} takes are not known.")
    wanted = f"tensor({onnx.TensorProto.DataType.Name(dtype).lower()})"
    open_types = {each.type_param_str for each in schema.type_constraints if wanted in each.allowed_type_strs}
    read = {index: _parameter(schema.inputs, index) for index in inputs}
    written = {index: _parameter(schema.outputs, index) for index in outputs}
    if node.op_type == "Resize":  # runtimes take its region of interest in float32 alone
        open_types.discard("T2")
    if node.op_type not in _TYPE_IN_ATTRIBUTE:
        open_types &= set(read.values())
    if node.op_type in _RESULTS_FOLLOW_FIRST_INPUT and read.get(0) in open_types:
        open_types |= set(written.values()) - set(read.values())
    if any(side and next(iter(side.values())) not in open_types for side in (read, written)):
        return no_form
    return Slots(
        {index: dtype if read[index] in open_types else old for index, old in inputs.items()},
        {index: dtype if written[index] in open_types else old for index, old in outputs.items()},
    )


def _floats(values: Sequence[ir.Value | None]) -> dict[int, ir.DataType]:
    return {
        index: value.type.dtype
        for index, value in enumerate(values)
        if value is not None and value.name and isinstance(value.type, ir.TensorType) and value.dtype in FLOATS
    }


def _parameter(formal: Sequence[onnx.defs.OpSchema.FormalParameter], index: int) -> str:
    """The last one may stand for any number of values."""
    return formal[min(index, len(formal) - 1)].type_str
