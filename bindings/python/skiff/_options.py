"""Keyword arguments as the library's named options."""

import os
from collections.abc import Mapping, Sequence

from . import _skiff
from ._errors import InvalidArgument

FilePath = str | os.PathLike[str]
Option = bool | int | FilePath | Sequence[str] | Mapping[str, str | int | Sequence[int]] | None


def path_bytes(path: FilePath) -> bytes:
    """A file's name need not be UTF-8."""
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise InvalidArgument("a path cannot hold a NUL character")
    return encoded


def assignments(values: Mapping[str, str | int | Sequence[int]]) -> list[str]:
    """{"image": (1, 3, 8, 8)} becomes ["image=1x3x8x8"]."""
    return [
        f"{name}={value if isinstance(value, str | int) else 'x'.join(map(str, value))}"
        for name, value in values.items()
    ]


def settings(options: Mapping[str, Option]) -> list[tuple[str, str]]:
    pairs = []
    for name, value in options.items():
        if isinstance(value, Mapping):
            pairs += [(name, assignment) for assignment in assignments(value)]
        elif isinstance(value, list | tuple) and _skiff.option_takes_list(name):
            pairs += [(name, each) for each in value]
        elif value is not None:
            pairs.append((name, os.fspath(value) if isinstance(value, os.PathLike) else str(value)))
    return pairs
