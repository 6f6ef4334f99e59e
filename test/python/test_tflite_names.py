"""TFLite knows tensors by index, so their names must not decide which one a caller gets."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from tflite_writer import Writer, assert_same, table

A, B = np.float32([5, 7]), np.float32([1, 2])


def sum_and_difference(names):
    w = Writer()
    a, b = w.input(A, name=names[0]), w.input(B, name=names[1])
    total, difference = (w.output(shape=[2], name=name) for name in names[2:])
    w.op("ADD", [a, b], [total])
    w.op("SUB", [a, b], [difference])
    return w


@pytest.fixture(params=["tflite", "ms"])
def load(request, skiff, package):
    def session(writer, **options):
        path = writer.save(skiff.folder)
        if request.param == "ms":
            skiff("convert", path, "-o", path := skiff.folder / "model.ms")
        return package.InferenceSession(path, **options)

    return session


NAMES = [
    ["x", "x", "y", "y"],
    ["", "", "", ""],
    [None] * 4,
    ["x", "x", "x", "x#1"],
    ["b", "a", "difference", "sum"],
    ["b", "b", "", "operator 0"],
]


@pytest.mark.parametrize("names", NAMES, ids=str)
def test_a_signature_leads_to_its_tensors(load, names):
    w = sum_and_difference(names)
    w.sign("main", 0, {"b": 1, "a": 0}, {"difference": 3, "sum": 2})
    expected = Interpreter(model_content=w.bytes()).get_signature_runner("main")(a=A, b=B)
    assert_same(load(w).run(list(expected), {"a": A, "b": B}), list(expected.values()))


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("names", NAMES, ids=str)
def test_each_listed_name_leads_to_its_tensor(load, names, signed):
    w = sum_and_difference(names)
    if signed:
        w.sign("main", 0, {"a": 0, "b": 1}, {"sum": 2, "difference": 3})
    session = load(w)
    feed = {each.name: x for each, x in zip(session.get_inputs(), [A, B], strict=True)}
    assert_same(session.run([each.name for each in session.get_outputs()], feed), [A + B, A - B])


def test_only_a_name_that_would_mislead_changes(load):
    session = load(sum_and_difference(["x", "x", "x", "y"]))
    names = [each.name for each in session.get_inputs() + session.get_outputs()]
    assert names == ["x", "x#1", "x", "y"]


def test_a_signature_that_names_an_inner_tensor(load, package):
    w = Writer()
    inner = w.tensor(name="y")
    w.op("NEG", [w.input(A, name="x")], [inner])
    w.op("SQUARE", [inner], [w.output(name="y")])
    w.sign("main", 0, {}, {"negated": inner})
    with pytest.raises(package.InvalidArgument, match='no output "negated"'):
        load(w).run(["negated"], {"x": A})


def test_a_key_that_is_the_name_of_another_subgraph(load):
    w = Writer()
    w.op("NEG", [w.input(A, name="x")], [w.output()])
    w.graph.name = "main"
    w.begin_subgraph()
    w.op("SQUARE", [w.input(A, name="x")], [w.output()])
    w.sign("main", 1, {"x": 0}, {"y": 1})
    assert_same(load(w, entry="main").run(["y"], {"x": A}), [A * A])
    assert_same(load(w).run(None, {"x": A}), [-A])


def test_branches_and_variables_whose_tensors_share_one_name(load):
    w = Writer()
    flag, x = w.input(np.array([True])), w.input(np.float32([[1, 2]]))
    for weight in (1, -1):
        matrices = [w.constant(weight * np.eye(2, dtype=np.float32)) for _ in range(2)]
        state = w.tensor(shape=[1, 2], isVariable=True)
        w.op(
            "RNN",
            [x, *matrices, w.constant(B), state],
            [w.output(shape=[1, 2])],
            table("RNNOptions"),
        )
    options = table("IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=1)
    w.op("IF", [flag, *w.graph.outputs], [w.output(shape=[1, 2])], options)
    w.sign("main", 0, {"flag": flag, "x": x}, dict(zip("abc", w.graph.outputs, strict=True)))
    w.begin_subgraph()
    w.op("SUB", [w.input(A[None]), w.input(A[None])], [w.output(shape=[1, 2])])
    for subgraph in w.model.subgraphs:
        for tensor in subgraph.tensors:
            tensor.name = "t"
    peer, session = Interpreter(model_content=w.bytes()).get_signature_runner("main"), load(w)
    feed = dict(zip(["flag", "x"], w.fed, strict=True))
    for _ in range(3):
        expected = peer(**feed)
        assert_same(session.run(list(expected), feed), list(expected.values()))
