"""Graphs written back as standard ONNX."""
