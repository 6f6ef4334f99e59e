"""Each of Skiff's own operators, with each attribute and each word."""

import numpy as np
from onnx_graphs import floats, ints
from sketch import Sketch, integers, ort, reference, step, values

ONNX_NAMES = {
    "groups": "group",
    "offset_groups": "offset_group",
    "kernel": "kernel_shape",
    "keep_dims": "keepdims",
    "empty_axes_keep": "noop_with_empty_axes",
    "order": "perm",
}
TYPES = "float32 float16 bfloat16 float64 int8 uint8 int16 uint16 int32 uint32 int64 uint64 bool"
IMAGE = values(1, 2, 4, 3)
MATRIX = values(2, 3)
CUBE = values(2, 2, 3)


def as_onnx(attributes):
    renamed = {ONNX_NAMES.get(name, name): value for name, value in attributes.items()}
    if "pad_mode" in renamed:
        renamed["auto_pad"] = renamed.pop("pad_mode").upper().replace("EXPLICIT", "NOTSET")
    return renamed


def same(g, op, *operands, onnx=None, peer=ort, opset=22, outputs=1, own=(), **attributes):
    """A node that means what ONNX's does. `own` are attributes that only Skiff's node gets."""
    expected = peer(onnx or op, *operands, opset=opset, outputs=outputs, **as_onnx(attributes))
    g.case(op, list(operands), expected, **attributes, **dict(own))


def last(x):
    return x.transpose(0, 2, 3, 1).copy()


def float_functions():
    """Yields each word, its attributes, its function, and values within its domain."""
    wide = floats(-2.5, -0.25, 0.75, 1.75)
    unit = floats(0.125, 0.375, 0.625, 0.875)

    def peer(op, **attributes):
        return lambda x: ort(op, x, **attributes)

    for word, op, attributes in [
        ("leaky_relu", "LeakyRelu", {"alpha": 0.25}),
        ("elu", "Elu", {"alpha": 0.5}),
        ("celu", "Celu", {"alpha": 2.0}),
        ("hard_sigmoid", "HardSigmoid", {"alpha": 0.25, "beta": 0.375}),
        ("thresholded_relu", "ThresholdedRelu", {"alpha": 0.8}),
    ]:
        yield word, attributes, peer(op, **attributes), wide
    yield "clamp", {"alpha": -1.0, "beta": 1.5}, lambda x: ort("Clip", x, *floats(-1, 1.5)), wide
    yield "shrink", {"alpha": 0.6, "beta": 0.25}, peer("Shrink", lambd=0.6, bias=0.25), wide
    yield "gelu_tanh", {}, peer("Gelu", approximate="tanh"), wide
    yield "silu", {}, lambda x: x * ort("Sigmoid", x), wide
    yield "square", {}, np.square, wide
    yield "rsqrt", {}, lambda x: 1 / np.sqrt(x), unit
    yield "acosh", {}, peer("Acosh"), unit + 1
    for word in "sqrt reciprocal log tan asin acos atanh".split():
        yield word, {}, peer(word.title()), unit
    for word in (
        "identity selu sigmoid hard_swish gelu mish softplus softsign tanh abs neg sign ceil floor "
        "round exp erf sin cos atan sinh cosh asinh"
    ).split():
        yield word, {}, peer(word.title().replace("_", "")), wide


def activations(g):
    # Weights that sum to 1 keep each function within its domain.
    mix = floats(0.875, 0.125, 0.25, 0.75).reshape(2, 2)
    for word, attributes, function, x in float_functions():
        g.case("Unary", [x], function(x), kind=word, **attributes)
        fused = {"activation": word, **attributes}
        g.case("Binary", [x, floats(0.0625)], function(x + 0.0625), kind="add", **fused)
        g.case("MatMul", [x.reshape(2, 2), mix.T], function(x.reshape(2, 2) @ mix.T), **fused)
        line, y = x.reshape(1, 2, 2), function(mix @ x.reshape(1, 2, 2))
        g.case("Conv", [line, mix[..., None]], y, **fused)
        g.case("ConvTranspose", [line, mix.T[..., None]], y, **fused)


