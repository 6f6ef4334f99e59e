"""What a version-1 file can hold, but the release's writer never writes: the operators' own tables,
other layouts, ranges in place of scales, and the older policies."""

import numpy as np
import operators
from onnx_graphs import floats, ints
from operators import CUBE, IMAGE, MATRIX, last
from sketch import Sketch, integers, ort, values

NCHW = {"format": "NCHW"}
ACTIVATIONS = {
    "NO_ACTIVATION": lambda x: x,
    "RELU": lambda x: x.clip(0),
    "SIGMOID": lambda x: 1 / (1 + np.exp(-x)),
    "RELU6": lambda x: x.clip(0, 6),
    "ELU": lambda x: np.where(x > 0, x, np.expm1(x)),
    "LEAKY_RELU": lambda x: np.where(x > 0, x, 0.2 * x),
    "ABS": abs,
    "RELU1": lambda x: x.clip(-1, 1),
    "SOFTSIGN": lambda x: x / (1 + abs(x)),
    "SOFTPLUS": lambda x: np.log1p(np.exp(x)),
    "TANH": np.tanh,
}


def case(g, table, operands, expected, result=(), more=(), **fields):
    expected = expected if isinstance(expected, list) else [expected]
    fed = [x if isinstance(x, int) else g.input(x) for x in operands[:1]]
    made = [g.tensor(y, **dict(result)) for y in expected]
    g.add(table, fields, fed + operands[1:], made, **dict(more))
    for index, y in zip(made, expected, strict=True):
        g.output(index, y, table)


def windows(g):
    pads = {"padUp": 1, "padLeft": 0, "padDown": 0, "padRight": 1, "strideH": 2, "strideW": 1}
    theirs = {"pads": [1, 0, 0, 1], "strides": [2, 1]}
    w, bias = values(2, 1, 2, 2), values(2)
    fields = NCHW | pads | {"channelIn": 2, "kernelH": 2, "kernelW": 2, "dilateH": 1, "dilateW": 2}
    fields |= {"padMode": "NOTSET", "hasBias": True, "activationType": "RELU"}
    grouped, depthwise = {"group": 2, "channelOut": 2}, {"channelMultiplier": 1}
    for table, op, own in [
        ("Conv2D", "Conv", grouped),
        ("DepthwiseConv2D", "Conv", depthwise),
        ("DeConv2D", "ConvTranspose", grouped),
        ("DeDepthwiseConv2D", "ConvTranspose", depthwise),
    ]:
        y = ort(op, IMAGE, w, bias, group=2, dilations=[1, 2], **theirs).clip(0)
        case(g, table, [IMAGE, w, bias], y, **fields, **own)
    w = values(1, 2, 2, 2)
    case(g, "Conv2D", [IMAGE, w], ort("Conv", IMAGE, w, auto_pad="SAME_UPPER"), padMode="SAME")
    y = ort("Conv", IMAGE, w)
    operands = [g.input(last(IMAGE), format="NHWC"), g.constant(last(w), format="NHWC")]
    case(g, "Conv2D", operands, y, format="NHWC", padMode="VALID")
    lanes = last(np.pad(w, [(0, 0), (0, 2), (0, 0), (0, 0)]))
    operands = [IMAGE, g.constant(w, format="NC4HW4", data=list(lanes.tobytes()))]
    case(g, "Conv2D", operands, last(y), {"format": "NHWC"}, {"isLastConv": True})

    fields, theirs = NCHW | pads | {"windowH": 2, "windowW": 2}, theirs | {"kernel_shape": [2, 2]}
    y = ort("MaxPool", IMAGE, ceil_mode=1, **theirs)
    case(
        g,
        "Pooling",
        [IMAGE],
        y,
        poolingMode="MAX_POOLING",
        padMode="CAFFE_CEIL_NEW",
        caffeMode=True,
        **fields,
    )
    case(
        g,
        "Pooling",
        [IMAGE],
        ort("AveragePool", IMAGE, **theirs),
        poolingMode="MEAN_POOLING",
        **fields,
    )
    case(g, "Pooling", [IMAGE], ort("GlobalAveragePool", IMAGE), poolingMode="GLOBAL_POOING")
    fields = NCHW | {"newHeight": 3, "newWidth": 2, "preserveAspectRatio": False}
    for method, mode, corners in [
        ("BILINEAR", "linear", "align_corners"),
        ("NEAREST_NEIGHBOR", "nearest", "asymmetric"),
    ]:
        theirs = {"mode": mode, "coordinate_transformation_mode": corners, "nearest_mode": "floor"}
        y = ort("Resize", IMAGE, None, None, ints(1, 2, 3, 2), **theirs)
        case(g, "Resize", [IMAGE], y, method=method, alignCorners=mode == "linear", **fields)


