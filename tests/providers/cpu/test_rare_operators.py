"""The long tail of operators agrees with ONNX Runtime, be the kernel ours or borrowed from onnx.reference."""

import numpy as np
import onnx
import pytest
from onnxruntime.capi._pybind_state import get_all_opkernel_def

import ortwgpu
from ortwgpu.providers.cpu import CPUExecutionProvider, reference
from tests.fakes import checked
from tests.providers.cpu.classical_operators import two_trees, votes  # it also adds its cases
from tests.providers.cpu.oracle import assert_matches_onnxruntime, normal, run
from tests.providers.cpu.rare_operators import CASES

OPERATORS = sorted({op_type for op_type, _, _ in CASES})


@pytest.mark.parametrize("op_type", OPERATORS)
def test_every_form_agrees_with_onnxruntime(op_type):
    for inputs, details in (case[1:] for case in CASES if case[0] == op_type):
        try:
            assert_matches_onnxruntime(op_type, *inputs, **details)
        except Exception as error:
            error.add_note(f"attributes: {details}")
            raise


def test_every_borrowed_operator_that_onnxruntime_has_is_compared():
    theirs = {(kernel.domain, kernel.op_name) for kernel in get_all_opkernel_def()}
    borrowed = {
        schema.name
        for schema in onnx.defs.get_all_schemas()
        if (schema.domain, schema.name) in theirs
        and not CPUExecutionProvider.kernels.has(schema.name, schema.domain)
        and reference.operator_class(schema.domain, schema.name, schema.since_version)
    }
    assert "Det" in borrowed
    assert borrowed <= set(OPERATORS)


def test_a_tree_with_a_cycle_is_an_error():
    forest = two_trees() | votes("target", [0] * 5, [1.0] * 5) | {"nodes_truenodeids": [0] * 8, "n_targets": 1}
    with pytest.raises(ortwgpu.OrtError, match="cycle"):
        run("TreeEnsembleRegressor", np.zeros((1, 3), np.float32), domain="ai.onnx.ml", domain_version=3, **forest)


@pytest.mark.parametrize("pattern", ["[[:alpha:]]+", r"\pL+"])
def test_a_pattern_that_only_re2_reads_is_refused(pattern):
    with pytest.raises(ortwgpu.OrtError, match="cannot read the pattern"):
        run("RegexFullMatch", np.array(["a"], object), pattern=pattern)


def test_a_real_signal_needs_no_last_axis():
    model = """(float[b,n] x, float[20] window) => (y, sizes) <int64 step = {5}> {
        y = STFT(x, step, window) sizes = Shape(y) }"""
    checked(model, [{"x": normal(2, length), "window": normal(20)} for length in (40, 57)])
