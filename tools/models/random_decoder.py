"""A large decoder with random weights, in the operators of onnxruntime-genai's builder.

Its layers have the sizes of Llama 3.2 1B. Each weight goes to the external data as soon as it is
drawn, so making the model takes little memory.
"""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

WIDTH, INNER, HEADS, KV_HEADS, HEAD, VOCABULARY, POSITIONS = 2048, 8192, 32, 8, 64, 32000, 4096
BLOCK = 32  # weights that share a scale
DATA = "model.onnx.data"
MICROSOFT = "com.microsoft"


class Builder:
    def __init__(self, data: BinaryIO, bits: int) -> None:
        self.data, self.bits = data, bits
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def weight(self, value: NDArray[Any]) -> str:
        tensor = TensorProto(
            name=f"weight{len(self.constants)}",
            data_type=helper.np_dtype_to_tensor_dtype(value.dtype),
            dims=value.shape,
            data_location=TensorProto.EXTERNAL,
        )
        place = {"location": DATA, "offset": self.data.tell(), "length": value.nbytes}
        for key, entry in place.items():
            tensor.external_data.add(key=key, value=str(entry))
        self.data.write(value.data)
        self.constants.append(tensor)
        return tensor.name

    def integers(self, value: int | list[int]) -> str:
        name = f"integers{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(value, np.int64), name))
        return name

    def uniform(self, shape: tuple[int, ...], deviation: float) -> str:
        values = self.random.random(shape, np.float32)
        values -= 0.5
        values *= deviation * 12**0.5
        return self.weight(values)

    def op(self, kind: str, *inputs: str, further: tuple[str, ...] = (), **attributes: Any) -> str:
        name = f"{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name, *further], name, **attributes))
        return name

    def linear(self, x: str, k: int, n: int) -> str:
        """Keeps its input's deviation."""
        if self.bits == 32:
            return self.op("MatMul", x, self.uniform((k, n), k**-0.5))
        blocks = (n, k // BLOCK)
        packed = self.random.integers(0, 256, (*blocks, BLOCK // 2), np.uint8)
        # Scales of both signs cancel the mean of the levels -8 to 7, whose deviation is 4.6.
        scales = self.uniform(blocks, k**-0.5 / 4.6)
        sizes: dict[str, Any] = dict(K=k, N=n, bits=4, block_size=BLOCK, accuracy_level=4)
        return self.op("MatMulNBits", x, self.weight(packed), scales, domain=MICROSOFT, **sizes)

    def norm(self, x: str) -> str:
        gains = self.weight(self.random.uniform(0.5, 1.5, WIDTH).astype(np.float32))
        return self.op("SimplifiedLayerNormalization", x, gains, axis=-1, epsilon=1e-5)

    def attention_operands(self) -> list[str]:
        """The last position, the total length and the rotary tables."""
        one = self.integers([1])
        last = self.op("Sub", self.op("ReduceSum", "attention_mask", one, keepdims=0), one)
        total = self.op("Gather", self.op("Shape", "attention_mask"), self.integers(1))
        angles = np.outer(np.arange(POSITIONS), 1e4 ** -(np.arange(0, HEAD, 2) / HEAD))
        lengths = [self.op("Cast", each, to=TensorProto.INT32) for each in (last, total)]
        return lengths + [self.weight(f(angles).astype(np.float32)) for f in (np.cos, np.sin)]

    def layer(self, x: str, index: int, operands: list[str]) -> str:
        normed = self.norm(x)
        attended = self.op(
            "GroupQueryAttention",
            *(self.linear(normed, WIDTH, heads * HEAD) for heads in (HEADS, KV_HEADS, KV_HEADS)),
            *cache_names("past_key_values", index),
            *operands,
            further=cache_names("present", index),
            domain=MICROSOFT,
            num_heads=HEADS,
            kv_num_heads=KV_HEADS,
            do_rotary=1,
        )
        x = self.op("Add", x, self.linear(attended, HEADS * HEAD, WIDTH))
        normed = self.norm(x)
        gate, up = (self.linear(normed, WIDTH, INNER) for _ in range(2))
        gated = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), up)
        return self.op("Add", x, self.linear(gated, INNER, WIDTH))


def cache_names(prefix: str, layer: int) -> tuple[str, str]:
    return f"{prefix}.{layer}.key", f"{prefix}.{layer}.value"


def write(folder: Path, layers: int, bits: int) -> None:
    """`bits` is 4 or 32. The metadata `streamed_bytes` counts the weights that each token reads."""
    with (folder / DATA).open("wb") as data:
        graph = Builder(data, bits)
        x = graph.op("Gather", graph.uniform((VOCABULARY, WIDTH), 1), "input_ids")
        operands = graph.attention_operands()
        table_bytes = data.tell()
        for index in range(layers):
            x = graph.layer(x, index, operands)
        graph.linear(graph.norm(x), WIDTH, VOCABULARY)
        graph.nodes[-1].output[0] = "logits"
        streamed_bytes = data.tell() - table_bytes

    declare = helper.make_tensor_value_info
    batch, length, total = "batch_size", "sequence_length", "total_sequence_length"

    def caches(prefix: str, positions: str) -> list[onnx.ValueInfoProto]:
        names = [name for index in range(layers) for name in cache_names(prefix, index)]
        return [declare(n, TensorProto.FLOAT, [batch, KV_HEADS, positions, HEAD]) for n in names]

    inputs = [
        declare("input_ids", TensorProto.INT64, [batch, length]),
        declare("attention_mask", TensorProto.INT64, [batch, total]),
        *caches("past_key_values", "past_sequence_length"),
    ]
    logits = declare("logits", TensorProto.FLOAT, [batch, length, VOCABULARY])
    outputs = [logits, *caches("present", total)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "random_decoder", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)],
        ir_version=10,
    )
    model.metadata_props.add(key="streamed_bytes", value=str(streamed_bytes))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
