"""skiff.lite against LiteRT: each script runs on both, and must see the same."""

import gc
import weakref

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from test_tflite_state import add_to_variable, handle, lstm_weights, result
from tflite_writer import Writer, quantized, table

ROW = np.float32([[1, 2, 3]])
# The tensors of small_model().
WEIGHTS, X, HIDDEN, Y, Z = range(5)


@pytest.fixture
def lite(package):
    return package.lite


def assert_alike(ours, theirs, tolerance=0.0):
    """Down to the types, and the order of keys."""
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        assert_alike(list(ours.values()), list(theirs.values()), tolerance)
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair, tolerance)
    elif isinstance(theirs, np.ndarray):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)
    else:
        assert ours == theirs


@pytest.fixture
def compare(lite):
    """Runs a generator function on an interpreter of each kind, and compares what it yields."""

    def run(script, model, tolerance=0.0, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES"):
        source = {"model_content" if isinstance(model, bytes) else "model_path": model}
        seen = []
        for module in (lite, litert):
            resolver = {"experimental_op_resolver_type": module.OpResolverType[kernels]}
            seen.append(list(script(module.Interpreter(**source, **resolver, num_threads=2))))
        assert_alike(*seen, tolerance)

    return run


def small_model(signature=(-1, 3)):
    w, shaped = Writer(), {"shape": [1, 3], "shapeSignature": signature}
    w.constant(ROW[0])
    w.input(ROW, shapeSignature=signature)
    w.op("ADD", [X, WEIGHTS], [w.tensor(**shaped)])
    w.op("NEG", [HIDDEN], [w.output(**shaped)])
    w.op("SQUARE", [HIDDEN], [w.output()])
    w.sign("main", 0, {"x": X}, {"z": Z, "y": Y})
    return w.bytes()


def details(interpreter):
    return interpreter.get_input_details(), interpreter.get_output_details()


def run(interpreter, *inputs):
    for detail, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], value)
    interpreter.invoke()
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def test_the_details_of_the_shared_models(compare, data):
    def script(interpreter):
        yield details(interpreter), interpreter.get_signature_list(), interpreter.num_subgraphs()
        interpreter.allocate_tensors()
        yield details(interpreter)

    for path in sorted(data.glob("models/*.tflite")):
        # LiteRT refuses this one's quantization parameters.
        if path.stem != "tflm_person_detect_int8":
            print(path.name)
            compare(script, path, kernels="AUTO")


@pytest.mark.parametrize(
    "name, tolerance",
    [("mlperf_resnet8_f32", 1e-4), ("mlperf_kws_int8", 1), ("mediapipe_blazeface_short_f16", 0.01)],
)
def test_a_typical_script(compare, data, name, tolerance):
    def script(interpreter):
        yield interpreter.get_tensor_details()
        interpreter.allocate_tensors()
        (detail,) = interpreter.get_input_details()
        for seed in range(2):
            value = np.random.default_rng(seed).uniform(0, 2, detail["shape"])
            yield run(interpreter, value.astype(detail["dtype"]))

    compare(script, data / "models" / f"{name}.tflite", tolerance)


def test_resizing_the_batch_of_a_model_that_fixes_it(compare, data):
    def script(interpreter):
        (detail,) = interpreter.get_input_details()
        shape = (3, *detail["shape"][1:])
        interpreter.resize_tensor_input(detail["index"], shape)
        interpreter.allocate_tensors()
        yield details(interpreter)
        yield run(interpreter, np.random.default_rng(0).uniform(0, 255, shape).astype(np.float32))

    compare(script, data / "models/mlperf_resnet8_f32.tflite", 1e-4)


@pytest.mark.parametrize("signature", [(-1, 3), None])
def test_resizing(compare, signature):
    def script(interpreter):
        for shape in [(1, 3), (4, 3), (4, 3), (2, 1), (0, 3), (2, 2, 3), (3,), (), (1, 3)]:
            interpreter.resize_tensor_input(X, shape)
            yield details(interpreter)
            interpreter.allocate_tensors()
            yield details(interpreter)
            yield run(interpreter, np.arange(np.prod(shape), dtype=np.float32).reshape(shape))

    compare(script, small_model(signature))


def test_views_copies_and_constants(compare):
    def script(interpreter):
        x, y = interpreter.tensor(X), interpreter.tensor(np.int64(Y))
        yield interpreter.get_tensor(WEIGHTS)
        interpreter.allocate_tensors()
        given = ROW.copy()
        (first, _) = run(interpreter, given)
        given[:] = 0
        x()[0][1] = 10
        interpreter.allocate_tensors()
        interpreter.invoke()
        yield first, y().copy(), interpreter.get_tensor(X)
        yield run(interpreter, np.float32([[1, 0, 2, 0, 3]])[:, ::2]), run(interpreter, [ROW[0]])

    compare(script, small_model())


