"""What TFLite's operators do with quantized integers, and the types that they give."""

import numpy as np
import pytest
from tflite_writer import Writer, assert_same, litert, quantized, table

RANDOM = np.random.default_rng(4)
RELU6 = 3


class Data:
    """An operand of the case's type, which the model takes as an input."""

    def __init__(self, *shape, low=-40, high=100):
        self.shape, self.low, self.high = shape, low, high

    def values(self, dtype):
        low = max(self.low, np.iinfo(dtype).min)
        return np.asarray(RANDOM.integers(low, self.high, self.shape), dtype)


def pool(**fields):
    return table("Pool2DOptions", strideH=2, strideW=2, filterHeight=2, filterWidth=2, **fields)


X, IMAGE, ONE = Data(2, 3), Data(1, 4, 4, 4), Data()
PADS, FLAGS = [[0, 1], [1, 0]], np.array([[1, 0, 1], [0, 0, 1]], bool)
I8, U8, I16 = np.int8, np.uint8, np.int16


def case(op, operands, options=None, types=(I8, U8, I16), outputs=1, steps=0):
    """`types` are those that LiteRT takes, and `steps` is how far its own rounding may be off."""
    name = op + ("-fused" if getattr(options, "fusedActivationFunction", 0) else "")
    return [
        pytest.param(op, operands, options, dtype, outputs, steps, id=f"{name}-{dtype.__name__}")
        for dtype in types
    ]


def one_operator(op, operands, options, dtype, outputs, parameters):
    """`parameters` yields the quantization of each input, and then of each output."""
    w = Writer()
    inputs = [
        w.input(x.values(dtype), quantization=next(parameters))
        if isinstance(x, Data)
        else w.constant(x)
        for x in operands
    ]
    made = [w.output(dtype, quantization=next(parameters)) for _ in range(outputs)]
    made += [w.output(np.int32)] if op in ("TOPK_V2", "UNIQUE") else []
    w.op(op, inputs, made, options)
    return w


def all_different(dtype):
    for index in range(9):
        yield quantized(0.5 / (1 + index), 0 if dtype == I16 else 3 + 2 * index)


def run(package, writer):
    session = package.InferenceSession(writer.bytes())
    names = [each.name for each in session.get_inputs()]
    return session.run(None, dict(zip(names, writer.fed, strict=True)))


