"""Models and sessions, in the manner of onnxruntime.InferenceSession."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _skiff
from ._errors import Error, InvalidArgument
from ._fork import fork_safe_lock
from ._io_binding import IOBinding
from ._onnxruntime import CPU, ModelMetadata, Providers, check_providers, session_defaults
from ._operators import Operator, Registered
from ._options import FilePath, Option, path_bytes, settings
from ._profile import Profile
from ._run_options import RunOptions
from ._session_options import EXTERNAL_DATA_FOLDER, SessionOptions, as_session_options
from ._tensor_info import TensorInfo
from ._values import ElementType, OrtValue

Source = FilePath | bytes | bytearray | memoryview
Feed = Mapping[str, ArrayLike | OrtValue]
_UNWATCHED = nullcontext()


class Step(NamedTuple):
    """One call of a kernel in a plan. `seconds` is from the latest run, with time_steps=True."""

    name: str
    op: str
    kernel: str
    multiply_adds: float
    seconds: float


class Model:
    """A .ms, .onnx or .tflite model, from a file or from bytes. Its sessions share its weights."""

    def __init__(
        self, source: Source, *, operators: Iterable[Operator] = (), **options: Option
    ) -> None:
        self._load(source, "", Registered(operators), options)

    def _load(
        self, source: Source, folder: str, operators: Registered, options: Mapping[str, Option]
    ) -> None:
        """`folder` has the external data of an ONNX model that comes as bytes."""
        self._operators = operators
        if isinstance(source, bytes | bytearray | memoryview):
            data = np.frombuffer(source, np.uint8)
            self._native = _skiff.load_bytes(
                data, path_bytes(os.path.join(folder, "")), settings(options), operators.native
            )
        else:
            self._native = _skiff.load_file(path_bytes(source), settings(options), operators.native)

    @property
    def entries(self) -> list[str]:
        """The graphs among which the option `entry` chooses, such as a TFLite file's signatures."""
        return self._native.entries()

    @property
    def metadata(self) -> dict[str, str]:
        """The keys and values that the file stores about the model."""
        return self._native.metadata()


