"""Normalizations, as operators and spelled out."""

import math

from ..draw import need
from .elementwise import scale_and_shift

EPSILONS = 1e-3, 0.05, 0.3  # large enough to show in the result


def inverse_root(g, x):
    if g.chance(0.3):
        return g.Pow(x, -0.5 if g.chance(0.9) else -1.0)
    return g.Reciprocal(g.Sqrt(x)) if g.chance(0.5) else g.Div(g.about(1), g.Sqrt(x))


def spelled_normalization(g, x):
    need(x.rank >= 2)
    axes = g.pick([-1], [-1], [x.rank - 1], [1], [-2, -1], [0, -1], list(range(1, x.rank)))
    need(math.prod(x.least(axis) for axis in axes) >= 4)

    def mean(y):
        return g.reduce("ReduceMean", y, [g.between(0, x.rank - 1)] if g.chance(0.06) else axes)

    form = g.pick("layer", "layer", "root mean square", "distributed")
    with g.aim(f"{form} normalization", "Normalize"):
        center = None if form == "root mean square" else mean(x)
        centered = g.Sub(x, center) if center else x
        square = g.Pow(centered, 2.0) if g.chance(0.5) else g.Mul(centered, centered)
        variance = g.commuted("Add", mean(square), g.pick(*EPSILONS))
        if form == "distributed":
            gain = g.product(inverse_root(g, variance), g.operand(x, 0.3, 1, along=-1))
            offset = g.Sub(g.operand(x, along=-1), g.product(center, gain))
            return g.commuted("Add", g.product(g.same_or_other(x), gain), offset)
        value = centered if g.chance(0.9) else g.pick(x, g.Sub(x, mean(x)))
        if g.chance(0.5):
            y = g.Div(value, g.Sqrt(variance))
        else:
            y = g.product(value, inverse_root(g, variance))
        return scale_and_shift(g, y, along=-1) if g.chance(0.8) else y


def layer_normalization(g, x):
    need(g.opset >= 17)
    axis = g.pick(-1, -1, -1, -2)
    shape = [x.fixed(each) for each in range(axis, 0)]
    need(math.prod(shape) >= 4)
    attributes = {"axis": axis, "epsilon": g.pick(*EPSILONS)}
    adds = g.chance(0.5)
    with g.aim("sum before a normalization" if adds else "normalization operator", "Normalize"):
        if adds:
            x = g.commuted("Add", g.earlier(lambda y: y.dims == x.dims), x)
        scale = g.weight(shape, 0.3, 1)
        if g.opset >= 23 and g.chance(0.4):
            return g.RMSNormalization(x, scale, **attributes)
        return g.LayerNormalization(x, scale, *g.pick([], [g.weight(shape)]), **attributes)


def normalization(g, x):
    return g.pick(spelled_normalization, layer_normalization)(g, x)


def group_normalization(g, x):
    """As PyTorch exports it: an instance normalization of [batch, groups, rest]."""
    need(x.rank >= 3)
    groups = g.divisor(x.fixed(1))
    need(min(a[0].size for a in x.arrays) >= 4 * groups)
    y = x if groups == x.fixed(1) and g.chance(0.5) else g.Reshape(x, [0, groups, -1])
    scale, bias = g.weight([groups], g.pick(0, 0.3), 1), g.weight([groups], g.pick(0, 0.3))
    y = g.InstanceNormalization(y, scale, bias, epsilon=g.pick(*EPSILONS))
    return scale_and_shift(g, g.Reshape(y, g.Shape(x)), along=1)


def softmax(g, x):
    axis = g.axis(x, g.pick(-1, 1, g.between(0, 3)))
    return g.op(g.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=axis)


BLOCKS = [spelled_normalization] * 2 + [layer_normalization, group_normalization, softmax]
