import random
import re

import onnx
import pytest

import ortwgpu
from ortwgpu.api.records import NodeView
from ortwgpu.display.picture.boxes import group_box
from ortwgpu.display.picture.diagram import Marks, make_diagram
from ortwgpu.display.picture.folding import sections, unfolded
from ortwgpu.display.picture.layout import lay_out
from ortwgpu.display.picture.wiring import Wiring
from ortwgpu.support.errors import InvalidArgument
from tests.display.graphs import CPU, GPU, boxes, chain, stage_of, words

LAYER = [("MatMul", GPU), ("Add", GPU), ("IsNaN", CPU), ("Where", GPU), ("Softmax", GPU)]


def irregular(count, cpu_share):
    choose = random.Random(0)
    return chain([(f"Op{choose.randrange(50)}", CPU if choose.random() < cpu_share else GPU) for _ in range(count)])


@pytest.fixture(scope="module")
def transformer():
    return ortwgpu.InferenceSession(ortwgpu.examples.transformer(layers=6), providers=[CPU]).stages["loaded"]


def test_a_small_graph_is_drawn_node_by_node_with_directed_copies():
    drawn = boxes(chain(LAYER).graph())
    assert [kind for kind, _ in drawn] == ["port", "node", "node", "download", "node", "upload", "node", "node", "port"]
    assert drawn[3][1] == ["MemcpyToHost", "host ← WebGPU"]
    assert drawn[4][1] == ["IsNaN", "CPU", "node_3"]
    assert drawn[5][1] == ["MemcpyFromHost", "host → WebGPU"]


def test_weights_are_inside_nodes_and_shapes_on_edges():
    picture = stage_of([NodeView("product", "MatMul", ("x", "w"), ("y",))], weights=["w"]).graph()
    assert [lines for _, lines in boxes(picture)] == [["x"], ["MatMul", "product", "weights batch×8"], ["y"]]
    assert words(picture).count("batch×8") == 2


def test_a_folded_box_names_the_operators_that_compute_first():
    steps = [("Reshape", GPU), ("Transpose", GPU), ("Reshape", GPU), ("Softmax", GPU)]
    assert group_box(Wiring(chain(steps)), range(4), "#0-3").lines[0] == "Softmax, 2 Reshape, Transpose"


def test_repeated_layers_fold_without_the_help_of_names_and_keep_their_copies():
    picture = chain(LAYER * 50).graph()
    assert "× 50" in words(picture)
    assert [kind for kind, _ in boxes(picture)] == [kind for kind, _ in boxes(chain(LAYER).graph())]


def test_a_layer_that_is_placed_differently_is_not_hidden_in_a_repeat():
    odd = [*LAYER[:-1], ("Softmax", CPU)]
    drawn = [lines[:2] for _, lines in boxes(chain(LAYER * 10 + odd + LAYER * 10).graph())]
    assert drawn.count(["Softmax", "CPU"]) == 1


def test_layers_that_are_wired_differently_are_not_called_repeats():
    nodes = []
    for layer in range(12):
        skip = 1 if layer < 6 else 2
        for step, op_type in enumerate(["Relu", "Tanh", "Exp", "Neg", "Add"]):
            number = 5 * layer + step
            inputs = (f"v{number}", f"v{number - skip}") if op_type == "Add" else (f"v{number}",)
            nodes.append(NodeView(f"node_{number}", op_type, inputs, (f"v{number + 1}",)))
    assert {word for word in words(stage_of(nodes).graph()) if word.startswith("×")} == {"× 6"}


def test_provider_boundaries_stay_visible_in_a_long_graph():
    stage = irregular(2000, cpu_share=0.003)
    kinds = [kind for kind, _ in boxes(stage.graph())]
    assert kinds.count("upload") + kinds.count("download") == sum(node.is_copy for node in stage.nodes) > 4


@pytest.mark.parametrize(("count", "cpu_share"), [(300, 0.2), (6000, 0), (4000, 0.3)])
def test_any_graph_folds_to_about_sixty_boxes_that_account_for_every_node(count, cpu_share):
    stage = irregular(count, cpu_share)
    drawn = [(kind, lines) for kind, lines in boxes(stage.graph()) if kind != "port"]
    assert len(drawn) <= 60
    assert len(stage.graph()._repr_html_().encode()) < 110_000
    sizes = [int(lines[0].split()[0].replace(",", "")) if kind == "group" else 1 for kind, lines in drawn]
    assert sum(sizes) == len(stage.nodes)


def test_a_graph_with_hundreds_of_inputs_and_edges_stays_small():
    nodes = [
        NodeView(f"n{i}", f"Op{i}", (f"x{i}", *(f"v{j}" for j in range(i) if (i * j) % 7 < 2)), (f"v{i}", f"y{i}"))
        for i in range(300)
    ]
    picture = stage_of(nodes).graph()
    assert len(boxes(picture)) <= 60
    assert re.search(r"Not drawn: \d+ long edges", picture._repr_html_())


def test_named_layers_fold_at_their_own_borders(transformer):
    assert "× 6" in words(transformer.graph())
    titles = [lines[0] for _, lines in boxes(transformer.graph())]
    assert {"embeddings/norm", "feed_forward/gelu", "tensor sizes"} <= set(titles)


def test_every_folded_box_opens_by_the_name_that_it_shows(transformer):
    names = [re.search(r"#\d+-\d+", lines[-1]) for kind, lines in boxes(transformer.graph()) if kind == "group"]
    assert any(names)
    for name in [*(each[0] for each in names if each), "tensor sizes"]:
        assert 1 < len(transformer.graph(name).positions) < len(transformer.nodes)


