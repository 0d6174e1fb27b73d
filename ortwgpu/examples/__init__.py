"""Small teaching models, built in code with seeded weights. Each comes with inputs.

    example = ortwgpu.examples.mlp()
    ortwgpu.InferenceSession(example).run(None, example.feeds)

A node called "relu" writes the value "relu_out", unless that value is an output of the model.
"""

from ortwgpu.examples.encoder import transformer
from ortwgpu.examples.language_model import decoder
from ortwgpu.examples.network import Example
from ortwgpu.examples.small import (
    branches,
    conv_net,
    deep_matmul,
    half_overflow,
    long_signal,
    mlp,
    one_fallback,
    softmax_chain,
    two_slopes,
)

__all__ = [
    "Example",
    "branches",
    "conv_net",
    "decoder",
    "deep_matmul",
    "half_overflow",
    "long_signal",
    "mlp",
    "one_fallback",
    "softmax_chain",
    "transformer",
    "two_slopes",
]
