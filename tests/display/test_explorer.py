"""The explorer's Python side: what it sends to the page, and the code that it writes."""

import gc
import json
import weakref

import numpy as np
import onnx
import pytest

import ortwgpu
from tests.display.graphs import CPU, GPU, SUMMING, two_lengths

REAL = "ONNX Runtime"


def scene(explorer):
    return json.loads(explorer.page.scene)


def placement(session):
    return [(row.node, row.provider) for row in session.assignments]


def pasted(explorer, **variables):
    exec(explorer.code, variables)
    return variables


def facts(explorer, *nodes, values=()):
    """What the page is told after a click."""
    told = []
    explorer.page.send = told.append
    explorer.page._handle_custom_msg({"id": 1, "nodes": nodes, "values": values}, [])
    assert told[0]["problem"] == ""
    return told[0]


def test_every_node_of_the_model_has_a_fate_and_every_running_node_a_box():
    example = ortwgpu.examples.transformer(layers=3)
    shown = scene(ortwgpu.explore(example))
    boxes = {names[0] for section in shown["sections"] for names in section["boxes"]}
    assert {fate["name"] for fate in shown["fates"]} == {node.name for node in example.model.graph.node}
    assert {fate["runs_as"] for fate in shown["fates"]} - {None} <= {node["name"] for node in shown["nodes"]} <= boxes
    assert len(shown["sections"]) > 1


def test_constants_are_not_offered_for_forcing():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]> g (float[2] x) => (float[2] y) {
        [constant] c = Constant<value = float[2] {1, 2}>()  [folded] d = Neg(c)  [sum] y = Add(x, d) }""")
    explorer = ortwgpu.explore(model)
    assert [fate["name"] for fate in scene(explorer)["fates"] if fate["can_move"]] == ["sum"]
    assert explorer.page.offer["op_types"] == ["Add"]


def test_running_after_settings_that_failed_keeps_their_error_and_the_figures_say_whose_they_are():
    explorer = ortwgpu.explore(ortwgpu.examples.softmax_chain())
    explorer.change(forced_nodes=["softmax"])
    for request in (lambda: explorer.change(providers=[GPU])), explorer.run:
        with pytest.raises(ortwgpu.OrtError, match="softmax"):
            request()
    answer = explorer.page.answer
    assert "softmax" in answer["problem"]["text"]
    assert answer["settings"]["providers"] == [GPU, CPU] and explorer.settings.providers == [GPU]


@pytest.mark.filterwarnings("ignore:A run gave different sizes")
def test_the_graph_follows_a_session_that_a_run_prepares_again():
    feeds = {"a": np.ones(2, np.float32), "b": np.ones(3, np.float32)}
    explorer = ortwgpu.explore(two_lengths(), feeds)
    running = [node.name for node in explorer.session.stages[-1].nodes]
    assert running != [node.name for node in ortwgpu.InferenceSession(two_lengths()).stages[-1].nodes]
    assert [node["name"] for node in scene(explorer)["nodes"]] == running


@pytest.mark.parametrize("given", ["'model.onnx'", "mine", "session", "onnx.load('model.onnx')", "examples.branches()"])
def test_the_code_makes_the_same_session_whatever_was_explored_or_is_now_in_its_variable(given, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mine = ortwgpu.examples.branches().model
    onnx.save(mine, "model.onnx")
    notebook = {"ortwgpu": ortwgpu, "onnx": onnx, "examples": ortwgpu.examples, "mine": mine}
    notebook |= {"model": ortwgpu.examples.mlp().model, "session": ortwgpu.InferenceSession(mine)}
    explorer = eval(f"ortwgpu.explore({given})", notebook)
    explorer.change(forced_nodes=["left"], device="plain")
    code, notebook["mine"], notebook["session"] = explorer.code, notebook["model"], None
    exec(code, notebook)
    again = notebook["session"]
    assert placement(again) == placement(explorer.session) and ("left", CPU) in placement(again)
    assert again.get_provider_options()[GPU]["device"] == "plain"


def test_the_switch_to_onnx_runtime_keeps_forced_nodes_and_leaves_our_own_options_behind():
    explorer = ortwgpu.explore(ortwgpu.examples.softmax_chain())
    explorer.change(forced_nodes=["softmax"], split_k="ordered", capture=False)
    explorer.change(runtime=REAL)
    assert isinstance(explorer.session, ortwgpu.OnnxRuntimeSession)
    assert ("softmax", CPU) in placement(explorer.session) and len(explorer.session.copies) == 2
    assert explorer.session.get_provider_options()[GPU] == {"forceCpuNodeNames": "softmax"}
    assert scene(explorer)["runtime"] == explorer.session.version
    with pasted(explorer)["real"] as again:
        assert placement(again) == placement(explorer.session)

    explorer.time()
    timed = {row["node"] for row in json.loads(explorer.page.figures)["timing"]["nodes"]}
    assert timed == {node["name"] for node in scene(explorer)["nodes"]}
    explorer.change(runtime="ortwgpu")
    assert explorer.session.get_provider_options()[GPU]["splitK"] == "ordered"


def test_a_session_of_onnx_runtime_can_be_explored_and_switched_to_ours():
    providers = [(GPU, {"forceCpuNodeNames": "softmax", "validationMode": "full"}), CPU]
    with ortwgpu.OnnxRuntimeSession(ortwgpu.examples.softmax_chain(), providers=providers) as real:
        explorer = eval("ortwgpu.explore(real)", {"ortwgpu": ortwgpu, "real": real})
    assert (explorer.settings.runtime, explorer.settings.forced_nodes) == (REAL, ["softmax"])
    assert explorer.recipe.webgpu_options(explorer.settings) == providers[0][1]
    explorer.change(runtime="ortwgpu")
    assert scene(explorer)["name"] == "softmax_chain" and len(explorer.session.copies) == 2
    assert placement(pasted(explorer, real=real)["session"]) == placement(explorer.session)


def test_asking_for_a_browser_that_is_not_there_says_so_and_leaves_no_link():
    explorer = ortwgpu.explore()
    with pytest.raises(ortwgpu.OrtError, match="No page has opened"):
        explorer.change(device="browser")
    assert "No page has opened" in explorer.page.answer["problem"]["text"]
    assert ortwgpu.devices.sharing.link is None and explorer.page.answer["settings"]["device"] == "native"


def test_code_for_a_model_that_is_no_longer_explored_says_so():
    explorer = ortwgpu.explore(onnx.parser.parse_model(SUMMING.replace("Tanh", "Cos")))
    code, session = explorer.code, weakref.ref(explorer.session)
    explorer.close()
    gc.collect()
    assert session() is None
    with pytest.raises(ortwgpu.OrtError, match="Run its cell again"):
        exec(code, {})
    with pytest.raises(ortwgpu.OrtError, match="is closed"):
        explorer.change(capture=False)


def test_a_saved_page_has_attributes_and_a_live_one_the_weights_too(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]> g (float[3] x) => (float[3] y)
        <float[3] w = {-2.5, nan, 7654}, string[1] words = {"<b>"}, int64[0] none = {}> {
        [constant] c = Constant<value = float[1] {4321}>()  [product] p = Mul(x, w)  [sum] s = Add(p, c)
        [leaky] y = LeakyRelu<alpha = 0.1>(s) }""")
    explorer = ortwgpu.explore(model)
    attributes = {fate["name"]: fate["attributes"] for fate in scene(explorer)["fates"]}
    assert (attributes["leaky"], attributes["constant"]) == ([["alpha", "0.1"]], [["value", "float32 1"]])
    told = facts(explorer, "product", "sum", values=["words", "none", "x"])["weights"]
    assert [list(each.values()) for each in told] == [
        ["w", "float32 3", "-2.5, nan, 7654", "-2.5 to 7654, and 1 NaN or infinite"],
        ["c", "float32 1", "4321", "4321 to 4321"],
        ["words", "string 1", "<b>", ""],
        ["none", "int64 0", "", ""],
    ]
    saved = explorer.save(tmp_path / "page.html").read_text(encoding="utf-8")
    assert '["alpha", "0.1"]' in saved and "7654" not in saved


