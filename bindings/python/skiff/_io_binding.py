"""ONNX Runtime's IOBinding: inputs and outputs that stay the same from run to run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from ._errors import InvalidArgument, WrongCall
from ._onnxruntime import check_device
from ._run_options import RunOptions
from ._values import ElementType, OrtValue, array_at

if TYPE_CHECKING:
    from ._session import InferenceSession


class IOBinding:
    """Each run reads the bound inputs where they lie, and writes into the bound outputs."""

    __slots__ = ("_destinations", "_inputs", "_results", "_session")

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        # An empty value has each run make a new array.
        self._destinations: dict[str, OrtValue] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self.bind_ortvalue_input(name, OrtValue(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """The memory must live for as long as it is bound."""
        check_device(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        try:
            self._session._input_index(name)
        except InvalidArgument as error:
            raise WrongCall(error) from None
        self._inputs[name] = _checked(ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run gives a new array."""
        check_device(device_type)
        array = None
        if buffer_ptr is not None:
            if element_type is None or shape is None:
                raise WrongCall(f"the buffer for output {name!r} needs element_type and shape")
            array = array_at(buffer_ptr, element_type, shape)
        self.bind_ortvalue_output(name, OrtValue(array))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        if _checked(ortvalue).has_value() and not ortvalue.numpy().flags.writeable:
            raise WrongCall(f"the array for output {name!r} is read-only")
        self._destinations[name] = self._results[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return list(self._results.values())

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [value.numpy().copy() for value in self._results.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._destinations.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """The CPU has nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def _run(self, session: "InferenceSession", run_options: RunOptions | None) -> None:
        if session is not self._session:
            raise WrongCall("the IOBinding belongs to another session")
        if not self._destinations:
            raise WrongCall("the IOBinding has no output; call bind_output")
        buffers = {n: value.numpy() for n, value in self._destinations.items() if value.has_value()}
        results = session._run(list(self._destinations), self._inputs, run_options, buffers)
        for (name, destination), result in zip(self._destinations.items(), results, strict=True):
            if result is None or name not in buffers:
                self._results[name] = OrtValue(result)
                continue
            buffer = buffers[name]
            if (result.dtype, result.shape) != (buffer.dtype, buffer.shape):
                raise WrongCall(
                    f"output {name!r} is {result.dtype} {list(result.shape)}, "
                    f"but its buffer is {buffer.dtype} {list(buffer.shape)}"
                )
            # Where only the run could tell the shape, the result is in an array of its own.
            if result.ctypes.data != buffer.ctypes.data:
                buffer[...] = result
            self._results[name] = destination


def _checked(value: OrtValue) -> OrtValue:
    if not isinstance(value, OrtValue):
        kind = type(value)
        raise TypeError(f"expected Skiff's OrtValue, not a {kind.__module__}.{kind.__name__}")
    return value
