"""Layers as TensorFlow's converter writes them, on channels-last images."""

import math

import numpy as np

from ..builder import MOST_MULTIPLY_ADDS
from ..draw import need

SAME, VALID = 0, 1
NONE, RELU, RELU_N1_TO_1, RELU6 = range(4)


def fused(g):
    return {"fusedActivationFunction": g.pick(NONE, NONE, RELU, RELU6, RELU_N1_TO_1)}


def binary(g, op, a, b, **fields):
    return g.op(op, a, b, options=op.title(), **fields)


def window(g, x, dilation=1):
    """The kernel's size, and the fields for its steps."""
    need(x.rank == 4)
    size = [g.pick(1, 2, 3, 3, 3, 5)] * 2 if g.chance(0.8) else [g.between(1, 4), g.between(1, 4)]
    strides = g.pick((1, 1), (1, 1), (2, 2), (2, 1), (1, 3))
    fits = all(x.least(1 + i) > (size[i] - 1) * dilation for i in (0, 1))
    padding = VALID if fits and g.chance(0.3) else SAME
    return size, {"padding": padding, "strideH": strides[0], "strideW": strides[1]}


def convolve(g, x, outputs, size=(1, 1), **fields):
    need(x.rank == 4 and x.size * outputs * math.prod(size) < MOST_MULTIPLY_ADDS / 4)
    parameters = g.weights_and_bias(x, [outputs, *size, x.fixed(3)], 0)
    fields = {"strideH": 1, "strideW": 1} | fields
    return g.op("CONV_2D", x, *parameters, options="Conv2D", **fields)


def conv(g, x):
    dilation = g.pick(1, 1, 1, 2)
    size, steps = window(g, x, dilation)
    steps |= {"dilationHFactor": dilation, "dilationWFactor": dilation}
    return convolve(g, x, g.channels(), size, **steps, **fused(g))


def depthwise(g, x):
    (size, steps), multiplier = window(g, x), g.pick(1, 1, 1, 2)
    parameters = g.weights_and_bias(x, [1, *size, x.fixed(3) * multiplier], 3)
    fields = steps | fused(g) | {"depthMultiplier": multiplier}
    return g.op("DEPTHWISE_CONV_2D", x, *parameters, options="DepthwiseConv2D", **fields)


def transposed_conv(g, x):
    need(x.rank == 4 and x.size < 5000)
    outputs, size = g.channels(), g.between(2, 4)
    shape = [x.fixed(0), 2 * x.fixed(1), 2 * x.fixed(2), outputs]
    weights, bias = g.weights_and_bias(x, [outputs, size, size, x.fixed(3)], 0)
    fields = {"padding": SAME, "strideH": 2, "strideW": 2}
    return g.op("TRANSPOSE_CONV", shape, weights, x, bias, options="TransposeConv", **fields)


def residual(g, x):
    """The shortcut may gain channels of zeros, as in MediaPipe's models."""
    need(x.rank == 4)
    more = g.pick(0, 0, 4, 8)
    shortcut = g.op("PAD", x, [[0, 0]] * 3 + [[0, more]]) if more else x
    inner = convolve(g, x, g.channels(), g.pick((1, 1), (3, 3)), **fused(g))
    y = convolve(g, inner, shortcut.fixed(3))
    return binary(g, "ADD", *g.shuffled([shortcut, y]), **fused(g))


def padded_conv(g, x):
    need(x.rank == 4)
    pads = [[0, 0], *([g.between(0, 2), g.between(0, 2)] for _ in range(2)), [0, 0]]
    with g.aim("padding of a convolution", without="Pad"):
        y = g.op("PAD", x, pads)
    return g.pick(conv, depthwise)(g, y)


def pool(g, x):
    size, steps = window(g, x)
    fields = steps | {"filterHeight": size[0], "filterWidth": size[1]}
    return g.op(g.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), x, options="Pool2D", **fields)


def mean(g, x, axes):
    return g.op("MEAN", x, axes, options="Reducer", keepDims=True)


def gate(g, x):
    need(x.rank == 4)
    return binary(g, "MUL", x, g.op("LOGISTIC", convolve(g, mean(g, x, [1, 2]), x.fixed(3))))


def resize(g, x):
    need(x.rank == 4)
    size = [g.pick(2 * x.least(axis), g.between(2, 20)) for axis in (1, 2)]
    fields = g.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
    kind = g.pick("BILINEAR", "NEAREST_NEIGHBOR")
    return g.op(
        "RESIZE_" + kind, x, size, options="Resize" + kind.title().replace("_", ""), **fields
    )


