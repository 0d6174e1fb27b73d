import re

import onnx
import pytest
from nbformat.v4 import new_code_cell, new_output
from playwright.sync_api import expect

import ortwgpu
from tests.display.explorer_page import ExplorerPage
from tests.display.graphs import SUMMING

COUNTING = """<ir_version: 10, opset_import: ["": 18]> counting (int64 turns) => (float sum) <float one = {1}> {
    sum = Loop(turns, , one) <body = turn (int64 i, bool go, float x) => (bool on, float y) {
        on = Identity(go)  y = Add(x, one) }> }"""


def is_drawn(image):
    expect(image).to_be_visible()
    return image.evaluate("image => image.decode().then(() => image.height > 100)")


def right_edge(part):
    box = part.bounding_box()
    return round(box["x"] + box["width"])


def explore(lab, code):
    """The explorer that is the last cell's output. All tests share one kernel."""
    if not lab.page.locator(".jp-NotebookPanel .ortwgpu-explorer").count():
        lab.open("explore.ipynb", new_code_cell("import numpy, onnx, ortwgpu"), with_kernel=True)
        lab.command("notebook:run-all-cells")
    lab.command("notebook:clear-all-cell-outputs")
    lab.run(code)
    explorer = ExplorerPage(lab.page)
    expect(explorer.details).to_contain_text("Copies")
    return explorer


def test_search_click_and_move_a_node_then_find_the_cause_of_its_copy(lab):
    explorer = explore(lab, "ortwgpu.explore(ortwgpu.examples.mlp())")
    expect(lab.page.locator("[class^=ortwgpu-still]")).to_be_hidden()
    explorer.find("relu")
    expect(explorer.details).to_contain_text("It is fused, and runs as FusedMatMul")
    explorer.details.get_by_text("WGSL").click()
    expect(explorer.details).to_contain_text("@compute")

    explorer.press("Move to the CPU")
    expect(explorer.status).to_contain_text("1 node moved to CPU, downloads 0 → 1")
    expect(explorer.graph.locator(".selected")).to_contain_text("CPU")
    explorer.graph.locator(".download").click()
    expect(explorer.details).to_contain_text("Caused by")
    expect(explorer.graph.locator(".linked")).to_contain_text("Relu")

    explorer.root.get_by_label("Colour by").select_option("time")
    explorer.root.locator(".lane > [title^='relu:']").dispatch_event("click")
    expect(explorer.graph.locator(".selected")).to_contain_text("Relu")
    expect(explorer.graph.locator(".selected .time")).to_be_visible()
    expect(explorer.details).to_contain_text("of all nodes' time")


def test_quick_clicks_all_count_and_typing_fires_no_shortcut(lab):
    forced = 'explorer.change(forced_nodes=["left", "middle", "right"])'
    explorer = explore(lab, f"explorer = ortwgpu.explore(ortwgpu.examples.branches()); {forced}; explorer")
    explorer.root.evaluate("root => { for (let turn = 0; turn < 3; turn++) root.querySelector('.chip').click() }")
    explorer.find("middle")  # while Python is at work
    expect(explorer.graph.locator(".download, .upload")).to_have_count(0)
    expect(explorer.status).to_contain_text("Last change")
    expect(explorer.graph.locator(".selected")).to_contain_text("middle")

    cells = lab.page.locator(".jp-Cell").count()
    explorer.setting("Operator").press_sequentially("xddm")
    explorer.graph.get_by_text("Tanh", exact=True).click()
    lab.page.keyboard.type("xdd")
    lab.page.keyboard.press("ArrowDown")
    expect(explorer.graph.locator(".selected")).to_contain_text("join")
    assert lab.page.locator(".jp-Cell").count() == cells


def test_nodes_that_moved_together_come_back_together_and_the_reader_keeps_their_place(lab):
    explorer = explore(lab, "ortwgpu.explore(ortwgpu.examples.conv_net())")
    explorer.root.get_by_text("Assignments").click()
    explorer.find("block/first/conv")
    expect(explorer.details).to_contain_text(re.compile(r"pads\[1, 1, 1, 1\].*range-0\.\d+ to 0\.\d+first values"))
    explorer.root.get_by_role("button", name="Move its 3 nodes").dblclick()
    expect(explorer.status).to_contain_text("3 nodes moved to CPU")
    explorer.press("Move back")
    expect(explorer.status).to_contain_text("3 nodes moved to WebGPU")
    expect(explorer.root.locator("details[open]")).to_contain_text("Assignments")

    lab.page.context.grant_permissions(["clipboard-read"])
    explorer.root.get_by_text("Python", exact=True).click()
    explorer.press("Copy")
    assert "ortwgpu.examples.conv_net(), options" in lab.page.evaluate("navigator.clipboard.readText()")
    explorer.press("Full screen")
    expect(lab.page.locator(":fullscreen")).to_have_count(1)
    explorer.press("Full screen")
    expect(lab.page.locator(":fullscreen")).to_have_count(0)


