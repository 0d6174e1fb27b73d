"""What runs tapes. Nothing here knows ONNX, and nothing outside knows wgpu or sees a handle.

Read `tape.py`, then `protocol.py`, then `plain.py`, which is the protocol in ordinary WebGPU calls.
"""
