"""Output types and shapes of ONNX Runtime's own operators, for which onnx has no schema."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from ortwgpu.api.records import Dim
from ortwgpu.ir.nodes import dims_of
from ortwgpu.ir.qoperators import FLOAT_OPERATORS, Operands

Answer = tuple[Any, Sequence[Dim] | None]
Rule = Callable[..., list[Answer]]
"""From a node and then its inputs, to the answer for each output."""

_FLOAT, _INT32, _UINT8 = (ir.TensorType(ir.DataType[name]) for name in ("FLOAT", "INT32", "UINT8"))
_MOST_INPUTS = 9
"""A rule may name this many inputs. Those that the node lacks are None."""
_RULES: dict[str, Rule] = {}


def infer_contrib(node: ir.Node) -> list[Answer]:
    """A type and shape for each output. What is not known keeps the type that the file declares."""
    is_microsoft = node.domain == "com.microsoft" or node.op_type == "SimplifiedLayerNormalization"
    if not is_microsoft or node.op_type not in _RULES:
        return []
    return _RULES[node.op_type](node, *node.inputs, *[None] * _MOST_INPUTS)


def _rule(*op_types: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(op_types, rule))
        return rule

    return register


def _type(value: ir.Value | None) -> Any:
    return value and value.type


def _shape_as(op_type: str, node: ir.Node, *inputs: ir.Value | None) -> list[Dim] | None:
    """The shape that a standard operator gives on these inputs, with those of the node's attributes that it has."""
    shapes = {f"x{index}": dims_of(value) for index, value in enumerate(inputs)}
    if None in shapes.values():
        return None
    schema = onnx.defs.get_schema(op_type, 22)
    proto = onnx.helper.make_node(op_type, list(shapes), ["y"])
    proto.attribute.extend(
        ir.serde.serialize_attribute(each) for each in node.attributes.values() if each.name in schema.attributes
    )
    types = {name: onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()}
    if op_type == "Where":
        types["x0"].tensor_type.elem_type = onnx.TensorProto.BOOL
    found = onnx.shape_inference.infer_node_outputs(schema, proto, types)["y"].tensor_type
    known = {dim for shape in shapes.values() for dim in shape or ()}
    dims = [dim.dim_value or (dim.dim_param if dim.dim_param in known else None) for dim in found.shape.dim]
    return dims if found.HasField("shape") else None


@_rule(
    "Gelu",
    "FastGelu",
    "BiasGelu",
    "QuickGelu",
    "RotaryEmbedding",
    "BiasAdd",
    "MRotaryEmbedding",
    "MoE",
    "QMoE",
    "GroupNorm",
)
@_rule("SkipGroupNorm", "LinearAttentionGate", "GatedRMSNorm", "GatedAdd")
def _like_the_input(node: ir.Node, x: ir.Value, *_: Any) -> list[Answer]:
    return [(_type(x), dims_of(x))] * len(node.outputs)


@_rule("CausalConvWithState")
def _with_state(
    node: ir.Node, x: ir.Value, _weights: ir.Value, _bias: Any, past: ir.Value | None, *_: Any
) -> list[Answer]:
    return [(_type(x), dims_of(x)), (_type(x), dims_of(past))]


