"""`--precision`, as a user meets it."""

import math
import re
import shlex

import numpy as np
import pytest
import small_decoders as small
from onnx import helper
from onnx_graphs import Graph, assert_near, declare, save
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


@pytest.mark.parametrize("names", [["p0", "p1"], ("p0", "p1")])
def test_python_takes_several_kept_nodes(skiff, package, names):
    g, (model, *_) = products(skiff, np.full((1, 4), 1e6), np.eye(4), np.eye(4))
    session = package.InferenceSession(model, precision="float16", keep_float32=names)
    assert_near(session.run(None, g.feeds), g.peer(), 0)
    package.quantize(model, skiff.folder / "quantized.ms", keep_float32=names)


def test_convert_records_no_plan_in_16_bits(skiff, data):
    target = skiff.folder / "mnist.ms"
    for precision, is_recorded in [("float32", True), ("float16", False)]:
        skiff("convert", data / "models" / "mnist_8.onnx", "-o", target, "--precision", precision)
        assert ("recorded_plan" in skiff.json("inspect", target)) == is_recorded


def follow_advice(skiff, g):
    """Runs the graph with the nodes kept that `verify` names."""
    arguments = [save(skiff, g.model()), *skiff.input_flags(g.feeds), "--precision", "float16"]
    advice = shlex.split(skiff.refusal("verify", *arguments).partition("try again with")[2])
    return g.run(skiff, "--precision", "float16", *advice)


def test_the_advice_works_for_a_long_name(skiff):
    g, _ = products(skiff, np.full((1, 4), 100), 1e4 * np.eye(4))
    g.nodes[0].name = "model/block/dense;" * 20
    assert_near(follow_advice(skiff, g), g.peer(), 0)


def test_the_advice_works_for_a_loop(skiff):
    g, x = Graph(), np.ones((1, 4), np.float32)
    nodes = [
        helper.make_node("MatMul", ["x", g.operand(np.float32(100 * np.eye(4)))], ["y"], "grow"),
        helper.make_node("Identity", ["on"], ["still_on"]),
    ]
    inputs = [declare("i", np.array(0)), declare("on", np.array(True)), declare("x", x)]
    outputs = [declare("still_on", np.array(True)), declare("y", x)]
    body = helper.make_graph(nodes, "body", inputs, outputs)
    g.output("Loop", np.array(3), np.array(True), g.feed(x), body=body)
    assert_near(follow_advice(skiff, g), g.peer(), 0)


def test_select_takes_a_kept_node_of_one_of_its_models(skiff, data):
    _, (model, *_) = products(skiff, np.ones((1, 4)), np.eye(4))
    options = ["--option=precision=float16", "--option=keep_float32=p0"]
    skiff("select", model, data / "models" / "mnist_8.onnx", "-o", skiff.folder / "lists", *options)


def test_a_generator_keeps_nodes_of_its_decoder_and_its_encoder(package):
    decoder, encoder = small.merged_decoder(), small.encoder()
    decoder.graph.node[-1].name = "decoder"
    for index, node in enumerate(encoder.graph.node):
        node.name = f"encoder/{index}"

    def logits(**options):
        source = encoder.SerializeToString()
        generator = package.Generator(decoder.SerializeToString(), 16, encoder=source, **options)
        generator.encode([5, 9, 7])
        return [generator.feed([1, 2]).copy()]

    wide = logits()
    assert_near(logits(precision="float16", keep_float32=["encoder/*"]), wide, 1e-2)
    assert_near(logits(precision="float16", keep_float32=["decoder"]), wide, 1e-2)
    with pytest.raises(package.InvalidArgument, match="no such node"):
        logits(keep_float32=["neither"])


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_verify_follows_a_run_that_replaces_its_plan(skiff, data, precision):
    # Without folding, only a run finds the shapes that this model computes.
    model, picture = data / "models" / "ultraface_rfb_320.onnx", data / "inputs" / "face.jpg"
    flags = ["--input", picture, "--max-fold-work", "0", "--precision", precision]
    assert int(re.search(r"ok: (\d+) of", skiff("verify", model, *flags).stdout)[1]) > 100
