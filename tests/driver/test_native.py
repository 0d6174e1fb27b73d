"""wgpu's C layer is not a stable interface. These fail first when a new wgpu changes it."""

import re
from pathlib import Path

import numpy as np

from ortwgpu.driver import header, native
from ortwgpu.driver.device import find_device


def test_everything_that_we_call_is_declared_and_in_the_library():
    names = set(re.findall(r"\blib\.(\w+)", Path(native.__file__).read_text(encoding="utf-8")))
    assert len(names) > 30
    assert [name for name in names if not hasattr(header.lib, name)] == []


def test_a_shader_runs_and_its_result_is_read_back():
    device = find_device(None, low_power=False)
    source = """@group(0) @binding(0) var<storage, read_write> x: array<u32>;
        @group(0) @binding(1) var<uniform> factor: u32;
        @compute @workgroup_size(4) fn main(@builtin(local_invocation_index) i: u32) { x[i] *= factor; }"""
    with device.lock:
        gpu = device.native
        x, factor, staging = (gpu.create_buffer(16, usage) for usage in ("storage", "uniform", "staging"))
        gpu.write(x, 0, np.arange(4, dtype=np.uint32))
        gpu.write(factor, 0, np.uint32([3]))
        group_layout, layout = gpu.layout((True,))
        launch = (
            gpu.compile(source, layout, trusted=False),
            gpu.bind(group_layout, [(x, 0, 16), (factor, 0, 16)]),
            (1, 1, 1),
        )
        gpu.submit(gpu.encode([launch], [(x, 0, staging, 0, 16)]))
        gpu.start_reading(staging, 16)
        gpu.wait_for_reading()
        result = gpu.mapped_bytes(staging, 16).view(np.uint32).tolist()
        gpu.finish_reading(staging)
    assert result == [0, 3, 6, 9]
