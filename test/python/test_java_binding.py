from conftest import call
from onnx_graphs import Graph, save


def test_the_binding_on_this_jvm(root, jar, demo, skiff):
    graph = Graph()
    graph.output("Add", graph.input(1), graph.input(1))
    skiff("convert", save(skiff, graph.model()), "-o", skiff.folder / "sum.ms")
    java = ["java", "-Xcheck:jni", "-cp", jar, f"-Djava.library.path={jar.parent}"]
    done = call(*java, root / "test/java/BindingTest.java", skiff.folder / "sum.ms", cwd=demo)
    assert done.stdout == "passed\n"
