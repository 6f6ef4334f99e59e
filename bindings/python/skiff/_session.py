"""Models and sessions, in the manner of onnxruntime.InferenceSession."""

import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _skiff
from ._errors import InvalidArgument
from ._options import FilePath, Option, settings

Source = FilePath | bytes | bytearray | memoryview


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. An open extent is its name, or None."""

    name: str
    element_type: str
    shape: list[int | str | None] | None
    scales: list[float]
    """real = scale * (q - zero_point); empty unless the tensor is quantized."""
    zero_points: list[int]
    quantized_axis: int

    @property
    def dtype(self) -> np.dtype[Any]:
        """For bfloat16, import ml_dtypes first."""
        return np.dtype(self.element_type)

    @property
    def type(self) -> str:
        """As ONNX Runtime writes it, such as "tensor(float)"."""
        names = {"float32": "float", "float64": "double"}
        return f"tensor({names.get(self.element_type, self.element_type)})"


class Step(NamedTuple):
    name: str
    op: str
    kernel: str
    multiply_adds: float
    seconds: float
    """In the latest run, with time_steps=True."""


class Model:
    """A .ms, .onnx or .tflite model, from a file or from bytes. Its sessions share its weights."""

    def __init__(self, source: Source, **options: Option) -> None:
        if isinstance(source, bytes | bytearray | memoryview):
            self._native = _skiff.load_bytes(np.frombuffer(source, np.uint8), settings(options))
        else:
            self._native = _skiff.load_file(os.fspath(source), settings(options))

    @property
    def entries(self) -> list[str]:
        return self._native.entries()

    @property
    def metadata(self) -> dict[str, str]:
        return self._native.metadata()


class InferenceSession:
    """Runs a model. Threads that share a session take turns; those with one each run at once.

    Options are keywords: threads=2, memory_budget="2MiB", max_shape={"x": (1, 512)}.
    """

    def __init__(
        self, model: Model | Source, *, providers: Sequence[str] = (), **options: Option
    ) -> None:
        if providers and "CPUExecutionProvider" not in providers:
            raise InvalidArgument(f"Skiff runs on the CPU, not on {list(providers)}")
        self.model = model if isinstance(model, Model) else Model(model, **options)
        self._native = _skiff.Session(self.model._native, settings(options))
        inputs, outputs = self._native.interface()
        self._inputs = [TensorInfo(*facts) for facts in inputs]
        self._outputs = [TensorInfo(*facts) for facts in outputs]
        self._input_indices = {info.name: index for index, info in enumerate(self._inputs)}
        self._output_indices = {info.name: index for index, info in enumerate(self._outputs)}
        self._state = {
            name for name, at in self._input_indices.items() if self._native.is_state(at)
        }
        self._lock = threading.Lock()

    def get_inputs(self) -> list[TensorInfo]:
        return list(self._inputs)

    def get_outputs(self) -> list[TensorInfo]:
        return list(self._outputs)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, ArrayLike]
    ) -> list[NDArray[Any]]:
        """Returns the named outputs, or all for None, as new arrays; None for one not produced.

        Contiguous arrays are read where they lie. An array must have the input's type; lists and
        Python numbers are converted. An input that is state is fed only to replace the state.
        """
        if isinstance(output_names, str):
            raise InvalidArgument(f"output_names is a list, such as [{output_names!r}], or None")
        arrays = self._input_arrays(input_feed)
        wanted = [_find("output", self._output_indices, name) for name in output_names or ()]
        wanted = wanted or list(range(len(self._outputs)))
        with self._lock:
            results = self._native.run(arrays, wanted)
        for position, index in enumerate(wanted):
            if self._outputs[index].element_type == "bfloat16" and results[position] is not None:
                results[position] = results[position].view("bfloat16")
        return results

    def _input_arrays(self, feed: Mapping[str, ArrayLike]) -> list[NDArray[Any] | None]:
        for name in feed:
            _find("input", self._input_indices, name)
        return [
            None if info.name in self._state and info.name not in feed else _input_array(info, feed)
            for info in self._inputs
        ]

    def reset_state(self) -> None:
        with self._lock:
            self._native.reset_state()

    def save_state(self) -> bytes:
        with self._lock:
            return self._native.save_state()

    def restore_state(self, saved: bytes) -> None:
        """Takes what any session of the same model, entry and ties has saved."""
        with self._lock:
            self._native.restore_state(saved)

    def cancel(self) -> None:
        """Makes a run in progress on another thread raise Cancelled."""
        self._native.cancel()

    @property
    def arena_bytes(self) -> int:
        """Known from the start where the model fixes its shapes, and else after a run."""
        with self._lock:
            return self._native.memory()[0]

    @property
    def weight_bytes(self) -> int:
        with self._lock:
            return self._native.memory()[1]

    @property
    def steps(self) -> list[Step]:
        with self._lock:
            return [Step(*facts) for facts in self._native.steps()]


def _find(role: str, indices: Mapping[str, int], name: str) -> int:
    if name not in indices:
        raise InvalidArgument(f"the model has no {role} {name!r}; it has {list(indices)}")
    return indices[name]


def _input_array(info: TensorInfo, feed: Mapping[str, ArrayLike]) -> NDArray[Any]:
    if info.name not in feed:
        raise InvalidArgument(f"input {info.name!r} is missing")
    value, dtype = feed[info.name], info.dtype
    if not hasattr(value, "dtype"):
        value = np.asarray(value)
        # The width of Python's numbers means nothing, but a fraction is no integer.
        if value.size == 0 or value.dtype.kind in ("biuf" if dtype.kind == "f" else "biu"):
            value = np.array(feed[info.name], dtype)
    array = np.asarray(value)
    if array.dtype != dtype and array.dtype.name != info.element_type:
        raise InvalidArgument(
            f"input {info.name!r} is {array.dtype}, but the model takes {dtype}; "
            f"convert it with .astype(numpy.{dtype})"
        )
    array = np.asarray(array, dtype, order="C")
    return array.view(np.uint16) if info.element_type == "bfloat16" else array
