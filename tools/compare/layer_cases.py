"""Single ONNX nodes at sizes that real networks have, for layers.py."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper
from suite import Array

RANDOM = np.random.default_rng(0)
MATRIX, IMAGE, TOKENS = (256, 1024), (1, 32, 96, 96), (1, 256, 512)
MICROSOFT = "com.microsoft"


@dataclass(frozen=True)
class Fed:
    """An operand that arrives in each run. It is made late, so that a table of them is cheap."""

    make: Callable[[], Array]

    def constant(self) -> Callable[[], Array]:
        return self.make


def normal(*shape: int, scale: float = 1) -> Fed:
    return Fed(lambda: RANDOM.normal(0, scale, shape).astype(np.float32))


def between(low: float, high: float, *shape: int, dtype: Any = np.float32) -> Fed:
    return Fed(lambda: RANDOM.uniform(low, high, shape).astype(dtype))


def below(count: int, *shape: int, dtype: Any = np.int64) -> Fed:
    return Fed(lambda: RANDOM.integers(0, count, shape).astype(dtype))


def given(values: Any) -> Fed:
    return Fed(lambda: np.asarray(values))


def boxes(*shape: int) -> Fed:
    def make() -> Array:
        corners = RANDOM.uniform(0, 500, (*shape, 2))
        sides = RANDOM.uniform(20, 140, (*shape, 2))
        return np.concatenate([corners, corners + sides], -1).astype(np.float32)

    return Fed(make)


def weights(*shape: int) -> Callable[[], Array]:
    return normal(*shape, scale=1 / 16).constant()


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


def floats(*values: float) -> Array:
    return np.array(values, np.float32)


class Layer:
    """An operand is Fed, None where it is left out, or else a constant or what makes one."""

    def __init__(
        self, op: str, *operands: Any, outputs: int = 1, opset: int = 22, **attributes: Any
    ) -> None:
        self.op, self.operands, self.outputs, self.opset = op, operands, outputs, opset
        self.attributes = attributes

    @property
    def name(self) -> str:
        return f"{self.op} ({MICROSOFT})" if "domain" in self.attributes else self.op

    @property
    def is_random(self) -> bool:
        return self.op.startswith("Random") or self.op in {"Bernoulli", "Multinomial"}

    def build(self) -> tuple[ModelProto, list[Array]]:
        """The model, and its inputs."""
        RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state
        names, feeds, inputs, constants = [], [], [], []
        for index, operand in enumerate(self.operands):
            names.append("" if operand is None else f"x{index}")
            if isinstance(operand, Fed):
                feeds.append(operand.make())
                kind = helper.np_dtype_to_tensor_dtype(feeds[-1].dtype)
                inputs.append(helper.make_tensor_value_info(names[-1], kind, feeds[-1].shape))
            elif operand is not None:
                value = np.asarray(operand() if callable(operand) else operand)
                constants.append(numpy_helper.from_array(value, names[-1]))
        results = [f"y{index}" for index in range(self.outputs)]
        node = helper.make_node(self.op, names, results, **self.attributes)
        outputs = [helper.make_empty_tensor_value_info(name) for name in results]
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(MICROSOFT, 1)]
        graph = helper.make_graph([node], self.op, inputs, outputs, constants)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def conv(image: tuple[int, ...], kernel: tuple[int, ...], **attributes: Any) -> Layer:
    return Layer("Conv", normal(*image), weights(*kernel), **attributes)


def transposed(image: tuple[int, ...], kernel: tuple[int, ...], **attributes: Any) -> Layer:
    return Layer("ConvTranspose", normal(*image), weights(*kernel), **attributes)


def recurrent(op: str, gates: int, **attributes: Any) -> Layer:
    matrices = [weights(1, gates * 128, 128)] * 2
    return Layer(op, normal(100, 1, 128), *matrices, hidden_size=128, **attributes)


# Shapes and attributes that runtimes tend to neglect.
UNCOMMON = {
    "conv_dilation_24": conv((1, 960, 32, 32), (256, 960, 3, 3), pads=[24] * 4, dilations=[24, 24]),
    "conv_multiplier_2": conv(
        (1, 48, 64, 64), (96, 1, 7, 7), group=48, strides=[2, 2], pads=[3] * 4
    ),
    "conv_groups_of_2": conv((1, 64, 56, 56), (64, 2, 3, 3), group=32, pads=[1] * 4),
    "conv_to_3_channels": conv((1, 32, 256, 256), (3, 32, 9, 9), pads=[4] * 4),
    "conv_long_and_thin": conv((1, 8, 128, 256), (8, 8, 3, 31), pads=[1, 15, 1, 15]),
    "conv_computed_weights": Layer(
        "Conv", normal(1, 64, 32, 32), normal(64, 64, 3, 3), pads=[1] * 4
    ),
    "correlation": Layer("Conv", normal(1, 256, 31, 31), normal(256, 1, 7, 7), group=256),
    "depthwise_3d": conv((1, 54, 8, 56, 56), (54, 1, 3, 3, 3), group=54, pads=[1] * 6),
    "inverse_stft": transposed((1, 514, 200), (514, 1, 512), strides=[128]),
    "transposed_depthwise": transposed(
        (1, 64, 64, 64), (64, 1, 4, 4), strides=[2, 2], pads=[1] * 4, group=64
    ),
    "transposed_3d": transposed((1, 32, 16, 16, 16), (32, 16, 2, 2, 2), strides=[2] * 3),
    "max_pool_3d": Layer("MaxPool", normal(1, 64, 8, 28, 28), kernel_shape=[3] * 3, pads=[1] * 6),
    "max_pool_heatmap": Layer("MaxPool", normal(1, 1, 240, 320), kernel_shape=[9, 9], pads=[4] * 4),
    "resize_trilinear": Layer(
        "Resize", normal(1, 16, 32, 32, 32), None, floats(1, 1, 2, 2, 2), mode="linear"
    ),
    "depth_to_space": Layer("DepthToSpace", normal(1, 48, 256, 256), blocksize=4, mode="CRD"),
    "grid_sample": Layer(
        "GridSample", normal(1, 32, 128, 128), between(-1, 1, 1, 128, 128, 2), opset=19
    ),
    "roi_align": Layer(
        "RoiAlign",
        normal(1, 256, 50, 50),
        boxes(100),
        np.zeros(100, np.int64),
        output_height=7,
        output_width=7,
        sampling_ratio=2,
        spatial_scale=1 / 16,
        opset=19,
    ),
    "nms": Layer(
        "NonMaxSuppression",
        boxes(1, 3000),
        between(0, 1, 1, 1, 3000),
        ints(3000),
        floats(0.45),
        floats(0),
    ),
    "top_k": Layer("TopK", normal(1, 672000), ints(300), outputs=2),
    "arg_max": Layer("ArgMax", normal(1, 21, 512, 512), axis=1),
    "cum_sum": Layer("CumSum", normal(64, 128, 64), np.int64(1)),
    "gather_elements": Layer("GatherElements", normal(512, 512), below(512, 512, 512), axis=1),
    "scatter_add": Layer(
        "ScatterElements", normal(512, 64), below(512, 4096, 64), normal(4096, 64), reduction="add"
    ),
    "cast_to_bytes": Layer("Cast", between(0, 255, 1, 3, 1024, 1024), to=TensorProto.UINT8),
    "greater": Layer("Greater", normal(1, 8, 512, 512), floats(0.5)),
    "where": Layer("Where", below(2, 8, 512, 512, dtype=bool), normal(8, 512, 512), floats(0)),
    "add_int64": Layer("Add", below(99, 512, 512), ints(1)),
    "sin": Layer("Sin", normal(256, 1024)),
    "lstm_hard_sigmoid": recurrent("LSTM", 4, activations=["HardSigmoid", "Tanh", "Tanh"]),
    "stft": Layer("STFT", normal(1, 48000, 1), np.int64(160), np.hanning(512).astype(np.float32)),
}

X, PICTURE, SENTENCE = normal(*MATRIX), normal(*IMAGE), normal(*TOKENS)
FRACTION, POSITIVE = between(0.01, 0.99, *MATRIX), between(1, 9, *MATRIX)
TRUTH, WORDS = below(2, *MATRIX, dtype=bool), below(1000, *MATRIX, dtype=np.int32)
BYTES, BYTE_PICTURE = below(256, *MATRIX, dtype=np.uint8), below(256, *IMAGE, dtype=np.uint8)
CODING, SIGNED_CODING = (np.float32(0.05), np.uint8(128)), (np.float32(0.002), np.int8(0))
BY_CHANNEL, BY_FEATURE = between(1, 2, 32).constant(), between(1, 2, 512).constant()
HEADS, WINDOW = normal(1, 8, 256, 64), {"kernel_shape": [3, 3], "strides": [2, 2]}
PERMUTED = np.random.default_rng(0).permutation(256)


def byte_weights(*shape: int) -> Callable[[], Array]:
    """Of 7 bits, since ONNX Runtime's AVX2 kernels saturate with more."""
    return between(-63, 63, *shape, dtype=np.int8).constant()


