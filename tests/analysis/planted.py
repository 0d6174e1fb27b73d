"""Sessions for the experiments' tests, some with a bug planted in them."""

import dataclasses

import onnx.parser

import ortwgpu
from ortwgpu.providers.placement import placement_of

CPU, WEBGPU = "CPUExecutionProvider", "WebGpuExecutionProvider"

SOFTMAX = """
fn run(i: u32) {
    let start = i / u.columns * u.columns;
    var total = 0.0;
    for (var column = 0u; column < u.columns - SKIPPED; column++) {
        total += exp(get_x(start + column));
    }
    set_y(i, exp(get_x(i)) / total);
}
"""


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')


def on_cpu(model):
    return ortwgpu.InferenceSession(model, providers=[CPU])


def on_webgpu(model, provider=None, **options):
    """With CPU fallback off."""
    session_options = ortwgpu.SessionOptions()
    session_options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return ortwgpu.InferenceSession(model, session_options, [provider or (WEBGPU, options)])


def with_own_softmax(skipped):
    """A provider whose Softmax leaves the last `skipped` columns out of its sum."""
    provider = ortwgpu.WebGpuExecutionProvider()

    @provider.kernels.register("Softmax", pure=True)
    def softmax(k, x, *, axis=-1):
        y = k.empty(x.shape, x.dtype)
        source = SOFTMAX.replace("SKIPPED", f"{skipped}u")
        k.dispatch(source, reads={"x": x}, writes={"y": y}, uniforms={"columns": x.shape[-1]}, threads=y.size)
        return y

    return provider


class BrokenFusion(ortwgpu.WebGpuExecutionProvider):
    """The fused node that stands for `victim` gives the tanh of its result."""

    victim = "relu"

    def prepare(self, node, kernel, arguments):
        if placement_of(node).cause != "fused" or self.victim not in node.meta["sources"]:
            return super().prepare(node, kernel, arguments)

        def broken(k, *inputs, **attributes):
            x = kernel.function(k, *inputs, **attributes)
            y = k.empty(x.shape, x.dtype)
            k.dispatch("fn run(i: u32) { set_y(i, tanh(get_x(i))); }", reads={"x": x}, writes={"y": y}, threads=y.size)
            return y

        return super().prepare(node, dataclasses.replace(kernel, function=broken), arguments)


def host_provider(op_type, function):
    """A numpy provider with one kernel."""

    class Planted(ortwgpu.ExecutionProvider):
        name = "PlantedExecutionProvider"
        kernels = ortwgpu.KernelRegistry()

    Planted.kernels.register(op_type, pure=True)(function)
    return Planted()
