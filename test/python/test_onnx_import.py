"""The ONNX container: functions, external and sparse data, names, order, and hostile files."""

import os

import numpy as np
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from onnx_graphs import Graph, assert_near, floats, ints, save, untyped

OPSETS = [helper.make_opsetid("", 22), helper.make_opsetid("local", 1)]


def refusal(skiff, model):
    target = skiff.folder / "refused.ms"
    message = skiff.refusal("convert", save(skiff, model), "-o", target)
    assert not target.exists()
    return message


def scaled_input():
    graph = Graph()
    graph.output("Mul", graph.feed(floats(1, 2, 3)), floats(4, 5, 6))
    return graph


def test_one_attempt_lists_every_unsupported_node(skiff):
    graph = Graph()
    x = graph.op("Mystery", graph.input(1, 1, 4, 4), name="first", domain="vendor")
    x = graph.op("Relu", x, name="innocent")
    x = graph.op("Relu", x, name="second", leak=0.5)
    x = graph.op("Pad", x, ints(*[1] * 8), name="third", mode="smear")
    x = graph.op("Cast", x, name="fourth", to=TensorProto.FLOAT8E5M2)
    x = graph.op(
        "SequenceAt",
        graph.op("SequenceMap", x, name="fifth"),
        np.int64(0),
        name="innocent",
    )
    graph.output("Sigmoid", x, x, name="sixth")
    _, *lines, way_out = refusal(skiff, graph.model()).splitlines()
    assert "--custom SequenceMap" in way_out
    reasons = {
        '"first" (Mystery)': '"vendor"',
        '"second" (Relu)': 'attribute "leak"',
        '"third" (Pad)': 'mode "smear"',
        '"fourth" (Cast)': "float8e5m2",
        '"fifth" (SequenceMap)': "not supported",
        '"sixth" (Sigmoid)': "input 1",
    }
    for line, (node, reason) in zip(lines, reasons.items(), strict=True):
        assert node in line and reason in line


def test_a_newer_opset_is_refused(skiff):
    model = scaled_input().model()
    model.opset_import[0].version = 28
    assert "opset 28" in refusal(skiff, model)


def test_nodes_may_come_in_any_order_and_weights_may_be_listed_as_inputs(skiff):
    graph = Graph()
    x = graph.op("Add", graph.input(5), graph.values(5))
    low = graph.op("Constant", value_float=-0.25)
    graph.output("Identity", graph.op("Clip", graph.op("Sin", graph.op("Identity", x)), low))
    graph.outputs += ["x0", "w0", x]
    expected = graph.reference()
    graph.nodes.reverse()
    model = graph.model()
    model.graph.input.insert(0, helper.make_tensor_value_info("w0", TensorProto.FLOAT, [5]))
    assert_near(skiff.run(save(skiff, model), list(graph.feeds.values())), expected)


def test_named_dimensions_and_bytes_survive_conversion(skiff):
    graph = Graph()
    graph.output("MatMul", graph.input(1, 1, 3), graph.values(3, 2))
    model = graph.model()
    for dim, name in zip(
        model.graph.input[0].type.tensor_type.shape.dim,
        ("batch", "tokens"),
        strict=False,
    ):
        dim.dim_param = name
    first, second = skiff.folder / "first.ms", skiff.folder / "second.ms"
    for target in (first, second):
        skiff("convert", save(skiff, model), "-o", target)
    assert first.read_bytes() == second.read_bytes()
    assert "tokens" in str(skiff.json("inspect", first)["inputs"])
    x = graph.values(2, 5, 3)
    assert_near(skiff.run(first, [x]), [x @ numpy_helper.to_array(graph.initializers[0])])


def test_every_way_to_store_a_tensor(skiff):
    graph = scaled_input()
    expected = [floats(4, 10, 18)]
    for dtype in "f2 f4 f8 i1 i2 i4 i8 u1 u2 u4 u8 ?".split():
        value = np.array([0, -3, 100]).astype(dtype)
        kind = helper.np_dtype_to_tensor_dtype(value.dtype)
        graph.output("Constant", value=helper.make_tensor("", kind, [3], value))
        expected.append(value)
    graph.outputs += ["flat", "by_axis"]
    model = graph.model()
    for name, indices in (
        ("flat", ints(1, 5)),
        ("by_axis", ints(0, 1, 1, 2).reshape(2, 2)),
    ):
        values = numpy_helper.from_array(floats(7, 8), name)
        sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [2, 3])
        model.graph.sparse_initializer.append(sparse)
        expected.append(floats(0, 7, 0, 0, 0, 8).reshape(2, 3))
    assert_near(skiff.run(save(skiff, model), graph.feeds), expected, 0)


def with_external_data(**entries):
    model = scaled_input().model()
    weights = model.graph.initializer[0]
    weights.ClearField("raw_data")
    weights.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        weights.external_data.add(key=key, value=str(value))
    return model


def test_external_data_is_read_at_any_offset(skiff):
    (skiff.folder / "parts").mkdir()
    (skiff.folder / "parts" / "w.bin").write_bytes(b"odd" + floats(7, 8, 9, 10).tobytes())
    model = with_external_data(location="parts/w.bin", offset=3, length=12)
    assert_near(skiff.run(save(skiff, model), [floats(1, 2, 3)]), [floats(7, 16, 27)])