def each(ops: str, *operands: Any, **attributes: Any) -> list[Layer]:
    return [Layer(op, *operands, **attributes) for op in ops.split()]


def contrib(ops: str, *operands: Any, **attributes: Any) -> list[Layer]:
    return each(ops, *operands, domain=MICROSOFT, **attributes)


# One for each operator.
ORDINARY = [
    *each("Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish", X),
    *each("IsInf IsNaN LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh", X),
    *each("Softplus Softsign Tanh ThresholdedRelu Identity Dropout Flatten", X),
    *each("Acos Asin Atanh Tan", FRACTION),
    *each("Acosh Log Reciprocal Sqrt", POSITIVE),
    *each("Add Sub Mul Max Min Mean Sum Equal Greater GreaterOrEqual Less LessOrEqual", X, X),
    *each("Div Pow", POSITIVE, between(1, 2, *MATRIX)),
    *each("And Or Xor", TRUTH, TRUTH),
    *each("BitwiseAnd BitwiseOr BitwiseXor", WORDS, WORDS),
    *each("ArgMax ArgMin Hardmax LogSoftmax Softmax LpNormalization", X, axis=1),
    *each("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean", POSITIVE, ints(1)),
    *each("ReduceMin ReduceProd ReduceSum ReduceSumSquare", between(0.9, 1.1, *MATRIX), ints(1)),
    *each("AveragePool LpPool MaxPool", PICTURE, **WINDOW),
    *each("GlobalAveragePool GlobalMaxPool MeanVarianceNormalization", PICTURE),
    *each("NonZero Trilu Transpose", X),
    *each("Bernoulli RandomNormalLike RandomUniformLike", FRACTION, opset=21),
    *each("RandomNormal RandomUniform", shape=MATRIX, opset=21),
    *each("DepthToSpace SpaceToDepth", PICTURE, blocksize=2),
    *each("ScaledTanh ParametricSoftplus Affine", X, alpha=2.0, beta=0.5, opset=8),
    Layer("AffineGrid", normal(1, 2, 3), ints(1, 3, 256, 256)),
    Layer("Attention", HEADS, HEADS, HEADS, opset=23),
    Layer("BatchNormalization", PICTURE, *[BY_CHANNEL] * 4),
    Layer("BitCast", X, to=TensorProto.INT32, opset=26),
    Layer("BitShift", BYTES, np.uint8(3), direction="RIGHT"),
    Layer("BitwiseNot", WORDS),
    Layer("Cast", X, to=TensorProto.FLOAT16),
    Layer("CastLike", WORDS, floats(0)),
    Layer("CenterCropPad", PICTURE, ints(64, 128), axes=[2, 3]),
    Layer("Clip", X, np.float32(0), np.float32(1)),
    Layer("Col2Im", normal(1, 16 * 9, 62 * 62), ints(64, 64), ints(3, 3)),
    Layer("Compress", X, below(2, 256, dtype=bool), axis=0),
    Layer("Concat", X, X, axis=1),
    conv(IMAGE, (32, 32, 3, 3), pads=[1] * 4),
    Layer("ConvInteger", BYTE_PICTURE, below(127, 32, 32, 3, 3, dtype=np.uint8).constant()),
    transposed(IMAGE, (32, 16, 4, 4), strides=[2, 2], pads=[1] * 4),
    Layer("CumProd", between(0.9, 1.1, *MATRIX), np.int64(1), opset=26),
    Layer("CumSum", X, np.int64(1)),
    Layer("DeformConv", PICTURE, weights(32, 32, 3, 3), normal(1, 18, 96, 96), pads=[1] * 4),
    Layer("DequantizeLinear", BYTES, *CODING),
    Layer("Det", normal(4096, 4, 4)),
    Layer("DFT", normal(256, 512, 1)),
    Layer("DynamicQuantizeLinear", X, outputs=3),
    Layer("DynamicSlice", X, ints(16), ints(1000), ints(1), opset=8),
    Layer("Einsum", HEADS, HEADS, equation="bhid,bhjd->bhij"),
    Layer("Expand", normal(256, 1), ints(*MATRIX)),
    Layer("Gather", X, below(256, 512)),
    Layer("GatherElements", X, below(256, *MATRIX)),
    Layer("GatherND", PICTURE, below(32, 1, 1024, 2), batch_dims=1),
    Layer("Gemm", X, weights(512, 1024), BY_FEATURE, transB=1),
    Layer("GlobalLpPool", PICTURE, opset=21),
    Layer("GridSample", PICTURE, between(-1, 1, 1, 96, 96, 2)),
    Layer("GroupNormalization", PICTURE, BY_CHANNEL, BY_CHANNEL, num_groups=8),
    recurrent("GRU", 3),
    Layer("ImageScaler", PICTURE, scale=2.0, bias=[0.5] * 32, opset=8),
    Layer("InstanceNormalization", PICTURE, BY_CHANNEL, BY_CHANNEL),
    Layer("LayerNormalization", SENTENCE, BY_FEATURE, BY_FEATURE),
    Layer("LRN", PICTURE, size=5),
    recurrent("LSTM", 4),
    Layer("MatMul", X, weights(1024, 512)),
    Layer("MatMulInteger", BYTES, byte_weights(1024, 512)),
    Layer(
        "MaxUnpool",
        normal(1, 32, 48, 48),
        given(np.arange(32 * 48 * 48).reshape(1, 32, 48, 48) * 4),
        kernel_shape=[2, 2],
        strides=[2, 2],
    ),
    Layer("Mod", WORDS, np.int32(7)),
    Layer("Multinomial", X, sample_size=4, opset=21),
    Layer("NegativeLogLikelihoodLoss", X, below(1024, 256)),
    UNCOMMON["nms"],
    Layer("Not", TRUTH),
    Layer("OneHot", below(256, 1024), np.int64(256), floats(0, 1)),
    Layer("Pad", PICTURE, ints(0, 0, 2, 2, 0, 0, 2, 2), mode="reflect"),
    Layer("PRelu", PICTURE, weights(32, 1, 1)),
    Layer(
        "QLinearConv", BYTE_PICTURE, *CODING, byte_weights(32, 32, 3, 3), *SIGNED_CODING, *CODING
    ),
    Layer("QLinearMatMul", BYTES, *CODING, byte_weights(1024, 512), *SIGNED_CODING, *CODING),
    Layer("QuantizeLinear", X, *CODING),
    Layer("Reshape", X, ints(-1, 64)),
    Layer("Resize", PICTURE, None, floats(1, 1, 2, 2), mode="linear"),
    Layer("ReverseSequence", normal(128, 16, 128), below(128, 16)),
    Layer("RMSNormalization", SENTENCE, BY_FEATURE, opset=23),
    recurrent("RNN", 1),
    UNCOMMON["roi_align"],
    Layer(
        "RotaryEmbedding", HEADS, weights(256, 32), weights(256, 32), below(256, 1, 256), opset=23
    ),
    Layer("Scatter", X, given(PERMUTED[:, None].repeat(1024, 1)), X, opset=10),
    Layer("ScatterElements", X, given(PERMUTED[:, None].repeat(1024, 1)), X),
    Layer("ScatterND", X, given(PERMUTED[:128, None]), normal(128, 1024)),
    Layer("SimplifiedLayerNormalization", SENTENCE, BY_FEATURE, opset=16),
    Layer("Slice", PICTURE, ints(0, 0), ints(96, 96), ints(2, 3), ints(2, 2)),
    Layer("SoftmaxCrossEntropyLoss", X, below(1024, 256)),
    Layer("Split", X, axis=1, num_outputs=2, outputs=2),
    Layer("Squeeze", PICTURE, ints(0)),
    UNCOMMON["stft"],
    Layer("Swish", X, opset=24),
    Layer("TensorScatter", HEADS, normal(1, 8, 16, 64), given(ints(32)), opset=24),
    Layer("Tile", normal(64, 256), ints(4, 4)),
    Layer("TopK", X, ints(10), outputs=2),
    Layer("Unique", below(1000, 16384), outputs=4),
    Layer("Unsqueeze", X, ints(0)),
    Layer("Upsample", PICTURE, floats(1, 1, 2, 2), opset=9),
    Layer("Where", TRUTH, X, X),
    *contrib("Gelu QuickGelu", X),
    *contrib("BiasGelu FastGelu", SENTENCE, BY_FEATURE),
    *contrib("Attention", SENTENCE, weights(512, 1536), weights(1536), num_heads=8),
    *contrib("MultiHeadAttention", SENTENCE, SENTENCE, SENTENCE, num_heads=8),
    *contrib("RotaryEmbedding", HEADS, below(256, 1, 256), weights(256, 32), weights(256, 32)),
    *contrib(
        "SkipLayerNormalization SkipSimplifiedLayerNormalization", SENTENCE, SENTENCE, BY_FEATURE
    ),
    *contrib("FusedConv", PICTURE, weights(32, 32, 3, 3), activation="Relu"),
    *contrib("FusedGemm", X, weights(1024, 512), activation="Relu"),
    *contrib("FusedMatMul TransposeMatMul", HEADS, HEADS, transB=1),
    *contrib("QuantizeLinear", X, *CODING),
    *contrib("DequantizeLinear", BYTES, *CODING),
    *contrib("DynamicQuantizeMatMul", X, byte_weights(1024, 512), *SIGNED_CODING),
    *contrib("MatMulIntegerToFloat", BYTES, byte_weights(1024, 512), CODING[0], SIGNED_CODING[0]),
    *contrib(
        "MatMulNBits",
        X,
        below(256, 512, 32, 16, dtype=np.uint8).constant(),
        weights(512, 32),
        K=1024,
        N=512,
        bits=4,
        block_size=32,
    ),
    *contrib("NhwcMaxPool", below(256, 1, 96, 96, 32, dtype=np.uint8), **WINDOW),
    *contrib("QGemm", BYTES, *CODING, byte_weights(1024, 512), *SIGNED_CODING),
    *contrib("QLinearAdd QLinearMul", BYTES, *CODING, BYTES, *CODING, *CODING),
    *contrib("QLinearLeakyRelu QLinearSigmoid", BYTES, *CODING, *CODING),
    *contrib("QLinearAveragePool", BYTE_PICTURE, *CODING, *CODING, **WINDOW),
    *contrib("QLinearGlobalAveragePool", BYTE_PICTURE, *CODING, *CODING),
    *contrib("QLinearConcat", *CODING, BYTES, *CODING, BYTES, np.float32(0.1), CODING[1], axis=1),
    *contrib("QLinearWhere", TRUTH, BYTES, *CODING, BYTES, *CODING, *CODING),
]

LAYERS = {**UNCOMMON, **{layer.name: layer for layer in ORDINARY}}
