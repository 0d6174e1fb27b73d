"""Tensors that may live on a device between runs, and the binding that feeds and fetches them."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ortwgpu.errors import InvalidArgument, Unimplemented, did_you_mean
from ortwgpu.imports import import_whole
from ortwgpu.providers import HOST, ExecutionProvider
from ortwgpu.runtime.host_memory import array_at

_BY_ADDRESS: weakref.WeakValueDictionary[int, OrtValue] = weakref.WeakValueDictionary()
"""The values whose `data_ptr` was asked for."""


class OrtValue:
    """A tensor on the host or in a provider's memory."""

    def __init__(self, content: Any, provider: ExecutionProvider | None = None, like: Any = None) -> None:
        """`like` gives the shape and type where `content`, a provider's own value, does not."""
        self.content, self.provider = content, provider
        self._like = content if like is None else np.broadcast_to(np.zeros((), like.dtype), like.shape)

    @classmethod
    def ortvalue_from_numpy(
        cls, array: np.ndarray, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        return cls.on(provider_for_device(device_type), _as_array(array))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: np.ndarray, /, onnx_element_type: int) -> OrtValue:
        """The same bits as another type of their size, such as bfloat16 from uint16."""
        data, dtype = _as_array(data), numpy_type(onnx_element_type)
        if data.itemsize != dtype.itemsize or dtype.hasobject or data.dtype.hasobject or _is_packed(dtype):
            raise InvalidArgument(f"An array of {data.dtype} does not hold the bits of {dtype}, one for one.")
        return cls(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(zeros(shape, element_type), device_type)

    @classmethod
    def from_dlpack(cls, tensor: Any) -> OrtValue:
        try:
            return cls(np.from_dlpack(tensor))
        except (AttributeError, BufferError, RuntimeError, TypeError) as error:
            raise InvalidArgument(f"Cannot take this {type(tensor).__name__} through DLPack: {error}") from error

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
        address = self._tensor().ctypes.data if self.provider is None else id(self)
        _BY_ADDRESS[address] = self
        return address

    def update_inplace(self, array: Any = None, *, data: Any = None) -> None:
        """Takes an array or another value. `data` is ONNX Runtime's name for it."""
        data = _as_array(data if array is None else array)
        if list(data.shape) != self.shape() or data.dtype != self.dtype():
            held = f"{self.dtype()}{self.shape()}"
            raise InvalidArgument(f"This value is {held}, so it cannot take {data.dtype}{list(data.shape)}.")
        if self.provider is not None:
            self.content = self.on(self.provider, data).content
        elif self.content.flags.writeable:
            self.content[...] = data
        else:
            raise InvalidArgument("This value's array is read-only. Make the value from a copy of the array.")

    def _tensor(self) -> Any:
        if not hasattr(self._like, "shape"):
            raise InvalidArgument(f"This value holds a {type(self.content).__name__}, not a tensor.")
        return self._like

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def dtype(self) -> np.dtype:
        return self._tensor().dtype

    def element_type(self) -> int:
        dtype = self.dtype()
        try:
            return onnx.helper.np_dtype_to_tensor_dtype(dtype)
        except (KeyError, ValueError) as error:
            raise InvalidArgument(f"ONNX has no type for {dtype}.") from error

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


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: Any = None) -> None:
    lists = all(isinstance(side, Sequence) and all(isinstance(each, OrtValue) for each in side) for side in (src, dst))
    if not lists or len(src) != len(dst):
        raise InvalidArgument("copy_tensors takes two lists of OrtValues of the same length.")
    for source, target in zip(src, dst):
        target.update_inplace(source)


def zeros(shape: Sequence[int], element_type: Any) -> np.ndarray:
    dtype = numpy_type(element_type)
    try:
        return np.zeros(shape, dtype)
    except (TypeError, ValueError, MemoryError) as error:
        raise InvalidArgument(f"Cannot make a tensor of shape {shape} and type {element_type}: {error}") from error


def numpy_type(element_type: Any) -> np.dtype:
    """From a numpy type, or from ONNX's number for one."""
    try:
        is_number = isinstance(element_type, int)
        return onnx.helper.tensor_dtype_to_np_dtype(element_type) if is_number else np.dtype(element_type)
    except (KeyError, TypeError, ValueError) as error:
        raise InvalidArgument(f"{element_type!r} is neither a numpy type nor ONNX's number for a type.") from error


def _is_packed(dtype: np.dtype) -> bool:
    return ir.DataType.from_numpy(dtype).bitwidth < 8


def _as_array(data: Any) -> np.ndarray:
    try:
        return np.asarray(data)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgument(f"This {type(data).__name__} is no array: {error}") from error