def test_external_data_never_leaves_the_folder(skiff):
    outside = skiff.folder / "outside.bin"
    skiff.folder = skiff.folder / "model"
    skiff.folder.mkdir()
    for file in (outside, skiff.folder / "w.bin"):
        file.write_bytes(bytes(12))
    (skiff.folder / "link.bin").symlink_to(outside)
    os.mkfifo(skiff.folder / "pipe")
    for entries, reason in [
        ({"location": "../outside.bin"}, "outside the model's folder"),
        ({"location": outside}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
        ({"location": "pipe"}, "no file"),
        ({"location": "missing.bin"}, "no file"),
        ({"location": "w.bin", "offset": 2**64 - 4}, "beyond the end"),
        ({"location": "w.bin", "offset": -4}, "no offset"),
        ({"location": "w.bin", "length": 8}, "length"),
    ]:
        assert reason in refusal(skiff, with_external_data(**entries))


def function(name, inputs, nodes, **more):
    return helper.make_function("local", name, inputs, ["y"], nodes, OPSETS, **more)


def call(name, inputs, output="y", **attributes):
    return helper.make_node(name, inputs, [output], domain="local", **attributes)


def test_functions_pass_attributes_defaults_and_absent_inputs(skiff):
    leaky = helper.make_node("LeakyRelu", ["x"], ["t"])
    leaky.attribute.append(helper.make_attribute_ref("alpha", AttributeProto.FLOAT))
    leaky.attribute[0].ref_attr_name = "slope"
    clip = helper.make_node("Clip", ["t", "low"], ["y"])
    default = [helper.make_attribute("slope", 0.5)]
    functions = [
        function("Inner", ["x", "low"], [leaky, clip], attribute_protos=default),
        function("Twice", ["x"], [call("Inner", ["x"], "t"), call("Inner", ["t", ""])]),
    ]
    graph = Graph()
    x = graph.feed(floats(-8, -1, 2))
    graph.output("Inner", x, np.float32(-3), domain="local", slope=2.0)
    graph.output("Twice", x, domain="local")
    actual = skiff.run(save(skiff, graph.model(functions=functions)), graph.feeds)
    assert_near(actual, [floats(-3, -2, 2), floats(-2, -0.25, 2)])


def calling(functions):
    graph = Graph()
    graph.output("F0", graph.input(1), domain="local")
    return graph.model(functions=functions)


def test_functions_cannot_recurse_or_unfold_without_end(skiff):
    assert "nest deeper" in refusal(skiff, calling([function("F0", ["x"], [call("F0", ["x"])])]))
    doubling = [
        function(f"F{i}", ["x"], [call(f"F{i + 1}", ["x"], "t"), call(f"F{i + 1}", ["t"])])
        for i in range(30)
    ]
    doubling.append(function("F30", ["x"], [helper.make_node("Neg", ["x"], ["y"])]))
    assert "expands to far more" in refusal(skiff, calling(doubling))


@pytest.mark.parametrize("dims", [[2**31 - 1, 16], [2**62, 4], [-1], [1] * 100, [4]])
@pytest.mark.parametrize("raw", [False, True])
def test_extents_that_the_data_does_not_back_are_refused(skiff, dims, raw):
    model = scaled_input().model()
    data = {"raw_data": bytes(24)} if raw else {"int64_data": [1, 2, 3]}
    weights = TensorProto(name="w0", data_type=TensorProto.INT64, dims=dims, **data)
    model.graph.initializer[0].CopyFrom(weights)
    assert 'initializer "w0"' in refusal(skiff, model)


def test_broken_graphs_are_refused(skiff):
    for nodes, reason in [
        ([("Neg", ["a"], ["y"]), ("Neg", ["y"], ["a"])], "cycle"),
        ([("Identity", ["y"], ["y"])], "cycle"),
        ([("Neg", ["nowhere"], ["y"])], '"nowhere"'),
        ([("Neg", ["x0"], ["y"]), ("Abs", ["x0"], ["y"])], "twice"),
        ([("Add", ["x0"], ["y"])], "input 1 is missing"),
    ]:
        model = scaled_input().model()
        model.graph.node.extend(helper.make_node(*node) for node in nodes)
        model.graph.output.append(untyped("y"))
        assert reason in refusal(skiff, model)


def test_hostile_attributes_are_refused(skiff):
    for op, operands, attributes in [
        ("Conv", [np.ones((1, 1, 1, 1), np.float32)], {"strides": [0, 0]}),
        ("Conv", [np.ones((1, 1, 1, 1), np.float32)], {"group": 0}),
        ("MaxPool", [], {"kernel_shape": [1, 1], "pads": [2**40] * 4}),
        ("Expand", [ints(2**17, 2**17, 1, 1)], {}),
        ("Transpose", [], {"perm": [0, 0, 1, 9]}),
        ("LRN", [], {"size": 2**62}),
        ("DFT", [np.int64(2**40)], {}),
    ]:
        graph = Graph()
        graph.output(op, graph.input(1, 1, 2, 2), *operands, name="culprit", **attributes)
        assert '"culprit"' in refusal(skiff, graph.model())
