"""Confirms that the device has finished every submit.

macOS ends a submit that runs too long. wgpu reports no error then, and the next read gives whatever the buffers held.
So each submit ends with a dispatch that adds one to a counter, and each read brings the counter along.
"""

from __future__ import annotations

from ortwgpu.devices.native.calls import Gpu, Launch
from ortwgpu.devices.native.library import Handle
from ortwgpu.devices.protocol import DeviceLost

COUNTER_BYTES = 16
_SHADER = """@group(0) @binding(0) var<storage, read_write> finished: u32;
@compute @workgroup_size(1) fn main() { finished += 1u; }"""


class Receipts:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._submitted, self._confirmed = gpu, 0, 0
        self.counter = gpu.create_buffer(COUNTER_BYTES, "storage")
        group_layout, pipeline_layout = gpu.layout((True,))
        ranges = [(buffer, 0, COUNTER_BYTES) for buffer in (self.counter, gpu.create_buffer(COUNTER_BYTES, "uniform"))]
        self.launch: Launch = gpu.compile(_SHADER, pipeline_layout, True), gpu.bind(group_layout, ranges), (1, 1, 1)

    @property
    def are_due(self) -> bool:
        return self._submitted != self._confirmed

    def submit(self, encoder: Handle) -> None:
        """The encoder's last dispatch must be `launch`."""
        self._gpu.submit(encoder)
        self._submitted = (self._submitted + 1) % 2**32

    def confirm(self, finished: int) -> None:
        """`finished` is the counter's value. It is ahead if an interrupt came between a submit and its counting."""
        if 0 < (missing := (self._submitted - finished) % 2**32) < 2**31:
            self._gpu.is_lost = True
            raise DeviceLost(
                f"The WebGPU device left {missing} of its submits unfinished, so its results are not to be trusted. "
                "The system may have ended work that took too long: use smaller inputs."
            )
        self._submitted = self._confirmed = finished
