"""Activation functions, each as one WGSL expression."""

from __future__ import annotations

import functools

from ortwgpu.providers.webgpu.kernel.formula import Term
from ortwgpu.providers.webgpu.kernel.types import FLOATS, NUMBERS, literal
from ortwgpu.providers.webgpu.ops.elementwise.arithmetic import extreme
from ortwgpu.providers.webgpu.ops.elementwise.from_expressions import elementwise

activation = functools.partial(elementwise, types=FLOATS)
microsoft = functools.partial(activation, domain="com.microsoft")


@elementwise("Relu", types=NUMBERS)
def relu(x: Term) -> str:
    return extreme("max", x, f"{x.type}(0)")


@elementwise("PRelu", types=NUMBERS)
def parametric_relu(x: Term, slope: Term | str) -> str:
    return f"select({x}, {slope} * {x}, ({x} < {x.type}(0)))"


@activation("LeakyRelu")
def leaky_relu(x: Term, *, alpha: float = 0.01) -> str:
    return parametric_relu(x, literal(alpha))


@activation("ThresholdedRelu")
def thresholded_relu(x: Term, *, alpha: float = 1.0) -> str:
    return f"select(0.0, {x}, ({x} > {literal(alpha)}) & !is_nan({x}))"


@activation("Elu")
def elu(x: Term, *, alpha: float = 1.0) -> str:
    return f"select({x}, {literal(alpha)} * exp_minus_one({x}), ({x} < 0.0))"


@activation("Selu")
def selu(x: Term, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> str:
    return f"{literal(gamma)} * {elu(x, alpha=alpha)}"


@activation("Celu")
def celu(x: Term, *, alpha: float = 1.0) -> str:
    return f"select({x}, {literal(alpha)} * exp_minus_one({x} / {literal(alpha)}), ({x} < 0.0))"


@activation("HardSigmoid")
def hard_sigmoid(x: Term, *, alpha: float = 0.2, beta: float = 0.5) -> str:
    return f"keep_nan(saturate({literal(alpha)} * {x} + {literal(beta)}), {x})"


@activation("HardSwish")
def hard_swish(x: Term) -> str:
    return f"{x} * saturate({x} * (1.0 / 6.0) + 0.5)"


@activation("Softplus")
def softplus(x: Term) -> str:
    return f"log_add_exp({x}, 0.0)"


@activation("Softsign")
def softsign(x: Term) -> str:
    return f"divide({x}, 1.0 + abs({x}))"


@activation("Mish")
def mish(x: Term) -> str:
    return f"{x} * safe_tanh({softplus(x)})"


@activation("Swish")
def swish(x: Term, *, alpha: float = 1.0) -> str:
    return f"{x} * sigmoid({literal(alpha)} * {x})"


@activation("SwiGLU")
def swish_gated(gate: Term, value: Term, *, alpha: float = 1.0) -> str:
    return f"{swish(gate, alpha=alpha)} * {value}"


@microsoft("Gelu")
@activation("Gelu")
def gelu(x: Term, *, approximate: str = "none") -> str:
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return f"fast_gelu({x})" if approximate == "tanh" else f"gelu({x})"


@activation("GeGLU")
def gelu_gated(gate: Term, value: Term, *, approximate: str = "none") -> str:
    return f"{gelu(gate, approximate=approximate)} * {value}"


@elementwise("Shrink", types=NUMBERS)
def shrink(x: Term, *, bias: float = 0.0, lambd: float = 0.5) -> str:
    value, offset, edge = f"f32({x})", literal(bias), literal(lambd)
    shrunk = f"select({value} - {offset}, {value} + {offset}, ({value} < -{edge}))"
    return f"{x.type}(select(0.0, {shrunk}, (({value} < -{edge}) | ({value} > {edge})) & !is_nan({value})))"


@microsoft("FastGelu")
def fast_gelu(x: Term, bias: Term | None = None) -> str:
    return f"fast_gelu({x} + {bias})" if bias else f"fast_gelu({x})"


@microsoft("BiasGelu")
def bias_gelu(x: Term, bias: Term) -> str:
    return f"gelu({x} + {bias})"


@microsoft("QuickGelu")
def quick_gelu(x: Term, *, alpha: float = 1.702) -> str:
    return swish(x, alpha=alpha)


@microsoft("BiasAdd")
def bias_add(x: Term, bias: Term, skip: Term) -> str:
    return f"{x} + {bias} + {skip}"
