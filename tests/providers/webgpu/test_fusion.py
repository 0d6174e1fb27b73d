import numpy as np
import pytest

import ortwgpu
from tests.oracle import WEBGPU, assert_close, check, model_from_text, normal, ort_results

LOWEST = np.finfo(np.float32).min


def running(text, feeds, constants=None, outputs=("y",), want=None, dynamic=False, **options):
    """The operators that run, after a check of the results."""
    session = check(model_from_text(text, feeds, constants, outputs, dynamic), feeds, want, 1e-4, **options)
    return [row.op_type for row in session.assignments]


def test_a_chain_with_side_branches_is_one_shader():
    feeds = {"a": normal(3, 5), "b": normal(3, 5, seed=1)}
    assert running("p = Mul(a, b) q = Sigmoid(b) r = Add(p, q) y = Tanh(r)", feeds) == ["FusedElementwise"]


@pytest.mark.parametrize("escape", ["z = Softmax(q)", "z = Identity(q)"])
def test_a_value_with_another_reader_survives(escape):
    text = f"p = MatMul(x, w) q = Relu(p) y = Tanh(q) {escape}"
    assert running(text, {"x": normal(3, 4)}, {"w": normal(4, 4)}, ("y", "z"))[0] == "FusedMatMul"


def test_a_value_that_is_a_graph_output_survives():
    assert running("p = MatMul(x, w) y = Relu(p)", {"x": normal(3, 4)}, {"w": normal(4, 4)}, ("y", "p")) == [
        "MatMul",
        "Relu",
    ]


def test_a_chain_keeps_within_the_binding_slots():
    feeds = {f"x{index}": normal(6, seed=index) for index in range(20)}
    text = "s0 = Relu(x0) " + " ".join(f"s{index} = Add(s{index - 1}, x{index})" for index in range(1, 20))
    assert 1 < len(running(text, feeds, outputs=("s19",), limits="browser")) < 10


@pytest.mark.parametrize(
    "gelu",
    [
        "a = Div(h, root2) b = Erf(a) c = Add(b, one) d = Mul(h, c) g = Mul(d, half)",
        "a = Mul(h, half) b = Pow(h, three) c = Mul(b, small) d = Add(h, c) e = Mul(d, wide) "
        "f = Tanh(e) i = Add(f, one) g = Mul(a, i)",
        "g = Gelu(h)",
    ],
)
def test_bias_reshape_gelu_and_residual_are_an_epilogue(gelu):
    constants = {"w": normal(8, 12), "bias": normal(12), "shape": [2, 3, 12], "root2": 2**0.5, "one": 1.0, "half": 0.5}
    constants |= {"three": 3.0, "small": 0.044715, "wide": 0.79788456}
    text = f"p = MatMul(x, w) q = Add(bias, p) h = Reshape(q, shape) {gelu} y = Add(g, skip)"
    assert running(text, {"x": normal(6, 8), "skip": normal(2, 3, 12)}, constants) == ["FusedMatMul"]


def test_an_operand_that_widens_the_product_still_broadcasts():
    feeds = {"x": normal(1, 8), "wide": normal(5, 3, 4)}
    assert running("p = MatMul(x, w) y = Add(p, wide)", feeds, {"w": normal(8, 4)}, dynamic=True) == ["FusedMatMul"]


def test_products_of_one_value_are_merged():
    constants = {"u": normal(8, 4), "v": normal(8, 6), "w": normal(8, 4, seed=1), "bias": normal(6)}
    text = "q = MatMul(x, u) p = MatMul(x, v) k = Add(p, bias) y = MatMul(x, w)"
    assert running(text, {"x": normal(2, 3, 8)}, constants, ("y", "q", "k")) == ["MergedMatMul"]


@pytest.mark.parametrize(
    ("text", "fused"),
    [
        (
            "m = ReduceMean(x, last) d = Sub(x, m) s = Pow(d, two) {root} n = Div(d, r) a = Mul(n, g) y = Add(a, b)",
            "FusedLayerNorm",
        ),
        ("m = ReduceMean(x, last) d = Sub(x, m) s = Mul(d, d) {root} y = Div(d, r)", "FusedLayerNorm"),
        ("s = Pow(x, two) {root} i = Div(one, r) n = Mul(x, i) y = Mul(g, n)", "FusedRMSNorm"),
        ("s = Pow(x, two) {root} i = Reciprocal(r) n = Mul(i, x) y = Mul(g, n)", "FusedRMSNorm"),
    ],
)
def test_norms_in_every_spelling(text, fused):
    constants = {"last": [-1], "two": 2.0, "one": 1.0, "epsilon": 0.01, "g": normal(10), "b": normal(10, seed=1)}
    text = text.format(root="v = ReduceMean(s, last) e = Add(v, epsilon) r = Sqrt(e)")
    assert running(text, {"x": normal(2, 3, 10) + 2}, constants) == [fused]


