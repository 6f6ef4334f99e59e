"""Inputs that a model cannot take are their own fault, and a model that takes none is its own."""

import numpy as np
import pytest
from c_session import CSession
from onnx import helper
from onnx_graphs import Graph, declare, floats, ints, peer_session, save, untyped


def opened(graph, *axes):
    """The model with these axes of each input left open."""
    model = graph.model()
    for value in model.graph.input:
        for axis, extent in enumerate(value.type.tensor_type.shape.dim):
            if axis in axes:
                extent.Clear()
    return model


def zeros(*shape):
    return np.zeros(shape, np.float32)


def small_picture(g):
    x = g.op("Conv", g.input(1, 3, 2, 2), g.values(4, 3, 3, 3), strides=[16, 16], pads=[1] * 4)
    g.output("Conv", x, g.values(4, 4, 3, 3))
    return opened(g, 0, 2, 3), {"x0": zeros(1, 3, 64, 64)}, 'input "x0" [1,3,2,2]', "Conv"


def picture_of_another_size(g):
    x = g.op("Conv", g.input(1, 3, 20, 20), g.values(4, 3, 3, 3), strides=[2, 2])
    g.output("Gemm", g.op("Flatten", x), g.values(4 * 13 * 13, 5))
    return opened(g, 0, 2, 3), {"x0": zeros(1, 3, 28, 28)}, 'input "x0" [1,3,20,20]', "MatMul"


def wrong_channels(g):
    g.output("Conv", g.input(1, 4, 8, 8), g.values(2, 3, 5, 5))
    return opened(g, 0, 1, 2, 3), {"x0": zeros(1, 3, 8, 8)}, 'input "x0" [1,4,8,8]', "Conv"


def short_for_a_dilation(g):
    g.output("Conv", g.input(1, 1, 100), g.values(1, 1, 2), dilations=[512])
    return opened(g, 2), {"x0": zeros(1, 1, 600)}, 'input "x0" [1,1,100]', "Conv"


def short_audio(g):
    x = g.op("Conv", g.input(1, 1, 200), g.values(4, 1, 1024), strides=[512], pads=[512, 512])
    g.output("Conv", x, g.values(4, 4, 3))
    return opened(g, 0, 2), {"x0": zeros(1, 1, 4000)}, 'input "x0" [1,1,200]', "Conv"


def short_for_a_slice(g):
    g.output("Add", g.op("Slice", g.input(1, 3), ints(1000), ints(1007), ints(1)), g.values(1, 7))
    return opened(g, 1), {"x0": zeros(1, 2000)}, 'input "x0" [1,3]', "Binary"


def wrong_channels_for_groups(g):
    g.output("Conv", g.input(1, 4, 8, 8), g.values(8, 3, 3, 3), group=2)
    return opened(g, 0, 1, 2, 3), {"x0": zeros(1, 6, 8, 8)}, 'input "x0" [1,4,8,8]', "Conv"


def inputs_that_disagree(g):
    g.output("Add", g.op("Relu", g.input(2, 3)), g.input(5, 3))
    g.output("Neg", g.input(4, 3))
    return opened(g, 0), {"x1": zeros(2, 3)}, 'inputs "x0" [2,3] and "x1" [5,3]:', "Binary"


def unlike_a_constant(g):
    g.output("Concat", g.input(1, 2, 2), g.values(1, 3, 7), axis=0)
    return opened(g, 1, 2), {"x0": zeros(1, 3, 7)}, 'input "x0" [1,2,2]', "Concat"


def does_not_divide(g):
    g.output("Reshape", g.input(10), ints(-1, 77))
    return opened(g, 0), {"x0": zeros(154)}, 'input "x0" [10]', "Reshape"


def wrong_for_an_attribute(g):
    g.output("DepthToSpace", g.input(1, 5, 2, 2), blocksize=7)
    return opened(g, 1), {"x0": zeros(1, 49, 2, 2)}, 'input "x0" [1,5,2,2]', "DepthToSpace"


