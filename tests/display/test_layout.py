import itertools
import random
import subprocess
import sys

import pytest

from ortwgpu.display.picture.boxes import Box
from ortwgpu.display.picture.diagram import Diagram, Edge
from ortwgpu.display.picture.layout import lay_out
from tests.notebooks.desktop import desktop


def tangle(seed, count=30):
    """Boxes of many sizes, of which ten are in a frame, and edges that reach up to eight boxes on."""
    choose = random.Random(seed)
    boxes = [
        Box(
            "node", "x" * choose.randrange(1, 25), lines=("y",) * choose.randrange(3), frame=0 if 10 <= n < 20 else None
        )
        for n in range(count)
    ]
    ends = {(max(0, n - choose.randrange(1, 9)), n) for n in range(1, count) for _ in range(choose.randrange(3))}
    return Diagram(boxes, [Edge(*each, choose.choice(["", "batch×8"])) for each in sorted(ends)], ["× 2"])


def corners(diagram, layout):
    return [
        ((x - box.width / 2, y - box.height / 2), (x + box.width / 2, y + box.height / 2))
        for box, (x, y) in zip(diagram.boxes, layout.centres)
    ]


def overlap(a, b):
    return all(a[0][axis] < b[1][axis] and b[0][axis] < a[1][axis] for axis in (0, 1))


@pytest.mark.parametrize("seed", range(20))
def test_boxes_keep_clear_of_each_other_of_edges_and_of_frames_that_are_not_theirs(seed):
    diagram = tangle(seed)
    layout = lay_out(diagram)
    placed = corners(diagram, layout)
    assert not any(overlap(a, b) for a, b in itertools.combinations(placed, 2))
    assert all(min(low) >= 0 and high[0] <= layout.width and high[1] <= layout.height for low, high in placed)
    assert [overlap(each, layout.frames[0]) for each in placed] == [box.frame == 0 for box in diagram.boxes]
    for edge, route in zip(diagram.edges, layout.routes):
        assert (route[0][1], route[-1][1]) == pytest.approx((placed[edge.start][1][1], placed[edge.end][0][1]))
        for (x0, y0), (x1, y1) in itertools.pairwise(route):
            swept = (min(x0, x1), y0 + 0.01), (max(x0, x1), y1 - 0.01)
            assert y0 <= y1 and not any(overlap(swept, each) for each in placed)


def test_edges_that_need_not_cross_do_not():
    diagram = Diagram([Box("node", "x")] * 6, [Edge(0, 5), Edge(1, 4), Edge(2, 3)])
    assert all(len({x for x, _ in route}) == 1 for route in lay_out(diagram).routes)


def test_a_cycle_is_drawn_with_one_edge_upwards():
    routes = lay_out(Diagram([Box("node", "x")] * 3, [Edge(0, 1), Edge(1, 2), Edge(2, 0)])).routes
    assert [route[0][1] < route[-1][1] for route in routes] == [True, True, False]


def test_thousands_of_boxes_are_placed():
    assert len(set(lay_out(tangle(0, count=3000)).centres)) == 3000


def test_a_picture_before_the_first_device_does_not_kill_the_process():
    script = """
import ortwgpu
model, feeds = ortwgpu.examples.mlp()
ortwgpu.InferenceSession(model, providers=["CPUExecutionProvider"]).graph()._repr_html_()
ortwgpu.InferenceSession(model, providers=["WebGpuExecutionProvider"]).run(None, feeds)
"""
    with desktop() as environment:
        assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 0
