"""Fixtures for tests that need the `skiff` command, a build's libraries or a peer runtime.

SKIFF_BUILD names the build folder (by default build/) and SKIFF_TEST_DATA the folder with models/
and inputs/ (by default ../shared).
"""

import hashlib
import importlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# For a sanitized library, the interpreter is started with the sanitizer's runtime preloaded. The
# build's programs bring their own, and their reports must not pass for a refusal (status 1).
SANITIZER = {
    n: os.environ.pop(n) for n in ("LD_PRELOAD", "ASAN_OPTIONS", "TSAN_OPTIONS") if n in os.environ
}
os.environ["ASAN_OPTIONS"] = os.environ["UBSAN_OPTIONS"] = "exitcode=66"


def missing(what, remedy):
    """Skips the test, but in CI fails it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing: {remedy}")


def needed(path, remedy):
    if not path.exists():
        missing(path, remedy)
    return path


def unpublished(path):
    """A file of the test data that no publisher has in this form, so that it cannot be fetched."""
    return needed(path, "tools/models/fetch_test_data.py cannot fetch it")


def cmake_value(build, name):
    return re.search(rf"^{name}:\w+=(.*)", (build / "CMakeCache.txt").read_text(), re.MULTILINE)[1]


def cifar10(data):
    """500 pictures as bytes, and their classes."""
    images = np.fromfile(unpublished(data / "inputs" / "cifar10_500_images_u8.bin"), np.uint8)
    listed = unpublished(data / "inputs" / "cifar10_500_labels.csv")
    labels = np.loadtxt(listed, int, delimiter=",", skiprows=1, usecols=0)
    return images.reshape(500, 32, 32, 3), labels


def call(*command, status=0, **keywords):
    """Runs a program, expects this exit status (None: any), and returns the CompletedProcess."""
    if command[0] == sys.executable:
        keywords["env"] = keywords.get("env", os.environ) | SANITIZER
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        errors="replace",
        timeout=1800,
        check=False,
        **keywords,
    )
    assert status is None or done.returncode == status, done.stdout + done.stderr
    return done


class Command:
    """The `skiff` command, with a folder for the files that it reads and writes."""

    def __init__(self, program, folder):
        self.program = program
        self.folder = folder
        self.calls = 0

    def __call__(self, *arguments, status=0):
        for argument in arguments:
            self.keep_as_seed(Path(str(argument).rpartition("=")[2]))
        return call(self.program, *arguments, status=status)

    def keep_as_seed(self, path):
        """The small models and arrays that tests write go to the build's seeds/, for fuzzing."""
        longest = {".ms": 32768, ".onnx": 32768, ".tflite": 32768, ".npy": 256}.get(path.suffix, 0)
        if path.is_relative_to(self.folder) and longest and path.is_file():
            if path.stat().st_size <= longest:
                seeds = self.program.parents[1] / "seeds" / path.suffix[1:]
                seeds.mkdir(parents=True, exist_ok=True)
                content = path.read_bytes()
                (seeds / (hashlib.sha1(content).hexdigest() + path.suffix)).write_bytes(content)

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def refusal(self, *arguments):
        """Expects exit status 1, and returns the message."""
        return self(*arguments, status=1).stderr

    def input_flags(self, inputs):
        """Saves arrays, given by name (a dict) or in model order, and returns their flags."""
        self.calls += 1
        named = inputs.items() if isinstance(inputs, dict) else [(None, x) for x in inputs]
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
        files = sorted(results.glob("*.npy"), key=lambda path: int(path.name.split("-")[0]))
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
    """The folder with models/ and inputs/."""
    folder = Path(os.environ.get("SKIFF_TEST_DATA", ROOT.parent / "shared")).resolve()
    return needed(folder / "models", "run tools/models/fetch_test_data.py").parent


@pytest.fixture(scope="session")
def package(build):
    """The Python package, as built in the build folder."""
    sys.path.insert(0, str(needed(build / "python", "configure with -DSKIFF_BUILD_PYTHON=ON")))
    return importlib.import_module("skiff")


@pytest.fixture(scope="session")
def jar(build):
    return needed(build / "lib" / "skiff.jar", "configure with -DSKIFF_BUILD_JAVA=ON")


@pytest.fixture(scope="session")
def demo(build, tmp_path_factory):
    """The demo as model.onnx, model.ms, custom.ms, picture.png, input.bin and labels.txt."""
    folder = tmp_path_factory.mktemp("demo")
    source = ROOT / "examples" / "demo"
    shutil.copy(source / "shapes.onnx", folder / "model.onnx")
    shutil.copy(source / "star.png", folder / "picture.png")
    shutil.copy(source / "labels.txt", folder)
    call(build / "bin" / "skiff", "convert", "model.onnx", "-o", "model.ms", cwd=folder)
    kept = ["-o", "custom.ms", "--custom", "Softmax"]
    call(build / "bin" / "skiff", "convert", "model.onnx", *kept, cwd=folder)
    pixels = Image.open(source / "star.png").resize((32, 32), Image.Resampling.BILINEAR)
    (np.asarray(pixels, np.float32).transpose(2, 0, 1) / 255).tofile(folder / "input.bin")
    return folder


@pytest.fixture
def skiff(build, tmp_path):
    return Command(build / "bin" / "skiff", tmp_path)
