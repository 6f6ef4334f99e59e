"""Matrix products, with their weights in each form."""

import math

import numpy as np
from onnx import TensorProto

from ..builder import MOST_MULTIPLY_ADDS
from ..draw import need
from .elementwise import activation, clamp, scale_and_shift


def parameters(g, x, shape, axis, outputs):
    """Weights whose output channels lie along `axis`, and a bias; quantized if the graph is."""
    deviation = math.sqrt(outputs / math.prod(shape))
    if not g.quantized or g.chance(0.05):
        if g.chance(0.04):
            return g.feed(shape, lambda s: g.normal(s, deviation)), g.weight([outputs])
        return g.weight(shape, deviation), g.weight([outputs])
    if g.chance(0.05):
        axis = g.between(0, len(shape) - 1)
    count = g.pick((), (shape[axis],))
    scale = np.asarray(deviation / 70 * g.numbers.uniform(0.6, 1.4, count), np.float32)
    byte, middle = g.pick((np.int8, 0), (np.int8, 0), (np.uint8, 128))
    zero = np.asarray(middle + g.numbers.randint(-6, 7, count) * g.pick(0, 0, 1), byte)
    levels = (middle + g.numbers.randint(-128, 128, shape)).astype(byte)
    weights = g.DequantizeLinear(levels, scale, zero, axis=axis)
    weights.is_data = False
    if not x.quantization or count not in ((), (outputs,)) or g.chance(0.25):
        return weights, g.weight([outputs])
    unit = np.asarray(scale * x.quantization[0] * g.pick(1, 1, 1, 2.5), np.float32)
    bias = g.DequantizeLinear((g.normal([outputs], 0.5) / unit).astype(np.int32), unit, axis=0)
    bias.is_data = False
    return weights, bias


def linear(g, x, outputs=None):
    inputs, outputs = x.fixed(-1), outputs or g.channels()
    need(x.size * outputs < MOST_MULTIPLY_ADDS and inputs < 3000)
    if g.chance(0.7):
        weights, bias = parameters(g, x, [inputs, outputs], 1, outputs)
        y = g.MatMul(x, weights)
        return g.commuted("Add", y, bias) if g.chance(0.7) else y
    transposed = g.between(0, 1)
    shape = [outputs, inputs] if transposed else [inputs, outputs]
    weights, bias = parameters(g, x, shape, 1 - transposed, outputs)
    factors = {"alpha": 0.7, "beta": -1.5} if g.chance(0.2) else {}
    flat = g.Reshape(x, [-1, inputs])
    y = g.Gemm(flat, weights, *g.pick([bias], [bias], []), transB=transposed, **factors)
    return g.reshape(y, [*x.dims[:-1], outputs])


def linear_with_epilogue(g, x):
    with g.aim("epilogue of a product", "MatMul"):
        y = scale_and_shift(g, linear(g, x, x.fixed(-1)), along=-1)
        return clamp(g, g.commuted("Add", y, x))


def feed_forward(g, x):
    hidden = g.rounded(activation(g, linear(g, x)))
    if g.chance(0.3):
        hidden = g.rounded(g.commuted("Mul", hidden, g.rounded(linear(g, x, hidden.fixed(-1)))))
    return g.commuted("Add", x, g.rounded(linear(g, hidden, x.fixed(-1))))


def odd_product(g, x):
    """Weights on the left, as a vector or with a batch, and products of two activations."""
    need(x.rank >= 2 and x.size * max(64, *x.arrays[0].shape) < MOST_MULTIPLY_ADDS)
    form = g.pick("left", "vector", "batch", "gram", "transposed")
    depth = x.fixed(-2 if form in ("left", "transposed") else -1)
    deviation = depth**-0.5
    if form == "left":
        y = g.MatMul(g.weight([g.channels(), depth], deviation), x)
    elif form == "vector":
        y = g.MatMul(x, g.weight([depth], deviation))
    elif form == "batch":
        y = g.MatMul(x, g.weight([x.fixed(-3), depth, g.channels()], deviation))
    elif form == "gram":
        swapped = g.transpose(g.same_or_other(x), *range(x.rank - 2), x.rank - 1, x.rank - 2)
        y = g.Mul(g.MatMul(x, swapped), 1 / depth)
    else:
        need(x.rank == 2)
        y = g.Gemm(x, g.weight([depth, g.channels()], deviation), transA=1)
    return scale_and_shift(g, y, along=-1) if y.rank and g.chance(0.6) else y


def small_weights(g, x):
    """Float16, int8 and int4 weights under float activations."""
    inputs, outputs, block = x.fixed(-1), g.channels(), g.pick(16, 32)
    need(x.size * outputs < MOST_MULTIPLY_ADDS)
    blocks, deviation = -(-inputs // block), inputs**-0.5
    form = g.pick("float16", "int8", "int4")
    if form == "int4":
        packed = g.numbers.randint(0, 256, (outputs, blocks, block // 2)).astype(np.uint8)
        zeros = g.numbers.randint(0, 256, outputs * ((blocks + 1) // 2)).astype(np.uint8)
        operands = [packed, g.normal([outputs * blocks], deviation / 5), zeros][: g.between(2, 3)]
        sizes = {"K": inputs, "N": outputs, "bits": 4, "block_size": block}
        return g.MatMulNBits(x, *operands, domain="com.microsoft", **sizes)
    levels = g.numbers.randint(-128, 128, (inputs, outputs)).astype(np.int8)
    if form == "float16":
        weights = g.Cast((levels * deviation / 70).astype(np.float16), to=TensorProto.FLOAT)
    elif g.opset >= 21 and g.chance(0.6):
        scales = g.normal([blocks, outputs], deviation / 70)
        weights = g.DequantizeLinear(levels, scales, axis=0, block_size=block)
    else:
        scales = g.numbers.uniform(0.5, 1.5, outputs) * deviation / 70
        weights = g.DequantizeLinear(levels, scales, axis=1)
    weights.is_data = False
    return scale_and_shift(g, g.MatMul(x, weights), along=-1)


def recurrent(g, x):
    need(x.rank == 3 and x.size < 10_000)
    op, gates = g.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
    direction, ways = g.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    inputs, hidden = x.fixed(2), g.pick(3, 8, 16, 21)
    y = g.op(
        op,
        g.transpose(x, 1, 0, 2),
        g.weight([ways, gates * hidden, inputs], inputs**-0.5),
        g.weight([ways, gates * hidden, hidden], 0.5 * hidden**-0.5),
        g.weight([ways, 2 * gates * hidden]),
        hidden_size=hidden,
        direction=direction,
        **({"linear_before_reset": g.between(0, 1)} if op == "GRU" else {}),
    )
    return g.Reshape(g.transpose(y, 2, 0, 1, 3), [0, 0, -1])


BLOCKS = [linear, linear_with_epilogue, feed_forward, odd_product]
