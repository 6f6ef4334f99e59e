"""What lies under skiff.lite: the subgraphs of a TFLite file, with an array for each input and
output. Errors have the types that LiteRT gives them."""

import operator
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _skiff
from ._errors import Error, Unsupported
from ._fork import fork_safe_lock
from ._operators import Registered
from ._options import settings
from ._session import _as_native

Details = dict[str, Any]
Shape = tuple[int, ...]
OPEN = -1

# TFLite's types that NumPy has under another name, or not at all.
_OTHER_TYPES: dict[str, type] = {
    "string": np.bytes_,
    "resource": np.object_,
    "variant": np.object_,
    "int4": np.int8,
    "int2": np.int8,
    "uint4": np.uint8,
}


class Refused(Unsupported, ValueError):
    """LiteRT can do this, and Skiff cannot."""


class Stored(NamedTuple):
    """A tensor as the file describes it."""

    name: str
    type_name: str
    shape: list[int]
    shape_signature: list[int]
    scales: bytes
    zero_points: bytes
    quantized_dimension: int
    block_size: int

    @property
    def dtype(self) -> np.dtype[Any]:
        name = self.type_name.lower()
        try:
            return np.dtype(_OTHER_TYPES.get(name, name))
        except TypeError:
            raise Refused(
                f"tensor {self.name!r} is {name or 'of an unknown type'}, which NumPy lacks; "
                "for bfloat16, import ml_dtypes first"
            ) from None


@contextmanager
def raising(kind: type[Exception]) -> Iterator[None]:
    """Gives Skiff's errors another type."""
    try:
        yield
    except Error as error:
        raise kind(str(error)) from error


