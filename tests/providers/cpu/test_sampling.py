import numpy as np
import pytest

from tests.providers.cpu.oracle import cpu_session, normal, one_node, run

HALVES = np.full(200, 0.5, np.float32)
RANDOM_NODES = [
    ("RandomNormal", [], {"shape": [200]}),
    ("RandomUniform", [], {"shape": [200]}),
    ("RandomNormalLike", [HALVES], {}),
    ("RandomUniformLike", [HALVES], {}),
    ("Bernoulli", [HALVES], {}),
    ("Multinomial", [normal(1, 5)], {"sample_size": 200}),
    ("Dropout", [HALVES, np.float32(0.5), np.array(True)], {}),
]


def two_runs(op_type, inputs, **attributes):
    """The inputs are constants, so a node mistaken for pure would be folded."""
    model, feeds = one_node(op_type, *inputs, constants=range(len(inputs)), **attributes)
    session = cpu_session(model)
    return [session.run(None, feeds)[0].tolist() for _ in range(2)]


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), RANDOM_NODES)
def test_a_seed_repeats_across_sessions_and_advances_across_runs(op_type, inputs, attributes):
    attributes = {**attributes, "seed": 7 if op_type == "Dropout" else -0.5}
    first, second = two_runs(op_type, inputs, **attributes)
    assert first != second
    assert two_runs(op_type, inputs, **attributes) == [first, second]


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), RANDOM_NODES)
def test_sessions_without_a_seed_differ(op_type, inputs, attributes):
    assert two_runs(op_type, inputs, **attributes) != two_runs(op_type, inputs, **attributes)


def test_draws_follow_their_distributions():
    (drawn,) = run("RandomNormal", shape=[20_000], mean=3.0, scale=2.0, seed=1.0)
    np.testing.assert_allclose([drawn.mean(), drawn.std()], [3, 2], atol=0.1)
    (drawn,) = run("Multinomial", np.log(np.float32([[1, 3]])), sample_size=20_000, seed=1.0)
    assert drawn.mean() == pytest.approx(0.75, abs=0.02)


def test_training_dropout_scales_what_it_keeps():
    got, kept = run("Dropout", np.ones(20_000, np.float32), np.float32(0.75), np.array(True), outputs=2, seed=1)
    np.testing.assert_array_equal(got, kept * np.float32(4), strict=True)
    assert kept.mean() == pytest.approx(0.25, abs=0.02)
