"""Faults that other runtimes have shipped, each with its right value and for its whole kind."""

from fractions import Fraction
from itertools import product
from math import ceil, floor

import numpy as np
from onnx_graphs import Graph, assert_near, floats, ints


def test_ceil_mode_drops_a_window_that_starts_in_the_end_padding(skiff):
    graph = Graph()
    x = graph.feed(np.arange(25, dtype=np.float32).reshape(1, 1, 5, 5))
    window = {
        "kernel_shape": [2, 2],
        "strides": [2, 2],
        "pads": [1] * 4,
        "ceil_mode": 1,
    }
    graph.output("MaxPool", x, **window)
    graph.output("AveragePool", x, **window)
    largest = floats(0, 2, 4, 10, 12, 14, 20, 22, 24)
    means = floats(0, 1.5, 3.5, 7.5, 9, 11, 17.5, 19, 21)
    assert_near(graph.run(skiff), [y.reshape(1, 1, 3, 3) for y in (largest, means)])


def test_average_never_counts_cells_past_the_padding(skiff):
    graph = Graph()
    window = {
        "kernel_shape": [3, 3],
        "strides": [2, 2],
        "pads": [1] * 4,
        "ceil_mode": 1,
    }
    for channels in (1, 19):
        x = graph.feed(np.ones((1, channels, 8, 8), np.float32))
        graph.output("AveragePool", x, count_include_pad=1, **window)
    along = floats(2 / 3, 1, 1, 1, 1 / 2)
    expected = [np.tile(np.outer(along, along), (1, c, 1, 1)) for c in (1, 19)]
    assert expected[0][0, 0, -1, -1] == 0.25
    assert_near(graph.run(skiff), expected)


def test_zeros_of_a_pad_count_in_the_pooling_behind_it(skiff):
    graph = Graph()
    x = graph.feed(-np.ones((1, 2, 3, 3), np.float32))
    for pool, more in (("AveragePool", {"count_include_pad": 0}), ("MaxPool", {})):
        padded = graph.op("Pad", x, ints(0, 0, 1, 1, 0, 0, 1, 1))
        graph.output(pool, padded, kernel_shape=[3, 3], **more)
    along = floats(2 / 3, 1, 2 / 3)
    largest = floats(0, 0, 0, 0, -1, 0, 0, 0, 0).reshape(3, 3)
    expected = [np.tile(y, (1, 2, 1, 1)) for y in (-np.outer(along, along), largest)]
    assert_near(graph.run(skiff), expected)


def test_nearest_resize_decides_ties_exactly(skiff):
    half = Fraction(1, 2)
    roundings = {
        "round_prefer_ceil": lambda at: floor(at + half),
        "round_prefer_floor": lambda at: ceil(at - half),
        "floor": floor,
        "ceil": ceil,
    }
    graph = Graph()
    expected = []
    for width, size in [(20, 6), *product((3, 7, 10, 14, 26), (3, 5, 6, 21, 39))]:
        x = graph.feed(np.arange(width, dtype=np.float32).reshape(1, 1, 1, -1))
        for mode, rounding in roundings.items():
            graph.output("Resize", x, None, None, ints(1, 1, 1, size), nearest_mode=mode)
            columns = [rounding((i + half) * width / size - half) for i in range(size)]
            expected.append(floats(*columns).clip(0, width - 1).reshape(1, 1, 1, -1))
    assert expected[0].ravel().tolist() == [1, 5, 8, 11, 15, 18]
    assert_near(graph.run(skiff), expected, 0)


def test_same_transposed_convolution_gives_input_times_stride(skiff):
    graph = Graph()
    x = graph.feed(floats(1, 2, 3, 4).reshape(1, 1, 2, 2))
    weights = np.arange(1, 10, dtype=np.float32).reshape(1, 1, 3, 3)
    expected = []
    for stride, mode in product((1, 2), ("SAME_UPPER", "SAME_LOWER")):
        graph.output("ConvTranspose", x, weights, strides=[stride] * 2, auto_pad=mode)
        full = np.zeros((1, 1, 3 + stride, 3 + stride), np.float32)
        for i, j in product((0, stride), repeat=2):
            full[..., i : i + 3, j : j + 3] += (
                weights * graph.feeds[x][0, 0, i // stride, j // stride]
            )
        first = 0 if (stride, mode) == (2, "SAME_UPPER") else 1
        expected.append(full[..., first : first + 2 * stride, first : first + 2 * stride])
    assert expected[0].ravel().tolist() == [23, 33, 53, 63]
    assert_near(graph.run(skiff), expected)


def test_broadcasting_reaches_every_row(skiff):
    graph = Graph()
    shapes = [(2, 3), (1, 3), (2, 1), (3,), (), (4, 1, 3), (2, 4, 2, 1)]
    values = {shape: graph.values(*shape) for shape in shapes}
    names = {shape: graph.feed(value) for shape, value in values.items()}
    expected = []
    for a, b in product(shapes, repeat=2):
        graph.output("Add", names[a], names[b])
        graph.output("Sub", values[a], names[b])
        expected += [
            np.asarray(values[a] + values[b]),
            np.asarray(values[a] - values[b]),
        ]
    assert_near(graph.run(skiff), expected, 0)
