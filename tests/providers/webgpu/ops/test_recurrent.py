"""RNN, GRU and LSTM, within a browser's limits."""

import numpy as np
import pytest

from ortwgpu import OrtError
from tests.oracle import check_op, normal

STEPS, BATCH, SIZE = 4, 3, 5
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def check_recurrent(op_type, sides, *more, dtype=np.float32, **attributes):
    rows = GATES[op_type] * SIZE
    floats = normal(STEPS, BATCH, 6), normal(sides, rows, 6) / 2, normal(sides, rows, SIZE) / 2, normal(sides, 2 * rows)
    inputs = *(each.astype(dtype) for each in floats), *more
    outputs, options = 2 + (op_type == "LSTM"), {"limits": "browser"}
    check_op(op_type, *inputs, fixed=[1, 2], outputs=outputs, hidden_size=SIZE, options=options, **attributes)


@pytest.mark.parametrize("op_type", GATES)
def test_both_directions_over_sequences_of_different_lengths(op_type):
    states = [normal(2, BATCH, SIZE, seed=seed) for seed in range(1 + (op_type == "LSTM"))]
    check_recurrent(op_type, 2, np.int32([4, 1, 2]), *states, direction="bidirectional")


def test_lstm_with_peepholes_coupled_gates_and_a_clip():
    check_recurrent("LSTM", 1, None, None, None, normal(1, 3 * SIZE), input_forget=1, clip=0.9)


def test_gru_that_resets_after_the_product():
    check_recurrent("GRU", 1, linear_before_reset=1, direction="reverse", activations=["Sigmoid", "Softsign"])


def test_float16_lstm():
    check_recurrent("LSTM", 1, dtype=np.float16)


def test_a_length_past_the_input_is_an_error():
    with pytest.raises(OrtError, match="sequence_lens"):
        check_recurrent("RNN", 1, np.int32([4, 5, 2]), want=[])


def test_an_unknown_activation_is_refused_by_name():
    with pytest.raises(OrtError, match="no activation 'Affine'"):
        check_recurrent("RNN", 1, activations=["Affine"], want=[])
