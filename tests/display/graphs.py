"""Stages made by hand, and ways to read what a view shows."""

import base64
import re
from xml.etree import ElementTree

import onnx

from ortwgpu.api.records import NodeView, Stage, ValueView

GPU, CPU = "WebGpuExecutionProvider", "CPUExecutionProvider"
SVG = "{http://www.w3.org/2000/svg}"


def stage_of(nodes, weights=(), previous=None):
    written = {name for node in nodes for name in node.outputs}
    read = {name for node in nodes for name in node.inputs}
    values = {name: ValueView(name, "float32", ("batch_size", 8), name in weights) for name in written | read}
    inputs, outputs = sorted(read - written - set(weights)), sorted(written - read)
    return Stage("made up", "For a test.", tuple(nodes), values, tuple(inputs), tuple(outputs), previous)


def chain(steps):
    """From (op_type, provider) pairs, with flat names and a copy node at each change of provider."""
    nodes, place = [], steps[0][1]

    def add(op_type, provider):
        number = len(nodes)
        nodes.append(NodeView(f"node_{number}", op_type, (f"v{number}",), (f"v{number + 1}",), provider=provider))

    for op_type, provider in steps:
        if provider != place:
            add("MemcpyToHost" if provider == CPU else "MemcpyFromHost", GPU)
        add(op_type, place := provider)
    return stage_of(nodes)


def two_lengths():
    """Its inputs' lengths have one name, so a session takes them to be equal until a run says otherwise."""
    return onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        g (float[n] a, float[n] b) => (float[?] y) {
            m = Shape(a)  n = Shape(b)  both = Add(m, n)
            joined = Concat<axis = 0>(a, b)  y = Reshape(joined, both) }""")


def pictures(html):
    encoded = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', html)
    return [ElementTree.fromstring(base64.b64decode(each)) for each in encoded]


def boxes(shown):
    """The (kind, lines of text) of each box in a view's first picture, from top to bottom."""
    groups = [group for group in pictures(shown._repr_html_())[0].iter(f"{SVG}g") if group.get("class")]
    groups.sort(key=lambda group: float(group.get("transform").strip(")").split()[1]))
    return [(group.get("class"), [text.text for text in group.iter(f"{SVG}text")]) for group in groups]


def words(shown):
    return [text.text for text in pictures(shown._repr_html_())[0].iter(f"{SVG}text")]


SUMMING = """<ir_version: 10, opset_import: ["": 21]> summing (float[4] x) => (float[4] y) {
    a = Exp(x)  [total] b = Sum(a, a, x)  y = Tanh(b) }"""
"""ONNX Runtime's WebGPU provider has no Sum."""
