"""What exporters compute from shapes. Extents are int64 lists of one element."""

import numpy as np
from onnx import TensorProto

from ..draw import need
from .attention import LOWEST, attend, draw_heads, split_heads, with_output_projection
from .convolutions import convolve, pointwise
from .elementwise import activation
from .movement import END
from .normalization import softmax
from .products import linear

FLOAT, INT32, INT64 = TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64


def open_axis(g, x):
    """Mostly one whose extent changes."""
    changing = [axis for axis, dim in enumerate(x.dims) if not isinstance(dim, int)]
    return g.pick(*changing * 4, *range(x.rank))


def extent(g, x, axis):
    axis %= x.rank
    if g.opset >= 15 and g.chance(0.2):
        return g.Shape(x, start=axis, end=axis + 1)
    if g.chance(0.3):
        return g.slice(g.Shape(x), 0, axis, axis + 1)
    if g.chance(0.2):
        return g.Cast(g.Gather(g.Cast(g.Shape(x), to=INT32), [axis]), to=INT64)
    return g.Unsqueeze(g.Gather(g.Shape(x), g.axis(x, axis)), [0])


def as_float(g, n):
    need(not g.half)
    y = g.Cast(n, to=FLOAT)
    y.is_data = False
    return y


def scalar(g, n):
    return g.Squeeze(n, [0]) if g.chance(0.5) else g.Gather(n, 0)


def part_of(g, n):
    """A number from 0 to `n`."""

    def rounded():
        share = g.Mul(as_float(g, n), g.pick(0.25, 0.5, 0.75))
        return g.Cast(g.op(g.pick("Ceil", "Floor", "Identity"), share), to=INT64)

    return g.pick(
        lambda: n,
        lambda: g.Div(n, g.between(2, 3)),
        lambda: g.Div(g.Add(n, 1), 2),
        lambda: g.Max(g.Sub(n, g.between(1, 3)), 0),
        lambda: g.Min(n, g.between(1, 6)),
        lambda: g.Mod(n, g.between(2, 4)),
        lambda: g.Where(g.Greater(n, 4), g.Sub(n, 2), n),
        lambda: g.Sub(n, part_of(g, n)),
        rounded,
    )()


def joined(g, *parts):
    return g.Concat(*([each] if isinstance(each, int) else each for each in parts), axis=0)


def with_axis(g, x, axis, *extents):
    """The shape of `x`, with `extents` in the place of one axis."""
    shape = g.Shape(x)
    return joined(g, g.slice(shape, 0, 0, axis), *extents, g.slice(shape, 0, axis + 1, END))


def on_axis(g, x, axis, value, others):
    return joined(g, *(value if each == axis else others for each in range(x.rank)))


def pad_axis(g, x, axis, before, after, **attributes):
    pads = joined(g, on_axis(g, x, axis, before, 0), on_axis(g, x, axis, after, 0))
    return g.Pad(x, pads, **attributes)


def along(g, vector, x, axis):
    """A vector, ready to broadcast along the axis."""
    return g.Reshape(vector, [-1] + [1] * (x.rank - 1 - axis))


def maybe_empty(g, x, y, axis):
    """`y` may have no elements in some runs, so it joins `x`."""
    if y.least(axis) > 0 and g.chance(0.7):
        return y
    return g.Concat(*g.shuffled([x, activation(g, y)]), axis=axis)


def computed_slice(g, x):
    axis = open_axis(g, x)

    def bound(*fixed):
        if g.chance(0.35):
            return [g.pick(*fixed)]
        n = part_of(g, extent(g, x, g.pick(axis, axis, axis, open_axis(g, x))))
        return g.pick(lambda: n, lambda: n, lambda: g.Neg(n), lambda: g.Sub(n, 3))()

    step = g.pick(1, 1, 1, 1, 2, 3, -1, -2)
    first, last = bound(0, 0, 1, 2, -3, -100), bound(-1, 4, 100, *[END] * 2 * (step > 0))
    if step < 0:
        first, last = last, first
    elif g.chance(0.2):
        last = g.Add(first, g.between(1, 3))
    steps = [step] if step < 0 or g.chance(0.9) else g.Add(g.Mod(extent(g, x, axis), 2), 1)
    return maybe_empty(g, x, g.Slice(x, first, last, [g.axis(x, axis)], steps), axis)


def merged_axes(g, x):
    need(x.rank >= 2)
    axis = g.between(0, x.rank - 2)
    both = g.Mul(extent(g, x, axis), extent(g, x, axis + 1)) if g.chance(0.5) else -1
    before = [0 if g.chance(0.5) else extent(g, x, each) for each in range(axis)]
    after = [extent(g, x, each) for each in range(axis + 2, x.rank)]
    y = g.Reshape(x, joined(g, *before, both, *after))
    y = g.pick(activation, softmax)(g, y)
    if g.chance(0.3):
        return y
    free = g.between(0, x.rank)
    back = [-1 if each == free else extent(g, x, each) for each in range(x.rank)]
    zeros = {"allowzero": 1} if g.opset >= 14 and free == x.rank else {}
    return g.Reshape(y, joined(g, *back), **zeros)


