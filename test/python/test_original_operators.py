"""Each operator of 2019, from a file, against NumPy and ONNX's reference evaluator."""

import numpy as np
import pytest
from ms_2019 import NHWC, OPERATORS, Subgraph, save
from onnx import helper
from onnx.reference import ReferenceEvaluator

RANDOM = np.random.default_rng(2019)
SAME, VALID, CAFFE = 1, 2, 4
CASES = []


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def onnx_op(op, *inputs, **attributes):
    feeds = {f"x{index}": value for index, value in enumerate(inputs)}
    return ReferenceEvaluator(helper.make_node(op, list(feeds), ["y"], **attributes)).run(
        None, feeds
    )[0]


def case(op, inputs, expected, weights=(), image=False, **attributes):
    """With `image`, the case also runs with its inputs and its result in NHWC."""
    CASES.append(pytest.param(op, inputs, weights, expected, attributes, 0, id=op))
    if image:
        last = [x.transpose(0, 2, 3, 1).copy() for x in [*inputs, expected]]
        CASES.append(
            pytest.param(op, last[:-1], weights, last[-1], attributes, NHWC, id=f"{op}-NHWC")
        )


def channels(values):
    return values.reshape(1, -1, 1, 1)


def pads(up, left, down, right):
    return {"padUp": up, "padLeft": left, "padDown": down, "padRight": right}


def by_group(x, weights, **attributes):
    """A transposed convolution of each pair of parts on its own."""
    parts = zip(x, weights, strict=True)
    return np.concatenate([onnx_op("ConvTranspose", *part, **attributes) for part in parts], 1)


X, Y = normal(2, 4, 7, 6), normal(2, 4, 7, 6)
A, B, C = normal(4), normal(4), normal(4)
VARIANCE = np.abs(normal(4)) + 0.1


def convolutions():
    w, bias = normal(6, 4, 3, 2), normal(6)
    y = onnx_op("Conv", X, w, bias, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 2, 1])
    fields = {"strideH": 2, "dilateW": 2, "hasBias": True, **pads(1, 0, 2, 1)}
    case("Conv2D", [X], y.clip(0, 6), [w, bias], True, activationType=3, **fields)
    # As the exporter wrote it: SAME without pads, and the kernel's sizes swapped.
    y = onnx_op("Conv", X, w, strides=[2, 2], pads=[1, 0, 1, 0])
    case("Conv2D", [X], y, [w], padMode=SAME, strideH=2, strideW=2, kernelH=2, kernelW=3)
    w = normal(6, 2, 3, 3)
    case("Conv2D", [X], onnx_op("Conv", X, w, group=2), [w], True, group=2, padMode=CAFFE)
    for multiplier in (1, 2):
        w, bias = normal(4, multiplier, 3, 3), normal(4 * multiplier)
        y = onnx_op("Conv", X, w.reshape(-1, 1, 3, 3), bias, group=4, pads=[1, 1, 1, 1])
        case("DepthwiseConv2D", [X], y, [w, bias], True, hasBias=True, padMode=SAME)
        y = by_group(np.split(X, 4, 1), np.split(w, 4), strides=[2, 2], pads=[1, 0, 0, 1])
        fields = {"strideH": 2, "strideW": 2, "hasBias": True, **pads(1, 0, 0, 1)}
        case("DeDepthwiseConv2D", [X], y + channels(bias), [w, bias], True, **fields)
    w = normal(4, 3, 3, 3)
    y = onnx_op("ConvTranspose", X, w, strides=[2, 2])
    case("DeConv2D", [X], y, [w], True, strideH=2, strideW=2, padMode=VALID)
    case("DeConv2D", [X], y[:, :, :14, :12], [w], strideH=2, strideW=2, padMode=SAME)
    y = by_group(np.split(X, 2, 1), np.split(w, 2), pads=[1, 1, 1, 1])
    case("DeConv2D", [X], y.clip(0), [w], group=2, activationType=1, **pads(1, 1, 1, 1))


