"""What both built-in providers check or refuse of ONNX Runtime's own operators."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

MICROSOFT = "com.microsoft"


def without(attributes: Sequence[str] = (), inputs: Mapping[int, str] | None = None) -> Callable[[ir.Node], str | None]:
    """Refuses a node that switches on one of these attributes or has one of these inputs."""

    def refuse(node: ir.Node) -> str | None:
        used = [
            name for name in attributes if name in node.attributes and node.attributes[name].value not in (0, "NONE")
        ]
        used += [
            name for slot, name in (inputs or {}).items() if slot < len(node.inputs) and node.inputs[slot] is not None
        ]
        return f"its {node.op_type} kernel does not implement `{used[0]}`" if used else None

    return refuse


def refuse_multi_head(node: ir.Node) -> str | None:
    if len(node.outputs) > 3 and node.outputs[3].name:
        return "its MultiHeadAttention kernel does not give the output `qk`"
    length, beams = (*node.inputs, *[None] * 10)[8:10]
    if beams is not None and length is None:
        return "its MultiHeadAttention kernel takes `cache_indirection` only with `past_sequence_length`"
    return None


def unsupported_packing(node: ir.Node) -> str | None:
    if node.attributes.get_int("bits", 4) not in (2, 4, 8):
        return "its MatMulNBits kernel takes weights of 2, 4 or 8 bits"
    if node.attributes.get_int("weight_prepacked"):
        return "the weights are prepacked for another provider"
    return None


def check_bias(bias: Any, columns: int) -> None:
    if bias is not None and bias.shape != (columns,):
        raise ValueError(f"a bias of shape {list(bias.shape)} does not fit {columns} columns")


refuse_group_query = without(
    ["k_quant_type", "v_quant_type", "qk_output", "sliding_window_cache"],
    {12: "k_scale", 13: "v_scale", 16: "query_seqlens"},
)


def position_streams(section: Sequence[int], layout: int, pairs: int) -> list[int]:
    """For each of MRotaryEmbedding's pairs of features, whether it turns by a token's time (0), height or width."""
    if len(section) != 3 or min(section) < 0 or sum(section) != pairs or layout not in (0, 1):
        raise ValueError(
            f"`mrope_section` {list(section)} must be three counts that add up to {pairs}, in layout 0 or 1"
        )
    if layout == 0:
        return [stream for stream, count in enumerate(section) for _ in range(count)]
    return [pair % 3 if pair < 3 * section[pair % 3] else 0 for pair in range(pairs)]


def check_shared_buffer(past_key: Any, past_value: Any) -> None:
    if past_key is None or past_value is None:
        raise ValueError("`past_sequence_length` needs the inputs `past_key` and `past_value`")
