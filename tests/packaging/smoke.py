"""What an installed copy must be able to do. It is run as a script, outside the checkout, and prints its location."""

import importlib.resources
import sys
from pathlib import Path

import ortwgpu

assert "wgpu" not in sys.modules, "importing the package must touch no device"
assert importlib.resources.files("ortwgpu").joinpath("py.typed").is_file()

for example in (ortwgpu.examples.conv_net(), ortwgpu.examples.transformer(layers=1)):
    session = ortwgpu.InferenceSession(example, providers=["WebGpuExecutionProvider", "CPUExecutionProvider"])
    on_cpu = session.variant(["CPUExecutionProvider"])
    assert ortwgpu.compare(session, on_cpu, example.feeds).first_divergence is None
    assert ortwgpu.review(session, example.feeds).findings == []
    assert "fn main" in session.shaders[0].source

assert "<svg" in session.save("graph.svg").read_text(encoding="utf-8")
assert "svg" in session.profile(example.feeds)._repr_html_()
assert "fn" in session.shaders._repr_html_()
assert ortwgpu.explore(session, example.feeds).children
print(Path(ortwgpu.__file__).parent)
