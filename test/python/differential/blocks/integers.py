"""What quantizers write besides a QuantizeLinear and a DequantizeLinear around each layer."""

import math

import numpy as np
from onnx import TensorProto

from ..builder import MOST_MULTIPLY_ADDS
from ..draw import need
from .convolutions import convolve, pointwise, window
from .elementwise import clamp, scale_and_shift
from .products import linear


def integer_weights(g, x):
    """The levels, their zero point and scale, and the attributes of a convolution or product."""
    outputs = g.channels()
    attributes = window(g, x) if x.rank == 4 else {}
    depth = x.fixed(1 if attributes else -1)
    shape = [outputs, depth, *attributes["kernel_shape"]] if attributes else [depth, outputs]
    need(x.size / depth * math.prod(shape) < MOST_MULTIPLY_ADDS)
    byte, middle = g.pick((np.int8, 0), (np.uint8, 128))
    # With all 8 bits, ONNX Runtime's sums saturate on CPUs without VNNI.
    levels = (middle + g.numbers.randint(-60, 61, shape)).astype(byte)
    scale = np.float32(math.sqrt(outputs / math.prod(shape)) / 35)
    return levels, byte(middle + g.pick(0, 0, 2)), scale, attributes


def dynamically_quantized(g, x):
    levels, zero, scale, attributes = integer_weights(g, x)
    own, own_scale, own_zero = g.DynamicQuantizeLinear(x, outputs=3)
    op = "ConvInteger" if attributes else "MatMulInteger"
    sums = g.Cast(g.op(op, own, levels, own_zero, zero, **attributes), to=TensorProto.FLOAT)
    if not attributes and g.chance(0.5):
        scale = scale * g.numbers.uniform(0.5, 1.5, levels.shape[1])
    factor = g.product(own_scale, scale)
    sums.is_data = factor.is_data = False
    y = scale_and_shift(g, g.product(sums, factor), along=1 if attributes else -1)
    return clamp(g, y) if g.chance(0.4) else y


def qlinear(g, x):
    levels, zero, scale, attributes = integer_weights(g, x)
    low, high = x.range()
    given = np.float32((high - low) / 255), np.uint8(round(255 * -low / (high - low)))
    made = np.float32(given[0] * g.random.uniform(1, 2)), np.uint8(g.between(100, 150))
    operands = [g.QuantizeLinear(x, *given), *given, levels, scale, zero, *made]
    if not attributes:
        return g.DequantizeLinear(g.QLinearMatMul(*operands), *made)
    bias = g.numbers.randint(-2000, 2000, len(levels)).astype(np.int32)
    return g.DequantizeLinear(g.QLinearConv(*operands, bias, **attributes), *made)


def per_channel(g, x):
    """Activations with a scale for each position of an axis, which no integer kernel takes."""
    x = pointwise(g, x) if x.rank == 4 and g.chance(0.7) else x
    axis = g.pick(1, g.between(0, 3)) % x.rank
    size = x.fixed(axis)
    scales = g.numbers.uniform(0.8, 1.5, size) * max(map(abs, x.range())) / 127
    zeros = g.numbers.randint(-5, 6, size).astype(np.int8)
    levels = g.QuantizeLinear(x, scales, zeros, axis=g.axis(x, axis))
    return g.DequantizeLinear(levels, scales, zeros, axis=g.axis(x, axis))


def residual(g, x):
    """The sum moves into the layer's store, unless it reads the result with another scale."""
    y = convolve(g, x, x.fixed(1)) if x.rank == 4 else linear(g, x, x.fixed(-1))
    return g.commuted("Add", x, g.rounded(y, mismatches=0.4))


def embedding(g, x):
    rows = g.between(2, 40)
    table = g.numbers.randint(-128, 128, (rows, x.fixed(-1))).astype(np.int8)
    axis = g.between(0, 1)
    scales = g.numbers.uniform(0.005, 0.015, g.pick((), table.shape[axis]))
    table = g.DequantizeLinear(table, scales, axis=axis)
    table.is_data = False
    tokens = g.feed(x.dims[:-1], lambda shape: g.numbers.randint(-rows, rows, shape))
    return g.Add(x, g.rounded(g.Gather(table, tokens)))


BLOCKS = [dynamically_quantized, qlinear, per_channel, residual, embedding]
