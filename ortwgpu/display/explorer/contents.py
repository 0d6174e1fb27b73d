"""What a model's file says about its nodes: their attributes and weights, and the rules that could restate them."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx_ir as ir

from ortwgpu.api.options import SessionOptions
from ortwgpu.display.wording import clip, counted, printable, tensor_text
from ortwgpu.graph.history import History
from ortwgpu.graph.loading.load import attach_weights, load
from ortwgpu.graph.loading.source import ModelSource
from ortwgpu.ir.nodes import all_graphs, name_of, own_values, present
from ortwgpu.ir.schemas import type_name
from ortwgpu.rewrites.draft import Draft
from ortwgpu.rewrites.remedies import rules_that_fit
from ortwgpu.rewrites.rule import Rule

FIRST_VALUES, MOST_ITEMS, LONGEST_TEXT = 6, 16, 200
_PIECE = 2**22
"""Elements of a weight that are widened at a time."""


class Contents:
    def __init__(self, source: ModelSource) -> None:
        self.source = source
        graph = load(source, SessionOptions(), History()).graph
        attach_weights(graph, source.weights)
        self.nodes = {name_of(node): node for node in graph.all_nodes()}
        self._values = {name_of(value): value for each in all_graphs(graph) for value in own_values(each)}

    def attributes(self, node: str) -> list[tuple[str, str]]:
        """Of a tensor only the type and shape, so that a saved page holds no weights."""
        attributes = self.nodes[node].attributes.items() if node in self.nodes else ()
        return [(printable(name), _attribute_text(attribute.value)) for name, attribute in attributes]

    def weights(self, nodes: Iterable[str], values: Iterable[str] = ()) -> list[dict[str, str]]:
        """Those that the nodes read or hold, and those among the values."""
        own = (self.nodes[name] for name in nodes if name in self.nodes)
        near = [value for node in own for value in present([*node.inputs, *node.outputs])]
        near += [self._values[name] for name in values if name in self._values]
        tensors = {name_of(value): _tensor_of(value) for value in near}
        return [
            {"name": name, "type": _tensor_type(tensor), **_numbers(tensor.numpy().reshape(-1))}
            for name, tensor in tensors.items()
            if tensor is not None
        ]

    def rules_for(self, node: str, cause: str) -> list[Rule]:
        return rules_that_fit(self._draft, node, cause) if node in self.nodes else []

    @functools.cached_property
    def _draft(self) -> Draft:
        return Draft(self.source)


def _tensor_of(value: ir.Value) -> ir.TensorProtocol | None:
    producer = value.producer()
    if producer is not None and "sparse_value" in producer.attributes:
        return None
    return ir.convenience.get_const_tensor(value)


def _tensor_type(tensor: ir.TensorProtocol) -> str:
    return tensor_text(type_name(tensor.dtype), tensor.shape.numpy())


def _attribute_text(value: Any) -> str:
    if isinstance(value, ir.Graph):
        return f"a graph of {counted(len(value), 'node')}"
    if isinstance(value, ir.TensorProtocol):
        return _tensor_type(value)
    if isinstance(value, list | tuple):
        rest = [f"… {len(value) - MOST_ITEMS:,} more"] * (len(value) > MOST_ITEMS)
        return f"[{', '.join([*map(_attribute_text, value[:MOST_ITEMS]), *rest])}]"
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    text = str(np.float32(value)) if isinstance(value, float) else str(value)
    return clip(printable(text), LONGEST_TEXT)


def _numbers(flat: np.ndarray) -> dict[str, str]:
    first = ", ".join([*map(_short, flat[:FIRST_VALUES]), *["…"] * (flat.size > FIRST_VALUES)])
    if flat.dtype.kind in "OSUbc":
        return {"first": first, "range": ""}
    ends, others = [], 0
    for start in range(0, flat.size, _PIECE):
        piece = flat[start : start + _PIECE]
        finite = piece[np.isfinite(piece.astype(np.float64))]
        others += piece.size - finite.size
        ends += [finite.min(), finite.max()] if finite.size else []
    parts = [f"{_short(min(ends))} to {_short(max(ends))}"] if ends else []
    parts += [f"{others:,} NaN or infinite"] if others else []
    return {"first": first, "range": ", and ".join(parts)}


def _short(element: Any) -> str:
    plain = element.item() if isinstance(element, np.generic) else element
    return f"{plain:.4g}" if isinstance(plain, float) else _attribute_text(plain)
