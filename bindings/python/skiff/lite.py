"""The interpreter of LiteRT 2.4 and tflite_runtime, so that their scripts run on Skiff.

Change the import to `from skiff.lite import Interpreter` or `import skiff.lite as tflite`. The
details of tensors have LiteRT's keys, types and indices. Mistakes raise ValueError, RuntimeError or
TypeError as they do there, but with other messages.

What works differently
----------------------
- `allocate_tensors` imports and compiles the model, so that is where an unsupported operator
  raises RuntimeError.
- `set_tensor`, `tensor` and `get_tensor` reach only inputs and outputs. `get_tensor` also reads
  dense constants of 8 bits or more.
- `resize_tensor_input` can change any extent, and the rank. The first change of an extent that the
  file fixes imports the model again. That is refused for a model with DYNAMIC_UPDATE_SLICE or
  Convolution2DTransposeBias.
- `reset_all_variables` resets recurrent operators and keeps resource variables, as in LiteRT. In a
  model that has both, it is refused after a run, and so is allocating for new shapes.
- `get_tensor_details` gives intermediate tensors the file's shapes, whatever has been resized.
  `sparsity_parameters` is always empty.
- The `experimental_` keywords have no effect, except the two that are refused below.

What is refused or absent
-------------------------
- Reading an intermediate tensor, and `experimental_preserve_all_tensors`, raise skiff.Unsupported,
  which here is also a ValueError.
- `load_delegate` and `experimental_delegates` raise an error that is an OSError as well, so a
  script's fallback to the CPU works.
- InterpreterWithCustomOps and CompiledModel are absent. Interpreter takes custom operators as
  `operators`; see skiff.Operator.
"""

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _skiff
from ._lite_graphs import Details, Program, Refused, raising
from ._operators import Operator, Registered
from ._options import FilePath, path_bytes

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner", "experimental", "load_delegate"]


