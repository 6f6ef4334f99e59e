"""Skiff's package in the place of ONNX Runtime's. A test that takes `ort` runs on both."""

import copy
import dataclasses
import json
import os
import queue
import sys
import threading

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import call
from onnx import helper
from onnx_graphs import Graph, assert_near, declare, floats, ints

CPU = "CPUExecutionProvider"
X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)


@pytest.fixture(params=["skiff", "onnxruntime"])
def ort(request, package):
    return package if request.param == "skiff" else onnxruntime


def errors_of(ort):
    return ort.capi.onnxruntime_pybind11_state


def signs():
    """x [N,3] -> negated, absolute"""
    nodes = [
        helper.make_node("Neg", ["x"], ["negated"]),
        helper.make_node("Abs", ["x"], ["absolute"]),
    ]
    x, *outputs = (
        helper.make_tensor_value_info(n, 1, ["N", 3]) for n in ("x", "negated", "absolute")
    )
    graph = helper.make_graph(nodes, "signs", [x], outputs)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)


SIGNS = signs().SerializeToString()


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_options_have_every_attribute_and_its_default(package, kind):
    ours, theirs = getattr(package, kind)(), getattr(onnxruntime, kind)()
    for name in public(theirs):
        value = getattr(theirs, name)
        if not callable(value):
            assert getattr(ours, name) == (int(value) if hasattr(value, "value") else value), name
    for options in (ours, theirs):
        with pytest.raises(AttributeError):
            options.log_severity = 3


@pytest.mark.parametrize(
    "kind",
    ["ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel", "OrtAllocatorType", "OrtMemType"],
)
def test_enumerations_have_the_same_members(package, kind):
    def members(ort):
        return {name: int(value) for name, value in getattr(ort, kind).__members__.items()}

    assert members(package) == members(onnxruntime)


def test_options_that_tune_leave_the_results_alone(ort):
    ort.disable_telemetry_events()
    ort.set_default_logger_severity(3)
    ort.set_default_logger_verbosity(0)
    options = ort.SessionOptions()
    options.enable_cpu_mem_arena = options.enable_mem_pattern = options.enable_mem_reuse = False
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_LAYOUT
    options.use_deterministic_compute = True
    options.logid = "tuned"
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_denotation("DATA_BATCH", 1)
    providers = [(CPU, {"arena_extend_strategy": "kSameAsRequested"})]
    session = ort.InferenceSession(
        SIGNS, options, providers, disabled_optimizers=["ConstantFolding"], enable_fallback=0
    )
    assert session.get_session_options().logid == "tuned"
    session.disable_fallback()
    session.set_providers([CPU], [{}])
    assert (session.get_providers(), session.get_provider_options()) == ([CPU], {CPU: {}})
    assert session.get_overridable_initializers() == [] and session.end_profiling() == ""
    assert isinstance(session.get_inputs()[0], ort.NodeArg)
    run_options = ort.RunOptions()
    run_options.log_severity_level = 3
    run_options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    assert_near(session.run(None, {"x": X}, run_options), [-X, abs(X)])


@pytest.mark.parametrize("kind, word", [("SessionOptions", "session"), ("RunOptions", "run")])
def test_configuration_entries(ort, kind, word):
    options = getattr(ort, kind)()
    add, get = (getattr(options, f"{verb}_{word}_config_entry") for verb in ("add", "get"))
    add("key", "1")
    assert get("key") == "1"
    with pytest.raises(RuntimeError, match="other"):
        get("other")
    with pytest.raises(TypeError):
        add("key", 1)


def test_what_cannot_be_honoured_is_refused(package, tmp_path):
    options, value = package.SessionOptions(), package.OrtValue.ortvalue_from_numpy(X)
    for words, action in [
        ("custom operators", lambda: options.register_custom_ops_library("libops.so")),
        ("weights", lambda: options.add_initializer("w", value)),
        ("weights", lambda: options.add_external_initializers(["w"], [value])),
        ("compiled", lambda: options.add_session_config_entry("ep.context_enable", "1")),
        ("LoRA", lambda: package.RunOptions().add_active_adapter(None)),
    ]:
        with pytest.raises(package.Unsupported, match=words):
            action()
    session = package.InferenceSession(SIGNS)
    for action in [
        lambda: options.add_provider("CUDAExecutionProvider", {}),
        lambda: session.set_providers(["CUDAExecutionProvider"]),
        lambda: session.io_binding().bind_output("negated", "cuda"),
        lambda: session.io_binding().bind_input("x", "cuda", 0, X.dtype, X.shape, X.ctypes.data),
        lambda: package.OrtValue.ortvalue_from_numpy(X, "cuda"),
        lambda: package.OrtValue.ortvalue_from_shape_and_type([1], np.float32, "dml"),
        lambda: package.OrtDevice.make("cuda", 0),
    ]:
        with pytest.raises(package.InvalidArgument, match="on the CPU"):
            action()
    with pytest.raises(package.InvalidArgument, match="Skiff's RunOptions"):
        session.run(None, {"x": X}, onnxruntime.RunOptions())
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    with pytest.raises(package.Unsupported, match="skiff.convert"):
        package.InferenceSession(SIGNS, options)


