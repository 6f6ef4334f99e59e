"""`skiff bench` with ranges in --shape."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_graphs import save

TOKENS = ("batch", "length")


def model_of(skiff, nodes, inputs, outputs):
    def declare(shapes):
        return [helper.make_tensor_value_info(x, TensorProto.FLOAT, shapes[x]) for x in shapes]

    graph = helper.make_graph(nodes, "ranges", declare(inputs), declare(outputs))
    return save(skiff, helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]))


def separate(skiff, **inputs):
    """Takes any shapes, as its inputs never meet."""
    nodes = [helper.make_node("Neg", [name], [f"minus_{name}"]) for name in inputs]
    return model_of(skiff, nodes, inputs, {f"minus_{name}": inputs[name] for name in inputs})


def shape_flags(*shapes):
    return [word for shape in shapes for word in ("--shape", shape)]


def distinct(skiff, model, *shapes, flags=("--runs", 300)):
    return skiff.json("bench", model, *shape_flags(*shapes), *flags)["distinct_shapes"]


@pytest.mark.parametrize(
    ("shape", "count"),
    [("1x5..8", 4), ("a=1..2,5..8", 8), ("1X32..96:32", 3), ("1x0..1", 2), ("1x7..7", 1)],
)
def test_every_extent_of_a_range_is_drawn(skiff, shape, count):
    assert distinct(skiff, separate(skiff, a=TOKENS), shape) == count


def test_no_draw_passes_the_end_of_its_range(skiff):
    model, flags = separate(skiff, a=TOKENS), ("--runs", 300, "--max-shape", "a=1x96")
    assert distinct(skiff, model, "1x32..96:32", flags=flags) == 3
    assert "[1,97]" in skiff.refusal("bench", model, "--shape", "1x1..97", *flags)


def test_draws_follow_the_seed(skiff):
    model = separate(skiff, a=TOKENS)

    def arena(*flags):
        once = ("--shape", "1x1..1000000", "--runs", 1, "--warmup", 0)
        return skiff.json("bench", model, *once, *flags)["arena_bytes"]

    assert arena() == arena()
    assert arena("--seed", 1) == arena("--seed", 1) != arena("--seed", 2)


@pytest.mark.parametrize(
    ("axes", "count"), [(("n", "n"), 3), (("m", "n"), 9), ((None, None), 9), (("?", "?"), 9)]
)
def test_only_axes_of_one_name_move_together(skiff, axes, count):
    assert distinct(skiff, separate(skiff, a=axes), "2..4x2..4") == count


@pytest.mark.parametrize("shapes", [["a=1..2x5..8"], ["a=1..2x5..8", "b=5..8x1..2"]])
def test_names_join_the_axes_of_several_inputs(skiff, shapes):
    # Both products fail unless the extents agree.
    nodes = [
        helper.make_node("MatMul", ["a", "b"], ["y"]),
        helper.make_node("MatMul", ["b", "a"], ["z"]),
    ]
    outputs = {"y": ("batch", "batch"), "z": ("length", "length")}
    model = model_of(skiff, nodes, {"a": TOKENS, "b": TOKENS[::-1]}, outputs)
    assert distinct(skiff, model, *shapes) == 8


def test_the_text_shows_ranges_compiles_and_bind_time(skiff):
    model = separate(skiff, a=TOKENS, b=("length", 3), c=("batch", 2), d=("other", "length"))
    lines = skiff("bench", model, "--shape", "a=4x2..8:2", "--runs", 100).stdout.splitlines()
    shapes = [line.split()[-1] for line in lines[:4]]
    assert shapes == ["[4,2..8:2]", "[2..8:2,3]", "[4,2]", "[1,2..8:2]"]
    assert "4 distinct" in lines[5] and "compile" in lines[5] and "bind" in lines[5]


def test_compiles_and_bind_time_are_counted(skiff):
    model = separate(skiff, a=TOKENS)
    fixed, changing = (
        skiff.json("bench", model, "--shape", shape, "--runs", 100) for shape in ("1x5", "1x5..60")
    )
    assert fixed["compiles"] == 1 <= changing["compiles"]
    assert 0 < changing["bind_ms"] < changing["mean_ms"]


def test_the_profile_is_of_the_largest_shape(skiff):
    nodes = [helper.make_node("MatMul", ["a", "b"], ["y"])]
    model = model_of(skiff, nodes, {"a": ("n", 4), "b": (4, 3)}, {"y": ("n", 3)})
    report = skiff.json("bench", model, "--shape", "a=2..500x4", "--runs", 3, "--profile")
    assert sum(step["multiply_adds"] for step in report["steps"]) == 500 * 4 * 3


def test_a_state_takes_a_range(skiff):
    nodes = [helper.make_node("Concat", ["past", "x"], ["present"], axis=0)]
    model = model_of(skiff, nodes, {"past": ("n", 4), "x": (1, 4)}, {"present": ("m", 4)})
    flags = ("--runs", 100, "--state", "present=past", "--profile")
    assert distinct(skiff, model, "past=1..5x4", flags=flags) == 5


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ("1x60..5", "smaller extent first"),
        ("1x5..60:7", "steps of 7 do not lead from 5 to 60"),
        ("1x5..60:0", "steps of 0"),
        ("1x" * 20 + "5..6", "axes"),
        *(
            (f"1x{axis}", "neither an extent nor a range")
            for axis in ("5..", "..5", "5...9", "-1..5", "1..2..3", "1..5:", "1..5x", "1..n")
        ),
        ("1x1..99999999999999999999", "neither an extent nor a range"),
    ],
)
def test_a_bad_range_is_wrong_usage(skiff, shape, message):
    assert message in skiff("bench", separate(skiff, a=TOKENS), "--shape", shape, status=2).stderr


def test_only_bench_takes_ranges(skiff):
    done = skiff("inspect", separate(skiff, a=TOKENS), "--shape", "1x5..60", status=2)
    assert "only bench" in done.stderr


def test_ranges_that_do_not_suit_the_model_are_refused(skiff):
    def refusal(b, *shapes, flags=()):
        model = separate(skiff, a=TOKENS, b=b)
        return skiff.refusal("bench", model, *shape_flags(*shapes), *flags)

    assert "both 5..60 and 5..9" in refusal(TOKENS, "a=1x5..60", "b=1x5..9")
    assert "both 7 and 5..9" in refusal(TOKENS, "a=1x7", "b=1x5..9")
    assert "but the model takes" in refusal((1, 3), "a=1x5", "b=1x3..4")
    assert "but the model takes" in refusal((1, 3), "a=1x1x5..9")
    assert 'input "b" open' in refusal(("length", "other"), "a=1x5..9")
    file = skiff.input_flags({"b": np.zeros((1, 5), np.float32)})
    assert "cannot come from a file" in refusal(TOKENS, "a=1x5..9", flags=file)


def test_plain_numbers_may_differ_on_axes_of_one_name(skiff):
    assert distinct(skiff, separate(skiff, a=TOKENS, b=TOKENS), "a=1x5", "b=2x6") == 1


@pytest.mark.parametrize("shapes", [("a=1x2..9", "b=1x1"), ("a=1x1", "b=1x2..9")])
def test_a_one_may_stand_beside_a_range_on_axes_of_one_name(skiff, shapes):
    assert distinct(skiff, separate(skiff, a=TOKENS, b=TOKENS), *shapes) == 8
