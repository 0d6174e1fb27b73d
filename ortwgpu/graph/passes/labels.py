"""Labels each value by what can change it. Capture freezes, and the display explains, by this label alone."""

from __future__ import annotations

import enum

import onnx_ir as ir

from ortwgpu.ir.annotations import Annotation
from ortwgpu.ir.nodes import is_constant, present, size_of, subgraphs
from ortwgpu.ir.operators import READS_ONLY_SHAPE, SHAPE_FROM_ANY_INPUT, SHAPE_FROM_LATER_INPUTS
from ortwgpu.providers.placement import kernel_of


class Label(enum.IntEnum):
    CONSTANT = 0
    SHAPE_DEPENDENT = 1
    """The same whenever the graph's inputs have the same shapes."""
    DYNAMIC = 2


_LABEL = Annotation[Label]("label")


def label_of(value: ir.Value) -> Label:
    """Graph inputs, overridable initializers and all values inside subgraphs are dynamic."""
    label = Label.CONSTANT if is_constant(value) else _LABEL.get(value)
    return Label.DYNAMIC if label is None else label


def label_values(graph: ir.Graph) -> None:
    """Requires a sorted, partitioned graph."""
    data_dependent_shapes: set[ir.Value] = set()
    for node in graph:
        inputs = present(node.inputs)
        unforeseeable = not kernel_of(node).pure or bool(subgraphs(node))
        shape_varies = unforeseeable or any(value in data_dependent_shapes for value in inputs)
        if node.op_type in SHAPE_FROM_ANY_INPUT or node.op_type in SHAPE_FROM_LATER_INPUTS:
            deciding = inputs if node.op_type in SHAPE_FROM_ANY_INPUT else inputs[1:]
            shape_varies |= any(label_of(value) == Label.DYNAMIC for value in deciding)
        if node.op_type in READS_ONLY_SHAPE and not node.domain:
            label = Label.DYNAMIC if shape_varies else Label.SHAPE_DEPENDENT
        else:
            label = Label.DYNAMIC if unforeseeable else max(map(label_of, inputs), default=Label.CONSTANT)
        for value in node.outputs:
            _LABEL[value] = label
            if shape_varies and size_of(value) is None:
                data_dependent_shapes.add(value)
