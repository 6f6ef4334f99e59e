"""`skiff verify`."""

import pytest
from onnx_graphs import Graph, floats, save


@pytest.mark.parametrize(
    "name",
    [
        "vittrack.onnx",
        "mlperf_kws_int8.tflite",
        "mlperf_resnet8_int8_qdq.onnx",
        "dtln_stage1_dynrange.tflite",
        "gtcrn_stream.onnx",
        "lenet_caffe.ms",
    ],
)
def test_real_models_pass(skiff, data, name):
    assert "ok: " in skiff("verify", data / "models" / name).stdout


def test_the_first_node_that_differs_is_named(skiff):
    g = Graph(opset=23)
    # The reference kernel works in float64, where these squares do not overflow.
    x = g.op("Abs", g.feed(floats(1e30, 1, 1e30)))
    g.output("Exp", g.op("RMSNormalization", x, floats(1, 1, 1)))
    for node, name in zip(g.nodes, ["sound", "overflows", "later"], strict=True):
        node.name = name
    arguments = ["verify", save(skiff, g.model()), *skiff.input_flags(g.feeds)]
    assert 'the first difference is at node "overflows"' in skiff.refusal(*arguments)
    skiff(*arguments, "--tolerance", "2")
    skiff(*arguments, "--tolerance", "wide", status=2)
