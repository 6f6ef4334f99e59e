"""Graphs as JSON for flatc, each with a run: its inputs and the outputs that it must give."""

import json
import subprocess

import ml_dtypes  # noqa: F401
import numpy as np
from onnx.reference import ReferenceEvaluator
from onnx_graphs import Graph

RANDOM = np.random.default_rng(109)
ABSENT = 2**32 - 1


class FromOnnxRuntime(np.ndarray):
    source = "ONNX Runtime"


class FromLiteRt(np.ndarray):
    source = "LiteRT"


class FromRelease(np.ndarray):
    source = "the release"


def values(*shape, low=-1, high=1):
    """Multiples of 1/16, which are short as text."""
    return (RANDOM.integers(int(16 * low), int(16 * high) + 1, shape) / 16).astype(np.float32)


def integers(dtype, *shape, low=0, high=9):
    return RANDOM.integers(low, high + 1, shape).astype(dtype)


def onnx_graph(op, operands, opset, **attributes):
    graph = Graph(opset)
    graph.output(op, *operands, **attributes)
    return graph


def ort(op, *operands, opset=22, **attributes):
    results = onnx_graph(op, operands, opset, **attributes).peer()
    results = [np.asarray(y).view(FromOnnxRuntime) for y in results]
    return results[0] if len(results) == 1 else results


def reference(op, *operands, opset=22, **attributes):
    """ONNX's definition in NumPy, for what ONNX Runtime lacks."""
    model = onnx_graph(op, operands, opset, **attributes).model()
    results = ReferenceEvaluator(model).run(None, {})
    return results[0] if len(results) == 1 else results


def record(value):
    """[type, shape, elements], with 6 digits of each float."""
    elements = np.asarray(value).ravel()
    if "float" in value.dtype.name:
        elements = [float(f"{x:.6g}") for x in elements.astype(np.float64)]
    else:
        elements = elements.tolist()
    return [value.dtype.name, list(value.shape), elements]


def step(inputs, outputs, **fields):
    """An output of None must not be produced."""
    return fields | {
        "inputs": {name: record(x) for name, x in inputs.items()},
        "outputs": {
            name: None if y is None else [*record(y), getattr(y, "source", "NumPy")]
            for name, y in outputs.items()
        },
    }


class Sketch:
    """One subgraph. An operand is a tensor's index, None, or an array, which becomes a constant."""

    def __init__(self, name, is_body=False):
        self.name, self.is_body = name, is_body
        self.tensors, self.nodes, self.inputs, self.outputs, self.bodies = [], [], [], [], []
        self.fed, self.expected, self.known, self.later_steps = {}, {}, {}, []

    def tensor(self, like=None, **fields):
        if like is None:
            fields["dataType"] = "DT_UNDEFINED"
        else:
            name = like.dtype.name.replace("float32", "float").upper()
            fields |= {"dataType": f"DT_{name}", "dims": list(like.shape)}
        self.tensors.append(fields)
        return len(self.tensors) - 1

    def once(self, role, value, fields, make):
        key = (role, value.dtype.name, value.shape, value.tobytes(), repr(fields))
        if key not in self.known:
            self.known[key] = make()
        return self.known[key]

    def argument(self, like=None, **fields):
        self.inputs.append(self.tensor(like, **fields))
        return self.inputs[-1]

    def input(self, value, **fields):
        def make():
            name = f"x{len(self.fed)}"
            self.fed[name] = value
            return self.argument(value, name=name, **fields)

        return self.once("input", value, fields, make)

    def constant(self, value, **fields):
        fields = {"data": list(value.tobytes())} | fields
        return self.once("constant", value, fields, lambda: self.tensor(value, **fields))

    def output(self, index, expected, label):
        name = self.tensors[index]["name"] = f"{label}{len(self.outputs)}"
        self.outputs.append(index)
        self.expected[name] = expected

    def add(self, table, fields, operands, outputs, **more):
        indices = [
            ABSENT if x is None else x if isinstance(x, int) else self.constant(x) for x in operands
        ]
        node = {"attr_type": table, "attr": fields, "inputIndex": indices, "outputIndex": outputs}
        self.nodes.append({"fmkType": "TF", "opDef": node | more})
        return outputs[0] if len(outputs) == 1 else outputs

    def attribute(self, name, value):
        if isinstance(value, Sketch):
            self.bodies.append(value)
            return {"name": name, "kind": "GRAPH", "graph": value}
        if isinstance(value, str):
            return {"name": name, "kind": "WORD", "word": value}
        numbers = np.atleast_1d(value)
        if numbers.dtype.kind == "f":
            return {"name": name, "kind": "REALS", "reals": numbers.tolist()}
        return {"name": name, "kind": "INTEGERS", "integers": numbers.astype(int).tolist()}

    def op(self, op, *operands, outputs=1, **attributes):
        fields = {"op": op, "attributes": [self.attribute(*each) for each in attributes.items()]}
        return self.add("Generic", fields, operands, [self.tensor() for _ in range(outputs)])

    def case(self, op, operands, expected, **attributes):
        """The first operand is fed, so that the node is not folded. Results of ... are not kept."""
        expected = expected if isinstance(expected, list) else [expected]
        first = operands[0] if isinstance(operands[0], int) else self.input(operands[0])
        made = self.op(op, first, *operands[1:], outputs=len(expected), **attributes)
        for index, y in zip(np.atleast_1d(made).tolist(), expected, strict=True):
            if y is not ...:
                self.output(index, y, op)

    def run(self):
        steps = [step(self.fed, self.expected), *self.later_steps]
        return {"entry": self.name, "steps": steps}

    def json(self):
        return {
            "name": self.name,
            "inputIndex": self.inputs,
            "outputIndex": self.outputs,
            "mempoolSize": 0,
            "nodes": self.nodes,
            "allTensors": self.tensors,
            "isBody": self.is_body,
        }


def compile_file(schema, path, entries, **fields):
    """Writes a version-1 file in which each field that is given is present, even at its default."""
    graphs = list(entries)
    for graph in graphs:
        graphs += graph.bodies
    root = {"subgraphs": [graph.json() for graph in graphs], "version": 1, **fields}
    source = path.with_suffix(".json")
    source.write_text(json.dumps(root, default=graphs.index))
    subprocess.run(
        [
            "flatc",
            "--no-warnings",
            "--binary",
            "--force-defaults",
            "-o",
            path.parent,
            schema,
            source,
        ],
        check=True,
    )
    source.unlink()
