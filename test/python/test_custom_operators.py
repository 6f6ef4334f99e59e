"""Custom operators: the importers, the command, the Python package and the optical flow example."""

import gc
import re
import sys
import weakref

import numpy as np
import onnx
import pytest
import small_decoders
from ai_edge_litert import schema_py_generated as schema
from conftest import ROOT, call
from flatbuffers import flexbuffers
from onnx import TensorProto, helper, numpy_helper
from onnx_graphs import Graph, assert_near, floats, ints, save, untyped
from tflite_writer import Writer, litert, quantized, table

MINE = {"domain": "com.example"}


def same_shape(node):
    return [(node.inputs[0].dtype, node.inputs[0].shape)]


def softmax(node, x):
    return np.exp(x) / np.exp(x).sum(node.attributes.get("axis", -1), keepdims=True)


def operator(package, run, name="Op", **callbacks):
    return package.Operator(name, run, **(MINE | {"infer": same_shape} | callbacks))


def session_of(package, graph, *operators, **options):
    model = graph.model().SerializeToString()
    return package.InferenceSession(model, operators=operators, **options)


def one_node():
    graph = Graph()
    graph.output("Op", graph.input(2, 3), name="mine", **MINE)
    return graph


@pytest.fixture
def files(root):
    """Each computes Relu(Scale(x)) on float32 [rows, 4], with a factor of 2.5."""
    return root / "test" / "data" / "custom"


def test_every_kind_of_onnx_attribute_survives_a_file(package, skiff):
    tensor = numpy_helper.from_array(np.arange(6, dtype=np.int16).reshape(2, 3))
    parts = numpy_helper.from_array(floats(7)), numpy_helper.from_array(ints(1))
    sparse = helper.make_sparse_tensor(*parts, [3])
    kind = helper.make_tensor_type_proto(TensorProto.FLOAT, [2])
    plain = {"i": -(2**40), "f": 0.5, "s": "é\0", "ints": [4], "fs": [1.5, 2.0], "ss": ["a", ""]}
    graph = Graph()
    others = {"raw": b"\xff", "t": tensor, "ts": [tensor] * 2, "sp": sparse, "sps": [sparse]}
    graph.output("Op", graph.input(2), None, floats(1, 2), **plain, **others, kind=kind, **MINE)
    graph.nodes[0].attribute.add(name="none", type=onnx.AttributeProto.INTS)
    target = skiff.folder / "model.ms"
    done = skiff("convert", save(skiff, graph.model()), "-o", target, "--custom", "com.example::Op")
    assert 'must register "com.example::Op"' in done.stderr
    seen = {}

    def run(node, x, omitted, weights):
        seen.update(node.attributes)
        assert omitted is None and node.inputs[1] is None and node.version == 1
        assert node.constant(0) is None and node.constant(2) is weights
        return x * weights

    session = package.InferenceSession(target, operators=[operator(package, run)])
    assert_near(session.run(None, graph.feeds), [graph.feeds["x0"] * floats(1, 2)])
    assert {name: seen[name] for name in plain} == plain and seen["none"] == []
    assert seen["raw"].encode(errors="surrogateescape") == b"\xff"
    assert seen["kind"].encode(errors="surrogateescape") == kind.SerializeToString()
    assert_near([seen["t"], *seen["ts"]], [numpy_helper.to_array(tensor)] * 3)
    assert_near([seen["sp"], *seen["sps"]], [floats(0, 7, 0)] * 2)


def test_graph_attributes_are_refused(package):
    graph = Graph()
    graph.output("Op", graph.input(2), body=helper.make_graph([], "body", [], []), **MINE)
    with pytest.raises(package.Unsupported, match='"body" is a graph'):
        session_of(package, graph, operator(package, print))


@pytest.mark.parametrize("file, name", [("onnx", "com.example::Scale"), ("tflite", "Scale")])
def test_the_commands_say_what_to_do(skiff, files, file, name):
    source, target = files / f"scale.{file}", skiff.folder / "model.ms"
    refusal = skiff.refusal("convert", source, "-o", target)
    assert f"--custom {name}`" in refusal and "docs/custom-operators.md" in refusal
    done = skiff("convert", source, "-o", target, "--custom", name, "--custom", "Typo")
    assert '"Typo" matches no node' in done.stderr
    for command in ("run", "bench", "verify"):
        assert f'not registered: "{name}"' in skiff.refusal(command, target, "--shape", "3x4")
    assert f'"{name}" must be registered' in skiff("inspect", target).stdout
    report = skiff.json("inspect", source, "--custom", name)
    assert report["custom_operators"] == [name] and report["inputs"][0]["shape"] == [-1, 4]


