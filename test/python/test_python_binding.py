"""The Python package."""

import gc
import os
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from conftest import SANITIZER, call
from onnx_graphs import Graph, assert_near, floats, ints, peer_session


def open_batch(graph):
    model = graph.model()
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    return model.SerializeToString()


@pytest.fixture
def arithmetic(package):
    graph = Graph()
    a, b = graph.input(1, 3), graph.input(1, 3)
    graph.output("Add", a, b)
    graph.output("Mul", a, b)
    return package.InferenceSession(open_batch(graph))


def test_it_can_stand_in_for_onnxruntime(package, demo):
    theirs = peer_session(demo / "model.onnx")
    ours = package.InferenceSession(str(demo / "model.onnx"), providers=["CPUExecutionProvider"])

    def described(session):
        return [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]

    assert described(ours) == described(theirs)
    feed = {"image": np.fromfile(demo / "input.bin", np.float32).reshape(1, 3, 32, 32)}
    assert_near(ours.run(["probabilities"], feed), theirs.run(["probabilities"], feed))


def script_for_onnxruntime(ort, path, options):
    options.intra_op_num_threads = 2
    options.inter_op_num_threads = 1
    options.log_severity_level = 3
    providers = [("CPUExecutionProvider", {})]
    assert providers[0][0] in ort.get_available_providers() and ort.get_device() == "CPU"
    ort.InferenceSession(path_or_bytes=path.read_bytes(), sess_options=None, providers=None)
    session = ort.InferenceSession(path, options, providers)
    feed = {x.name: np.ones(x.shape, np.float32) for x in session.get_inputs()}
    facts = session.get_providers(), session.get_modelmeta().custom_metadata_map["labels"]
    return facts, session.run(output_names=[], input_feed=feed, run_options=None)


def test_a_script_for_onnxruntime_runs_unchanged(package, tmp_path):
    graph = Graph()
    graph.output("Softmax", graph.op("MatMul", graph.input(1, 3), graph.values(3, 2)))
    model = graph.model()
    model.metadata_props.add(key="labels", value="cat,dog")
    path = tmp_path / "model.onnx"
    path.write_bytes(model.SerializeToString())
    facts, results = script_for_onnxruntime(onnxruntime, path, onnxruntime.SessionOptions())
    for options in (package.SessionOptions(), onnxruntime.SessionOptions()):
        our_facts, our_results = script_for_onnxruntime(package, path, options)
        assert our_facts == facts
        assert_near(our_results, results)


def test_session_options_take_effect(package, demo):
    def steps(*options, **keywords):
        return package.InferenceSession(demo / "model.onnx", *options, **keywords).steps

    options = package.SessionOptions()
    options.graph_optimization_level = package.GraphOptimizationLevel.ORT_DISABLE_ALL
    assert steps(options) == steps(optimize=False) != steps() == steps(options, optimize=True)
    with pytest.raises(package.InvalidArgument, match="threads"):
        steps(package.SessionOptions(intra_op_num_threads=-1))
    with pytest.raises(package.InvalidArgument, match="as keywords"):
        steps({"threads": 2})
    with pytest.raises(package.InvalidArgument, match="runs on the CPU"):
        steps(providers=[("CUDAExecutionProvider", {})])
    with pytest.raises(AttributeError):
        options.enable_profile = True


def test_paths_are_any_bytes_but_nul(package, demo, tmp_path):
    path = tmp_path / os.fsdecode(b"mod\xe8le.ms")
    package.convert(demo / "model.onnx", path)
    assert package.InferenceSession(path).get_inputs()[0].name == "image"
    with pytest.raises(package.InvalidArgument, match="NUL"):
        package.InferenceSession(f"{demo}/model.ms\0.txt")


def test_a_session_does_not_keep_its_inputs(arithmetic):
    x = np.ones((2, 3), np.float32)
    arithmetic.run(None, {"x0": x, "x1": x})
    x = weakref.ref(x)
    assert x() is None


@pytest.mark.usefixtures("package")
def test_python_may_end_while_a_daemon_thread_runs(build, demo):
    program = """
import threading, numpy, skiff
session, started = skiff.InferenceSession("model.ms"), threading.Event()
def work():
    while session.run(None, {"image": numpy.zeros((1, 3, 32, 32), "f4")}):
        started.set()
threading.Thread(target=work, daemon=True).start()
assert started.wait(60)
"""
    environment = os.environ | {"PYTHONPATH": str(build / "python")}
    assert call(sys.executable, "-c", program, cwd=demo, env=environment).stderr == ""


