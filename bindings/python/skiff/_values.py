"""ONNX Runtime's OrtValue, which here is a NumPy array in the CPU's memory."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._errors import WrongCall
from ._onnxruntime import OrtMemoryInfo, check_device

# A NumPy type, or its number in ONNX's TensorProto.
ElementType = DTypeLike | int

_ONNX_NUMBERS = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
    "bfloat16": 16,
}
_ONNX_TYPES = {number: name for name, number in _ONNX_NUMBERS.items()}


def tensor_type(element_type: str) -> str:
    """As ONNX Runtime writes it, such as "tensor(float)"."""
    names = {"float32": "float", "float64": "double"}
    return f"tensor({names.get(element_type, element_type)})"


def _dtype(element_type: ElementType) -> np.dtype[Any]:
    if isinstance(element_type, int):
        name = _ONNX_TYPES.get(element_type)
    else:
        name = np.dtype(element_type).name
    if name not in _ONNX_NUMBERS:
        raise WrongCall(f"Skiff has no tensors of the type {element_type}")
    try:
        return np.dtype(name)
    except TypeError:
        raise WrongCall(f"NumPy knows {name} only once ml_dtypes is imported") from None


def array_at(address: int, element_type: ElementType, shape: Sequence[int]) -> NDArray[Any]:
    """The caller's memory, which they keep alive."""
    dtype = _dtype(element_type)
    if any(extent < 0 for extent in shape):
        raise WrongCall(f"the shape {list(shape)} has a negative extent")
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return np.empty(shape, dtype)
    if address <= 0:
        raise WrongCall(f"a buffer of {size} bytes cannot be at the address {address}")
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), dtype).reshape(
        shape
    )


class OrtDevice:
    """The CPU, which ONNX Runtime describes with zeros."""

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        check_device(ort_device_name)
        return OrtDevice()

    def device_id(self) -> int:
        return 0

    device_type = device_vendor_id = device_mem_type = device_id


class OrtValue:
    """A tensor. It shares the memory of a contiguous array that it is made from."""

    __slots__ = ("_array",)

    def __init__(self, array: NDArray[Any] | None) -> None:
        """None stands for an output that has not been produced."""
        if array is not None:
            if not isinstance(array, np.ndarray | np.generic):
                raise TypeError(f"an OrtValue holds a NumPy array, not a {type(array).__name__}")
            array = np.asarray(array, _dtype(array.dtype), order="C")
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: NDArray[Any],
        /,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        check_device(device_type)
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], /, onnx_element_type: int
    ) -> "OrtValue":
        """Reads the bits of `data` as elements of that type."""
        dtype = _dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise WrongCall(f"the bits of {data.dtype} are not those of {dtype}")
        return cls(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> "OrtValue":
        check_device(device_type if memory_info is None else memory_info.name)
        return cls(np.zeros(shape, _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        return cls(np.from_dlpack(data))

    def numpy(self) -> NDArray[Any]:
        """The elements themselves, not a copy."""
        if self._array is None:
            raise WrongCall("the OrtValue is empty: no run has produced it")
        return self._array

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        """Copies as many elements of the same type, in any shape."""
        target, source = self.numpy(), np.asarray(data)
        if (source.dtype.name, source.size) != (target.dtype.name, target.size):
            raise WrongCall(
                f"an OrtValue of {target.dtype} {list(target.shape)} cannot be updated "
                f"with {source.dtype} {list(source.shape)}"
            )
        target[...] = source.reshape(target.shape)

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return tensor_type(self.numpy().dtype.name)

    def element_type(self) -> int:
        return _ONNX_NUMBERS[self.numpy().dtype.name]

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._array is not None

    is_tensor = has_value

    def is_sparse_tensor(self) -> bool:
        return False

    is_tensor_sequence = is_sparse_tensor

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        array = np.asarray(self.numpy(), dtype)
        return array.copy() if copy else array

    def __dlpack__(self, **request: Any) -> Any:
        return self.numpy().__dlpack__(**request)

    def __dlpack_device__(self) -> Any:
        return self.numpy().__dlpack_device__()


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)
