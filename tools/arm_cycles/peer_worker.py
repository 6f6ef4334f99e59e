"""Converts a model for a peer, or runs it, through the classes of tools/compare/runtimes.py.

    peer_worker.py convert|run PEER SOURCE LOADED DESCRIPTION PRECISION

LOADED is the file that the peer loads, and DESCRIPTION what `skiff inspect --json` says of SOURCE.
Conversions run on the host, and runs in an emulated Python.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
from runtimes import RUNTIMES, Job
from suite import Array


def made_up(described: dict[str, Any]) -> Array:
    """Like the inputs of `skiff bench`."""
    shape, dtype = described.get("guessed_shape", described["shape"]), np.dtype(described["type"])
    random = np.random.default_rng(0)
    if dtype.kind == "f":
        return random.random(shape).astype(dtype)
    return (random.integers(0, 256, shape) if dtype.itemsize == 1 else np.ones(shape)).astype(dtype)


def main(
    action: str, peer: str, source: str, loaded: str, description: str, precision: str
) -> None:
    model = json.loads(Path(description).read_text())
    inputs = [made_up(each) for each in model["inputs"]]
    job = Job(Path(source), inputs, 1, Path(), {"precision": precision})
    job.output_names = [each["name"] for each in model["outputs"]]
    runtime = RUNTIMES[peer](job)
    if action == "convert":
        runtime.convert(Path(loaded))
        return
    runtime.load(Path(loaded))
    runtime.run()
    os.getppid()  # marks the run for the plugin
    runtime.run()
    os.getppid()
    runtime.outputs()  # raises if the run failed


if __name__ == "__main__":
    main(*sys.argv[1:])
