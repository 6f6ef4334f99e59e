"""make_files.py RELEASE FOLDER: has a release write the files that later builds must still run.

RELEASE is a checkout with the command and the Python package in build/. This made the files in
test/data/109cf7d, which are never rewritten: they stand for those that users have. If a test fails
on one, the fault is in today's code. A later release gets a folder of its own. Its vocabulary.txt
comes from that release's docs/operators.md, sources and schema, and not from these graphs.
"""

import importlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "python"))

import numpy as np
import operators
import tables
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnx_graphs import Graph, assert_near, ints, peer_session
from sketch import FromLiteRt, FromOnnxRuntime, FromRelease, compile_file, integers, step, values
from tflite_writer import Writer, quantized, table


class Release:
    def __init__(self, checkout, folder, scratch):
        self.checkout, self.folder, self.scratch = checkout, folder, scratch
        self.runs = []
        sys.path.insert(0, str(checkout / "build" / "python"))
        self.package = importlib.import_module("skiff")

    def write(self, name, source, command, *flags):
        """Has the command make a file from a model's bytes."""
        (self.scratch / "source").write_bytes(source)
        program = self.checkout / "build" / "bin" / "skiff"
        arguments = [command, self.scratch / "source", "-o", self.folder / name, *flags]
        subprocess.run([program, *arguments], check=True, stdout=subprocess.DEVNULL)

    def session(self, name, **options):
        return self.package.InferenceSession(self.folder / name, **options)

    def expect(self, name, steps, **fields):
        self.runs.append({"file": name, **fields, "steps": steps})

    def expect_restored(self, name, steps, count, **options):
        """Saves the state after `count` of these pairs of inputs and outputs."""
        session = self.session(name, **options)
        for inputs, _ in steps[:count]:
            session.run(None, inputs)
        state = Path(name).with_suffix(".state").name
        (self.folder / state).write_bytes(session.save_state())
        self.expect(name, [step(*each) for each in steps], **options)
        self.expect(name, [step(*each) for each in steps[count:]], restore=state, **options)


def opened(graph, **axes):
    """The model's bytes, with these axes of its inputs named and left open."""
    model = graph.model()
    for declared in model.graph.input:
        for axis, name in axes.get(declared.name, {}).items():
            declared.type.tensor_type.shape.dim[axis].dim_param = name
    return model.SerializeToString()


def peer_outputs(model, inputs):
    peer = peer_session(model)
    results = zip(peer.get_outputs(), peer.run(None, inputs), strict=True)
    return {output.name: y.view(FromOnnxRuntime) for output, y in results}


def all_operators(release):
    schema = release.checkout / "schema" / "ms.fbs"
    entries = list(operators.entries())
    entries[0].nodes[0]["opDef"]["policy"] = {"strategy": "PROFILE", "workspace_limit": 4096}
    compile_file(schema, release.scratch / "sketch.ms", entries)
    release.write("operators.ms", (release.scratch / "sketch.ms").read_bytes(), "convert")
    release.runs += [{"file": "operators.ms"} | entry.run() for entry in entries]
    entries = list(tables.entries())
    compile_file(schema, release.folder / "tables.ms", entries)
    release.runs += [{"file": "tables.ms"} | entry.run() for entry in entries]


def bounded(release):
    g = Graph()
    x = g.op("Relu", g.op("Conv", g.input(1, 1, 4, 4), values(4, 1, 3, 3), pads=[1] * 4))
    g.output("ReduceMean", x, ints(2, 3))
    model = opened(g, x0={0: "batch", 2: "height"})
    flags = [
        "--max-shape",
        "x0=2x1x6x4",
        "--policy",
        "profile,reproducible",
        "--workspace-limit",
        "1MiB",
    ]
    release.write("bounded.ms", model, "convert", *flags)
    feeds = [{"x0": values(*shape)} for shape in [(1, 1, 3, 4), (2, 1, 6, 4)]]
    steps = [step(feed, peer_outputs(model, feed)) for feed in feeds]
    steps.append(step({"x0": values(3, 1, 6, 4)}, {}, refused="largest"))
    release.expect("bounded.ms", steps, input_shapes=[["batch", 1, "height", 4]])


def budget(release):
    """A whole tensor between the convolutions takes 256 KiB, so they must run by rows."""
    g = Graph()
    x = g.op("Add", g.feed(values(1, 1, 128, 1)), g.feed(values(1, 1, 1, 32)))
    x = g.op("Relu", g.op("Conv", x, values(16, 1, 3, 3), pads=[1] * 4))
    x = g.op("Conv", x, values(1, 16, 3, 3), pads=[1] * 4)
    g.output("AveragePool", x, kernel_shape=[16, 16], strides=[16, 16])
    model = opened(g)
    release.write("budget.ms", model, "convert", "--memory-budget", "160KiB")
    release.expect("budget.ms", [step(g.feeds, peer_outputs(model, g.feeds))], budget=160 << 10)