def test_an_override_fixes_a_named_extent(ort):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("N", 2)
    session = ort.InferenceSession(SIGNS, options)
    assert [info.shape for info in session.get_inputs() + session.get_outputs()] == [[2, 3]] * 3
    assert_near(session.run(["negated"], {"x": X}), [-X])
    with pytest.raises(errors_of(ort).InvalidArgument):
        session.run(None, {"x": X[:1]})


def test_loading_can_be_cancelled(ort):
    options = ort.SessionOptions()
    options.set_load_cancellation_flag(True)
    with pytest.raises(errors_of(ort).ModelLoadCanceled):
        ort.InferenceSession(SIGNS, options)


def test_bytes_find_their_external_data_in_a_named_folder(ort, tmp_path):
    graph = Graph()
    weights = graph.values(3, 400)
    graph.output("MatMul", graph.feed(X), weights)
    onnx.save(graph.model(), tmp_path / "model.onnx", save_as_external_data=True, location="data")
    options = ort.SessionOptions()
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(tmp_path))
    session = ort.InferenceSession((tmp_path / "model.onnx").read_bytes(), options)
    assert_near(session.run(None, graph.feeds), [X @ weights])


def test_model_metadata(package, demo, tmp_path):
    model = signs()
    model.producer_name, model.domain, model.model_version = "a test", "org.example", 7
    model.doc_string, model.graph.doc_string = "Signs.", "Two nodes."
    model.metadata_props.add(key="labels", value="cat,dog")
    onnx.save(model, tmp_path / "model.onnx")
    for source in (SIGNS, model.SerializeToString(), tmp_path / "model.onnx"):
        ours, theirs = (ort.InferenceSession(source) for ort in (package, onnxruntime))
        for name in public(theirs.get_modelmeta()):
            assert getattr(ours.get_modelmeta(), name) == getattr(theirs.get_modelmeta(), name)
        assert ours._model_path == theirs._model_path
    assert package.InferenceSession(demo / "model.ms").get_modelmeta().producer_name == ""


def test_exceptions_are_caught_by_the_same_names(ort, tmp_path):
    errors = errors_of(ort)
    assert {
        n
        for n, c in vars(errors_of(onnxruntime)).items()
        if isinstance(c, type) and issubclass(c, Exception)
    } <= public(errors)
    with pytest.raises(errors.NoSuchFile):
        ort.InferenceSession(tmp_path / "none.onnx")
    with pytest.raises(errors.InvalidProtobuf):
        ort.InferenceSession(b"not a model at all")
    session = ort.InferenceSession(SIGNS)
    for feed in ({"x": X.T}, {"x": X.astype(float)}, {"x": X, "y": X}):
        with pytest.raises(errors.InvalidArgument):
            session.run(None, feed)
    with pytest.raises(ValueError):
        session.run(None, {})


def long_loop():
    """Adds 1 to x1 as many times as x0 says."""
    flag, value = np.array(True), floats(0)
    nodes = [
        helper.make_node("Identity", ["on"], ["still"]),
        helper.make_node("Add", ["a", "w0"], ["b"]),
    ]
    inputs = [declare("i", np.array(0)), declare("on", flag), declare("a", value)]
    body = helper.make_graph(nodes, "body", inputs, [declare("still", flag), declare("b", value)])
    graph = Graph()
    graph.operand(floats(1))
    graph.output("Loop", graph.feed(0), flag, graph.feed(value), body=body)
    return graph.model().SerializeToString()