def test_a_fallback_of_onnx_runtime_is_repaired_by_a_click_saved_and_undone(lab):
    explorer = explore(lab, f"ortwgpu.explore(ortwgpu.OnnxRuntimeSession(onnx.parser.parse_model({SUMMING!r})))")
    explorer.find("total")
    expect(explorer.details.locator(".remedy")).to_contain_text("exact")
    explorer.press("Apply sum_as_adds")
    expect(explorer.status).to_contain_text(re.compile("downloads 1 → 0.*Repaired"))
    expect(explorer.graph.locator(".download, .upload")).to_have_count(0)
    for answer in ("Saved as", "exists already"):
        explorer.press("Save the repaired model")
        expect(explorer.status).to_contain_text(answer)
    assert "Sum" not in {node.op_type for node in onnx.load(lab.folder / "model_repaired.onnx").graph.node}
    explorer.press("Undo")
    expect(explorer.graph.locator(".download")).to_have_count(1)


def test_explorers_are_freed_with_their_views_unless_a_variable_holds_them(lab):
    explore(lab, "kept = ortwgpu.explore(); made = []; kept")
    explore(lab, "import weakref; each = ortwgpu.explore(); made.append(weakref.ref(each.session)); each")
    for _ in range(3):
        lab.command("notebook:run-cell")
        lab.output()
        expect(ExplorerPage(lab.page).details).to_contain_text("Copies")
    lab.run("pass")
    assert lab.run("print([each() is None for each in made])") == "[True, True, True, False]"
    explorer = explore(lab, "kept")
    explorer.root.get_by_role("checkbox", name="WebGPU").uncheck()
    expect(explorer.status).to_contain_text("Last change")
    lab.run("kept.close()")
    expect(explorer.root).to_have_count(0)
    expect(lab.page.get_by_text("A still picture")).to_be_visible()


def test_after_an_error_the_figures_say_that_they_are_old_until_it_is_undone(lab):
    explorer = explore(lab, "ortwgpu.explore(ortwgpu.examples.one_fallback())")
    explorer.root.get_by_role("checkbox", name="CPU").uncheck()
    expect(explorer.status).to_contain_text("No session has these settings")
    explorer.press("Time it")
    expect(explorer.status).to_contain_text(re.compile("determinant.*belong to the earlier settings", re.DOTALL))
    explorer.press("Go back to them")
    expect(explorer.root.get_by_role("checkbox", name="CPU")).to_be_checked()
    expect(explorer.status).to_contain_text("Click a node")
    expect(explorer.root.locator(".stale")).to_have_count(0)


def test_stop_ends_a_long_run_and_the_explorer_carries_on(lab):
    model = f"onnx.parser.parse_model({COUNTING!r})"
    explorer = explore(lab, f"turns = numpy.array(1); ortwgpu.explore({model}, dict(turns=turns))")
    lab.run("turns[...] = 10**15")
    explorer.root.get_by_role("checkbox", name="WebGPU").uncheck()
    expect(explorer.status).to_contain_text("Running the model")
    lab.command("notebook:interrupt-kernel")
    expect(explorer.status).to_contain_text("Stopped")
    lab.run("turns[...] = 1")
    explorer.press("Try again")
    expect(explorer.status).to_contain_text("Last change")


def test_the_device_switches_to_the_browser_and_back_and_all_fits_800_pixels(lab):
    long_name = "model, feeds = ortwgpu.examples.one_fallback(); model.graph.node[2].name += '/of/a/long/name' * 3"
    explorer = explore(lab, f"{long_name}; explorer = ortwgpu.explore(model, feeds); explorer")
    explorer.setting("Device").select_option("browser")
    expect(explorer.status).to_contain_text("now linked to your browser")
    expect(explorer.details).to_contain_text("Browser")
    explorer.setting("Device").select_option("native")
    expect(explorer.details).not_to_contain_text("Browser")
    explorer.press("Time it")
    assert is_drawn(explorer.root.locator(".timeline img"))
    expect(explorer.root).to_contain_text("Before the last change, on ")
    assert lab.run("print(explorer.previous.adapter.backend); ortwgpu.connect_browser().close()").startswith("Browser")

    size = lab.page.viewport_size
    lab.page.set_viewport_size(size | {"width": 800})  # of which the file browser takes a third
    explorer.root.get_by_text("Copy nodes").click()
    edge = right_edge(explorer.root)
    assert edge < 800
    assert right_edge(explorer.root.locator(".timeline img")) <= edge
    assert right_edge(explorer.root.get_by_text("Cause", exact=True)) <= edge
    assert explorer.graph.locator("text", has_text="Det").first.bounding_box()["height"] >= 9
    lab.page.set_viewport_size(size)


