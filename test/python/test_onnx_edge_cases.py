"""Corners where the specification is silent or disputed, and users expect ONNX Runtime's result."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_graphs import Graph, assert_near, floats, ints, save, untyped

KERNELS = pytest.mark.parametrize("kernels", ["skiff", "xnnpack", "reference"])


@KERNELS
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_corners_align_with_the_real_extent(skiff, mode, kernels):
    g = Graph(opset=19)
    x = g.input(1, 3, 7, 9)
    for scales in [(0.5, 0.5), (1.7, 0.6), (2.3, 1.7)]:
        attributes = {"mode": mode, "coordinate_transformation_mode": "align_corners"}
        g.output("Resize", x, None, floats(1, 1, *scales), nearest_mode="floor", **attributes)
    assert_near(g.run(skiff, "--kernels", kernels), g.peer())


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_scales_that_change_no_extent_copy(skiff, mode):
    g = Graph(opset=19)
    g.output("Resize", g.input(1, 2, 5, 6), None, floats(1, 1, 1.15, 1.1), mode=mode)
    if mode != "nearest":
        g.output(
            "Resize", g.input(1, 2, 5, 6), None, floats(1, 1, 1.15, 0.5), mode=mode, antialias=1
        )
    assert_near(g.run(skiff), g.peer())


@pytest.mark.parametrize("shape", [(2, 3, 7), (1, 3, 7, 9), (1, 2, 5, 4, 7)])
@pytest.mark.parametrize(("kernel", "pad"), [(2, 0), (3, 1)])
def test_unpooling_puts_each_value_back(skiff, shape, kernel, pad):
    g = Graph()
    axes = len(shape) - 2
    window = {"kernel_shape": [kernel] * axes, "strides": [2] * axes, "pads": [pad] * 2 * axes}
    x = g.input(*shape)
    g.output("MaxUnpool", *g.op("MaxPool", x, outputs=2, **window), g.op("Shape", x), **window)
    (y,) = results = g.run(skiff)
    assert_near(results, g.peer())
    assert (y[y != 0] == g.feeds[x][y != 0]).all()


@pytest.mark.parametrize("are_fed", [False, True])
def test_slices_that_go_backwards(skiff, are_fed):
    g = Graph()
    x = g.input(4, 5)
    operand = g.feed if are_fed else np.asarray
    for start in (-1, 2, -5, -9, 2**63 - 1):
        for end in (2**31 - 1, 2**31, 2**63 - 1, -(2**63), 0):
            g.output("Slice", x, *map(operand, (ints(start), ints(end), ints(-1), ints(-2))))
    bounds = np.array([[-9, 1], [2**31 - 1, 2**31 - 1], [-1, 2]], np.int32)
    g.output("Slice", x, operand(bounds[0]), operand(bounds[1]), None, operand(bounds[2]))
    assert_near(g.run(skiff), g.peer())


@KERNELS
@pytest.mark.parametrize(
    ("cell", "gates", "states"), [("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)]
)
def test_a_sequence_of_length_0_ends_in_zeros(skiff, cell, gates, states, kernels):
    g = Graph()
    operands = [g.input(5, 3, 4), g.values(2, 3 * gates, 4), g.values(2, 3 * gates, 3), None]
    initial = [g.input(2, 3, 3) for _ in range(states)]
    for lengths in ([5, 0, 2], [0, 0, 0]):
        attributes = {"hidden_size": 3, "direction": "bidirectional", "outputs": 1 + states}
        g.output(cell, *operands, g.feed(np.array(lengths, np.int32)), *initial, **attributes)
    assert_near(g.run(skiff, "--kernels", kernels), g.peer())


@KERNELS
def test_a_dead_channel_has_a_scale_of_0(skiff, kernels):
    g = Graph()
    scales, zeros = floats(0.01, 0, 0.02, 0), np.zeros(4, np.int8)

    def rounded(value, scale, zero):
        steps = g.op("QuantizeLinear", value, scale, zero, axis=0)
        return g.op("DequantizeLinear", steps, scale, zero, axis=0)

    g.outputs.append(
        rounded(g.feed(g.values(4, 3) * ints(0, 1, 1)[None].astype("f")), scales, zeros)
    )
    g.output("DequantizeLinear", g.feed(np.int8([[1], [2]])), floats(0), axis=1)
    g.output("DequantizeLinear", np.int8([1, 2]), np.float32(0))
    x = rounded(g.input(1, 4, 6, 6), np.float32(1 / 64), np.int8(3))
    for shape, groups in [((4, 4, 3, 3), 1), ((4, 1, 3, 3), 4)]:
        steps = g.random.integers(-60, 60, shape, np.int8)
        weights = g.op("DequantizeLinear", steps, scales, zeros, axis=0)
        y = g.op("Conv", x, weights, floats(0.1, 0.3, -0.2, 0), group=groups)
        g.outputs.append(rounded(y, np.float32(1 / 16), np.int8(-5)))
        g.output("Conv", g.input(1, 4, 6, 6), weights, group=groups)
    assert_near(g.run(skiff, "--kernels", kernels), g.peer())


@KERNELS
@pytest.mark.parametrize("threads", [1, 2])
def test_a_denormal_guards_against_zero(skiff, kernels, threads):
    g = Graph()
    tiny = np.float32(1e-40)
    x = g.feed(np.abs(g.values(600, 512)) * (np.arange(600) % 2).astype(np.float32)[:, None])
    g.output("Div", x, g.op("Add", x, tiny))
    for guard in ("Add", "Max", "Clip"):
        g.output("Log", g.op(guard, x, tiny))
        g.output("Log", g.op(guard, g.op("MatMul", x, np.abs(g.values(512, 8))), tiny))
    for weights, guard in [
        ((512,), tiny),
        ((512, 2), floats(1, tiny)),
        ((512, 2), np.full((600, 2), tiny)),
    ]:
        g.output("Log", g.op("Add", g.op("MatMul", x, np.abs(g.values(*weights))), guard))
    image = g.feed(np.zeros((1, 8, 96, 96), np.float32))
    folded = g.op("Mul", np.float32(1e-20), np.full((8, 1, 1), 1e-20, np.float32))
    y = g.op("Log", g.op("Add", g.op("Conv", image, g.values(8, 8, 3, 3)), folded))
    g.output("Conv", y, g.values(4, 8, 3, 3))
    expected = g.peer()
    assert all(np.isfinite(y).all() for y in expected)
    assert_near(g.run(skiff, "--kernels", kernels, "--threads", threads), expected)


def test_a_denormal_guard_within_a_stream(skiff):
    g = Graph()
    y = g.op("Conv", g.feed(np.zeros((1, 3, 96, 96), np.float32)), g.values(32, 3, 3, 3))
    g.output("Conv", g.op("Log", g.op("Add", y, np.float32(1e-40))), g.values(2, 32, 1, 1))
    flags = "--memory-budget", "512KiB"
    assert "stream(" in skiff("inspect", save(skiff, g.model()), *flags).stdout
    assert_near(g.run(skiff, *flags), g.peer())


def test_denormals_pass_between_products(skiff):
    g = Graph()
    y = g.op("MatMul", g.feed(floats(1, 2, 4)[:, None]), floats(1e-20)[None])
    tiny = g.op("Mul", y, y)
    for result in (g.op("Log", tiny), g.op("Sign", tiny), g.op("Div", tiny, g.feed(floats(1e-39)))):
        g.output("MatMul", result, floats(1, 2)[None])
    assert_near(g.run(skiff), g.peer())


def test_direct_convolution_keeps_a_nan_within_its_window(skiff):
    g = Graph()
    x = g.values(1, 32, 24, 24)
    x[0, 0, 11, 11] = np.nan
    y = g.op("Conv", g.feed(x), g.values(32, 32, 3, 3), pads=[1] * 4)
    g.output("Conv", y, g.values(32, 1, 3, 3), group=32)
    flags = "--kernels", "conv_gemm,depthwise"
    (result,) = g.run(skiff, *flags)
    assert np.isnan(result).sum() == 32 * 5 * 5
    assert_near([result], g.peer())
    assert "depthwise" in skiff("inspect", save(skiff, g.model()), *flags).stdout


def test_nodes_that_nothing_reads_need_not_be_supported(skiff):
    g = Graph()
    x = g.input(2, 3)
    g.op("Relu", g.op("Unheard", x, domain="org.example"))
    g.op("Cast", x, to=TensorProto.STRING)
    g.op("Reshape", x, ints(7))
    doubled = g.op("Add", x, x)

    def branch(name):
        nodes = [
            helper.make_node("StringNormalizer", [x], [f"unread_{name}"]),
            helper.make_node("Neg", [doubled], [name]),
        ]
        return helper.make_graph(nodes, name, [], [untyped(name)])

    g.output("If", g.feed(True), then_branch=branch("a"), else_branch=branch("b"))
    assert_near(g.run(skiff), [-2 * g.feeds[x]])
    g.outputs.append("t0_0")
    assert "(Unheard)" in skiff.refusal("inspect", save(skiff, g.model()))
