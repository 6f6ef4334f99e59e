"""If, Loop, Scan, the recurrent cells and key-value caches, against ONNX Runtime."""

import numpy as np
import pytest
from c_session import CSession, SkiffError
from onnx import TensorProto, helper
from onnx_graphs import Graph, assert_near, floats, ints, peer_session, save, untyped

FLOAT, INT, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


def body(g, inputs, build):
    """A nested graph of the nodes that `build` adds to g. Its inputs are given by type."""
    start = len(g.nodes)
    names = [f"b{start}_{id(build)}_{index}" for index in range(len(inputs))]
    results = [g.op("Identity", name) for name in build(*names)]
    nodes = [node for node in g.nodes[start:] if node]
    g.nodes[start:] = [None] * (len(g.nodes) - start)  # keeps later names unique
    declared = [
        helper.make_tensor_value_info(
            name, kind, [] if kind == BOOL or index == 0 and kind == INT else None
        )
        for index, (name, kind) in enumerate(zip(names, inputs, strict=True))
    ]
    return helper.make_graph(nodes, "body", declared, [untyped(name) for name in results])


def branches(g, condition, taken, other, outputs=1):
    taken, other = body(g, [], taken), body(g, [], other)
    return g.op("If", condition, then_branch=taken, else_branch=other, outputs=outputs)


def finish(g, *outputs):
    g.nodes = [node for node in g.nodes if node]
    g.outputs = list(outputs)


def check(skiff, g, *outputs):
    """Also through a converted file. Returns the operators of the steps."""
    finish(g, *outputs)
    expected = g.peer()
    assert_near(g.run(skiff), expected)
    converted = skiff.folder / "model.ms"
    skiff("convert", skiff.folder / "model.onnx", "-o", converted)
    assert_near(skiff.run(converted, g.feeds), expected)
    return [
        step["op"]
        for step in skiff.json("inspect", converted, *skiff.input_flags(g.feeds))["steps"]
    ]


@pytest.mark.parametrize("outer", [True, False])
@pytest.mark.parametrize("sign", [1, -1])
def test_nested_ifs_on_data_become_masks(skiff, outer, sign):
    g = Graph()
    x, flag = g.feed(sign * np.abs(g.values(1, 3, 8, 8))), g.feed(outer)

    def inner():
        y = g.op("Conv", x, np.abs(g.values(3, 3, 3, 3)), pads=[1] * 4)
        positive = g.op("Greater", g.op("ReduceSum", y, keepdims=0), np.float32(0))
        return [branches(g, positive, lambda: [g.op("Tanh", y)], lambda: [x]), y]

    results = branches(g, flag, inner, lambda: [g.op("Neg", x), g.operand(g.values(1, 3, 8, 8))], 2)
    assert check(skiff, g, g.op("Add", *results), results[0]).count("Merge") == 2


@pytest.mark.parametrize("flag", [True, False])
def test_branches_of_different_shapes(skiff, flag):
    g = Graph()
    x = g.input(4, 6)
    y = branches(g, g.feed(flag), lambda: [g.op("Slice", x, ints(0), ints(2))], lambda: [x])
    check(skiff, g, g.op("Softmax", g.op("MatMul", y, g.values(6, 5))), g.op("Shape", y))


@pytest.mark.parametrize("flag", [True, False])
def test_branches_of_different_shapes_meet_in_a_fixed_one(skiff, flag):
    g = Graph()
    x = g.input(2, 3)
    y = branches(g, g.feed(flag), lambda: [g.op("Transpose", x)], lambda: [x])
    check(skiff, g, g.op("Reshape", y, ints(6)))


def test_a_branch_that_cannot_run_fails_only_when_taken(skiff, build):
    g = Graph()
    x, flag = g.input(2, 3), g.feed(True)
    finish(g, branches(g, flag, lambda: [g.op("Neg", x)], lambda: [g.op("Reshape", x, ints(5))]))
    skiff("convert", save(skiff, g.model()), "-o", skiff.folder / "model.ms")
    session = CSession(build, skiff.folder / "model.ms")
    with pytest.raises(SkiffError, match="else branch does not fit.*cannot turn shape"):
        session.run({**g.feeds, flag: False})
    np.testing.assert_array_equal(session.run(g.feeds), -g.feeds[x])


def loop(g, count, condition, carried, build, emitted=0):
    inner = body(g, [INT, BOOL] + [kind for kind, _ in carried], build)
    initial = [value for _, value in carried]
    outputs = len(carried) + emitted
    results = g.op("Loop", count, condition, *initial, body=inner, outputs=outputs)
    return [results] if outputs == 1 else results


@pytest.mark.parametrize("count", [0, 1, 7])
@pytest.mark.parametrize("fed", [True, False])
def test_a_counted_loop(skiff, count, fed):
    g = Graph()
    rows, weights = g.input(7, 16), g.operand(g.values(16, 16))

    def step(i, condition, h):
        h = g.op("Tanh", g.op("Add", g.op("MatMul", h, weights), g.op("Gather", rows, i)))
        return condition, h, h

    trips = g.feed(np.int64(count)) if fed else np.int64(count)
    last, stack = loop(g, trips, np.bool_(True), [(FLOAT, g.input(2, 16))], step, 1)
    assert "RunLoop" in check(skiff, g, last, *([stack] if count else []))


