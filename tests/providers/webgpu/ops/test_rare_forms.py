"""Odd forms of operators, from the cases that check the CPU, hold on WebGPU too."""

import numpy as np
import pytest

from ortwgpu.providers.webgpu.ops import BUILT_IN
from tests.oracle import check, check_op, normal
from tests.providers.cpu.oracle import one_node
from tests.providers.cpu.rare_operators import CASES

FORMS = {}
for op_type, inputs, details in CASES:
    if BUILT_IN.has(op_type) and all(x is None or x.dtype.name in ("bool", "int64", "float32") for x in inputs):
        FORMS.setdefault(op_type, []).append((inputs, details))


@pytest.mark.parametrize("op_type", ["BatchNormalization", "Compress", "OneHot"])
def test_every_form_agrees_with_onnxruntime(op_type):
    for inputs, details in FORMS[op_type]:
        attributes = {name: value for name, value in details.items() if name != "tolerance"}
        check(*one_node(op_type, *inputs, **attributes), tolerance=details.get("tolerance"))


def test_compress_says_that_the_host_does_part_of_the_work():
    session = check_op("Compress", normal(3), np.array([True, False, True]))
    [row] = [row for row in session.assignments if row.op_type == "Compress"]
    assert "The host reads the condition" in row.reason