def arithmetic(g):
    x, other = floats(-2.5, -0.25, 0.75, 7), values(4)
    for kind, function in ACTIVATIONS.items():
        case(g, "Activation", [x], function(x), type=kind)
    for table, mode, y in [
        ("Mul", "PROD", x * other),
        ("Add", "SUM", x + other),
        ("Maximum", "MAXIMUM", np.maximum(x, other)),
    ]:
        case(g, table, [x, other], y, **({} if table == "Mul" else NCHW))
        case(g, "Eltwise", [x, other], y, mode=mode, **NCHW)
    case(g, "Power", [x], (x / 2 + 4) ** 1.5, power=1.5, scale=0.5, shift=4)
    case(g, "Exp", [x], np.exp(x), NCHW, {"quantType": "QUANT_NONE"})
    case(g, "Cast", [x], x.astype(np.int32), srcT=0, dstT=3)
    image, (a, b, mean) = IMAGE[:, :, :1], values(3, 2, 1, 1)
    vectors = [each.ravel() for each in (a, b, mean, abs(mean))]
    y = (image - mean) / np.sqrt(abs(mean) + 0.25)
    case(g, "CaffeBatchNorm", [image, *vectors[2:]], y, epsilon=0.25)
    case(g, "FusedBatchNorm", [image, *vectors], y * a + b, epsilon=0.25)
    case(g, "Scale", [image, *vectors[:2]], image * a + b, **NCHW)
    case(g, "BiasAdd", [image, vectors[0]], image + a, axis=[1])
    case(g, "CaffePReLU", [image, floats(0.5)], np.maximum(image, image / 2), channelShared=True)
    case(g, "SoftMax", [MATRIX], ort("Softmax", MATRIX, axis=0), axis=[0])
    case(g, "Mean", [CUBE], CUBE.mean((0, 2), keepdims=True), axis=[0, -1], keepDims=True)
    fields = {"axis": 1, "outMaxValue": True, "topK": 2, "keepDims": True, "axisType": 1}
    case(g, "ArgMax", [MATRIX], -np.sort(-MATRIX)[:, :2], **fields)
    w, bias = values(2, 6), values(2)
    case(
        g,
        "FullConnection",
        [CUBE, w, bias],
        CUBE.reshape(2, 6) @ w.T + bias,
        hasBias=True,
        axis=1,
        **NCHW,
    )
    case(g, "MatMul", [MATRIX, w[:, :2]], MATRIX.T @ w[:, :2].T, transposeA=True, transposeB=True)
    operands, found = operators.detection_case()
    fields = NCHW | {"yScale": 10, "xScale": 8, "hScale": 5, "wScale": 4, "NumClasses": 2}
    fields |= {"NmsIouThreshold": 0.5, "NmsScoreThreshold": 0.3, "MaxDetections": 3}
    fields |= {"MaxClassesPreDetection": 1, "DetectionsPreClass": 2, "inputSize": 3}
    case(g, "DetectionPostProcess", operands, found[True], UseRegularNms=True, **fields)
    q, w = integers(np.uint8, 2, 3, high=255), integers(np.int8, 3, 2, low=-127, high=127)
    operands = [
        g.input(q, quantization={"min": [-1.02], "max": [4.08]}),
        g.constant(w, quantization={"scale": [0.5, 0.25], "zero_point": [0, 0], "dimension": 1}),
    ]
    y = np.float32((q - 51.0) * 0.02 @ (w * [0.5, 0.25]))
    case(g, "MatMul", operands, y, more={"quantType": "QUANT_INT8"})


def movement(g):
    case(g, "Concat", [MATRIX, MATRIX[:, :1]], MATRIX[:, [0, 1, 2, 0]], axis=1, n=2)
    case(g, "Stack", [MATRIX[0], MATRIX[1]], MATRIX.T, axis=1, n=2, isScale=[0, 0])
    case(g, "Reshape", [CUBE], CUBE.reshape(2, 6), shape=[0, -1], **NCHW)
    case(g, "Squeeze", [MATRIX[None, :1]], MATRIX[:1], axis=[1])
    case(g, "ExpandDims", [MATRIX], MATRIX[:, None], dim=1)
    case(g, "Tile", [MATRIX], np.tile(MATRIX, (1, 2)), multiples=[1, 2])
    for mode in ("constant", "reflect", "symmetric"):
        y = np.pad(MATRIX, [(0, 0), (2, 1)], mode)
        case(g, "Pad", [MATRIX], y, paddingmode=mode.upper(), paddings=[0, 0, 2, 1])
    case(g, "CaffeCrop", [IMAGE, IMAGE[:, :, :2, :1]], IMAGE[:, :, 1:3, 2:], axis=2, offsets=[1, 2])
    case(g, "Slice", [MATRIX], MATRIX[1:, ::2], begin=[1, 0], end=[2, 3], stride=[1, 2], **NCHW)
    fields = {"begin": [0, 1, 0, 0, 1], "end": [0, 2, 0, 0, 1], "stride": [1, 1, 1, 1, 2]}
    fields |= {"beginMask": 17, "endMask": 17, "shrinkAxisMask": 2, "newAxisMask": 4}
    case(
        g,
        "StridedSlice",
        [IMAGE],
        IMAGE[:, 1, None, ..., ::2],
        ellipsisMask=8,
        isScale=[0],
        **fields,
    )
    case(g, "Range", [], np.int32([2, 5, 8]), start=2, limit=9, delta=3)
    for number, policy in enumerate(
        [
            "HEURISTIC",
            "HEURISTIC_REPRODUCIBLE",
            "PROFILE",
            "PROFILE_REPRODUCIBLE",
            "PROFILE_HEURISTIC",
        ]
    ):
        x = floats(number)
        case(g, "NetOutput", [x], x, more={"policy": {"strategy_v0": policy}}, **NCHW)
        g.nodes[-1]["fmkType"] = "CAFFE"


def control(g):
    def table(name, *operands, outputs=1, **fields):
        fields = {key: x.upper() if isinstance(x, str) else x for key, x in fields.items()}
        return g.add(name, fields, operands, [g.tensor() for _ in range(outputs)])

    operators.masks(g, table)
    case(g, "PersistentOutputStorage", [MATRIX], MATRIX, share_key=-1)
    for kind, axis in [("OptionalAxis", 1), ("OptionalAxisV1", -1)]:
        fields = {"axis_type": kind, "axis": {"axis": axis}}
        case(g, "GetVarShape", [MATRIX], ints(3), **fields)
        case(g, "ReshapeTo", [MATRIX, ints(3, 9)], MATRIX.reshape(3, 2), **fields)


def entries():
    for fill in (windows, arithmetic, movement, control):
        graph = Sketch(fill.__name__)
        fill(graph)
        yield graph
