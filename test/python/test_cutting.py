"""`skiff convert --outputs`, against peers in which those tensors are made outputs."""

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnx import TensorProto, helper
from onnx_graphs import Graph, assert_near, floats, peer_session, save, untyped
from test_tflite_state import add_to_variable, handle, result
from tflite_writer import Writer, table


def cut(skiff, model, *arguments):
    target = skiff.folder / "cut.ms"
    skiff("convert", model, "-o", target, "--outputs", *arguments)
    return target


def converted(skiff, model, *flags):
    skiff("convert", model, "-o", skiff.folder / "whole.ms", *flags)
    return skiff.folder / "whole.ms"


def refusal(skiff, model, *names):
    message = skiff.refusal("convert", model, "-o", skiff.folder / "no.ms", "--outputs", *names)
    assert not (skiff.folder / "no.ms").exists()
    return message


def ends(skiff, model):
    report = skiff.json("inspect", model)
    return [[each["name"] for each in report[side]] for side in ("inputs", "outputs")]


@pytest.mark.parametrize("through_ms", [False, True])
@pytest.mark.parametrize("name", ["mnist_8.onnx", "ultraface_rfb_320.onnx"])
def test_onnx_against_onnx_runtime(skiff, data, name, through_ms):
    path = data / "models" / name
    model = onnx.load(path)
    names = [node.output[0] for node in model.graph.node if node.op_type in ("Conv", "Relu")]
    names = [names[len(names) // 2], names[0], names[1]]
    model.graph.output.extend(map(untyped, names))
    peer = peer_session(model.SerializeToString())
    [given] = peer.get_inputs()
    feed = {given.name: np.random.default_rng(0).random(given.shape, np.float32)}
    source = converted(skiff, path) if through_ms else path
    target = cut(skiff, source, *names)
    assert ends(skiff, target) == [[given.name], names]
    assert target.stat().st_size < path.stat().st_size
    assert_near(skiff.run(target, feed), peer.run(names, feed), 1e-4)


def test_what_is_behind_the_cut_need_not_be_supported(skiff, package):
    graph = Graph()
    kept = graph.op("Relu", graph.input(3))
    graph.output("Decode", kept, graph.input(2), "words", domain="vendor")
    model = graph.model()
    model.graph.input.append(helper.make_tensor_value_info("words", TensorProto.STRING, [1]))
    path = save(skiff, model)
    assert "not supported" in refusal(skiff, path, graph.outputs[0])
    target = cut(skiff, path, kept)
    assert ends(skiff, target) == [["x0"], [kept]]
    assert skiff.run(target, [floats(-1, 2, 3)])[0].tolist() == [0, 2, 3]
    for outputs in (kept, [kept]):
        package.convert(path, skiff.folder / "python.ms", outputs=outputs)
        assert (skiff.folder / "python.ms").read_bytes() == target.read_bytes()
    for outputs in ([], ["nothing"]):
        with pytest.raises(package.InvalidArgument):
            package.convert(path, skiff.folder / "python.ms", outputs=outputs)


@pytest.mark.parametrize("through_ms", [False, True])
def test_names(skiff, through_ms):
    graph = Graph()
    graph.output("Add", graph.op("Neg", graph.op("Exp", graph.input(2))), graph.values(2))
    graph.nodes[1].name = "negate"
    model = save(skiff, graph.model())
    model = converted(skiff, model) if through_ms else model
    assert 'no tensor "t1_9"; the nearest names are "t1_0"' in refusal(skiff, model, "t1_9")
    assert 'is a node, not a tensor; its output is "t1_0"' in refusal(skiff, model, "negate")
    assert "without commas" in refusal(skiff, model, "t0_0,t1_0")
    assert "named twice" in refusal(skiff, model, "t0_0", "t0_0")
    assert "no entry" in refusal(skiff, model, "t0_0", "--entry", "other")
    x = floats(0, 1)
    ours = skiff.run(cut(skiff, model, "x0", "t2_0", "--outputs", "t0_0"), [x])
    assert_near(ours, [x, skiff.run(model, [x])[0], np.exp(x)])
    assert ends(skiff, cut(skiff, model, "w0")) == [[], ["w0"]]


def test_an_input_that_only_a_branch_reads_stays(skiff):
    graph = Graph()
    x = graph.input(2)
    branch = helper.make_graph([helper.make_node("Neg", [x], ["y"])], "b", [], [untyped("y")])
    chosen = graph.op("If", graph.feed(True), then_branch=branch, else_branch=branch)
    graph.output("Add", chosen, graph.input(2))
    model = save(skiff, graph.model())
    for source in (model, converted(skiff, model)):
        assert ends(skiff, cut(skiff, source, chosen))[0] == ["x0", "x1"]
        assert "within a branch or a loop" in refusal(skiff, source, "y")


def test_bounds_go_with_what_they_bound(skiff):
    graph = Graph()
    kept = graph.op("Relu", graph.input(3))
    found = graph.output("NonZero", graph.op("Add", kept, graph.input(3)))
    flags = "--max-extent", f"{found}=2", "--max-shape", "x1=3"
    target = cut(skiff, converted(skiff, save(skiff, graph.model()), *flags), kept)
    assert skiff.json("inspect", target)["metadata"] == {}


def test_a_file_of_2019_goes_by_its_nodes(skiff, data):
    model = data / "models" / "lenet_caffe.ms"
    steps = skiff.json("inspect", model)["steps"]
    name = next(step["name"] for step in steps if "Pool" in step["op"])
    assert len(skiff.json("inspect", cut(skiff, model, name))["outputs"][0]["shape"]) == 4


@pytest.mark.parametrize("through_ms", [False, True])
@pytest.mark.parametrize("name", ["mlperf_resnet8_f32.tflite", "mlperf_resnet8_int8.tflite"])
def test_tflite_against_litert(skiff, data, name, through_ms):
    path = data / "models" / name
    peer = Interpreter(
        str(path),
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=True,
    )
    peer.allocate_tensors()
    [given] = peer.get_input_details()
    x = np.random.default_rng(0).integers(0, 100, given["shape"]).astype(given["dtype"])
    peer.set_tensor(given["index"], x)
    peer.invoke()
    [tensor, *_] = [
        each for each in peer.get_tensor_details() if each["shape"].tolist() == [1, 32, 32, 16]
    ]
    target = cut(skiff, converted(skiff, path) if through_ms else path, tensor["name"])
    [ours], theirs = skiff.run(target, [x]), peer.get_tensor(tensor["index"])
    assert ours.dtype == theirs.dtype
    np.testing.assert_allclose(ours, theirs, atol=1 if ours.dtype == np.int8 else 1e-4)
    scales = skiff.json("inspect", target)["outputs"][0].get("scales", [])
    assert scales == pytest.approx(tensor["quantization_parameters"]["scales"])


def test_tflite_keeps_only_the_variables_that_it_reads(skiff, package):
    writer = Writer()
    x = writer.input(floats(1, 2, 3))
    previous = result(writer, "READ_VARIABLE", handle(writer))
    add_to_variable(writer, x)
    other = writer.input(floats(0, 0, 0))
    writer.op("ASSIGN_VARIABLE", [handle(writer, "other"), other], [])
    writer.graph.outputs.append(result(writer, "ADD", previous, other))
    whole = converted(skiff, writer.save(skiff.folder))
    odd, state = writer.tensor(shape=[3]), writer.tensor(shape=[3], isVariable=True)
    writer.op("Vendor", [previous, state], [odd], custom=b"")
    writer.op("ASSIGN_VARIABLE", [handle(writer, "odd"), odd], [])
    loop = table("WhileOptions", condSubgraphIndex=1, bodySubgraphIndex=1)
    result(writer, "WHILE", odd, options=loop)
    writer.begin_subgraph()
    writer.op("Vendor", [writer.input(floats(0))], [writer.output(name="inner")], custom=b"")
    assert "within a branch or a loop" in refusal(skiff, writer.save(skiff.folder), "inner")
    for source in (writer.save(skiff.folder), whole):
        session = package.InferenceSession(cut(skiff, source, f"t{previous}"))
        runs = [session.run(None, {"t0": floats(1, 2, 3)})[0].tolist() for _ in range(3)]
        assert runs == [[0, 0, 0], [1, 2, 3], [2, 4, 6]]


def test_tflite_signatures_and_equal_names(skiff):
    writer = Writer()
    x = writer.input(floats(1))
    writer.op("Vendor", [x], [writer.output(shape=[1])], custom=b"")
    writer.sign("first", 0, {"in": x}, {"out": 1})
    writer.begin_subgraph()
    x = writer.input(floats(1))
    negated, squared = (writer.tensor(shape=[1], name="same") for _ in range(2))
    y = writer.output(shape=[1])
    for op, source, target in (("NEG", x, negated), ("SQUARE", x, squared), ("ABS", negated, y)):
        writer.op(op, [source], [target])
    writer.sign("second", 1, {"in": x}, {"size": y})
    model, entry = writer.save(skiff.folder), ("--entry", "second")
    assert 'belongs to the entry "second"' in refusal(skiff, model, "same")
    assert '"same#1" or "same#2"' in refusal(skiff, model, "same", *entry)
    target = cut(skiff, model, "same#2", "size", "same#1", *entry)
    assert skiff.json("inspect", target)["entries"] == ["second"]
    assert [each.item() for each in skiff.run(target, {"in": floats(3)})] == [9, 3, -3]
