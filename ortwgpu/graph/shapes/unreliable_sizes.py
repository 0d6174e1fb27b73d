"""Where ONNX's shape inference is known to give a size that a run does not. A wrong size would be folded into
the graph; one that is left open is simply read during the run."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir

from ortwgpu.graph.shapes.dims import Size
from ortwgpu.ir.nodes import dims_of, numbers_of, present, size_of

INFERRED_RIGHTLY_SINCE = dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), 22)
"""Before this opset, it counts a last window that starts in the padding."""
OBJECTS_TO_FREE_DIMENSIONS = ("StringNormalizer",)
"""It takes a free dimension for a wrong one."""
_TOTAL_LENGTH_AXIS = {1: 2, 2: 2, 3: 3}
"""By Attention's outputs."""


def without_unreliable_sizes(node: ir.Node, output: int, shape: Sequence[Size | None]) -> list[Size | None]:
    unreliable = set(_unreliable_axes(node, shape))
    if any(size_of(value) is None for value in present(node.inputs)):
        # Some of its rules take a free dimension for 0, and go on to compute with it.
        unreliable |= {axis for axis, size in enumerate(shape) if size == 0}
        if node.op_type == "Attention" and output in _TOTAL_LENGTH_AXIS:
            unreliable.add(_TOTAL_LENGTH_AXIS[output])
    return [None if axis in unreliable else size for axis, size in enumerate(shape)]


def _unreliable_axes(node: ir.Node, shape: Sequence[Size | None]) -> Collection[int]:
    if node.op_type == "ConvTranspose" and node.attributes.get_string("auto_pad", "").startswith("SAME"):
        return range(2, len(shape)) if any(node.attributes.get_ints("output_padding", ())) else ()
    if node.op_type == "Einsum":
        # It takes each letter's size from the first operand that has the letter, where it may be a 1 that broadcasts.
        return [axis for axis, size in enumerate(shape) if _may_be_stretched(size, node)]
    if node.op_type == "Resize" and len(node.inputs) > 2 and (scales := numbers_of(node.inputs[2])):
        # It multiplies in float64, and runtimes in float32: 10 × 0.7 is 6 or 7.
        before = dims_of(node.inputs[0]) or ()
        return [
            axis % len(shape)
            for axis, scale in zip(node.attributes.get_ints("axes", range(len(before))), scales)
            if isinstance(size := before[axis], int) and math.floor(np.float32(size * scale)) != shape[axis]
        ]
    return ()


def _may_be_stretched(size: Size | None, node: ir.Node) -> bool:
    """Whether this size, which may be 1, has a letter at which another operand may be larger."""
    if isinstance(size, int) and size != 1:
        return False
    terms = node.attributes.get_string("equation", "").replace(" ", "").partition("->")[0].split(",")
    sizes_by_letter = defaultdict(set)
    for term, operand in zip(terms, node.inputs):
        dims = dims_of(operand)
        if dims is None:
            return True
        front, _, back = term.partition("...")
        dots = range(len(front) + len(back) - len(dims), 0)  # these line up from the end, as in any broadcast
        for letter, dim in zip([*front, *dots, *back], dims):
            sizes_by_letter[letter].add(dim)
    return any(size in sizes and sizes - {size, 1} for sizes in sizes_by_letter.values())
