import numpy as np
import onnx
import pytest

from tests.providers.cpu.oracle import cpu_session

HEADER = '<ir_version: 10, opset_import: ["" : 21]>'
DOUBLING = """
doubling (int64 trips, bool start, float[2] x) => (float[2] last, float[N, 2] all) {
    last, all = Loop(trips, start, x) <
        body = step (int64 i, bool going, float[2] v) => (bool more, float[2] w, float[2] seen) {
            w = Add(v, v)
            seen = Identity(v)
            two = Constant<value_int = 2>()
            more = Less(i, two)
        }>
}"""
BACKWARD_SUMS = """
sums (float[2] zero, float[2, N] x) => (float[2] total, float[2, N] partial) {
    total, partial = Scan(zero, x) <
        num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [-1], scan_output_directions = [1],
        body = step (float[2] sum, float[2] column) => (float[2] next, float[2] seen) {
            next = Add(sum, column)
            seen = Identity(next)
        }>
}"""


@pytest.mark.parametrize(("trips", "start", "steps"), [(2, True, 2), (9, True, 3), (0, True, 0), (9, False, 0)])
def test_a_loop_ends_at_its_trip_count_or_its_condition(trips, start, steps):
    x = np.float32([1, 3])
    session = cpu_session(onnx.parser.parse_model(HEADER + DOUBLING))
    last, seen = session.run(None, {"trips": np.array(trips), "start": np.array(start), "x": x})
    np.testing.assert_array_equal(last, x * 2**steps, strict=True)
    np.testing.assert_array_equal(seen, x * 2 ** np.arange(steps, dtype=np.float32)[:, None], strict=True)


@pytest.mark.parametrize("length", [3, 0])
def test_scan_follows_its_axes_and_directions(length):
    x = np.arange(2 * length, dtype=np.float32).reshape(2, length)
    session = cpu_session(onnx.parser.parse_model(HEADER + BACKWARD_SUMS))
    total, partial = session.run(None, {"zero": np.zeros(2, np.float32), "x": x})
    np.testing.assert_array_equal(total, x.sum(1), strict=True)
    np.testing.assert_array_equal(partial, x[:, ::-1].cumsum(1)[:, ::-1], strict=True)
