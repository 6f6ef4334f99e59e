"""The contract of the `skiff` command: flags, JSON keys, files and exit statuses."""

import json
import os
import re
import resource

import numpy as np
import pytest
from conftest import call
from onnx import TensorProto, helper
from onnx_graphs import Graph, assert_near, floats, ints, peer_session, save


def difference(skiff, names=("a", "b"), output="y", shape=("batch", 3)):
    """y = a - b"""
    graph = helper.make_graph(
        [helper.make_node("Sub", list(names), [output], "subtract")],
        "difference",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in names],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, shape)],
    )
    return save(skiff, helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]))


A, B = floats([5, 6, 7]), floats([1, 1, 2])


def test_demo_matches_the_peer_and_sees_a_star(skiff, demo):
    image = np.fromfile(demo / "input.bin", np.float32).reshape(1, 3, 32, 32)
    expected = peer_session(demo / "model.onnx").run(None, {"image": image})
    assert_near(skiff.run(demo / "model.ms", [image]), expected)
    printed = skiff(
        "run", demo / "model.ms", "--input", demo / "picture.png", "--labels", demo / "labels.txt"
    )
    assert printed.stdout.splitlines()[1].split()[:2] == ["star", "3"]


def keys_in(value):
    if isinstance(value, dict):
        return set(value) | keys_in(list(value.values()))
    return set().union(*map(keys_in, value)) if isinstance(value, list) else set()


@pytest.mark.parametrize("command", ["bench", "inspect", "quantize"])
def test_the_help_names_every_json_key(skiff, demo, command):
    flags = {
        "bench": ["--runs", 1, "--profile"],
        "inspect": ["--precision", "float16"],
        "quantize": ["-o", skiff.folder / "small.ms"],
    }[command]
    picture = ["--input", demo / "picture.png", "--letterbox"]
    report = json.loads(skiff(command, demo / "model.ms", *flags, *picture, "--json").stdout)
    report.get("metadata", {}).clear()  # its keys are the model's own
    closing_text = skiff(command, "--help").stdout.partition("JSON keys:")[2]
    assert keys_in(report) - set(re.findall(r"\w+", closing_text)) == set()


def test_inputs_go_by_name_then_by_order(skiff):
    model = difference(skiff, names=("x=1", "x"))
    assert_near(skiff.run(model, [A, B]), [A - B])
    assert_near(skiff.run(model, {"x": B, "x=1": A}), [A - B])
    np.save(skiff.folder / "b=2.npy", B)
    assert_near(skiff.run(model, {"x=1": A}, "--input", skiff.folder / "b=2.npy"), [A - B])


@pytest.mark.parametrize(
    "inputs, flags, words",
    [
        ([A], [], 'input "b" .* is missing'),
        ([A, B, B], [], "3 inputs are given, but the model has 2"),
        ({"a": A, "c": B}, [], 'no input "c"; it has "a", "b"'),
        ([A, B.astype(np.float64)], [], 'input "b" is float64 .* takes float32'),
        ([A, B.T], [], r'input "b" is float32 \[3,1\]'),
        ([A, B], ["--shape", "a=2x3"], r"--shape says \[2,3\]"),
        ([A, B], ["--memory-budget", "1"], "the budget is 1"),
        ([A, B], ["--entry", "other"], 'no entry "other"'),
        ([A, B], ["--max-file-bytes", "10"], "limit of 10"),
        ([A, B], ["--output-dir", "/dev/null/x"], "cannot create"),
    ],
)
def test_refusals_name_the_cause(skiff, inputs, flags, words):
    message = skiff.refusal("run", difference(skiff), *skiff.input_flags(inputs), *flags)
    assert re.match("error: .*" + words, message), message


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "fly m",
        "run",
        "convert m",
        "run m --no-such-flag",
        "run m --threads many",
        "run m --threads -1",
        "run m --shape x=1x",
        "run m --shape x=-1x3",
        "run m --policy fastest",
        "run m --policy 4",
        "run m --precision int3",
        "run m --isa mmx",
        "run m --std 0",
        "run m --memory-budget 1.5",
        "bench m --runs 0",
    ],
)
def test_wrong_usage_is_status_2(skiff, arguments):
    assert skiff(*arguments.split(), status=2).stderr