def test_declared_shapes_need_no_rule(package, skiff):
    graph = Graph()
    inner = graph.op("Op", graph.input(2, 3), **MINE)
    graph.output("Neg", inner)
    model = graph.model()
    model.graph.value_info.append(helper.make_tensor_value_info(inner, TensorProto.FLOAT, [2]))
    path = save(skiff, model)
    steps = skiff.json("inspect", path, "--custom", "com.example::Op")["steps"]
    assert steps[0]["kernel"] == "custom/com.example::Op" and len(steps) == 2
    sums = operator(package, lambda _, x: x.sum(1), infer=None)
    session = package.InferenceSession(path, operators=[sums])
    assert_near(session.run(None, graph.feeds), [-graph.feeds["x0"].sum(1)])
    with pytest.raises(package.InvalidModel, match=r"\[2,3\], but the file declares \[2\]"):
        package.InferenceSession(path, operators=[operator(package, print)])


def test_quantize_leaves_custom_nodes_as_they_are(package, skiff):
    graph = Graph()
    product = graph.op("MatMul", graph.input(2, 128), graph.values(128, 128))
    y = graph.output("Op", product, graph.values(128, 128), **MINE)
    graph.declared[y] = helper.make_tensor_value_info(y, TensorProto.FLOAT, [2, 128])
    source, target = save(skiff, graph.model()), skiff.folder / "small.ms"
    flags = [source, "-o", target, "--custom", "com.example::Op"]
    assert "not measured" in skiff("quantize", *flags).stdout
    assert target.stat().st_size < 0.7 * source.stat().st_size
    ours = [operator(package, lambda _, x, weights: x @ weights)]
    first, second = (numpy_helper.to_array(each) for each in graph.initializers)
    results = package.InferenceSession(target, operators=ours).run(None, graph.feeds)
    assert_near(results, [graph.feeds["x0"] @ first @ second], 0.03)
    assert "another --mode" in skiff.refusal("quantize", *flags, "--calibration", skiff.folder)


@pytest.mark.parametrize("options", [{}, {"precision": "bfloat16"}, {"optimize": False}])
def test_an_engine_takes_a_layer_between_convolutions(package, tmp_path, options):
    graph = Graph()
    first = graph.op("Conv", graph.input(1, 8, 9, 7), graph.values(8, 8, 3, 3))
    graph.output("Conv", graph.op("Softmax", first, axis=1), graph.values(8, 8, 1, 1))

    def run(node, x):
        assert (x.dtype, x.shape) == (np.float32, (1, 8, 7, 5))
        return softmax(node, x)

    ours = operator(package, run, "Softmax", domain="ai.onnx")
    source, target = tmp_path / "model.onnx", tmp_path / "model.ms"
    onnx.save(graph.model(), source)
    package.convert(source, target, operators=[ours])
    for _ in range(2):
        session = package.InferenceSession(target, operators=[ours], cache=tmp_path, **options)
        tolerance = 0.05 if "precision" in options else 1e-5
        assert_near(session.run(None, graph.feeds), graph.peer(), tolerance)
        assert "custom/Softmax" in [step.kernel for step in session.steps]


def test_shapes_change_and_follow_each_nodes_constants(package):
    graph = Graph()
    x = graph.input(5, dtype=np.float16)
    for count in (2, 3):
        graph.output("Neg", graph.op("Op", x, ints(count), outputs=2, **MINE)[0])
    model = graph.model()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"

    def infer(node):
        return [(np.float16, [node.inputs[0].shape[0] * node.constant(1)[0]]), (bool, [])]

    def run(node, x, count):
        rows = node.scratch.view(np.float16).reshape(count[0], -1)
        node.parallel_for(len(rows), lambda row, _: np.copyto(rows[row], x))
        return rows.ravel(), np.True_

    def scratch_size(node):
        return 2 * node.outputs[0].shape[0]

    tile = operator(package, run, infer=infer, scratch_size=scratch_size)
    session = package.InferenceSession(model.SerializeToString(), operators=[tile], threads=2)
    for length in (5, 7, 3, 40, 0, 11):
        value = graph.values(length, dtype=np.float16)
        assert_near(session.run(None, {x: value}), [-np.tile(value, 2), -np.tile(value, 3)])
    assert session._native.plans()[0] <= 2