def test_terminate_ends_its_runs_and_no_others(ort, package):
    limits = {"max_loop_iterations": 2**62} if ort is package else {}
    session = ort.InferenceSession(long_loop(), **limits)
    endless, short = ({"x0": np.array(trips), "x1": floats(0)} for trips in (2**61, 3))
    options = ort.RunOptions()
    # The flag is set before the run, as it starts, and well into it.
    for delay in (0, 1e-5, 1e-4, 1e-3, 0.1):
        options.terminate = False
        assert session.run(None, short, options)[0] == 3
        setter = threading.Timer(delay, setattr, (options, "terminate", True))
        setter.start()
        with pytest.raises(errors_of(ort).Fail, match="terminate|cancelled"):
            session.run(None, endless, options)
        setter.join()
        with pytest.raises(errors_of(ort).Fail, match="terminate"):
            session.run(None, short, options)
        assert session.run(None, short | {"x0": np.array(5000)})[0] == 5000


def test_run_async(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    session, calls = ort.InferenceSession(SIGNS, options), queue.Queue()
    feeds = [{"x": X}, {"x": X.T.copy()}]
    session.run_async(None, feeds[0], lambda *given: calls.put(copy.deepcopy(given)), "mine")
    results, user_data, message = calls.get(timeout=60)
    assert_near(results, [-X, abs(X)])
    assert (user_data, message) == ("mine", "")
    session.run_async(None, feeds[1], lambda *given: calls.put(given), None)
    results, _, message = calls.get(timeout=60)
    assert not results and "input" in message


def test_profiling_writes_a_trace(ort, tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = str(tmp_path / "trace")
    session = ort.InferenceSession(SIGNS, options)
    for _ in range(3):
        session.run(None, {"x": X})
    assert session.get_profiling_start_time_ns() > 0
    path = session.end_profiling()
    assert [str(file) for file in tmp_path.glob("trace*.json")] == [path]
    with open(path) as file:
        events = json.load(file)
    assert [event["name"] for event in events].count("model_run") == 3
    nodes = [event for event in events if event["cat"] == "Node"]
    assert len(nodes) == 6
    assert all(e["dur"] >= 0 and e["ph"] == "X" and e["args"]["provider"] == CPU for e in nodes)


@pytest.mark.parametrize("dtype", "f2 f4 f8 i1 i2 i4 i8 u1 u2 u4 u8 bool".split())
def test_values_describe_themselves_alike(package, dtype):
    def facts(value):
        names = "shape data_type element_type device_name tensor_size_in_bytes has_value is_tensor"
        names += " is_sparse_tensor is_tensor_sequence"
        return [getattr(value, name)() for name in names.split()] + [value.numpy().dtype]

    array = np.ones((2, 3), dtype)
    expected = facts(onnxruntime.OrtValue.ortvalue_from_numpy(array))
    assert facts(package.OrtValue.ortvalue_from_numpy(array)) == expected
    for kind in (array.dtype.type, helper.np_dtype_to_tensor_dtype(array.dtype)):
        assert facts(package.OrtValue.ortvalue_from_shape_and_type([2, 3], kind)) == expected


def test_a_value_shares_the_memory_of_its_array(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert value.data_ptr() == array.ctypes.data == ort.OrtValue.from_dlpack(array).data_ptr()
    value.update_inplace(2 * X)
    assert_near([array, value.numpy(), np.asarray(value), np.from_dlpack(value)], [2 * X] * 4)
    with pytest.raises(RuntimeError):
        value.update_inplace(X[:1])
    assert_near([ort.OrtValue.ortvalue_from_numpy(X.T).numpy()], [X.T])
    session = ort.InferenceSession(SIGNS)
    assert_near(session.run(["negated"], {"x": value}), [-2 * X])
    assert_near(
        [v.numpy() for v in session.run_with_ort_values(None, {"x": value})], [-2 * X, abs(2 * X)]
    )


def test_a_binding_reads_and_writes_the_callers_memory(ort):
    session = ort.InferenceSession(SIGNS)
    x, y = X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("absolute")
    binding.bind_output("negated", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    assert [value.has_value() for value in binding.get_outputs()] == [False, True]
    for _ in range(2):
        x *= 3
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        copies = binding.copy_outputs_to_cpu()
        assert_near([y, *copies], [-x, abs(x), -x])
    assert binding.get_outputs()[1].data_ptr() == y.ctypes.data

    binding.clear_binding_inputs()
    binding.clear_binding_outputs()
    binding.bind_cpu_input("x", X[:1])
    binding.bind_output("negated", "cpu")
    session.run_with_iobinding(binding, ort.RunOptions())
    assert_near(binding.copy_outputs_to_cpu(), [-X[:1]])
    # A plain run leaves a buffer alone that was bound before.
    session.run(None, {"x": X})
    assert_near([y], [-x])


def test_a_bound_output_can_be_the_next_input(ort):
    graph = Graph()
    output = graph.output("MatMul", graph.feed(X), weights := graph.values(3, 3))
    session = ort.InferenceSession(graph.model().SerializeToString())
    here, there = (ort.OrtValue.ortvalue_from_numpy(X.copy()) for _ in range(2))
    binding = ort.IOBinding(session)
    for _ in range(3):
        binding.bind_ortvalue_input("x0", here)
        binding.bind_ortvalue_output(output, there)
        session.run_with_iobinding(binding)
        here, there = there, here
    assert_near([here.numpy()], [X @ weights @ weights @ weights])


def test_wrong_bindings_are_runtime_errors(ort):
    session = ort.InferenceSession(SIGNS)
    binding = session.io_binding()
    with pytest.raises(RuntimeError, match="nope"):
        session.io_binding().bind_cpu_input("nope", X)
    binding.bind_cpu_input("x", X)
    with pytest.raises(RuntimeError, match="output"):
        session.run_with_iobinding(binding)
    with pytest.raises(ValueError, match="session"):
        ort.InferenceSession(SIGNS).run_with_iobinding(binding)
    for wrong in (np.zeros((3, 2), "f4"), np.zeros((1, 3), "f4"), np.zeros((2, 3), "i4")):
        binding.bind_ortvalue_output("negated", ort.OrtValue.ortvalue_from_numpy(wrong))
        with pytest.raises(RuntimeError):
            session.run_with_iobinding(binding)
        assert not wrong.any()


def test_a_buffer_for_extents_that_depend_on_data(ort):
    graph = Graph()
    output = graph.output("NonZero", graph.feed(floats(0, 3, 0, 1)))
    session = ort.InferenceSession(graph.model().SerializeToString())
    binding, found = session.io_binding(), np.zeros((1, 2), np.int64)
    binding.bind_cpu_input("x0", graph.feeds["x0"])
    binding.bind_ortvalue_output(output, ort.OrtValue.ortvalue_from_numpy(found))
    session.run_with_iobinding(binding)
    assert_near([found[0]], [ints(1, 3)])


def test_one_bfloat16_buffer_as_input_and_output(package):
    square = np.arange(9).reshape(3, 3).astype(ml_dtypes.bfloat16)
    graph = Graph()
    output = graph.output("Transpose", graph.feed(square))
    session = package.InferenceSession(graph.model().SerializeToString())
    bits = square.view(np.uint16).copy()
    value = package.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x0", value)
    binding.bind_ortvalue_output(output, value)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(bits, square.T.view(np.uint16))


@pytest.mark.parametrize("module, version", [("skiff", None), ("skiff.onnxruntime", "1.32.0")])
def test_it_takes_the_place_of_the_module(package, build, demo, module, version):
    program = f"""
import importlib.util, sys, skiff
sys.modules["onnxruntime"] = importlib.import_module("{module}")
import onnxruntime
from onnxruntime import InferenceSession, RunOptions
from onnxruntime.capi import _pybind_state
from onnxruntime.capi.onnxruntime_inference_collection import OrtValue
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert importlib.util.find_spec("onnxruntime") and OrtValue is skiff.OrtValue
assert _pybind_state.RunOptions is RunOptions is skiff.RunOptions
try:
    InferenceSession("model.onnx").run(None, {{"image": [1]}})
except InvalidArgument:
    print(onnxruntime.__version__)
"""
    environment = os.environ | {"PYTHONPATH": str(build / "python")}
    printed = call(sys.executable, "-c", program, cwd=demo, env=environment).stdout
    assert printed.strip() == (version or package.__version__)


def test_set_seed_makes_sessions_draw_alike(package, monkeypatch):
    graph = Graph()
    graph.output("RandomNormalLike", graph.feed(X))

    def draw(**options):
        session = package.InferenceSession(graph.model().SerializeToString(), **options)
        return session.run(None, graph.feeds)[0].tolist()

    assert draw() != draw()
    monkeypatch.setitem(package._onnxruntime.session_defaults, "seed", None)
    package.set_seed(5)
    assert draw() == draw(seed=5) != draw(seed=6)


def test_options_can_be_copied_through_their_fields(package):
    options = package.SessionOptions(intra_op_num_threads=2)
    copy = package.SessionOptions(**dataclasses.asdict(options))
    assert copy == options
    assert_near(package.InferenceSession(SIGNS, copy).run(["negated"], {"x": X}), [-X])
