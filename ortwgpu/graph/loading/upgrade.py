"""Brings an old model to the oldest opset that the kernels know, so that each kernel has one meaning."""

from __future__ import annotations

import logging

import onnx
import onnx_ir as ir

from ortwgpu.graph.loading.load import name_values
from ortwgpu.graph.loading.size_limits import nested_nodes
from ortwgpu.ir.annotations import SOURCES
from ortwgpu.ir.nodes import UniqueNames, name_of
from ortwgpu.ir.schemas import OLDEST_OPSET, find_schema

logger = logging.getLogger("ortwgpu")

_SET_ASIDE = "ortwgpu.set_aside"


def upgrade(model: ir.Model) -> ir.Model:
    """If onnx cannot convert the model, it stays as it is."""
    opset = model.opset_imports.get("", OLDEST_OPSET)
    if opset >= OLDEST_OPSET:
        return model
    if opset < 9 and any(node.op_type == "Scan" for node in model.graph.all_nodes()):
        return model  # the converter would drop its batch axis without a word
    try:
        upgraded = ir.serde.deserialize_model(_convert(ir.serde.serialize_model(model), opset))
    except (
        RuntimeError,
        ValueError,
        onnx.version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        logger.info("The model keeps opset %d: %s", opset, error)
        return model
    _restore_names(model.graph, upgraded.graph)
    if opset == 10:
        _round_up_when_shrinking(upgraded.graph)
    for old, new in zip(model.graph.inputs, upgraded.graph.inputs):
        new.shape = old.shape
    return upgraded


def _convert(proto: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """ONNX Runtime's optimizer writes operators, such as LayerNormalization, into opsets that lack them. The
    converter leaves other domains alone, so those nodes wait in one."""
    proto.ir_version = max(proto.ir_version, 8)
    for node in nested_nodes(proto.graph.node):
        if not node.domain and find_schema(node.op_type, "", opset) is None:
            node.domain = _SET_ASIDE
    proto.opset_import.add(domain=_SET_ASIDE, version=1)
    converted = onnx.version_converter.convert_version(proto, OLDEST_OPSET)
    for node in nested_nodes(converted.graph.node):
        if node.domain == _SET_ASIDE:
            node.domain = ""
    converted.opset_import.remove(proto.opset_import[-1])
    return converted


def _round_up_when_shrinking(graph: ir.Graph) -> None:
    """That is what Resize's nearest mode did in opset 10. The converter always rounds down."""
    for node in graph.all_nodes():
        if node.op_type == "Resize" and not node.domain and (source := node.inputs[-1]) is not None:
            scales = ir.convenience.get_const_tensor(source)
            if scales is not None and not isinstance(scales, ir.ExternalTensor) and (scales.numpy() <= 1).all():
                node.attributes["nearest_mode"] = ir.AttrString("nearest_mode", "ceil")


def _restore_names(original: ir.Graph, upgraded: ir.Graph) -> None:
    originals = {name_of(node) for node in original.all_nodes()}
    # A node that the converter replaced has lost its name, but its first output still has the old one.
    by_output = {name_of(node.outputs[0]): name_of(node) for node in original.all_nodes()}
    kept = {name_of(node) for node in upgraded.all_nodes()}
    names = UniqueNames(originals)
    for node in upgraded.all_nodes():
        replaced = by_output.get(name_of(node.outputs[0]))
        if node.name not in originals:
            node.name = replaced if replaced and replaced not in kept else names(f"{node.op_type}_for_opset")
        SOURCES[node] = (node.name,) if node.name in originals else (replaced,) if replaced else ()
    name_values(upgraded)
