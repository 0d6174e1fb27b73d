"""Simplifying never changes a result, and never refuses a model that ONNX Runtime runs."""

import numpy as np
import onnx
import pytest

import ortwgpu
from tests.fakes import WEBGPU, assert_same, checked, floats, oracle, parse, session


def operators(running):
    return [row.op_type for row in running.assignments]


def test_constants_fold_and_repeated_idle_and_dead_nodes_go():
    running = checked(
        """(float[3] x) => (float[3] y) <float[3] w = {1, 2, 3}> {
        folded = Neg(w) same = Identity(x) one = Relu(same) twin = Relu(x) dead = Exp(x)
        y = Sum(one, twin, folded) }""",
        {"x": floats(3)},
    )
    assert [(row.node, row.sources) for row in running.assignments] == [("one", ("one", "twin")), ("y", ("y",))]


@pytest.mark.parametrize(
    ("nodes", "a", "x", "word"),
    [
        ("k = Mul(a, a) y = Mul(x, k)", 300, 1e-3, "overflow"),
        ("k = Exp(a) y = Div(x, k)", 12, 3e4, "overflow"),
        ("k = Mul(a, a) root = Sqrt(k) y = Div(x, root)", 1e-4, 1e-3, "underflow"),
    ],
)
def test_folding_does_not_leave_the_range_of_float16_where_the_nodes_would_not(nodes, a, x, word):
    model, feeds = parse(f"(float16[4] x) => (float16[4] y) {{ {nodes} }}"), {"x": np.full(4, x, np.float16)}
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(4, a, np.float16), "a"))
    running = session(model, WEBGPU)
    assert_same(running.run(None, feeds), oracle(model).run(None, feeds), 2e-3)
    assert f"would {word}" in running.why("k").reason


def test_float16_weights_are_scaled_once_though_a_few_vanish():
    model = parse("(float16[1,2] x) => (float16[1,2] y) { k = Mul(a, a) y = MatMul(x, k) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float16([[1e-4, 1], [2, 3]]), "a"))
    assert session(model).why("k").fate == "folded"


def test_nodes_that_differ_only_slightly_are_not_merged():
    model = """(float[3] x) => (float[3] y, float[3] z) <float zero = {0}, float minus = {-0.0}> {
        a = Div(x, zero) b = Div(x, minus) y = Max(a, b)
        c = LeakyRelu<alpha=0.5>(x) d = LeakyRelu<alpha=0.25>(x) z = Sub(c, d) }"""
    checked(model, {"x": -np.abs(floats(3))})


def test_random_nodes_are_neither_folded_nor_merged():
    running = session(
        "() => (float[9] y) { a = RandomNormal<shape=[9]>() b = RandomNormal<shape=[9]>() y = Sub(a, b) }"
    )
    first, second = running.run(None, {})[0], running.run(None, {})[0]
    assert first.any()
    assert (first != second).any()


def test_an_overridable_initializer_is_not_folded():
    model = "(float[4] x, int64[2] s = {2, 2}) => (float[a,b] y, int64[2] z) { y = Reshape(x, s) z = Shape(y) }"
    checked(model, [{"x": floats(4)}, {"x": floats(4), "s": np.array([4, 1])}])


def test_shapes_are_asked_of_the_inputs_only():
    example = ortwgpu.examples.transformer()
    running = checked(example.model, example.feeds)
    stage = running.stages["simplified"]
    assert {node.inputs[0] for node in stage.nodes if node.op_type == "Shape"} <= set(stage.inputs)


def test_an_empty_batch_runs_through_restated_shapes():
    model = """(float[n,t,6] x) => (float[n,t,2,3] y, int64[4] z) <int64[2] heads = {2, 3}> {
        a = Relu(x) front = Shape<end=2>(a) target = Concat<axis=0>(front, heads)
        y = Reshape(a, target) z = Shape(y) }"""
    checked(model, [{"x": floats(*shape)} for shape in [(2, 5, 6), (0, 5, 6), (2, 0, 6)]])


def test_dimensions_with_one_name_may_have_different_sizes():
    model = """(float[n] x, float[n] u) => (float[m] y, float[m] z) {
        a = Relu(u) size = Shape(a) y = ConstantOfShape(size) z = Expand(x, size) }"""
    checked(model, [{"x": floats(a), "u": floats(b)} for a, b in [(3, 3), (1, 4), (2, 2)]])


def test_a_default_value_need_not_have_the_size_that_its_dimensions_name_suggests():
    model = parse("(float[n] x, float[1] w = {1}) => (float[m] y) { size = Shape(x) e = Expand(w, size) y = Neg(e) }")
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "n"
    checked(model, {"x": floats(3)})


def test_the_tensors_of_a_sequence_may_differ_in_shape():
    model = """(seq(float[n]) s) => (int64[1] y) <int64 one = {1}> {
        t = SequenceAt(s, one) size = Shape(t) y = Neg(size) }"""
    checked(model, {"s": [floats(2), floats(5)]})


def test_stale_declared_shapes_are_not_believed():
    model = "(float[n] x) => (int64[1] y) <float[7] a> { a = Relu(x) y = Shape(a) }"
    assert session(model).run(None, {"x": floats(3)})[0].tolist() == [3]


def test_an_output_or_a_value_info_does_not_redeclare_an_input_or_a_constant():
    model = parse("(float[n] x) => (float[7] x, int64[1] y) <float[2] w = {1, 2}> { y = Shape(w) }")
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [7]))
    assert [each.tolist() for each in session(model).run(None, {"x": [5]})] == [[5], [2]]


