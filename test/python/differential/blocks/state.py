"""Layers that remember. Each adds a tie from an output to an input to `g.ties`."""

import itertools

import numpy as np
from onnx import TensorProto

from ..draw import extent, need, shape_in
from .attention import (
    LOWEST,
    attend,
    draw_heads,
    rotate,
    split_heads,
    with_output_projection,
)
from .convolutions import convolve
from .products import linear


def lengths_before(g, x):
    """How many tokens the earlier runs have had."""
    lengths = [shape_in(run, x.dims)[1] for run in range(g.runs)]
    return extent([0, *itertools.accumulate(lengths)][:-1])


def state(g, dims):
    """The peer starts from this input's first array. The others only stand in for its results."""
    past = g.feed(dims)
    past.arrays[0][...] = 0
    return past


def appended(g, new, length, axis=2):
    past = state(g, [length if each == axis else dim for each, dim in enumerate(new.dims)])
    present = g.Concat(past, new, axis=g.axis(new, axis))
    g.ties.append((present, past))
    return present


def fed_mask(g, scores):
    """A causal mask from the caller, which grows with the cache."""

    def causal(shape):
        visible = np.tri(*shape[2:], shape[3] - shape[2], bool)
        return np.where(visible, 0, LOWEST).astype(np.float32).reshape(shape)

    return g.Add(scores, g.feed([1, 1, *scores.dims[2:]], causal))


def computed_mask(g, scores):
    """A causal mask from the extents of the scores."""
    queries, keys = (g.Gather(g.Shape(scores), axis) for axis in (2, 3))
    rows = g.Unsqueeze(g.Range(g.Sub(keys, queries), keys, 1), [1])
    visible = g.LessOrEqual(g.Range(0, keys, 1), rows)
    if g.chance(0.5):
        return g.Where(visible, scores, LOWEST)
    return g.Add(scores, g.Where(visible, 0.0, LOWEST))


def projections(g, x):
    heads, key_heads, depth = draw_heads(g)
    return [split_heads(g, linear(g, x, n * depth), n) for n in (heads, key_heads, key_heads)]


def cached_attention(g, x):
    q, k, v = projections(g, x)
    if g.chance(0.3):
        q, k = rotate(g, q), rotate(g, k)
    k, v = (appended(g, new, lengths_before(g, x)) for new in (k, v))
    return with_output_projection(g, x, attend(g, q, k, v, g.pick(fed_mask, computed_mask, None)))


def attention_with_past(g, x):
    need(g.opset >= 23)
    q, k, v = projections(g, x)
    pasts = [state(g, [*new.dims[:2], lengths_before(g, x), new.dims[3]]) for new in (k, v)]
    y, *presents = g.Attention(q, k, v, None, *pasts, is_causal=g.between(0, 1), outputs=3)
    g.ties += zip(presents, pasts, strict=True)
    return with_output_projection(g, x, y)


def grouped_query_attention(g, x):
    """As onnxruntime-genai's builder writes it."""
    need(x.dims[0] == 1)
    key_heads, depth, before = g.pick(1, 2), g.pick(8, 16, 32), lengths_before(g, x)
    heads = key_heads * g.pick(1, 2, 3)
    operands = [linear(g, x, count * depth) for count in (heads, key_heads, key_heads)]
    pasts = [state(g, [1, key_heads, before, depth]) for _ in range(2)]
    total = g.Cast(g.Add(g.extent_of(before), g.extent_of(x.dims[1])), to=TensorProto.INT32)
    lengths = g.Sub(total, np.int32(1)), g.Squeeze(total, [0])
    counts = {"num_heads": heads, "kv_num_heads": key_heads}
    y, *presents = g.GroupQueryAttention(
        *operands, *pasts, *lengths, domain="com.microsoft", outputs=3, **counts
    )
    g.ties += zip(presents, pasts, strict=True)
    return y


def positions(g, x):
    """An embedding of each token's position, which follows from a cache's length."""
    before = lengths_before(g, x)
    need(any(before in past.dims for _, past in g.ties))
    start = g.Squeeze(g.extent_of(before), [0])
    places = g.Range(start, g.Add(start, g.Gather(g.Shape(x), 1)), 1)
    return g.Add(x, g.Gather(g.weight([200, x.fixed(2)]), places))


def summary(g, x):
    """A cache with a reader that is no attention."""
    history = appended(g, linear(g, x, x.fixed(2)), lengths_before(g, x), axis=1)
    if g.chance(0.5):
        history = g.Tanh(linear(g, history, x.fixed(2)))
    return g.Add(x, g.reduce(g.pick("ReduceMean", "ReduceMax"), history, [1]))


def causal_conv(g, x):
    """A state of fixed size: the last frames."""
    size, frames = g.between(2, 5), g.transpose(x, 0, 2, 1)
    past = state(g, [*frames.dims[:2], size - 1])
    joined = g.Concat(past, frames, axis=2)
    g.ties.append((g.slice(joined, 2, 1 - size, 2**31), past))
    groups = g.pick(1, x.fixed(2))
    return g.transpose(convolve(g, joined, x.fixed(2), groups, kernel_shape=[size]), 0, 2, 1)


def streaming_gru(g, x):
    inputs, hidden = x.fixed(2), g.pick(4, 16, 19)
    past = state(g, [1, x.dims[0], hidden])
    weights = [g.weight([1, 3 * hidden, size], size**-0.5) for size in (inputs, hidden)]
    frames = g.transpose(x, 1, 0, 2)
    y, present = g.GRU(frames, *weights, None, None, past, hidden_size=hidden, outputs=2)
    g.ties.append((present, past))
    return g.transpose(g.Squeeze(y, [1]), 1, 0, 2)


BLOCKS = [cached_attention] * 4 + [attention_with_past] * 3 + [grouped_query_attention] * 2
BLOCKS += [summary, causal_conv, streaming_gru]
