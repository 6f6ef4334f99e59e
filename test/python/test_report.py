"""`skiff report`: what it lists and computes. It asserts no timing."""

import re
import shutil
import statistics

import pytest
from onnx import TensorProto, helper
from onnx_graphs import save

QUICKLY = ("--milliseconds", 5)


def rows(report):
    """model, threads, two times, ratio, two arenas, difference"""
    lines = [line for line in report.splitlines() if line.startswith("  ")]
    return [re.split(r"\s{2,}", line.strip()) for line in lines[1:]]


def size(readable):
    number, unit = readable.split()
    return float(number) * {"KiB": 1 << 10, "MiB": 1 << 20}[unit]


def test_each_side_runs_on_its_own_kernels(skiff, data):
    models = [data / "models" / f"mlperf_resnet8_{kind}.tflite" for kind in ("f32", "int8")]
    report = skiff("report", *models, "--threads", 2, *QUICKLY).stdout
    table = rows(report)
    assert [row[:2] for row in table] == [[model.name, "2"] for model in models]
    for model, (_, _, ours, theirs, ratio, *arenas, _) in zip(models, table, strict=True):
        assert float(ratio) == pytest.approx(float(theirs) / float(ours), rel=0.05, abs=0.01)
        for kernels, arena in zip(("skiff", "xnnpack"), arenas, strict=True):
            bench = skiff.json("bench", model, "--runs", 1, "--threads", 2, "--kernels", kernels)
            assert size(arena) == pytest.approx(bench["arena_bytes"], rel=0.01)
    assert table[0][5] != table[0][6], "this model no longer tells the two sides apart"
    assert float(table[0][7]) < 1e-4
    mean = float(re.search(r"^mean +([\d.]+), geometric, on 2 threads$", report, re.M)[1])
    ratios = [float(row[4]) for row in table]
    assert mean == pytest.approx(statistics.geometric_mean(ratios), rel=0.05, abs=0.01)
    assert re.search(rf"^isa +{bench['isa']}$", report, re.M)
    assert re.search(r"^cores +[1-9]\d* x ", report, re.M)
    assert skiff("--version").stdout.split()[1] in report.splitlines()[0]


def test_a_model_that_fails_is_a_line_of_the_report(skiff, demo):
    folder = skiff.folder / "models"
    folder.mkdir()
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, (1, "n")) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "open", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    shutil.copy(save(skiff, model), folder / "b_open.onnx")
    (folder / "a_damaged.tflite").write_text("Just a line of text.")
    (folder / "notes.txt").write_text("No model.")
    shutil.copy(demo / "model.ms", folder / "c_good.ms")

    report = skiff("report", folder, skiff.folder / "absent.ms", *QUICKLY).stdout
    fast = skiff.json("bench", demo / "model.ms", "--runs", 1, "--threads", 0)["threads"]
    assert [row[:2] for row in rows(report)] == [["c_good.ms", str(n)] for n in sorted({1, fast})]
    failures = dict(re.findall(r"^failed +(\S+): (.*)", report, re.M))
    assert list(failures) == ["a_damaged.tflite", "b_open.onnx", "absent.ms"]
    assert "skiff convert --shape" in failures["b_open.onnx"]


def test_a_report_of_nothing_is_refused(skiff):
    assert "at least one model" in skiff.refusal("report")
    assert "has no .ms" in skiff.refusal("report", skiff.folder)
    assert "no model could be timed" in skiff.refusal("report", skiff.folder / "absent.ms")