def pooled(reduce, window, stride, before, size):
    y = np.empty((*X.shape[:2], *size), np.float32)
    for row, column in np.ndindex(size):
        top, left = row * stride - before[0], column * stride - before[1]
        part = X[:, :, max(top, 0) : top + window[0], max(left, 0) : left + window[1]]
        y[:, :, row, column] = reduce(part, (2, 3))
    return y


def pooling():
    for mode, reduce in enumerate((np.max, np.mean)):
        fields = {
            "poolingMode": mode,
            "windowH": 3,
            "windowW": 3,
            "strideH": 2,
            "strideW": 2,
        }
        for pad_mode, stored, before, size in [
            (VALID, (0, 0, 0, 0), (0, 0), (3, 2)),
            (VALID, (1, 1, 1, 1), (1, 1), (4, 3)),
            (SAME, (0, 0, 0, 0), (1, 0), (4, 3)),
            (CAFFE, (0, 0, 0, 0), (0, 0), (3, 3)),
            (CAFFE, (1, 1, 1, 1), (1, 1), (4, 4)),
            (0, (0, 0, 0, 0), (0, 0), (3, 2)),
            (0, (0, 0, 0, 0), (0, 0), (3, 3)),
            (0, (0, 0, 0, 0), (1, 0), (4, 3)),
        ]:
            y = pooled(reduce, (3, 3), 2, before, size)
            case(
                "Pooling",
                [X],
                y,
                image=mode == 0,
                padMode=pad_mode,
                **fields,
                **pads(*stored),
            )
        y = reduce(X, (2, 3), keepdims=True)
        case("Pooling", [X], y, poolingMode=mode, windowH=7, windowW=6, padMode=SAME)
    case("Pooling", [X], X.mean((2, 3), keepdims=True), image=True, poolingMode=2)
    y = pooled(np.max, (3, 2), 1, (0, 0), (5, 5))
    case("Pooling", [X], y, windowH=3, windowW=2)
    case("Pooling", [X], y, windowH=2, windowW=3)  # as the exporter wrote it


def resizing():
    def stretch(x, axis, positions):
        grid = np.arange(x.shape[axis])
        return np.apply_along_axis(lambda line: np.interp(positions, grid, line), axis, x)

    rows, columns = np.arange(10) * 7 / 10, np.arange(4) * 6 / 4
    size = {"newHeight": 10, "newWidth": 4, "image": True}
    case("Resize", [X], stretch(stretch(X, 2, rows), 3, columns), **size)
    y = stretch(stretch(X, 2, np.linspace(0, 6, 10)), 3, np.linspace(0, 5, 4))
    case("Resize", [X], y, alignCorners=True, **size)
    case(
        "Resize",
        [X],
        X[:, :, rows.astype(int)][..., columns.astype(int)],
        method=1,
        **size,
    )


def element_wise():
    x = X * 4
    for kind, y in enumerate(
        [
            x,
            x.clip(0),
            1 / (1 + np.exp(-x)),
            x.clip(0, 6),
            np.where(x > 0, x, np.expm1(x)),
            np.where(x > 0, x, 0.2 * x),
            np.abs(x),
            x.clip(-1, 1),
            x / (1 + np.abs(x)),
            np.logaddexp(0, x),
            np.tanh(x),
        ]
    ):
        case("Activation", [x], y, type=kind)
    for mode, (op, f) in enumerate(
        {"Mul": np.multiply, "Add": np.add, "Maximum": np.maximum}.items()
    ):
        case(op, [X, Y], f(X, Y), image=True)
        case(op, [X], f(X, channels(A)), [channels(A)], True)
        case(op, [A[:1], X], f(A[0], X))
        case("Eltwise", [X, Y], f(X, Y), mode=mode)
    case("Add", [X], X + channels(A), [A], True)
    case("BiasAdd", [X], X + channels(A), [A], True, axis=[1])
    case("BiasAdd", [X], X + Y[0, 0, 0], [Y[0, 0, 0]], axis=[3])
    case("Scale", [X], X * channels(A) + channels(B), [A, B], True)
    y = (X - channels(C)) / np.sqrt(channels(VARIANCE) + 0.01)
    case("CaffeBatchNorm", [X], y, [C, VARIANCE], True, epsilon=0.01)
    y = y * channels(A) + channels(B)
    case("FusedBatchNorm", [X], y, [A, B, C, VARIANCE], True, epsilon=0.01)
    case("CaffePReLU", [X], np.where(X > 0, X, X * channels(A)), [A], True)
    case("CaffePReLU", [X], np.where(X > 0, X, X * A[0]), [A[:1]], channelShared=True)
    case("Power", [X], (X * 0.5 + 4) ** 1.5, power=1.5, scale=0.5, shift=4)
    case("Power", [X], np.full_like(X, 9), power=2, shift=3)  # an absent scale is 0
    case("Exp", [X], np.exp(X))
    case("Cast", [x], x.astype(np.int32))
    case("Cast", [x], x.astype(np.float16))
    case("Cast", [np.uint8([0, 7, 255])], np.float32([0, 7, 255]), srcT=4)


