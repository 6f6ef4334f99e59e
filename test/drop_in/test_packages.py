"""Packages that were written for ONNX Runtime give its results on Skiff. See `.ci/run drop_in`."""

import subprocess
import sys

import numpy as np
import use_package

# Every float that is compared is a probability, a time in seconds or a whole number of pixels.
TOLERANCE = 1e-4


def compare(package, folder, tolerance=TOLERANCE):
    """Returns Skiff's results."""
    results = []
    for runtime in ("skiff", "onnxruntime"):
        command = [sys.executable, use_package.__file__, runtime, package, folder]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        results.append(dict(np.load(folder / f"{runtime}.npz")))
    ours, theirs = results
    assert ours.keys() == theirs.keys()
    largest = 0
    for name, expected in theirs.items():
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(ours[name], expected, 0, tolerance, False, name, strict=True)
            largest = max(largest, np.abs(ours[name] - expected).max())
        else:
            np.testing.assert_array_equal(ours[name], expected, name, strict=True)
    print(f"\n{package}: the largest difference is {largest:.1e}")
    return ours


def test_rapidocr(tmp_path):
    results = compare("rapidocr", tmp_path)
    assert list(results["text0"]) == use_package.LINES == list(results["text1"][::-1])


def test_magika(tmp_path):
    assert {"markdown", "shell", "png", "java", "python"} <= set(
        compare("magika", tmp_path)["labels"]
    )


def test_silero_vad(tmp_path):
    assert len(compare("silero_vad", tmp_path)["spans_16_16000"]) >= len(use_package.LINES)


def test_basic_pitch(tmp_path):
    assert {60, 64, 67, 72} <= set(compare("basic_pitch", tmp_path)["pitches"])


def test_piper(tmp_path):
    # On samples of sound, ONNX Runtime differs by 2e-4 from itself without its optimizations.
    assert compare("piper", tmp_path, 5e-4)["noisy_is_audible"]