def test_unusual_inputs_and_outputs(compare):
    w = Writer()
    levels = w.input(np.int8([[1, 2]]), quantization=quantized([0.5, 2], 0, axis=1))
    flags, shape, x = w.input(np.ones(3, bool)), w.input(np.int32([3, 1])), w.input(ROW)
    w.op("WHERE", [flags], [w.output(np.int64, [1, 1], shapeSignature=[-1, 1])])
    w.op("RESHAPE", [x, shape], [w.output(shape=[1, 1], shapeSignature=[-1, -1])])
    w.graph.outputs += [levels, w.graph.outputs[0], w.constant([7])]

    def script(interpreter):
        interpreter.allocate_tensors()
        yield details(interpreter)
        for mask, extents in ([1, 0, 1], [3, 1]), ([0, 0, 1], [1, 3]):
            yield run(interpreter, w.fed[0], np.array(mask, bool), np.int32(extents), ROW)
            yield details(interpreter)

    compare(script, w.bytes())


def test_the_state_of_an_lstm(compare, data):
    def script(interpreter):
        interpreter.allocate_tensors()
        interpreter.reset_all_variables()
        (detail,) = interpreter.get_input_details()
        for between in (interpreter.reset_all_variables, interpreter.allocate_tensors) * 2:
            yield run(interpreter, np.full(detail["shape"], 0.1, np.float32))
            between()
        interpreter.resize_tensor_input(detail["index"], [1, 14, 28])
        interpreter.resize_tensor_input(detail["index"], detail["shape"])
        interpreter.allocate_tensors()
        yield run(interpreter, np.full(detail["shape"], 0.1, np.float32))

    compare(script, data / "models/tflm_mnist_lstm_f32.tflite", 1e-4)


def test_signatures_share_resource_variables(compare):
    w, zeros = Writer(), np.zeros(3, np.float32)
    w.op("CALL_ONCE", [], [], table("CallOnceOptions", initSubgraphIndex=2))
    w.graph.outputs.append(add_to_variable(w, w.input(zeros)))
    w.sign("update", 0, {"amount": 0}, {"sum": w.graph.outputs[0]})
    w.begin_subgraph()
    factor, total = w.input(zeros), result(w, "READ_VARIABLE", handle(w))
    w.graph.outputs += [result(w, "MUL", total, factor), total]
    w.sign("peek", 1, {"factor": factor}, {"total": total, "product": w.graph.outputs[0]})
    w.begin_subgraph()
    w.op("ASSIGN_VARIABLE", [handle(w), w.constant(ROW[0])], [])

    def script(interpreter):
        yield sorted(interpreter.get_signature_list().items())
        interpreter.allocate_tensors()
        yield run(interpreter, ROW[0])
        interpreter.reset_all_variables()
        update, peek = map(interpreter.get_signature_runner, ["update", "peek"])
        # The second shape makes Skiff import the model again.
        for factors in (ROW[0], np.vstack([ROW, -ROW]), ROW[0]):
            yield peek(factor=factors), update(amount=ROW[0])
            yield peek.get_input_details(), peek.get_output_details()
            yield interpreter.get_tensor(factor, 1)

    compare(script, w.bytes())


def test_the_only_signature_needs_no_key(compare):
    def script(interpreter):
        yield interpreter.get_signature_list()
        yield interpreter.get_signature_runner()(x=np.vstack([ROW, ROW]))
        yield interpreter.get_tensor(Y), details(interpreter)

    compare(script, small_model())


def unknown_operator():
    w = Writer()
    w.op("Unheard", [w.input(ROW)], [w.output(shape=[1, 3])], custom=b"")
    return w.bytes()


