"""The paths by which ONNX Runtime scripts import its exception classes."""

from ortwgpu.capi import _pybind_state, onnxruntime_pybind11_state

__all__ = ["_pybind_state", "onnxruntime_pybind11_state"]
