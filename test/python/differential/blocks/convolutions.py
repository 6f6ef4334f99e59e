"""Operators with a window, on channels-first tensors."""

import math

from ..builder import MOST_MULTIPLY_ADDS
from ..draw import need
from .elementwise import activation, clamp, scale_and_shift
from .products import parameters


def window(g, x, dilates=True):
    """The attributes of a window that fits `x` in every run."""
    need(3 <= x.rank <= 5)
    axes = range(x.rank - 2)

    def each(*choices):
        return [g.pick(*choices) for _ in axes] if g.chance(0.2) else [g.pick(*choices)] * len(axes)

    kernel, strides = each(1, 2, 3, 3, 3, 3, 4, 5, 7), each(1, 1, 1, 1, 2, 2, 3)
    dilations = each(1, 1, 1, 1, 1, 2, 3) if dilates else [1] * len(axes)
    attributes = {"kernel_shape": kernel, "strides": strides}
    if g.chance(0.1):
        need(all(strides[i] <= kernel[i] <= x.least(2 + i) for i in axes))
        return attributes | {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    pads = [kernel[i] // 2 * dilations[i] for i in axes] * 2
    if g.chance(0.3):
        pads = [g.between(0, size - 1) for size in kernel * 2]
    for i in axes:
        need(x.least(2 + i) + pads[i] + pads[len(axes) + i] > (kernel[i] - 1) * dilations[i])
    return attributes | {"pads": pads} | ({"dilations": dilations} if dilates else {})


def convolve(g, x, outputs, groups=1, **attributes):
    need(3 <= x.rank <= 5)
    shape = [outputs, x.fixed(1) // groups, *attributes.get("kernel_shape", [1] * (x.rank - 2))]
    need(x.size / x.fixed(1) * math.prod(shape) < MOST_MULTIPLY_ADDS and math.prod(shape) < 2e5)
    weights, bias = parameters(g, x, shape, 0, outputs)
    return g.Conv(x, weights, *g.pick([bias], [bias], []), group=groups, **attributes)


def keeping_size(x, size):
    return {"kernel_shape": [size] * (x.rank - 2), "pads": [size // 2] * (2 * x.rank - 4)}


def conv(g, x):
    return convolve(g, x, g.channels(), **window(g, x))


def pointwise(g, x):
    return convolve(g, x, g.channels())


def grouped_conv(g, x):
    groups = x.fixed(1) if g.chance(0.7) else g.divisor(x.fixed(1))
    return convolve(g, x, groups * g.pick(1, 1, 1, 2, 3), groups, **window(g, x))


def transposed_conv(g, x):
    need(x.rank in (3, 4))
    groups = g.divisor(x.fixed(1)) if g.chance(0.2) else 1
    outputs = g.channels() if groups == 1 else groups * g.between(1, 3)
    attributes = window(g, x)
    need("pads" in attributes)
    if g.chance(0.5):
        attributes["strides"] = [2] * (x.rank - 2)
    for i, size in enumerate(attributes["kernel_shape"]):
        span = (x.least(2 + i) - 1) * attributes["strides"][i] + size
        need(span > sum(attributes["pads"][i :: x.rank - 2]))
    attributes["output_padding"] = [g.between(0, stride - 1) for stride in attributes["strides"]]
    shape = [x.fixed(1), outputs // groups, *attributes["kernel_shape"]]
    need(x.size * math.prod(shape[1:]) < MOST_MULTIPLY_ADDS / 4)
    weights, bias = parameters(g, x, shape, 1, outputs)
    y = g.ConvTranspose(x, weights, *g.pick([bias], []), group=groups, **attributes)
    return scale_and_shift(g, y, along=1) if g.chance(0.3) else y


def batch_norm(g, x):
    size = [x.fixed(1)]
    statistics = g.weight(size), g.numbers.uniform(0.5, 2, size)
    return g.BatchNormalization(x, g.weight(size, 0.4, 1), g.weight(size), *statistics)


def conv_with_epilogue(g, x):
    x = g.rounded(pointwise(g, x))
    with g.aim("epilogue of a convolution", "Conv"):
        groups = g.pick(1, 1, x.fixed(1))
        y = convolve(g, x, x.fixed(1), groups, **keeping_size(x, g.pick(1, 3, 3)))
        y = batch_norm(g, y) if g.chance(0.5) else scale_and_shift(g, y, along=1)
        y = g.commuted("Add", y, x)
        y = clamp(g, y) if g.chance(0.6) else y
    return scale_and_shift(g, y, along=1) if g.chance(0.4) else pointwise(g, g.rounded(y))


def inverted_residual(g, x):
    wide = g.rounded(activation(g, pointwise(g, x)))
    count = wide.fixed(1)
    wide = g.rounded(clamp(g, convolve(g, wide, count, count, **keeping_size(x, g.pick(3, 3, 5)))))
    return g.commuted("Add", x, g.rounded(convolve(g, wide, x.fixed(1))))


def squeeze_and_excite(g, x):
    need(x.rank == 4)
    x = g.pick(pointwise, pointwise, pointwise, conv)(g, x)
    x = g.rounded(clamp(g, x) if g.chance(0.3) else x)
    if g.chance(0.5):
        mean = g.GlobalAveragePool(x)
    else:
        mean = g.reduce(g.pick("ReduceMean", "ReduceMean", "ReduceMax"), x, g.pick([2, 3], [-1]))
    gate = convolve(g, g.rounded(g.Relu(pointwise(g, g.rounded(mean)))), x.fixed(1))
    return g.commuted("Mul", x, g.rounded(g.Sigmoid(g.rounded(gate))))


def widened_mean(g, x):
    need(x.rank == 4)
    x = g.rounded(pointwise(g, x))
    with g.aim("mean before widening", "Reduce", "Conv"):
        mean = g.GlobalAveragePool(convolve(g, x, 2 * x.fixed(1)))
    return g.Add(x, g.rounded(convolve(g, g.rounded(mean), x.fixed(1))))


def strip_pooling(g, x):
    """Each row of the product needs all rows of the pooling's input."""
    need(x.rank == 4)
    strip = g.AveragePool(x, kernel_shape=g.pick([x.fixed(2), 1], [1, x.fixed(3)]))
    return g.commuted("Mul", x, g.rounded(convolve(g, g.rounded(strip), x.fixed(1))))


def padded_conv(g, x):
    """Only zeros around the image can become the convolution's own padding."""
    need(3 <= x.rank <= 5)
    x = g.rounded(pointwise(g, x)) if g.chance(0.5) else x
    mode = g.pick("constant", "constant", "constant", "edge", "reflect")
    low = -1 if mode == "constant" and min(map(x.least, range(2, x.rank))) > 2 else 0
    low *= g.chance(0.2)
    most = [min(2, x.least(axis) - 1) if axis > 1 else 0 for axis in range(x.rank)]
    pads = [g.between(low, limit) if limit else 0 for limit in most * 2]
    with g.aim("padding of a convolution", without="Pad"):
        y = g.Pad(x, pads, *g.pick([], [], [0.0], [0.75]), mode=mode)
    return g.pick(conv, grouped_conv)(g, g.rounded(y))


def pool(g, x):
    attributes = window(g, x, dilates=False)
    if not any(attributes.get("pads", [1])):
        overlaps = max(attributes["strides"]) <= min(attributes["kernel_shape"])
        attributes["ceil_mode"] = int(overlaps and g.chance(0.5))
    if g.chance(0.5):
        return g.MaxPool(x, **attributes)
    return g.AveragePool(x, count_include_pad=g.between(0, 1), **attributes)


def resize(g, x):
    need(x.rank == 4)
    scales = [1.0, 1.0, *(g.pick(2.0, 2.0, 1.0, 4.0, 0.5) for _ in range(2))]
    need(all(a.shape[i] * scales[i] % 1 == 0 for a in x.arrays for i in (2, 3)))
    if g.chance(0.4):
        how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return g.Resize(x, None, scales, mode="nearest", **how)
    corners = g.pick("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
    how = {"mode": g.pick("linear", "linear", "cubic"), "coordinate_transformation_mode": corners}
    if g.chance(0.6):
        return g.Resize(x, None, scales, **how)
    sizes = x.dims[:2] + g.earlier(lambda y: y.rank == 4).dims[2:]
    return g.Resize(x, None, None, g.shape(sizes), **how)


# These can run by rows.
LOCAL = [conv, conv, pointwise, grouped_conv, conv_with_epilogue, inverted_residual, pool, resize]
BLOCKS = [*LOCAL, transposed_conv, batch_norm, padded_conv]
BLOCKS += [squeeze_and_excite, widened_mean, strip_pooling]