# `new` has not been allocated, and `ready` has.
MISTAKES = """
Interpreter()
Interpreter("none.tflite")
Interpreter(__file__)
Interpreter(__file__, model)
Interpreter(model_content=model[:100])
Interpreter(model_content="text")
Interpreter(model_content=model, num_threads=0)
Interpreter(model_content=model, num_threads=1.5)
Interpreter(model_content=model, threads=1)
Interpreter(model_content=model, experimental_op_resolver_type=7)
Interpreter(model_content=unknown_operator()).allocate_tensors()
Interpreter(model_content=unknown_operator()).get_signature_runner()
new.invoke()
new.set_tensor(X, ROW)
new.get_tensor(Y)
new.tensor(X)()
ready.set_tensor(X, ROW.astype(float))
ready.set_tensor(X, ROW.tolist())
ready.set_tensor(X, ROW[0])
ready.set_tensor(X, ROW[:, :1])
ready.set_tensor(X, None)
ready.set_tensor(99, ROW)
ready.set_tensor(-1, ROW)
ready.set_tensor("x", ROW)
ready.set_tensor(1.0, ROW)
ready.get_tensor(99)
ready.get_tensor(Y, 1)
ready.get_tensor(ready.get_output_details()[0])
ready.get_tensor_details(1)
ready.tensor(99)()
view = ready.tensor(Y)(); ready.invoke()
view = ready.tensor(X)()[0]; ready.allocate_tensors()
view = ready.tensor(X)(); ready.resize_tensor_input(X, [2, 3])
ready.resize_tensor_input(X, [1, 4], strict=True)
ready.resize_tensor_input(X, [1, 3, 1], strict=True)
ready.resize_tensor_input(X, [[1, 3]])
ready.resize_tensor_input(X, [-1, 3])
ready.resize_tensor_input(99, [1, 3])
ready.resize_tensor_input(X, [2, 3]); ready.invoke()
ready.resize_tensor_input(X, [2, 3]); ready.set_tensor(X, np.vstack([ROW, ROW]))
ready.resize_tensor_input(X, [2, 4]); ready.allocate_tensors()
ready.get_signature_runner("other")
ready.get_signature_runner()()
ready.get_signature_runner()(y=ROW)
ready.get_signature_runner()(x=ROW.astype(float))
ready.get_signature_runner()(x=ROW[:, :2])
"""


@pytest.mark.parametrize("mistake", MISTAKES.strip().splitlines())
def test_a_mistake_raises_what_litert_raises(lite, mistake):
    raised, model = [], small_model()
    for module in (lite, litert):
        new, ready = (module.Interpreter(model_content=model) for _ in range(2))
        ready.allocate_tensors()
        names = {"Interpreter": module.Interpreter, "model": model, "new": new, "ready": ready}
        with pytest.raises((ValueError, RuntimeError, TypeError)) as caught:
            exec(mistake, globals() | names)
        raised.append(caught.type)
    assert raised[0] is raised[1]


def test_it_recovers_from_a_shape_that_does_not_fit(lite):
    interpreter = lite.Interpreter(model_content=small_model(None))
    interpreter.resize_tensor_input(X, [2, 4])
    with pytest.raises(RuntimeError, match="broadcast"):
        interpreter.allocate_tensors()
    interpreter.resize_tensor_input(X, [1, 3])
    interpreter.allocate_tensors()
    assert run(interpreter, ROW)[0].tolist() == [[-2, -4, -6]]


def test_what_skiff_cannot_do_is_refused(package, lite, data):
    for fallback in (ValueError, OSError, package.Unsupported):
        with pytest.raises(fallback, match="CPU alone"):
            lite.experimental.load_delegate("libedgetpu.so.1")
    with pytest.raises(ValueError, match="experimental_delegates"):
        lite.Interpreter(model_content=small_model(), experimental_delegates=[object()])
    with pytest.raises(ValueError, match="intermediate"):
        lite.Interpreter(model_content=small_model(), experimental_preserve_all_tensors=True)
    interpreter = lite.Interpreter(model_content=small_model(), experimental_delegates=[])
    interpreter.allocate_tensors()
    for use in (interpreter.get_tensor, lambda index: interpreter.tensor(index)()):
        with pytest.raises(package.Unsupported, match="'t2'.* neither an input nor an output"):
            use(HIDDEN)
    with pytest.raises(package.Unsupported):
        interpreter.set_tensor(WEIGHTS, ROW[0])

    interpreter = lite.Interpreter(data / "models/mediapipe_selfie_segmentation_f16.tflite")
    interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], [1, 128, 128, 3])
    with pytest.raises(RuntimeError, match="Convolution2DTransposeBias can be resized only"):
        interpreter.allocate_tensors()


def test_both_kinds_of_variable_cannot_be_reset_apart(lite):
    w = Writer()
    x = w.input(np.ones((2, 3, 5), np.float32))
    weights, states, _, size = lstm_weights(w, "")
    options = table("UnidirectionalSequenceLSTMOptions")
    inputs = [x, *weights, *states]
    w.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [w.output(shape=[2, 3, size])], options)
    w.graph.outputs.append(add_to_variable(w, w.constant(ROW[0])))
    interpreter = lite.Interpreter(model_content=w.bytes())
    interpreter.allocate_tensors()
    run(interpreter, *w.fed)
    with pytest.raises(RuntimeError, match="resource variables"):
        interpreter.reset_all_variables()


def test_an_interpreter_is_freed_at_once_and_a_view_outlives_it(lite):
    interpreter = lite.Interpreter(model_content=small_model())
    interpreter.allocate_tensors()
    run(interpreter, ROW)
    view, program = interpreter.tensor(Y)(), weakref.ref(interpreter._program)
    gc.disable()
    try:
        del interpreter
        assert program() is None
    finally:
        gc.enable()
    assert view.tolist() == [[-2, -4, -6]]
