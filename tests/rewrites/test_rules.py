"""Each rule, on models that Hypothesis draws, judged by ONNX Runtime's CPU provider."""

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from ortwgpu.graph.loading.source import read_model
from ortwgpu.rewrites.draft import Draft
from ortwgpu.rewrites.rules import RULES
from tests.oracle import assert_close, model_from_text, normal, ort_results
from tests.rewrites import cases_of_elements, cases_of_quantization, cases_of_tensors  # noqa: F401 (they fill CASES)
from tests.rewrites.drawing import CASES, Draw

BY_NAME = {rule.name: rule for rule in RULES}


def rewritten(model, rule):
    """With the rule applied wherever it fits, or None if that is nowhere."""
    draft = Draft(read_model(model))
    for name in list(draft.nodes):
        if name in draft.nodes:
            draft.apply_first([BY_NAME[rule]], name)
    return draft.export().as_proto() if draft.edits else None


def test_every_rule_has_cases():
    """The rules that change the interface have tests of their own, below."""
    assert CASES.keys() == {rule.name for rule in RULES if rule.kind != "interface"}


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize(("rule", "make"), [(rule, make) for rule in CASES for make in CASES[rule]])
def test_the_results_stay(rule, make, request):
    count = 300 if request.config.getoption("exhaustive") else 15

    @settings(max_examples=count, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.data())
    def check(data):
        case = make(Draw(data))
        assume(result := rewritten(case.model, rule))
        assert result.graph.input == case.model.graph.input
        onnx.shape_inference.infer_shapes(result, check_type=True, strict_mode=True)
        expected = case.want or ort_results(case.model, case.feeds)
        if case.want:  # ONNX Runtime does not know their opset yet
            result.opset_import[0].version = 21
        for got, want in zip(ort_results(result, case.feeds), expected, strict=True):
            if case.levels_off and want.dtype.kind in "iu":
                np.testing.assert_allclose(got.astype(int), want.astype(int), atol=case.levels_off, strict=True)
            else:
                assert_close(got, want, case.tolerance)

    check()


@pytest.mark.parametrize("length", [4, 99])
@pytest.mark.parametrize(
    ("node", "factor", "offset"),
    [("RandomNormalLike<mean = 1.0, scale = 2.0>", 2, 1), ("RandomUniformLike<low = -1.0, high = 3.0>", 4, -1)],
)
def test_noise_comes_from_a_new_input_of_any_length(node, factor, offset, length):
    feeds, noise = {"x": normal(2, 5)}, normal(length)
    result = rewritten(model_from_text(f"y = {node}(x)", feeds, dynamic=True), "noise_as_input")
    [y] = ort_results(result, feeds | {result.graph.input[1].name: noise})
    assert_close(y, np.resize(noise, (2, 5)) * factor + offset)


def test_a_model_ends_before_its_suppression():
    feeds = {"b": normal(1, 6, 4), "s": normal(1, 2, 6)}
    text = "boxes = Abs(b) scores = Neg(s) kept = NonMaxSuppression(boxes, scores) y = Shape(kept)"
    result = rewritten(model_from_text(text, feeds), "suppression_left_to_the_caller")
    assert [each.name for each in result.graph.output] == ["boxes", "scores"]
    for got, want in zip(ort_results(result, feeds), (abs(feeds["b"]), -feeds["s"]), strict=True):
        assert_close(got, want)


@pytest.mark.parametrize(
    ("rule", "text", "dtype"),
    [
        ("positions_in_int32", "y = Add(x, x)", np.int64),
        ("sizes_in_int64", "narrow = Cast<to = 6>(x) y = Cast<to = 7>(narrow)", np.int64),
        ("integer_matmul_in_floats", "y = MatMulInteger(x, x)", np.uint8),
        ("integer_mod_as_div", "y = Mod<fmod = 1>(x, x)", np.float32),
        ("mask_selects_everything", "found = NonZero(x) y = Transpose(found)", bool),
    ],
)
def test_a_rule_declines_where_some_input_would_give_another_result(rule, text, dtype):
    assert rewritten(model_from_text(text, {"x": np.ones((300, 300), dtype)}), rule) is None
