import numpy as np
import pytest
from bs4 import BeautifulSoup

import ortwgpu
from tests.display.graphs import CPU, GPU


def text(panel):
    return BeautifulSoup(panel.value, "html.parser").get_text()


def placement(session):
    return [(row.node, row.provider) for row in session.assignments]


@pytest.fixture
def explorer():
    return ortwgpu.explore()


def test_it_opens_on_an_example_with_one_fallback(explorer):
    assert "1 Det node, 2 copies" in text(explorer.summary)
    assert "MemcpyToHost" in text(explorer.summary)


def test_switching_a_provider_off_changes_graph_and_copies(explorer):
    explorer.controls.switches[GPU].value = False
    assert explorer.session.get_providers() == [CPU]
    assert "MemcpyToHost" not in text(explorer.summary)
    assert "5 nodes moved to CPU, copies 2 → 0" in text(explorer.strip)
    assert explorer.controls.split_k.disabled


def test_the_order_of_providers_decides(explorer):
    explorer.controls.raisers[CPU].click()
    assert explorer.session.get_providers() == [CPU, GPU]
    assert {row.provider for row in explorer.session.assignments} == {CPU}


def test_an_invalid_choice_shows_its_error_and_the_widget_carries_on(explorer):
    before = explorer.session
    explorer.controls.switches[CPU].value = False
    assert "determinant" in text(explorer.strip) and explorer.session is before
    explorer.controls.switches[GPU].value = False
    assert "Every provider is switched off" in text(explorer.strip)
    explorer.controls.switches[CPU].value = True
    assert "copies 2 → 0" in text(explorer.strip)


def test_forcing_by_node_and_by_type_and_taking_it_back():
    explorer = ortwgpu.explore(ortwgpu.examples.softmax_chain())
    explorer.controls.forced_nodes.menu.value = "softmax"
    assert "1 node moved to CPU, copies 0 → 2" in text(explorer.strip)
    explorer.controls.forced_op_types.menu.value = "MatMul"
    assert {row.provider for row in explorer.session.assignments} == {CPU}
    explorer.controls.forced_nodes.buttons.children[0].click()
    assert placement(explorer.session) == [("scores", CPU), ("softmax", GPU), ("mix", CPU)]


def test_a_lost_fusion_is_reported():
    explorer = ortwgpu.explore(ortwgpu.examples.mlp())
    explorer.controls.level.label = "enable basic"
    assert "fusions lost" in text(explorer.strip)


def test_a_fusion_that_gives_way_to_a_smaller_one_is_reported():
    explorer = ortwgpu.explore(ortwgpu.examples.mlp())
    explorer.controls.forced_nodes.menu.value = "relu"
    assert "1 fusion lost, 1 fusion gained" in text(explorer.strip)


def test_split_k_and_determinism_reach_the_kernel():
    explorer = ortwgpu.explore(ortwgpu.examples.deep_matmul(k=2048))
    explorer.controls.split_k.value = "ordered"
    assert "Split-K ordered" in text(explorer.node)
    explorer.controls.split_k.value = "auto"
    explorer.controls.deterministic.value = True
    assert explorer.session.summary.deterministic
    assert "atomic" not in {choice.split_k for choice in explorer.session.kernel_choices}


def test_the_node_panel_shows_reason_shapes_kernel_and_wgsl(explorer):
    choice = explorer.session.kernel_choices[0]
    explorer.node_menu.value = choice.node
    assert all(part in text(explorer.node) for part in (choice.reason, "float32 8×32", "@compute"))
    explorer.node_menu.value = "determinant"
    assert "no Det kernel" in text(explorer.node) and "@compute" not in text(explorer.node)


def test_the_python_reproduces_the_state(explorer):
    explorer.controls.forced_op_types.menu.value = "Tanh"
    explorer.controls.forced_nodes.menu.value = "determinant"
    explorer.controls.capture.value = False
    explorer.controls.layout_choice.value = "NCHW"
    explorer.controls.deterministic.value = True
    explorer.controls.level.label = "enable basic"
    namespace = {}
    exec(text(explorer.python), namespace)
    again = namespace["session"]
    assert placement(again) == placement(explorer.session)
    assert again.get_provider_options() == explorer.session.get_provider_options()
    assert again.get_session_options() == explorer.session.get_session_options()
    assert not again.capture.enabled


def test_reset_returns_to_the_session_that_was_given_and_never_changes_it():
    options = {"forceCpuNodeNames": "softmax", "limits": "browser"}
    given = ortwgpu.InferenceSession(ortwgpu.examples.softmax_chain(), providers=[(GPU, options), CPU])
    explorer = ortwgpu.explore(given)
    explorer.controls.forced_nodes.buttons.children[0].click()
    explorer.controls.raisers[CPU].click()
    assert len(given.copies) == 2 and not explorer.session.copies
    explorer.reset_button.click()
    assert placement(explorer.session) == placement(given)
    assert explorer.session.get_provider_options() == given.get_provider_options()


def test_timings_are_plotted_beside_the_previous_settings(explorer):
    explorer.time_button.click()
    alone = explorer.timings.value.count("<img")
    explorer.controls.switches[GPU].value = False
    assert "<img" not in explorer.timings.value
    explorer.time_button.click()
    assert explorer.timings.value.count("<img") > alone > 0


def test_bad_feeds_show_their_error_in_place():
    explorer = ortwgpu.explore(ortwgpu.examples.mlp(), {"features": np.zeros(3, np.float32)})
    assert "INVALID_ARGUMENT" in text(explorer.strip) and "features" in text(explorer.strip)