@pytest.mark.parametrize(
    "content, words",
    [
        (b"", "empty"),
        (b"Just a line of text.", "not a .ms model"),
    ],
)
def test_foreign_files_are_refused(skiff, content, words):
    (skiff.folder / "model.onnx").write_bytes(content)
    assert words in skiff.refusal("inspect", skiff.folder / "model.onnx")


def test_missing_and_truncated_models_are_refused(skiff, demo):
    assert "No such file" in skiff.refusal("inspect", skiff.folder / "none.ms")
    assert "directory" in skiff.refusal("inspect", skiff.folder)
    for name in ("model.onnx", "model.ms"):
        whole = (demo / name).read_bytes()
        for length in (1, 7, 100, len(whole) // 2):
            (skiff.folder / name).write_bytes(whole[:length])
            assert skiff.refusal("inspect", skiff.folder / name).startswith("error: ")


def test_the_format_is_told_by_content(skiff, demo, data):
    disguised = skiff.folder / "model.ms"
    for source in (demo / "model.onnx", data / "models" / "mlperf_resnet8_f32.tflite"):
        disguised.write_bytes(source.read_bytes())
        assert skiff.json("inspect", disguised)["steps"] == skiff.json("inspect", source)["steps"]


def test_names_from_a_model_stay_text(skiff):
    name = '../../up\x1b[2J"' + "é" * 300
    model = difference(skiff, output=name)
    printed = skiff("run", model, *skiff.input_flags([A, B]), "-o", skiff.folder / "a" / "b")
    assert "\x1b" not in printed.stdout + skiff("inspect", model).stdout
    (written,) = (skiff.folder / "a").rglob("*.npy")
    assert written.parent.name == "b" and written.name.startswith("0-.._.._up_")
    assert skiff.json("inspect", model)["outputs"][0]["name"] == name


def test_convert_keeps_open_extents_unless_they_are_given(skiff):
    model, target = difference(skiff), skiff.folder / "out.ms"
    skiff("convert", model, "-o", target)
    report = skiff.json("inspect", target)
    for tensor in report["inputs"] + report["outputs"]:
        assert (tensor["shape"], tensor["dim_names"][0]) == ([-1, 3], "batch")
    assert "recorded_plan" not in report
    assert skiff.run(target, [np.tile(A, (4, 1)), B])[0].shape == (4, 3)

    skiff("convert", model, "-o", target, "--shape", "a=2x3", "--shape", "b=2x3")
    report = skiff.json("inspect", target)
    assert report["outputs"][0]["shape"] == [2, 3]
    assert report["recorded_plan"]["arena_bytes"] == report["arena_bytes"]
    assert len({tensor["offset"] for tensor in report["recorded_plan"]["tensors"]}) == 3
    assert "cannot be [2,4]" in skiff.refusal("convert", model, "-o", target, "--shape", "a=2x4")


def test_convert_refuses_what_cannot_run_but_not_a_wrong_guess(skiff):
    graph = Graph()
    graph.output("Reshape", graph.input(2, 3), ints(7, 11))
    model, target = graph.model(), skiff.folder / "out.ms"
    assert "Reshape" in skiff.refusal("convert", save(skiff, model), "-o", target)
    assert not target.exists()

    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "columns"
    skiff("convert", save(skiff, model), "-o", target)
    assert skiff.run(target, [graph.values(11, 7)])[0].shape == (7, 11)
    assert skiff.json("inspect", target)["arena_bytes"] is None


def test_convert_repeats_its_bytes_and_stores_the_budget(skiff, demo):
    target = skiff.folder / "out.ms"
    skiff("convert", demo / "model.onnx", "-o", target, "--threads", "2")
    assert target.read_bytes() == (demo / "model.ms").read_bytes()
    skiff("convert", difference(skiff), "-o", target, "--memory-budget", "4KiB")
    large = ["--shape", "a=1000x3", "--shape", "b=1000x3"]
    assert "the budget is 4096" in skiff.refusal("inspect", target, *large)
    skiff("inspect", target, *large, "--memory-budget", "0")


def test_a_failed_write_leaves_the_old_file(skiff, demo):
    target = skiff.folder / "out.ms"
    target.write_bytes(b"old")

    def little_space():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    arguments = ["convert", demo / "model.onnx", "-o", target]
    assert (
        "cannot write" in call(skiff.program, *arguments, status=1, preexec_fn=little_space).stderr
    )
    assert list(skiff.folder.iterdir()) == [target] and target.read_bytes() == b"old"


def test_bench_and_inspect_report_the_same_plan(skiff, demo):
    model, trace = demo / "model.ms", skiff.folder / "trace.json"
    bench = skiff.json("bench", model, "--runs", 7, "--threads", 2, "--profile", "--trace", trace)
    plan = skiff.json("inspect", model, "--threads", 2)
    assert 0 < bench["min_ms"] <= bench["median_ms"] <= bench["p90_ms"]
    assert bench["load_ms"] > 0 and bench["first_run_ms"] > 0
    assert (bench["runs"], bench["threads"], bench["arena_bytes"]) == (7, 2, plan["arena_bytes"])
    assert plan["weight_bytes"] >= 4 * 9 * 32 * 64

    def keys(steps):
        return [(step["name"], step["op"], step["kernel"]) for step in steps]

    assert keys(bench["steps"]) == keys(plan["steps"])
    assert any(step["share_of_peak"] > 0 for step in bench["steps"])
    events = json.loads(trace.read_text())["traceEvents"]
    assert [event["args"]["kernel"] for event in events] == [s["kernel"] for s in plan["steps"]]
    assert all(a["ts"] <= b["ts"] for a, b in zip(events, events[1:], strict=False))


def test_kernels_and_isa_can_be_chosen(skiff, demo):
    def sources(*flags):
        steps = skiff.json("inspect", demo / "model.ms", *flags)["steps"]
        return {step["kernel"].split("/")[0] for step in steps}

    assert sources("--kernels", "reference") == {"reference"}
    narrowest = "neon" if os.uname().machine == "aarch64" else "portable"
    assert sources("--isa", narrowest) <= {narrowest, "xnnpack", "reference"}
    assert (
        skiff.json("bench", demo / "model.ms", "--runs", 1, "--isa", narrowest)["isa"] == narrowest
    )


def test_bench_takes_an_open_batch_as_one_and_guesses_no_more(skiff):
    assert "[1,3]" in skiff("bench", difference(skiff), "--runs", 1).stdout
    assert "--shape" in skiff.refusal("bench", difference(skiff, shape=("batch", "length")))


def test_mnist_gets_its_published_score(skiff, package, data):
    skiff("convert", data / "models" / "mnist_8.onnx", "-o", skiff.folder / "mnist.ms")
    session = package.InferenceSession(skiff.folder / "mnist.ms")
    images = np.fromfile(data / "inputs" / "mnist_test_images.idx", np.uint8, offset=16)
    labels = np.fromfile(data / "inputs" / "mnist_test_labels.idx", np.uint8, offset=8)
    images = images.reshape(-1, 1, 1, 28, 28) / np.float32(255)
    answers = [session.run(None, {"Input3": image})[0].argmax() for image in images]
    assert (answers == labels).sum() == 9890


def test_an_imagenet_model_calls_the_cat_a_cat(skiff, data):
    model = data / "models" / "shufflenet_v2_int8_qoperator.onnx"
    printed = skiff(
        *("run", model, "--input", data / "inputs" / "cat.bmp", "--resize", 256),
        *("--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225"),
        *("--labels", data / "inputs" / "imagenet_labels_1001.txt"),
    )
    assert re.search(r" cat\b.* 28[1-5] ", printed.stdout.splitlines()[1]), printed.stdout
