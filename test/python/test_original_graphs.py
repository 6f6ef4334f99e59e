"""Files of 2019 as wholes: layouts, node order, quantization, subgraphs, and bad ones."""

import flatbuffers
import numpy as np
import pytest
from ms_2019 import NC4HW4, NCHW, NHWC, Subgraph, save, table

RANDOM = np.random.default_rng(1)
# A cube, so that the dims alone cannot tell the layouts apart.
X = RANDOM.standard_normal((1, 5, 5, 5)).astype(np.float32)
W = RANDOM.standard_normal((5, 5, 1, 1)).astype(np.float32)
Y = np.einsum("nchw,oc->nohw", X, W[:, :, 0, 0])


def last(x):
    return x.transpose(0, 2, 3, 1).copy()


def packed(x):
    padded = np.pad(x, [(0, 0), (0, -x.shape[1] % 4), (0, 0), (0, 0)])
    lanes = padded.reshape(len(x), -1, 4, *x.shape[2:]).transpose(0, 1, 3, 4, 2)
    return np.frombuffer(lanes.tobytes(), np.uint8)


@pytest.fixture
def check(skiff, tmp_path):
    def run(graph, *expected, atol=1e-5):
        outputs = skiff.run(save(tmp_path / "model.ms", graph), graph.fed)
        for actual, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(actual, wanted, atol=atol, rtol=0, strict=True)

    return run


def convolution(source=NCHW, result=NCHW, **fields):
    graph = Subgraph()
    x = graph.input(last(X) if source == NHWC else X, format=source)
    graph.outputs = [graph.like(Y, format=result)]
    graph.node("Conv2D", [x, graph.constant(W)], graph.outputs, name="conv", **fields)
    return graph


@pytest.mark.parametrize("source", [NCHW, NHWC, NC4HW4])
@pytest.mark.parametrize("result", [NCHW, NHWC, NC4HW4])
def test_layouts(check, source, result):
    check(convolution(source, result), last(Y) if result == NHWC else Y)


@pytest.mark.parametrize("label", [NCHW, NHWC])
def test_last_convolution_gives_channels_last(check, label):
    graph = convolution(result=label, isLastConv=True)
    graph.outputs.append(graph.like(Y, format=label))
    graph.node("Activation", graph.outputs[:1], graph.outputs[1:], type=1)
    check(graph, last(Y), last(Y).clip(0))


@pytest.mark.parametrize("layout", [NHWC, NC4HW4])
def test_constants_in_other_layouts(check, layout):
    def constant(value):
        if layout == NHWC:
            return graph.constant(last(value), format=NHWC)
        return graph.constant(value, format=NC4HW4, data=packed(value))

    graph = Subgraph()
    middle, graph.outputs = graph.like(Y), [graph.like(Y)]
    graph.node("Conv2D", [graph.input(X), constant(W)], [middle])
    graph.node("Add", [middle, constant(X)], graph.outputs)
    check(graph, Y + X)


def test_the_operator_format_counts_where_the_tensors_have_none(check):
    graph = Subgraph()
    x = last(X)[:, :3, :4]
    graph.outputs = [graph.like(last(Y)[:, :3, :4])]
    graph.node("Conv2D", [graph.input(x), graph.constant(W)], graph.outputs, format=1)
    check(graph, last(Y)[:, :3, :4])


def test_any_node_order_and_what_writers_leave_out(check):
    graph = Subgraph()
    x, first, second = (
        graph.input(X),
        graph.tensor(None, refCount=7),
        graph.tensor([1, 125]),
    )
    stale = graph.constant(np.ones((1, 125), np.float32), refCount=0, offset=-1)
    literal = graph.tensor([2], "int32", refCount=999)
    graph.node("Exp", [second], [stale])
    graph.node("Reshape", [first, literal], [second])
    graph.node("Mul", [x, graph.constant(np.float32(0.25), dims=None)], [first])
    graph.nodes[0][2]["attr"] = None
    check(graph, np.exp(X / 4).reshape(1, 125))


def test_outputs_are_named_after_their_nodes(skiff, tmp_path):
    skiff.run(save(tmp_path / "model.ms", convolution()), [X])
    assert [path.name for path in tmp_path.glob("outputs-*/*")] == ["0-conv.npy"]


def test_each_subgraph_is_an_entry(skiff, tmp_path):
    second = Subgraph("other")
    second.outputs = [second.like(X)]
    second.node("Exp", [second.input(X)], second.outputs)
    model = save(tmp_path / "model.ms", convolution(), second)
    np.testing.assert_allclose(skiff.run(model, [X])[0], Y, atol=1e-5)
    np.testing.assert_allclose(skiff.run(model, [X], "--entry", "other")[0], np.exp(X), rtol=1e-5)


