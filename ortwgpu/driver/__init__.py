"""Adapters and devices, through wgpu. It knows nothing of ONNX, so it can start while the rest is imported."""