def test_a_restart_is_told_and_a_reopened_notebook_shows_a_picture_of_the_last_settings(lab):
    explorer = explore(lab, "ortwgpu.explore()")
    explorer.root.get_by_role("checkbox", name="WebGPU").uncheck()
    still = lab.page.locator("[class^=ortwgpu-still]")
    expect(still).to_contain_text("WebGPU is not in use")
    lab.page.evaluate("async () => { await jupyterapp.shell.currentWidget.sessionContext.restartKernel() }")
    explorer.press("Time it")
    expect(explorer.status).to_contain_text("restarted. To use the controls, run this cell again")
    lab.stop_and_save()
    lab.open("explore.ipynb", with_kernel=True)
    error = lab.page.get_by_text("model not found")
    expect(error).to_be_attached()
    expect(error).to_be_hidden()
    assert is_drawn(still.locator("img"))
    expect(still).to_contain_text("WebGPU is not in use")


def test_a_saved_explorer_works_offline_and_by_keyboard_and_keeps_names_as_text(lab):
    model = ortwgpu.examples.transformer(layers=4).model
    node = [node for node in model.graph.node if node.op_type == "Softmax"][-1]
    node.name += "</script><img src=x onerror=alert(1)>"
    path = ortwgpu.explore(model).save(lab.folder / "saved.html")
    with lab.page.context.browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto(path.as_uri())
        explorer = ExplorerPage(page)
        expect(explorer.graph.locator("svg")).to_have_count(0)
        explorer.graph.locator(".heading").first.click()
        expect(explorer.graph.locator("svg")).to_have_count(1)
        explorer.press("Open or fold all")
        explorer.press("Open or fold all")
        explorer.graph.evaluate("graph => graph.scrollTo(0, graph.scrollHeight)")
        expect(explorer.graph.locator(".picture").last.locator("svg")).to_be_in_viewport()
        expect(explorer.graph.locator(".picture").first).to_be_empty()

        page.keyboard.type("/onerror softmax\n")
        expect(explorer.details).to_contain_text(node.name)
        expect(page.locator("img")).to_have_count(0)
        expect(explorer.details).to_contain_text("Attributes")
        address = page.url
        page.goto("about:blank")
        page.goto(address)
        expect(explorer.details).to_contain_text(node.name)
        selected = explorer.graph.locator(".selected")
        expect(selected).to_be_in_viewport()
        explorer.graph.focus()
        width, label = selected.bounding_box()["width"], selected.text_content()
        page.keyboard.press("+")
        assert selected.bounding_box()["width"] == pytest.approx(1.25 * width, rel=0.05)
        page.keyboard.press("ArrowUp")
        expect(selected).not_to_have_text(label)

        window, top = explorer.graph.bounding_box(), selected.bounding_box()["y"]
        page.mouse.move(window["x"] + 30, window["y"] + 200)
        page.mouse.down()
        page.mouse.move(window["x"] + 30, window["y"] + 260, steps=2)
        page.mouse.up()
        assert selected.bounding_box()["y"] == pytest.approx(top + 60, abs=1)


def test_an_untrusted_notebook_keeps_table_and_graph(lab):
    session = ortwgpu.InferenceSession(ortwgpu.examples.one_fallback())
    # JupyterLab removes a style sheet only from what it distrusts, so this one shows that it does.
    html = session._repr_html_() + "<style>.ortwgpu {display: none}</style>"
    lab.open("untrusted.ipynb", new_code_cell("session", outputs=[new_output("display_data", {"text/html": html})]))
    output = lab.page.locator(".ortwgpu")
    assert is_drawn(output.locator("img"))
    output.get_by_text("Copy nodes").click()
    expect(output.get_by_text("host ← WebGPU")).to_have_css("border-top-color", "rgb(204, 121, 167)")
