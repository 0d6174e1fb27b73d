"""What ONNX Runtime's WebGPU provider has no kernel for, and what to do about it. ONNX Runtime itself is not needed.

`make ort-kernels` writes the table by asking the real plugin. For each operator and the versions of it that have the
same answer, it lists the types that each required input may have. An empty list means that there is no kernel.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ortwgpu.ir.schemas import find_schema
from ortwgpu.records import NodeView, Stage

TABLE_PATH = Path(__file__).with_name("webgpu_kernels.json")

_REMEDIES = {
    "ConvInteger DynamicQuantizeLinear DynamicQuantizeLSTM DynamicQuantizeMatMul MatMulInteger MatMulIntegerToFloat "
    "QAttention QGemm QLinearAdd QLinearConv QLinearMatMul QuantizeLinear": (
        "Use the float16 or float32 model, or quantize only its weights (MatMulNBits)."
    ),
    "Bernoulli RandomNormal RandomNormalLike RandomUniform RandomUniformLike": (
        "Draw the random numbers outside the model, and feed them as an input."
    ),
    "IsNaN": "After a Softmax it comes from PyTorch's scaled_dot_product_attention: export with eager attention.",
    "LogSoftmax": "Write it as x - ReduceLogSumExp(x).",
    "Mean Sum": "Write it with Add nodes.",
    "NonZero": "Select with Where instead of indexing by a mask.",
    "Or": "Write it as Not(And(Not(a), Not(b))).",
}
REMEDIES = {op_type: remedy for names, remedy in _REMEDIES.items() for op_type in names.split()}
_ENABLE_INT64 = 'The provider option enableInt64="1" moves it to the device, where ORT computes with 32 of the 64 bits.'


@dataclass(frozen=True)
class Lack:
    cause: str
    """One of "no kernel", "opset" and "type"."""
    what: str
    """Such as "IsNaN", "Cast at opset 5" or "Add on int64"."""
    remedy: str = ""


@functools.cache
def table() -> dict[str, Any]:
    return json.loads(TABLE_PATH.read_text(encoding="utf-8"))


def lack_of_view(node: NodeView, stage: Stage) -> Lack | None:
    names = [*node.inputs, *(node.outputs if node.op_type == "Cast" else ())]
    types = tuple(stage.values[name].dtype if name in stage.values else None for name in names)
    return lack_of(node.op_type, node.domain, stage.opsets.get(node.domain, 1), types)


@functools.cache
def lack_of(op_type: str, domain: str, opset: int, types: tuple[str | None, ...]) -> Lack | None:
    """`types` are those of the inputs, and then of a Cast's result. None if there is a kernel, or nothing is known."""
    entries = table()["kernels"].get(f"{domain}.{op_type}".removeprefix("."), {})
    by_version = {int(version): entry for versions, entry in entries.items() for version in versions.split()}
    with_kernel = [version for version, entry in by_version.items() if entry["types"]]
    if by_version and not with_kernel:
        return Lack("no kernel", op_type, REMEDIES.get(op_type, ""))
    schema = find_schema(op_type, domain, opset)
    entry = by_version.get(schema.since_version if schema else 1)
    if entry is None:
        return None
    if not entry["types"]:
        nearest = min(with_kernel, key=lambda version: abs(version - opset))
        return Lack("opset", f"{op_type} at opset {opset}", f"Export the model with opset {nearest}.")
    return _type_lack(op_type, entry, types)


def _type_lack(op_type: str, entry: Mapping[str, Sequence[str]], types: Sequence[str | None]) -> Lack | None:
    def refused(slots: Sequence[str]) -> list[tuple[int, str]]:
        return [(i, each) for i, (each, taken) in enumerate(zip(types, slots)) if each and each not in taken.split()]

    if not (wrong := refused(entry["types"])):
        return None
    slot, dtype = wrong[0]
    what = f"{op_type} {'to' if op_type == 'Cast' and slot else 'on'} {dtype}"
    if "enableInt64" in entry and not refused(entry["enableInt64"]):
        return Lack("type", what, _ENABLE_INT64)
    return Lack("type", what, f"Use a type that it takes there: {entry['types'][slot].replace(' ', ', ')}.")