def decoder(release):
    """Two caches, with and without a declared length, and a state of a fixed shape."""
    g = Graph(opset=23)
    x, past_key, past_value, total = (
        g.input(1, 2, 1, 2),
        g.input(1, 2, 0, 2),
        g.input(1, 2, 0, 2),
        g.input(1, 2, 1, 2),
    )
    q, k, v = (g.op("MatMul", x, values(2, 2)) for _ in range(3))
    y, key, value = g.output(
        "Attention", q, k, v, None, past_key, past_value, is_causal=1, outputs=3
    )
    new_total = g.output("Add", total, g.op("ReduceSum", y, ints(2)))
    model = opened(g, **{x: {2: "tokens"}, past_key: {2: "past"}, past_value: {2: "past"}})
    ties = {key: past_key, value: past_value, new_total: total}
    state, steps = {name: np.zeros_like(g.feeds[name]) for name in ties.values()}, []
    for tokens in (2, 1, 1, 1):
        feed = {x: values(1, 2, tokens, 2)}
        steps.append((feed, peer_outputs(model, feed | state)))
        state = {name: np.asarray(steps[-1][1][output]) for output, name in ties.items()}
    flags = [f"--state={output}={name}" for output, name in ties.items()]
    bounds = [f"--max-shape={name}=1x2x5x2" for name in (past_key, past_value)]
    release.write("cache.ms", model, "convert", *flags, *bounds)
    release.expect_restored("cache.ms", steps, 2)
    release.runs[-1]["steps"].append(step(steps[-1][0], {}, refused="is full"))
    release.write("growing.ms", model, "convert", *flags)
    release.expect_restored("growing.ms", steps, 2)


def signatures(release):
    """From TFLite: a variable, and a second signature with quantized inputs and outputs."""
    w = Writer()
    options = table("VarHandleOptions", container="", sharedName="total")

    def handle():
        made = w.tensor("resource")
        w.op("VAR_HANDLE", [], [made], options)
        return made

    w.op("CALL_ONCE", [], [], table("CallOnceOptions", initSubgraphIndex=2))
    before = w.tensor(shape=[3])
    w.op("READ_VARIABLE", [handle()], [before])
    w.op("ADD", [before, w.input(values(3))], [w.output(shape=[3])])
    w.op("ASSIGN_VARIABLE", [handle(), w.graph.outputs[0]], [])
    w.begin_subgraph()
    x = w.input(integers(np.int8, 1, 3, 3, 2), quantization=quantized(0.05, -3))
    scales = np.float32([0.01, 0.02])
    weights = w.constant(
        integers(np.int8, 2, 2, 2, 2, low=-127, high=127), quantization=quantized(scales)
    )
    bias = w.constant(np.int32([900, -400]), quantization=quantized(scales * 0.05))
    y = w.output(np.int8, [1, 2, 2, 2], quantization=quantized(0.23, 5))
    w.op(
        "CONV_2D", [x, weights, bias], [y], table("Conv2DOptions", padding=1, strideH=1, strideW=1)
    )
    w.begin_subgraph()
    w.op("ASSIGN_VARIABLE", [handle(), w.constant(values(3))], [])
    w.sign(
        "count",
        0,
        {"amount": w.model.subgraphs[0].inputs[0]},
        {"total": w.model.subgraphs[0].outputs[0]},
    )
    w.sign("filter", 1, {"image": x}, {"features": y})
    release.write("signatures.ms", w.bytes(), "convert")
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    peer = Interpreter(model_content=w.bytes(), experimental_op_resolver_type=kernels)

    def run(key, **inputs):
        outputs = peer.get_signature_runner(key)(**inputs)
        return inputs, {name: y.view(FromLiteRt) for name, y in outputs.items()}

    steps = [run("count", amount=values(3)) for _ in range(3)]
    release.expect_restored("signatures.ms", steps, 2, entry="count")
    image = integers(np.int8, 1, 3, 3, 2, low=-128, high=127)
    release.expect("signatures.ms", [step(*run("filter", image=image))], entry="filter")


def quantize_modes(release):
    """No peer rounds as the quantizer does, so the results are the release's own."""
    g = Graph()
    x = g.op("Relu", g.op("Conv", g.feed(values(1, 2, 4, 4)), g.values(8, 2, 3, 3), g.values(8)))
    x = g.op("Add", g.op("Flatten", x), g.op("Gather", g.values(32, 32), g.feed(ints(5))))
    g.output("MatMul", x, g.values(32, 32))
    model = opened(g)
    samples = release.scratch / "samples"
    for name, batch in [("x0", values(16, 2, 4, 4)), ("x1", ints(*range(16)))]:
        (samples / name).mkdir(parents=True)
        for index, sample in enumerate([g.feeds[name], *batch[:, None]]):
            np.save(samples / name / f"{index:02}.npy", sample)
    # Kernels may round an activation the other way, which costs up to a step of 1/255.
    tolerances = {"static": 0.01, "dynamic": 0.004, "int8": 1e-4, "int4": 1e-4, "float16": 1e-4}
    for mode, tolerance in tolerances.items():
        name = f"quantize-{mode}.ms"
        release.write(name, model, "quantize", "--mode", mode, "--calibration", samples)
        (y,) = release.session(name).run(None, g.feeds)
        assert_near([y], g.peer(), 0.15 if mode == "int4" else 0.03)
        release.expect(
            name, [step(g.feeds, {g.outputs[0]: y.view(FromRelease)})], tolerance=tolerance
        )


def fields(release):
    """fields.ms is sample_module() of test/runtime/format_test.cpp, from the C++ writer."""
    source = release.checkout / "test" / "data" / "version-1.ms"
    (release.folder / "fields.ms").write_bytes(source.read_bytes())
    x = np.float32([[1, 2], [3, 1], [9, 9]])
    y = np.tile((x @ np.float32([[1, 1], [-3, 2]])).clip(-4, 100)[:2], 2)
    release.expect("fields.ms", [step({"x": x}, {"y": y})])


def main():
    checkout, folder = (Path(each).resolve() for each in sys.argv[1:])
    folder.mkdir()  # fails if it exists
    with tempfile.TemporaryDirectory() as scratch:
        release = Release(checkout, folder, Path(scratch))
        for make in (all_operators, bounded, budget, decoder, signatures, quantize_modes, fields):
            make(release)
    lines = [json.dumps(run, separators=(",", ":")) + "\n" for run in release.runs]
    (folder / "runs.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
