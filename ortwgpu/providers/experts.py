"""What both built-in providers share of MoE and QMoE, the mixtures of experts.

A router scores the experts for each token. The `k` best each take the token through two products with an activation
between them, and their results are mixed by the router's softmax.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from ortwgpu.providers.microsoft import without

ACTIVATIONS = ("relu", "gelu", "silu", "identity", "swiglu")
_INTERLEAVED, _HALVES = 1, 2
"""Values of `swiglu_fusion`: where the first product's result has the gates, and what they gate."""
_OF_PACKING = "expert_weight_bits$|^(block_size|quant_type|weights_prepacked|accuracy_level)$"


class Mixture(NamedTuple):
    """A node's attributes."""

    k: int = 1
    normalize_routing_weights: int = 0
    activation_type: str = "relu"
    activation_alpha: float = 1.0
    activation_beta: float = 0.0
    swiglu_fusion: int = 0
    swiglu_limit: float = float("inf")

    @classmethod
    def of(cls, attributes: dict[str, Any]) -> Mixture:
        return cls(**{name: attributes[name] for name in cls._fields if name in attributes})

    def fused_parts(self, width: int) -> tuple[slice, slice] | None:
        """The gates' columns and the others, if the first product gives both."""
        if self.activation_type != "swiglu" or not self.swiglu_fusion:
            return None
        if self.swiglu_fusion == _INTERLEAVED:
            return slice(0, width, 2), slice(1, width, 2)
        return slice(0, width // 2, 1), slice(width // 2, width, 1)

    def check(self, x: Any, scores: Any, shapes: Sequence[tuple[int, ...] | None], biases: Sequence[Any]) -> None:
        """`shapes` are those of the first, the second and perhaps the third weights: [experts, outputs, inputs]."""
        (first, second, third), width = shapes, x.shape[-1]
        assert first and second
        experts, inner = second[0], second[-1]
        wanted = (experts, inner * (2 if self.fused_parts(0) else 1), width), (experts, width, inner)
        if (first, second) != wanted or third not in (None, (experts, inner, width)):
            raise ValueError(f"experts of shapes {[list(each) for each in shapes if each]} do not fit {width} features")
        if any(bias is not None and (not shape or bias.shape != shape[:2]) for bias, shape in zip(biases, shapes)):
            raise ValueError("an expert's bias does not fit its weights")
        if scores.ndim != 2 or scores.shape[1] != experts or scores.shape[0] * width != x.size:
            raise ValueError(f"`router_probs` of {list(scores.shape)} must have a row a token and a column an expert")
        if not 0 < self.k <= experts:
            raise ValueError(f"k is {self.k}, but there are {experts} experts")


def bits_of(attributes: dict[str, Any], product: int) -> int:
    return attributes.get(f"fc{product}_expert_weight_bits", attributes.get("expert_weight_bits", 4))


def blocks_of(weights: Any, scales: Any, zero_points: Any, bits: int) -> int:
    """How many scales each row of an expert's packed weights has."""
    blocks = scales.shape[2] if scales is not None and scales.ndim == 3 else 1
    if weights.ndim != 3 or scales is None or scales.shape[:2] != weights.shape[:2] or scales.ndim > 3:
        raise ValueError(f"packed experts of shape {list(weights.shape)} need a scale for each row or block")
    if not blocks or weights.shape[2] % blocks:
        raise ValueError(f"rows of {weights.shape[2]} bytes cannot be cut into {blocks} blocks")
    *outer, last = scales.shape
    if zero_points is not None and zero_points.shape != (*outer, -(-last * bits // 8)):
        raise ValueError(f"zero points of shape {list(zero_points.shape)} do not fit scales of {list(scales.shape)}")
    return blocks


def refuse_mixture(node: ir.Node) -> str | None:
    attributes = {name: each.value for name, each in node.attributes.items()}
    mixture, kernel = Mixture.of(attributes), f"its {node.op_type} kernel"
    third = node.inputs[8 if node.op_type == "QMoE" else 6 :][:1]
    if mixture.activation_type not in ACTIVATIONS or mixture.swiglu_fusion not in (0, _INTERLEAVED, _HALVES):
        return f"{kernel} takes the activations {', '.join(ACTIVATIONS)}"
    if mixture.activation_type == "swiglu" and bool(mixture.swiglu_fusion) == any(each is not None for each in third):
        return f"{kernel} needs either `swiglu_fusion` or third weights for SwiGLU"
    if attributes.get("quant_type", "int") != "int" or {bits_of(attributes, each) for each in (1, 2, 3)} - {2, 4, 8}:
        return f"{kernel} takes integer weights of 2, 4 or 8 bits"
    if attributes.get("weights_prepacked") == 1:
        return "the weights are prepacked for another provider"
    others = [name for name in attributes if name not in Mixture._fields and not re.search(_OF_PACKING, name)]
    return without(others)(node)
