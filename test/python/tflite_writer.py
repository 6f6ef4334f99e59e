"""Writes small TFLite models with LiteRT's schema, and runs them in LiteRT."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType


def table(name, /, **fields):
    made = getattr(schema, name + "T")()
    for key, value in fields.items():
        assert hasattr(made, key), f"{name} has no {key}"
        setattr(made, key, value)
    return made


def tensor_type(dtype):
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    return getattr(schema.TensorType, name.upper())


def quantized(scales, zero_points=0, axis=0):
    scales = np.atleast_1d(scales).astype(np.float32)
    return table(
        "QuantizationParameters",
        scale=scales,
        zeroPoint=np.broadcast_to(zero_points, scales.shape).astype(np.int64),
        quantizedDimension=axis,
    )


class Writer:
    """A model under construction. Calls go to the newest subgraph."""

    def __init__(self):
        self.model = table(
            "Model",
            version=3,
            operatorCodes=[],
            subgraphs=[],
            signatureDefs=[],
            buffers=[table("Buffer")],
        )
        self.fed = []
        self.begin_subgraph()

    def begin_subgraph(self):
        self.graph = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.model.subgraphs.append(self.graph)

    def tensor(self, dtype=np.float32, shape=(), **fields):
        index = len(self.graph.tensors)
        fields.setdefault("name", f"t{index}")
        self.graph.tensors.append(
            table("Tensor", type=tensor_type(dtype), shape=list(shape), **fields)
        )
        return index

    def stored(self, data, dtype, shape, **fields):
        self.model.buffers.append(table("Buffer", data=np.frombuffer(data, np.uint8)))
        return self.tensor(dtype, shape, buffer=len(self.model.buffers) - 1, **fields)

    def constant(self, value, **fields):
        """Python's integers become int32, and its floats float32."""
        if not isinstance(value, np.ndarray | np.generic):
            value = np.asarray(value)
            value = value.astype(np.float32 if value.dtype.kind == "f" else np.int32)
        return self.stored(value.tobytes(), value.dtype, value.shape, **fields)

    def input(self, value, **fields):
        self.graph.inputs.append(self.tensor(value.dtype, value.shape, **fields))
        if len(self.model.subgraphs) == 1:
            self.fed.append(value)
        return self.graph.inputs[-1]

    def output(self, dtype=np.float32, shape=(), **fields):
        self.graph.outputs.append(self.tensor(dtype, shape, **fields))
        return self.graph.outputs[-1]

    def op(self, name, inputs, outputs, options=None, custom=None):
        code = getattr(schema.BuiltinOperator, "CUSTOM" if custom is not None else name)
        self.model.operatorCodes.append(
            table(
                "OperatorCode",
                builtinCode=code,
                version=2 if name == "BROADCAST_TO" else 1,
                deprecatedBuiltinCode=min(code, 127),
                customCode=name if custom is not None else None,
            )
        )
        op = table(
            "Operator",
            opcodeIndex=len(self.model.operatorCodes) - 1,
            inputs=inputs,
            outputs=outputs,
            customOptions=list(custom) if custom else None,
        )
        kind = type(options).__name__[:-1]
        if hasattr(schema.BuiltinOptions, kind):
            op.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
            op.builtinOptions = options
        elif options is not None:
            op.builtinOptions2Type = getattr(schema.BuiltinOptions2, kind)
            op.builtinOptions2 = options
        self.graph.operators.append(op)

    def sign(self, key, subgraph, inputs, outputs):
        """Adds a signature. Its inputs and outputs map names to tensors."""
        inputs, outputs = (
            [table("TensorMap", name=name, tensorIndex=index) for name, index in each.items()]
            for each in (inputs, outputs)
        )
        fields = {"signatureKey": key, "subgraphIndex": subgraph}
        self.model.signatureDefs.append(
            table("SignatureDef", inputs=inputs, outputs=outputs, **fields)
        )

    def bytes(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, folder):
        path = folder / "model.tflite"
        path.write_bytes(self.bytes())
        return path


def litert(path, inputs, xnnpack=False):
    kernels = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    peer = Interpreter(str(path), num_threads=1, experimental_op_resolver_type=kernels)
    for detail, value in zip(peer.get_input_details(), inputs, strict=True):
        if tuple(detail["shape"]) != value.shape:
            peer.resize_tensor_input(detail["index"], value.shape)
    peer.allocate_tensors()
    for detail, value in zip(peer.get_input_details(), inputs, strict=True):
        peer.set_tensor(detail["index"], value)
    peer.invoke()
    return [peer.get_tensor(detail["index"]) for detail in peer.get_output_details()]


def assert_same(actual, expected, tolerance=1e-5):
    """Floats within `tolerance` of the largest expected magnitude, and all else exactly."""
    assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected]
    for ours, theirs in zip(actual, expected, strict=True):
        if theirs.dtype.kind == "f":
            bound = tolerance * np.abs(theirs).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound)
        else:
            np.testing.assert_array_equal(ours, theirs)
