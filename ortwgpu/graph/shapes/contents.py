"""What small int64 tensors hold, in terms of dimensions: Shape(x) is (batch, tokens, 384) before anything runs."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ortwgpu.graph.shapes.dims import Dims, Size
from ortwgpu.ir.annotations import Annotation
from ortwgpu.ir.nodes import constant_of, dims_of, numbers_of, rank_of, size_of

Content = tuple[Size | None, ...]
"""The elements of a scalar or a vector. None is an element that is not known."""
CONTENT = Annotation[Content]("content")

_LONGEST = 32
_SAME_ELEMENTS = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze")


def content_of(value: ir.Value | None) -> Content | None:
    if value is None:
        return None
    if value in CONTENT:
        return CONTENT[value]
    size = size_of(value)
    if value.dtype != ir.DataType.INT64 or size is None or size > _LONGEST or rank_of(value) not in (0, 1):
        return None
    constant = constant_of(value)
    return (None,) * size if constant is None else tuple(constant.reshape(-1).tolist())


def infer_content(node: ir.Node, dims: Dims) -> None:
    output = node.outputs[0]
    if node.domain or output.dtype != ir.DataType.INT64 or rank_of(output) not in (0, 1):
        return
    try:
        content = _content(node, dims)
    except (IndexError, ValueError):  # the node fails when it runs, and says why
        return
    if content is not None and len(content) == size_of(output):
        CONTENT[output] = content


def _content(node: ir.Node, dims: Dims) -> Content | None:
    if node.op_type in ("Shape", "Size"):
        shape = dims_of(node.inputs[0])
        if shape is None or None in shape:
            return None
        if node.op_type == "Size":
            return (dims.product(size for size in shape if size is not None),)
        return shape[node.attributes.get_int("start") : node.attributes.get_int("end")]
    if node.op_type == "Where":
        return _where(node)
    contents = [content_of(value) for value in node.inputs]
    if not contents or contents[0] is None:
        return None
    first = contents[0]
    if node.op_type in _SAME_ELEMENTS:
        return first
    if node.op_type == "Gather" and (indices := numbers_of(node.inputs[1])) is not None:
        return tuple(first[index] for index in indices)
    if node.op_type == "Slice" and len(node.inputs) >= 3:
        steps = numbers_of(node.inputs[4]) if len(node.inputs) == 5 and node.inputs[4] else [1]
        starts, ends = numbers_of(node.inputs[1]), numbers_of(node.inputs[2])
        return first[starts[0] : ends[0]] if starts and ends and steps == [1] else None
    known = [content for content in contents if content is not None]
    if len(known) < len(contents):
        return None
    if node.op_type == "Concat":
        return tuple(element for content in known for element in content)
    if node.op_type in ("Add", "Mul", "Div"):
        left, right = np.broadcast_arrays(*(np.array(content, object) for content in known))
        return tuple(_combine(node.op_type, a, b, dims) for a, b in zip(left, right))
    return None


def _combine(op_type: str, a: Size | None, b: Size | None, dims: Dims) -> Size | None:
    # A name always stands for a size, which is never negative.
    if a is None or b is None or any(isinstance(size, int) and size < 0 for size in (a, b)):
        return None
    if op_type == "Div":
        return dims.quotient(a, b)
    result = dims.sum([a, b]) if op_type == "Add" else dims.product([a, b])
    return None if isinstance(result, int) and result >= 2**63 else result  # int64 wraps around


def _where(node: ir.Node) -> Content | None:
    """Exporters spell `expand` as Where(Equal(shape, -1), 1, shape)."""
    test = node.inputs[0].producer() if node.inputs[0] else None
    if test is None or test.op_type != "Equal":
        return None
    contents = [content_of(value) for value in (*test.inputs, *node.inputs[1:])]
    if None in contents:
        return None
    chosen = []
    for a, b, if_equal, otherwise in zip(*np.broadcast_arrays(*(np.array(content, object) for content in contents))):
        decided = None not in (a, b) and (a == b or -1 in (a, b) or (isinstance(a, int) and isinstance(b, int)))
        chosen.append((if_equal if a == b else otherwise) if decided else None)
    return tuple(chosen)
