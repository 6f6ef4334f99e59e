"""Models of one TFLite operator, against LiteRT."""

import numpy as np
import pytest
from tflite_writer import Writer, assert_same, litert, table, tensor_type

RANDOM = np.random.default_rng(3)
SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6 = 1, 2, 3
F32, I32, I64 = np.float32, np.int32, np.int64
CASES = []


class Fed:
    """Marks an operand after the first as an input of the model."""

    def __init__(self, value):
        self.value = value


def floats(*shape, low=-3, high=3):
    return RANDOM.uniform(low, high, shape).astype(F32)


def ints(*shape, low=-9, high=9):
    return RANDOM.integers(low, high, shape).astype(I32)


def bools(*shape):
    return RANDOM.random(shape) < 0.5


def case(op, operands, options=None, out=(F32,), data=0, **fields):
    """Operand `data` and those marked Fed are inputs, None is absent, and the rest constant."""
    CASES.append(pytest.param(op, operands, options, fields, out, data, id=op))


UNARY = """ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC NEG ROUND SIGN SIN SQUARE TANH RELU RELU6
RELU_N1_TO_1 RELU_0_TO_1 GELU LOG_SOFTMAX ZEROS_LIKE MATRIX_DIAG"""
for name in UNARY.split():
    case(name, [np.append(floats(2, 6, low=-7, high=7), F32([[0.5], [2.5]]), 1)])
for name in ("LOG", "SQRT", "RSQRT"):
    case(name, [floats(7, low=0.1)])
for name in (
    "MAXIMUM",
    "MINIMUM",
    "SQUARED_DIFFERENCE",
    "PRELU",
    "FLOOR_DIV",
    "FLOOR_MOD",
):
    case(name, [floats(2, 3, 4), Fed(floats(3, 1))])
for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
    case(name, [ints(4, 9, low=0, high=3), ints(9, low=0, high=3)], out=[bool])
for name in ("Add", "Sub", "Mul", "Div"):
    case(
        name.upper(),
        [floats(2, 5), floats(5)],
        name,
        fusedActivationFunction=RELU_N1_TO_1,
    )
    case(
        name.upper(),
        [ints(2, 5), [3, -2, 1, 4, -5]],
        name,
        [I32],
        fusedActivationFunction=RELU,
    )
for name in ("FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR"):
    case(name, [ints(3, 2), [4, -3]], out=[I32])
case("RIGHT_SHIFT", [ints(3, 2), [1, 2]], out=[I32])
case("POW", [floats(5, low=0.1), floats(5)])
case("ATAN2", [floats(9), floats(9)])
case("LOGICAL_AND", [bools(9), bools(9)], out=[bool])
case("LOGICAL_OR", [bools(9), bools(9)], out=[bool])
case("LOGICAL_NOT", [bools(9)], out=[bool])
case("LEAKY_RELU", [floats(9)], "LeakyRelu", alpha=0.3)
case("GELU", [floats(9)], "Gelu", approximate=True)
case("ADD_N", [floats(4), floats(4), Fed(floats(4))])
case("SELECT", [bools(3), floats(3, 3), floats(3, 3)])
case("SELECT_V2", [bools(3), floats(3, 3), floats(1)])
case("CAST", [floats(9)], out=[I32])
case("CAST", [ints(9, low=0, high=3)], out=[bool])
case("DEQUANTIZE", [floats(9).astype(np.float16)])
case("FAKE_QUANT", [floats(30)], "FakeQuant", min=-1.3, max=2.1, numBits=4)
case("BUCKETIZE", [F32([np.nan, 0])], "Bucketize", [I32], boundaries=[-4, 0, 2.5])
case("BUCKETIZE", [ints(20)], "Bucketize", [I32], boundaries=[-4, 0, 2.5])

