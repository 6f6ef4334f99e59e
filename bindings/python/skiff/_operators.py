"""Operators of the program's own. operators.cpp calls the adapter here."""

import itertools
import operator
import os
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _skiff
from ._errors import Cancelled, InvalidArgument, Unsupported
from ._tensor_info import TensorInfo

Array = NDArray[Any]

# Values of skiff_status.
_OK, _RUN_FAILED = 0, 7
_STATUSES = ((Unsupported, 3), (MemoryError, 5), (Cancelled, 8))


@dataclass(frozen=True)
class Operator:
    """Computes the nodes of this name and domain, whether Skiff has such an operator or not.

    `run(node, *inputs)` returns an array, or one for each output. An omitted input is None.
    `infer(node)` returns (dtype, shape) for each output, unless the file declares them in full.
    It is also tried on made-up shapes, so it must have no effects.
    `create(node)` returns what becomes `node.state`, which is dropped with its plan.
    `scratch_size(node)` returns the bytes of `node.scratch` for the present shapes.

    `domain` is empty for ONNX's own operators. See Node for what `node` offers. An output's shape
    may follow from the inputs' shapes, constants and attributes, but not from other data.

    Give a list of these as `operators` to InferenceSession, Model, Generator, lite.Interpreter or
    convert. Arrays are copied in and out, so you may keep them, but inputs are read-only. Such a
    run allocates, and its scratch lies outside the arena. An exception from a callback becomes a
    skiff.Error, but KeyboardInterrupt and SystemExit pass as they are.
    """

    name: str
    run: Callable[..., Array | Sequence[Array]]
    _: KW_ONLY
    domain: str = ""
    infer: Callable[["Node"], Sequence[tuple[DTypeLike, Sequence[int]]]] | None = None
    create: Callable[["Node"], Any] | None = None
    scratch_size: Callable[["Node"], int] | None = None


@dataclass
class _Kept:
    """What a step keeps from one call to the next."""

    attributes: dict[str, Any] | None = None
    constants: dict[int, Array] = field(default_factory=dict)
    state: Any = None
    scratch: NDArray[np.uint8] = field(default_factory=lambda: np.empty(0, np.uint8))
    scratch_bytes: int = 0


class Node:
    """One node, during one callback. Its arrays are read-only copies, and may be kept."""

    def __init__(self, native: _skiff.Node, kept: _Kept, is_created: bool) -> None:
        self._native = native
        self._kept = kept
        self._is_created = is_created

    @property
    def name(self) -> str:
        return _text(self._native.name())

    @property
    def version(self) -> int:
        """The opset of its domain in an ONNX file; otherwise 0."""
        return self._native.version()

    @cached_property
    def inputs(self) -> list[TensorInfo | None]:
        """An omitted input is None."""
        return [facts and _info(facts) for facts in self._native.inputs()]

    @cached_property
    def outputs(self) -> list[TensorInfo]:
        """In `infer`, as the file declares them."""
        return [_info(facts) for facts in self._native.outputs()]

    @property
    def attributes(self) -> dict[str, Any]:
        """Each is an int, a float, a str or an array, or a list of those."""
        if self._kept.attributes is None:
            self._kept.attributes = {
                _text(name): [_value(each) for each in values] if is_list else _value(values[0])
                for name, is_list, values in self._native.attributes()
            }
        return self._kept.attributes

    def constant(self, index: int) -> Array | None:
        """The input's elements, if it is a constant."""
        return self._kept.constants.get(index) if self._is_created else self._read(index)

    @property
    def state(self) -> Any:
        """What the operator's `create` has returned."""
        return self._kept.state

    @property
    def scratch(self) -> NDArray[np.uint8]:
        """Writable working memory, of the size that the operator's `scratch_size` asked for."""
        return self._kept.scratch[: self._kept.scratch_bytes]

    @property
    def threads(self) -> int:
        """How many threads parallel_for may use."""
        return self._native.threads()

    def parallel_for(self, count: int, task: Callable[[int, int], object]) -> None:
        """Calls task(index, thread) on the session's threads, which take turns at the GIL.

        It ends at the first exception of a task, and raises that.
        """
        self._native.parallel_for(count, task)

    def check_cancel(self) -> None:
        """Raises Cancelled once the run is cancelled or past its deadline."""
        self._native.check_cancel()

    def _input(self, index: int) -> Array | None:
        if index in self._kept.constants:
            return self._kept.constants[index]
        info = self.inputs[index]
        # An empty one may have no address.
        return None if info is None else _array(info, self._native.read(index) or b"")

    def _read(self, index: int) -> Array | None:
        data = self._native.read(index)
        return None if data is None else _array(self.inputs[index], data)


def _text(value: bytes) -> str:
    return value.decode(errors="surrogateescape")


