"""What both built-in providers share of ONNX Runtime's operators with a recurrent state.

Linear attention keeps one matrix S for each head in place of a cache. For each token:

    S = exp(decay) * S                              the rules "gated" and "gated_delta"
    value = beta * (value - key @ S)                the rules "delta" and "gated_delta"
    S = S + outer(key, value)
    result = scale * query @ S
"""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from ortwgpu.providers.microsoft import without

BOUNDED_GATES = "sigmoid", "kda"
_CHOICES = {
    "update_rule": ("linear", "gated", "delta", "gated_delta"),
    "gate_activation": ("none", "softplus", "qwen", "sigmoid", "kda"),
    "beta_activation": ("none", "sigmoid"),
    "ndim": (1,),
}
_ACTIVATIONS = {"CausalConvWithState": ("none", "silu", "swish"), "GatedRMSNorm": ("silu", "swish", "sigmoid")}
_FOR_SPECULATION = "state_window", "state_update_capacity"


def refuse_recurrent(node: ir.Node) -> str | None:
    for name, known in (_CHOICES | {"activation": _ACTIVATIONS.get(node.op_type, ())}).items():
        if name in node.attributes and (value := node.attributes[name].value) not in known:
            return f"its {node.op_type} kernel does not implement {name}={value!r}"
    return without(_FOR_SPECULATION)(node)


def length_epsilon(gate_activation: str) -> float:
    """What ONNX Runtime adds to the squared length of a query or a key, before it divides by that length."""
    return 1e-6 if gate_activation in BOUNDED_GATES else 1e-12


def gates_of(update_rule: str, decay: Any, beta: Any) -> tuple[Any, Any]:
    """Those that the rule uses."""
    is_gated, is_delta = "gated" in update_rule, "delta" in update_rule
    if (is_gated and decay is None) or (is_delta and beta is None):
        raise ValueError(
            f"the rule {update_rule!r} needs the input `{'decay' if is_gated and decay is None else 'beta'}`"
        )
    return decay if is_gated else None, beta if is_delta else None


def check_heads(query: Any, key: Any, value: Any, state: Any) -> None:
    """The first three are [batch, tokens, heads, size], and the state is [sequences, heads, key size, value size]."""
    (heads, size), counts = value.shape[2:], (query.shape[2], key.shape[2])
    are_alike = query.shape[:2] == key.shape[:2] == value.shape[:2] and query.shape[3] == key.shape[3]
    can_share = (
        min(heads, *counts) > 0 and heads % counts[1] == 0 and max(heads, counts[0]) % min(heads, counts[0]) == 0
    )
    if not (are_alike and can_share) or state.shape[1:] != (heads, key.shape[3], size):
        shapes = [list(each.shape) for each in (query, key, value, state)]
        raise ValueError(f"queries, keys, values and a state of shapes {shapes} do not fit")


def packed_widths(width: int, state: Any) -> tuple[int, int]:
    """Of the queries or the keys, and of the values, which lie side by side. The state is as GatedDeltaNet has it."""
    if state is None or state.ndim != 4:
        raise ValueError("packed queries, keys and values need the input `initial_state`")
    values = state.shape[1] * state.shape[2]
    if width <= values or (width - values) % (2 * state.shape[3]):
        raise ValueError(f"{width} packed features do not fit a state of shape {list(state.shape)}")
    return (width - values) // 2, values
