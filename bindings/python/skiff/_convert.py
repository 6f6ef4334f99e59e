"""Making .ms files."""

import os
from collections.abc import Mapping, Sequence

from . import _skiff
from ._options import FilePath, Option, assignments, settings


def convert(
    source: FilePath,
    target: FilePath,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    **options: Option,
) -> None:
    """Writes an ONNX or TFLite model as a .ms file. `shapes` fixes input shapes by name."""
    fixed = assignments(shapes or {})
    _skiff.convert(os.fspath(source), os.fspath(target), settings(options), fixed)
