"""The fast device, on wgpu's C layer."""
