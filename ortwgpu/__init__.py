"""An ONNX runtime on WebGPU and numpy that shows where every node ran, and why."""
