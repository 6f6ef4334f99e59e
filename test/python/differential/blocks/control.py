"""Branches, loops, and extents that depend on data."""

import numpy as np
from onnx import helper

from ..draw import Value, need
from ..onnx_peer import declared
from .convolutions import conv_with_epilogue, inverted_residual
from .elementwise import activation, arithmetic, formula
from .normalization import normalization
from .products import feed_forward
from .shapes import (
    INT64,
    computed_pad,
    computed_slice,
    extent,
    open_axis,
    pad_axis,
    part_of,
    scalar,
    tiled,
)

BODIES = [activation, arithmetic, formula, normalization, feed_forward]
BODIES += [conv_with_epilogue, inverted_residual]


def subgraph(g, inputs, x, passed=(), resizing=()):
    """A graph with one block on `x`, which may read all that came before it."""
    nodes, values = len(g.nodes), len(g.values)
    y = g.pick(*BODIES, *resizing)(g, x)
    need(y.rank == x.rank if resizing else y.dims == x.dims)
    outputs = [*map(g.Identity, passed), g.Tanh(y)]
    interface = [
        [declared(each.name, each.dtype, [None] * each.rank) for each in part]
        for part in (inputs, outputs)
    ]
    graph = helper.make_graph(g.nodes[nodes:], g.name("body"), *interface)
    del g.nodes[nodes:], g.values[values:]
    return graph, outputs[-1]


def branch(g, x):
    (then, y), (otherwise, _) = subgraph(g, [], x), subgraph(g, [], x)
    condition = g.feed([], lambda _: np.array(g.chance(0.5)))
    return g.If(condition, then_branch=then, else_branch=otherwise, arrays=y.arrays)


def branch_on_extent(g, x):
    """The branches may give different shapes."""
    n = extent(g, x, open_axis(g, x))
    middle = int(g.pick(*n.arrays)[0])
    condition = (
        g.Equal(g.Mod(n, 2), 0) if g.chance(0.3) else g.op(g.pick("Less", "Equal"), n, middle)
    )
    resizing = [computed_slice, computed_pad, tiled] * 2
    (then, a), (otherwise, b) = (subgraph(g, [], x, resizing=resizing) for _ in range(2))
    arrays = [(a if on else b).arrays[run] for run, (on,) in enumerate(condition.arrays)]
    return g.If(condition, then_branch=then, else_branch=otherwise, arrays=arrays)


def loop_over_extent(g, x):
    return loop(g, x, scalar(g, g.Min(part_of(g, extent(g, x, open_axis(g, x))), 3)))


def loop(g, x, trips=None):
    index, going = (Value(g.name("i"), [np.array(first)] * g.runs) for first in (0, True))
    carried = Value(g.name("v"), x.arrays)
    body, y = subgraph(g, [index, going, carried], carried, [going])
    if trips is None and g.chance(0.5):
        trips = g.feed([], lambda _: np.array(g.between(0, 3)))
    return g.Loop(trips or g.between(1, 3), True, x, body=body, arrays=y.arrays)


def passing(g, x, axis, none_in_some_run=False):
    """Which positions of the axis pass a threshold, which lies well clear of every score."""
    need(x.least(axis) > 0)
    others = [each for each in range(x.rank) if each != axis]
    scores = g.reduce("ReduceMax", x, others, keepdims=0)
    ranked = np.sort(np.concatenate(scores.arrays))
    lowest_best = min(a.max() for a in scores.arrays)
    empties = ranked[1:] > lowest_best
    gaps = np.flatnonzero((np.diff(ranked) > 0.01) & (empties == none_in_some_run))
    need(gaps.size)
    below = g.pick(*gaps)
    return g.Greater(scores, float(ranked[below : below + 2].mean()))