def test_shapes_change_and_results_outlive_the_session(package):
    graph = Graph()
    graph.output("Neg", graph.input(1, 3))
    session = package.InferenceSession(open_batch(graph))
    inputs = [graph.values(batch, 3) for batch in (2, 2, 0, 5)]
    results = [session.run(None, {"x0": x})[0] for x in inputs]
    assert session.get_inputs()[0].shape == ["batch", 3]
    del session
    gc.collect()
    assert_near(results, [-x for x in inputs])
    assert results[0].flags.writeable


def test_outputs_come_as_they_are_asked_for(arithmetic):
    total, product = (info.name for info in arithmetic.get_outputs())
    a, b = floats([1, 2, 3]), floats([4, 5, 6])
    assert_near(arithmetic.run([product, total], {"x0": a, "x1": b}), [a * b, a + b])
    assert_near(arithmetic.run([product], {"x0": a, "x1": a}), [a * a])


def test_any_array_of_the_right_type_will_do(arithmetic):
    a = np.arange(12, dtype=np.float32).reshape(4, 3)
    unaligned = np.frombuffer(b"\0" + a.tobytes(), np.float32, offset=1).reshape(4, 3)
    for b in (a[::-1], np.asfortranarray(a), a.astype(">f4"), unaligned, a.tolist()):
        np.testing.assert_array_equal(arithmetic.run(None, {"x0": a, "x1": b})[0], a + b)


@pytest.mark.parametrize("dtype", ["bool", "f2", "f8", "i1", "u2", "i8", ml_dtypes.bfloat16])
def test_element_types_and_scalars(package, dtype):
    for value in (np.array([[1, 0, 1]], dtype), np.array(1, dtype)):
        graph = Graph()
        graph.output("Transpose", graph.feed(value))
        session = package.InferenceSession(graph.model().SerializeToString())
        np.testing.assert_array_equal(session.run(None, graph.feeds)[0], value.T, strict=True)


def test_extents_that_depend_on_data(package):
    graph = Graph()
    graph.output("NonZero", graph.input(4))
    session = package.InferenceSession(graph.model().SerializeToString())
    for values in ([0, 3, 0, 1], [0, 0, 0, 0], [1, 1, 1, 1]):
        assert_near(session.run(None, {"x0": values}), [np.array(np.nonzero(values))])


def test_state_needs_no_feeding(package):
    graph = Graph()
    history = graph.output("Concat", graph.input(1, 2), graph.input(1, 2), axis=0)
    model = graph.model()
    for value, name in zip(model.graph.input, ("past", "new"), strict=True):
        value.type.tensor_type.shape.dim[0].dim_param = name
    session = package.InferenceSession(model.SerializeToString(), state={history: "x0"})
    rows = graph.values(100, 2)

    def append(start, end, **state):
        return session.run(None, {"x1": rows[start:end], **state})[0]

    for count in range(1, 100):
        np.testing.assert_array_equal(append(count - 1, count), rows[:count])
    saved = session.save_state()
    session.reset_state()
    np.testing.assert_array_equal(append(5, 7), rows[5:7])
    np.testing.assert_array_equal(append(3, 4, x0=rows[:3]), rows[:4])
    session.restore_state(saved)
    np.testing.assert_array_equal(append(99, 100), rows)


X = floats([1, 2, 3])


@pytest.mark.parametrize(
    "names, feed, words",
    [
        (None, {"x0": X}, "input 'x1' is missing"),
        (None, {"x0": X, "x1": X, "x2": X}, 'no input "x2"'),
        (["nope"], {"x0": X, "x1": X}, 'no output "nope"'),
        ([0], {"x0": X, "x1": X}, "go by name"),
        (None, [X, X], "is a dict"),
        (None, {"x0": X, "x1": [[1, 2, 3], [4]]}, "is no array of float32"),
        ("t0_0", {"x0": X, "x1": X}, "is a list"),
        (None, {"x0": X, "x1": X.astype(float)}, "is float64, but the model takes float32"),
        (None, {"x0": X, "x1": X.T}, r"\[3,1\]"),
        (None, {"x0": X, "x1": "text"}, "the model takes float32"),
    ],
)
def test_wrong_arguments_are_value_errors(arithmetic, names, feed, words):
    with pytest.raises(ValueError, match=words):
        arithmetic.run(names, feed)
    assert_near(arithmetic.run(None, {"x0": X, "x1": X}), [X + X, X * X])


