"""Models and sessions, in the manner of onnxruntime.InferenceSession."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _skiff
from ._errors import InvalidArgument
from ._fork import fork_safe_lock
from ._onnxruntime import (
    CPU,
    ModelMetadata,
    Providers,
    SessionOptions,
    check_providers,
    own_options,
)
from ._options import FilePath, Option, path_bytes, settings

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
            self._native = _skiff.load_file(path_bytes(source), settings(options))

    @property
    def entries(self) -> list[str]:
        return self._native.entries()

    @property
    def metadata(self) -> dict[str, str]:
        return self._native.metadata()


class InferenceSession:
    """Runs a model. Threads that share a session take turns; those with one each run at once.

    Options are keywords: threads=2, memory_budget="2MiB", max_shape={"x": (1, 512)}.
    With `share_state`, a session of the same Model, the two use one set of the model's variables
    and take turns.
    """

    def __init__(
        self,
        path_or_bytes: Model | Source,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        share_state: "InferenceSession | None" = None,
        **options: Option,
    ) -> None:
        check_providers(providers)
        options = own_options(sess_options) | options
        source = path_or_bytes
        self.model = source if isinstance(source, Model) else Model(source, **options)
        self._native = _skiff.Session(self.model._native, settings(options))
        inputs, outputs = self._native.interface()
        self._inputs = [TensorInfo(*facts) for facts in inputs]
        self._outputs = [TensorInfo(*facts) for facts in outputs]
        self._input_indices = {info.name: index for index, info in enumerate(self._inputs)}
        self._output_indices = {info.name: index for index, info in enumerate(self._outputs)}
        self._is_state = [self._native.is_state(index) for index in range(len(inputs))]
        self._lock: threading.Lock = fork_safe_lock() if share_state is None else share_state._lock
        if share_state is not None:
            with self._lock:
                self._native.share_state(share_state._native)

    def get_inputs(self) -> list[TensorInfo]:
        return list(self._inputs)

    def get_outputs(self) -> list[TensorInfo]:
        return list(self._outputs)

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(self._native.entry(), self.model.metadata)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        run_options: None = None,
    ) -> list[NDArray[Any]]:
        """Returns the named outputs, or all for None, as new arrays; None for one not produced.

        Contiguous arrays are read where they lie. An array must have the input's type; lists and
        Python numbers are converted. An input that is state is fed only to replace the state.
        A TFLite signature's names serve as well as the tensors' own.
        """
        if isinstance(output_names, str):
            raise InvalidArgument(f"output_names is a list, such as [{output_names!r}], or None")
        if run_options is not None:
            raise InvalidArgument("there are no run options; see cancel() and deadline_ms")
        arrays = self._input_arrays(input_feed)
        names = () if output_names is None else output_names
        wanted = [_find(name, self._output_indices, self._native.find_output) for name in names]
        wanted = wanted or list(range(len(self._outputs)))
        with self._lock:
            results = self._native.run(arrays, wanted)
        for position, index in enumerate(wanted):
            if self._outputs[index].element_type == "bfloat16" and results[position] is not None:
                results[position] = results[position].view("bfloat16")
        return results

    def _input_arrays(self, feed: Mapping[str, ArrayLike]) -> list[NDArray[Any] | None]:
        if not isinstance(feed, Mapping):
            raise InvalidArgument(
                f"an input feed is a dict with the keys {list(self._input_indices)}, "
                f"not a {type(feed).__name__}"
            )
        arrays: list[NDArray[Any] | None] = [None] * len(self._inputs)
        for name, value in feed.items():
            index = _find(name, self._input_indices, self._native.find_input)
            if arrays[index] is not None:
                raise InvalidArgument(f"input {self._inputs[index].name!r} is fed under two names")
            arrays[index] = _input_array(self._inputs[index], value)
        for info, array, is_state in zip(self._inputs, arrays, self._is_state, strict=True):
            if array is None and not is_state:
                raise InvalidArgument(f"input {info.name!r} is missing")
        return arrays

    def reset_state(self) -> None:
        with self._lock:
            self._native.reset_state()

    def save_state(self) -> bytes:
        with self._lock:
            return self._native.save_state()

    def restore_state(self, saved: bytes | bytearray | memoryview) -> None:
        """Takes what any session of the same model, entry and ties has saved."""
        with self._lock:
            self._native.restore_state(memoryview(saved).tobytes())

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

    @property
    def report(self) -> str:
        """What the model's verbose checks found in the latest run, a line for each."""
        with self._lock:
            return self._native.report()


def _find(name: str, indices: Mapping[str, int], find_alias: Callable[[str], int]) -> int:
    if not isinstance(name, str):
        raise InvalidArgument(f"inputs and outputs go by name, such as {list(indices)}: {name!r}")
    return indices[name] if name in indices else find_alias(name)


def _input_array(info: TensorInfo, value: ArrayLike) -> NDArray[Any]:
    dtype = info.dtype
    try:
        array = np.asarray(value)
        if not hasattr(value, "dtype"):
            # The width of Python's numbers means nothing, but a fraction is no integer.
            kinds = "biuf" if "float" in info.element_type else "biu"
            if array.size == 0 or array.dtype.kind in kinds:
                array = np.array(value, dtype)
    except (ValueError, OverflowError) as error:
        raise InvalidArgument(f"input {info.name!r} is no array of {dtype}: {error}") from None
    if array.dtype != dtype and array.dtype.name != info.element_type:
        raise InvalidArgument(
            f"input {info.name!r} is {array.dtype}, but the model takes {dtype}; "
            f"convert it with .astype(numpy.{dtype})"
        )
    array = np.asarray(array, dtype, order="C")
    return array.view(np.uint16) if info.element_type == "bfloat16" else array
