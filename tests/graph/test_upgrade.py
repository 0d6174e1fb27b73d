"""A node of an old opset keeps the meaning that it had there."""

import numpy as np
import onnx
import pytest

from ortwgpu.providers import CPU, ExecutionProvider, KernelRegistry
from tests.fakes import WEBGPU, assert_same, checked, floats, oracle, parse, refused, session

X = floats(2, 3, 4, 5)
V = np.float32([1, 2, 3])
CHANNELS = V.reshape(3, 1, 1)


def on_image(nodes, opset, kind="float"):
    return parse(f"({kind}[2,3,4,5] x) => ({kind}[] y) <{kind}[3] v = {{1, 2, 3}}> {{ {nodes} }}", opset)


def operators(running):
    return [row.op_type for row in running.assignments]


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (11, "y = Softmax<axis=1>(x)"),
        (11, "y = LogSoftmax<axis=-1>(x)"),
        (11, "y = Hardmax<axis=2>(x)"),
        (9, "y = Softmax(x)"),
        (9, "a = Clip<min=-0.5>(x) b = Clip<max=0.5>(a) y = Pad<pads=[0,0,1,0,0,0,2,1], value=3.0>(b)"),
        (7, 'y = Pad<pads=[0,0,1,0,0,0,2,1], mode="reflect">(x)'),
        (9, "a = Slice<starts=[1], ends=[3], axes=[2]>(x) y, i = TopK<k=2>(a)"),
        (7, 'y = Upsample<scales=[1.0,1.0,2.0,3.0], mode="nearest">(x)'),
        (7, 'y = Upsample<scales=[1.0,1.0,2.0,2.0], mode="linear">(x)'),
        (9, 's = Constant<value=float[4] {1,1,1.5,2}>() y = Upsample<mode="linear">(x, s)'),
        (10, 's = Constant<value=float[4] {1,1,2,2}>() y = Resize<mode="linear">(x, s)'),
        (10, "s = Constant<value=float[4] {1,1,1.7,3}>() y = Resize(x, s)"),
        (10, "s = Constant<value=float[4] {1,1,0.7,0.6}>() y = Resize(x, s)"),
        (10, "s = Constant<value=float[4] {1,1,1.7,0.6}>() y = Resize(x, s)"),
        (10, "a, m = Dropout<ratio=0.3>(x) y = ReduceSum<axes=[1]>(a)"),
        (11, "a, y = Split<axis=2>(x)"),
        (11, "a, y = Split<axis=1, split=[1,2]>(x)"),
        (13, "s = Constant<value_ints=[1,2]>() a, y = Split<axis=1>(x, s)"),
        (12, "a = Unsqueeze<axes=[0]>(x) b = ReduceMean<axes=[2]>(a) y = Squeeze<axes=[0]>(b)"),
        (17, "a = ReduceMax<axes=[-1], keepdims=0>(x) y = ReduceL2(a)"),
        (7, "y = BatchNormalization<spatial=1, epsilon=0.5>(x, v, v, v, v)"),
        (7, "m = ReduceL1<axes=[0], keepdims=0>(x) y = BatchNormalization<spatial=0>(x, m, m, m, m)"),
        (9, "m = Neg(v) s = Abs(v) y, a, b, c, d = BatchNormalization(x, v, v, m, s)"),
        (9, "i = Constant<value=int64[1,1,1,2] {3,0}>() u = Constant<value=float[1,1,1,2] {7,8}>() "
            "y = Scatter<axis=3>(x, i, u)"),
        (10, "r = Constant<value=float[1,4] {0,1,3,3}>() i = Constant<value=int64[1] {1}>() "
             "y = RoiAlign<output_height=2, output_width=2>(x, r, i)"),
        (7, "y = ImageScaler<scale=0.5, bias=[1.0,2.0,3.0]>(x)"),
        (7, "a = Affine<alpha=0.5, beta=2.0>(x) y = Scale<scale=3.0>(a)"),
        (8, "a = ScaledTanh<alpha=2.0, beta=0.5>(x) y = ParametricSoftplus<alpha=0.3, beta=4.0>(a)"),
        (7, "y = Crop<border=[1,2,2,0]>(x)"),
        (7, "y = Crop<border=[2,1,0,0], scale=[2,3]>(x)"),
        (9, "s = Constant<value=int64[1] {1}>() e = Constant<value=int64[1] {-1}>() y = DynamicSlice(x, s, e, s)"),
        (7, "y = ThresholdedRelu<alpha=0.3>(x)"),
        (7, "y = MeanVarianceNormalization<across_channels=0, normalize_variance=1>(x)"),
        (7, "y = MeanVarianceNormalization<across_channels=1, normalize_variance=1>(x)"),
        (7, "y = MeanVarianceNormalization<across_channels=0, normalize_variance=0>(x)"),
    ],
)  # fmt: skip
def test_an_upgraded_node_agrees_with_onnx_runtime_and_so_does_its_saved_model(opset, nodes, tmp_path):
    model, path = on_image(nodes, opset), tmp_path / "saved.onnx"
    running = checked(model, {"x": X}, optimized_model_filepath=path)
    assert {node.version for node in running.running_model.graph} == {18}
    assert_same(oracle(path).run(None, {"x": X}), oracle(model).run(None, {"x": X}))


