import pytest
from nbformat.v4 import new_code_cell, new_output
from playwright.sync_api import expect

import ortwgpu
from tests.display.lab import PATIENCE_S, jupyterlab

expect.set_options(timeout=PATIENCE_S * 1000)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with jupyterlab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


def is_drawn(image):
    expect(image).to_be_visible()
    return image.evaluate("image => image.decode().then(() => image.height > 100)")


def test_the_explorer_answers_a_toggle_plots_timings_and_leaves_a_picture(lab):
    lab.open("explore.ipynb", new_code_cell("import ortwgpu; ortwgpu.explore()"), with_kernel=True)
    lab.command("notebook:run-all-cells")
    widget = lab.page.locator(".jp-OutputArea-output .widget-vbox").first
    still = lab.page.locator("[class^=ortwgpu-still]")
    expect(widget).to_contain_text("1 Det node, 2 copies")
    expect(widget.locator("svg .download:visible, svg .upload:visible")).to_have_count(2)
    expect(still).to_be_hidden()

    widget.get_by_role("checkbox", name="WebGPU").uncheck()
    expect(widget).to_contain_text("copies 2 → 0")
    expect(widget.locator("svg .download, svg .upload")).to_have_count(0)

    widget.get_by_role("button", name="Time it").click()
    expect(widget).to_contain_text("Slowest nodes")

    lab.stop_and_save()
    lab.open("explore.ipynb")
    assert is_drawn(still.locator("img"))
    expect(still).to_contain_text("WebGPU is not in use")


def test_an_untrusted_notebook_keeps_table_and_graph(lab):
    session = ortwgpu.InferenceSession(ortwgpu.examples.one_fallback())
    # JupyterLab removes a style sheet only from what it distrusts, so this one shows that it does.
    html = session._repr_html_() + "<style>.ortwgpu {display: none}</style>"
    lab.open("untrusted.ipynb", new_code_cell("session", outputs=[new_output("display_data", {"text/html": html})]))
    output = lab.page.locator(".ortwgpu")
    assert is_drawn(output.locator("img"))
    output.get_by_text("Copy nodes").click()
    expect(output.get_by_text("host ← WebGPU")).to_have_css("border-top-color", "rgb(204, 121, 167)")
