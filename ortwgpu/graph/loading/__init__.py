"""From a file to a checked graph of a known opset."""
