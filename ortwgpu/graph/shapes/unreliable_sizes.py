"""Where ONNX's shape inference is known to give a size that a run does not. A wrong size would be folded into
the graph; one that is left open is simply read during the run."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir

from ortwgpu.graph.shapes.dims import Size
from ortwgpu.ir.nodes import dims_of, numbers_of, present, size_of

INFERRED_RIGHTLY_SINCE = dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), 22)
"""Before this opset, it counts a last window that starts in the padding."""
_TOTAL_LENGTH_AXIS = {1: 2, 2: 2, 3: 3}
"""By Attention's outputs."""


def without_doubtful_sizes(node: ir.Node, output: int, shape: Sequence[Size | None]) -> list[Size | None]:
    doubtful = set(_doubtful_axes(node, shape))
    if any(size_of(value) is None for value in present(node.inputs)):
        # Some of its rules take a free dimension for 0, and go on to compute with it.
        doubtful |= {axis for axis, size in enumerate(shape) if size == 0}
        if node.op_type == "Attention" and output in _TOTAL_LENGTH_AXIS:
            doubtful.add(_TOTAL_LENGTH_AXIS[output])
    return [None if axis in doubtful else size for axis, size in enumerate(shape)]


def _doubtful_axes(node: ir.Node, shape: Sequence[Size | None]) -> Collection[int]:
    if node.op_type == "ConvTranspose" and node.attributes.get_string("auto_pad", "").startswith("SAME"):
        return range(2, len(shape)) if any(node.attributes.get_ints("output_padding", ())) else ()
    if node.op_type == "Resize" and len(node.inputs) > 2 and (scales := numbers_of(node.inputs[2])):
        # It multiplies in float64, and runtimes in float32: 10 × 0.7 is 6 or 7.
        before = dims_of(node.inputs[0]) or ()
        return [
            axis % len(shape)
            for axis, scale in zip(node.attributes.get_ints("axes", range(len(before))), scales)
            if isinstance(size := before[axis], int) and math.floor(np.float32(size * scale)) != shape[axis]
        ]
    return ()