@pytest.mark.parametrize(
    ("op", "operands", "options", "dtype", "outputs", "steps"),
    [
        *case("RESHAPE", [X, [3, -1]]),
        *case("SQUEEZE", [IMAGE], table("SqueezeOptions")),
        *case("BROADCAST_TO", [X, [2, 2, 3]]),
        *case("TILE", [X, [1, 2]]),
        *case("TRANSPOSE", [X, [1, 0]]),
        *case("SPLIT", [0, X], table("SplitOptions", numSplits=2), outputs=2),
        *case("SPLIT_V", [X, [1, 2], 1], table("SplitVOptions", numSplits=2), outputs=2),
        *case("SLICE", [X, [0, 1], [2, 2]]),
        *case(
            "STRIDED_SLICE",
            [X, [0, 1], [2, 3], [1, 1]],
            table("StridedSliceOptions", shrinkAxisMask=1),
        ),
        *case("REVERSE_V2", [X, [1]]),
        *case("PAD", [X, PADS]),
        *case("DEPTH_TO_SPACE", [IMAGE], table("DepthToSpaceOptions", blockSize=2), [I8, U8]),
        *case("SPACE_TO_DEPTH", [IMAGE], table("SpaceToDepthOptions", blockSize=2), [I8, U8]),
        *case("RESIZE_NEAREST_NEIGHBOR", [IMAGE, [8, 3]], table("ResizeNearestNeighborOptions")),
        *case("RESIZE_BILINEAR", [IMAGE, [8, 8]], table("ResizeBilinearOptions"), steps=1),
        *case("CONCATENATION", [X, X], table("ConcatenationOptions"), [I16]),
        *case("CONCATENATION", [X, X], table("ConcatenationOptions"), [U8], steps=1),
        *case("GATHER", [X, np.int16([1, 0])], table("GatherOptions")),
        *case("GATHER_ND", [X, [[1], [0]]]),
        *case("EMBEDDING_LOOKUP", [[1, 0], X]),
        *case("SCATTER_ND", [[[1], [0]], X, [3, 3]], types=[I8, U8]),
        *case(
            "SPARSE_TO_DENSE", [[1, 3], [5], Data(2), ONE], table("SparseToDenseOptions"), [I8, U8]
        ),
        *case("ONE_HOT", [[1, 0], 3, ONE, ONE], table("OneHotOptions", axis=-1), [I8, U8]),
        *case("DYNAMIC_UPDATE_SLICE", [X, Data(1, 2), [1, 1]]),
        *case("MATRIX_DIAG", [X]),
        *case("MATRIX_SET_DIAG", [X, Data(2)]),
        *case(
            "REVERSE_SEQUENCE", [X, [2, 3]], table("ReverseSequenceOptions", seqDim=1), [U8, I16]
        ),
        *case("MAX_POOL_2D", [IMAGE], pool()),
        *case("MAX_POOL_2D", [Data(1, 4, 4, 4, high=40)], pool(fusedActivationFunction=RELU6)),
        *case("AVERAGE_POOL_2D", [IMAGE], pool(), steps=1),
        *case("MAXIMUM", [X, X]),
        *case("MINIMUM", [X, X]),
        *case("SELECT", [FLAGS, X, X]),
        *case("SELECT_V2", [FLAGS, X, X]),
        *case("TOPK_V2", [X, 2]),
        *case("UNIQUE", [Data(9, low=0, high=4)], table("UniqueOptions", idxOutType=2)),
        *case("NEG", [X], types=[I8, I16]),
        *case("FLOOR_DIV", [X, Data(3, low=1)], types=[I8, I16]),
        *case("FLOOR_MOD", [X, Data(3, low=1)], types=[I8, I16]),
        *case("BITWISE_XOR", [X, X]),
        *case("RIGHT_SHIFT", [X, Data(3, low=0, high=4)]),
    ],
)
def test_parameters_that_differ(package, tmp_path, op, operands, options, dtype, outputs, steps):
    w = one_operator(op, operands, options, dtype, outputs, all_different(dtype))
    for ours, theirs in zip(run(package, w), litert(w.save(tmp_path), w.fed), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert np.abs(ours.astype(int) - theirs).max() <= steps


@pytest.mark.parametrize(
    ("op", "operands", "options", "dtype", "outputs", "steps"),
    [
        *case("EXPAND_DIMS", [X, [0]]),
        *case("FILL", [[2, 2], ONE]),
        *case("PACK", [X, X], table("PackOptions", valuesCount=2)),
        *case("UNPACK", [X], table("UnpackOptions", num=2), outputs=2),
        *case("PADV2", [X, PADS, Data(1)]),
        *case("MIRROR_PAD", [X, PADS], table("MirrorPadOptions")),
        *case("SPACE_TO_BATCH_ND", [IMAGE, [2, 2], [[0, 0], [0, 0]]]),
        *case("BATCH_TO_SPACE_ND", [Data(4, 2, 2, 1), [2, 2], PADS]),
        *case("REDUCE_MAX", [X, [1]], table("ReducerOptions")),
        *case("REDUCE_MIN", [X, [1]], table("ReducerOptions")),
    ],
)
def test_where_litert_needs_equal_parameters(
    package, tmp_path, op, operands, options, dtype, outputs, steps
):
    w = one_operator(op, operands, options, dtype, outputs, all_different(dtype))
    ours = run(package, w)
    for tensor in w.graph.tensors:
        tensor.quantization = tensor.quantization and next(all_different(dtype))
    assert_same(ours, litert(w.save(tmp_path), w.fed))


@pytest.mark.parametrize("op", ["TRANSPOSE", "PAD"])
@pytest.mark.parametrize("bare", [0, 1])
def test_only_one_side_has_parameters(package, tmp_path, op, bare):
    parameters = iter([None, quantized(0.5, 3)][:: 1 - 2 * bare])
    w = one_operator(op, [X, PADS if op == "PAD" else [1, 0]], None, I8, 1, parameters)
    assert_same(run(package, w), litert(w.save(tmp_path), w.fed))


def test_moved_integers_mean_what_their_new_tensor_says(package, tmp_path):
    w = Writer()
    x = w.input(X.values(I8), quantization=quantized([0.5, 0.25], axis=0))
    turned = w.tensor(I8, [3, 2], quantization=quantized([0.1, 0.2, 0.3], axis=0))
    w.op("TRANSPOSE", [x, w.constant([1, 0])], [turned])
    w.op("DEQUANTIZE", [turned], [w.output()])
    assert_same(run(package, w), litert(w.save(tmp_path), w.fed))


def test_where_looks_at_the_integers(package, tmp_path):
    w = Writer()
    w.op("WHERE", [w.input(I8([0, 3, 5]), quantization=quantized(0.5, 3))], [w.output(np.int64)])
    assert_same(run(package, w), litert(w.save(tmp_path), w.fed))


@pytest.mark.parametrize("result", [np.float32, np.float16])
@pytest.mark.parametrize("scales", [0.25, [0.5, 0.25, 0.125]])
@pytest.mark.parametrize("stored", ["int8", "int4"])
def test_an_embedding_has_the_files_type(package, tmp_path, stored, scales, result):
    w = Writer()
    data = RANDOM.bytes(24 if stored == "int8" else 12)
    rows = w.stored(data, stored, [3, 8], quantization=quantized(scales))
    w.op("EMBEDDING_LOOKUP", [w.input(np.int32([2, 0])), rows], [w.output(result)])
    assert_same(run(package, w), litert(w.save(tmp_path), w.fed))


def test_dequantize_gives_the_files_type(package):
    w = Writer()
    x = w.input(I8([-5, 9]), quantization=quantized(0.5, 3))
    w.op("DEQUANTIZE", [x], [w.output(np.float16)])
    assert_same(run(package, w), [np.float16([-4, 3])])


@pytest.mark.parametrize("activations", [I8, I16, np.float32])
@pytest.mark.parametrize("op", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
def test_a_dead_channel_has_the_scale_0(package, tmp_path, op, activations):
    w, scales = Writer(), np.float32([0.01, 0, 0.02, 0.005])
    zero_point, is_float = 3 * (activations == I8), activations == np.float32
    x = IMAGE.values(I8).astype(activations)
    x = w.input(x, quantization=None if is_float else quantized(0.5, zero_point))
    step = {"strideH": 1, "strideW": 1}
    shape, axis, options = {
        "CONV_2D": ([4, 2, 2, 4], 0, table("Conv2DOptions", **step)),
        "DEPTHWISE_CONV_2D": (
            [1, 2, 2, 4],
            3,
            table("DepthwiseConv2DOptions", depthMultiplier=1, **step),
        ),
        "FULLY_CONNECTED": ([4, 16], 0, table("FullyConnectedOptions")),
    }[op]
    weights = w.constant(Data(*shape).values(I8), quantization=quantized(scales, axis=axis))
    bias = np.array([90, 70, -50, 0], {I8: np.int32, I16: np.int64}.get(activations, np.float32))
    bias = w.constant(bias, quantization=None if is_float else quantized(scales * 0.5))
    y = w.output(activations, quantization=None if is_float else quantized(4, zero_point))
    w.op(op, [x, weights, bias], [y], options)
    (ours,), (theirs,) = run(package, w), litert(w.save(tmp_path), w.fed)
    np.testing.assert_array_equal(ours[..., 1], theirs[..., 1], strict=True)
    # Under float activations, LiteRT rounds them to 8 bits.
    assert np.abs(ours - theirs.astype(float)).max() <= (
        0.01 * np.abs(theirs).max() if is_float else 1
    )
