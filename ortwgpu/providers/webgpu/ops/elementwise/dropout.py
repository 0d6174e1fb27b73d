"""Dropout at inference, where it drops nothing."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.kernel.types import BOOL
from ortwgpu.providers.webgpu.ops.indexing.generate import filled


def _may_train(node: ir.Node) -> str | None:
    training = node.inputs[2] if len(node.inputs) > 2 else None
    if training is None:
        return None
    if training.const_value is None or training.is_graph_input() or training.const_value.numpy().any():
        return "its Dropout kernel draws no random numbers, and training_mode may be true"
    return None


@kernel("Dropout", shape_inputs=(1, 2), refuse=_may_train, note="It drops nothing at inference, so no data moves.")
def dropout(
    k: KernelContext, x: Tensor, ratio: Any = None, training: Any = None, *, seed: int = 0, output_count: int
) -> tuple[Tensor, ...]:
    return (x, filled(k, x.shape, True, BOOL))[:output_count]
