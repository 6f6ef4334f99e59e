"""Moves of channels, which become maps, and transposes, which sink until they cancel."""

from ..draw import need
from .convolutions import convolve, pointwise
from .elementwise import activation, arithmetic, scale_and_shift
from .normalization import normalization, softmax
from .products import linear

END = 2**63 - 1


def split_and_join(g, x):
    """Cuts a tensor in two, works on some parts, and joins any of them."""
    need(x.rank >= 2)
    is_image = x.rank == 4 and g.chance(0.8)
    if is_image:
        x = g.rounded(pointwise(g, x))
    axis = 1 if is_image else g.between(0, x.rank - 1)
    size = x.fixed(axis)
    need(size > 1)
    cut = g.pick(size // 2, min(8, size - 1), g.between(1, size - 1))
    if g.chance(0.5):
        parts = g.Split(x, [cut, size - cut], axis=g.axis(x, axis), outputs=2)
    else:
        first = g.slice(x, axis, 0, g.pick(cut, cut, size))
        parts = [first, g.slice(x, axis, g.pick(cut, cut - size), END)]
    for _ in range(g.between(0, 2)):
        parts.append(g.rounded((pointwise if is_image else activation)(g, g.pick(*parts))))
    y = g.Concat(*g.shuffled(parts + parts[:1])[: g.between(1, 4)], axis=g.axis(x, axis))
    if not is_image or g.chance(0.4):
        return y
    # A narrow convolution reads the parts where they lie.
    y = convolve(g, g.rounded(y), g.pick(8, 8, g.channels()))
    return activation(g, y) if g.chance(0.6) else y


def concat(g, x):
    axis = g.pick(1, 1, g.between(0, 3)) % x.rank

    def others(y):
        return y.rank, y.dims[:axis], y.dims[axis + 1 :]

    parts = [g.earlier(lambda y: others(y) == others(x)) for _ in range(g.between(1, 3))]
    return g.Concat(*g.shuffled([x, *parts]), axis=g.axis(x, axis))


def shuffle(g, x):
    need(x.rank == 4)
    x = g.rounded(pointwise(g, x)) if g.chance(0.5) else x
    batch, _, height, width = x.dims
    groups = g.divisor(x.fixed(1))
    y = g.reshape(x, [batch, groups, x.fixed(1) // groups, height, width])
    order = (0, 2, 1, 3, 4) if g.chance(0.8) else g.shuffled(range(5))
    y = g.reshape(g.transpose(y, *order), x.dims)
    return pointwise(g, g.rounded(y)) if g.chance(0.5) else y


def padded_shortcut(g, x):
    need(x.rank == 4)
    x = g.rounded(pointwise(g, x))
    before, after = g.pick((0, 8), (0, 3), (4, 0), (2, 2))
    shortcut = g.Pad(x, [0, before, 0, 0, 0, after, 0, 0])
    return g.commuted("Add", shortcut, g.rounded(convolve(g, x, shortcut.fixed(1))))


def gather(g, x):
    axis = g.pick(1, g.between(0, 3)) % x.rank
    size = x.least(axis)
    if g.chance(0.5):
        return g.Gather(x, g.shuffled(range(size)), axis=g.axis(x, axis))
    indices = [g.between(g.pick(0, 0, -size), size - 1) for _ in range(g.channels())]
    return g.Gather(x, indices, axis=g.axis(x, axis))


def strided_slice(g, x):
    axis = g.between(0, x.rank - 1)
    start = g.between(0, x.least(axis) - 1)
    if g.chance(0.3):
        return g.slice(x, axis, g.pick(-1, start), -END, g.pick(-1, -1, -2))
    return g.slice(x, axis, start // 2, g.pick(END, start + 1), g.pick(1, 1, 2, 3))


def pixel_shuffle(g, x):
    need(x.rank == 4)
    if g.chance(0.5):
        need(x.fixed(1) % 4 == 0)
        return g.DepthToSpace(x, blocksize=2, mode=g.pick("DCR", "CRD"))
    need(all(a.shape[2] % 2 == a.shape[3] % 2 == 0 for a in x.arrays))
    return g.SpaceToDepth(x, blocksize=2)


def reduction(g, x):
    axes = [g.axis(x, axis) for axis in g.shuffled(range(x.rank))[: g.between(1, 2)]]
    op = g.pick("ReduceMean", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum", "ReduceL2")
    if g.chance(0.4):
        return g.reduce(op, x, axes, keepdims=g.between(0, 1))
    return g.Sub(x, g.rounded(g.reduce(op, x, axes)))


def transposed(g, x):
    """Work between a transpose and its inverse, or as a near miss another order."""
    need(x.rank >= 2)
    order = [0, *range(2, x.rank), 1] if g.chance(0.5) else g.shuffled(range(x.rank))
    inner = [activation, arithmetic, scale_and_shift, softmax, normalization, linear]
    inner += [strided_slice, gather, concat, reduction]
    long_axes = [axis for axis in order if x.least(axis) > 1]
    label = "idle transposes" if long_axes == sorted(long_axes) else "transposes that cancel"
    with g.aim(label, without="Transpose"):
        y = g.transpose(x, *order)
        for _ in range(g.between(1, 2)):
            y = g.rounded(g.pick(activation, activation, g.pick(*inner), g.pick(*inner))(g, y))
            need(y.rank == x.rank)
        back = [order.index(axis) for axis in range(x.rank)]
        return g.transpose(y, *(back if g.chance(0.8) else g.shuffled(back)))


def as_tokens(g, x):
    """An image as a list of pixels and back, as in a vision transformer."""
    need(x.rank == 4)
    tokens = g.transpose(g.Reshape(x, [0, 0, -1]), 0, 2, 1)
    y = g.pick(normalization, linear, activation)(g, tokens)
    if g.chance(0.5):
        return g.reshape(g.transpose(y, 0, 2, 1), [x.dims[0], y.dims[2], *x.dims[2:]])
    return g.transpose(g.reshape(y, [x.dims[0], *g.shuffled(x.dims[2:]), y.dims[2]]), 0, 3, 1, 2)


def views(g, x):
    axis = g.between(0, x.rank - 1)
    if g.chance(0.3):
        return g.Tile(x, [1 + (each == axis) for each in range(x.rank)])
    y = g.Flatten(x, axis=axis) if g.chance(0.5) else g.Unsqueeze(x, [axis])
    return g.reshape(g.pick(activation, scale_and_shift)(g, y), x.dims)


CHANNELS = [split_and_join, split_and_join, concat, shuffle, padded_shortcut, gather, pixel_shuffle]
LAYOUTS = [transposed, transposed, strided_slice, reduction, views]
