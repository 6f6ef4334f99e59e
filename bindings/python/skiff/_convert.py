"""Making .ms files."""

from collections.abc import Iterable, Mapping, Sequence

from . import _skiff
from ._errors import InvalidArgument
from ._operators import Operator, Registered
from ._options import FilePath, Option, assignments, path_bytes, settings


def convert(
    source: FilePath,
    target: FilePath,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    outputs: str | Sequence[str] | None = None,
    operators: Iterable[Operator] = (),
    **options: Option,
) -> None:
    """Writes an ONNX or TFLite model as a .ms file. `shapes` fixes input shapes by name.

    `outputs` names the tensors that become the outputs; what they do not need is cut away.
    The nodes of `operators` are kept for the program that loads the file to compute.
    """
    names = [outputs] if isinstance(outputs, str) else list(outputs or ())
    if outputs is not None and not names:
        raise InvalidArgument("outputs is empty; leave it out to keep the model's own")
    fixed = assignments(shapes or {})
    kept = Registered(operators)
    _skiff.convert(
        path_bytes(source), path_bytes(target), settings(options), fixed, names, kept.native
    )
