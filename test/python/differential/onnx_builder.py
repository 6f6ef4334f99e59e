"""Builds an ONNX graph. `g.Relu(x)` adds a node; numbers and arrays become initializers."""

import functools

import numpy as np
from onnx import helper

from .builder import MOST_ELEMENTS, Builder
from .draw import Value, is_fixed, need
from .onnx_case import onnx_case
from .onnx_peer import evaluate_node


class OnnxBuilder(Builder):
    def __init__(self, family, seed, changing, half=False, quantized=False):
        super().__init__(family, seed, changing)
        self.opset = self.pick(13, 13, 17, 18, 20, 21, 23, 23)
        self.half, self.quantized = half, quantized
        self.byte = self.pick(np.int8, np.uint8)
        # A cache ends up full, or its capacity may equal the depth of its heads.
        self.cache_unit = self.pick(1, 1, 8, 16, 32)
        self.recipes = {}
        self.declares = self.pick("names", "names", "no names", "ranks") if changing else "names"

    def case(self, outputs, cuts=()):
        return onnx_case(self, outputs, cuts)

    def __getattr__(self, op_type):
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return functools.partial(self.op, op_type)

    def op(self, op_type, *inputs, outputs=1, arrays=None, **attributes):
        """`arrays` stands for the result of a node that the peer cannot compute on its own."""
        inputs = [x if x is None or isinstance(x, Value) else self.constant(x) for x in inputs]
        names = [self.name("t") for _ in range(outputs)]
        operands = [x.name if x else "" for x in inputs]
        node = helper.make_node(op_type, operands, names, names[0], **attributes)
        computed = [arrays] if arrays else evaluate_node(node, self.opset, inputs)
        results = [Value(*pair) for pair in zip(names, computed, strict=True)]
        need(all(y.size <= MOST_ELEMENTS for y in results))
        self.nodes.append(node)
        self.values += results
        return results[0] if outputs == 1 else results

    def representable(self, array):
        if self.half and array.dtype == np.float32:
            finite = np.where(np.isinf(array), array, np.clip(array, -65504, 65504))
            return finite.astype(np.float16).astype(np.float32)
        return array

    def constant(self, value):
        """Python's floats become float32, and its integers int64."""
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        arrays = [self.representable(array)] * self.runs
        self.constants.append(Value(self.name("c"), arrays, is_data=False))
        return self.constants[-1]

    def feed(self, dims, make=None):
        return super().feed(
            dims, lambda s: self.representable(np.asarray((make or self.normal)(s)))
        )

    def weight(self, shape, deviation=0.5, mean=0.0):
        """A random constant, which layers sometimes share."""
        recipe = tuple(shape), deviation, mean
        if self.recipes.get(recipe) not in self.constants or self.chance(0.7):
            self.recipes[recipe] = self.constant(self.normal(*recipe))
        return self.recipes[recipe]

    def about(self, number):
        """The number in some rank, or as a near miss another."""
        factor = self.pick(1.02, 0.5, -1) if self.chance(0.06) else 1
        return self.constant(
            np.full(self.pick((), (), (), (), (1,), (1, 1)), factor * float(number))
        )

    def operand(self, x, deviation=0.5, mean=0.0, along=None):
        """A constant or an input that broadcasts to `x`, mostly varying `along` one axis."""
        axes = range(x.rank)
        varying = self.pick([1], [x.rank - 1], [], self.shuffled(axes)[:2], axes)
        if along is not None and self.chance(0.8):
            varying = [along % x.rank]
        dims = [each if axis in varying else 1 for axis, each in enumerate(x.dims)]
        while dims[:1] == [1] and self.chance(0.6):
            del dims[0]
        if is_fixed(dims) and self.chance(0.9):
            return self.weight(dims, deviation, mean)
        return self.feed(dims, lambda shape: self.normal(shape, deviation, mean))

    def commuted(self, op_type, a, b):
        return self.op(op_type, *self.shuffled([a, b]))

    def product(self, *factors):
        """The factors multiplied in any order."""
        return functools.reduce(functools.partial(self.commuted, "Mul"), self.shuffled(factors))

    def axis(self, x, axis):
        """The axis, counted from either end."""
        return axis % x.rank - self.pick(0, x.rank)

    def reduce(self, op_type, x, axes, **attributes):
        if self.opset >= 18 or op_type == "ReduceSum":
            return self.op(op_type, x, axes, **attributes)
        return self.op(op_type, x, axes=axes, **attributes)

    def transpose(self, x, *order):
        return self.Transpose(x, perm=order)

    def slice(self, x, axis, start, end, step=1):
        return self.Slice(x, [start], [end], [self.axis(x, axis)], [step])

    def extent_of(self, dim):
        """A list of one extent, read from a tensor's shape if it is open."""
        if isinstance(dim, int):
            return self.constant([dim])
        source = next((x for x in self.values[::-1] + self.inputs if dim in x.dims), None)
        need(source)
        return self.Gather(self.Shape(source), [source.dims.index(dim)])

    def shape(self, dims):
        return dims if is_fixed(dims) else self.Concat(*map(self.extent_of, dims), axis=0)

    def reshape(self, x, dims):
        return self.Reshape(x, self.shape(dims))

    def quantization_for(self, x):
        """A scale and a zero point: an earlier layer's if they nearly fit, or else new ones."""
        low, high = x.range()
        need(np.isfinite(high - low) and high > low)
        known = [y.quantization for y in self.values if y.quantization]
        if known and 0.5 < known[-1][0] * 255 / (high - low) < 3 and self.chance(0.5):
            return known[-1]
        byte = self.byte if self.chance(0.93) else self.pick(np.int8, np.uint8)
        scale = np.float32((high - low) / 255 * self.random.uniform(0.8, 1.2))
        return scale, byte(min(round(-low / scale), 255) + np.iinfo(byte).min)

    def rounded(self, x, mismatches=0.04):
        """In a quantized graph, mostly `x` quantized and dequantized, at times with two scales."""
        if not self.quantized or x.quantization or self.chance(0.1):
            return x
        scale, zero_point = self.quantization_for(x)
        levels = self.QuantizeLinear(x, scale, zero_point)
        if self.chance(mismatches):
            scale *= np.float32(1.25)
        y = self.DequantizeLinear(levels, scale, zero_point)
        y.quantization = scale, zero_point
        return y