def longer_than_the_positions(g):
    x = g.input(1, 600, 4)
    length = g.op("Shape", x, start=1, end=2)
    g.output("Add", x, g.op("Slice", g.values(1, 512, 4), ints(0), length, ints(1)))
    return opened(g, 0, 1), {"x0": zeros(1, 9, 4)}, 'input "x0" [1,600,4]', "Binary"


def impossible_value(g):
    g.output("Reshape", g.input(2, 3), g.feed(ints(5, 7)))
    return g.model(), {"x1": ints(3, 2)}, 'input "x1" [2] holding 5,7', "Reshape"


def open_rank(g):
    g.output("Transpose", g.input(2, 3), perm=[2, 0, 1])
    model = g.model()
    model.graph.input[0].type.tensor_type.ClearField("shape")
    return model, {"x0": zeros(1, 2, 3)}, 'input "x0" [2,3]', "Transpose"


def found_only_in_the_run(g):
    g.output("Add", g.op("NonZero", g.feed(floats(1, 0, 1, 1))), ints(1, 2, 3, 4))
    return g.model(), {"x0": floats(1, 1, 1, 1)}, 'input "x0" [4]', "Binary"


def within_a_loop(g):
    flag = np.array(True)
    nodes = [
        helper.make_node("Identity", ["on"], ["still"]),
        helper.make_node("Add", ["a", "w0"], ["b"]),
    ]
    inputs = [declare("i", np.array(0)), declare("on", flag), untyped("a")]
    body = helper.make_graph(nodes, "body", inputs, [declare("still", flag), untyped("b")])
    g.operand(g.values(7))
    g.output("Loop", np.array(2), flag, g.input(3), body=body)
    return opened(g, 0), {"x0": zeros(7)}, 'input "x0" [3]', "Binary"


@pytest.mark.parametrize(
    "case",
    [
        small_picture,
        picture_of_another_size,
        wrong_channels,
        short_for_a_dilation,
        short_audio,
        short_for_a_slice,
        wrong_channels_for_groups,
        inputs_that_disagree,
        unlike_a_constant,
        does_not_divide,
        wrong_for_an_attribute,
        longer_than_the_positions,
        impossible_value,
        open_rank,
        found_only_in_the_run,
        within_a_loop,
    ],
)
def test_the_inputs_are_blamed(package, skiff, case):
    graph = Graph()
    model, mended, inputs, op = case(graph)
    session = package.InferenceSession(model.SerializeToString())
    with pytest.raises(package.InputMismatch) as caught:
        session.run(None, graph.feeds)
    assert isinstance(caught.value, package.InvalidArgument)
    assert isinstance(caught.value, package.InvalidModel)
    refusal = skiff.refusal("run", save(skiff, model), *skiff.input_flags(graph.feeds))
    for message in (str(caught.value), refusal):
        assert inputs in message and f"({op})" in message
    # The model was never at fault, and the session goes on.
    feed = graph.feeds | mended
    expected = peer_session(model.SerializeToString()).run(None, feed)
    assert [x.shape for x in session.run(None, feed)] == [x.shape for x in expected]


def weights_of_another_width(g):
    g.output("MatMul", g.input(2, 3), g.values(4, 5))
    return opened(g, 0)


def layers_that_disagree(g):
    x = g.op("Conv", g.input(1, 3, 16, 16), g.values(4, 3, 3, 3))
    g.output("Conv", x, g.values(4, 5, 3, 3))
    return opened(g, 0, 2, 3)


def branches_that_disagree(g):
    x = g.input(1, 3, 16, 16)
    g.output("Add", x, g.op("Conv", x, g.values(4, 3, 1, 1)))
    return opened(g, 0, 2, 3)


def constants_that_disagree(g):
    g.output("Mul", g.input(2), g.op("Add", g.values(2), g.values(3)))
    return opened(g, 0)


def no_such_axis(g):
    g.output("Softmax", g.input(2, 3), axis=5)
    return opened(g, 0, 1)


