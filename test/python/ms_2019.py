"""Writes .ms files as they were in 2019, slot by slot.

It does not use schema/, so the tests that use it also show that the schema is wire-compatible.
"""

import flatbuffers
import numpy as np

NCHW, NHWC, NC4HW4 = 0, 1, 100
TYPES = {"float32": 0, "float16": 1, "int8": 2, "int32": 3, "uint8": 4, "uint32": 8}

# The fields of each table in slot order, and the operators in tag order. A field is an int unless
# it has a letter: b byte, l long, f float; in upper case, a list.
WINDOW = (
    "kernelW kernelH strideW strideH padMode:b padUp padDown padLeft padRight "
    "dilateW dilateH hasBias:b activationType:b"
)
OPERATORS = {
    "Concat": "axis n",
    "SoftMax": "axis:I",
    "Activation": "type:b",
    "Conv2D": f"format:b group channelIn channelOut {WINDOW}",
    "FusedBatchNorm": "epsilon:f",
    "CaffeBatchNorm": "epsilon:f",
    "Squeeze": "axis:I",
    "BiasAdd": "axis:I",
    "Pooling": "format:b poolingMode:b windowW windowH strideW strideH padMode:b "
    "padUp padDown padLeft padRight caffeMode:b",
    "DepthwiseConv2D": f"format:b channelIn channelMultiplier {WINDOW}",
    "DeDepthwiseConv2D": f"format:b channelIn channelMultiplier {WINDOW}",
    "Resize": "format:b method:b newHeight:l newWidth:l alignCorners:b preserveAspectRatio:b",
    "DetectionPostProcess": "format:b inputSize hScale:f wScale:f xScale:f yScale:f "
    "NmsIouThreshold:f NmsScoreThreshold:f MaxDetections:l "
    "DetectionsPreClass:l MaxClassesPreDetection:l NumClasses:l "
    "UseRegularNms:b",
    "FullConnection": "format:b hasBias:b axis",
    "Mean": "axis:I keepDims:b",
    "DeConv2D": f"format:b group channelIn channelOut {WINDOW}",
    "Scale": "format:b",
    "Reshape": "format:b shape:L",
    "Eltwise": "format:b mode:b",
    "NetOutput": "format:b",
    "Add": "format:b",
    "MatMul": "transposeA:b transposeB:b",
    "StridedSlice": "beginMask endMask ellipsisMask newAxisMask shrinkAxisMask "
    "begin:I end:I stride:I isScale:I",
    "Power": "power:f scale:f shift:f",
    "Slice": "format:b begin:I end:I stride:I",
    "Stack": "axis n isScale:I",
    "Mul": "",
    "Pad": "paddingmode:b paddings:I",
    "Maximum": "format:b",
    "CaffePReLU": "channelShared:b",
    "ArgMax": "axis outMaxValue:b topK keepDims:b axisType",
    "Exp": "",
    "CaffeCrop": "axis:l offsets:L",
    "Range": "start limit delta",
    "ExpandDims": "dim",
    "Tile": "multiples:I",
    "Cast": "srcT dstT",
}
QUANTIZATION = "min:F max:F scale:F zero_point:L dimension"
ELEMENTS = {"b": np.uint8, "i": np.int32, "l": np.int64, "f": np.float32}


def table(builder, fields, values):
    """Here the letter s is a string, t a finished table and T a list of those."""
    kinds = dict((field + ":i").split(":")[:2] for field in fields.split())
    children = {}
    for name, value in values.items():
        kind = kinds[name]
        if value is None:
            continue
        if kind == "s":
            children[name] = builder.CreateString(value)
        elif kind == "t":
            children[name] = value
        elif kind == "T":
            builder.StartVector(4, len(value), 4)
            for item in reversed(value):
                builder.PrependUOffsetTRelative(item)
            children[name] = builder.EndVector()
        elif kind.isupper():
            children[name] = builder.CreateNumpyVector(np.asarray(value, ELEMENTS[kind.lower()]))
    scalars = {
        "b": builder.PrependInt8Slot,
        "i": builder.PrependInt32Slot,
        "l": builder.PrependInt64Slot,
        "f": builder.PrependFloat32Slot,
    }
    builder.StartObject(len(kinds))
    for slot, (name, kind) in enumerate(kinds.items()):
        if name in children:
            builder.PrependUOffsetTRelativeSlot(slot, children[name], 0)
        elif values.get(name) is not None:
            scalars[kind](slot, values[name], 0)
    return builder.EndObject()


class Subgraph:
    def __init__(self, name=None):
        self.name = name
        self.tensors, self.nodes, self.inputs, self.outputs, self.fed = (
            [],
            [],
            [],
            [],
            [],
        )

    def tensor(self, dims, dtype="float32", /, **fields):
        self.tensors.append({"dims": dims, "dataType": TYPES[str(dtype)], **fields})
        return len(self.tensors) - 1

    def like(self, value, **fields):
        return self.tensor(value.shape, value.dtype, **fields)

    def input(self, value, **fields):
        self.fed.append(value)
        self.inputs.append(self.like(value, refCount=999, **fields))
        return self.inputs[-1]

    def constant(self, value, **fields):
        data = np.frombuffer(value.tobytes(), np.uint8)
        return self.like(value, **{"refCount": 999, "data": data, **fields})

    def node(self, op, inputs, outputs, name=None, isLastConv=False, **attributes):
        fields = {
            "name": name or f"node{len(self.nodes)}",
            "tag": list(OPERATORS).index(op) + 1,
            "inputIndex": list(inputs),
            "outputIndex": list(outputs),
            "isLastConv": isLastConv,
        }
        self.nodes.append((op, attributes, fields))

    def write(self, builder):
        tensors, nodes = [], []
        for fields in self.tensors:
            if "quantization" in fields:
                fields = {
                    **fields,
                    "quantization": table(builder, QUANTIZATION, fields["quantization"]),
                }
            layout = "dataType dims:I format refCount offset data:B quantization:t"
            tensors.append(table(builder, layout, fields))
        for op, attributes, fields in self.nodes:
            fields = {"attr": table(builder, OPERATORS[op], attributes), **fields}
            layout = "name:s tag:b attr:t inputIndex:I outputIndex:I isLastConv:b"
            definition = table(builder, layout, fields)
            nodes.append(table(builder, "fmkType opDef:t", {"fmkType": 1, "opDef": definition}))
        layout = "name:s inputIndex:I outputIndex:I mempoolSize nodes:T allTensors:T"
        values = {
            "name": self.name,
            "inputIndex": self.inputs,
            "outputIndex": self.outputs,
        }
        return table(builder, layout, {**values, "nodes": nodes, "allTensors": tensors})


def save(path, *subgraphs, **mempool):
    builder = flatbuffers.Builder()
    values = {"subgraphs": [subgraph.write(builder) for subgraph in subgraphs]}
    if mempool:
        values["mempoolCfg"] = table(builder, "size shiftFactor", mempool)
    builder.Finish(table(builder, "name:s mempoolCfg:t subgraphs:T", values))
    path.write_bytes(builder.Output())
    return path