def element_wise(g):
    a, b = floats(-2.5, -0.25, 0.75, 1.75), floats(0.75, -0.25, -2, 0.5)
    bits, shifts = np.uint8([1, 77, 130, 255]), np.uint8([7, 3, 1, 0])
    odd = floats(np.nan, np.inf, -np.inf, 1)
    same(g, "Unary", bits, onnx="BitwiseNot", own={"kind": "bit_not"})
    same(g, "Unary", a > 0, onnx="Not", own={"kind": "logical_not"})
    same(g, "Unary", odd, onnx="IsNaN", own={"kind": "is_nan"})
    same(g, "Unary", odd, onnx="IsInf", own={"kind": "is_inf"})
    named = {"prelu": "PRelu", "less_equal": "LessOrEqual", "greater_equal": "GreaterOrEqual"}
    for word in [*"add sub mul div max min equal less greater".split(), *named]:
        same(g, "Binary", a, b, onnx=named.get(word, word.title()), own={"kind": word})
    for word in ("and", "or", "xor"):
        same(g, "Binary", bits, shifts, onnx=f"Bitwise{word.title()}", own={"kind": f"bit_{word}"})
    same(g, "Binary", abs(a), b, onnx="Pow", own={"kind": "pow"})
    for word, y in {
        "squared_difference": (a - b) ** 2,
        "floor_div": a // b,
        "floor_mod": a % b,
        "trunc_mod": ort("Mod", a, b, fmod=1),
        "atan2": np.arctan2(a, b),
        "not_equal": a != b,
    }.items():
        g.case("Binary", [a, b], y, kind=word)
    for side in ("left", "right"):
        y = ort("BitShift", bits, shifts, direction=side.upper())
        g.case("Binary", [bits, shifts], y, kind=f"shift_{side}")
    same(g, "Select", a > 0, a, b, onnx="Where")
    same(g, "Identity", a)
    same(g, "Dropout", a, np.float32(0.5), np.bool_(False))
    g.case("CastLike", [a, np.float16(1)], a.astype(np.float16), fraction=1)
    x = floats(0, 1, 100)
    for name in TYPES.split():
        typed = x.astype(name)
        g.case("Cast", [x], typed, to=name)
        g.case("Concat", [typed, typed[::-1]], np.concatenate([typed, typed[::-1]]), axis=0)
        if name != "bool":
            other = typed.view(f"{'i' if name[0] == 'u' else 'u'}{typed.itemsize}")
            g.case("BitCast", [other], typed, to=name)


def convolutions(g):
    w, bias = values(2, 1, 2, 2), values(2)
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1], "groups": 2}
    for op in ("Conv", "ConvTranspose"):
        same(g, op, IMAGE, w, bias, pad_mode="explicit", **window)
        for mode in ("same_upper", "same_lower"):
            same(g, op, IMAGE, values(2, 2, 3, 2), pad_mode=mode, strides=[2, 1])
        full = values(2, 2, 2, 2)
        y = ort(op, IMAGE, full, bias)
        letters = "OIHW" if op == "Conv" else "IOHW"
        for layout in ("OI*", "IO*", "O*I", "I*O", "*IO", "*OI", "HWIO"):
            order = [letters.index(letter) for letter in layout.replace("*", "HW")]
            g.case(op, [IMAGE, full.transpose(order), bias], y, kernel_layout=layout)
        g.case(op, [IMAGE, full, bias], last(y), data_layout="NC*", out_layout="N*C")
        g.case(op, [last(IMAGE), full, bias], y, data_layout="NHWC", out_layout="NCHW")
        residual = values(*last(y).shape)
        layouts = {"data_layout": "N*C", "kernel_layout": letters[0] + "*" + letters[1]}
        g.case(op, [last(IMAGE), last(full), bias, residual], last(y) + residual, **layouts)
        whole = ort(op, IMAGE * 16, full * 16).astype(np.int32)
        g.case(op, [np.int8(IMAGE * 16), np.int8(full * 16)], whole, out_type="int32")
    g.case("Conv", [IMAGE, w], ort("Conv", IMAGE, w, group=2), groups=0)
    same(g, "Conv", values(1, 1, 2, 3, 2), values(2, 1, 2, 2, 1))
    w = values(2, 1, 3, 3)
    same(g, "ConvTranspose", IMAGE, w, strides=[2, 1], output_padding=[1, 0])
    y = ort("ConvTranspose", IMAGE, w, output_shape=[4, 3])
    g.case("ConvTranspose", [IMAGE, w], y, output_extents=[4, 3])
    x, w = integers(np.uint8, 1, 2, 4, 3, high=255), integers(np.uint8, 2, 1, 2, 2, high=255)
    same(g, "ConvInteger", x, w, np.uint8(7), np.uint8(130), pad_mode="explicit", **window)
    for mode in ("same_upper", "same_lower"):
        same(g, "ConvInteger", x, w, groups=2, pad_mode=mode)
    same(g, "MatMulInteger", x[0, 0], x[0, 1].T, np.uint8(7), np.uint8(130))
    operands = [IMAGE, values(2, 1, 2, 2), values(1, 16, 2, 2), bias, values(1, 8, 2, 2)]
    same(g, "DeformConv", *operands, offset_groups=2, **window)
    window.pop("groups")
    same(g, "Col2Im", values(1, 4, 4), ints(4, 3), ints(2, 2), **window)
    a, b, residual = values(3, 2), values(2, 3), values(2, 2)
    y = ort("Gemm", a, b, bias, transA=1, transB=1) + residual
    g.case("MatMul", [a, b, bias, residual], y, transpose_a=1, transpose_b=1)
    same(g, "MatMul", CUBE, a)
    same(g, "Einsum", CUBE, a, b, equation="...j,jk,kl->l...")
    same(g, "Det", values(2, 3, 3))


