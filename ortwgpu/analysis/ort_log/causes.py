"""Tells the CPU nodes that do no harm from those that cost, and says more exactly than the log what each one lacks."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

import onnx_ir as ir

from ortwgpu.analysis.ort_log.kernels import lack_of
from ortwgpu.graph.passes.copies import is_copy
from ortwgpu.graph.snapshot import dtype_name
from ortwgpu.ir.nodes import is_constant, present, subgraphs
from ortwgpu.ir.operators import RANDOM, READS_ONLY_SHAPE
from ortwgpu.ir.schemas import opset_of
from ortwgpu.records import Assignment

_HARMLESS = "it works on shapes alone, and causes no copy"
_FIX_DIMENSIONS = (
    "It depends on shapes alone. If those never change, fix the free dimensions "
    "(add_free_dimension_override_by_name, or --dim), so that ORT can work it out beforehand."
)


def shape_nodes(graph: ir.Graph) -> set[ir.Node]:
    """The nodes whose results follow from shapes and constants, whatever the tensors hold."""
    found: set[ir.Node] = set()
    for node in graph.all_nodes():
        from_shapes = all(is_constant(value) or value.producer() in found for value in present(node.inputs))
        if node.op_type in READS_ONLY_SHAPE or (from_shapes and node.op_type not in RANDOM and not subgraphs(node)):
            found.add(node)
    return found


def refine(
    row: Assignment, node: ir.Node, on_shapes: bool, causes_copy: bool, refused_by: Collection[str]
) -> Assignment:
    """For a node on the CPU. `refused_by` are the providers that the log says had no kernel for some node."""
    if is_copy(node) or row.cause not in ("no kernel", "unknown"):
        return row
    if on_shapes and not causes_copy:
        return dataclasses.replace(row, cause="shape arithmetic", reason=_HARMLESS)
    values = [*node.inputs, *(node.outputs if node.op_type == "Cast" else ())]
    types = tuple(value and dtype_name(value) for value in values)
    lack = lack_of(node.op_type, node.domain, opset_of(node), types)
    if lack and row.cause == "no kernel" and "webgpu" in refused_by:
        reason = f"ORT's WebGPU provider has no kernel for {lack.what}"
        row = dataclasses.replace(row, cause=lack.cause, reason=reason, remedy=lack.remedy)
    if on_shapes and node.op_type not in READS_ONLY_SHAPE:
        return dataclasses.replace(row, remedy=_FIX_DIMENSIONS)
    return row