def selection(g, x):
    """Keeps some positions of an axis, so that only a run knows its extent."""
    need(x.rank >= 2)
    axis = g.pick(0, 0, 1, x.rank - 2)
    keep = passing(g, x, axis)
    if g.chance(0.4):
        y = g.Compress(x, keep, axis=g.axis(x, axis))
    elif axis == 0 and g.chance(0.5):
        y = g.GatherND(x, g.transpose(g.NonZero(keep), 1, 0))
    else:
        y = g.Gather(x, g.Squeeze(g.NonZero(keep), [0]), axis=axis)
    need(not isinstance(y.dims[axis], int) and y.dims[axis] not in x.dims)
    return y


def empty_selection(g, x):
    """In some run nothing is kept. The rows that are join all rows again."""
    need(x.rank >= 2)
    kept = g.Compress(x, passing(g, x, 0, none_in_some_run=True), axis=0)
    size = x.fixed(-1)
    y = g.Add(g.MatMul(kept, g.weight([size, size], size**-0.5)), g.weight([size]))
    y = g.op(g.pick("Relu", "Sigmoid", "Softmax"), y)
    return g.Concat(*g.shuffled([x, y]), axis=0)


def suppression(g, x):
    """Keeps the items of the batch whose boxes survive."""
    batch = x.dims[0]

    def boxes(shape):
        return np.sort(g.normal((*shape[:2], 2, 2)), axis=2).reshape(shape)

    scores = g.feed([1, 1, batch])
    kept = g.NonMaxSuppression(g.feed([1, batch, 4], boxes), scores, [g.between(3, 20)], [0.2])
    y = g.Gather(x, g.Gather(kept, 2, axis=1))
    need(not isinstance(y.dims[0], int) and y.dims[0] not in x.dims)
    return y


def distinct(g, x):
    need(x.least(0) > 1)
    indices = g.feed([g.between(3, 12)], lambda shape: g.numbers.randint(0, x.least(0), shape))
    y = g.Gather(x, g.Unique(indices, sorted=g.between(0, 1)))
    need(not isinstance(y.dims[0], int) and y.dims[0] not in x.dims)
    return y


def computed_top(g, x):
    axis = open_axis(g, x)
    if g.chance(0.4):
        k = g.feed([1], lambda shape: g.numbers.randint(1, x.least(axis) + 1, shape))
    else:
        need(x.rank >= 2)
        k = g.Max(g.ReduceSum(g.Cast(passing(g, x, axis), to=INT64)), 1)
    return g.TopK(x, k, axis=axis, outputs=2)[0]


def durations(g, x):
    """Repeats each position as often as an input says, as speech models do."""
    axis = open_axis(g, x)
    given = g.feed([x.dims[axis]], lambda shape: g.numbers.uniform(0.1, 3, shape).astype("f"))
    given.is_data = False
    ends = g.CumSum(g.Cast(g.Ceil(given), to=INT64), 0)
    total = g.Cast(g.ReduceSum(g.Ceil(given), keepdims=0), to=INT64)
    frames = g.Range(0, g.Gather(ends, -1) if g.chance(0.3) else total, 1)
    passed = g.Cast(g.GreaterOrEqual(g.Unsqueeze(frames, [1]), ends), to=INT64)
    return g.Gather(x, g.ReduceSum(passed, [1], keepdims=0), axis=axis)


def masked_assignment(g, x):
    """x[keep] = f(x[keep])"""
    need(x.rank >= 2)
    rows = g.transpose(g.NonZero(passing(g, x, 0, g.chance(0.5))), 1, 0)
    return g.ScatterND(x, rows, activation(g, g.GatherND(x, rows)))


def fixed_count(g, x):
    """Cuts or pads an axis to a fixed extent, as detectors do with their results."""
    axis, size = open_axis(g, x), g.between(2, 9)
    y = g.slice(x, axis, 0, size)
    y = pad_axis(g, y, axis, 0, g.Sub(size, extent(g, y, axis)))
    return g.Add(y, g.weight([size] + [1] * (x.rank - 1 - axis)))


COUNTS = [selection, selection, empty_selection, suppression, distinct, computed_top, durations]
AFTER_COUNTS = [masked_assignment, fixed_count, branch_on_extent, loop_over_extent]
