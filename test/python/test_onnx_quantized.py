"""ONNX Runtime's own quantized operators, against ONNX Runtime, and bad parameters."""

import numpy as np
import pytest
from onnx_graphs import MICROSOFT, Graph, assert_near, save


def scale(value):
    return np.array(value, np.float32)


def zero(value):
    return np.array(value, np.uint8)


class QuantizedGraph(Graph):
    def __init__(self):
        super().__init__(opset=21)

    def bytes(self, *shape):
        return self.random.integers(0, 256, shape, np.uint8)

    def quantized(self, *shape):
        return self.feed(self.bytes(*shape)), scale(self.random.uniform(0.02, 0.05)), zero(120)


OUT = scale(0.06), zero(100)
CASES = {
    "QLinearAdd": lambda g: ([*g.quantized(2, 3, 5), *g.quantized(3, 1), *OUT], {}),
    "QLinearMul": lambda g: ([*g.quantized(2, 3, 5), *g.quantized(5), *OUT], {}),
    "QLinearSigmoid": lambda g: ([*g.quantized(4, 50), scale(1 / 256), zero(0)], {}),
    "QLinearLeakyRelu": lambda g: ([*g.quantized(4, 50), *OUT], {"alpha": 0.2}),
    "QLinearSoftmax": lambda g: (
        [*g.quantized(4, 9), scale(1 / 256), zero(0)],
        {"opset": 13, "axis": -1},
    ),
    "QLinearGlobalAveragePool": lambda g: ([*g.quantized(2, 6, 4, 5), *OUT], {}),
    "QLinearAveragePool": lambda g: (
        [*g.quantized(2, 6, 7, 5), *OUT],
        {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]},
    ),
    "QLinearConcat": lambda g: ([*OUT, *g.quantized(2, 3), *g.quantized(2, 5)], {"axis": 1}),
    "QGemm": lambda g: (
        [
            *g.quantized(3, 20),
            g.bytes(7, 20),
            scale(0.002),
            zero(130),
            np.arange(7, dtype=np.int32) * 999,
            *OUT,
        ],
        {"transB": 1, "alpha": 0.5},
    ),
    "DynamicQuantizeMatMul": lambda g: (
        [
            g.input(2, 3, 20),
            g.bytes(20, 7),
            scale(np.linspace(0.01, 0.02, 7)),
            g.bytes(7),
            g.values(7),
        ],
        {},
    ),
    "MatMulIntegerToFloat": lambda g: (
        [g.feed(g.bytes(3, 20)), g.bytes(20, 7), scale(0.1), scale(0.02), zero(9), zero(99)],
        {},
    ),
    "MatMulNBits": lambda g: (
        [g.input(2, 48), g.bytes(5, 3, 8), g.values(15), g.bytes(10)],
        {"K": 48, "N": 5, "bits": 4, "block_size": 16},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_operator_matches_onnx_runtime(skiff, name):
    graph = QuantizedGraph()
    inputs, attributes = CASES[name](graph)
    graph.output(name, *inputs, **attributes, **MICROSOFT)
    actual, expected = graph.run(skiff)[0], graph.peer()[0]
    assert actual.dtype == expected.dtype
    if expected.dtype == np.uint8:
        np.testing.assert_allclose(actual.astype(int), expected.astype(int), atol=1, strict=True)
    else:
        assert_near([actual], [expected])
    steps = skiff.json("inspect", save(skiff, graph.model()))["steps"]
    assert {"Quantize", "Dequantize"}.isdisjoint(step["op"] for step in steps)
    assert all("compact" in step["kernel"] for step in steps if step["op"] == "MatMul")


@pytest.mark.parametrize("rows", [1, 7])
@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_blocks_multiply_in_integers_where_the_file_allows(skiff, bits, has_zero_points, rows):
    def product(level):
        graph = QuantizedGraph()
        inputs = [graph.input(rows, 128), graph.bytes(40, 4, 4 * bits), graph.values(160)]
        inputs += [graph.bytes(20 * bits)] * has_zero_points
        form = {"K": 128, "N": 40, "bits": bits, "block_size": 32, "accuracy_level": level}
        graph.output("MatMulNBits", *inputs, **form, **MICROSOFT)
        return graph

    floats, integers = product(1), product(4)
    in_floats, in_integers = floats.peer(), integers.peer()
    assert_near(floats.run(skiff), in_floats)
    assert_near(integers.run(skiff, "--quantize-activations", "off"), in_floats)
    (step,) = skiff.json("inspect", save(skiff, integers.model()))["steps"]
    if step["op"] != "BlockMatMul":
        pytest.skip("this CPU multiplies in floats")
    assert np.abs(in_integers[0] - in_floats[0]).max() > 1e-3 * np.abs(in_floats[0]).max()
    assert_near(integers.run(skiff), in_integers)
    assert_near(floats.run(skiff, "--quantize-activations", "on"), in_integers)
    skiff("verify", save(skiff, integers.model()))


def test_verify_passes_a_gated_unit_whose_input_has_a_large_channel(skiff):
    graph = QuantizedGraph()
    x = graph.feed(graph.values(6, 128) * np.where(np.arange(128) == 3, 30, 1).astype(np.float32))
    form = {"K": 128, "N": 40, "bits": 4, "block_size": 32, "accuracy_level": 4, **MICROSOFT}
    gate, up = (
        graph.op("MatMulNBits", x, graph.bytes(40, 4, 16), graph.values(160) / 50, **form)
        for _ in range(2)
    )
    graph.output("Mul", graph.op("Softplus", gate), up)
    assert_near(graph.run(skiff), graph.peer())
    skiff("verify", save(skiff, graph.model()))


def test_a_float16_product_rounds_its_activations_in_the_plain_graph_too(skiff):
    graph = QuantizedGraph()
    x = graph.values(6, 128) * np.where(np.arange(128) == 3, 30, 1)
    weights = graph.bytes(40, 4, 16), graph.values(160, dtype=np.float16) / 50
    graph.output("Sin", graph.input(5, dtype=np.float16))  # only the optimized graph widens this
    form = {"K": 128, "N": 40, "bits": 4, "block_size": 32, "accuracy_level": 4, **MICROSOFT}
    y = graph.op("MatMulNBits", graph.feed(x.astype(np.float16)), *weights, **form)
    graph.output("Tanh", y)
    path = save(skiff, graph.model())
    if all(step["op"] != "BlockMatMul" for step in skiff.json("inspect", path)["steps"]):
        pytest.skip("this CPU multiplies in floats")
    for optimize in ("on", "off"):
        assert_near(graph.run(skiff, "--optimize", optimize), graph.peer(), 2e-3)
    skiff("verify", path, *skiff.input_flags(graph.feeds))


@pytest.mark.parametrize("bad", [0, -0.5, np.nan, np.inf, [0.1, 0.2]])
def test_bad_scales_are_refused_by_name(skiff, bad):
    graph = QuantizedGraph()
    x = graph.feed(graph.bytes(2, 3))
    graph.output("DequantizeLinear", x, scale(bad))
    message = skiff.refusal("inspect", save(skiff, graph.model()))
    assert f'tensor "{x}"' in message
    assert "scale" in message
