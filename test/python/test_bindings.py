"""The Java binding and the C++ wrapper, and a TFLite file's signatures from each language."""

import numpy as np
import pytest
from conftest import call
from onnx_graphs import Graph, save
from test_tflite_state import add_to_variable, handle, result
from tflite_writer import Writer, table


def signature(writer, key, input_name, output_name):
    def named(name, tensors):
        return [table("TensorMap", name=name, tensorIndex=tensors[0])]

    return table(
        "SignatureDef",
        signatureKey=key,
        subgraphIndex=len(writer.model.subgraphs) - 1,
        inputs=named(input_name, writer.graph.inputs),
        outputs=named(output_name, writer.graph.outputs),
    )


@pytest.fixture
def signatures(skiff):
    """The signature "add" adds to a variable, and "peek" gives a multiple of it."""
    w, zeros = Writer(), np.zeros(3, np.float32)
    w.op("CALL_ONCE", [], [], table("CallOnceOptions", initSubgraphIndex=2))
    w.graph.outputs.append(add_to_variable(w, w.input(zeros)))
    add = signature(w, "add", "amount", "sum")
    w.begin_subgraph()
    w.op("CALL_ONCE", [], [], table("CallOnceOptions", initSubgraphIndex=2))
    total = result(w, "READ_VARIABLE", handle(w))
    w.graph.outputs.append(result(w, "MUL", total, w.input(zeros)))
    w.model.signatureDefs = [add, signature(w, "peek", "factor", "product")]
    w.begin_subgraph()
    w.op("ASSIGN_VARIABLE", [handle(w), w.constant(zeros)], [])
    skiff("convert", w.save(skiff.folder), "-o", skiff.folder / "signatures.ms")
    return skiff.folder / "signatures.ms"


def test_java_on_this_jvm(root, jar, demo, skiff, signatures):
    graph = Graph()
    graph.output("Add", graph.input(1), graph.input(1))
    skiff("convert", save(skiff, graph.model()), "-o", skiff.folder / "sum.ms")
    graph = Graph()
    graph.output("Concat", graph.input(1), graph.input(1), axis=0)
    appending = graph.model()
    for port in (appending.graph.input[0], appending.graph.output[0]):
        del port.type.tensor_type.shape.dim[:]
        port.type.tensor_type.shape.dim.add(dim_param=f"length of {port.name}")
    skiff("convert", save(skiff, appending), "-o", skiff.folder / "append.ms")
    models = skiff.folder / "sum.ms", signatures, skiff.folder / "append.ms"
    java = ["java", "-Xcheck:jni", "-cp", jar, f"-Djava.library.path={jar.parent}"]
    source = root / "test/java/BindingTest.java"
    archive = skiff.folder / "archive"
    archive.write_bytes(bytes(4100) + (demo / "model.ms").read_bytes() + bytes(9))
    with archive.open("rb") as file:
        done = call(*java, source, *models, cwd=demo, stdin=file)
    assert done.stdout == "passed\n"


def test_the_cpp_wrapper(root, build, demo, signatures, tmp_path):
    flags = ["-std=c++17", "-Wall", "-Wconversion", "-Wshadow", "-Werror", "-pedantic-errors"]
    files = [root / "test/cpp/wrapper_test.cpp", build / "lib/libskiff.a"]
    call("c++", *flags, f"-I{root}/runtime/include", *files, "-pthread", cwd=tmp_path)
    call(tmp_path / "a.out", signatures, cwd=demo)


def test_python_takes_the_names_of_signatures(package, signatures):
    model = package.Model(signatures)
    assert model.entries == ["add", "peek"]
    add = package.InferenceSession(model)
    peek = package.InferenceSession(model, entry="peek", share_state=add)
    alone = package.InferenceSession(model, entry="peek")
    own_name = add.get_inputs()[0].name
    assert add.run(["sum"], {"amount": [1, 2, 3]})[0].tolist() == [1, 2, 3]
    assert add.run(None, {own_name: [1, 2, 3]})[0].tolist() == [2, 4, 6]
    assert peek.run(["product"], {"factor": [10] * 3})[0].tolist() == [20, 40, 60]
    assert alone.run(["product"], {"factor": [10] * 3})[0].tolist() == [0, 0, 0]
    assert peek.get_modelmeta().graph_name == "peek" and peek.report == ""

    with pytest.raises(package.InvalidArgument, match='no input "amount"'):
        peek.run(None, {"amount": [1, 2, 3]})
    with pytest.raises(package.InvalidArgument, match="two names"):
        add.run(None, {"amount": [1, 2, 3], own_name: [1, 2, 3]})
    with pytest.raises(package.InvalidArgument, match="different models"):
        package.InferenceSession(signatures, share_state=add)
