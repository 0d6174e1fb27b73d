"""The real ONNX Runtime, beside ours. Only `child.py` and `intercept.py` import it."""
