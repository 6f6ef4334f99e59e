"""Converts and runs a model with the installed package, in one process with its peers."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import skiff

source = sys.argv[1]
onnx.checker.check_model(source)
feed = {"image": np.random.default_rng(0).random((1, 3, 32, 32), np.float32)}
with tempfile.TemporaryDirectory() as folder:
    skiff.convert(source, Path(folder, "model.ms"))
    ours = skiff.InferenceSession(Path(folder, "model.ms")).run(None, feed)
np.testing.assert_allclose(ours, onnxruntime.InferenceSession(source).run(None, feed), atol=1e-5)

installed = Path(skiff.__file__).parent
assert installed.is_relative_to(sys.prefix), installed
assert (installed / "py.typed").exists() and (installed / "licenses" / "xnnpack.txt").exists()
print("the installed package agrees with ONNX Runtime")
