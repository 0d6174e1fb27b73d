"""Passes from an ONNX model to a graph that is ready to run. Nothing here knows a device."""