def reductions():
    for axis in (1, -1):
        case(
            "SoftMax",
            [X],
            np.exp(X) / np.exp(X).sum(axis, keepdims=True),
            axis=[axis, 0],
        )
    case("Mean", [X], X.mean((2, 3), keepdims=True), axis=[2, -1], keepDims=True)
    case("Mean", [X], X.mean(1), axis=[1])
    case("Mean", [X], X.mean().reshape(1))
    case(
        "ArgMax",
        [X],
        X.argmax(1, keepdims=True).astype(np.float32),
        axis=1,
        keepDims=True,
    )
    case("ArgMax", [X], X.argmax(-1).astype(np.int32), axis=-1, topK=1)
    case("ArgMax", [X], X.max(2), axis=2, outMaxValue=True)
    case("ArgMax", [X], np.argsort(-X, 1)[:, :3].astype(np.float32), axis=1, topK=3)
    case("ArgMax", [X], -np.sort(-X, 1)[:, :2], axis=1, topK=2, outMaxValue=True)
    y = np.argsort(-X.reshape(2, 1, -1))[..., :2].astype(np.int32)
    case("ArgMax", [X], y, topK=2, axisType=2)
    w, bias = normal(5, 168), normal(5)
    case("FullConnection", [X], X.reshape(2, -1) @ w.T + bias, [w, bias], hasBias=True)
    w = normal(5, 42)
    case("FullConnection", [X], X.reshape(2, 4, 42) @ w.T, [w], axis=2)
    case("FullConnection", [X], X.reshape(8, 42) @ w.T, [w], axis=2)
    a, b = normal(3, 5), normal(5, 4)
    case("MatMul", [a, b], a @ b)
    case("MatMul", [a.T.copy()], a @ b, [b.T.copy()], transposeA=True, transposeB=True)


