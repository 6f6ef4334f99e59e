"""Holds `skiff run` against ONNX Runtime on the pretrained models that export.py writes."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Inputs = dict[str, NDArray[np.generic]]

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "skiff" / "models"
TOLERANCE = 1e-4  # of the output's largest value


def sentences(batch: int, length: int, random: np.random.Generator) -> Inputs:
    """Random words, with all but the first sentence padded."""
    lengths = np.append(length, random.integers(1, length + 1, batch - 1))
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {
        "input_ids": random.integers(1000, 30000, (batch, length)) * mask,
        "attention_mask": mask,
        "token_type_ids": np.zeros_like(mask),
    }


def cases() -> Iterator[tuple[str, Inputs]]:
    random = np.random.default_rng(0)
    image = random.standard_normal((1, 3, 224, 224), np.float32)
    yield "resnet50", {"input": image}
    yield "dinov2_small", {"pixel_values": image}
    for batch, length in [(1, 1), (1, 7), (1, 128), (3, 45), (8, 19), (2, 512)]:
        yield "minilm", sentences(batch, length, random)
    spectrogram = random.uniform(-1, 1, (1, 80, 3000)).astype(np.float32)
    yield "whisper_tiny_encoder", {"input_features": spectrogram}


def error_of(skiff: Path, model: Path, inputs: Inputs) -> float:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    expected = onnxruntime.InferenceSession(model, options).run(None, inputs)[0]
    with tempfile.TemporaryDirectory() as folder:
        command = [str(skiff), "run", str(model), "--output-dir", folder]
        for name, value in inputs.items():
            np.save(f"{folder}/{name}.npy", value)
            command += ["--input", f"{name}={folder}/{name}.npy"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        actual = np.load(next(Path(folder).glob("0-*.npy")))
    if actual.shape != expected.shape:
        return float("inf")
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skiff", type=Path, default=ROOT / "build" / "bin" / "skiff")
    parser.add_argument("--folder", type=Path, default=CACHE, help="default: %(default)s")
    arguments = parser.parse_args()
    all_passed = True
    for name, inputs in cases():
        model = arguments.folder / f"{name}.onnx"
        if not model.exists():
            parser.error(f"{model} is missing; run export.py {name}")
        error = error_of(arguments.skiff, model, inputs)
        passed = error <= TOLERANCE
        all_passed &= passed
        shape = "x".join(map(str, next(iter(inputs.values())).shape))
        print(
            f"{name:22} {shape:12} {error:.1e} {'ok' if passed else 'DIFFERS'}",
            flush=True,
        )
    return 0 if all_passed else 1


if __name__ == "__main__":
    sys.exit(main())