def pooling(g):
    window = {"kernel": [2, 2], "strides": [2, 1], "pads": [1, 0, 0, 1]}
    own = {"kind": "max", "pad_mode": "explicit"}
    same(g, "Pool", IMAGE, onnx="MaxPool", own=own, dilations=[1, 2], ceil_mode=1, **window)
    same(g, "Pool", IMAGE, onnx="LpPool", own={"kind": "lp"}, p=3, **window)
    mean = {"onnx": "AveragePool", "own": {"kind": "average"}}
    same(g, "Pool", IMAGE, count_include_pad=1, **mean, **window)
    for mode in ("same_upper", "same_lower"):
        same(g, "Pool", IMAGE, kernel=[3, 2], strides=[2, 2], pad_mode=mode, **mean)
    y = ort("AveragePool", IMAGE, kernel_shape=[2, 3], strides=[2, 3])
    layouts = {"data_layout": "N*C", "out_layout": "NC*"}
    g.case("Pool", [last(IMAGE)], y, kind="average", output_extents=[2, 1], **layouts)
    x = (np.arange(16) * 7 % 16).astype(np.float32).reshape(1, 1, 4, 4)
    window = {"kernel": [2, 2], "strides": [2, 2]}
    same(g, "Pool", x, onnx="MaxPool", outputs=2, **window)
    found = ort("MaxPool", x, outputs=2, **as_onnx(window))
    same(g, "MaxUnpool", *found, ints(1, 1, 4, 4), **window)
    window["pads"] = [1, 1, 1, 1]
    same(g, "MaxUnpool", *ort("MaxPool", x, outputs=2, **as_onnx(window)), **window)


def resizing(g):
    x = IMAGE[:, :1]

    def resize(scales=None, sizes=None, region=None, peer=ort, own=(), **attributes):
        y = peer("Resize", x, region, scales, sizes, axes=[2, 3], **attributes)
        g.case("Resize", [x, scales, sizes, ints(2, 3), region], y, **attributes, **dict(own))

    for word in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric"):
        resize(floats(0.375, 1.5), mode="linear", coordinate_transformation_mode=word)
    linear = {"mode": "linear", "sizes": ints(3, 4)}
    resize(coordinate_transformation_mode="align_corners", **linear)
    # Scales that give whole extents: on others the release was wrong.
    resize(floats(0.75, 2), mode="linear", coordinate_transformation_mode="align_corners")
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 3.0}
    resize(region=floats(0.25, 0, 0.75, 1.25), peer=reference, **crop, **linear)
    for word in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"):
        plain = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric"}
        resize(floats(0.5, 4), nearest_mode=word, **plain)
    nearest = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    resize(sizes=ints(3, 4), own={"float32_positions": 1}, **nearest)
    resize(sizes=ints(3, 4), mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1)
    resize(sizes=ints(2, 2), mode="linear", antialias=1, peer=reference)
    for word in ("stretch", "not_larger", "not_smaller"):
        resize(sizes=ints(4, 6), mode="linear", keep_aspect_ratio_policy=word)
    grid = values(1, 2, 2, 2, low=-1.5, high=1.5) + 1 / 64
    for mode, outside in [("linear", "zeros"), ("nearest", "border"), ("cubic", "reflection")]:
        corners = int(mode == "linear")
        same(g, "GridSample", x, grid, mode=mode, padding_mode=outside, align_corners=corners)
    same(g, "AffineGrid", values(1, 2, 3), ints(1, 1, 2, 3), align_corners=1)
    operands = [IMAGE, floats(0.5, 1, 4, 6).reshape(1, 4), ints(0)]
    for mode, corners in [("avg", "half_pixel"), ("max", "output_half_pixel")]:
        both = {"mode": mode, "spatial_scale": 0.5, "sampling_ratio": 2}
        theirs = {"coordinate_transformation_mode": corners, "output_height": 2, "output_width": 1}
        y = ort("RoiAlign", *operands, opset=16, **both, **theirs)
        g.case("RoiAlign", operands, y, half_pixel=mode == "avg", output_extents=[2, 1], **both)


