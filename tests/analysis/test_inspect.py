import numpy as np
import pandas
import pytest
from onnx.reference import ReferenceEvaluator

import ortwgpu
from ortwgpu import examples
from tests.analysis.planted import WEBGPU, BrokenFusion, on_cpu, on_webgpu, parse


@pytest.mark.parametrize(
    ("example", "forced"),
    [(examples.conv_net(), ""), (examples.conv_net(), "block/relu"), (examples.transformer(1), "")],
)
def test_every_value_has_the_models_own_name_and_layout(example, forced):
    model, feeds = example
    inspection = ortwgpu.InferenceSession(model, providers=[(WEBGPU, {"forceCpuNodeNames": forced})]).inspect(feeds)
    expected = ReferenceEvaluator(model).run(None, feeds, intermediate=True)
    assert [row.value for row in inspection] == [*feeds, *(node.output[0] for node in model.graph.node)]
    for name in expected.keys() - {""}:
        np.testing.assert_allclose(inspection[name], expected[name], rtol=1e-3, atol=1e-4, err_msg=name, strict=True)


def test_only_what_fusion_removed_is_labelled_recomputed():
    inspection = on_webgpu(examples.mlp()).inspect()
    assert inspection.row("hidden_out").recomputed
    relu = inspection.row("relu_out")
    assert (relu.recomputed, relu.provider, relu.node, relu.minimum) == (False, WEBGPU, "relu", 0)
    assert not any(row.recomputed for row in on_cpu(examples.mlp()).inspect())


def test_real_values_are_shown_and_recomputed_ones_follow_from_them():
    model, feeds = examples.mlp()
    values = on_webgpu(model, BrokenFusion()).inspect(feeds)
    np.testing.assert_allclose(values["relu_out"], np.tanh(np.maximum(values["hidden_bias_out"], 0)), atol=1e-4)
    assert values.row("classifier_out").recomputed
    np.testing.assert_allclose(values["classifier_out"], values["relu_out"] @ values["classifier/weight"], atol=1e-5)


@pytest.mark.parametrize("make", [on_cpu, on_webgpu])
def test_a_float16_overflow_is_found_at_the_node_that_causes_it(make):
    model, feeds = examples.half_overflow()
    first = make(model).inspect(feeds).flagged[0]
    assert (first.node, first.overflows_float16) == ("square", True)
    assert first.infinities > 0 and first.maximum <= 65504


def test_nan_and_magnitudes_beyond_float16_are_flagged():
    model = parse("g (float[3] x) => (float[3] root, float[3] square) { root = Sqrt(x) square = Mul(x, x) }")
    x, root, square = on_cpu(model).inspect({"x": [-1, 4, 400]})
    assert not x.is_flagged
    assert (root.nans, root.minimum, root.maximum, root.overflows_float16) == (1, 2, 20, False)
    assert (square.nans, square.overflows_float16) == (0, True)


def test_a_branch_that_is_not_taken_has_no_values():
    model = parse("""g (bool c, float[2] x) => (float[2] y) {
        y = If(c) <then_branch = t () => (float[2] up) { up = Abs(x) },
                   else_branch = e () => (float[2] down) { down = Neg(x) }> }""")
    inspection = on_cpu(model).inspect({"c": np.array(True), "x": np.float32([-1, 2])})
    assert inspection["up"].tolist() == [1, 2]
    assert "down" not in inspection


def test_writing_to_a_value_changes_neither_session_nor_feeds():
    model, feeds = examples.mlp()
    session = on_cpu(model)
    [before] = session.run(None, feeds)
    inspection = session.inspect(feeds)
    for name in ("features", "hidden/bias"):
        inspection[name][:] = 0
    np.testing.assert_array_equal(session.run(None, feeds)[0], before)


def test_it_is_a_table_and_wrong_names_get_advice():
    inspection = on_cpu(examples.softmax_chain()).inspect()
    assert list(pandas.DataFrame(inspection)["value"]) == ["queries", "scores_out", "softmax_out", "mixed"]
    with pytest.raises(ortwgpu.OrtError, match=r"is a node, not a value\. Its output is 'softmax_out'"):
        inspection["softmax"]
    with pytest.raises(ortwgpu.OrtError, match="Did you mean 'scores_out'"):
        inspection["score_out"]