for padding in (SAME, VALID):
    step = {"padding": padding, "strideH": 2, "strideW": 3}
    dilated = {"padding": padding, "strideH": 1, "strideW": 1, "dilationHFactor": 2}
    for window in (step, dilated):
        fused = window | {"fusedActivationFunction": RELU6}
        case(
            "CONV_2D",
            [floats(2, 8, 9, 3), floats(5, 3, 2, 3), floats(5)],
            "Conv2D",
            **fused,
        )
        case(
            "DEPTHWISE_CONV_2D",
            [floats(1, 8, 9, 3), floats(1, 3, 2, 6), floats(6)],
            "DepthwiseConv2D",
            depthMultiplier=2,
            **fused,
        )
    for name in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"):
        fused = step | {"fusedActivationFunction": RELU}
        case(name, [floats(1, 8, 9, 3)], "Pool2D", filterHeight=3, filterWidth=4, **fused)
    case(
        "CONV_3D",
        [floats(1, 4, 5, 6, 2), floats(2, 3, 2, 2, 3)],
        "Conv3D",
        strideD=1,
        **step,
    )
    shape = [1, 7, 12, 2] if padding == SAME else [1, 10, 12, 2]
    operands = [shape, floats(2, 3, 2, 3), floats(1, 4, 4, 3), floats(2)]
    case("TRANSPOSE_CONV", operands, "TransposeConv", data=2, **step)
    shape = I32([1, 8, 12, 2] if padding == SAME else [1, 9, 12, 2])
    case("TRANSPOSE_CONV", [Fed(shape), *operands[1:]], "TransposeConv", data=2, **step)
    shape = [1, 2, 6, 9, 2] if padding == SAME else [1, 3, 7, 9, 2]
    operands = [shape, floats(2, 3, 3, 2, 4), floats(1, 2, 3, 3, 4), floats(2)]
    case("CONV_3D_TRANSPOSE", operands, "Conv3D", data=2, strideD=1, **step)
case(
    "CONV_2D",
    [floats(1, 4, 4, 6), floats(4, 2, 2, 3), floats(4)],
    "Conv2D",
    strideH=1,
    strideW=1,
)
case("FULLY_CONNECTED", [floats(2, 3, 4), floats(5, 6), None], "FullyConnected")
case(
    "FULLY_CONNECTED",
    [floats(2, 3, 4), Fed(floats(5, 4)), floats(5)],
    "FullyConnected",
    keepNumDims=True,
    fusedActivationFunction=RELU,
)
case("BATCH_MATMUL", [floats(2, 1, 4, 3), Fed(floats(3, 4, 5))], "BatchMatMul", adjX=True)
case("BATCH_MATMUL", [floats(2, 3, 4), floats(5, 4)], "BatchMatMul", adjY=True)

for name in ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"):
    case(name, [floats(2, 3, 4), [0, -1, 2]], "Reducer", keepDims=name == "SUM")