def test_in_branches_and_loops(package):
    def body(nodes, inputs, outputs):
        return helper.make_graph(nodes, "body", [*map(untyped, inputs)], [*map(untyped, outputs)])

    graph = Graph()
    x, flag, trips = graph.input(3), graph.feed(True), graph.feed(np.int64(0))
    weights = graph.operand(graph.values(100))
    branches = {
        name: body([helper.make_node("Op", [x, weights], [name], add=add, **MINE)], [], [name])
        for name, add in (("then_branch", 1), ("else_branch", 2))
    }
    graph.output("If", flag, **branches)
    step = helper.make_node("Op", ["v", weights], ["next"], add=10, **MINE)
    loop = body([step], ["i", "go", "v"], ["go", "next"])
    graph.output("Loop", trips, None, x, body=loop)
    graph.output("Loop", np.int64(2), None, x, body=loop)
    calls = []

    def run(node, value, _):
        assert node.constant(1).size == 100
        calls.append(node.attributes["add"])
        return value + np.float32(calls[-1])

    session = session_of(package, graph, operator(package, run))
    for taken, count in ((True, 3), (False, 0), (True, 40)):
        calls.clear()
        results = session.run(None, graph.feeds | {flag: np.array(taken), trips: np.array(count)})
        added = [1 if taken else 2, 10 * count, 20]
        assert_near(results, [graph.feeds[x] + np.float32(each) for each in added])
        assert sorted(calls) == [added[0]] + [10] * (count + 2)


def test_after_an_extent_that_a_run_counts(package):
    graph = Graph()
    x = graph.input(100)
    graph.output("Op", graph.op("NonZero", graph.op("Relu", x)), **MINE)
    session = session_of(package, graph, operator(package, lambda _, found: found + 1))
    for shift in (0, 0.5, -2, 2):
        value = graph.feeds[x] + np.float32(shift)
        assert_near(session.run(None, {x: value}), [np.array(np.nonzero(value > 0)) + 1])


def boom(*_):
    raise ValueError("too hot")


@pytest.mark.parametrize(
    "callbacks, words",
    [
        ({"run": boom}, r"ValueError: too hot \(test_custom_operators.py, line \d+\)"),
        ({"infer": boom}, "too hot"),
        ({"create": boom}, "too hot"),
        ({"scratch_size": boom}, "too hot"),
        ({"run": lambda node, _: node.parallel_for(5, boom)}, "too hot"),
        ({"run": lambda _, x: x.T}, r"float32 \[3, 2\] for output 0, which is float32 \[2, 3\]"),
        ({"run": lambda _, x: x.astype(float)}, "run returned float64"),
        ({"run": lambda _, x: [x, x]}, "2 outputs, but the node has 1"),
        ({"run": lambda _, x: None}, "run returned NoneType"),
        ({"infer": lambda _: []}, "0 outputs, but the node has 1"),
        ({"infer": lambda _: [(np.float32, [-3])]}, "negative extent"),
        ({"infer": lambda _: [(np.float32, [1] * 13)]}, "13 axes"),
        ({"infer": lambda _: [(np.float32, [1.5])]}, r"not \(dtype, shape\)"),
        ({"infer": lambda _: [(complex, [1])]}, "complex128"),
        ({"infer": None}, "no shape rule sets output 0"),
    ],
)
def test_failures_name_the_node(package, callbacks, words):
    graph = one_node()
    failing = operator(package, **({"run": lambda _, x: x} | callbacks))
    with pytest.raises(package.Error, match=f'node "mine".*"com.example::Op": .*{words}'):
        session_of(package, graph, failing, threads=2).run(None, graph.feeds)


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize("place", ["infer", "create", "run", "task"])
def test_an_interruption_passes_as_it_is(package, kind, place):
    def interrupt(*_):
        raise kind(3)

    in_task = {"run": lambda node, _: node.parallel_for(5, interrupt)}
    callbacks = in_task if place == "task" else {"run": lambda _, x: x} | {place: interrupt}
    graph = one_node()
    with pytest.raises(kind, match="3"):
        session_of(package, graph, operator(package, **callbacks), threads=2).run(None, graph.feeds)


