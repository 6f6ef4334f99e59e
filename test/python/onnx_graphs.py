"""Writes small ONNX models, and computes them with ONNX Runtime or ONNX's reference."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

MICROSOFT = {"domain": "com.microsoft"}


def declare(name, value):
    kind = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, kind, value.shape)


def untyped(name):
    return helper.make_empty_tensor_value_info(name)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


class Graph:
    """Operands are names, None for one left out, or arrays, which become initializers."""

    def __init__(self, opset=22, seed=0):
        self.opset = opset
        self.random = np.random.default_rng(seed)
        self.nodes, self.initializers, self.outputs, self.feeds = [], [], [], {}
        self.declared = {}  # of outputs whose type ONNX Runtime cannot infer

    def values(self, *shape, dtype=np.float32):
        return self.random.uniform(-1, 1, shape).astype(dtype)

    def feed(self, value):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = np.asarray(value)
        return name

    def input(self, *shape, dtype=np.float32):
        return self.feed(self.values(*shape, dtype=dtype))

    def operand(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        name = f"w{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def op(self, op_type, *inputs, outputs=1, **attributes):
        names = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
        operands = [self.operand(value) for value in inputs]
        self.nodes.append(helper.make_node(op_type, operands, names, **attributes))
        return names[0] if outputs == 1 else names

    def output(self, op_type, *inputs, **attributes):
        made = self.op(op_type, *inputs, **attributes)
        self.outputs += [made] if isinstance(made, str) else made
        return made

    def model(self, **fields):
        inputs = [declare(name, value) for name, value in self.feeds.items()]
        outputs = [self.declared.get(name, untyped(name)) for name in self.outputs]
        graph = helper.make_graph(self.nodes, "test", inputs, outputs, self.initializers)
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", self.opset)]
        opsets += [helper.make_opsetid(domain, 1) for domain in domains]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10, **fields)

    def run(self, skiff, *flags):
        return skiff.run(save(skiff, self.model()), self.feeds, *flags)

    def peer(self):
        return peer_session(self.model().SerializeToString()).run(None, self.feeds)

    def reference(self):
        return ReferenceEvaluator(self.model()).run(None, self.feeds)


def save(skiff, model):
    path = skiff.folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return path


def peer_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options)


def assert_near(actual, expected, tolerance=1e-5):
    """Lists of arrays: the same types and shapes, and within `tolerance` of the largest value."""
    assert len(actual) == len(expected)
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        place = f"output {index}"
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), place
        if theirs.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs, place)
        elif theirs.size:
            bound = tolerance * float(np.nanmax(np.abs(theirs)))
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound, err_msg=place)
