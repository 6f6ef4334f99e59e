"""TFLite's control flow, variables and recurrent operators, over several runs against LiteRT."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from c_session import CSession
from tflite_writer import Writer, assert_same, schema, table

RANDOM = np.random.default_rng(1)
ACTIVATIONS = schema.ActivationFunctionType


def values(*shape):
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def compare_runs(skiff, build, writer, runs):
    """Returns the session."""
    path = writer.save(skiff.folder)
    skiff("convert", path, "-o", skiff.folder / "model.ms")
    session = CSession(build, skiff.folder / "model.ms")
    for _ in range(2):
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        peer = Interpreter(str(path), experimental_op_resolver_type=kernels)
        peer.allocate_tensors()
        for inputs in runs:
            feeds = list(zip(peer.get_input_details(), inputs, strict=True))
            for detail, value in feeds:
                peer.set_tensor(detail["index"], value)
            peer.invoke()
            session.run({detail["name"]: value for detail, value in feeds})
            expected = [peer.get_tensor(each["index"]) for each in peer.get_output_details()]
            assert_same([session.output(index) for index in range(len(expected))], expected)
        session("reset_state")
    return session


def result(writer, op, *inputs, dtype=np.float32, shape=(3,), options=None):
    made = writer.tensor(dtype, shape)
    writer.op(op, list(inputs), [made], options)
    return made


def handle(writer, name="total"):
    options = table("VarHandleOptions", container="", sharedName=name)
    return result(writer, "VAR_HANDLE", dtype="resource", shape=(), options=options)


def add_to_variable(writer, x):
    total = result(writer, "ADD", result(writer, "READ_VARIABLE", handle(writer)), x)
    writer.op("ASSIGN_VARIABLE", [handle(writer), total], [])
    return total


def add_initializer(writer):
    writer.begin_subgraph()
    writer.op("ASSIGN_VARIABLE", [handle(writer), writer.constant(values(3))], [])


def test_a_variable_assigned_in_one_branch(skiff, build):
    w = Writer()
    flag, x = w.input(np.array([True])), w.input(values(3))
    w.op("CALL_ONCE", [], [], table("CallOnceOptions", initSubgraphIndex=3))
    options = table("IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=2)
    w.op("IF", [flag, x], [w.output(shape=[3])], options)
    w.graph.outputs.append(result(w, "READ_VARIABLE", handle(w)))
    w.begin_subgraph()
    w.graph.outputs.append(add_to_variable(w, w.input(values(3))))
    w.begin_subgraph()
    w.graph.outputs.append(result(w, "NEG", w.input(values(3))))
    add_initializer(w)
    compare_runs(
        skiff, build, w, [[np.array([on]), values(3)] for on in (False, True, False, True)]
    )


def test_a_while_loop_with_weights_and_a_variable(skiff, build):
    w = Writer()
    count, x = w.input(np.int32([1])), w.input(values(1, 3))
    w.op("CALL_ONCE", [], [], table("CallOnceOptions", initSubgraphIndex=3))
    outputs = [w.output(np.int32, [1]), w.output(shape=[1, 3]), w.tensor(shape=[3, 3])]
    options = table("WhileOptions", condSubgraphIndex=1, bodySubgraphIndex=2)
    w.op("WHILE", [count, x, w.constant(values(3, 3))], outputs, options)
    for is_body in (False, True):
        w.begin_subgraph()
        left, y, weights = w.input(np.int32([1])), w.input(values(1, 3)), w.input(values(3, 3))
        if not is_body:
            w.op("GREATER", [left, w.constant([0])], [w.output(bool, [1])])
            continue
        w.op("SUB", [left, w.constant([1])], [w.output(np.int32, [1])])
        y = result(w, "FULLY_CONNECTED", y, weights, -1, shape=(1, 3))
        w.op("ADD", [y, add_to_variable(w, w.constant(values(3)))], [w.output(shape=[1, 3])])
        w.graph.outputs.append(weights)
    add_initializer(w)
    runs = [[np.int32([trips]), values(1, 3)] for trips in (3, 0, 1, 5)]
    assert "RunLoop" in compare_runs(skiff, build, w, runs).ops()


def lstm_weights(w, features):
    output = 4 if "projection" in features else 6

    def gates(*shape, present=True):
        absent = [not present or gate == 0 and "coupled" in features for gate in range(4)]
        return [-1 if gone else w.constant(values(*shape)) for gone in absent]

    projection = [w.constant(values(4, 6)), w.constant(values(4))] if output == 4 else [-1, -1]
    peepholes = gates(6, present="peepholes" in features)[:3]
    weights = gates(6, 5) + gates(6, output) + peepholes + gates(6) + projection
    states = [w.tensor(shape=[2, size], isVariable=True) for size in (output, 6)]
    return weights, states, gates(6, present="norm" in features), output


@pytest.mark.parametrize(
    "features",
    [
        "",
        "time_major",
        "coupled peepholes",
        "projection clip",
        "norm peepholes",
        "norm coupled",
        "relu",
        "single",
    ],
)
def test_lstm(skiff, build, features):
    w = Writer()
    leading = [2] if features == "single" else [3, 2] if features == "time_major" else [2, 3]
    x = w.input(values(*leading, 5))
    weights, states, norms, output = lstm_weights(w, features)
    fields = {
        "fusedActivationFunction": ACTIVATIONS.RELU if features == "relu" else ACTIVATIONS.TANH
    }
    if "clip" in features:
        fields |= {"cellClip": 0.4, "projClip": 0.6}
    op, options = "LSTM", table("LSTMOptions", **fields)
    if features != "single":
        op = "UNIDIRECTIONAL_SEQUENCE_LSTM"
        options = table("UnidirectionalSequenceLSTMOptions", timeMajor=leading[0] == 3, **fields)
    w.op(op, [x, *weights, *states, *norms], [w.output(shape=[*leading, output])], options)
    compare_runs(skiff, build, w, [[values(*leading, 5)] for _ in range(3)])


@pytest.mark.parametrize("merged", [True, False])
def test_bidirectional_lstm(skiff, build, merged):
    w = Writer()
    x = w.input(values(3, 2, 5))
    forward, backward = lstm_weights(w, ""), lstm_weights(w, "")
    outputs = [w.output(shape=[3, 2, size]) for size in ([12] if merged else [6, 6])]
    fields = {"fusedActivationFunction": ACTIVATIONS.TANH, "mergeOutputs": merged}
    inputs = [x, *forward[0], *backward[0], *forward[1], *backward[1]] + [-1] * 9
    options = table("BidirectionalSequenceLSTMOptions", **fields)
    w.op("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, outputs, options)
    compare_runs(skiff, build, w, [[values(3, 2, 5)] for _ in range(3)])


@pytest.mark.parametrize(
    ("op", "kind", "leading", "shapes", "fields"),
    [
        ("RNN", "RNN", [2], [(4, 5), (4, 4), (4,), (2, 4)], {}),
        ("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNN", [2, 3], [(4, 5), (4, 4), (4,), (2, 4)], {}),
        ("SVDF", "SVDF", [2], [(8, 5), (8, 3), (4,), (2, 24)], {"rank": 2}),
    ],
)
def test_simpler_cells(skiff, build, op, kind, leading, shapes, fields):
    w = Writer()
    inputs = [w.input(values(*leading, 5)), *(w.constant(values(*shape)) for shape in shapes[:3])]
    inputs.append(w.tensor(shape=shapes[3], isVariable=True))
    options = table(f"{kind}Options", fusedActivationFunction=ACTIVATIONS.RELU, **fields)
    w.op(op, inputs, [w.output(shape=[*leading, 4])], options)
    compare_runs(skiff, build, w, [[values(*leading, 5)] for _ in range(5)])
