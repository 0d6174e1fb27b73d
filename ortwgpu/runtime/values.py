"""Tensors that may live on a device between runs."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from ortwgpu.providers import HOST, ExecutionProvider
from ortwgpu.providers.selection import provider_with_memory
from ortwgpu.runtime.host_memory import array_at
from ortwgpu.support.errors import InvalidArgument, Unimplemented, did_you_mean

_BY_ADDRESS: weakref.WeakValueDictionary[int, OrtValue] = weakref.WeakValueDictionary()
"""The values whose `data_ptr` was asked for."""


class DeviceFeed(NamedTuple):
    """A feed that is in a provider's memory already."""

    content: Any
    provider: ExecutionProvider
    shape: tuple[int, ...]
    dtype: np.dtype


class OrtValue:
    """A tensor on the host or in a provider's memory."""

    was_read = False
    """Whether the caller has read its present contents from the device, and so will likely want the next ones."""
    _read_ahead: np.ndarray | None = None

    def __init__(self, content: Any, provider: ExecutionProvider | None = None, like: Any = None) -> None:
        """`like` gives the shape and type where `content`, a provider's own value, does not."""
        self.content, self.provider = content, provider
        self._feeds: dict[bool, DeviceFeed] = {}
        """Kept while the content stays, as that of a decoder's dozens of caches does from token to token."""
        self._like = content if like is None else np.broadcast_to(np.zeros((), like.dtype), like.shape)

    @classmethod
    def ortvalue_from_numpy(
        cls, array: np.ndarray, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """A value on this array's memory or, on a device, a copy of it."""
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
        """A new tensor of this shape and type."""
        return cls.ortvalue_from_numpy(zeros(shape, element_type), device_type)

    @classmethod
    def from_dlpack(cls, tensor: Any) -> OrtValue:
        """A value on the memory of another library's tensor on the host."""
        try:
            return cls(np.from_dlpack(tensor))
        except (AttributeError, BufferError, RuntimeError, TypeError) as error:
            raise InvalidArgument(f"Cannot take this {type(tensor).__name__} through DLPack: {error}") from error

    @classmethod
    def on(cls, provider: ExecutionProvider | None, array: np.ndarray) -> OrtValue:
        """This array as a value in a provider's memory, or on the host for None."""
        return cls(_uploaded(provider, array), provider, like=array) if provider else cls(array)

    def as_feed(self, *, overwritable: bool = False) -> Any:
        """What it holds now. Later changes of the value do not reach a feed on a device."""
        provider = self.provider
        if provider is None:
            return self.content
        feeds = self._feeds
        if overwritable not in feeds:
            like, content = self._like, provider.overwritable(self.content) if overwritable else self.content
            feeds[overwritable] = DeviceFeed(content, provider, tuple(like.shape), like.dtype)
        return feeds[overwritable]

    def numpy(self) -> Any:
        """Its contents on the host. A value on a device is downloaded."""
        if self.provider is None:
            return self.content
        array, self._read_ahead, self.was_read = self._read_ahead, None, True
        if array is not None:
            return array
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
            self.content, self._read_ahead, self._feeds = _uploaded(self.provider, data), None, {}
        elif self.content.flags.writeable:
            self.content[...] = data
        else:
            raise InvalidArgument("This value's array is read-only. Make the value from a copy of the array.")

    def take(self, result: Any, read_ahead: np.ndarray | None = None) -> bool:
        """Become a run's result, which is in this value's memory, if it has this value's shape and type."""
        if result is self.content and self.provider:  # the run wrote into it
            self._read_ahead, self.was_read = read_ahead, False
            return True
        like = self._like if self.provider else self._tensor()
        fits = getattr(result, "shape", None) == like.shape and result.dtype == like.dtype
        if fits and self.provider is None:
            self.update_inplace(result)
        elif fits:
            self.content, self._read_ahead, self.was_read, self._feeds = result, read_ahead, False, {}
        return fits

    def _tensor(self) -> Any:
        if not hasattr(self._like, "shape"):
            raise InvalidArgument(f"This value holds a {type(self.content).__name__}, not a tensor.")
        return self._like

    def shape(self) -> list[int]:
        """Its sizes, as a list."""
        return list(self._tensor().shape)

    def dtype(self) -> np.dtype:
        """The numpy type of its elements."""
        return self._tensor().dtype

    def element_type(self) -> int:
        """ONNX's number for the type of its elements."""
        dtype = self.dtype()
        try:
            return onnx.helper.np_dtype_to_tensor_dtype(dtype)
        except (KeyError, ValueError) as error:
            raise InvalidArgument(f"ONNX has no type for {dtype}.") from error

    def data_type(self) -> str:
        """Its type as ONNX spells it, such as tensor(float)."""
        return f"tensor({onnx.TensorProto.DataType.Name(self.element_type()).lower()})"

    def device_name(self) -> str:
        """Where it is: cpu, or a device such as webgpu."""
        return device_name(self.provider)

    def is_tensor(self) -> bool:
        """Whether it is no sequence, map or empty optional."""
        return hasattr(self._like, "shape")

    def is_tensor_sequence(self) -> bool:
        """Whether it is a list of tensors."""
        return isinstance(self.content, list)

    def is_sparse_tensor(self) -> bool:
        """Always False."""
        return False

    def has_value(self) -> bool:
        """False for an empty optional."""
        return self.content is not None

    def tensor_size_in_bytes(self) -> int:
        """The bytes that its elements take on the host."""
        return math.prod(self.shape()) * self.dtype().itemsize

    def __repr__(self) -> str:
        what = f"{self.data_type()}, {self.shape()}" if self.is_tensor() else type(self.content).__name__
        return f"OrtValue({what}, on {self.device_name()})"


def _uploaded(provider: ExecutionProvider, array: np.ndarray) -> Any:
    try:
        with provider.running(None):
            return provider.keep(provider.upload(array))
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"Cannot put this array on {device_name(provider)}: {error}") from error


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: Any = None) -> None:
    """Copy each source's contents into the value at the same place among the destinations."""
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
        return provider_with_memory(device_type.lower())
    by_device = {device_name(provider): provider for provider in reversed(providers)}
    if device_type.lower() not in by_device:
        raise InvalidArgument(f"This session has no device {device_type!r}. {did_you_mean(device_type, by_device)}")
    return by_device[device_type.lower()]


def value_at(address: Any, name: str, device_type: str, element_type: Any, shape: Any, *, writable: bool) -> OrtValue:
    """The value whose `data_ptr` this is, or one that stands for the host's memory there."""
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