def test_a_callback_may_catch_what_a_task_raises(package):
    def run(node, x):
        with pytest.raises(ValueError, match="too hot"):
            node.parallel_for(5, boom)
        return x

    graph = one_node()
    session = session_of(package, graph, operator(package, run), threads=2)
    assert_near(session.run(None, graph.feeds), [graph.feeds["x0"]])


@pytest.mark.parametrize("wait", ["wait()", "node.parallel_for(2, wait)"])
def test_python_ends_while_a_daemon_thread_is_in_a_callback(package, build, files, wait):
    script = f"""
import sys, threading, time
sys.path.insert(0, sys.argv[2])
import numpy as np, skiff
inside = threading.Event()
def wait(*_):
    inside.set()
    while True:
        time.sleep(0.001)
class Lingers:
    def __del__(self, sleep=time.sleep):
        sleep(0.1)
op = skiff.Operator("Scale", lambda node, x: {wait}, domain="com.example",
                    infer=lambda node: [(np.float32, node.inputs[0].shape)])
session = skiff.InferenceSession(sys.argv[1], operators=[op], threads=2)
feed = {{session.get_inputs()[0].name: np.zeros((1, 4), np.float32)}}
threading.Thread(target=session.run, args=(None, feed), daemon=True).start()
assert inside.wait(60)
sys.lingers = Lingers()
"""
    call(sys.executable, "-c", script, files / "scale.ms", build / "python")


def test_only_constants_are_constant_when_empty(package):
    def infer(node):
        assert node.constant(0) is None and node.constant(1).size == 0
        return [(np.float32, [1])]

    def run(node, x, weights):
        assert infer(node) and x.shape == weights.shape == (0,)
        return floats(1)

    graph = Graph()
    graph.output("Op", graph.input(0), floats(), **MINE)
    session = session_of(package, graph, operator(package, run, infer=infer))
    assert_near(session.run(None, graph.feeds), [floats(1)])