def test_a_mean_over_another_axis_is_no_norm():
    text = "s = Pow(x, two) v = ReduceMean(s, first) e = Add(v, two) r = Sqrt(e) y = Div(x, r)"
    assert "ReduceMean" in running(text, {"x": normal(4, 4)}, {"first": [0], "two": 2.0})


OLD_ATTENTION = "s = MatMul(q, k) t = Div(s, scale) m = Add(t, mask) p = Softmax(m) y = MatMul(p, v)"
NEW_ATTENTION = """a = Mul(q, scale) b = Mul(k, scale) s = MatMul(a, b) m = Add(s, mask) p = Softmax(m)
    bad = IsNaN(p) c = Where(bad, zero, p) y = MatMul(c, v)"""


def attention_feeds(masked_with, depth=8):
    mask = np.zeros((2, 1, 5, 37), np.float32)
    mask[0, :, :, 30:] = mask[1, :, 2] = masked_with
    return {"q": normal(2, 3, 5, depth), "k": normal(2, 3, depth, 37), "v": normal(2, 1, 37, depth + 2), "mask": mask}


@pytest.mark.parametrize("kernels", ["tuned", "plain"])
def test_attention_with_a_wholly_masked_row(kernels):
    assert running(OLD_ATTENTION, attention_feeds(LOWEST), {"scale": 2.0}, kernels=kernels) == ["FusedAttention"]
    constants = {"scale": 0.5, "zero": 0.0}
    assert running(NEW_ATTENTION, attention_feeds(-np.inf), constants, kernels=kernels) == ["FusedAttention"]


@pytest.mark.parametrize("kernels", ["tuned", "plain"])
@pytest.mark.parametrize(("queries", "keys"), [(1, 5), (3, 1)])
def test_attention_whose_mask_grows_the_scores(queries, keys, kernels):
    feeds = {"q": normal(2, queries, 4), "k": normal(2, 4, keys), "v": normal(2, 5, 6), "mask": normal(2, 3, 5)}
    assert running(OLD_ATTENTION, feeds, {"scale": 2.0}, kernels=kernels) == ["FusedAttention"]


@pytest.mark.parametrize("kernels", ["tuned", "plain"])
def test_attention_gives_nan_where_softmax_would(kernels):
    feeds = attention_feeds(-np.inf)
    scores = np.exp(feeds["q"] @ feeds["k"] / 2 + feeds["mask"])
    with np.errstate(invalid="ignore"):
        want = scores / scores.sum(-1, keepdims=True) @ feeds["v"]
    running(OLD_ATTENTION, feeds, {"scale": 2.0}, want=[want], kernels=kernels)


def test_attention_with_heads_too_deep_for_registers():
    assert running(OLD_ATTENTION, attention_feeds(LOWEST, depth=260), {"scale": 16.0}) == ["FusedAttention"]


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("group", [1, 4])
def test_conv_takes_batch_norm_residual_and_activation(layout, group):
    constants = {"w": normal(4, 4 // group, 3, 3), "g": normal(4), "b": normal(4, seed=1), "m": normal(4, seed=2)}
    constants["v"] = normal(4, seed=3) ** 2 + 1
    text = (
        f"c = Conv<pads=[1,1,1,1], group={group}>(x, w) n = BatchNormalization(c, g, b, m, v) s = Add(n, x) y = Relu(s)"
    )
    ran = running(text, {"x": normal(2, 4, 5, 5)}, constants, preferredLayout=layout)
    assert ran == (["Transpose", "FusedConv", "Transpose"] if layout == "NHWC" else ["FusedConv"])


def test_float16_batch_norm_whose_folded_weights_would_overflow():
    half = np.float16
    constants = {"w": np.full((2, 2, 1, 1), 300, half), "g": half([1, 1]), "b": half([0, 0]), "v": half([0, 1])}
    x = np.linspace(0.001, 0.01, 18, dtype=half).reshape(1, 2, 3, 3)
    want = 300 * x.astype(np.float64).sum(1, keepdims=True) / np.sqrt([[[1e-5]], [[1 + 1e-5]]])
    model = model_from_text("c = Conv(x, w) y = BatchNormalization(c, g, b, b, v)", {"x": x}, constants)
    assert "FusedConv" in [row.op_type for row in check(model, {"x": x}, [want.astype(half)]).assignments]


def test_a_forced_node_is_not_fused_and_sources_cover_the_rest():
    model, feeds = ortwgpu.examples.transformer()
    softmax = next(node.name for node in model.graph.node if node.op_type == "Softmax")
    session = ortwgpu.InferenceSession(model, providers=[(WEBGPU, {"forceCpuNodeNames": softmax})])
    assert_close(session.run(None, feeds)[0], ort_results(model, feeds)[0], 1e-4)
    assert [row.provider for row in session.assignments if softmax in row.sources] == ["CPUExecutionProvider"]
    assert sum(row.op_type == "FusedAttention" for row in session.assignments) == 1
    products = {node.name for node in model.graph.node if node.op_type == "MatMul"}
    assert products <= {source for row in session.assignments for source in row.sources}