def movement():
    case("Concat", [X, Y[:, :, :2], X], np.concatenate([X, Y[:, :, :2], X], 2), axis=-2)
    case("Stack", [X, Y], np.stack([X, Y], 2), axis=2)
    case("Stack", [A[:1], B[:1]], np.float32([A[0], B[0]]), isScale=[1, 1])
    case("Reshape", [X], X.reshape(2, 28, 6), shape=[0, -1, 6])
    case("Reshape", [X], X.reshape(8, 42), [np.int32([-1, 42])])
    case("Reshape", [X], X.reshape(2, 168))
    case("Squeeze", [X[:1, :, :1]], X[0, :, 0])
    case("Squeeze", [X[:1, :, :1]], X[:1, :, 0], axis=[-2])
    case("ExpandDims", [X], X[:, None], dim=1)
    case("ExpandDims", [X], X[:, :, :, None], dim=-2)
    case("NetOutput", [X], X)
    case("Tile", [X], np.tile(X, (1, 2, 1, 3)), multiples=[1, 2, 1, 3])
    for mode, name in enumerate(["constant", "reflect", "symmetric"]):
        y = np.pad(X, [(0, 0), (1, 0), (2, 3), (0, 4)], name)
        case("Pad", [X], y, paddingmode=mode, paddings=[0, 0, 1, 0, 2, 3, 0, 4])
    case("CaffeCrop", [X, Y[:1, :1, :3, :2]], X[:, :, 1:4, 4:6], axis=2, offsets=[1, 4])
    case("CaffeCrop", [X, Y[:, :2, :3, :2]], X[:, 2:4, 2:5, 2:4], axis=1, offsets=[2])
    case(
        "Slice",
        [X],
        X[:1, 1:-1, 6:0:-2],
        begin=[0, 1, 6],
        end=[1, -1, 0],
        stride=[0, 1, -2],
    )
    lists = {"begin": [1, 3, 2, 5], "end": [2, 3, 1, 1], "stride": [1, 2, -1, -2]}
    case(
        "StridedSlice",
        [X],
        X[1, :3:2, 2::-1, 5:1:-2],
        beginMask=2,
        endMask=4,
        shrinkAxisMask=1,
        **lists,
    )
    case(
        "StridedSlice",
        [X],
        X[1:2, None, ..., 5:1:-2],
        newAxisMask=2,
        ellipsisMask=4,
        **lists,
    )
    case("Range", [], np.arange(2, 12, 3, dtype=np.int32), start=2, limit=12, delta=3)
    case("Range", [], np.float32([5, 3, 1]), start=5, limit=0, delta=-2)


def detection():
    # Box 1 overlaps box 0 and scores less. Box 2 is moved by half its height, and doubled in width.
    anchors = np.float32([[0.5, 0.5, 1, 1], [0.5, 0.6, 1, 1], [5, 5, 2, 1], [9, 9, 1, 1]])
    boxes = np.zeros((1, 4, 4), np.float32)
    boxes[0, 2] = [5, 0, 0, 4 * np.log(2)]
    scores = np.float32([[[1, 0.9, 0], [0, 0.7, 0.6], [0, 0.1, 0.8], [1, 0.2, 0.1]]])
    fields = {"yScale": 10, "xScale": 8, "hScale": 5, "wScale": 4, "NumClasses": 2}
    fields |= {"NmsIouThreshold": 0.5, "NmsScoreThreshold": 0.3, "MaxDetections": 3}
    fields |= {"MaxClassesPreDetection": 1, "DetectionsPreClass": 2}
    for regular, third, label, score in [
        (False, [0, 0, 0, 0], 0, 0),
        (True, [0, 0.1, 1, 1.1], 1, 0.6),
    ]:
        found = [
            [[[0, 0, 1, 1], [5, 4, 7, 6], third]],
            [[0, 1, label]],
            [[0.9, 0.8, score]],
            [2 + regular],
        ]
        expected = [np.float32(each) for each in found]
        case(
            "DetectionPostProcess",
            [boxes, scores],
            expected,
            [anchors],
            UseRegularNms=regular,
            **fields,
        )


for add_cases in (
    convolutions,
    pooling,
    resizing,
    element_wise,
    reductions,
    movement,
    detection,
):
    add_cases()


def test_every_operator_has_a_case():
    assert len(OPERATORS) == 37
    assert {each.values[0] for each in CASES} == set(OPERATORS)


@pytest.mark.parametrize(("op", "inputs", "weights", "expected", "attributes", "layout"), CASES)
def test_operator(skiff, tmp_path, op, inputs, weights, expected, attributes, layout):
    expected = expected if isinstance(expected, list) else [expected]
    expected = [y.astype(np.float32) if y.dtype == np.float64 else y for y in expected]
    graph = Subgraph()
    operands = [graph.input(x, format=layout) for x in inputs] + [
        graph.constant(w) for w in weights
    ]
    graph.outputs = [graph.like(y, format=layout) for y in expected]
    graph.node(op, operands, graph.outputs, **attributes)
    original = save(tmp_path / "original.ms", graph)
    skiff("convert", original, "-o", tmp_path / "converted.ms")
    for model in (original, tmp_path / "converted.ms"):
        for actual, wanted in zip(skiff.run(model, inputs), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-5, strict=True)