def device_name(provider: ExecutionProvider | None) -> str:
    return "cpu" if provider is None or provider.memory == HOST else provider.memory.partition(":")[0]


def provider_for_device(
    device_type: str, providers: Sequence[ExecutionProvider] | None = None
) -> ExecutionProvider | None:
    """The provider with this memory: one of `providers` or, without them, a new built-in one. None is the host."""
    if not isinstance(device_type, str):
        raise InvalidArgument(f"A device type is a name, such as 'cpu' or 'webgpu', not {device_type!r}.")
    if device_type.lower() == "cpu":
        return None
    if providers is None:
        return import_whole("ortwgpu.providers.selection").provider_with_memory(device_type.lower())
    by_device = {device_name(provider): provider for provider in reversed(providers)}
    if device_type.lower() not in by_device:
        raise InvalidArgument(f"This session has no device {device_type!r}. {did_you_mean(device_type, by_device)}")
    return by_device[device_type.lower()]


class IOBinding:
    """Inputs and outputs for `run_with_iobinding`. An output bound to a device stays there, ready to be an input."""

    def __init__(self, providers: Any = None, *, session: Any = None) -> None:
        """Takes a session, or its providers. Here and below, a keyword is ONNX Runtime's name for the last argument."""
        self._providers = getattr(session or providers, "providers", providers)
        if not isinstance(self._providers, Sequence):
            raise InvalidArgument(f"A binding belongs to a session, not to a {type(session or providers).__name__}.")
        self._places: dict[str, ExecutionProvider | None] = {}
        self.inputs: dict[str, Any] = {}
        self.output_places: dict[str, ExecutionProvider | None] = {}
        self._targets: dict[str, OrtValue] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, array: Any = None, *, arr_on_cpu: Any = None) -> None:
        self.inputs[_checked(name)] = arr_on_cpu if array is None else array

    def bind_ortvalue_input(self, name: str, value: Any = None, *, ortvalue: Any = None) -> None:
        self.inputs[_checked(name)] = ortvalue if value is None else value

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """Each run reads the memory at `buffer_ptr`, which the caller keeps alive."""
        self.inputs[_checked(name)] = _value_at(buffer_ptr, name, device_type, element_type, shape, writable=False)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Each run gives a new value on that device, or writes the memory at `buffer_ptr`."""
        if not isinstance(buffer_ptr, int | None) or buffer_ptr:
            self.bind_ortvalue_output(
                name, _value_at(buffer_ptr, name, device_type, element_type, shape, writable=True)
            )
            return
        if not isinstance(device_type, str) or device_type not in self._places:
            self._places[device_type] = provider_for_device(device_type, self._providers)
        self.output_places[_checked(name)] = self._places[device_type]
        self._targets.pop(name, None)

    def bind_ortvalue_output(self, name: str, value: Any = None, *, ortvalue: Any = None) -> None:
        """Each run replaces the contents of the value."""
        target = ortvalue if value is None else value
        if not isinstance(target, OrtValue):
            raise InvalidArgument(f"The output {name!r} must be bound to an OrtValue, not {type(target).__name__}.")
        if isinstance(target.content, np.ndarray) and target.provider is None and not target.content.flags.writeable:
            raise InvalidArgument(f"The output {name!r} cannot be bound to a read-only array.")
        self.output_places[_checked(name)], self._targets[name] = target.provider, target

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

    get_outputs_as_ortvaluevector = get_outputs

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


def _checked(name: str) -> str:
    if not isinstance(name, str):
        raise InvalidArgument(f"Inputs and outputs are bound by name, not by {name!r:.60}.")
    return name


def _value_at(address: Any, name: str, device_type: str, element_type: Any, shape: Any, *, writable: bool) -> OrtValue:
    try:
        address, dtype = operator.index(address), numpy_type(element_type)
        sizes = tuple(map(operator.index, () if shape is None else shape))
        known = _BY_ADDRESS.get(address)
        if known is not None and (list(sizes), dtype) == (known.shape(), known.dtype()):
            return known
        if known is not None and (known.provider or math.prod(sizes) * dtype.itemsize > known.tensor_size_in_bytes()):
            raise ValueError(f"that address is {known!r}")
        if element_type is None or min(sizes, default=0) < 0:
            raise ValueError("an address needs a type and a shape")
        if str(device_type).lower() == "cpu":
            return OrtValue(array_at(address, dtype, sizes, writable=writable))
    except (TypeError, ValueError, OverflowError) as error:
        what = f"{name!r} cannot be bound as {element_type} of shape {shape} at {address!r:.40}"
        raise InvalidArgument(f"{what}: {getattr(error, 'message', error)}") from error
    raise Unimplemented(f"On a device, {name!r} can only be bound to the data_ptr() of an OrtValue that still exists.")
