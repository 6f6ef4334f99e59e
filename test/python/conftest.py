"""Fixtures for tests that need the `skiff` command, a build's libraries or a peer runtime.

SKIFF_BUILD names the build folder (by default build/) and SKIFF_TEST_DATA the folder with models/
and inputs/ (by default ../shared).
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]


class Command:
    """The `skiff` command, with a folder for the files that it reads and writes."""

    def __init__(self, program, folder):
        self.program = program
        self.folder = folder
        self.calls = 0

    def __call__(self, *arguments, status=0):
        """Runs it, expects this exit status (None: any), and returns the CompletedProcess."""
        done = subprocess.run(
            [self.program, *map(str, arguments)],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=600,
            check=False,
        )
        assert status is None or done.returncode == status, done.stdout + done.stderr
        return done

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def refusal(self, *arguments):
        """Expects exit status 1, and returns the message."""
        return self(*arguments, status=1).stderr

    def input_flags(self, inputs):
        """Saves arrays, given by name (a dict) or in model order, and returns their flags."""
        self.calls += 1
        named = (
            inputs.items() if isinstance(inputs, dict) else [(None, x) for x in inputs]
        )
        flags = []
        for index, (name, value) in enumerate(named):
            path = self.folder / f"input-{self.calls}-{index}.npy"
            np.save(path, value)
            flags += ["--input", path if name is None else f"{name}={path}"]
        return flags

    def run(self, model, inputs, *flags):
        """Runs a model on arrays and returns its outputs as a list of arrays."""
        input_flags = self.input_flags(inputs)
        results = self.folder / f"outputs-{self.calls}"
        self("run", model, *input_flags, "--output-dir", results, *flags)
        files = sorted(
            results.glob("*.npy"), key=lambda path: int(path.name.split("-")[0])
        )
        return [np.load(path) for path in files]


@pytest.fixture(scope="session")
def root():
    """The checkout."""
    return ROOT


@pytest.fixture(scope="session")
def build():
    return Path(os.environ.get("SKIFF_BUILD", ROOT / "build")).resolve()


@pytest.fixture(scope="session")
def data():
    """The folder with models/ and inputs/. Without it a test is skipped, but in CI it fails."""
    folder = Path(os.environ.get("SKIFF_TEST_DATA", ROOT.parent / "shared")).resolve()
    if not (folder / "models").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"{folder} has no models"
        )
    return folder


@pytest.fixture
def skiff(build, tmp_path):
    return Command(build / "bin" / "skiff", tmp_path)