def reductions(g):
    for word in "sum mean max min prod sum_square l1 l2 log_sum log_sum_exp".split():
        x = abs(CUBE) + 1 if word == "log_sum" else CUBE
        op = "Reduce" + word.title().replace("_", "")
        same(g, "Reduce", x, ints(0, -1), onnx=op, own={"kind": word}, keep_dims=int(word == "l1"))
    g.case("Reduce", [CUBE], ort("ReduceSum", CUBE, ints(1, 2), keepdims=0), from_axis=1)
    same(g, "Reduce", MATRIX, onnx="ReduceSum", empty_axes_keep=1)
    ties = floats(1, 3, 3, 0, 2, 0).reshape(2, 3)
    same(g, "ArgReduce", ties, onnx="ArgMax", own={"kind": "max"}, axis=1, keep_dims=0)
    fields = {"axis": -1, "keep_dims": 1, "select_last_index": 1}
    same(g, "ArgReduce", ties, onnx="ArgMin", own={"kind": "min"}, **fields)
    same(g, "TopK", ties, ints(1), outputs=2, axis=0, largest=0)
    same(g, "Softmax", CUBE, axis=1)
    same(g, "Softmax", CUBE, onnx="LogSoftmax", opset=11, own={"log": 1, "flatten": 1}, axis=1)
    same(g, "CumSum", MATRIX, np.int64(1), exclusive=1, reverse=1)
    g.case("CumSum", [MATRIX, np.int64(1)], np.cumprod(MATRIX, 1), product=1)
    for word in ("mean", "sum", "none"):
        operands = [values(3, 3), ints(2, 1, 0), floats(0.5, 1, 2)]
        loss = "NegativeLogLikelihoodLoss"
        same(g, "NllLoss", *operands, onnx=loss, reduction=word, ignore_index=1)


def normalization(g):
    x, (scale, bias, mean) = values(2, 4, 2), values(3, 4)
    operands = [scale, bias, mean, abs(mean) + 0.5]
    y = ort("BatchNormalization", x, *operands, epsilon=0.25)
    g.case(
        "BatchNorm", [x.transpose(0, 2, 1), *operands], y.transpose(0, 2, 1), epsilon=0.25, axis=2
    )
    training = {"outputs": 3, "training_mode": 1, "momentum": 0.75}
    same(g, "BatchNorm", x, *operands, onnx="BatchNormalization", peer=reference, **training)
    y = ort("GroupNormalization", x, scale, bias, num_groups=2, epsilon=0.25)
    g.case("Normalize", [x, scale, bias], y, channel_axis=1, groups=2, epsilon=0.25)
    scale, bias, residual = values(4, 2), values(4, 2), values(2, 4, 2)
    y = ort("LayerNormalization", x + residual, scale, bias, axis=1)
    g.case("Normalize", [x, scale, bias, residual], y, kind="standard", from_axis=1)
    y = ort("RMSNormalization", x, scale, axis=1, opset=23)
    g.case("Normalize", [x, scale], y, kind="rms", axes=[1, 2])


def movement(g):
    same(g, "Concat", CUBE, CUBE[:, :1], axis=-2)
    same(g, "Split", CUBE, ints(1, 2), outputs=2, axis=2)
    g.case("SplitPoints", [CUBE, np.int64(2)], ints(0, 2, 3), axis=2)
    same(g, "Transpose", CUBE, order=[2, 0, 1])
    same(g, "Expand", MATRIX[:, :1], ints(2, 1, 2))
    same(g, "Tile", MATRIX, ints(1, 2))
    same(g, "Flatten", CUBE, axis=2)
    same(g, "Reshape", CUBE, ints(0, -1), own={"zero_copies": 1})
    g.case("ReshapeTo", [CUBE, ints(3, 9)], CUBE.reshape(3, 4), axis=1)
    same(g, "Unsqueeze", MATRIX, ints(0, -1))
    same(g, "Squeeze", MATRIX[None, :1], ints(1))
    same(g, "Shape", IMAGE, start=1, end=-1)
    g.case("GetVarShape", [IMAGE], ints(4), axis=-2)
    same(g, "Slice", CUBE, ints(-1, 1), ints(-9, 9), ints(2, 0), ints(-2, 1))
    for mode in ("constant", "reflect", "edge", "wrap"):
        same(g, "Pad", MATRIX, ints(2, 1), np.float32(5), ints(1), mode=mode)
    g.case(
        "Pad",
        [MATRIX, ints(0, 2, 0, 1)],
        np.pad(MATRIX, [(0, 0), (2, 1)], "symmetric"),
        mode="symmetric",
    )
    deep = values(1, 8, 1, 2)
    for mode, layout, turn in [("DCR", "N*C", last), ("CRD", "NC*", np.copy)]:
        fields = {"blocksize": 2, "mode": mode}
        wide = ort("DepthToSpace", deep, **fields)
        g.case("DepthToSpace", [turn(deep)], turn(wide), data_layout=layout, **fields)
        g.case("SpaceToDepth", [turn(wide)], turn(deep), data_layout=layout, **fields)
    same(g, "Range", np.float32(1), np.float32(3), np.float32(0.75))


