"""Writes what a TfliteBuilder holds, and has LiteRT's built-in kernels compute it."""

import tempfile
from pathlib import Path

import numpy as np
from tflite_writer import Writer, litert, quantized, table

from .case import Case, PeerRefusal
from .onnx_peer import ROUNDING, jittered


def run_litert(model, feeds):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tflite")
        path.write_bytes(model)
        try:
            return [litert(path, feed) for feed in feeds]
        except (RuntimeError, ValueError) as error:
            raise PeerRefusal(str(error)) from None


def levels(array, byte, scale, zero_point, axis=0, dtype=None):
    limits = np.iinfo(dtype or byte)
    if np.ndim(scale):
        scale = scale.reshape([-1 if each == axis else 1 for each in range(array.ndim)])
    rounded = np.rint(array.astype(np.float64) / scale) + zero_point
    return np.asarray(np.clip(rounded, limits.min, limits.max), limits.dtype)


def stored(x, byte, run=0):
    array = x.arrays[run]
    return levels(array, byte, *x.quantization) if byte and x.quantization else array


def write(nodes, inputs, outputs, byte=None, half_weights=False):
    writer, indices = Writer(), {None: -1}

    def fields(x):
        parameters = quantized(*x.quantization[:3]) if byte and x.quantization else None
        return {"name": x.name, "quantization": parameters}

    def declare(x):
        signature = [each if isinstance(each, int) else -1 for each in x.dims]
        shape = x.arrays[0].shape if x.arrays else ()
        indices[x] = writer.tensor(byte or np.float32, shape, shapeSignature=signature, **fields(x))
        return indices[x]

    def operand(x):
        if x in indices:
            return indices[x]
        if not half_weights or x.dtype != np.float32:
            return indices.setdefault(x, writer.constant(stored(x, byte), **fields(x)))
        half = writer.constant(x.arrays[0].astype(np.float16), name=x.name + "_half")
        writer.op("DEQUANTIZE", [half], [declare(x)])
        return indices[x]

    writer.graph.inputs = [declare(x) for x in inputs]
    for node in nodes:
        options = node.options and table(node.options + "Options", **node.fields)
        operands = [operand(x) for x in node.inputs]
        writer.op(node.op, operands, [declare(y) for y in node.outputs], options)
    writer.graph.outputs = [indices[y] for y in outputs]
    return writer.bytes()


def evaluate_node(node, runs):
    """For each output, its array in each run."""
    inputs = [x for x in dict.fromkeys(node.inputs) if x and x.is_data]
    feeds = [[x.arrays[run] for x in inputs] for run in range(runs)]
    results = run_litert(write([node], inputs, node.outputs), feeds)
    return [list(arrays) for arrays in zip(*results, strict=True)]


def disturbed(array, sign):
    """LiteRT's integer kernels round twice, so any layer's result may be a step off."""
    if array.dtype == np.float32:
        return jittered(array, sign * ROUNDING)
    steps = sign * np.random.RandomState(0).choice([-1, 0, 1], array.shape)
    return levels(array + steps, array.dtype, 1, 0)


def tflite_case(g, outputs, cuts=()):
    """`cuts` are values to make inputs of."""
    needed, nodes = set(outputs), []
    for node in reversed(g.nodes):
        if needed.intersection(node.outputs).difference(cuts):
            nodes.insert(0, node)
            needed.update(node.inputs)
    made = {y for node in nodes for y in node.outputs}
    inputs = [x for x in [*g.inputs, *cuts] if x in needed - made]
    model = write(nodes, inputs, outputs, g.byte, g.half_weights)
    feeds = [{x.name: stored(x, g.byte, run) for x in inputs} for run in range(g.runs)]

    def peer(sign):
        return run_litert(model, [[disturbed(x, sign) for x in feed.values()] for feed in feeds])

    aims = [aim for aim in g.aims if aim.nodes <= {node.name for node in nodes}]
    return Case(model, ".tflite", feeds, [y.name for y in outputs], peer, aims=aims)