class OpResolverType(enum.Enum):
    """Chooses among LiteRT's kernels, so it has no effect here."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class _NoDelegates(Refused, OSError):
    """Scripts catch ValueError or OSError to fall back to the CPU."""


def load_delegate(library: str, options: Mapping[str, Any] | None = None) -> NoReturn:
    raise _NoDelegates(f"Failed to load delegate from {library}: Skiff runs on the CPU alone")


# Where tf.lite has them.
experimental = SimpleNamespace(OpResolverType=OpResolverType, load_delegate=load_delegate)


class Interpreter:
    """Runs a .tflite model. Tensors go by their indices in the file.

    Delegates and `experimental_preserve_all_tensors` are refused. The other experimental keywords
    only tune LiteRT, and have no effect. `operators` is Skiff's addition; see skiff.Operator.
    """

    def __init__(
        self,
        model_path: FilePath | None = None,
        model_content: bytes | bytearray | memoryview | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        *,
        operators: Iterable[Operator] = (),
    ) -> None:
        if experimental_delegates:
            raise _NoDelegates("Skiff runs on the CPU alone; leave out experimental_delegates")
        if experimental_preserve_all_tensors:
            raise Refused(
                "Skiff keeps no intermediate tensors; leave out experimental_preserve_all_tensors"
            )
        if not isinstance(experimental_op_resolver_type, enum.Enum):
            raise ValueError(f"{experimental_op_resolver_type!r} is no OpResolverType")
        if num_threads is not None and not (isinstance(num_threads, int) and num_threads >= 1):
            raise ValueError(f"num_threads must be an int of at least 1, not {num_threads!r}")
        if bool(model_path) == bool(model_content):
            raise ValueError("exactly one of `model_path` and `model_content` must be given")
        with raising(ValueError):
            if model_path:
                file = _skiff.TfliteFile(path_bytes(model_path))
            else:
                file = _skiff.TfliteFile.of_bytes(np.frombuffer(model_content or b"", np.uint8))
            self._program = Program(file, int(num_threads or 1), Registered(operators))
            self._first = self._program.subgraph(0)
            self._signatures = {
                key: (subgraph, dict(sorted(inputs)), dict(sorted(outputs)))
                for key, subgraph, inputs, outputs in file.signatures()
            }

    def allocate_tensors(self) -> None:
        """Compiles the model for its inputs' shapes, or says why Skiff cannot run it."""
        with self._program.lock:
            self._program.check_no_loans()
            self._first.allocate()

    def get_input_details(self) -> list[Details]:
        return [self._first.details(index) for index in self._first.inputs]

    def get_output_details(self) -> list[Details]:
        return [self._first.details(index) for index in self._first.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        """The shapes of intermediate tensors are the file's, whatever has been resized."""
        with self._program.lock, raising(ValueError):
            graph = self._program.subgraph(subgraph_index)
        return [graph.details(index) for index in range(graph.tensor_count)]

    def num_subgraphs(self) -> int:
        return self._program.file.subgraph_count()

    def resize_tensor_input(
        self, input_index: int, tensor_size: ArrayLike, strict: bool = False
    ) -> None:
        """With `strict`, only extents of -1 in the shape signature may change."""
        with self._program.lock:
            self._program.check_no_loans()
            self._first.resize(input_index, tensor_size, strict)

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        """Copies a value of the tensor's very type and shape."""
        with self._program.lock:
            self._first.set(tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> NDArray[Any]:
        """A copy of an input, an output or a constant."""
        with self._program.lock:
            return self._program.subgraph(subgraph_index).get(tensor_index)

    def tensor(self, tensor_index: int) -> Callable[[], NDArray[Any]]:
        """A function that gives an input or output without a copy. Drop that before invoke()."""

        def view() -> NDArray[Any]:
            with self._program.lock:
                return self._first.lend(tensor_index)

        return view

    def invoke(self) -> None:
        """Releases the GIL."""
        with self._program.lock:
            self._program.check_no_loans()
            self._first.invoke()

    def reset_all_variables(self) -> None:
        """Resets the state of recurrent operators. As in LiteRT, resource variables stay."""
        with self._program.lock, raising(RuntimeError):
            self._first.reset_variables()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": list(inputs), "outputs": list(outputs)}
            for key, (_, inputs, outputs) in self._signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        """The key may be left out where the model has one signature."""
        if signature_key is None:
            if len(self._signatures) != 1:
                raise ValueError(
                    f"signature_key is None, but the model has {len(self._signatures)} signatures"
                )
            (signature_key,) = self._signatures
        return SignatureRunner(self, signature_key)


class SignatureRunner:
    """Takes a signature's inputs as keywords, and returns its outputs by name.

    The signatures of one interpreter share the model's resource variables.
    """

    def __init__(self, interpreter: Interpreter, signature_key: str) -> None:
        if not signature_key or signature_key not in interpreter._signatures:
            raise ValueError(
                f"Invalid signature_key {signature_key!r}: "
                f"the model has {list(interpreter._signatures)}"
            )
        index, self._inputs, self._outputs = interpreter._signatures[signature_key]
        self._program = interpreter._program
        with self._program.lock, raising(ValueError):
            self._graph = self._program.subgraph(index)
            if index != 0 and not self._graph.entry:
                self._graph.entry = signature_key

    def __call__(self, /, **inputs: ArrayLike) -> dict[str, NDArray[Any]]:
        """Resizes the inputs to the shapes that it is given."""
        if inputs.keys() != self._inputs.keys():
            raise ValueError(f"the signature takes {list(self._inputs)}, not {list(inputs)}")
        graph = self._graph
        with self._program.lock:
            for name, value in inputs.items():
                graph.resize(self._inputs[name], np.shape(value), strict=False)
            graph.allocate()
            for name, value in inputs.items():
                graph.set(self._inputs[name], value)
            graph.invoke()
            return {name: graph.get(index) for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._graph.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._graph.details(index) for name, index in self._outputs.items()}
