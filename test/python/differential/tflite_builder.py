"""Builds a TFLite graph in float32. Each value also has the parameters that would quantize it."""

from dataclasses import dataclass

import numpy as np

from .builder import MOST_ELEMENTS, Builder
from .draw import Value, need
from .tflite_case import evaluate_node, tflite_case

# LiteRT wants these operators' results quantized as their inputs are.
KEEP_QUANTIZATION = """AVERAGE_POOL_2D MAX_POOL_2D RESHAPE TRANSPOSE PAD STRIDED_SLICE SPLIT GATHER
CONCATENATION RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR DEPTH_TO_SPACE SPACE_TO_DEPTH""".split()
FIXED_RANGES = {"LOGISTIC": (1 / 256, 0), "SOFTMAX": (1 / 256, 0), "TANH": (1 / 128, 128)}


@dataclass
class Node:
    name: str
    op: str
    inputs: list
    outputs: list
    options: str | None
    fields: dict


class TfliteBuilder(Builder):
    def __init__(self, family, seed, changing, quantized=False):
        super().__init__(family, seed, changing)
        self.quantized = quantized
        self.byte = self.pick(np.int8, np.int8, np.int8, np.uint8) if quantized else None
        self.half_weights = not quantized and self.chance(0.25)

    def case(self, outputs, cuts=()):
        return tflite_case(self, outputs, cuts)

    def op(self, op, *inputs, options=None, outputs=1, quantization=None, **fields):
        inputs = [x if x is None or isinstance(x, Value) else self.constant(x) for x in inputs]
        results = [Value(self.name("t"), []) for _ in range(outputs)]
        node = Node(results[0].name, op, inputs, results, options, fields)
        for y, arrays in zip(results, evaluate_node(node, self.runs), strict=True):
            y.arrays = arrays
            need(0 < y.size <= MOST_ELEMENTS and np.isfinite(y.range()).all())
            if op in KEEP_QUANTIZATION:
                y.quantization = next(x.quantization for x in inputs if x.quantization)
            elif op in FIXED_RANGES:
                y.quantization = self.parameters(*FIXED_RANGES[op])
            else:
                y.quantization = quantization or self.quantization_for(*y.range())
        self.nodes.append(node)
        self.values += results
        return results[0] if outputs == 1 else results

    def parameters(self, scale, zero_level):
        return np.float32(scale), zero_level + (-128 if self.byte == np.int8 else 0)

    def quantization_for(self, low, high):
        scale = max(high - low, 0.1) / 255
        return self.parameters(scale, round(-low / scale))

    def feed(self, dims, make=None):
        x = super().feed(dims, make)
        x.quantization = self.quantization_for(*x.range())
        return x

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
        c = Value(self.name("c"), [array] * self.runs, is_data=False)
        if array.dtype == np.float32:
            c.quantization = self.quantization_for(*c.range())
        self.constants.append(c)
        return c

    def weights_and_bias(self, x, shape, axis):
        """For a layer whose output channels lie along `axis` of its weights."""
        outputs = shape[axis]
        array = self.normal(shape, np.sqrt(outputs / np.prod(shape)))
        weights, bias = self.constant(array), self.constant(self.normal([outputs], 0.5))
        if self.byte == np.int8:
            peaks = np.abs(np.moveaxis(array, axis, 0)).reshape(outputs, -1).max(axis=1)
            weights.quantization = (peaks if self.chance(0.7) else peaks.max()) / 127, 0, axis
        bias.quantization = weights.quantization[0] * x.quantization[0], 0, 0, np.int32
        return weights, bias