def indexing(g):
    picks = ints(2, 0, -1, 1).reshape(2, 2)
    same(g, "Gather", MATRIX, picks[0], axis=1)
    g.case("Gather", [MATRIX, picks], np.take_along_axis(MATRIX, picks, 1), axis=1, batch_dims=1)
    same(g, "GatherElements", MATRIX, picks, axis=1)
    same(g, "GatherND", CUBE, ints(1, 0).reshape(2, 1), batch_dims=1)
    for word in ("none", "add", "mul", "max", "min"):
        same(g, "ScatterElements", MATRIX, picks, values(2, 2), axis=1, reduction=word)
        same(g, "ScatterND", MATRIX, ints(1).reshape(1, 1), values(1, 3), reduction=word)
    for mode, starts in [("linear", ints(1, 0)), ("circular", ints(2, 1))]:
        operands = [CUBE, values(2, 2, 2), starts]
        same(g, "TensorScatter", *operands, peer=reference, opset=24, axis=2, mode=mode)
    same(g, "ReverseSequence", MATRIX, ints(3, 2), batch_axis=0, time_axis=1)
    same(g, "OneHot", picks[1], np.int64(3), floats(2, 5), axis=0)
    g.case(
        "OneHot",
        [picks[1], np.int64(3), floats(0, 1)],
        np.float32([[0, 0, 0], [0, 1, 0]]),
        wrap_negative=0,
    )
    same(g, "NonZero", picks)
    same(g, "Compress", MATRIX, np.array([True, False, True]), axis=1)
    same(g, "Unique", floats(3, 1, 3, 2, 0, 2).reshape(2, 3), outputs=4, axis=1, sorted=0)


def signals(g):
    same(g, "DFT", values(1, 4, 1), None, np.int64(1), onesided=1)
    same(g, "DFT", values(1, 3, 2), np.int64(4), np.int64(1), inverse=1)
    same(g, "STFT", values(1, 6, 1), np.int64(2), values(4), np.int64(4), onesided=0)
    operands = [*ints(2, 16, 8000), *floats(0, 4000)]
    g.case("MelWeightMatrix", operands, ort("MelWeightMatrix", *operands).astype(np.float64))


def detection_case():
    """The operands, and the results with and without suppression by class."""
    # Box 1 overlaps box 0 and scores less. Box 2 is moved, and doubled in height and width.
    anchors = np.float32([[0.5, 0.5, 1, 1], [0.5, 0.625, 1, 1], [5, 5, 2, 1], [9, 9, 1, 1]])
    boxes = np.zeros((1, 4, 4), np.float32)
    boxes[0, 2] = [5, 8, 5 * np.log(2), 4 * np.log(2)]
    scores = np.float32([[[1, 0.9, 0], [0, 0.7, 0.6], [0, 0.1, 0.8], [1, 0.2, 0.1]]])
    found = {
        regular: [
            np.float32([[[0, 0, 1, 1], [4, 5, 8, 7], third]]),
            np.float32([[0, 1, regular]]),
            np.float32([[0.9, 0.8, 0.6 * regular]]),
            floats(2 + regular),
        ]
        for regular, third in [(False, [0, 0, 0, 0]), (True, [0, 0.125, 1, 1.125])]
    }
    return [boxes, scores, anchors], found


def detection(g):
    operands, found = detection_case()
    fields = {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0, "num_classes": 2}
    fields |= {"nms_iou_threshold": 0.5, "nms_score_threshold": 0.3, "max_detections": 3}
    fields |= {"max_classes_per_detection": 1, "detections_per_class": 2}
    for regular, expected in found.items():
        g.case("DetectionPostProcess", operands, expected, use_regular_nms=regular, **fields)
    boxes, scores = operands[2][None], operands[1].transpose(0, 2, 1)
    same(
        g, "NonMaxSuppression", boxes, scores, ints(2), floats(0.5), floats(0.3), center_point_box=1
    )


def quantization(g):
    x, blocks = values(2, 4) * 8, floats(0.11, 0.23, 0.37, 0.41).reshape(2, 2)
    for name in ("int8", "uint8", "int16", "uint16"):
        operands = [blocks[0], integers(name, 2, low=3)]
        same(g, "Quantize", x, *operands, onnx="QuantizeLinear", own={"to": name}, axis=0)
        q = ort("QuantizeLinear", x, *operands, axis=0)
        same(g, "Dequantize", q, *operands, onnx="DequantizeLinear", own={"to": "float32"}, axis=0)
    y = np.round(x / blocks.repeat(2, 1)).clip(-8, 7).astype(np.int8)
    g.case("Quantize", [x, blocks], y, axis=1, block_size=2, bits=4, to="int8")
    real = (y * blocks.repeat(2, 1)).astype(np.float16)
    g.case("Dequantize", [y, blocks], real, axis=1, block_size=2, to="float16")
    x = floats(-1.1, 0.3, 2.3, 0.2, 0.7, 5.3).reshape(2, 3)
    same(g, "DynamicQuantize", x, onnx="DynamicQuantizeLinear", outputs=3)
    rows = zip(*(ort("DynamicQuantizeLinear", row, outputs=3) for row in x), strict=True)
    g.case("DynamicQuantize", [x], [np.stack(each).reshape(2, -1) for each in rows], per_row=1)
    packed = np.uint8([0x7A, 0xE1])
    g.case("UnpackBits", [packed, ints(3)], np.int8([-6, 7, 1]), bits=4, to="int8")
    g.case(
        "UnpackBits",
        [packed, ints(2, 4)],
        np.uint8([[2, 2, 3, 1], [1, 0, 2, 3]]),
        bits=2,
        to="uint8",
    )