class _Loan:
    """The base of an array from tensor(), so it lives as long as any view of that array does."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.array = array
        self.__array_interface__ = array.__array_interface__


class Program:
    """A file, and the sessions of those of its subgraphs that have been allocated."""

    def __init__(self, file: _skiff.TfliteFile, threads: int, operators: Registered) -> None:
        self.file = file
        self._operators = operators
        self.lock = fork_safe_lock()
        self.loans: weakref.WeakSet[_Loan] = weakref.WeakSet()
        self.has_resources = file.has_resource_variables()
        self._settings = settings({"threads": threads})
        self._subgraphs: dict[int, Subgraph] = {}
        self._model: _skiff.Model | None = None
        self._resized: list[tuple[str, list[Shape]]] = []
        self._sessions: dict[int, _skiff.Session] = {}
        self._saved_states: dict[int, bytes] = {}

    def subgraph(self, index: int) -> "Subgraph":
        index, count = operator.index(index), self.file.subgraph_count()
        if not 0 <= index < count:
            raise ValueError(f"Invalid subgraph index {index}: the model has {count} subgraphs")
        if index not in self._subgraphs:
            self._subgraphs[index] = Subgraph(self, index)
        return self._subgraphs[index]

    def check_no_loans(self) -> None:
        if self.loans:
            raise RuntimeError(
                "There is at least 1 reference to internal data in the interpreter: an array from "
                "tensor() is still alive. Keep the function that tensor() returns, not its result"
            )

    def import_for_shapes(self) -> None:
        """Imports the model, and again when an extent that it fixed has been resized."""
        resized = [
            (graph.entry, list(graph.accepted))
            for graph in self._subgraphs.values()
            if graph.accepted != graph.declared
        ]
        if self._model is not None and resized == self._resized:
            return
        self._model = self.file.load(self._settings, resized, self._operators.native)
        self._resized = resized
        for index, session in self._sessions.items():
            self._saved_states[self._state_owner(index)] = session.save_state()
        self._sessions.clear()

    def session(self, graph: "Subgraph") -> _skiff.Session:
        if graph.index not in self._sessions:
            assert self._model is not None
            session = _skiff.Session(self._model, [*self._settings, ("entry", graph.entry)], [])
            if self.has_resources and self._sessions:
                session.share_state(next(iter(self._sessions.values())))
            elif saved := self._saved_states.pop(self._state_owner(graph.index), None):
                session.restore_state(saved)
            self._sessions[graph.index] = session
        return self._sessions[graph.index]

    def _state_owner(self, index: int) -> int:
        return 0 if self.has_resources else index


class Subgraph:
    """One that is neither the first nor a signature's can be described, but not run."""

    def __init__(self, program: Program, index: int) -> None:
        # Without a cycle, dropping an interpreter frees its memory and threads at once.
        self._program: Program = weakref.proxy(program)
        self.index = index
        self.entry = ""  # the first, unless a signature says otherwise
        self.inputs, self.outputs, self.tensor_count, self._has_variables = program.file.subgraph(
            index
        )
        inputs = [self._stored(each) for each in self.inputs]
        self.declared = [tuple(each.shape_signature or each.shape) for each in inputs]
        self.accepted = list(self.declared)  # also open where an input has been resized
        self._shapes = {i: tuple(self._stored(i).shape) for i in self.inputs + self.outputs}
        self._arrays: dict[int, NDArray[Any]] = {}
        # By position. An output may be listed twice, or be an input.
        self._computed = {
            tensor: position
            for position, tensor in enumerate(self.outputs)
            if tensor not in self.inputs
        }
        self._is_allocated = False
        self._has_run = False

    def _stored(self, index: int) -> Stored:
        self._check_index(index)
        with raising(ValueError):
            return Stored(*self._program.file.tensor(self.index, index))

    def _check_index(self, index: int) -> None:
        if not 0 <= operator.index(index) < self.tensor_count:
            raise ValueError(f"Invalid tensor index {index}: there are {self.tensor_count} tensors")

    def details(self, index: int) -> Details:
        stored = self._stored(index)
        shape = self._shapes.get(index, stored.shape)
        scales = np.frombuffer(stored.scales, "<f4").astype(np.float32)
        # One zero point serves all scales, and none means 0.
        zero_points = np.resize(np.frombuffer(stored.zero_points, "<i8"), len(scales))
        is_per_tensor = len(scales) == 1
        return {
            "name": stored.name,
            "index": index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(stored.shape_signature or shape, np.int32),
            "dtype": stored.dtype.type,
            "quantization": (float(scales[0]), int(zero_points[0])) if is_per_tensor else (0.0, 0),
            "quantization_parameters": {
                "scales": scales,
                "zero_points": zero_points.astype(np.int32),
                "quantized_dimension": stored.quantized_dimension if len(scales) else 0,
                "block_size": stored.block_size,
            },
            "sparsity_parameters": {},
        }

    def resize(self, index: int, extents: ArrayLike, strict: bool) -> None:
        given = np.array(extents, np.int32)
        if given.ndim != 1:
            raise ValueError(f"Shape should be 1D instead of {given.ndim}")
        if operator.index(index) not in self.inputs:
            raise RuntimeError(f"tensor {index} is no input; the inputs are {self.inputs}")
        shape, position = tuple(given.tolist()), self.inputs.index(index)
        if min(shape, default=0) < 0:
            raise RuntimeError(f"input {index} cannot have the shape {list(shape)}")
        if strict and not _fits(shape, self.declared[position]):
            raise RuntimeError(
                f"input {index} cannot be resized to {list(shape)}: with strict=True, only the "
                f"extents of -1 in its signature {list(self.declared[position])} may change"
            )
        if shape != self._shapes[index]:
            self._shapes[index] = shape
            self._arrays.pop(index, None)
            self._is_allocated = False

    def allocate(self) -> None:
        if self._is_allocated:
            return
        before = self.accepted
        try:
            with raising(RuntimeError):
                shapes = [self._shapes[index] for index in self.inputs]
                self.accepted = list(map(_widened, shapes, before))
                self._program.import_for_shapes()
                self.reset_variables()
                for index in self.inputs:
                    self._give_array(index, self._shapes[index])
                planned = self._program.session(self).prepare(self._natives(self.inputs))
        except BaseException:
            self.accepted = before
            raise
        for index, position in self._computed.items():
            shape = planned[position]
            # One that only a run can tell stays as it was.
            self._give_array(index, self._shapes[index] if shape is None else tuple(shape))
        self._is_allocated = True

    def _give_array(self, index: int, shape: Shape) -> None:
        if index not in self._arrays or self._arrays[index].shape != shape:
            self._arrays[index] = np.zeros([max(n, 0) for n in shape], self._stored(index).dtype)
            self._shapes[index] = shape

    def _natives(self, indices: Sequence[int]) -> list[NDArray[Any]]:
        arrays = (self._arrays[index] for index in indices)
        # Of the types that a session takes, only bfloat16 is foreign to NumPy.
        return [_as_native(a, a.dtype.name) if a.dtype.kind == "V" else a for a in arrays]

    def invoke(self) -> None:
        if not self._is_allocated:
            raise RuntimeError("Invoke called on model that is not ready: call allocate_tensors()")
        with raising(RuntimeError):
            results = self._program.session(self).run(
                self._natives(self.inputs),
                list(self._computed.values()),
                self._natives(self.outputs),
            )
        self._has_run = True
        for index, result in zip(self._computed, results, strict=True):
            dtype = self._arrays[index].dtype
            self._arrays[index] = result if result.dtype == dtype else result.view(dtype)
            self._shapes[index] = result.shape

    def reset_variables(self) -> None:
        """Those that are tensors, as an LSTM's state is. LiteRT leaves resource variables alone."""
        if not (self._has_variables and self._has_run):
            return
        if self._program.has_resources:
            raise Unsupported(
                "Skiff cannot reset a model's variable tensors and keep its resource variables; "
                "create a new Interpreter"
            )
        self._program.session(self).reset_state()
        self._has_run = False

    def _array(self, index: int) -> NDArray[Any]:
        if operator.index(index) in self._arrays:
            return self._arrays[index]
        if index in self._shapes:
            raise ValueError(f"Tensor {index} is unallocated. Call allocate_tensors() first")
        name = self._stored(index).name
        raise Refused(
            f"tensor {index} ({name!r}) is neither an input nor an output. Skiff fuses operators "
            "and reuses memory, so it keeps no others; make it an output of the model"
        )

    def get(self, index: int) -> NDArray[Any]:
        if operator.index(index) not in self._arrays:
            stored = self._stored(index)
            with raising(ValueError):
                data = self._program.file.constant(self.index, index)
            if data and stored.type_name.lower() not in _OTHER_TYPES:
                return np.frombuffer(data, stored.dtype).reshape(stored.shape).copy()
        return self._array(index).copy()

    def lend(self, index: int) -> NDArray[Any]:
        array = self._array(index)
        loan = _Loan(array)
        self._program.loans.add(loan)
        return np.asarray(loan).view(array.dtype)

    def set(self, index: int, value: ArrayLike) -> None:
        array, given = self._array(index), np.asarray(value)
        if given.dtype != array.dtype and given.dtype.name != array.dtype.name:
            raise ValueError(
                f"Cannot set tensor: Got value of type {given.dtype.name.upper()} but expected "
                f"type {array.dtype.name.upper()} for input {index}, name: "
                f"{self._stored(index).name}"
            )
        if given.shape != array.shape:
            raise ValueError(
                f"Cannot set tensor: Dimension mismatch. Got {list(given.shape)} but expected "
                f"{list(array.shape)} for input {index}"
            )
        array[...] = given


def _fits(shape: Shape, accepted: Shape) -> bool:
    return _widened(shape, accepted) == accepted


def _widened(shape: Shape, accepted: Shape) -> Shape:
    """Opens the extents in which the shape differs, so that their next change needs no import."""
    if len(shape) != len(accepted):
        return (OPEN,) * len(shape)
    return tuple(a if a == n else OPEN for n, a in zip(shape, accepted, strict=True))
