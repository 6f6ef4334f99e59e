"""What the command says about where a run's time goes. No test depends on a timing."""

import numpy as np
import pytest
from onnx_graphs import Graph, floats, ints, save


def determinants_beside_a_product(matrices, rows):
    graph = Graph()
    for _ in range(2):
        graph.output("Det", graph.input(matrices, 8, 8))
        graph.nodes[-1].name = f"det\x1b{len(graph.nodes)}"
    graph.output("MatMul", graph.input(rows, 512), graph.values(512, 512))
    return graph.model()


def test_convert_and_inspect_warn_of_a_slow_kernel_that_matters(skiff):
    model = save(skiff, determinants_beside_a_product(matrices=20000, rows=1))
    for done in (skiff("convert", model, "-o", skiff.folder / "out.ms"), skiff("inspect", model)):
        (warning,) = [line for line in done.stderr.splitlines() if line.startswith("warning: ")]
        assert "(Det) and 1 more have only a slow kernel" in warning and "\x1b" not in warning
    (slow,) = skiff.json("inspect", model)["slow_steps"]
    assert (slow["op"], slow["name"], slow["count"]) == ("Det", "det\x1b1", 2)
    assert 0.9 < slow["estimated_share"] < 1


@pytest.mark.parametrize("matrices, rows", [(2, 1), (400, 8192)])
def test_a_slow_kernel_with_little_to_do_gets_no_warning(skiff, matrices, rows):
    model = save(skiff, determinants_beside_a_product(matrices, rows))
    assert "warning" not in skiff("convert", model, "-o", skiff.folder / "out.ms").stderr
    assert skiff.json("inspect", model)["slow_steps"] == []


def test_reference_kernels_that_were_asked_for_get_no_warning(skiff):
    graph = Graph()
    graph.output("MatMul", graph.input(512, 512), graph.values(512, 512))
    model, flags = save(skiff, graph.model()), ["--kernels", "reference"]
    assert "warning" not in skiff("convert", model, "-o", skiff.folder / "out.ms", *flags).stderr
    assert skiff.json("inspect", model, *flags)["slow_steps"] == []


def test_a_long_name_is_cut_between_two_characters(skiff):
    model = determinants_beside_a_product(matrices=20000, rows=1)
    model.graph.node[0].name = "\u20ac" * 100
    assert 'node "' + "\u20ac" * 66 + '..."' in skiff("inspect", save(skiff, model)).stderr


def test_copies_are_not_called_slow(skiff):
    graph = Graph()
    x = graph.input(1024, 1024, dtype=np.float64)
    graph.output("Concat", x, x, axis=1)
    graph.output("Pad", x, ints(1, 1, 1, 1))
    plan = skiff.json("inspect", save(skiff, graph.model()))
    assert plan["steps"] and plan["slow_steps"] == []
    assert not [step for step in plan["steps"] if step["kernel"].startswith("reference/")]


def test_a_scatter_that_adds_is_no_copy(skiff):
    graph = Graph()
    x, rows = graph.input(512, 512, dtype=np.float64), graph.feed(np.arange(512)[:, None])
    graph.output("ScatterND", x, rows, x, reduction="add")
    (slow,) = skiff.json("inspect", save(skiff, graph.model()))["slow_steps"]
    assert slow["op"] == "ScatterND"


def test_a_deformable_convolution_of_doubles_samples_slowly(skiff):
    graph = Graph(opset=19)
    shapes = [(1, 16, 64, 64), (1, 16, 3, 3), (1, 18, 62, 62)]
    graph.output("DeformConv", *(graph.input(*shape, dtype=np.float64) for shape in shapes))
    slow = skiff.json("inspect", save(skiff, graph.model()))["slow_steps"]
    assert "DeformedColumns" in [each["op"] for each in slow]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_profile_shows_shapes_and_the_layers_of_a_stream(skiff, threads):
    graph = Graph()
    x = graph.input(1, 8, 256, 256)
    x = graph.op("Conv", x, graph.values(64, 8, 1, 1))
    x = graph.op("Clip", x, floats(0)[0], floats(6)[0])
    x = graph.op("Conv", x, graph.values(64, 1, 3, 3), group=64, strides=[2, 2], pads=[1] * 4)
    graph.output("Conv", x, graph.values(8, 64, 1, 1))
    for index, node in enumerate(graph.nodes):
        node.name = "\u00e9" * 40 + f"/layer{index}"
    flags = ["bench", save(skiff, graph.model()), "--profile", "--runs", 2, "--threads", threads]
    flags += ["--memory-budget", "6MiB"]  # the first result alone has 16 MiB

    (stream,) = [step for step in skiff.json(*flags)["steps"] if "members" in step]
    members = stream["members"]
    shapes = [[1, 256, 256, 64], [1, 128, 128, 64], [1, 128, 128, 8]]
    assert [each["output_shape"] for each in members] == shapes
    assert [each["multiply_adds"] for each in members] == [2**25, 9 * 2**20, 2**23]
    assert all(each["ms"] > 0 for each in members)
    assert sum(each["ms"] for each in members) == pytest.approx(stream["ms"])

    table = skiff(*flags).stdout.partition("steps, against")[2]
    assert max(map(len, table.splitlines())) <= 120 and "\ufffd" not in table
    (row,) = [line for line in table.splitlines() if "1x128x128x64" in line]
    assert "depthwise" in row and row.endswith("/layer2")