def attention(g):
    q, k, v, mask = values(1, 2, 2, 2), values(1, 1, 3, 2), values(1, 1, 3, 2), values(2, 3)

    def peer(*operands, **attributes):
        return ort("Attention", *operands, opset=23, **attributes)

    def turned(x):
        return x.transpose(0, 2, 1, 3).copy()

    def packed(x):
        return turned(x).reshape(1, x.shape[2], -1)

    def band(offset, window=9):
        behind = np.arange(2)[:, None] + offset - np.arange(3)
        return (behind >= 0) & (behind < window)

    y = peer(q, k, v, mask)
    g.case(
        "Attention",
        [turned(q), k, v, mask],
        turned(y),
        layout="BSHD",
        kv_layout="BHSD",
        causal="none",
    )
    g.case("Attention", [q, turned(k), turned(v), mask], y, layout="BHSD", kv_layout="BSHD")
    g.case("Attention", [packed(q), packed(k), packed(v), mask], packed(y), heads=2, kv_heads=1)
    g.case("Attention", [q, k, v], peer(q, k, v, band(0)), causal="top_left")
    g.case("Attention", [q, k, v], peer(q, k, v, band(1, 2)), causal="bottom_right", window=2)
    g.case("Attention", [q, k, v], peer(q, k, v, band(2)), causal="after_past", new_keys=1)
    new, past = [k[:, :, 1:], v[:, :, 1:]], [k[:, :, :1], v[:, :, :1]]
    y = peer(q, *new, None, *past, is_causal=1, outputs=3)
    g.case("Attention", [q, *new, None, None, *past], y, causal="after_past")
    # The release was wrong on a count of keys with a causal mask, unless it is that of the queries.
    y = peer(q, k[:, :, :2], v[:, :, :2], is_causal=1)
    g.case("Attention", [q, k, v, None, ints(2)], y, causal="top_left")
    y = peer(q, k[:, :, :2], v[:, :, :2], mask[:, :2])
    g.case("Attention", [q, k, v, mask, ints(2)], y)
    g.case("Attention", [q, k, v, mask, ints(1, 1, 0).reshape(1, 3)], y)
    g.case("Attention", [q, k, v, mask[:, :2]], y, short_mask=1)
    product = 2 * q @ k.transpose(0, 1, 3, 2)
    masked = np.tanh(product) + mask
    stages = {"product": product, "capped": np.tanh(product), "masked": masked}
    for word, scores in (stages | {"softmax": ort("Softmax", masked)}).items():
        y = [peer(q, k, v, mask, scale=2.0, softcap=1.0), ..., ..., scores]
        g.case("Attention", [q, k, v, mask], y, scale=2.0, softcap=1.0, scores=word)
    for word, filling in [("nan", np.nan), ("zero_if_masked", 0), ("zero", 0)]:
        y = peer(q, k, v, band(-1) | band(0, 1) & [[True], [False]])
        y[:, :, 0] = filling
        g.case("Attention", [q, k, v, band(-1)], y, undefined_rows=word)

    x, cos, sin, positions = values(1, 2, 2, 4), values(4, 1), values(4, 1), ints(1, 2)[None]
    y = ort("RotaryEmbedding", x, cos, sin, positions, opset=23, rotary_embedding_dim=2)
    g.case("Rotary", [x, cos, sin, ints(1)], y, rotated=2, from_position=1)
    operands = [packed(x), values(4, 2), values(4, 2), positions]
    y = ort("RotaryEmbedding", *operands, opset=23, interleaved=1, num_heads=2)
    g.case("Rotary", operands, y, interleaved=1, heads=2)

    queries, keys, news = packed(q), k[0, :, :2], v[0, :, :2]
    past, decay, beta = values(1, 1, 2, 2), values(1, 2, 1), values(1, 2, 1)
    state, y = past[0, 0], np.empty((1, 2, 4), np.float32)
    for t in range(2):
        state = state * np.exp(decay[0, t])
        state = state + np.outer(keys[0, t], beta[0, t] * (news[0, t] - keys[0, t] @ state))
        y[0, t] = (0.5 * q[0, :, t] @ state).ravel()
    operands = [queries, keys, news, past, decay, beta]
    g.case(
        "LinearAttention", operands, [y, state[None, None]], query_heads=2, key_heads=1, scale=0.5
    )


