"""The model as ONNX Runtime gets it: the user's own graph, with a name for every node that lacked one.

ONNX Runtime's log knows nodes only by name. The names are those that our own sessions give, so the two can be compared.
"""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from ortwgpu.api.options import SessionOptions
from ortwgpu.graph.history import History
from ortwgpu.graph.loading.load import load
from ortwgpu.graph.loading.source import ModelSource, read_model
from ortwgpu.graph.loading.weights import as_tensor
from ortwgpu.graph.saving.model_file import without_weights
from ortwgpu.real.folders import TemporaryFolder

_ALIGNMENT = 64


class ModelFiles:
    """The weights are on disk only, so that they take memory in one process. Variants of a session share them."""

    def __init__(self, model: Any, options: SessionOptions) -> None:
        if isinstance(model, ir.Model):
            skeleton, tensors = without_weights(model)
            model = ModelSource(skeleton, {name: tensor.numpy() for name, tensor in tensors.items()})
        source, history = read_model(model, options), History()
        self.name, self.original_path = source.name, source.path
        self.model = load(source, options, history)
        self.calls = history.calls
        self._folder = TemporaryFolder()
        self.path = self._folder.path / "model.onnx"
        proto = ir.serde.serialize_model(self.model)
        with (self._folder.path / "weights").open("wb") as weights:
            for tensor in proto.graph.initializer:
                if tensor.name in source.weights:
                    offset = weights.seek(-(-weights.tell() // _ALIGNMENT) * _ALIGNMENT)
                    length = weights.write(as_tensor(source.weights[tensor.name]).tobytes())
                    del tensor.external_data[:]
                    for key, value in {"location": "weights", "offset": offset, "length": length}.items():
                        tensor.external_data.add(key=key, value=str(value))
        self.path.write_bytes(proto.SerializeToString())