@pytest.mark.parametrize("rule", [max, lambda a, b: a % 7 + b, lambda a, _: 400 // (a + 1)])
@pytest.mark.parametrize("options", [{}, {"max_shape": {"x0": [50], "x1": [50]}}])
def test_any_shape_rule_gives_the_right_result(package, rule, options):
    graph = Graph()
    graph.output("Neg", graph.op("Op", graph.input(5), graph.input(5), **MINE))
    model = graph.model()
    for each in model.graph.input:
        each.type.tensor_type.shape.dim[0].dim_param = each.name
    ours = operator(
        package,
        lambda _, a, b: np.arange(rule(len(a), len(b)), dtype=np.float32),
        infer=lambda node: [(np.float32, [rule(*(each.shape[0] for each in node.inputs))])],
    )
    session = package.InferenceSession(model.SerializeToString(), operators=[ours], **options)
    for a, b in ((5, 5), (6, 3), (1, 40), (50, 50), (0, 2), (33, 9)):
        results = session.run(None, {"x0": graph.values(a), "x1": graph.values(b)})
        assert_near(results, [-np.arange(rule(a, b), dtype=np.float32)])


def test_callbacks_cannot_dangle_or_leak(package):
    class Owner:
        def run(self, node, x):
            self.node, self.x, self.state = node, x, weakref.ref(node.state)
            with pytest.raises(package.Error):
                self.session.run(None, graph.feeds)
            return x

    graph, owner = one_node(), Owner()
    owner.session = session_of(
        package, graph, operator(package, owner.run, create=lambda _: Owner())
    )
    owner.session.run(None, graph.feeds)
    with pytest.raises(package.InvalidArgument, match="only during its callback"):
        owner.node.check_cancel()
    x, state, alive = owner.x, owner.state, weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is None and state() is None
    assert_near([x], [graph.feeds["x0"]])


def test_a_session_overrules_its_models_operator(package):
    graph = one_node()
    model = package.Model(graph.model().SerializeToString(), operators=[operator(package, boom)])
    session = package.InferenceSession(model, operators=[operator(package, lambda _, x: -x)])
    assert_near(session.run(None, graph.feeds), [-graph.feeds["x0"]])


def with_my_softmax(model):
    changed = onnx.ModelProto.FromString(model.SerializeToString())
    for node in changed.graph.node:
        node.domain = MINE["domain"] if node.op_type == "Softmax" else node.domain
    return changed.SerializeToString()


def test_a_callback_cannot_reenter_its_generator(package):
    def run(node, x):
        for reenter in (generator.reset, generator.save_state, lambda: generator.feed([1])):
            with pytest.raises(package.Error, match="is using the session"):
                reenter()
        calls.append(node.name)
        return softmax(node, x)

    decoder, calls = small_decoders.merged_decoder().SerializeToString(), []
    encoder, ours = with_my_softmax(small_decoders.encoder()), operator(package, run, "Softmax")
    generator = package.Generator(decoder, 16, encoder=encoder, operators=[ours])
    generator.encode(np.arange(5))
    assert calls


def test_a_generator_finds_its_encoders_operators(package):
    decoder, encoder = small_decoders.merged_decoder(), small_decoders.encoder()
    ours, others = (operator(package, run, "Softmax") for run in (softmax, boom))
    model = package.Model(with_my_softmax(encoder), operators=[ours])
    generator = package.Generator(
        decoder.SerializeToString(), 16, encoder=model, operators=[others]
    )
    del model
    generator.encode(np.arange(5))
    expected = small_decoders.peer_logits(decoder, [1, 2], encoder, np.arange(5))
    assert_near([generator.feed([1, 2])], [expected[1]], 1e-4)


@pytest.mark.parametrize("is_map", [True, False])
def test_tflite_options_and_quantization(package, skiff, is_map):
    entries = {"i": -3, "on": True, "f": 0.25, "s": "text", "ints": [1, 2], "mixed": [1, 2.5]}
    entries["words"] = ["a", "b"]
    raw = bytes(flexbuffers.Dumps(entries | {"blob": b"\1\2", "nested": {"a": 1}}))
    raw = raw if is_map else b"\x07\xff\x00raw"
    writer = Writer()
    value = np.arange(-3, 3, dtype=np.int8).reshape(2, 3)
    x = writer.input(value, quantization=quantized(0.5, 1))
    inner = writer.tensor(np.int8, [2, 3], quantization=quantized(0.25, -2))
    writer.op("Mine", [x, -1], [inner], custom=raw)
    writer.op("DEQUANTIZE", [inner], [writer.output(shape=[2, 3])])
    seen = {}

    def run(node, q, omitted):
        seen.update(node.attributes)
        assert omitted is None
        assert (node.inputs[0].scales, node.inputs[0].zero_points) == ([0.5], [1])
        assert (node.outputs[0].scales, node.outputs[0].zero_points) == ([0.25], [-2])
        return q * np.int8(2)

    target = skiff.folder / "model.ms"
    skiff("convert", writer.save(skiff.folder), "-o", target, "--custom", "Mine")
    session = package.InferenceSession(target, operators=[package.Operator("Mine", run)])
    assert_near(session.run(None, {"t0": value}), [(value * 2 + 2) * np.float32(0.25)])
    assert seen.pop("custom_options").tobytes() == raw
    assert not is_map or seen.pop("blob").tobytes() == b"\1\2"
    assert seen == (entries if is_map else {})


def test_a_list_of_strings_as_tensorflow_writes_it(package, tmp_path):
    options = flexbuffers.Builder()
    with options.Map(), options.TypedVector("words"):
        for word in ("a", "", "bc"):
            options.String(word)
    writer, value = Writer(), floats(1, 2)
    operands = [writer.input(value)], [writer.output(shape=[2])]
    writer.op("Mine", *operands, custom=bytes(options.Finish()))
    seen = {}
    ours = package.Operator("Mine", lambda node, x: seen.update(node.attributes) or x)
    package.InferenceSession(writer.save(tmp_path), operators=[ours]).run(None, {"t0": value})
    assert seen["words"] == ["a", "", "bc"]


def test_the_options_of_builtin_operators_have_the_names_of_litert():
    ours = (ROOT / "converter" / "tflite" / "tflite.fbs").read_text()
    theirs = {tag: name for name, tag in vars(schema.BuiltinOptions).items() if name[0] != "_"}
    tags = re.findall(r"(\w+) = (\d+)", re.search(r"union Options \{(.*?)\}", ours, re.S)[1])
    assert len(tags) > 40
    for name, tag in tags:
        body = re.search(rf"table {name} \{{(.*?)\}}", ours, re.S)[1]
        fields = re.findall(r"(\w+): [^;(]*;", body)
        expected = vars(table(theirs[int(tag)]))
        assert fields == [re.sub("[A-Z]", lambda c: "_" + c[0].lower(), key) for key in expected]


def test_the_interpreter_hands_over_a_builtin_operator_and_resizes(package, tmp_path):
    writer = Writer()
    value = np.random.default_rng(0).random((1, 4, 6, 2), np.float32)
    pool = {"strideW": 3, "strideH": 2, "filterWidth": 3, "filterHeight": 2, "padding": 1}
    x, y = writer.input(value), writer.output(shape=[1, 2, 2, 2])
    writer.op("MAX_POOL_2D", [x], [y], table("Pool2DOptions", **pool))
    path = writer.save(tmp_path)

    def infer(node):
        steps = {"stride_w": 3, "stride_h": 2}
        assert node.attributes == steps | {"filter_width": 3, "filter_height": 2, "padding": 1}
        n, h, w, c = node.inputs[0].shape
        return [(np.float32, [n, h // 2, w // 3, c])]

    def run(node, x):
        n, h, w, c = node.outputs[0].shape
        return x.reshape(n, h, 2, w, 3, c).max((2, 4))

    ours = package.Operator("MAX_POOL_2D", run, infer=infer)
    interpreter = package.lite.Interpreter(path, operators=[ours])
    for given in (value, np.tile(value, (2, 2, 1, 1))):
        interpreter.resize_tensor_input(x, given.shape)
        interpreter.allocate_tensors()
        interpreter.set_tensor(x, given)
        interpreter.invoke()
        assert_near([interpreter.get_tensor(y)], litert(path, [given]))


class TestOpticalFlow:
    @pytest.fixture
    def flow(self, root, build, skiff):
        def compute(frames, precision=1, threads=2, status=0):
            model = onnx.load(root / "examples" / "demo" / "flow.onnx")
            model.graph.node[0].attribute[0].i = precision
            target, pixels, result = (skiff.folder / name for name in ("m.ms", "in.bin", "out.bin"))
            skiff("convert", save(skiff, model), "-o", target, "--custom", "com.example::NvOf")
            stacked = np.stack(frames).round().astype(np.uint8)
            stacked.tofile(pixels)
            count, height, width, _ = stacked.shape
            program = build / "bin" / "skiff_optical_flow"
            done = call(program, target, width, height, pixels, result, threads, status=status)
            if status != 0:
                return done.stderr
            return np.fromfile(result, np.int16).reshape(
                count - 1, -(-height // 4), -(-width // 4), 2
            )

        return compute

    @pytest.fixture
    def picture(self):
        noise = np.random.default_rng(0).uniform(0, 255, (70, 83, 4))
        return sum(np.roll(noise, (y, x), (0, 1)) for y in range(3) for x in range(3)) / 9

    @pytest.mark.parametrize("precision, x, y", [(0, -13, 9), (1, 5, -8), (2, -4, 1)])
    def test_finds_whole_shifts(self, flow, picture, precision, x, y):
        moved = np.roll(picture, (y, x), (0, 1))
        found = flow([picture, moved, moved, picture], precision)
        assert np.array_equal(found, flow([picture, moved, moved, picture], precision, threads=1))
        expected = 32 * np.array([[x, y], [0, 0], [-x, -y]])
        assert (found[:, 5:-6, 5:-6] == expected[:, None, None]).all()

    def test_finds_half_a_pixel(self, flow, picture):
        moved = (np.roll(picture, 2, 1) + np.roll(picture, 3, 1)) / 2
        error = flow([picture, moved])[0, 2:-3, 2:-3] - [80, 0]
        assert np.abs(error).mean() < 3

    def test_edges_of_its_interface(self, flow, picture):
        assert flow([picture]).size == 0
        assert not flow([np.zeros((1, 1, 4))] * 2).any()
        assert "precision must be 0, 1 or 2" in flow([picture] * 2, precision=3, status=1)