def test_a_region_opens_by_part_of_its_nodes_names(transformer):
    drawn = boxes(transformer.graph("layer3/feed_forward/gelu"))
    assert [lines[0] for kind, lines in drawn if kind == "node"] == ["Div", "Erf", "Add", "Mul", "Mul"]


def test_around_shows_the_nodes_within_the_radius():
    drawn = boxes(chain([("Relu", GPU)] * 100).graph(around="node_50", radius=2))
    assert [lines[-1] for _, lines in drawn] == ["v48", *(f"node_{n}" for n in range(48, 53)), "v53"]


def test_around_finds_a_node_that_was_fused_away():
    stage = stage_of([NodeView("fused", "MatMulAdd", ("x",), ("y",), sources=("product", "bias"))])
    assert ("node", ["MatMulAdd", "fused +1"]) in boxes(stage.graph(around="bias"))


def test_around_states_the_fate_and_reason_of_any_node_of_the_model():
    session = ortwgpu.InferenceSession(ortwgpu.examples.transformer(layers=1))
    for fate in {each.fate: each for each in session.fates}.values():
        shown = " ".join(repr(session.graph(around=fate.node)).split())
        assert f"{fate.node} {'runs on' if fate.fate == 'runs' else f'is {fate.fate}'}" in shown
        assert fate.reason in shown
    assert {"runs", "fused"} < {each.fate for each in session.fates}


def test_a_copy_does_not_tear_nodes_from_their_layer():
    names = [f"/layer.{layer}/node{number}" for layer in range(2) for number in range(20)]
    nodes = [NodeView(name, "Relu", (f"v{at}",), (f"v{at + 1}",), provider=GPU) for at, name in enumerate(names)]
    nodes[22] = NodeView("MemcpyToHost(/layer.0/node19)", "MemcpyToHost", ("v22",), ("v23",), provider=GPU)
    assert sections(Wiring(stage_of(nodes))) == [("layer.0", range(20)), ("layer.1", range(20, 40))]


def test_without_names_the_sections_are_the_repeated_layers():
    assert [len(positions) for _, positions in sections(Wiring(chain(LAYER * 8)))] == [7] * 8


def test_a_model_from_pytorchs_dynamo_exporter_takes_its_layers_from_the_metadata():
    model = ortwgpu.examples.transformer(layers=3).model
    for number, node in enumerate(model.graph.node):
        parts = re.sub(r"layer(\d)", r"layers.\1", node.name).split("/")[:-1]
        modules = [f"{'.'.join(parts[:depth])}: torch.nn.Module" for depth in range(len(parts) + 1)]
        node.name = f"node_{node.op_type}_{number}"
        node.metadata_props.add(key="namespace", value="/".join([*modules, f"op_{number}: aten.op.default"]))
    session = ortwgpu.InferenceSession(model, providers=[CPU])
    assert {"layers.0", "layers.1", "layers.2"} <= {name for name, _ in sections(Wiring(session.stages[-1]))}
    assert "feed_forward/gelu" in words(session.stages["loaded"].graph())
    assert len(session.stages["loaded"].graph("layers.1/feed_forward/gelu").positions) == 5


@pytest.mark.parametrize("session_type", [ortwgpu.InferenceSession, ortwgpu.OnnxRuntimeSession])
def test_each_branch_has_a_labelled_frame_and_the_copies_that_the_if_makes_for_it(session_type):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (bool c, float[4] x) => (float[4] y) { z = Exp(x)  [choice] w = If(c) <
            then_branch = t () => (float[4] a) { a = Relu(z) },
            else_branch = e () => (float[4] b) { [slow] b = Neg(z) }>  y = Abs(w) }""")
    with session_type(model, None, [(GPU, {"forceCpuNodeNames": "slow"})]) as session:
        assert {"then · choice", "else · choice"} <= set(words(session.graph()))
        drawn = [(kind, lines[-1]) for kind, lines in boxes(session.graph())]
        path = [("download", "as z enters"), ("node", "slow"), ("upload", "as b leaves")]
        assert sorted(box for box in drawn if box in path or box[0].endswith("load")) == sorted(path)
        assert "[1 download, 1 upload] as values enter or leave" in repr(session)


def test_the_frames_of_two_branches_do_not_overlap_around_a_copy_that_the_if_makes():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (bool c, float[4, 4] x) => (float y) { z = Exp(x)  y = If(c) <
            then_branch = t () => (float a) { a = Det(z) },
            else_branch = e () => (float b) { b = ReduceMax<keepdims = 0>(z) }> }""")
    wiring = Wiring(ortwgpu.InferenceSession(model).stages[-1])
    diagram = make_diagram(wiring, unfolded(wiring, range(len(wiring.nodes))), Marks(frozenset(), None))
    layout = lay_out(diagram)
    (_, (_, upper_end)), ((_, lower_start), _) = layout.frames
    assert "Copy, no node" in [box.title for box in diagram.boxes] and upper_end <= lower_start
    assert all(route[0][1] < route[-1][1] for route in layout.routes)


def test_a_graph_without_nodes_is_drawn():
    assert boxes(stage_of([]).graph()) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"region": "layer3/atention"}, "Did you mean 'layer3/attention'"),
        ({"region": "#5-9999"}, "has nodes #0-"),
        ({"around": "layer0/attention/softmx"}, "Did you mean 'layer0/attention/softmax'"),
        ({"around": "mask/spread", "radius": -1}, "radius"),
        ({"around": "mask/spread", "region": "mask"}, "not both"),
    ],
)
def test_a_bad_request_says_what_is_wrong(transformer, arguments, message):
    with pytest.raises(InvalidArgument, match=message):
        transformer.graph(**arguments)