class InferenceSession:
    """Runs a model. Threads that share a session take turns; those with one each run at once.

    `path_or_bytes` is a Model, or the path or the bytes of a .ms, .onnx or .tflite file. The
    attribute `model` is the session's Model, from which more sessions can be made.

    The options of docs/options.md are keywords: threads=2, memory_budget="2MiB". `state`,
    `max_shape` and `max_extent` take dicts, as in max_shape={"x": (1, 512)}, and `keep_float32`
    takes a list. entry="KEY" chooses a signature of a TFLite file. With state={"out": "in"}, that
    output feeds that input in the next run.

    `operators` are the program's own; see Operator. With `share_state`, a session of the same
    Model, the two use one set of the model's variables and take turns.

    A session also works in a forked child, with threads of its own. os.fork(), and so
    multiprocessing, waits until the calls on other threads have ended.

    The other arguments, and the methods for providers, OrtValues, I/O binding and profiling, are
    ONNX Runtime's. Import skiff.onnxruntime, whose help says how they differ.
    """

    def __init__(
        self,
        path_or_bytes: Model | Source,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        operators: Iterable[Operator] = (),
        share_state: "InferenceSession | None" = None,
        disabled_optimizers: Iterable[str] | None = None,
        enable_fallback: int = 1,
        read_config_from_model: int = 0,
        **options: Option,
    ) -> None:
        check_providers(providers)
        given = as_session_options(sess_options)
        options = session_defaults | given._own_options() | options
        given._check_not_cancelled()
        source = path_or_bytes
        self._operators = Registered(operators)
        if isinstance(source, Model):
            self.model = source
        else:
            self.model = Model.__new__(Model)
            folder = given._entries.get(EXTERNAL_DATA_FOLDER, "")
            self.model._load(source, folder, self._operators, options)
        given._check_not_cancelled()
        self._native = _skiff.Session(self.model._native, settings(options), self._operators.native)
        self._sess_options = sess_options or given
        # Packages read these private attributes of ONNX Runtime's session.
        self._providers = [CPU]
        self._provider_options: dict[str, dict[str, str]] = {CPU: {}}
        self._model_path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        self._profile = Profile(given.profile_file_prefix) if given.enable_profiling else None
        self._profile_start_ns = self._profile.start_ns if self._profile else 0
        inputs, outputs = self._native.interface()
        self._inputs = [_with_extents(TensorInfo(*facts), given._extents) for facts in inputs]
        self._outputs = [_with_extents(TensorInfo(*facts), given._extents) for facts in outputs]
        self._has_overrides = bool(given._extents)
        self._input_indices = {info.name: index for index, info in enumerate(self._inputs)}
        self._output_indices = {info.name: index for index, info in enumerate(self._outputs)}
        self._is_state = [self._native.is_state(index) for index in range(len(inputs))]
        self._lock: threading.RLock = fork_safe_lock() if share_state is None else share_state._lock
        if share_state is not None:
            with self._lock:
                self._native.share_state(share_state._native)

    def get_inputs(self) -> list[TensorInfo]:
        """The name, shape, type and quantization of each input; see TensorInfo."""
        return list(self._inputs)

    def get_outputs(self) -> list[TensorInfo]:
        """The name, shape, type and quantization of each output; see TensorInfo."""
        return list(self._outputs)

    def get_modelmeta(self) -> ModelMetadata:
        """For .ms and .tflite files, only `graph_name` and `custom_metadata_map` are filled."""
        return ModelMetadata(
            self._native.entry(), self.model.metadata, *self.model._native.header()
        )

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]:
        """Returns the named outputs, or all for None, as new arrays. Releases the GIL.

        Contiguous arrays are read without a copy. An array must have the input's type; lists and
        Python numbers are converted. For bfloat16, import ml_dtypes first. Shapes may change from
        run to run. A TFLite signature's names serve as well as the tensors' own.

        An input that is state is fed only to replace the state. Name the outputs that you need,
        since returning a key-value cache copies it. An output whose branch was not taken is None.
        """
        return self._run(output_names, input_feed, run_options, {})

    def _run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        run_options: RunOptions | None,
        buffers: Mapping[str, NDArray[Any]],
    ) -> list[Any]:
        """An output goes into its buffer where that is known beforehand to suit it."""
        if isinstance(output_names, str):
            raise InvalidArgument(f"output_names is a list, such as [{output_names!r}], or None")
        if not (run_options is None or isinstance(run_options, RunOptions)):
            raise InvalidArgument("run_options is Skiff's RunOptions, or None")
        arrays = self._input_arrays(input_feed)
        names = () if output_names is None else output_names
        wanted = [self._output_index(name) for name in names] or list(range(len(self._outputs)))
        destinations: list[NDArray[Any] | None] = [None] * len(self._outputs)
        for name, buffer in buffers.items():
            destinations[self._output_index(name)] = _as_native(buffer, buffer.dtype.name)
        with self._lock, run_options._watching(self._native.cancel) if run_options else _UNWATCHED:
            start_ns = time.time_ns() if self._profile else 0
            results = self._native.run(arrays, wanted, destinations)
            if self._profile:
                self._profile.add_run(start_ns, self._native.steps())
        for position, index in enumerate(wanted):
            if self._outputs[index].element_type == "bfloat16" and results[position] is not None:
                results[position] = results[position].view("bfloat16")
        return results

    def _input_index(self, name: str) -> int:
        return _find(name, self._input_indices, self._native.find_input)

    def _output_index(self, name: str) -> int:
        return _find(name, self._output_indices, self._native.find_output)

    def _input_arrays(self, feed: Feed) -> list[NDArray[Any] | None]:
        if not isinstance(feed, Mapping):
            raise InvalidArgument(
                f"an input feed is a dict with the keys {list(self._input_indices)}, "
                f"not a {type(feed).__name__}"
            )
        arrays: list[NDArray[Any] | None] = [None] * len(self._inputs)
        for name, value in feed.items():
            index = self._input_index(name)
            if arrays[index] is not None:
                raise InvalidArgument(f"input {self._inputs[index].name!r} is fed under two names")
            arrays[index] = _input_array(self._inputs[index], value)
        for info, array, is_state in zip(self._inputs, arrays, self._is_state, strict=True):
            if array is None and not is_state:
                raise InvalidArgument(f"input {info.name!r} is missing")
            if array is not None and self._has_overrides:
                _check_extents(info, array)
        return arrays

    def reset_state(self) -> None:
        """Returns the state and the model's variables to their initial values."""
        with self._lock:
            self._native.reset_state()

    def truncate_caches(self, length: int) -> None:
        """Shortens each state that grows from run to run, such as a key-value cache."""
        if not 0 <= length < 2**63:
            raise InvalidArgument(f"a cache cannot have a length of {length}")
        with self._lock:
            self._native.truncate_caches(length)

    def save_state(self) -> bytes:
        """The present state, for restore_state."""
        with self._lock:
            return self._native.save_state()

    def restore_state(self, saved: bytes | bytearray | memoryview) -> None:
        """Takes what any session of the same model, `entry` and `state` option has saved."""
        with self._lock:
            self._native.restore_state(memoryview(saved).tobytes())

    def cancel(self) -> None:
        """Makes a run in progress on another thread raise Cancelled."""
        self._native.cancel()

    @property
    def arena_bytes(self) -> int:
        """The size of the memory that holds a run's tensors, for the current shapes.

        If the model leaves shapes open, this needs a run first, or the option `max_shape`. So do
        `weight_bytes` and `steps`.
        """
        with self._lock:
            return self._native.memory()[0]

    @property
    def weight_bytes(self) -> int:
        """The size of the weights as the kernels hold them. Sessions of a Model share them."""
        with self._lock:
            return self._native.memory()[1]

    @property
    def compiles(self) -> int:
        """How many plans it has compiled, the first included."""
        with self._lock:
            return self._native.plans()[0]

    @property
    def bind_ms(self) -> float:
        """The time that it has spent in fitting a plan that it had to new input shapes."""
        with self._lock:
            return self._native.plans()[1] * 1e3

    @property
    def steps(self) -> list[Step]:
        """The plan for the current shapes, in the order in which it runs."""
        with self._lock:
            return [Step(*facts) for facts in self._native.steps()]

    @property
    def report(self) -> str:
        """What the model's verbose checks found in the latest run, a line for each."""
        with self._lock:
            return self._native.report()

    # The rest is for programs that were written for ONNX Runtime.

    def io_binding(self) -> IOBinding:
        """Holds inputs and output buffers from run to run, for run_with_iobinding."""
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        iobinding._run(self, run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [
            OrtValue(array)
            for array in self._run(output_names, input_dict_ort_values, run_options, {})
        ]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        callback: Callable[[list[NDArray[Any]], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on a new thread, which calls callback(results, user_data, an error's text or "")."""
        # A wrong feed is raised here, and the caller may then change its dict.
        self._input_arrays(input_feed)
        feed = dict(input_feed)

        def work() -> None:
            try:
                results, message = self._run(output_names, feed, run_options, {}), ""
            except (Error, MemoryError) as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=work).start()

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type)

    def end_profiling(self) -> str:
        """Writes the trace that enable_profiling asked for, and returns its path, or else ""."""
        with self._lock:
            path = self._profile.write() if self._profile else ""
            self._profile = None
        return path

    def get_profiling_start_time_ns(self) -> int:
        return self._profile_start_ns

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_overridable_initializers(self) -> list[TensorInfo]:
        """There are none: every initializer is a constant, also one that is listed as an input."""
        return []

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        check_providers(providers)

    def disable_fallback(self) -> None:
        """Has no effect: there is one provider."""

    enable_fallback = disable_fallback


def _with_extents(info: TensorInfo, extents: Mapping[str, int]) -> TensorInfo:
    if info.shape is None:
        return info
    return replace(info, shape=[extents.get(n, n) if isinstance(n, str) else n for n in info.shape])


def _check_extents(info: TensorInfo, array: NDArray[Any]) -> None:
    pairs = zip(info.shape or (), array.shape, strict=False)
    if any(isinstance(declared, int) and declared != given for declared, given in pairs):
        raise InvalidArgument(
            f"input {info.name!r} is {list(array.shape)}, but the session takes {info.shape}"
        )


def _find(name: str, indices: Mapping[str, int], find_alias: Callable[[str], int]) -> int:
    if not isinstance(name, str):
        raise InvalidArgument(f"inputs and outputs go by name, such as {list(indices)}: {name!r}")
    return indices[name] if name in indices else find_alias(name)


def _input_array(info: TensorInfo, value: ArrayLike | OrtValue) -> NDArray[Any]:
    dtype = info.dtype
    if isinstance(value, OrtValue):
        value = value.numpy()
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
    return _as_native(np.asarray(array, dtype, order="C"), info.element_type)


def _as_native(array: NDArray[Any], element_type: str) -> NDArray[Any]:
    return array.view(np.uint16) if element_type == "bfloat16" else array
