"""Writes docs/operators.md from the kernel registries. Run it with `make operators`."""

from pathlib import Path

from ortwgpu.ir.schemas import type_name
from ortwgpu.providers import NHWC_DOMAIN
from ortwgpu.providers.cpu import CPUExecutionProvider
from ortwgpu.providers.webgpu.kernel.types import ALL_TYPES, FLOATS, INTEGERS, NUMBERS
from ortwgpu.providers.webgpu.ops import BUILT_IN

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
TYPE_GROUPS = {"all": ALL_TYPES, "numbers": NUMBERS, "floats": FLOATS, "integers": INTEGERS}
INTRODUCTION = """# Operators

`make operators` writes this page from the kernel registries. WebGPU has kernels for {webgpu} operators, and the CPU has
numpy kernels for {cpu}. An ONNX operator that has neither runs on ONNX's reference implementation, or as the function
body that ONNX defines for it. `ortwgpu explain MODEL` gives the answer for each node of a model.

- **WebGPU types:** *floats* are float32 and float16; *integers* have 8 to 64 bits, signed or not; *numbers* are both;
  *all* adds bool. float16 and 64-bit integers need an adapter that has them.
- **Host inputs** are read on the host, to plan the work. One that depends on the feeds' values blocks capture.
- *Some forms* marks a kernel that refuses certain attributes or inputs, with a reason. *NHWC* marks one that also
  runs channels-last.
"""


def by_operator(registry):
    table = {}
    for kernel in registry:
        table.setdefault((kernel.domain, kernel.op_type), []).append(kernel)
    return table


def types_text(kernels):
    left = set().union(*(kernel.types or ALL_TYPES for kernel in kernels))
    words = []
    for name, group in TYPE_GROUPS.items():
        if group <= left:
            words.append(name)
            left -= group
    return ", ".join([*words, *map(type_name, sorted(left))])


def row(op_type, kernels, has_nhwc, has_numpy):
    host_inputs = sorted({index for kernel in kernels for index in kernel.host_inputs})
    notes = ["some forms"] * any(kernel.refuse for kernel in kernels) + ["NHWC"] * has_nhwc
    cells = op_type, types_text(kernels), ", ".join(map(str, host_inputs)), ", ".join(notes), "numpy" * has_numpy
    return f"| {' | '.join(cells)} |"


def page():
    webgpu, cpu = by_operator(BUILT_IN), by_operator(CPUExecutionProvider.kernels)
    operators = sorted(key for key in webgpu | cpu if key[0] != NHWC_DOMAIN)
    counts = {"webgpu": len(webgpu.keys() & operators), "cpu": len(cpu.keys() & operators)}
    lines = [INTRODUCTION.format(**counts).rstrip()]
    for domain in dict.fromkeys(domain for domain, _ in operators):
        lines += ["", f"## {domain or 'ai.onnx'}", ""]
        lines += ["| operator | WebGPU types | host inputs | WebGPU notes | CPU |", "|---|---|---|---|---|"]
        for key in (key for key in operators if key[0] == domain):
            has_nhwc = not domain and (NHWC_DOMAIN, key[1]) in webgpu
            lines.append(row(key[1], webgpu.get(key, []), has_nhwc, key in cpu))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