def doubling(g):
    def step(i, condition, x):
        x = g.op("Add", x, x)
        return g.op("Less", g.op("ReduceMax", x, keepdims=0), np.float32(100)), x, x

    return loop(g, None, np.bool_(True), [(FLOAT, g.feed(floats(1, 3)))], step, 1)


def test_a_loop_that_stops_on_data(skiff):
    g = Graph()
    last, stack = doubling(g)
    check(skiff, g, last, g.op("ReduceMean", stack, ints(0)), stack)


def test_a_runaway_loop_fails_and_the_session_goes_on(skiff, build):
    g = Graph()
    finish(g, doubling(g)[0])
    skiff("convert", save(skiff, g.model()), "-o", skiff.folder / "model.ms")
    session = CSession(build, skiff.folder / "model.ms", max_loop_iterations=50)
    with pytest.raises(SkiffError, match="still running at the limit of 50 iterations"):
        session.run({"x0": floats(0, 0)})
    np.testing.assert_array_equal(session.run(g.feeds), [64, 192])
    g.feeds["x0"] = floats(0, 0)
    flags = skiff.input_flags(g.feeds)
    assert "limit of 1000000" in skiff.refusal("run", skiff.folder / "model.ms", *flags)
    endless = ["--max-loop-iterations", 10**12, "--deadline-ms", 20]
    assert "deadline" in skiff.refusal("run", skiff.folder / "model.ms", *flags, *endless)


@pytest.mark.parametrize("stops_on_data", [True, False])
@pytest.mark.parametrize("count", [9, 2**63 - 1])
def test_a_carried_value_that_grows(skiff, stops_on_data, count):
    g = Graph()

    def step(i, condition, x):
        total = g.op("ReduceSum", x, ints(0))
        more = g.op("Less", g.op("ReduceMax", total, keepdims=0), np.float32(30))
        return more if stops_on_data else g.op("Less", i, np.int64(4)), g.op(
            "Concat", x, total, axis=0
        )

    (grown,) = loop(g, np.int64(count), np.bool_(True), [(FLOAT, g.feed(floats(1, 2)[None]))], step)
    assert ("RunLoop" in check(skiff, g, g.op("Sqrt", grown))) == stops_on_data


@pytest.mark.parametrize("stops_on_data", [True, False])
def test_slices_that_follow_the_iteration(skiff, stops_on_data):
    g = Graph()
    x = g.feed(np.arange(6, dtype=np.float32))

    def step(i, condition, total):
        end = g.op("Unsqueeze", g.op("Add", i, np.int64(1)), ints(0))
        total = g.op("Add", total, g.op("ReduceSum", g.op("Slice", x, ints(0), end), keepdims=0))
        return g.op("Less", total, np.float32(9)) if stops_on_data else condition, total, total

    check(skiff, g, *loop(g, np.int64(6), np.bool_(True), [(FLOAT, np.float32(0))], step, 1))


def test_an_if_in_a_loop_in_a_loop(skiff):
    g = Graph()

    def inner(j, condition, x):
        odd = g.op("Cast", g.op("Mod", j, np.int64(2)), to=BOOL)
        return condition, branches(g, odd, lambda: [g.op("Sin", x)], lambda: [g.op("Add", x, x)])

    def outer(i, condition, x):
        return condition, *loop(g, i, condition, [(FLOAT, x)], inner)

    check(skiff, g, *loop(g, g.feed(np.int64(5)), np.bool_(True), [(FLOAT, g.input(3))], outer))


def test_a_scan_with_axes_and_directions(skiff):
    g = Graph()
    scale = g.input(3)

    def step(total, a, b):
        total = g.op("Add", g.op("Mul", total, scale), g.op("Sub", a, b))
        return total, total, g.op("Neg", total)

    results = g.op(
        "Scan",
        g.input(2, 3),
        g.input(2, 5, 3),
        g.input(2, 3, 5),
        body=body(g, [FLOAT] * 3, step),
        num_scan_inputs=2,
        scan_input_axes=[1, -1],
        scan_input_directions=[0, 1],
        scan_output_axes=[-1, 1],
        scan_output_directions=[1, 0],
        outputs=3,
    )
    check(skiff, g, *results)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", {}),
        (
            "RNN",
            {
                "activations": ["LeakyRelu", "ScaledTanh"],
                "activation_alpha": [0.3, 2.0],
                "activation_beta": [0.4],
            },
        ),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1, "direction": "reverse"}),
        ("GRU", {"clip": 0.5, "activations": ["HardSigmoid", "Softsign", "Sigmoid", "Softplus"]}),
        ("LSTM", {}),
        ("LSTM", {"input_forget": 1, "direction": "forward"}),
        ("LSTM", {"clip": 0.7, "peepholes": True}),
    ],
)
@pytest.mark.parametrize("lengths", [None, [5, 2, 4]])
def test_recurrent_cells(skiff, op, attributes, lengths):
    g = Graph()
    attributes = {"direction": "bidirectional", "hidden_size": 11, **attributes}
    count = 2 if attributes["direction"] == "bidirectional" else 1
    rows = 11 * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    operands = [g.input(5, 3, 6), g.values(count, rows, 6), g.values(count, rows, 11) / 3]
    operands += [g.values(count, 2 * rows), lengths and g.feed(np.int32(lengths))]
    operands += [g.input(count, 3, 11) for _ in range(2 if op == "LSTM" else 1)]
    if attributes.pop("peepholes", False):
        operands.append(g.values(count, 33))
    g.output(op, *operands, outputs=3 if op == "LSTM" else 2, **attributes)
    assert_near(g.run(skiff), g.peer())


