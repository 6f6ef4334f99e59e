"""The kinds of graph. Each function takes a builder and returns the graph's outputs."""

import functools

from .blocks import (
    attention,
    control,
    convolutions,
    elementwise,
    indexing,
    integers,
    movement,
    normalization,
    products,
    shapes,
    state,
    tflite,
)
from .draw import Misfit, extent
from .onnx_builder import OnnxBuilder
from .tflite_builder import TfliteBuilder


def image(g):
    sides = (1, 2, 3, 5, 6, 7, 8, 8, 12, 13, 16, 16, 20, 27)
    area = [g.open_extent(*sides) for _ in range(g.pick(*[2] * 8, 1))]
    if g.chance(0.04):
        area = [g.open_extent(2, 3, 6, 9) for _ in range(3)]
    return g.feed(
        [g.open_extent(1, 1, 1, 2, 3), g.pick(1, 3, 4, g.channels(), g.channels()), *area]
    )


def tokens(g):
    lengths = (1, 1, 2, 3, 5, 8, 13, 16, 17, 33) if g.chance(0.9) else (64, 70, 129, 200)
    return g.feed([g.open_extent(1, 1, 2, 3), g.open_extent(*lengths), max(g.channels(), 4)])


def network(g, x, blocks, most):
    return g.with_intermediates(g.chain(g.rounded(x), blocks, g.between(1, most)))


def arithmetic(g):
    blocks = elementwise.BLOCKS * 2 + normalization.BLOCKS * 3 + movement.LAYOUTS * 2
    blocks += indexing.BLOCKS
    return network(g, g.pick(image, tokens)(g), blocks, 4)


def vision(g):
    blocks = convolutions.BLOCKS * 3 + elementwise.BLOCKS + normalization.BLOCKS
    return network(g, image(g), [*blocks, *movement.LAYOUTS, movement.as_tokens], 6)


def channels(g):
    blocks = [*movement.CHANNELS * 2, convolutions.pointwise, convolutions.conv, elementwise.clamp]
    return network(g, image(g), blocks, 6)


def streaming(g):
    """Tall images, so that the least budget needs chains that run by rows."""
    area = g.open_extent(*range(24, 90)), g.open_extent(*range(8, 50))
    x = g.feed([g.pick(1, 1, 1, 2), g.pick(1, 3, 4, 8), *area])
    blocks = convolutions.LOCAL * 3 + convolutions.BLOCKS + movement.CHANNELS
    blocks += [elementwise.activation, elementwise.arithmetic, elementwise.formula] * 2
    (x,) = g.chain(g.rounded(x), [convolutions.conv], 1)
    return g.with_intermediates(g.chain(x, blocks, g.between(2, 6)))


def transformer(g):
    blocks = attention.BLOCKS * 3 + products.BLOCKS * 2 + normalization.BLOCKS
    blocks += [products.recurrent, movement.transposed, movement.split_and_join]
    return network(g, tokens(g), blocks + [products.small_weights] * 2 * (not g.half), 4)


def quantized(g):
    """Few layers, since each spreads the ties of the one before."""
    blocks = integers.BLOCKS * 2 + [elementwise.activation, elementwise.arithmetic] * 3
    blocks += [normalization.softmax, indexing.top, *[movement.concat] * 4, *movement.LAYOUTS]
    if g.chance(0.3):
        return network(g, tokens(g), blocks + products.BLOCKS * 4, 3)
    return network(g, image(g), blocks + convolutions.BLOCKS * 3 + movement.CHANNELS, 4)


def control_flow(g):
    blocks = [control.branch, control.loop] * 3 + control.BODIES
    return network(g, g.pick(image, tokens)(g), blocks, 3)


