"""Finds and calls the programs that the model is made of."""

import functools
import hashlib
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


class Failure(Exception):
    """Something that the user is told without a traceback."""


def output_of(*command: str | Path, text: str = "", env: dict[str, str] | None = None) -> str:
    done = subprocess.run(
        command,
        input=text,
        capture_output=True,
        text=True,
        errors="replace",
        env=os.environ | (env or {}),
        check=False,
    )
    if done.returncode != 0:
        last_lines = "\n".join(done.stderr.strip().splitlines()[-5:])
        raise Failure(f"{Path(command[0]).name} ended with status {done.returncode}: {last_lines}")
    return done.stdout


@functools.cache
def installed(part: str) -> Path:
    """The folder of a part that install.sh knows."""
    return Path(output_of(HERE / "install.sh", part, env={"PYTHON": sys.executable}).strip())


def digest(*parts: str | Path) -> str:
    """A short name for these texts and the contents of these files."""
    contents = (part.read_bytes() if isinstance(part, Path) else part.encode() for part in parts)
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:12]