def decoder(style, head):
    """Two layers of attention over a cache, with positions that follow from its length."""
    g = Graph(opset=23)
    x, mask = g.input(1, 1, 4 * head), g.input(1, 1)
    kv_heads = 2 if style == "grouped" else 4
    pasts = [g.input(1, kv_heads, 0, head) for _ in range(4)]
    start = g.op("Shape", pasts[0], start=2, end=3)
    end = g.op("Add", start, g.op("Shape", x, start=1, end=2))
    x = g.op("Add", x, g.op("Slice", g.values(40, 4 * head), start, end))

    def heads(count):
        split = g.op(
            "Reshape",
            g.op("MatMul", x, g.values(4 * head, head * count) / 4),
            ints(1, -1, count, head),
        )
        return g.op("Transpose", split, perm=[0, 2, 1, 3])

    def repeated(cache):
        wide = g.op("Expand", g.op("Unsqueeze", cache, ints(2)), ints(1, 1, 2, 1, 1))
        return g.op("Reshape", wide, ints(1, 4, -1, head))

    presents = []
    for past_k, past_v in (pasts[:2], pasts[2:]):
        q, k, v = heads(4), heads(kv_heads), heads(kv_heads)
        if style == "operator":
            y, k, v = g.op("Attention", q, k, v, None, past_k, past_v, is_causal=1, outputs=3)
            presents += [k, v]
        else:
            k, v = g.op("Concat", past_k, k, axis=2), g.op("Concat", past_v, v, axis=2)
            presents += [k, v]
            k, v = (repeated(k), repeated(v)) if style == "grouped" else (k, v)
            keys = g.op("Mul", g.op("Transpose", k, perm=[0, 1, 3, 2]), np.float32(0.3))
            scores = g.op("Add", g.op("MatMul", q, keys), mask)
            y = g.op("MatMul", g.op("Sigmoid" if style == "unfused" else "Softmax", scores), v)
        merged = g.op("Reshape", g.op("Transpose", y, perm=[0, 2, 1, 3]), ints(1, -1, 4 * head))
        x = g.op("LayerNormalization", g.op("Add", x, merged), g.values(4 * head))
    finish(g, x, *presents)
    model = g.model()
    for declared, (axis, name) in zip(
        model.graph.input, [(1, "new"), (1, "total")] + [(2, "past")] * 4, strict=True
    ):
        declared.type.tensor_type.shape.dim[axis].dim_param = name
    return g, model, dict(zip(presents, pasts, strict=True))


@pytest.mark.parametrize("head", [8, 16], ids=["short heads", "heads as long as the cache"])
@pytest.mark.parametrize("style", ["plain", "grouped", "unfused", "operator"])
def test_a_key_value_cache_grows_in_place(skiff, build, style, head):
    g, model, ties = decoder(style, head)
    flags = []
    for present, past in ties.items():
        flags += ["--state", f"{present}={past}"]
        flags += ["--max-shape", f"{past}=1x{g.feeds[past].shape[1]}x16x{head}"]
    skiff("convert", save(skiff, model), "-o", skiff.folder / "model.ms", *flags)
    session, peer = (
        CSession(build, skiff.folder / "model.ms"),
        peer_session(model.SerializeToString()),
    )
    for lengths in ([3] + [1] * 6 + [2] + [1] * 5, [1] * 16):
        state, total = {past: g.feeds[past] for past in ties.values()}, 0
        for fresh in lengths:
            total += fresh
            feeds = {"x0": g.values(1, fresh, 4 * head), "x1": g.values(1, total)}
            expected = peer.run(None, feeds | state)
            state = dict(zip(state, expected[1:], strict=True))
            assert_near([session.run(feeds), session.output(4)], [expected[0], expected[4]])
            if total == 8:
                ops = session.ops()
                assert ops.count("CacheAppend") == 4 and "CacheRead" not in ops
                session.restore(session.save())
        with pytest.raises(SkiffError, match="is full"):
            session.run({"x0": g.values(1, 1, 4 * head), "x1": g.values(1, 17)})
        session("reset_state")
