"""A refusal by a limit names the option and its flag, and raising that limit is enough."""

import re

import numpy as np
import pytest
from conftest import ROOT, call
from onnx import helper
from onnx_graphs import Graph, declare, ints, save
from test_input_mismatch import opened


def network(g):
    x = g.op("Conv", g.input(2, 8, 32, 32), g.values(32, 8, 3, 3), pads=[1] * 4)
    g.output("Softmax", g.op("Conv", g.op("Relu", x), g.values(16, 32, 5, 5)))
    return opened(g, 0)


def product(g):
    g.output("MatMul", g.input(4, 8), g.input(8, 4))
    return g.model()


def more_axes(g):
    g.output("Unsqueeze", g.input(2), ints(0, 1, 2))
    return g.model()


def computed_shape(g):
    x = g.input(4, 6)
    g.output("Reshape", x, g.op("Div", g.op("Mul", g.op("Shape", x), ints(2, 1)), ints(1, 2)))
    return opened(g, 0)


def slices_of_a_constant(g):
    large = g.op("Expand", np.float32(1), ints(100_000))
    parts = [g.op("Slice", large, ints(index), ints(index + 1)) for index in range(100)]
    g.output("Add", g.input(100), g.op("Concat", *parts, axis=0))
    return g.model()


def counted(g):
    g.nodes.append(helper.make_node("NonZero", [g.input(4, 6)], ["found"]))
    g.output("Neg", "found")
    return g.model()


def loop(g, trips=1000):
    flag, value = np.array(True), np.zeros((64, 64), np.float32)
    nodes = [
        helper.make_node("Identity", ["on"], ["still"]),
        helper.make_node("MatMul", ["a", "a"], ["b"]),
    ]
    inputs = [declare("i", np.array(0)), declare("on", flag), declare("a", value)]
    body = helper.make_graph(nodes, "body", inputs, [declare("still", flag), declare("b", value)])
    g.output("Loop", g.feed(trips), flag, g.feed(value), body=body)
    return g.model()


def long_loop(g):
    return loop(g, 5000)


# The option, a model, a value that refuses it and one that does not.
CASES = [
    ("max_file_bytes", network, 1000, "1MiB"),
    ("max_nodes", network, 2, 100),
    ("max_rank", network, 3, 12),
    ("max_rank", more_axes, 3, 4),
    ("max_tensor_bytes", network, 1000, "1MiB"),
    ("max_tensor_bytes", network, 100_000, "1MiB"),
    ("max_arena_bytes", network, 1000, "8MiB"),
    ("max_weight_bytes", network, 1000, "8MiB"),
    ("max_nesting_depth", loop, 0, 4),
    ("max_loop_iterations", loop, 10, 1000),
    ("max_fold_work", slices_of_a_constant, 2**20, 2**30),
    ("max_extent", counted, "found=3", "found=24"),
    ("memory_budget", network, 1000, "8MiB"),
    ("workspace_limit", product, 0, "8MiB"),
    ("deadline_ms", long_loop, 1, 600_000),
    ("max_shape", network, "x0=1x8x32x32", "x0=3x8x32x32"),
]


def flag_of(option):
    return "--" + option.replace("_", "-")


def names_only(option, message):
    return re.findall(r"option (\w+) \((\S+)\)", str(message)) == [(option, flag_of(option))]


def test_every_documented_limit_has_a_case():
    documented = re.findall(r"^[|-] `(max_\w+)`", (ROOT / "docs/options.md").read_text(), re.M)
    assert len(documented) >= 10 and set(documented) <= {option for option, *_ in CASES}


@pytest.mark.parametrize("suffix", [".onnx", ".ms"])
@pytest.mark.parametrize("option, case, low, enough", CASES)
def test_a_refusal_names_its_option(package, skiff, suffix, option, case, low, enough):
    graph = Graph()
    path = save(skiff, case(graph))
    if suffix == ".ms":
        package.convert(path, path := path.with_suffix(suffix))
    # Under other policies, a kernel that needs too much workspace gives way to the reference.
    policy = "optimized" if option == "workspace_limit" else "heuristic"
    kind = {"deadline_ms": package.Cancelled}
    with pytest.raises(kind.get(option, package.LimitExceeded)) as caught:
        package.InferenceSession(path, policy=policy, **{option: low}).run(None, graph.feeds)
    assert names_only(option, caught.value), caught.value
    flags = ["--policy", policy, flag_of(option)]
    refusal = skiff.refusal("run", path, *skiff.input_flags(graph.feeds), *flags, low)
    assert names_only(option, refusal), refusal
    assert len(skiff.run(path, graph.feeds, *flags, enough)) == 1


def test_a_shape_that_folding_may_not_compute_is_left_to_the_run(package):
    graph = Graph()
    session = package.InferenceSession(computed_shape(graph).SerializeToString(), max_fold_work=0)
    assert session.run(None, graph.feeds)[0].shape == (8, 3)


def test_the_tighter_of_two_limits_on_the_arena_is_named(package):
    graph = Graph()
    model = network(graph).SerializeToString()
    for tighter, other in [
        ("memory_budget", "max_arena_bytes"),
        ("max_arena_bytes", "memory_budget"),
    ]:
        with pytest.raises(package.LimitExceeded) as caught:
            package.InferenceSession(model, **{tighter: 1000, other: 2000}).run(None, graph.feeds)
        assert names_only(tighter, caught.value)


def test_limits_on_state(package):
    graph = Graph()
    history = graph.output("Concat", graph.input(1), graph.input(1), axis=0)
    model, state = opened(graph, 0).SerializeToString(), {history: "x0"}
    session = package.InferenceSession(model, state=state, max_shape={"x0": [300]})
    session.run(None, {"x1": np.zeros(300, np.float32)})
    with pytest.raises(package.LimitExceeded) as full:
        session.run(None, {"x1": np.zeros(300, np.float32)})
    assert names_only("max_shape", full.value)
    smaller = package.InferenceSession(model, state=state, max_tensor_bytes=1000)
    with pytest.raises(package.InvalidArgument) as too_large:
        smaller.restore_state(session.save_state())
    assert names_only("max_tensor_bytes", too_large.value)


def test_limits_on_a_pipe_and_on_tflite(skiff, data):
    piped = call(
        skiff.program, "inspect", "/dev/stdin", "--max-file-bytes", 10, input="x" * 99, status=1
    )
    assert names_only("max_file_bytes", piped.stderr)
    model = data / "models" / "mobilenet_v2_224_int8.tflite"
    for option in ("max_file_bytes", "max_nodes", "max_rank", "max_tensor_bytes"):
        assert names_only(option, skiff.refusal("inspect", model, flag_of(option), 3))