def dense(g, x):
    outputs = g.channels()
    need(x.size * outputs < MOST_MULTIPLY_ADDS)
    weights, bias = g.weights_and_bias(x, [outputs, x.fixed(-1)], 0)
    fields = fused(g) | {"keepNumDims": g.chance(0.9)}
    return g.op(
        "FULLY_CONNECTED", x, weights, g.pick(bias, bias, None), options="FullyConnected", **fields
    )


def function(g, x):
    if g.chance(0.2):
        return g.op("LEAKY_RELU", x, options="LeakyRelu", alpha=g.pick(0.1, 0.3))
    if g.chance(0.15):
        return g.op("SOFTMAX", x, options="Softmax", beta=g.pick(1.0, 0.5))
    if g.chance(0.15):
        return g.op("PRELU", x, g.normal([x.fixed(-1)], 0.4))
    return g.op(g.pick("RELU", "RELU6", "LOGISTIC", "TANH", "HARD_SWISH"), x)


def swish(g, x):
    if g.chance(0.5):
        with g.aim("silu", "Unary"):
            return binary(g, "MUL", x, g.op("LOGISTIC", g.same_or_other(x)))
    with g.aim("hard swish", "Unary"):
        limit = g.pick(RELU6, RELU6, RELU6, RELU)
        ramp = binary(g, "ADD", g.same_or_other(x), 3.0, fusedActivationFunction=limit)
        return binary(g, "MUL", binary(g, "MUL", x, ramp), 1 / 6)


def arithmetic(g, x):
    if g.chance(0.5):
        other = g.earlier(lambda y: y.dims == x.dims)
    else:
        other = g.normal(g.pick([], [x.fixed(-1)]), 0.5, 0.5)
    return binary(g, g.pick("ADD", "SUB", "MUL"), *g.shuffled([x, other]), **fused(g))


def split_and_join(g, x):
    need(x.rank == 4 and x.fixed(3) % 2 == 0)
    kept, other = g.op("SPLIT", 3, x, options="Split", numSplits=2, outputs=2)
    other = convolve(g, other, g.pick(other.fixed(3), g.channels()), **fused(g))
    if g.quantized:
        other.quantization = kept.quantization
    y = g.op(
        "CONCATENATION", *g.shuffled([kept, other]), options="Concatenation", axis=g.pick(3, -1)
    )
    return convolve(g, y, g.channels()) if g.chance(0.5) else y


def shuffle(g, x):
    batch, height, width, channels = (x.fixed(axis) for axis in range(4))
    y = g.op("RESHAPE", x, [batch, height, width, g.divisor(channels), -1])
    order = [0, 1, 2, 4, 3] if g.chance(0.8) else g.shuffled(range(5))
    return g.op("RESHAPE", g.op("TRANSPOSE", y, order), x.dims)


def transposed(g, x):
    """As converters from PyTorch leave them."""
    order = g.shuffled(range(x.rank))
    y = g.pick(function, arithmetic, swish)(g, g.op("TRANSPOSE", x, order))
    return g.op("TRANSPOSE", y, np.argsort(order) if g.chance(0.8) else g.shuffled(order))


def layer_normalization(g, x):
    need(x.fixed(-1) >= 4)
    axes, size = g.pick([-1], [-1], list(range(1, x.rank))), [x.fixed(-1)]
    with g.aim("distributed normalization", "Normalize"):
        center = mean(g, x, axes)
        variance = mean(g, g.op("SQUARED_DIFFERENCE", g.same_or_other(x), center), axes)
        inverse = g.op("RSQRT", binary(g, "ADD", variance, 0.05))
        gain = binary(g, "MUL", inverse, g.normal(size, 0.3, 1))
        offset = binary(g, "SUB", g.normal(size), binary(g, "MUL", center, gain))
        return binary(g, "ADD", binary(g, "MUL", x, gain), offset)


def attention(g, x):
    """Along each row of the image."""
    need(x.rank == 4 and x.size < 20_000)
    depth = g.pick(4, 8, 20)
    q, k, v = (convolve(g, x, depth) for _ in range(3))
    scores = g.op("BATCH_MATMUL", q, k, options="BatchMatMul", adjY=True)
    weights = g.op("SOFTMAX", scores, options="Softmax", beta=g.pick(1.0, depth**-0.5))
    return g.op("BATCH_MATMUL", weights, v, options="BatchMatMul")


BLOCKS = [conv, conv, depthwise, transposed_conv, residual, padded_conv, pool, gate, resize, dense]
BLOCKS += [function, swish, arithmetic, split_and_join, shuffle, transposed]
FLOAT_BLOCKS = [layer_normalization, attention]