case("SUM", [floats(2, 3), np.zeros(0, I32)], "Reducer")
case("REDUCE_ANY", [bools(9, 2), 1], "Reducer", [bool])
case("REDUCE_ALL", [bools(9, 2), 1], "Reducer", [bool])
case("ARG_MAX", [ints(5, 9, high=-6), [-1]], "ArgMax", [I32], outputType=tensor_type(I32))
case("ARG_MIN", [floats(3, 4, 2), 1], "ArgMin", [I64], outputType=tensor_type(I64))
case("TOPK_V2", [ints(3, 20), 6], out=[I32, I32])
case("CUMSUM", [floats(3, 4), 0], "Cumsum", exclusive=True, reverse=True)
case("SOFTMAX", [floats(3, 4)], "Softmax", beta=0.5)
case("L2_NORMALIZATION", [floats(3, 4) * F32([[0], [1e-8], [1]])], "L2Norm")
LRN = {"radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.6}
case(
    "LOCAL_RESPONSE_NORMALIZATION",
    [floats(1, 2, 3, 7)],
    "LocalResponseNormalization",
    **LRN,
)

case("RESHAPE", [floats(2, 6), Fed(I32([3, -1]))])
case("RESHAPE", [floats(2, 6)], "Reshape", newShape=[4, 3])
case("SQUEEZE", [floats(1, 3, 1)], "Squeeze", squeezeDims=[-1])
case("SQUEEZE", [floats(1, 3, 1)], "Squeeze")
case("EXPAND_DIMS", [floats(2, 3), -1])
case("BROADCAST_TO", [floats(3, 1), [2, 3, 4]])
case("BROADCAST_ARGS", [I32([3, 1]), [2, 1, 4]], out=[I32])
case("TILE", [floats(2, 1, 3), [2, 3, 2]])
case("RANGE", [I32(9), -3, -4], out=[I32])
case("RANGE", [F32(0), 1.0, 0.3])
case("TRANSPOSE", [floats(2, 3, 4), [2, 0, 1]])
case("SHAPE", [floats(2, 3)], "Shape", [I32], outType=tensor_type(I32))
case("RANK", [floats(2, 3)], out=[I32])
case("FILL", [[2, 3], F32(1.5)], data=1)
case("CONCATENATION", [floats(2, 3), floats(2, 1)], "Concatenation", axis=-1)
case("PACK", [floats(2, 3), floats(2, 3)], "Pack", valuesCount=2, axis=-1)
case("UNPACK", [floats(2, 3, 1)], "Unpack", [F32] * 3, num=3, axis=-2)
case("SPLIT", [1, floats(2, 6)], "Split", [F32] * 3, data=1, numSplits=3)
case("SPLIT_V", [floats(2, 6), [1, -1, 2], 1], "SplitV", [F32] * 3, numSplits=3)
case("SLICE", [floats(4, 5), [1, 2], [2, -1]])
for bounds, masks in [
    (([1, -1, 0], [3, 0, 9], [1, -2, 2]), {}),
    (([1, 2, 3], [2, 1, 1], [1, -1, -1]), {"beginMask": 3, "endMask": 5}),
    (([-1, 1], [0, 2], [1, 1]), {"shrinkAxisMask": 3}),
    (([0, 2], [0, 3], [1, 1]), {"ellipsisMask": 1, "shrinkAxisMask": 2}),
    (
        ([0, 1, 0, 0, 1], [0, 3, 0, 0, 4], [1] * 5),
        {"ellipsisMask": 4, "newAxisMask": 9},
    ),
    (([1, 0, 2], [2, 3, 2], [1, 1, 1]), {"offset": True}),
    (([-2, 3, -9], [2, 2, 2], [1, 1, 1]), {"offset": True, "beginMask": 2}),
    (([-1, 0, 9], [-2, -2, -3], [-1, -1, -1]), {"offset": True, "beginMask": 2}),
]:
    case("STRIDED_SLICE", [floats(4, 5, 6), *bounds], "StridedSlice", **masks)
case("REVERSE_V2", [floats(2, 3, 4), [1]])
case("PAD", [floats(2, 3, 2), [[0, 1], [2, 0], [1, 3]]])
case("PADV2", [floats(2, 3), I64([[1, 1], [0, 2]]), 0.7])
for mode in (0, 1):
    case("MIRROR_PAD", [floats(3, 4), [[2, 1], [1, 3]]], "MirrorPad", mode=mode)
case("DEPTH_TO_SPACE", [floats(2, 2, 3, 8)], "DepthToSpace", blockSize=2)
case("SPACE_TO_DEPTH", [floats(2, 3, 6, 2)], "SpaceToDepth", blockSize=3)
case("SPACE_TO_BATCH_ND", [floats(2, 3, 4, 2), [2, 3], [[1, 0], [0, 2]]])
case("SPACE_TO_BATCH_ND", [floats(2, 5, 3), [2], [[0, 1]]])
case("BATCH_TO_SPACE_ND", [floats(12, 2, 3, 2), [2, 3], [[1, 0], [0, 2]]])
for name, kind in (("BILINEAR", "Bilinear"), ("NEAREST_NEIGHBOR", "NearestNeighbor")):
    for flags in ({}, {"alignCorners": True}, {"halfPixelCenters": True}):
        case("RESIZE_" + name, [floats(2, 5, 9, 3), [9, 4]], "Resize" + kind, **flags)
# Positions that fall on a pixel's edge, where the rounding of float32 decides.
for flags in ({}, {"alignCorners": True}, {"halfPixelCenters": True}):
    for (height, width), size in (((14, 26), [46, 22]), ((6, 2), [74, 82])):
        operands = [floats(1, height, width, 1), size]
        case("RESIZE_NEAREST_NEIGHBOR", operands, "ResizeNearestNeighbor", **flags)

case(
    "GATHER",
    [floats(2, 5, 3), Fed(ints(2, 4, low=0, high=5))],
    "Gather",
    axis=1,
    batchDims=-1,
)
case("EMBEDDING_LOOKUP", [I32([4, 0, 4]), floats(5, 3)])
case("GATHER_ND", [floats(3, 4, 2), Fed(ints(2, 5, 2, low=0, high=3))])
case("ONE_HOT", [I32([[0, -1], [2, 5]]), 3, 7.0, -1.0], "OneHot", axis=1)
case("SCATTER_ND", [I32([[1], [3], [1]]), floats(3, 2), [4, 2]])
case("SPARSE_TO_DENSE", [I32([[0, 1], [2, 0]]), [3, 2], 5.0, -1.0], "SparseToDense")
case(
    "DYNAMIC_UPDATE_SLICE",
    [floats(2, 6, 3), Fed(floats(2, 2, 3)), Fed(I32([1, 5, -2]))],
)
case("SEGMENT_SUM", [floats(4, 2), [0, 0, 1, 2]])
for name in ("SUM", "PROD", "MAX", "MIN"):
    case("UNSORTED_SEGMENT_" + name, [floats(5, 2), Fed(I32([2, 0, -3, 2, 1])), 3])
case("MATRIX_SET_DIAG", [floats(2, 3, 4), floats(2, 3)])
case("MATRIX_SET_DIAG", [floats(4, 3), floats(3)])
case(
    "REVERSE_SEQUENCE",
    [floats(4, 2, 3), Fed(I32([4, 0, 2]))],
    "ReverseSequence",
    batchDim=2,
)
case("WHERE", [bools(3, 4)], out=[I64])
case("UNIQUE", [ints(20)], "Unique", [I32, I32])
case("BITCAST", [floats(5)], out=[I32])

BOXES = np.sort(floats(40, 2, 2), axis=1).reshape(40, 4)
SUPPRESSION = [BOXES, Fed(floats(40)), 30, 0.25, -1.0]
case("NON_MAX_SUPPRESSION_V4", SUPPRESSION, out=[I32, I32])
case("NON_MAX_SUPPRESSION_V5", [*SUPPRESSION, 0.0], out=[I32, F32, I32])


@pytest.mark.parametrize(("op", "operands", "options", "fields", "out", "data"), CASES)
def test_operator(skiff, tmp_path, op, operands, options, fields, out, data):
    writer = Writer()

    def operand(index, value):
        if value is None:
            return -1
        if isinstance(value, Fed):
            return writer.input(value.value)
        return writer.input(np.asarray(value)) if index == data else writer.constant(value)

    writer.op(
        op,
        [operand(index, value) for index, value in enumerate(operands)],
        [writer.output(dtype) for dtype in out],
        options and table(options + "Options", **fields),
    )
    model = writer.save(tmp_path)
    assert_same(skiff.run(model, writer.fed), litert(model, writer.fed))


def test_operators_that_nothing_reads_need_not_be_supported(skiff):
    w = Writer()
    value = np.float32([-1, 2])
    x = w.input(value)
    w.op("RELU", [x], [w.output()])
    unread = w.tensor(np.uint8)
    w.op("BITCAST", [x], [unread])
    w.op("CAST", [unread], [w.tensor(np.int32)])
    path = w.save(skiff.folder)
    assert_same(skiff.run(path, [value]), litert(path, [value]))
