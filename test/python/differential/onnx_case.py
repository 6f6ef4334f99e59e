"""Makes a Case of what an OnnxBuilder holds."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx_graphs import untyped

from .case import Case
from .onnx_peer import ROUNDING, declared, model_of, run_model, runs_apart

HALF_ROUNDING = 2.0**-11


def nested(nodes):
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from nested(attribute.g.node)


def nodes_for(g, outputs, cuts):
    """The nodes that compute the outputs from the inputs and `cuts`, and all that they name."""
    names, given, nodes = {y.name for y in outputs}, {x.name for x in cuts}, []
    for node in reversed(g.nodes):
        if names.intersection(node.output) - given:
            nodes.append(node)
            names.update(name for each in nested([node]) for name in each.input)
    return nodes[::-1], names


def declared_input(x, declares):
    def dim(each):
        if isinstance(each, int):
            return None if declares == "ranks" else each
        return "_".join(map(str, ("n", *each))) if declares == "names" else None

    return declared(x.name, x.dtype, [dim(each) for each in x.dims])


def empty_feeds(model, inputs):
    """For each open extent, a feed in which it is 0, where the peer takes that."""
    for dim in dict.fromkeys(d for x in inputs for d in x.dims if not isinstance(d, int)):
        feed = {
            x.name: x.arrays[-1][(*(slice(0 if each == dim else None) for each in x.dims), ...)]
            for x in inputs
        }
        if runs_apart(model, feed):
            yield feed


def largest_shape(x, unit):
    """With open extents rounded up to a multiple of `unit`."""
    return tuple(d if isinstance(d, int) else -(-max(d) // unit) * unit for d in x.dims)


def halved(array):
    return array.astype(np.float16) if array.dtype == np.float32 else array


def in_float16(model):
    half = onnx.ModelProto()
    half.CopyFrom(model)
    scales = {node.input[2] for node in model.graph.node if node.op_type == "Resize"}
    for tensor in half.graph.initializer:
        if tensor.name not in scales:
            array = halved(numpy_helper.to_array(tensor))
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    for x in half.graph.input:
        if x.type.tensor_type.elem_type == TensorProto.FLOAT:
            x.type.tensor_type.elem_type = TensorProto.FLOAT16
    return half


def onnx_case(g, outputs, cuts=()):
    """`cuts` are values to make inputs of.

    Skiff computes a float16 graph in float32, so the peer runs the float32 graph that has the same
    constants and inputs.
    """
    ties = dict(g.ties)
    returned = list(dict.fromkeys([*outputs, *ties]))
    nodes, names = nodes_for(g, returned, cuts)
    inputs = [x for x in [*g.inputs, *cuts] if x.name in names]
    graph = helper.make_graph(
        nodes,
        "random",
        [declared_input(x, "names" if ties else g.declares) for x in inputs],
        [untyped(y.name) for y in returned],
        [numpy_helper.from_array(c.arrays[0], c.name) for c in g.constants if c.name in names],
    )
    model = model_of(graph, g.opset)
    tied = {present.name: past.name for present, past in ties.items()}
    feeds = [{x.name: x.arrays[run] for x in inputs} for run in range(g.runs)]
    if g.changing and not ties:
        # Some sessions meet an empty input first, some when they change, and some last.
        place = (0, 1, g.runs, g.runs)[len(nodes) % 4]
        feeds[place:place] = empty_feeds(model, inputs)
    stored = halved if g.half else np.asarray

    def peer(sign):
        runs = run_model(model, feeds, tied, sign * (HALF_ROUNDING if g.half else ROUNDING))
        return [[stored(run[y.name]) for y in outputs] for run in runs]

    kept = {node.name for node in nodes}
    return Case(
        (in_float16(model) if g.half else model).SerializeToString(),
        ".onnx",
        [{k: stored(x) for k, x in feed.items() if k not in tied.values()} for feed in feeds],
        [y.name for y in outputs],
        peer,
        tolerance=4 * HALF_ROUNDING if g.half else Case.tolerance,
        ties=tied,
        max_shapes={past.name: largest_shape(present, g.cache_unit) for present, past in g.ties},
        aims=[aim for aim in g.aims if aim.nodes <= kept],
    )