@pytest.mark.parametrize(
    ("opset", "nodes", "expected"),
    [
        (6, "y = Sub<broadcast=1, axis=1>(x, v)", X - CHANNELS),
        (1, "a = Relu<consumed_inputs=[0]>(x) y = Mul<consumed_inputs=[0,0]>(a, x)", np.maximum(X, 0) * X),
        (6, "y = PRelu(x, v)", np.where(X < 0, X * CHANNELS, X)),
        (6, "y = BatchNormalization<is_test=1, epsilon=0.0>(x, v, v, v, v)", (X - CHANNELS) * CHANNELS**0.5 + CHANNELS),
        (6, "y, mask = Dropout<is_test=1>(x)", X),
        (4, "a = Reshape<shape=[-1,3]>(x) y = Gemm<broadcast=1, transA=1>(a, a, v)",
         X.reshape(-1, 3).T @ X.reshape(-1, 3) + V),
        (1, 'a = Cast<to="INT32">(x) y = Cast<to="FLOAT">(a)', np.trunc(X)),
        (1, "y = Concat(x, x)", np.concatenate([X, X], 1)),
        (1, "y = Pad<paddings=[0,0,0,1,0,0,0,2]>(x)", np.pad(X, [(0, 0), (0, 0), (0, 0), (1, 2)])),
        (1, "y = GlobalLpPool<p=1.0>(x)", np.abs(X).sum((2, 3), keepdims=True)),
        (1, "y = Selu(x)", 1.0507 * np.where(X > 0, X, 1.6732 * np.expm1(X))),
        (1, "y = Upsample<height_scale=2.0, width_scale=3.0>(x)", X.repeat(2, 2).repeat(3, 3)),
        (1, "n = Constant<value=float {2}>() y = Tile(x, n, n)", np.tile(X, (1, 1, 2, 1))),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)  # fmt: skip
def test_opsets_that_onnx_runtime_has_left_behind(opset, nodes, expected):
    assert_same(session(on_image(nodes, opset)).run(None, {"x": X}), [expected])


def test_scales_of_an_old_resize_may_come_with_the_run():
    model = parse("(float[2,3,4,5] x, float[4] s) => (float[] y) { y = Resize(x, s) }", 10)
    checked(model, [{"x": X, "s": np.float32([1, 1, *s])} for s in [(0.6, 0.6), (1.5, 2.3), (0.7, 1.7)]], WEBGPU)


def test_a_stale_declared_rank_does_not_decide_what_an_old_softmax_means():
    text = "(float[n,3,4] x) => (float[] y) <float[1,12] c> { c = Relu(x) y = Softmax<axis=1>(c) }"
    checked(parse(text, 11), {"x": floats(2, 3, 4)})


@pytest.mark.parametrize("shape", [(2, 3, 0), (2, 0, 3), (0, 3, 2)])
def test_an_old_softmax_takes_an_empty_input(shape):
    checked(parse("(float[a,b,c] x) => (float[a,b,c] y) { y = Softmax<axis=1>(x) }", 11), {"x": floats(*shape)})


def test_an_old_softmax_on_the_last_axis_stays_one_node():
    model = parse("(float[n,3,4] x) => (float[n,3,4] y) { a = Softmax<axis=2>(x) y = Neg(a) }", 11)
    assert operators(checked(model, {"x": floats(2, 3, 4)})) == ["Softmax", "Neg"]


def test_constants_get_the_type_of_a_float16_model():
    nodes = "a = Clip<min=0.0, max=3e38>(x) b = Pad<pads=[0,0,0,1,0,0,0,0], value=2.0>(a) y = Scale<scale=0.5>(b)"
    x = X.astype(np.float16)
    expected = np.pad(x.clip(0), [(0, 0), (0, 0), (0, 0), (1, 0)], constant_values=2) / 2
    assert_same(session(on_image(nodes, 9, "float16"), WEBGPU).run(None, {"x": x}), [expected], 1e-3)


SCAN = """(float[2,5] start, float[2,3,5] x, int64[2] lengths) => (float[2,5] y, float[2,3,5] z) {{
    y, z = Scan({}, start, x) <num_scan_inputs=1, directions=[1], body = step (float[5] sum, float[5] row)
        => (float[5] next, float[5] out) {{ next = Add(sum, row) out = Clip<min=0.0>(next) }}> }}"""


def test_scan_keeps_its_batch_axis():
    checked(parse(SCAN.format('""'), 8), {"start": floats(2, 5), "x": floats(2, 3, 5), "lengths": np.array([3, 3])})


def test_the_name_stays_with_the_node_that_does_the_work():
    running = session(on_image("y = Softmax(x)", 11), (WEBGPU, {"forceCpuNodeNames": "y"}))
    assert [(row.node, row.op_type) for row in running.assignments if row.provider == CPU] == [("y", "Softmax")]
    assert {row.sources for row in running.assignments} == {("y",)}
    found = running.why("y")
    assert (found.fate, found.runs_as) == ("runs", "y")
    assert "upgraded from opset 11, and computed by Flatten, Softmax" in found.reason


class OldKernels(ExecutionProvider):
    name, kernels = "Old", KernelRegistry()
    kernels.register("GlobalLpPool", opsets=(1, 1))(
        lambda x, *, p: (np.abs(x) ** p).sum((2, 3), keepdims=True) ** (1 / p)
    )


def test_a_node_that_cannot_be_upgraded_says_so_and_holds_no_other_back(tmp_path):
    model = on_image("a = Clip<min=0.0>(x) y = GlobalLpPool<p=1.5>(a)", 1)
    with pytest.warns(UserWarning, match="'y'.*cannot be upgraded from opset 1 to 18: .*whole p"):
        running = session(model, WEBGPU, OldKernels())
    assert "cannot be upgraded" in running.summary.notes[0]
    assert (running.why("a").provider, running.why("y").provider) == (WEBGPU, "Old")
    assert "keeps opset 1" in running.why("y").reason
    with pytest.warns(UserWarning, match="cannot be upgraded"):
        refused("FAIL", "Cannot save.*'y'", session, model, OldKernels(), optimized_model_filepath=tmp_path / "m.onnx")
    with pytest.warns(UserWarning, match="sequence_lens"):
        refused("NOT_IMPLEMENTED", "Scan", session, parse(SCAN.format("lengths"), 8))


@pytest.mark.parametrize("nodes", ["y = Slice(x)", 'y = ReduceSum<axes="all">(x)', 'y = Clip<min=0.0>("")'])
def test_a_malformed_old_node_is_named(nodes):
    assert refused("INVALID_GRAPH", "not valid", session, on_image(nodes, 9)).node == "y"


def test_a_file_from_onnx_runtimes_optimizer_is_upgraded():
    text = """(float[n,3,4] x) => (float[n,3,3] y) <float[4] w = {1, 2, 3, 4}> {
        a = LayerNormalization<axis=-1>(x, w, w) b = SimplifiedLayerNormalization<axis=-1>(a, w)
        c = com.microsoft.FusedMatMul<transB=1>(b, x) d = Softmax<axis=2>(c) y = Neg(d) }"""
    running = checked(parse(text, 11, com_microsoft=1), {"x": floats(2, 3, 4)})
    assert dict(running.running_model.opset_imports) == {"": 18, "com.microsoft": 1}
    assert "Flatten" not in operators(running)


@pytest.mark.parametrize(("of_function", "of_model"), [(11, 21), (11, 12), (11, 11), (20, 21), (21, 11)])
def test_a_function_means_what_its_own_opset_says(of_function, of_model, tmp_path):
    function = f'<domain: "mine", opset_import: ["": {of_function}]> F (a) => (b) {{ b = Softmax<axis=1>(a) }}'
    model = parse("(float[2,3,4,5] x) => (float[] y) { y = mine.F(x) }", of_model, function, mine=1)
    expected = oracle(on_image("y = Softmax<axis=1>(x)", of_function)).run(None, {"x": X})
    assert_same(session(model, optimized_model_filepath=tmp_path / "m.onnx").run(None, {"x": X}), expected)
    assert_same(oracle(tmp_path / "m.onnx").run(None, {"x": X}), expected)


def test_an_old_models_initializers_are_constants_though_it_lists_them_as_inputs():
    model = on_image("y = Add<broadcast=1, axis=1>(x, v)", 6)
    model.ir_version = 3
    model.graph.input.append(onnx.helper.make_tensor_value_info("v", onnx.TensorProto.FLOAT, [3]))
    assert operators(session(model)) == ["Add"]