# Each gate function: ONNX's name and its parameters. A clamp to [0, 1] is a HardSigmoid.
GATES = {
    "sigmoid": ("Sigmoid",),
    "tanh": ("Tanh",),
    "relu": ("Relu",),
    "affine": ("Affine", 0.5, 0.25),
    "leaky_relu": ("LeakyRelu", 0.25),
    "thresholded_relu": ("ThresholdedRelu", 0.1),
    "softsign": ("Softsign",),
    "scaled_tanh": ("ScaledTanh", 1.5, 0.5),
    "hard_sigmoid": ("HardSigmoid", 0.25, 0.5),
    "elu": ("Elu", 0.5),
    "softplus": ("Softplus",),
    "clamp": ("HardSigmoid", 1.0, 0.0),
}


def gate_attributes(words):
    """Ours, and ONNX Runtime's, whose lists skip a function without parameters."""
    own = [(0.0, 1.0) if word == "clamp" else (*GATES[word][1:], 0.0, 0.0) for word in words]
    ours = {
        "activations": " ".join(words),
        "alphas": [p[0] for p in own],
        "betas": [p[1] for p in own],
    }
    theirs = {"activations": [GATES[word][0] for word in words]}
    for place, name in enumerate(["activation_alpha", "activation_beta"], 1):
        given = [GATES[word][place] for word in words if len(GATES[word]) > place]
        theirs |= {name: given} if given else {}
    return ours, theirs


def projected_lstm(g, x):
    w, r, bias, projection = values(1, 12, 2), values(1, 12, 2), values(1, 24), values(1, 2, 3)
    shift, scales = values(1, 2) / 4, values(1, 12) * 2
    h, c, steps = np.zeros((2, 2), np.float32), 0, []
    for row in x:
        sums = (row @ w[0].T + h @ r[0].T).reshape(2, 4, 3)
        sums = (sums - sums.mean(2, keepdims=True)) / np.sqrt(sums.var(2, keepdims=True) + 1e-8)
        sums = sums * scales.reshape(4, 3) + bias.reshape(2, 4, 3).sum(0)
        gates = 1 / (1 + np.exp(-sums))
        c = (gates[:, 2] * c + gates[:, 0] * np.tanh(sums[:, 3])).clip(-0.5, 0.5)
        h = (gates[:, 1] * np.tanh(c) @ projection[0].T + shift).clip(-0.25, 0.25)
        steps.append(h[None])
    operands = [x, w, r, bias, None, None, None, None, projection, shift, scales]
    g.case(
        "LSTM", operands, [np.stack(steps), h[None], c[None]], cell_clip=0.5, projection_clip=0.25
    )


def recurrent(g):
    x = values(3, 2, 2)
    for functions, (op, gates) in enumerate({"RNN": 1, "GRU": 3, "LSTM": 4}.items(), 1):
        outputs = 3 if op == "LSTM" else 2
        both = [values(2, 2 * gates, 2), values(2, 2 * gates, 2), values(2, 4 * gates)]
        weights, initial = [each[:1] for each in both], list(values(outputs - 1, 1, 2, 2))
        peepholes = [values(1, 6)] if op == "LSTM" else []
        operands = [x, *weights, np.int32([3, 1]), *initial, *peepholes]
        same(g, op, *operands, outputs=outputs, hidden_size=2, direction="reverse")
        extra = {"GRU": {"linear_before_reset": 1}, "LSTM": {"input_forget": 1}}.get(op, {})
        fields = {"hidden_size": 2, "direction": "forward", "clip": 0.75, **extra}
        y = ort(op, x, *weights, **fields).transpose(2, 0, 1, 3)
        g.case(op, [x.transpose(1, 0, 2), *weights], y, batch_first=1, **fields)
        for words in np.reshape(list(GATES), (-1, 2 * functions)).tolist():
            ours, theirs = gate_attributes(words)
            fields = {"hidden_size": 2, "direction": "bidirectional"}
            y = ort(op, x, *both, outputs=2, **fields, **theirs)[1]
            g.case(op, [x, *both], [..., y], **fields, **ours)
    projected_lstm(g, x)


def control_flow(g):
    def body(arguments, build):
        made = Sketch("", is_body=True)
        made.outputs = build(made, *(made.argument() for _ in range(arguments)))
        return made

    def branches():
        return {
            f"{name}_branch": body(1, lambda b, x, kind=kind: [b.op("Unary", x, kind=kind)])
            for name, kind in [("then", "neg"), ("else", "square")]
        }

    x = g.input(MATRIX)
    g.case("If", [np.array([True]), x], -MATRIX, **branches())

    def turn(b, trip, go_on, y, captured):
        is_first = b.op("Binary", trip, np.int64(1), kind="less")
        y = b.op("Binary", b.op("If", is_first, y, **branches()), captured, kind="add")
        return [go_on, y, b.op("Reduce", y, kind="sum")]

    first = -MATRIX + 2 * MATRIX[:1]
    second = first**2 + 2 * MATRIX[:1]
    operands = [np.int64(2), np.bool_(True), x, 2 * MATRIX[:1]]
    g.case(
        "Loop", operands, [second, floats(first.sum(), second.sum())], body=body(4, turn), carried=1
    )

    def running_sum(b, total, column):
        total = b.op("Binary", total, column, kind="add")
        return [total, b.op("Unary", total, kind="neg")]

    sums = np.cumsum(MATRIX[:, ::-1], 1)[:, ::-1] + 1
    fields = {"input_axes": [1], "input_reversed": [1], "output_axes": [1], "output_reversed": [1]}
    g.case(
        "Scan",
        [floats(1, 1), x],
        [sums[:, 0], -sums],
        body=body(2, running_sum),
        carried=1,
        scanned=1,
        **fields,
    )