def expanded(g, x):
    axis = open_axis(g, x)
    small = g.reduce("ReduceMax", x, [axis])
    if g.chance(0.5):  # PyTorch's expand(-1, n)
        wanted = on_axis(g, x, axis, extent(g, x, axis), -1)
        ones = g.Expand([1], g.Shape(wanted))
        y = g.Expand(small, g.Where(g.Equal(wanted, g.Mul(ones, -1)), ones, wanted))
    else:
        y = g.Expand(small, with_axis(g, x, axis, part_of(g, extent(g, x, open_axis(g, x)))))
    return g.Sub(x, y) if y.dims == x.dims else g.Concat(x, y, axis=axis)


def filled(g, x):
    need(not g.half)
    axis = open_axis(g, x)
    zeros = g.ConstantOfShape(with_axis(g, x, axis, part_of(g, extent(g, x, axis))))
    return g.Concat(*g.shuffled([x, g.Add(zeros, 0.5)]), axis=axis)


def positions(g, x):
    axis = open_axis(g, x)
    n = scalar(g, extent(g, x, axis))
    form = g.pick("table", "sliced table", "sine", "float", "picks")
    if form == "picks":
        ends = g.pick((0, n, 2), (g.Sub(n, 1), -1, -1), (g.Div(n, 2), n, 1))
        return g.Gather(x, g.Range(*ends), axis=axis)
    table = g.weight([max(a.shape[axis] for a in x.arrays) + g.pick(0, 5)])
    if form == "table":
        vector = g.Gather(table, g.Range(0, n, 1))
    elif form == "sliced table":
        vector = g.Slice(table, [0], g.Unsqueeze(n, [0]))
    elif form == "sine":
        vector = g.Sin(as_float(g, g.Range(3, g.Add(n, 3), 1)))
    else:
        vector = g.Cos(g.Range(0.0, as_float(g, n), 1.0))
    return g.commuted("Add", x, along(g, vector, x, axis))


def scaled_by_extent(g, x):
    count = g.Size(x) if g.chance(0.2) else extent(g, x, open_axis(g, x))
    return g.Add(x, g.Div(x, g.Sqrt(as_float(g, count))))


def computed_pad(g, x):
    axis = open_axis(g, x)
    mode = g.pick("constant", "constant", "edge", "reflect")
    most = g.Sub(extent(g, x, axis), int(mode == "reflect"))
    before = g.pick(0, part_of(g, most))
    after = g.Neg(g.Div(most, 3)) if mode == "constant" and g.chance(0.3) else part_of(g, most)
    return pad_axis(g, x, axis, before, after, mode=mode)


def windows(g, x):
    """Pads an axis to whole windows, works within each, and crops, as Swin does."""
    need(x.rank <= 4)
    axis, size = open_axis(g, x), g.between(2, 4)
    n = extent(g, x, axis)
    padded = pad_axis(g, x, axis, 0, g.Mod(g.Sub(size, g.Mod(n, size)), size))
    count = g.pick(-1, g.Div(extent(g, padded, axis), size))
    y = g.Softmax(g.Reshape(padded, with_axis(g, x, axis, count, size)), axis=axis + 1)
    return g.Add(x, g.Slice(g.Reshape(y, g.Shape(padded)), [0], n, [axis]))


def tiled(g, x):
    times = g.Min(g.Add(part_of(g, extent(g, x, open_axis(g, x))), 1), 3)
    return g.Tile(x, on_axis(g, x, open_axis(g, x), times, 1))


def computed_split(g, x):
    axis = open_axis(g, x)
    n = extent(g, x, axis)
    if g.opset >= 18 and x.least(axis) > 1 and g.chance(0.3):
        first, second = g.Split(x, axis=axis, num_outputs=2, outputs=2)
    else:
        cut = part_of(g, n)
        first, second = g.Split(x, joined(g, cut, g.Sub(n, cut)), axis=axis, outputs=2)
    return g.Concat(activation(g, second), first, axis=axis)


