"""Operators that compute each element by itself. Each is one WGSL expression, so they fuse."""