def test_a_node_that_onnx_runtime_does_not_move_gets_the_reason():
    explorer = ortwgpu.explore(ortwgpu.examples.mlp())
    explorer.change(runtime=REAL)
    explorer.change(forced_nodes=["hidden"])
    assert explorer.page.answer["effects"] == ""
    assert "turn 'hidden' into 'hidden/MatMulAddFusion'" in explorer.page.answer["unmoved"]
    explorer.change(level="disable all")
    assert explorer.page.answer["unmoved"] == "" and ("hidden", CPU) in placement(explorer.session)


def test_a_failing_node_offers_its_remedy_and_the_code_repairs_the_same():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float[1, 4, 3, 3, 3] x, float[4, 2, 2, 2, 2] w) => (float[1, 4, 2, 2, 2] y) {
        [volume] y = Conv<group = 2>(x, w) }""")
    feeds = ortwgpu.InferenceSession(model).example_feeds(3)
    explorer = ortwgpu.explore(model, feeds)
    with pytest.raises(ortwgpu.OrtError):
        explorer.change(runtime=REAL)
    assert explorer.page.answer["failing"] == ["volume"]
    remedy = facts(explorer, "volume")["remedies"][0]
    assert (remedy["rule"], remedy["label"]) == ("conv_3d_as_2d", "exact")
    explorer.change(repairs=[remedy["rule"]])
    assert explorer.page.answer["problem"] is None and explorer.repaired.error < 1e-5
    again = pasted(explorer)
    assert again["repaired"].model == explorer.repaired.model and not again["repaired"].feeds_are_made_up
    assert placement(again["real"]) == placement(explorer.session)