@pytest.mark.parametrize("bias_has_scale", [True, False])
def test_quantized_convolution(check, bias_has_scale):
    x = RANDOM.integers(0, 256, (1, 3, 4, 4), np.uint8)
    w = RANDOM.integers(-127, 128, (2, 3, 1, 1), np.int8)
    bias, scales = np.int32([900, -4000]), np.float32([0.01, 0.002])
    sums = np.einsum("nchw,oc->nohw", x - 51.0, w[:, :, 0, 0]) + bias.reshape(2, 1, 1)
    y = np.round(sums * 0.02 * scales.reshape(2, 1, 1) / 0.1 + 100).clip(0, 255).astype(np.uint8)
    graph = Subgraph()
    operands = [
        graph.input(x, quantization={"min": [-1.02], "max": [4.08]}),
        graph.constant(w, quantization={"scale": scales}),
        graph.constant(bias, quantization={"scale": scales * 0.02} if bias_has_scale else {}),
    ]
    graph.outputs = [graph.like(y, quantization={"scale": [0.1], "zero_point": [100]})]
    graph.node("Conv2D", operands, graph.outputs, hasBias=True)
    check(graph, y, atol=1)


def test_quantized_weights_and_a_range_on_floats(check):
    w = np.int8([[-128, 0, 127], [1, 2, 3]])
    ranges = {"min": [0, -2.55, -1.28], "max": [2.55, -1, 1.27], "dimension": 1}
    graph = Subgraph()
    x = graph.input(np.eye(2, dtype=np.float32), quantization={"min": [0], "max": [0.5]})
    graph.outputs = [graph.tensor([2, 3])]
    graph.node("MatMul", [x, graph.constant(w, quantization=ranges)], graph.outputs)
    check(graph, np.float32([[0, -1.27, 1.27], [1.29, -1.25, 0.03]]))


def set_tensor(index, **fields):
    return lambda graph: graph.tensors[index].update(fields)


def set_node(**fields):
    return lambda graph: graph.nodes[0][2].update(fields)


def set_table(**fields):
    return lambda graph: graph.nodes[0][1].update(fields)


# In convolution(), tensor 0 is the input, 1 the output and 2 the weights.
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (set_node(inputIndex=[0, 3]), "index 3 is out of range"),
        (set_node(inputIndex=[0, -1]), "index 4294967295 is out of range"),
        (set_node(outputIndex=[9]), "index 9 is out of range"),
        (set_node(inputIndex=[1, 2]), "cycle"),
        (set_node(inputIndex=None), "has 0 inputs"),
        (set_node(outputIndex=[0]), "already has a value"),
        (set_node(tag=0), "has no operator"),
        (set_node(tag=120), "operator tag 120"),
        (set_table(hasBias=True), "has 2 inputs, but needs 3"),
        (set_table(strideH=-1), "strides"),
        (set_table(padMode=3), "pad mode 3"),
        (set_table(activationType=11), "activation type 11"),
        (set_table(group=2), "channels"),
        (
            set_tensor(1, dims=[1, 5, 5, 4]),
            "stored with dims [1,5,5,4], but it computes [1,5,5,5]",
        ),
        (set_tensor(1, dataType=3), "stored as int32"),
        (set_tensor(0, dims=[1, 5, -5, 5]), "negative"),
        (set_tensor(0, dims=[2**31 - 1] * 4), "large"),
        (set_tensor(0, dataType=5), "data type 5"),
        (set_tensor(0, format=7), "format 7"),
        (set_tensor(2, data=[0] * 96), "holds 96 bytes"),
        (set_tensor(2, data=None), "no data and no producer"),
        (set_tensor(2, format=NC4HW4), "takes 160 in NC4HW4"),
        (
            set_tensor(0, dataType=4, quantization={"min": [1], "max": [0]}),
            "not an interval",
        ),
        (lambda graph: graph.outputs.append(40), "out of range"),
        (lambda graph: graph.nodes.clear(), "has no nodes"),
    ],
)
def test_bad_files(skiff, tmp_path, spoil, words):
    graph = convolution()
    spoil(graph)
    assert words in skiff.refusal("inspect", save(tmp_path / "model.ms", graph))


@pytest.mark.parametrize(
    ("kind", "words"),
    [(None, "MindSpore Lite"), (b"MSL2", "MindSpore Lite"), (0.5, "0.5 and 0.6")],
)
def test_unrelated_formats(skiff, tmp_path, kind, words):
    builder = flatbuffers.Builder()
    fields = {
        "name": "add",
        "tag": 21,
        "attr": table(builder, "", {}),
        "inputIndex": [0, 0],
    }
    nodes = {"nodes": [table(builder, "name:s tag:b attr:t inputIndex:I", fields)]}
    if kind == 0.5:
        subgraph = table(builder, "name:s inputIndex:I outputIndex:I mempoolSize nodes:T", nodes)
        builder.Finish(table(builder, "name:s mempoolCfg:t subgraphs:T", {"subgraphs": [subgraph]}))
    else:
        layout = "name:s version:s fmkType inputIndex:I outputIndex:I mempoolSize nodes:T"
        builder.Finish(table(builder, layout, {"version": "0.7", **nodes}), kind)
    (tmp_path / "model.ms").write_bytes(builder.Output())
    assert words in skiff.refusal("inspect", tmp_path / "model.ms")
