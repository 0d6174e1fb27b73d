"""ONNX Runtime's second name for `onnxruntime_pybind11_state`."""

from typing import Any

from ortwgpu.capi import onnxruntime_pybind11_state


def __getattr__(name: str) -> Any:
    return getattr(onnxruntime_pybind11_state, name)