def counts(g):
    """Layers after an extent that depends on data."""
    g.runs = max(g.runs, 3)
    dims = [g.open_extent(4, 7, 12, 20), g.pick(4, 8, 11), *g.pick([], [g.channels()], [6, 9])]
    x = g.feed(dims)
    (x,) = g.chain(x, [products.linear, elementwise.function, convolutions.conv], 1)
    (x,) = g.chain(x, control.COUNTS, 1)
    blocks = elementwise.BLOCKS + products.BLOCKS * 2 + [normalization.normalization] * 2
    blocks += [normalization.softmax, convolutions.conv, convolutions.pool, movement.reduction]
    blocks += [movement.concat, attention.packed_attention, control.branch, control.loop]
    blocks += [*control.COUNTS, *control.AFTER_COUNTS * 2, *g.shuffled(shapes.BLOCKS)[:5]]
    return network(g, x, blocks, 4)


def exported(g):
    """Arithmetic on shapes between the layers."""
    g.runs = max(g.runs, 3)
    blocks = shapes.BLOCKS * 2 + [control.branch_on_extent] * 3 + [control.loop_over_extent]
    blocks += [convolutions.conv, convolutions.pool, products.linear, normalization.normalization]
    return network(g, g.pick(image, tokens)(g), blocks + movement.LAYOUTS, 3 if g.quantized else 5)


def caches(g):
    """A prompt and then mostly single tokens, through layers with state."""
    g.runs = g.between(4, 9)
    lengths = [g.pick(1, 3, 7, 18), *(g.pick(1, 1, 1, 1, 1, 2, 5) for _ in range(g.runs - 1))]
    x = g.feed([g.pick(1, 1, 2), extent(lengths), g.pick(4, 8, 16, 24)])
    between = [normalization.layer_normalization, products.feed_forward, state.positions]
    for _ in range(g.between(1, 3)):
        (x,) = g.chain(x, state.BLOCKS, 1)
        (x,) = g.chain(x, between, 1)
    presents = [present for present, _ in g.ties if g.chance(0.2)]
    # Attention that returns its weights stays unfused, and its products read the caches.
    softmaxes = {node.name for node in g.nodes if node.op_type == "Softmax"}
    return [x, *presents, *(y for y in g.values if y.name in softmaxes and g.chance(0.3))]


def mobile(g):
    sides = (1, 3, 6, 8, 9, 14, 16, 23, 40)
    area = g.open_extent(*sides), g.open_extent(*sides)
    x = g.feed([g.open_extent(1, 1, 1, 2), *area, g.pick(3, g.channels())])
    if g.quantized:
        return network(g, x, tflite.BLOCKS, 3)
    return network(g, x, tflite.BLOCKS + tflite.FLOAT_BLOCKS, 6)


def either(*families):
    return lambda g: g.pick(*families)(g)


HALF = functools.partial(OnnxBuilder, half=True)
QUANTIZED = functools.partial(OnnxBuilder, quantized=True)
FAMILIES = {
    "arithmetic": (OnnxBuilder, arithmetic),
    "vision": (OnnxBuilder, vision),
    "channels": (OnnxBuilder, channels),
    "streaming": (OnnxBuilder, streaming),
    "transformer": (OnnxBuilder, transformer),
    "quantized": (QUANTIZED, either(*[quantized] * 7, streaming)),
    "float16": (HALF, either(arithmetic, vision, channels, transformer, transformer, caches)),
    "control": (OnnxBuilder, control_flow),
    "shapes": (OnnxBuilder, exported),
    "shapes-quantized": (QUANTIZED, exported),
    "counts": (OnnxBuilder, counts),
    "caches": (OnnxBuilder, caches),
    "tflite": (TfliteBuilder, mobile),
    "tflite-quantized": (functools.partial(TfliteBuilder, quantized=True), mobile),
}


def build(family, seed, changing=False):
    """The builder with the graph of this seed, and its outputs."""
    make_builder, make_graph = FAMILIES[family]
    while True:
        g = make_builder(family, seed, changing)
        try:
            return g, make_graph(g)
        except Misfit:  # even the first nodes may come out too large
            seed += 10**9
