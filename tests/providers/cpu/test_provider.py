"""What the provider claims, what it leaves to ONNX's reference implementation, and what it refuses."""

import subprocess
import sys

import numpy as np
import onnx_ir as ir
import pytest

from ortwgpu.providers.cpu import CPUExecutionProvider
from ortwgpu.providers.registry import kernel_arguments
from tests.providers.cpu.oracle import normal, one_node


def claim(op_type, *inputs, **details):
    (node,) = ir.from_proto(one_node(op_type, *inputs, **details)[0]).graph
    return node, CPUExecutionProvider().claim(node)


def test_only_reference_kernels_carry_a_note():
    assert "reference" in claim("Det", normal(2, 2))[1].note
    assert claim("Relu", normal(2))[1].note == ""


def test_the_reference_is_not_imported_for_our_own_kernels():
    script = """
import sys, numpy, onnx, ortwgpu
model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]> g (float[2] x) => (float[2] y) {y = Erf(x)}')
ortwgpu.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, {"x": numpy.ones(2, "f")})
print("onnx.reference" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"


def test_softmax_that_was_not_upgraded_keeps_its_old_meaning():
    x = normal(2, 3, 4)
    node, kernel = claim("Softmax", x, opset=11)
    got = CPUExecutionProvider().prepare(node, kernel, kernel_arguments(kernel, node))(x)
    np.testing.assert_allclose(got, np.exp(x) / np.exp(x).sum((1, 2), keepdims=True), rtol=1e-6)


@pytest.mark.parametrize(
    ("op_type", "details", "cause"),
    [
        ("Hardmax", {"opset": 11}, "opset"),
        ("Add", {"opset": 6}, "opset"),
        ("RNN", {"activations": ["Unheard"]}, "attribute"),
        ("FusedConv", {"domain": "com.microsoft", "activation": "Unheard"}, "attribute"),
        ("Attention", {"domain": "com.microsoft", "num_heads": 2, "do_rotary": 1}, "attribute"),
        ("ImageDecoder", {}, "no kernel"),
        ("Unheard", {}, "no kernel"),
    ],
)
def test_what_would_be_wrong_is_refused(op_type, details, cause):
    assert claim(op_type, normal(2), **details)[1].cause == cause


def test_dropout_is_pure_only_if_it_cannot_train():
    inputs = normal(2), np.float32(0.5)
    assert claim("Dropout", *inputs)[1].pure
    assert claim("Dropout", *inputs, np.array(False), constants=[2])[1].pure
    assert not claim("Dropout", *inputs, np.array(True), constants=[2])[1].pure
    assert not claim("Dropout", *inputs, np.array(False))[1].pure