def test_shape_arithmetic_wraps_around_like_int64():
    model = """(float[2] x) => (int64[1] y) <int64[1] big = {9223372036854775807}> { s = Shape(x) y = Add(s, big) }"""
    checked(model, {"x": floats(2)})


def test_a_size_that_is_squared_again_and_again_is_no_trouble():
    squares = " ".join(f"s{index + 1} = Mul(s{index}, s{index})" for index in range(60))
    checked(f"(float[n] x) => (int64[1] s60) {{ s0 = Shape(x) {squares} }}", {"x": floats(1)})


@pytest.mark.parametrize(
    ("opset", "node", "size"),
    [
        (11, "MaxPool<kernel_shape=[2], strides=[11], pads=[1,1], ceil_mode=1>(x)", 1),
        (19, "AveragePool<kernel_shape=[2], strides=[11], pads=[1,1], ceil_mode=1>(x)", 1),
        (21, 'Resize(x, "", scales)', 7),
        (21, 'ConvTranspose<strides=[2], output_padding=[1], auto_pad="SAME_UPPER">(x, w)', 20),
    ],
)
def test_a_folded_shape_is_that_of_the_result_where_onnx_infers_another(opset, node, size):
    text = f"""(float[1,1,10] x) => (float[] a, int64[3] y)
        <float[3] scales = {{1, 1, 0.7}}, float[1,1,3] w = {{1, 2, 3}}> {{ a = {node} y = Shape(a) }}"""
    result, shape = session(parse(text, opset)).run(None, {"x": floats(1, 1, 10)})
    assert result.shape == tuple(shape) == (1, 1, size)


@pytest.mark.parametrize(("past", "new", "width"), [("p", "1", "8"), ("3", "t", "8"), ("3", "1", "w")])
def test_a_free_dimension_is_not_taken_for_zero(past, new, width):
    text = f"""(float[1,{new},{width}] x, float[1,2,{past},4] cache) => (int64[3] y, int64[4] z) {{
        a, keys, values = Attention<q_num_heads=2, kv_num_heads=2>(x, x, x, "", cache, cache)
        y = Shape(a) z = Shape(keys) }}"""
    results = session(parse(text, 23)).run(None, {"x": floats(1, 1, 8), "cache": floats(1, 2, 3, 4)})
    assert [each.tolist() for each in results] == [[1, 1, 8], [1, 2, 4, 4]]


@pytest.mark.parametrize(
    ("node", "shape"),
    [('Resize(x, "", "", sizes)', (3, 4)), ('Pad(x, sizes, "", last)', (2, 9))],
    ids=["Resize", "Pad"],
)
def test_what_onnxs_inference_wrongly_objects_to_still_runs(node, shape):
    running = session(f"(float[2,2] x, int64[k] sizes) => (float[a,b] y) <int32[1] last = {{-1}}> {{ y = {node} }}")
    assert running.run(None, {"x": floats(2, 2), "sizes": [3, 4]})[0].shape == shape


def test_a_branch_that_is_never_taken_may_be_invalid():
    model = """(bool c, float[2] x) => (float[2] y) <float[3] w = {1, 2, 3}, int64 far = {9}> { y = If(c) <
        then_branch = yes () => (float[2] t) { t = Neg(x) },
        else_branch = no () => (float[2] e) { g = Gather(w, far) s = Add(x, w) e = Add(s, g) } > }"""
    assert session(model).run(None, {"c": np.array(True), "x": [1, 2]})[0].tolist() == [-1, -2]


def test_outputs_may_be_inputs_constants_or_each_others_twins():
    model = """(float[2] x) => (float[2] x, float[2] w, float[2] a, float[2] b, float[2] c) <float[2] w = {1, 2}> {
        a = Relu(x) b = Relu(x) c = Identity(a) }"""
    running = checked(model, {"x": floats(2)})
    assert [output.name for output in running.get_outputs()] == ["x", "w", "a", "b", "c"]


def test_a_models_own_functions_are_inlined():
    twice = '<domain: "mine", opset_import: ["": 21]> Twice (a) => (b) { b = Add(a, a) }'
    model = parse("(float[2] x) => (float[2] y) { h = mine.Twice(x) y = mine.Twice(h) }", functions=twice, mine=1)
    assert operators(checked(model, {"x": floats(2)})) == ["Add", "Add"]


def test_the_callers_model_is_left_alone():
    model = ortwgpu.examples.transformer().model
    before = onnx.ModelProto.FromString(model.SerializeToString())
    session(model)
    assert model == before


@pytest.mark.parametrize("level", [0, 99])
def test_copies_that_onnx_runtime_saved_are_left_to_this_session(level):
    model = "(float[2] x) => (float[2] y) { a = Neg(x) b = MemcpyToHost(a) c = Abs(b) y = MemcpyFromHost(c) }"
    running = checked(model, {"x": floats(2)}, WEBGPU, level=level)
    assert not running.copies
    assert "another session" in running.why("b").reason


def test_without_fusion_no_compiler_simplifies_across_steps():
    model = """(float[3] x) => (bool[3] y, float[3] z) <float big = {1e8}> {
        d = Sub(x, x) y = IsNaN(d) a = Add(x, big) z = Sub(a, big) }"""
    checked(model, {"x": np.float32([1, np.inf, 2])}, WEBGPU, level=1, cpu_fallback=False)
