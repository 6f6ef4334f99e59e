"""Operators that pick or place elements by index, and others that no pass looks into."""

from ..draw import need
from .elementwise import activation


def top(g, x):
    """Returns values only: near a tie, either index is right."""
    axis = g.between(0, x.rank - 1)
    if g.chance(0.5):
        best = g.op(g.pick("ArgMax", "ArgMin"), x, axis=g.axis(x, axis))
        return g.GatherElements(x, best, axis=axis)
    count = g.between(1, x.least(axis))
    return g.TopK(x, [count], axis=g.axis(x, axis), largest=g.between(0, 1), outputs=2)[0]


def fed_indices(g, x):
    axis = g.between(0, x.rank - 1)
    size = x.least(axis)
    indices = g.feed([g.open_extent(1, 2, 5, 9)], lambda s: g.numbers.randint(-size, size, s))
    return g.Gather(x, indices, axis=g.axis(x, axis))


def scatter(g, x):
    """It may write in place, but only where nothing reads `x` afterwards."""
    need(x.rank >= 2)
    rows = g.shuffled(range(x.least(0)))[:2]
    updates = activation(g, g.Gather(x, rows[::-1]))
    y = g.ScatterND(x, [[row] for row in rows], updates)
    return g.Sub(y, g.Tanh(x)) if g.chance(0.4) else y


def einsum(g, x):
    axis, letters = g.between(0, x.rank - 1), "abcdef"[: x.rank]
    weights = g.weight([g.pick(3, 8, 17), x.fixed(axis)], x.fixed(axis) ** -0.5)
    result = "".join(g.shuffled(letters)).replace(letters[axis], "z")
    return g.Einsum(x, weights, equation=f"{letters},z{letters[axis]}->{result}")


def running_sum(g, x):
    flags = {"reverse": g.between(0, 1), "exclusive": g.between(0, 1)}
    return g.Sin(g.CumSum(g.Mul(x, 0.125), g.axis(x, g.between(0, 3)), **flags))


BLOCKS = [top, fed_indices, scatter, einsum, running_sum]
