"""Attention, with the projections, heads and masks around it."""

import numpy as np

from ..draw import is_fixed, need
from .products import linear

LOWEST = float(np.finfo(np.float32).min)


def split_heads(g, x, heads):
    return g.transpose(g.Reshape(x, [0, 0, heads, x.fixed(2) // heads]), 0, 2, 1, 3)


def join_heads(g, x):
    order = (0, 2, 1, 3) if g.chance(0.9) else (0, 2, 3, 1)
    return g.Reshape(g.transpose(x, *order), [0, 0, x.fixed(1) * x.fixed(3)])


def repeat_heads(g, x, heads):
    """Keys or values that several heads share."""
    batch, own, length, depth = x.dims
    if own == heads or (own == 1 and g.chance(0.5)):
        return x
    if g.chance(0.15):
        return g.Tile(x, [1, heads // own, 1, 1])
    y = g.Expand(g.Unsqueeze(x, [2]), g.shape([batch, own, heads // own, length, depth]))
    return g.reshape(y, [batch, heads, length, depth])


def rotate(g, x):
    """Rotary embedding, with factors that are the same at every position."""
    depth = x.fixed(3)
    halves = g.Neg(g.slice(x, 3, depth // 2, depth)), g.slice(x, 3, 0, depth // 2)
    turned = g.Mul(g.Concat(*halves, axis=-1), g.weight([depth]))
    return g.Add(g.Mul(x, g.weight([depth], 0.3, 0.8)), turned)


def visible_keys(g, dims):
    """A causal mask, one that is off by one, or a random one. Each row keeps a key."""
    form = g.pick("causal", "causal", "shifted", "random") if len(dims) > 1 else "random"

    def visible(shape):
        if form == "random":
            keep = g.numbers.random_sample(shape) < 0.7
            keep[..., g.numbers.randint(shape[-1])] = True
            return keep
        diagonal = max(shape[-1] - shape[-2], 0) + (form == "shifted")
        return np.broadcast_to(np.tri(*shape[-2:], diagonal, bool), shape).copy()

    return visible


def masked(g, scores):
    dims = [g.pick(1, each) for each in scores.dims[:2]] + scores.dims[2:]
    dims = g.pick(dims, dims[2:], dims[2:], [*dims[:2], 1, dims[3]], dims[3:])
    visible, fill = visible_keys(g, dims), g.pick(-np.inf, LOWEST, LOWEST, -1e30, -1e9, -1e4)
    adds = g.chance(0.5)

    def make(shape):
        return np.where(visible(shape), 0, fill).astype(np.float32) if adds else visible(shape)

    mask = g.constant(make(dims)) if is_fixed(dims) and g.chance(0.6) else g.feed(dims, make)
    if adds:
        return g.commuted("Add", scores, mask)
    return g.Where(mask, scores, fill) if g.chance(0.5) else g.Where(g.Not(mask), fill, scores)


def attend(g, q, k, v, mask=masked):
    """MatMul, Softmax, MatMul on [batch, heads, length, depth]."""
    heads, factor = q.fixed(1), q.fixed(3) ** -0.5 * g.pick(1, 1, 1, 1, -1)
    k, v = repeat_heads(g, k, heads), repeat_heads(g, v, heads)
    place = g.pick("queries", "keys", "scores", "scores")
    q = g.product(q, factor) if place == "queries" else q
    k = g.transpose(k, 0, 1, 3, 2)
    if place == "keys":
        k = g.Mul(k, factor) if g.chance(0.7) else g.Div(k, 1 / factor)
    scores = g.MatMul(q, k)
    if place == "scores":
        scores = g.Div(scores, g.about(1 / factor))
    if g.chance(0.15):
        scores = g.product(g.Tanh(g.Div(scores, g.about(2))), g.about(2))
    if mask is masked and g.chance(0.25):
        scores = g.commuted("Add", scores, g.operand(scores, along=-1))
        scores = g.Mul(scores, g.pick(0.5, 2.0, -1.0)) if g.chance(0.4) else scores
    dims, first = scores.dims, len(g.values)
    if mask and g.chance(0.7):
        scores = mask(g, scores)
    if g.chance(0.1):
        scores = g.Mul(scores, 0.5)
    if mask is masked and g.chance(0.15):
        scores = g.reshape(scores, [-1, *dims[2:]])
    for hidden in g.values[first:]:
        hidden.is_data = False
    weights = g.Softmax(scores, axis=g.axis(scores, -1))
    if g.chance(0.15):
        weights = g.Where(g.IsNaN(weights), 0.0, weights)
    return g.MatMul(weights if weights.rank == 4 else g.reshape(weights, dims), v)


def draw_heads(g):
    """The number of query heads, the number of key heads, and their depth."""
    heads = g.pick(1, 2, 2, 3, 4, 6)
    return heads, g.pick(heads, g.divisor(heads)), g.pick(2, 4, 8, 8, 16, 20, 32, 64)


def with_output_projection(g, x, heads):
    return g.commuted("Add", x, linear(g, join_heads(g, heads), x.fixed(2)))


def attention(g, x):
    need(x.rank == 3)
    memory = x
    if g.chance(0.25):
        memory = g.feed([x.dims[0], g.open_extent(1, 3, 9, 40, 70), g.channels()])
    heads, key_heads, depth = draw_heads(g)
    with g.aim("projections of attention", "MatMul"):
        q, k = linear(g, x, heads * depth), linear(g, memory, key_heads * depth)
        v = linear(g, memory, key_heads * g.pick(depth, depth, 5))
    q, k, v = split_heads(g, q, heads), split_heads(g, k, key_heads), split_heads(g, v, key_heads)
    if g.chance(0.15):
        q, k = rotate(g, q), rotate(g, k)
    return with_output_projection(g, x, attend(g, q, k, v))


def packed_attention(g, x):
    """One product gives the queries, keys and values."""
    need(x.rank == 3)
    heads, _, depth = draw_heads(g)
    packed = linear(g, x, 3 * heads * depth)
    if g.chance(0.5):
        parts = g.Split(packed, [heads * depth] * 3, axis=2, outputs=3)
        parts = [split_heads(g, part, heads) for part in parts]
    else:
        stacked = g.transpose(g.Reshape(packed, [0, 0, 3, heads, depth]), 2, 0, 3, 1, 4)
        parts = [g.Gather(stacked, index) for index in g.pick((0, 1, 2), (0, 1, 2), (-1, 1, 1))]
    return with_output_projection(g, x, attend(g, *parts))


def attention_operator(g, x):
    need(x.rank == 3 and g.opset >= 23)
    batch, length, _ = x.dims
    heads, key_heads, depth = draw_heads(g)
    counts = heads, key_heads, key_heads
    operands = [linear(g, x, count * depth) for count in counts]
    attributes = g.pick({}, {"is_causal": 1}, {"scale": 0.2}, {"softcap": 2.0})
    if g.chance(0.5):
        dims = g.pick([], [batch, 1], [1, heads]) + [length, length]
        keeps = "is_causal" not in attributes and g.chance(0.5)
        operands.append(g.feed(dims, visible_keys(g, dims) if keeps else None))
    if g.chance(0.5):
        return g.Attention(*operands, q_num_heads=heads, kv_num_heads=key_heads, **attributes)
    operands[:3] = [split_heads(g, *pair) for pair in zip(operands, counts, strict=False)]
    return with_output_projection(g, x, g.Attention(*operands, **attributes))


BLOCKS = [attention, attention, attention, packed_attention, attention_operator]