def test_each_failure_has_its_class(package, demo):
    with pytest.raises(OSError, match="No such file"):
        package.InferenceSession(demo / "none.ms")
    with pytest.raises(package.InvalidModel):
        package.InferenceSession(b"not a model at all")
    with pytest.raises(package.LimitExceeded, match="budget"):
        package.InferenceSession(demo / "model.ms", memory_budget=100)
    with pytest.raises(package.InvalidArgument, match='no option "thread"'):
        package.InferenceSession(demo / "model.ms", thread=2)

    graph = Graph()
    graph.output("Gather", floats(1, 2), graph.feed(ints(5)))
    session = package.InferenceSession(graph.model().SerializeToString())
    with pytest.raises(package.RunFailed, match="Gather"):
        session.run(None, graph.feeds)
    with pytest.raises(package.InvalidArgument, match="takes int64"):
        session.run(None, {"x0": [0.5]})
    assert session.run(None, {"x0": [1]})[0] == 2


def test_threads_may_share_a_session(arithmetic):
    def work(number):
        x = np.full((number % 5 + 1, 3), number, np.float32)
        return (arithmetic.run(None, {"x0": x, "x1": x})[0] == 2 * number).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(200)))


def test_a_run_releases_the_gil_and_can_be_cancelled(package):
    graph = Graph()
    x = graph.input(256, 256)
    for _ in range(300):
        x = graph.op("MatMul", x, x)
    graph.output("Identity", x)
    session = package.InferenceSession(graph.model().SerializeToString(), kernels="reference")
    ended = threading.Event()

    def keep_cancelling():
        while not ended.wait(0.005):
            session.cancel()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_cancelling)
        try:
            with pytest.raises(package.Cancelled):
                session.run(None, graph.feeds)
        finally:
            ended.set()


def test_convert_and_the_command_agree_with_the_native_command(package, build, demo, tmp_path):
    package.convert(demo / "model.onnx", tmp_path / "a.ms", shapes={"image": (1, 3, 32, 32)})
    command = [sys.executable, "-m", "skiff", "convert", demo / "model.onnx"]
    environment = os.environ | {"PYTHONPATH": str(build / "python")}
    call(*command, "-o", tmp_path / "b.ms", env=environment)
    call(*command, env=environment, status=2)
    for name in ("a.ms", "b.ms"):
        assert (tmp_path / name).read_bytes() == (demo / "model.ms").read_bytes()


@pytest.fixture
def child_interpreter(monkeypatch):
    """`quantize` starts one, which needs what this one was started with."""
    for name, value in SANITIZER.items():
        monkeypatch.setenv(name, value)


@pytest.mark.usefixtures("child_interpreter")
def test_quantize_takes_feeds_or_a_folder(package, demo, tmp_path):
    image = np.fromfile(demo / "input.bin", np.float32).reshape(1, 3, 32, 32)
    (tmp_path / "pictures").mkdir()
    (tmp_path / "pictures" / "star.png").write_bytes((demo / "picture.png").read_bytes())
    target = tmp_path / "int8.ms"
    for calibration in ([{"image": image}], tmp_path / "pictures"):
        report = package.quantize(demo / "model.onnx", target, calibration=calibration, crop=True)
        assert report["mode"] == "static"
        assert target.stat().st_size == report["quantized_bytes"] < report["float_bytes"] / 2
        assert package.InferenceSession(target).run(None, {"image": image})[0].argmax() == 3

    with pytest.raises(package.InvalidArgument, match="int3"):
        package.quantize(demo / "model.onnx", target, mode="int3")
    with pytest.raises(package.InvalidArgument, match='no input "x"'):
        package.quantize(demo / "model.onnx", target, calibration=[{"x": image}])
    with pytest.raises(package.Error, match="No such file"):
        package.quantize(demo / "none.onnx", target)


@pytest.mark.usefixtures("child_interpreter")
def test_quantize_takes_feeds_of_several_inputs(package, tmp_path):
    graph = Graph()
    product = graph.op("MatMul", graph.input(4, 64), graph.values(64, 32))
    graph.output("Add", product, graph.input(4, 32))
    (tmp_path / "model.onnx").write_bytes(graph.model().SerializeToString())
    feed = dict(reversed(graph.feeds.items()))
    package.quantize(tmp_path / "model.onnx", tmp_path / "int8.ms", calibration=[feed])
    assert_near(package.InferenceSession(tmp_path / "int8.ms").run(None, feed), graph.peer(), 0.03)
