"""ONNX's own operator tests through `skiff run`.

Each one whose inputs and outputs are plain tensors passes, is refused, is disputed or draws random
numbers, as onnx_node_tests.txt says. After adding an operator, run this with SKIFF_UPDATE=1 to
write that list afresh.
"""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx_graphs import peer_session

CASES = Path(onnx.__file__).parent / "backend" / "test" / "data"
LIST = Path(__file__).with_name("onnx_node_tests.txt")
PLAIN_TYPES = {
    getattr(TensorProto, name)
    for name in ["FLOAT", "FLOAT16", "DOUBLE", "BOOL"]
    + [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
}
# PyTorch and ONNX Runtime agree with each other on these, and not with the test.
DISPUTED = {
    "test_maxunpool_export_with_output_shape",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
}
# These expect the numbers of NumPy's generator. test_onnx_random.py tests the distributions.
RANDOM = re.compile(r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?")


def is_plain(case):
    graph = onnx.load(case / "model.onnx").graph
    values = [*graph.input, *graph.output]
    return all(value.type.tensor_type.elem_type in PLAIN_TYPES for value in values)


def tensors(folder, role):
    count = len(list(folder.glob(f"{role}_*.pb")))
    files = [folder / f"{role}_{index}.pb" for index in range(count)]
    return [numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def difference(actual, expected):
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype} {actual.shape}, not {expected.dtype} {expected.shape}"
    if expected.dtype.kind != "f":
        return None if np.array_equal(actual, expected) else "other values"
    atol = 2e-3 if expected.dtype == np.float16 else 1e-5
    close = np.allclose(actual, expected, rtol=1e-3, atol=atol, equal_nan=True)
    return None if close else f"off by {np.abs(actual - expected).max()}"


def verdict(skiff, case):
    data = case / "test_data_set_0"
    results = skiff.folder / "results"
    shutil.rmtree(results, ignore_errors=True)
    flags = skiff.input_flags(tensors(data, "input"))
    done = skiff("run", case / "model.onnx", *flags, "--output-dir", results, status=None)
    if done.returncode == 1:
        reasons = re.findall(r'node ".*?" (\(\w+\): .*)', done.stderr)
        return f"refused {reasons[0]}" if reasons else f"FAILED {done.stderr.strip()}"
    if done.returncode != 0:
        return f"CRASHED with status {done.returncode}"
    wanted = tensors(data, "output")
    if case.name in DISPUTED:
        peer = peer_session(case / "model.onnx")
        names = [each.name for each in peer.get_inputs()]
        wanted = peer.run(None, dict(zip(names, tensors(data, "input"), strict=True)))
    is_random = RANDOM.fullmatch(case.name)
    for index, expected in enumerate(wanted):
        (file,) = results.glob(f"{index}-*.npy")
        pair = np.load(file), expected
        if fault := difference(*(map(np.zeros_like, pair) if is_random else pair)):
            return f"WRONG output {index}: {fault}"
    if is_random:
        return "random, of the right type and shape"
    return "disputed, and as in ONNX Runtime" if case.name in DISPUTED else "pass"


def verdicts(skiff, suite):
    cases = [case for case in sorted((CASES / suite).iterdir()) if is_plain(case)]
    return {case.name: verdict(skiff, case) for case in cases}


def faults(found):
    return {name: text for name, text in found.items() if text[0].isupper()}


def test_node_tests_pass_or_are_refused_as_listed(skiff):
    found = verdicts(skiff, "node")
    if os.environ.get("SKIFF_UPDATE"):
        LIST.write_text("".join(f"{name} {text}\n" for name, text in found.items()))
    assert faults(found) == {}
    assert found == dict(line.split(" ", 1) for line in LIST.read_text().splitlines())
    assert list(found.values()).count("pass") >= 1350


@pytest.mark.parametrize("suite", ["pytorch-converted", "pytorch-operator", "simple"])
def test_older_suites_are_never_wrong(skiff, suite):
    found = verdicts(skiff, suite)
    assert faults(found) == {}
    assert list(found.values()).count("pass") > len(found) / 2