def _info(facts: Any) -> TensorInfo:
    name, element_type, dims, *quantization = facts
    shape = None if dims is None else [extent if extent >= 0 else None for extent in dims]
    return TensorInfo(_text(name), element_type, shape, *quantization)


def _array(info: Any, data: bytes) -> Array:
    return np.frombuffer(data, info.dtype).reshape(info.shape)


def _value(stored: Any) -> Any:
    if isinstance(stored, tuple):
        return _array(_info(stored[0]), stored[1])
    return _text(stored) if isinstance(stored, bytes) else stored


class _WrongResult(Exception):
    """What a callback has returned does not fit its node."""


def _fail(native: _skiff.Node, error: Exception) -> int:
    """Leaves the message with the node, and returns the status."""
    message = str(error)
    if not isinstance(error, _WrongResult):
        message = f"{type(error).__name__}: {message}" if message else type(error).__name__
        frames = traceback.extract_tb(error.__traceback__)
        if own := [frame for frame in frames if frame.filename != __file__]:
            message += f" ({os.path.basename(own[-1].filename)}, line {own[-1].lineno})"
    native.fail(message.replace("\0", " ").encode(errors="backslashreplace"))
    return next((status for kind, status in _STATUSES if isinstance(error, kind)), _RUN_FAILED)


def _one_for_each_output(node: Node, results: Any, role: str, each: str) -> Sequence[Any]:
    if not isinstance(results, list | tuple):
        raise _WrongResult(f"{role} returned {type(results).__name__}, not {each} for each output")
    if len(results) != len(node.outputs):
        count = len(node.outputs)
        raise _WrongResult(f"{role} returned {len(results)} outputs, but the node has {count}")
    return results


class _Adapter:
    """Has a method for each native callback."""

    def __init__(self, op: Operator) -> None:
        self._op = op
        self._kept: dict[int, _Kept] = {}
        self._numbers = itertools.count(1)

    def call(self, method: str, native: _skiff.Node, number: int) -> tuple[int, int]:
        node = Node(native, self._kept[number] if number else _Kept(), number != 0)
        try:
            return _OK, getattr(self, method)(node) or 0
        except Exception as error:
            return _fail(native, error), 0

    def infer(self, node: Node) -> None:
        if self._op.infer is None:
            return
        pairs = _one_for_each_output(node, self._op.infer(node), "infer", "(dtype, shape)")
        for index, pair in enumerate(pairs):
            try:
                dtype, shape = pair
                name, extents = np.dtype(dtype).name, [operator.index(each) for each in shape]
            except (TypeError, ValueError):
                raise _WrongResult(f"infer returned {pair!r}, not (dtype, shape)") from None
            node._native.set_output(index, name, extents)

    def create(self, node: Node) -> int:
        kept = node._kept
        for index in range(len(node.inputs)):
            if (value := node._read(index)) is not None:
                kept.constants[index] = value
        node._is_created = True
        if self._op.create is not None:
            kept.state = self._op.create(node)
        number = next(self._numbers)
        self._kept[number] = kept
        return number

    def destroy(self, number: int) -> None:
        del self._kept[number]

    def reshape(self, node: Node) -> None:
        if self._op.scratch_size is None:
            return
        size = operator.index(self._op.scratch_size(node))
        if size < 0:
            raise _WrongResult(f"scratch_size returned {size}")
        if size > node._kept.scratch.size:
            node._kept.scratch = np.empty(size, np.uint8)
        node._kept.scratch_bytes = size

    def run(self, node: Node) -> None:
        results = self._op.run(node, *map(node._input, range(len(node.inputs))))
        listed = [results] if isinstance(results, np.ndarray | np.generic) else results
        for index, result in enumerate(_one_for_each_output(node, listed, "run", "an array")):
            array, wanted = np.asarray(result), node.outputs[index]
            if (array.dtype, list(array.shape)) != (wanted.dtype, wanted.shape):
                raise _WrongResult(
                    f"run returned {array.dtype} {list(array.shape)} for output {index}, "
                    f"which is {wanted.element_type} {wanted.shape}"
                )
            node._native.write(index, array.ravel().view(np.uint8))


class Registered:
    """The native side refers to the adapters weakly, so whoever uses `native` must keep this."""

    def __init__(self, operators: Iterable[Operator]) -> None:
        self._adapters: list[_Adapter] = []
        self.native: list[_skiff.Registration] = []
        for op in [operators] if isinstance(operators, Operator) else operators:
            if not isinstance(op, Operator) or not callable(op.run):
                raise InvalidArgument("operators holds skiff.Operator objects that can be run")
            self._adapters.append(_Adapter(op))
            self.native.append(_skiff.register(op.domain, op.name, self._adapters[-1]))