def masks(g, op=None):
    """`op` writes a node, by default a Generic one."""
    op = op or g.op
    x = g.input(MATRIX[0])
    keys, value = list(floats(0, 1, 2)[:, None]), g.input(floats(1.25))

    def mark(tensor, predicate, infer="shape_value", grad="sum"):
        return op("CondExecMark", tensor, predicate, static_infer=infer, grad_mode=grad)

    def show(predicate, is_on):
        g.output(mark(x, predicate), MATRIX[0] if is_on else None, "Mark")

    tests = {}
    for mode, eps, on in [
        ("case", 0.5, "010"),
        ("case_fallback", 0.125, "0001"),
        ("piecewise", 0.125, "0010"),
    ]:
        tests[mode] = op("CondExecPred", *keys, value, outputs=len(on), mode=mode, eps=eps)
        for predicate, bit in zip(tests[mode], on, strict=True):
            show(predicate, bit == "1")
    off, on, also_on = *tests["case"][:2], tests["piecewise"][2]
    for mode, results in {
        "or": "11",
        "and": "01",
        "xor": "10",
        "nor": "00",
        "nand": "10",
        "xnor": "01",
    }.items():
        for other, bit in zip((off, also_on), results, strict=True):
            show(op("CondExecPredLogical", on, other, mode=mode), bit == "1")
    negated = g.op("Unary", x, kind="neg")
    for infer, grad in [("shape_value", "sum"), ("shape_only", "sum_cond_out"), ("none", "sum")]:
        fields = {"static_infer": infer, "grad_mode": grad}
        made = op("CondExecMarkIfNeed", mark(x, on, infer, grad), negated, **fields)
        g.output(made, -MATRIX[0], "MarkIfNeed")
    for mode in ("exact_one", "exact_one_same_shape", "sum", "sum_cond_out"):
        branches = [mark(x, off), mark(negated, on)]
        branches += [mark(negated, also_on)] if "sum" in mode else []
        shapes = [np.int32([3])] if mode == "sum" else []
        made = op("CondExecMerge", *branches, *shapes, mode=mode, nr_output=1, nr_shape=len(shapes))
        g.output(made, (1 - len(branches)) * MATRIX[0], "Merge")
    g.output(
        op("AssertEqual", x, MATRIX[0] + 0.125, maxerr=0.25, verbose=True), MATRIX[0], "Assert"
    )

    a, b = MATRIX[:, :1], MATRIX[:, 1:2]
    joined, none = np.concatenate([a, b]), floats(0)
    for mode, results in {
        "reduce_sum": [none, a + b],
        "broadcast": [b, b],
        "all_gather": [joined, joined],
        "reduce_scatter_sum": np.split(a + b, 2),
        "all_reduce_sum": [a + b] * 2,
        "all_reduce_max": [np.maximum(a, b)] * 2,
        "all_reduce_min": [np.minimum(a, b)] * 2,
        "all_reduce_prod": [a * b] * 2,
        "gather": [none, joined],
        "scatter": np.split(b, 2),
        "all_to_all": [joined[::2], joined[1::2]],
    }.items():
        ranks = [g.input(each) for each in ([b] if mode in ("broadcast", "scatter") else [a, b])]
        for made, y in zip(
            op("CollectiveComm", *ranks, outputs=2, mode=mode, root=1), results, strict=True
        ):
            g.output(made, y, "Collective")


def storage(g):
    x = MATRIX[0]
    total = g.op(
        "Binary", g.op("PersistentInput", floats(1, 2, 3), share_key=4), g.input(x), kind="add"
    )
    g.output(g.op("PersistentOutputStorage", total, share_key=4), floats(1, 2, 3) + x, "total")
    g.later_steps.append(step(g.fed, {"total0": floats(1, 2, 3) + 2 * x}))


def entries():
    for fill in (
        *(activations, element_wise, convolutions, pooling, resizing, reductions, normalization),
        *(movement, indexing, signals, detection, quantization, attention, recurrent),
        *(control_flow, masks, storage),
    ):
        graph = Sketch(fill.__name__)
        fill(graph)
        yield graph
