"""ONNX Runtime, with its optimizations off."""

import faulthandler
import functools
import os

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx_graphs import peer_session, untyped
from onnxruntime.capi import onnxruntime_pybind11_state as native

from .case import PeerRefusal

ERRORS = native.Fail, native.InvalidArgument, native.InvalidGraph, native.NotImplemented
ERRORS += (native.RuntimeException,)
# What sums in another order differ by, as a share of the largest value.
ROUNDING = 1e-5
MEANS = "ReduceMean", "GlobalAveragePool"


def model_of(graph, opset):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def declared(name, dtype, dims=None):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), dims)


@functools.lru_cache(512)
def node_session(node_bytes, opset, dtypes):
    node = onnx.NodeProto.FromString(node_bytes)
    inputs = [declared(*pair) for pair in zip(filter(None, node.input), dtypes, strict=True)]
    graph = helper.make_graph([node], "node", inputs, [untyped(name) for name in node.output])
    return peer_session(model_of(graph, opset).SerializeToString())


def evaluate_node(node, opset, inputs):
    """For each output, its array in each run."""
    names = [f"i{index}" if x else "" for index, x in enumerate(inputs)]
    outputs = [f"o{index}" for index in range(len(node.output))]
    bare = helper.make_node(node.op_type, names, outputs, domain=node.domain)
    bare.attribute.extend(node.attribute)
    given = {name: x.arrays for name, x in zip(names, inputs, strict=True) if x}
    try:
        dtypes = tuple(arrays[0].dtype for arrays in given.values())
        session = node_session(bare.SerializeToString(), opset, dtypes)
        runs = zip(*given.values(), strict=True)
        results = [session.run(None, dict(zip(given, run, strict=True))) for run in runs]
    except ERRORS as error:
        raise PeerRefusal(str(error)) from None
    return [list(arrays) for arrays in zip(*results, strict=True)]


def with_ties_moved(model, shift):
    """The model with each value shifted a little before it is quantized."""
    moved = onnx.ModelProto()
    moved.CopyFrom(model)
    graph = moved.graph
    graph.initializer.append(numpy_helper.from_array(np.float32(shift), "shift"))
    del graph.node[:]
    for node in model.graph.node:
        # An operator on integers is reached through its output's scale.
        index = 6 if node.op_type in ("QLinearConv", "QLinearMatMul") else 0
        inputs = list(node.input)
        if index or node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear"):
            size, peak, error, shifted = (f"{node.name}_{step}" for step in range(4))
            graph.node.append(helper.make_node("Abs", [inputs[index]], [size]))
            graph.node.append(helper.make_node("ReduceMax", [size], [peak], keepdims=0))
            graph.node.append(helper.make_node("Mul", [peak, "shift"], [error]))
            graph.node.append(helper.make_node("Add", [inputs[index], error], [shifted]))
            inputs[index] = shifted
        graph.node.append(node)
        graph.node[-1].input[:] = inputs
    return moved


def jittered(array, size):
    if array.dtype != np.float32:
        return array
    signs = np.random.RandomState(0).choice([-1, 1], array.shape)
    moved = array * (1 + size * signs)
    return np.where(np.abs(array) < 1e3, moved, array).astype(np.float32)  # masks stay


def run_model(model, feeds, ties, rounding):
    """Each run's outputs by name. The first run's feed holds the tied inputs' first values."""
    if rounding:
        model = with_ties_moved(model, rounding)
        feeds = [{name: jittered(x, rounding) for name, x in feed.items()} for feed in feeds]
    names = [output.name for output in model.graph.output]
    results, state = [], {}
    try:
        session = peer_session(model.SerializeToString())
        for feed in feeds:
            results.append(dict(zip(names, session.run(None, feed | state), strict=True)))
            state = {past: results[-1][present] for present, past in ties.items()}
    except ERRORS as error:
        raise PeerRefusal(str(error)) from None
    return results


def runs_apart(model, feed):
    """Whether the results are finite and defined, which the mean of nothing is not.

    An empty input can crash the peer, so a child process tries.
    """
    if (child := os.fork()) == 0:
        status = 1
        try:
            faulthandler.disable()
            returned = [y.name for y in model.graph.output]
            means = [(n.input[0], n.output[0]) for n in model.graph.node if n.op_type in MEANS]
            model.graph.output.extend(map(untyped, set(sum(means, ())) - set(returned)))
            (found,) = run_model(model, [feed], {}, 0)
            defined = all(found[x].size or not found[y].size for x, y in means)
            status = int(not (defined and all(np.isfinite(found[y]).all() for y in returned)))
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0
