"""Post-training quantization, through the command."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _skiff
from ._errors import Error, InvalidArgument
from ._options import FilePath, Option, settings
from ._session import InferenceSession

Feeds = Iterable[Mapping[str, ArrayLike]]
Tokens = Iterable[ArrayLike]


def quantize(
    source: FilePath,
    target: FilePath,
    *,
    calibration: FilePath | Feeds | Tokens | None = None,
    mode: Literal["static", "dynamic", "int8", "int4", "float16"] | None = None,
    keep_float: Sequence[str] = (),
    shapes: Mapping[str, Sequence[int]] | None = None,
    max_size: int | str | None = None,
    calibration_tokens: int | None = None,
    **flags: Option | float | Sequence[float],
) -> dict[str, Any]:
    """Writes a quantized .ms file, and returns the report of `skiff quantize --json`.

    `calibration` is a folder of pictures or .npy files, or yields input feeds; with it the mode is
    static by default, and without it dynamic. For a decoder it may yield token ids, rows of them,
    or a tokenizer's results. `max_size` is in bytes, or such as "100MiB". Other keywords are the
    command's flags, as in mean=(0.485, 0.456, 0.406), block_size=64 or letterbox=True.

    The command runs in a child process. A wrong keyword or feed raises InvalidArgument, and
    whatever else the command refuses raises plain Error.
    """
    if isinstance(calibration, Mapping):
        raise InvalidArgument("calibration yields input feeds; put a single one in a list")
    layers = [keep_float] if isinstance(keep_float, str) else keep_float
    arguments = [f"--keep-float={name}" for name in layers]
    flags |= {"max_size": max_size, "calibration_tokens": calibration_tokens}
    for name, value in {"output": target, "mode": mode, "shape": shapes, **flags}.items():
        arguments += _flags(name, value)
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(calibration, str | os.PathLike):
            arguments += _flags("calibration", calibration)
        elif calibration is not None:
            entry = flags.get("entry")
            session = InferenceSession(source, entry=None if entry is None else str(entry))
            _save_samples(session, calibration, Path(folder))
            arguments += _flags("calibration", folder)
        report: dict[str, Any] = json.loads(
            _run("quantize", os.path.abspath(source), *arguments, "--json")
        )
    return report


_TOGGLES = ("bgr", "crop", "grey", "gray", "letterbox", "top_left")


def _flags(name: str, value: Option | float | Sequence[float]) -> list[str]:
    flag = "--" + name.replace("_", "-")
    if isinstance(value, bool) and name in _TOGGLES:
        return [flag] if value else []
    if isinstance(value, float):
        value = str(value)
    elif isinstance(value, Sequence) and not isinstance(value, str):
        items = [str(each) for each in value]
        value = items if _skiff.option_takes_list(name) else ",".join(items)
    return [f"{flag}={text}" for _, text in settings({name: value})]


def _save_samples(session: InferenceSession, samples: Feeds | Tokens, folder: Path) -> None:
    caches = {each.name for each in session.get_inputs() if each.name.startswith("past")}
    tokens: list[NDArray[Any]] = []
    for number, sample in enumerate(samples):
        if not isinstance(sample, Mapping):
            if not caches:
                raise InvalidArgument("calibration yields input feeds; only a decoder takes tokens")
            tokens.append(np.ravel(sample))
        elif caches and caches.isdisjoint(sample) and "input_ids" in sample:
            tokens += _shown_tokens(sample)
        else:
            _save_feed(session, sample, number, folder)
    if rows := [row for row in tokens if row.size]:
        np.save(folder / "tokens.npy", np.concatenate(rows))


def _shown_tokens(encoded: Mapping[str, Any]) -> list[NDArray[Any]]:
    """A tokenizer's result without its padding. Its rows may differ in length."""
    ids, masks = encoded["input_ids"], encoded.get("attention_mask")
    if masks is None:
        return [np.ravel(row) for row in ids]
    return [np.ravel(row)[np.ravel(mask) != 0] for row, mask in zip(ids, masks, strict=True)]


def _save_feed(
    session: InferenceSession, feed: Mapping[str, ArrayLike], number: int, folder: Path
) -> None:
    for position, array in enumerate(session._input_arrays(feed)):
        if array is None:
            continue
        (folder / str(position)).mkdir(exist_ok=True)
        np.save(folder / str(position) / f"{number:09}.npy", array)


def _run(*arguments: str) -> str:
    # The child must find this copy of the package.
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    done = subprocess.run(
        [sys.executable, "-m", "skiff", *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode == 0:
        return done.stdout
    message = done.stderr.partition("error: ")[2].strip() or f"status {done.returncode}"
    raise (InvalidArgument if done.returncode == 2 else Error)(message)