def computed_resize(g, x):
    need(x.rank == 4)
    x = g.rounded(pointwise(g, x)) if g.chance(0.5) else x
    how = {"mode": "linear", "coordinate_transformation_mode": "half_pixel"}
    if g.chance(0.4):
        area = [g.Add(part_of(g, extent(g, x, g.between(2, 3))), g.between(1, 4)) for _ in range(2)]
    elif g.chance(0.5):  # interpolate(scale_factor=1.5)
        area = [g.Cast(g.Floor(g.Mul(as_float(g, g.slice(g.Shape(x), 0, 2, 4)), 1.5)), to=INT64)]
    else:
        factor = as_float(g, g.Add(g.Mod(extent(g, x, open_axis(g, x)), 2), 1))
        return g.Resize(x, None, g.Concat([1.0, 1.0], factor, [2.0], axis=0), **how)
    return g.Resize(x, None, None, joined(g, g.slice(g.Shape(x), 0, 0, 2), *area), **how)


def same_padding(g, x):
    """By the attribute, or worked out as timm does."""
    need(x.rank in (3, 4))
    size, stride = g.pick((3, 2), (3, 1), (2, 2), (5, 2), (4, 3), (1, 1))
    how = {"kernel_shape": [size] * (x.rank - 2), "strides": [stride] * (x.rank - 2)}
    if g.chance(0.5):
        how["auto_pad"] = g.pick("SAME_UPPER", "SAME_LOWER")
        if g.chance(0.3):
            return g.op(g.pick("MaxPool", "AveragePool"), x, **how)
    for axis in range(2, 2 if "auto_pad" in how else x.rank):
        n = extent(g, x, axis)
        steps = g.Cast(g.Ceil(g.Div(as_float(g, n), float(stride))), to=INT64)
        total = g.Max(g.Sub(g.Add(g.Mul(g.Sub(steps, 1), stride), size), n), 0)
        x = pad_axis(g, x, axis, g.Div(total, 2), g.Sub(total, g.Div(total, 2)))
    return convolve(g, g.rounded(x), g.channels(), **how)


def computed_shuffle(g, x):
    """ShuffleNet's chunk and shuffle, with the channels read from the shape."""
    need(x.rank == 4)
    x = g.rounded(convolve(g, x, g.pick(8, 16, 48)))
    half = g.Div(g.Add(extent(g, x, 1), 1), 2)
    left, right = g.Slice(x, [0], half, [1]), g.Slice(x, half, g.Mul(half, 2), [1])
    y = g.Concat(left, g.rounded(convolve(g, right, right.fixed(1))), axis=1)
    y = g.transpose(g.Reshape(y, with_axis(g, y, 1, 2, half)), 0, 2, 1, 3, 4)
    return pointwise(g, g.rounded(g.Reshape(y, with_axis(g, x, 1, -1))))


def computed_mask(g, scores):
    """A causal mask from the extents, or one that hides each item's padding."""
    rows, columns = (extent(g, scores, axis) for axis in (2, 3))
    keys = g.Range(0, scalar(g, columns), 1)
    form = g.pick("range", "triangle", "lengths")
    if form == "triangle" and g.opset >= 14:
        return g.Add(
            scores, g.Trilu(g.Expand(g.pick(-np.inf, LOWEST), joined(g, rows, columns)), 1)
        )
    if form == "lengths":
        lengths = g.feed([scores.dims[0]], lambda shape: g.numbers.randint(1, 9, shape))
        visible = g.Less(keys, g.Unsqueeze(lengths, [1, 2, 3]))
    else:
        visible = g.LessOrEqual(keys, g.Unsqueeze(g.Range(0, scalar(g, rows), 1), [1]))
    if g.chance(0.5):
        visible = g.Expand(visible, joined(g, extent(g, scores, 0), 1, rows, columns))
    if g.chance(0.5):
        return g.Where(visible, scores, LOWEST)
    return g.Add(scores, g.Mul(g.Sub(1.0, as_float(g, visible)), LOWEST))


def exported_attention(g, x):
    need(x.rank == 3)
    memory = g.feed([x.dims[0], g.open_extent(1, 2, 5, 9, 40), 8]) if g.chance(0.3) else x
    heads, _, depth = draw_heads(g)

    def project(source):
        y = linear(g, source, heads * depth)
        if g.chance(0.2):
            return split_heads(g, y, heads)
        sizes = [extent(g, x, 0), extent(g, source, 1), heads, depth]
        sizes[g.between(0, 3)] = -1
        return g.transpose(g.Reshape(y, joined(g, *sizes)), 0, 2, 1, 3)

    parts = project(x), project(memory), project(memory)
    return with_output_projection(g, x, attend(g, *parts, mask=computed_mask))


def last_position(g, x):
    axis = open_axis(g, x)
    index = g.pick([-1], [0], g.Sub(extent(g, x, axis), 1))
    return g.commuted("Add", x, g.Gather(x, index, axis=axis))


BLOCKS = [computed_slice] * 3 + [merged_axes, merged_axes, expanded, filled, positions, positions]
BLOCKS += [scaled_by_extent, computed_pad, windows, tiled, computed_split, last_position]
BLOCKS += [computed_resize, same_padding, computed_shuffle, exported_attention, exported_attention]