@_rule("LinearAttention")
def _linear_attention(
    node: ir.Node, query: ir.Value, _key: Any, value: ir.Value, past: ir.Value | None, *_: Any
) -> list[Answer]:
    dims, heads = dims_of(value), node.attributes.get_int("kv_num_heads", 1) or 1
    readers = max(node.attributes.get_int("q_num_heads", 1) // heads, 1)
    width = dims[-1] * readers if dims and isinstance(dims[-1], int) else None
    return [(_type(query), dims and [*dims[:2], width]), (_type(past or query), dims_of(past) or [None] * 4)]


@_rule("GatedDeltaNet")
def _gated_delta_net(node: ir.Node, query: ir.Value, _key: Any, value: ir.Value | None, *others: Any) -> list[Answer]:
    packed, state = dims_of(query), dims_of(others[3]) or [None] * 4
    return [(_type(query), dims_of(value) if value else packed and [*packed[:-1], *state[1:3]]), (_FLOAT, state)]


@_rule("SimplifiedLayerNormalization")
def _normalization(node: ir.Node, x: ir.Value, scale: ir.Value, *_: Any) -> list[Answer]:
    return [(_type(scale), dims_of(x)), (_FLOAT, None)]


@_rule("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _skip_normalization(node: ir.Node, x: ir.Value, *_: Any) -> list[Answer]:
    return [(_type(x), dims_of(x)), (_FLOAT, None), (_FLOAT, None), (_type(x), dims_of(x))]


@_rule("EmbedLayerNormalization", "QEmbedLayerNormalization")
def _embedding(node: ir.Node, ids: ir.Value, _segments: ir.Value, words: ir.Value, *_: Any) -> list[Answer]:
    dims, dtype = dims_of(ids), _type(words) if node.op_type == "EmbedLayerNormalization" else _FLOAT
    embedded = dtype, dims and [*dims, (dims_of(words) or [None])[-1]]
    return [embedded, (_INT32, dims and dims[:1]), embedded]


@_rule("Attention", "QAttention", "MultiHeadAttention")
def _attention(node: ir.Node, x: ir.Value, _weights: ir.Value, bias: ir.Value, *_: Any) -> list[Answer]:
    dims, dtype = dims_of(x), _type(bias if node.op_type == "QAttention" else x)
    cache = None if node.op_type in ("Attention", "QAttention") else [None] * 4
    return [(dtype, dims and [*dims[:2], None]), *[(dtype, cache)] * 3]


@_rule("GroupQueryAttention")
def _group_query(node: ir.Node, query: ir.Value, key: ir.Value | None, *_: Any) -> list[Answer]:
    dims, dtype = dims_of(query), _type(query)
    heads, key_heads = node.attributes.get_int("num_heads", 0), node.attributes.get_int("kv_num_heads", 0)
    all_heads = heads + (2 * key_heads if key is None else 0)
    size = dims[-1] // all_heads if dims and isinstance(dims[-1], int) and all_heads > 0 else None
    cache = dtype, [None, None, None, size]
    return [(dtype, dims and [*dims[:2], size and heads * size]), cache, cache, (dtype, [None] * 4)]


@_rule("MatMulNBits", "MatMulBnb4")
def _packed_product(node: ir.Node, a: ir.Value, *_: Any) -> list[Answer]:
    dims = dims_of(a)
    return [(_type(a), dims and [*dims[:-1], node.attributes.get_int("N")])]


@_rule("FusedConv", "FusedGemm")
def _of_the_same_rank(node: ir.Node, x: ir.Value, *_: Any) -> list[Answer]:
    dims = dims_of(x)
    return [(_type(x), dims and [None] * len(dims))]


@_rule("FusedMatMul", "MatMulIntegerToFloat", "DynamicQuantizeMatMul")
def _product(node: ir.Node, left: ir.Value, right: ir.Value, scale: ir.Value | None, *_: Any) -> list[Answer]:
    a, b, dtype = dims_of(left), dims_of(right), _type(scale or left)
    if a is None or b is None or min(len(a), len(b)) < 2:
        return [(dtype, None)]
    flags = {name: node.attributes.get_int(name, 0) for name in ("transA", "transB", "transBatchA", "transBatchB")}
    if flags["transBatchA"] or flags["transBatchB"]:
        return [(dtype, [None] * max(len(a), len(b)))]
    batch = a[:-2] if len(b) == 2 or a[:-2] == b[:-2] else [None] * (max(len(a), len(b)) - 2)
    return [(dtype, [*batch, a[-1 if flags["transA"] else -2], b[-2 if flags["transB"] else -1]])]


@_rule("QuantizeLinear")
def _quantized(node: ir.Node, x: ir.Value, _scale: ir.Value, zero_point: ir.Value | None, *_: Any) -> list[Answer]:
    return [(zero_point.type if zero_point else _UINT8, dims_of(x))]


@_rule("DequantizeLinear")
def _dequantized(node: ir.Node, x: ir.Value, scale: ir.Value, *_: Any) -> list[Answer]:
    return [(_type(scale), dims_of(x))]


@_rule(*FLOAT_OPERATORS)
def _like_the_float_operator(node: ir.Node, *_: Any) -> list[Answer]:
    operands = Operands.of(node.op_type, node.inputs)
    tensors = [tensor for tensor, _scale, _zero_point in operands.quantized]
    return [(_type(tensors[0]), _shape_as(FLOAT_OPERATORS[node.op_type], node, *operands.plain, *tensors))]


@_rule("QGemm")
def _quantized_gemm(node: ir.Node, *inputs: ir.Value | None) -> list[Answer]:
    a, b, result_zero_point = inputs[0], inputs[3], inputs[8]
    return [(result_zero_point.type if result_zero_point else _FLOAT, _shape_as("Gemm", node, a, b))]


@_rule("DynamicQuantizeLSTM")
def _recurrent(node: ir.Node, x: ir.Value, *_: Any) -> list[Answer]:
    steps, batch, _inputs = dims_of(x) or [None] * 3
    state = [1 + (node.attributes.get_string("direction") == "bidirectional"), batch]
    state.append(node.attributes.get_int("hidden_size"))
    return [(_FLOAT, [steps, *state]), (_FLOAT, state), (_FLOAT, state)]


@_rule("Tokenizer")
def _tokens(node: ir.Node, texts: ir.Value, *_: Any) -> list[Answer]:
    return [(_type(texts), None)]


@_rule("MurmurHash3")
def _hashes(node: ir.Node, x: ir.Value, *_: Any) -> list[Answer]:
    return [(ir.TensorType(ir.DataType.UINT32) if node.attributes.get_int("positive", 1) else _INT32, dims_of(x))]


@_rule("CDist")
def _distances(node: ir.Node, a: ir.Value, b: ir.Value, *_: Any) -> list[Answer]:
    return [(_type(a), [(dims_of(each) or [None])[0] for each in (a, b)])]


@_rule("GatherBlockQuantized")
def _gathered(node: ir.Node, data: ir.Value, indices: ir.Value, scales: ir.Value, *_: Any) -> list[Answer]:
    table, picks = list(dims_of(data) or ()), dims_of(indices)
    if not table or picks is None:
        return [(_type(scales), None)]
    if data.dtype == ir.DataType.UINT8:
        table[-1] = table[-1] * 8 // (node.attributes.get_int("bits", 4) or 8) if isinstance(table[-1], int) else None
    axis = range(len(table))[node.attributes.get_int("gather_axis", 0)]
    return [(_type(scales), [*table[:axis], *picks, *table[axis + 1 :]])]