def fixed_shapes(g):
    g.output("Add", g.input(2, 3), g.input(5, 3))
    return g.model()


@pytest.mark.parametrize(
    "case",
    [
        weights_of_another_width,
        layers_that_disagree,
        branches_that_disagree,
        constants_that_disagree,
        no_such_axis,
        fixed_shapes,
    ],
)
def test_a_model_that_takes_nothing_is_blamed(package, case):
    graph = Graph()
    model = case(graph)
    with pytest.raises(package.InvalidModel, match="^node") as caught:
        package.InferenceSession(model.SerializeToString()).run(None, graph.feeds)
    assert caught.type is package.InvalidModel


def test_shapes_that_come_as_options(package, skiff, tmp_path):
    path = save(skiff, does_not_divide(Graph())[0])
    with pytest.raises(package.InputMismatch, match=r'"x0" \[10\] \(its max_shape\)'):
        package.InferenceSession(path, max_shape={"x0": [10]})
    with pytest.raises(package.InputMismatch, match=r'"x0" \[10\]'):
        package.convert(path, tmp_path / "fixed.ms", shapes={"x0": [10]})
    for command in (["bench"], ["inspect"], ["verify"], ["convert", "-o", tmp_path / "fixed.ms"]):
        for flag in ("--shape", "--max-shape"):
            assert 'cannot take input "x0" [10]' in skiff.refusal(*command, path, flag, "x0=10")
    assert not (tmp_path / "fixed.ms").exists()


def test_a_mask_that_does_not_grow_with_its_cache(package):
    graph = Graph()
    history = graph.output("Concat", graph.input(1), graph.input(1), axis=0)
    graph.output("Add", history, graph.input(1))
    session = package.InferenceSession(opened(graph, 0).SerializeToString(), state={history: "x0"})
    for length in range(1, 5):
        session.run(None, {"x1": zeros(1), "x2": zeros(length)})
    for length in (4, 2, 900):
        with pytest.raises(package.InputMismatch, match=rf'"x2" \[{length}\]'):
            session.run(None, {"x1": zeros(1), "x2": zeros(length)})
    assert session.run(None, {"x1": zeros(1), "x2": zeros(5)})[0].shape == (5,)


def test_an_index_that_follows_from_a_shape_names_the_input(package):
    graph = Graph()
    length = graph.op("Size", graph.input(9))
    graph.output("Gather", graph.values(8), graph.op("Range", np.array(0), length, np.array(1)))
    session = package.InferenceSession(opened(graph, 0).SerializeToString())
    with pytest.raises(package.RunFailed, match=r'Gather.*input "x0" \[9\]'):
        session.run(None, graph.feeds)


def test_c_callers_see_an_invalid_argument(build, package, skiff):
    graph = Graph()
    package.convert(save(skiff, does_not_divide(graph)[0]), skiff.folder / "model.ms")
    session = CSession(build, skiff.folder / "model.ms")
    session.feed(graph.feeds)
    library = session.library
    for function in (library.skiff_session_prepare, library.skiff_session_run):
        assert function(session.handle) == 1  # SKIFF_INVALID_ARGUMENT
        assert library.skiff_last_error().startswith(b'the model cannot take input "x0" [10]: node')


def test_probes_keep_the_shape_of_a_constant(package):
    g = Graph()
    shape = g.op("Concat", g.op("Shape", g.input(2)), ints(-1), axis=0)
    g.output("GatherND", g.op("Reshape", g.values(2**16), shape), np.array([[5000, 5000]]))
    session = package.InferenceSession(opened(g, 0).SerializeToString())
    with pytest.raises(package.Error, match="5000"):
        session.run(None, g.feeds)


def test_probes_of_many_open_axes_do_not_overflow(package):
    g = Graph()
    g.output("Reshape", g.input(1, 2, 2, 2, 2, 2), ints(7))
    session = package.InferenceSession(opened(g, *range(6)).SerializeToString())
    with pytest.raises(package.InputMismatch, match='input "x0"'):
        session.run(None, g.feeds)
