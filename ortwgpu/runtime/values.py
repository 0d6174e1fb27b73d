"""Tensors that may live on a device between runs, and the binding that feeds and fetches them."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from ortwgpu.errors import InvalidArgument, Unimplemented, did_you_mean
from ortwgpu.providers import HOST, ExecutionProvider

_BY_ADDRESS: weakref.WeakValueDictionary[int, OrtValue] = weakref.WeakValueDictionary()
"""The values whose `data_ptr` was asked for. Any other address is refused, since reading it could crash."""


class OrtValue:
    """A tensor on the host or in a provider's memory."""

    def __init__(self, content: Any, provider: ExecutionProvider | None = None, like: Any = None) -> None:
        """`like` gives the shape and type where `content`, a provider's own value, does not."""
        self.content, self.provider = content, provider
        self._like = content if like is None else np.broadcast_to(np.zeros((), like.dtype), like.shape)

    @classmethod
    def ortvalue_from_numpy(cls, array: np.ndarray, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        return cls.on(provider_for_device(device_type), np.asarray(array))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(zeros(shape, element_type), device_type)

    @classmethod
    def from_dlpack(cls, tensor: Any) -> OrtValue:
        return cls(np.from_dlpack(tensor))

    @classmethod
    def on(cls, provider: ExecutionProvider | None, array: np.ndarray) -> OrtValue:
        if provider is None:
            return cls(array)
        try:
            with provider.running(None):
                return cls(provider.keep(provider.upload(array)), provider, like=array)
        except (TypeError, ValueError) as error:
            raise InvalidArgument(f"Cannot put this array on {device_name(provider)}: {error}") from error

    def numpy(self) -> Any:
        if self.provider is None:
            return self.content
        with self.provider.running(None):
            return self.provider.download(self.content)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        """The host, where a value on a device is copied first."""
        return np.empty(0).__dlpack_device__()

    def data_ptr(self) -> int:
        """A number that `bind_input` and `bind_output` take for this value. Only on the host is it an address."""
        address = self.content.ctypes.data if self.provider is None else id(self)
        _BY_ADDRESS[address] = self
        return address

    def update_inplace(self, array: np.ndarray) -> None:
        array = np.asarray(array)
        if list(array.shape) != self.shape() or array.dtype != self._like.dtype:
            held = f"{self._like.dtype}{self.shape()}"
            raise InvalidArgument(f"This value is {held}, so it cannot take {array.dtype}{list(array.shape)}.")
        if self.provider is None:
            self.content[...] = array
        else:
            self.content = self.on(self.provider, array).content

    def shape(self) -> list[int]:
        return list(self._like.shape)

    def dtype(self) -> np.dtype:
        return self._like.dtype

    def element_type(self) -> int:
        return onnx.helper.np_dtype_to_tensor_dtype(self._like.dtype)

    def data_type(self) -> str:
        return f"tensor({onnx.TensorProto.DataType.Name(self.element_type()).lower()})"

    def device_name(self) -> str:
        return device_name(self.provider)

    def is_tensor(self) -> bool:
        return hasattr(self._like, "shape")

    def is_tensor_sequence(self) -> bool:
        return isinstance(self.content, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def has_value(self) -> bool:
        return self.content is not None

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self.shape()) * self.dtype().itemsize

    def __repr__(self) -> str:
        what = f"{self.data_type()}, {self.shape()}" if self.is_tensor() else type(self.content).__name__
        return f"OrtValue({what}, on {self.device_name()})"


def zeros(shape: Sequence[int], element_type: Any) -> np.ndarray:
    try:
        return np.zeros(shape, _numpy_type(element_type))
    except (KeyError, TypeError, ValueError, MemoryError) as error:
        raise InvalidArgument(f"Cannot make a tensor of shape {shape} and type {element_type}: {error}") from error


def _numpy_type(element_type: Any) -> Any:
    return onnx.helper.tensor_dtype_to_np_dtype(element_type) if isinstance(element_type, int) else element_type


def _value_at(address: int, name: str, element_type: Any, shape: Sequence[int] | None) -> OrtValue:
    value = _BY_ADDRESS.get(address)
    if value is None:
        raise Unimplemented(
            f"{name!r} can only be bound to the data_ptr() of an OrtValue that still exists. "
            "Wrap other memory with OrtValue.ortvalue_from_numpy or OrtValue.from_dlpack."
        )
    if list(shape or ()) != value.shape() or _numpy_type(element_type) != value.dtype():
        raise InvalidArgument(f"{name!r} is bound as {element_type} of shape {shape}, but that address is {value!r}.")
    return value


def device_name(provider: ExecutionProvider | None) -> str:
    return "cpu" if provider is None or provider.memory == HOST else provider.memory.partition(":")[0]


def provider_for_device(
    device_type: str, providers: Sequence[ExecutionProvider] | None = None
) -> ExecutionProvider | None:
    """The provider with this memory: one of `providers` or, without them, a new built-in one. None is the host."""
    if device_type.lower() == "cpu":
        return None
    if providers is None:
        from ortwgpu.providers.selection import provider_with_memory

        return provider_with_memory(device_type.lower())
    by_device = {device_name(provider): provider for provider in reversed(providers)}
    if device_type.lower() not in by_device:
        raise InvalidArgument(f"This session has no device {device_type!r}. {did_you_mean(device_type, by_device)}")
    return by_device[device_type.lower()]


class IOBinding:
    """Inputs and outputs for `run_with_iobinding`. An output bound to a device stays there, ready to be an input."""

    def __init__(self, providers: Sequence[ExecutionProvider]) -> None:
        self._providers = providers
        self.inputs: dict[str, Any] = {}
        self.output_places: dict[str, ExecutionProvider | None] = {}
        self._targets: dict[str, OrtValue] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, array: Any) -> None:
        self.inputs[name] = array

    def bind_ortvalue_input(self, name: str, value: OrtValue) -> None:
        self.inputs[name] = value

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self.inputs[name] = _value_at(buffer_ptr, name, element_type, shape)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is not None:
            self.bind_ortvalue_output(name, _value_at(buffer_ptr, name, element_type, shape))
        else:
            self.output_places[name] = provider_for_device(device_type, self._providers)
            self._targets.pop(name, None)

    def bind_ortvalue_output(self, name: str, value: OrtValue) -> None:
        """Each run replaces the contents of `value`."""
        if not isinstance(value, OrtValue):
            raise InvalidArgument(f"The output {name!r} must be bound to an OrtValue, not {type(value).__name__}.")
        self.output_places[name], self._targets[name] = value.provider, value

    def deliver(self, results: Sequence[OrtValue]) -> None:
        delivered = []
        for name, result in zip(self.output_places, results):
            target = self._targets.get(name, result)
            if target is not result:
                if (target.shape(), target.dtype()) != (result.shape(), result.dtype()):
                    raise InvalidArgument(f"The output {name!r} is {result!r}, but is bound to {target!r}.")
                if target.provider is None:
                    target.update_inplace(result.content)
                else:
                    target.content = result.content
            delivered.append(target)
        self._results = delivered

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [
            each.numpy() if each.provider or not each.is_tensor() else each.numpy().copy() for each in self._results
        ]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.output_places.clear()
        self._targets.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Nothing to wait for: a device does its work in the order in which it was given."""

    synchronize_outputs = synchronize_inputs
