import numpy as np
import pytest

import ortwgpu
from tests.providers.cpu.oracle import assert_matches_onnxruntime, cpu_session, normal, one_node, run, whole

INT64 = np.iinfo(np.int64)
WORDS = np.array(["eins", "zwölf", "三"], object)


@pytest.mark.parametrize("start", [INT64.min, -7, -2, 0, 3, INT64.max])
@pytest.mark.parametrize(("end", "step"), [(INT64.min, -1), (1, -2), (-1, 1), (INT64.max, 2), (-9, 1)])
def test_slice_clamps_its_bounds(start, end, step):
    assert_matches_onnxruntime("Slice", np.arange(5), [start], [end], [0], [step])


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Reshape", [normal(2, 3, 4), [0, -1]], {}),
        ("Reshape", [normal(2, 0, 6), [0, 0, 3, 2]], {}),
        ("Reshape", [normal(1), np.int64([])], {}),
        ("Flatten", [normal(2, 0, 3)], {"axis": -1}),
        ("Unsqueeze", [np.int64(7), [-1]], {}),
        ("Unsqueeze", [normal(2, 3), [3, 0]], {}),
        ("Expand", [normal(3, 1), [2, 1, 4]], {}),
        ("Range", [np.int32(9), np.int32(-2), np.int32(-4)], {}),
        ("Range", [np.float32(1), np.float32(0), np.float32(0.5)], {}),
        ("Pad", [normal(4, 5), [1, -2, -1, 3], np.float32(7)], {}),
        ("Pad", [normal(4, 5), [1, 2, 2, 1]], {"mode": "reflect"}),
        ("Gather", [WORDS, np.int64(-1)], {}),
        ("Gather", [normal(2, 3), np.int32([])], {"axis": 1}),
        ("GatherElements", [normal(4, 5), whole(-5, 5, 2, 7)], {"axis": 1}),
        ("GatherND", [normal(2, 3, 4), whole(-3, 3, 2, 5, 1)], {"batch_dims": 1}),
        ("GatherND", [normal(2, 3), [1, 2]], {}),
        ("ScatterND", [normal(3, 2), [[0], [-1], [0]], normal(3, 2)], {"reduction": "add"}),
        ("Concat", [WORDS, WORDS[:0], WORDS], {"axis": 0}),
        ("Where", [[True, False, True], WORDS, WORDS[::-1]], {}),
        ("CumSum", [whole(0, 9, 3, 4, dtype=np.int32), np.int64(-1)], {"exclusive": 1, "reverse": 1}),
        ("Cast", [np.int64([12, -3])], {"to": 8}),
    ],
)
def test_matches_onnxruntime(op_type, inputs, attributes):
    assert_matches_onnxruntime(op_type, *inputs, **attributes)


@pytest.mark.parametrize(
    ("op_type", "inputs", "cause"),
    [
        ("Gather", [normal(3, 2), [3]], "out of bounds"),
        ("Gather", [normal(3, 0), [-4]], "out of bounds"),
        ("GatherElements", [normal(3), [3]], "out of bounds"),
        ("GatherND", [normal(3, 2), [[0, 2]]], "out of bounds"),
        ("ScatterElements", [normal(3), [-4], normal(1)], "out of bounds"),
        ("ScatterND", [normal(3), [[3]], normal(1)], "out of bounds"),
        ("Reshape", [normal(6), [4]], "cannot reshape"),
        ("Reshape", [normal(6), [-2]], "cannot reshape"),
        ("Div", [[1], [0]], "division by zero"),
        ("Range", [np.int64(0), np.int64(3), np.int64(0)], "must not be zero"),
    ],
)
def test_a_bad_value_is_an_invalid_argument_that_names_the_node(op_type, inputs, cause):
    with pytest.raises(ortwgpu.OrtError, match=cause) as caught:
        run(op_type, *inputs)
    assert (caught.value.code.name, caught.value.node) == ("INVALID_ARGUMENT", "tested")


@pytest.mark.parametrize("op_type", ["Expand", "Reshape"])
def test_an_output_is_the_callers_own_array_even_if_the_kernel_made_a_view(op_type):
    model, feeds = one_node(op_type, normal(1, 3), [1, 3], constants=[0])
    session = cpu_session(model)
    session.run(None, feeds)[0][:] = 0
    np.testing.assert_array_equal(session.run(None, feeds)[0], normal(1, 3))
