"""`--precision`, as a user meets it."""

import math
import re
import shlex

import numpy as np
import pytest
from onnx_graphs import Graph, assert_near, save
from precision_tasks import check_blazeface, check_resnet8, check_ultraface

PRECISIONS = ["float16", "bfloat16"]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("check", [check_resnet8, check_ultraface, check_blazeface])
def test_tasks_hold(skiff, data, check, precision):
    check(skiff, data, ["--precision", precision])


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    "name",
    [
        "ultraface_rfb_320.onnx",
        "mediapipe_blazeface_short_f16.tflite",
        "mediapipe_selfie_segmentation_f16.tflite",
        "mlperf_resnet8_f32.tflite",
    ],
)
def test_memory_is_halved_but_for_the_input(skiff, data, name, precision):
    wide = skiff.json("inspect", data / "models" / name)
    narrow = skiff.json("inspect", data / "models" / name, "--precision", precision)
    assert (narrow["inputs"], narrow["outputs"]) == (wide["inputs"], wide["outputs"])
    given = 4 * math.prod(wide["inputs"][0].get("guessed_shape", wide["inputs"][0]["shape"]))
    assert narrow["arena_bytes"] - given <= 0.55 * (wide["arena_bytes"] - given)
    assert narrow["weight_bytes"] <= 0.55 * wide["weight_bytes"]
    assert narrow["precision"]["storage"] == precision
    assert narrow["precision"]["narrow_nodes"] > 0.8 * narrow["precision"]["nodes"]
    assert "precision" not in wide


def test_inspect_says_what_the_request_gave(skiff, data):
    def line(name):
        shown = skiff("inspect", data / "models" / name, "--precision", "float16").stdout
        return re.search("^precision (.*)", shown, re.MULTILINE)[1]

    assert re.match(r"\d+ of \d+ nodes store float16", line("mlperf_resnet8_f32.tflite"))
    assert line("mlperf_resnet8_int8.tflite").startswith("no node of this model")


def products(skiff, x, *weights):
    """A chain of products named p0, p1, ..., and the flags that give it its input."""
    g = Graph()
    y = g.feed(x.astype(np.float32))
    for index, matrix in enumerate(weights):
        y = g.op("MatMul", y, matrix.astype(np.float32))
        g.nodes[-1].name = f"p{index}"
        y = g.op("Relu", y)
    g.outputs.append(y)
    return g, [save(skiff, g.model()), *skiff.input_flags(g.feeds)]


def test_verify_names_the_nodes_that_overflow_and_its_advice_works(skiff):
    random = np.random.default_rng(0)
    scales = [1, 1e4, 1, 1e-3, 0.1]
    matrices = [random.uniform(0, scale, (16, 16)) for scale in scales]
    g, arguments = products(skiff, random.uniform(0, 1, (3, 16)), *matrices)
    message = skiff.refusal("verify", *arguments, "--precision", "float16")
    assert re.search(r'node "p1" \(MatMul\) overflows float16.*its result reaches', message)
    advice = shlex.split(message.partition("try again with")[2])
    assert advice == ["--keep-float32", "p1", "--keep-float32", "p2"]
    assert "ok: " in skiff("verify", *arguments, "--precision", "float16", *advice).stdout
    assert_near(g.run(skiff, "--precision", "float16", *advice), g.peer(), 5e-3)
    assert_near(g.run(skiff, "--precision", "bfloat16"), g.peer(), 2e-2)


def test_verify_finds_a_partial_sum_that_overflows_only_on_arm(skiff):
    signs = np.repeat([[1.0], [-1.0]], 8, axis=0) + np.eye(16)
    _, arguments = products(skiff, np.full((2, 16), 10000), signs)
    message = skiff.refusal("verify", *arguments, "--precision", "float16")
    assert re.search('"p0".*a partial sum', message)


def test_verify_names_the_node_that_loses_most(skiff):
    random = np.random.default_rng(0)
    # The second product takes differences of nearly equal numbers.
    differences = np.eye(16) - np.roll(np.eye(16), 1, axis=0)
    _, arguments = products(
        skiff, random.uniform(9, 10, (8, 16)), np.eye(16), differences, np.eye(16)
    )
    shown = skiff("verify", *arguments, "--precision", "float16").stdout
    assert re.search('^largest error of a step: .* at node "p1"', shown, re.MULTILINE)
    moved = re.search(r"as on ARM: off by (\S+) of its largest value", shown)
    assert 1e-4 < float(moved[1]) < 2e-2
    message = skiff.refusal("verify", *arguments, "--precision", "bfloat16")
    assert re.search('difference is at node "p1".*--keep-float32', message)


def test_a_cache_keeps_the_precisions_apart(skiff, data):
    model, x = data / "models" / "mnist_8.onnx", [np.ones((1, 1, 28, 28), np.float32)]
    expected = {each: skiff.run(model, x, "--precision", each) for each in ["float32", *PRECISIONS]}
    for precision in [*expected, *expected]:
        flags = ["--precision", precision, "--cache", skiff.folder / "cache"]
        assert_near(skiff.run(model, x, *flags), expected[precision], 0)


def test_python_takes_several_kept_nodes(skiff, package):
    g, (model, *_) = products(skiff, np.full((1, 4), 1e6), np.eye(4), np.eye(4))
    session = package.InferenceSession(model, precision="float16", keep_float32=["p0", "p1"])
    assert_near(session.run(None, g.feeds), g.peer(), 0)
