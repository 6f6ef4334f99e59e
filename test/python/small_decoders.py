"""Small decoders with seeded random weights, in the forms that exporters write.

    llama()            Optimum's: rotary embedding, grouped heads, a tied embedding
    genai()            onnxruntime-genai's builder's: GroupQueryAttention and MatMulNBits
    gpt2()             Optimum's: learned positions, LayerNormalization and Gemm
    merged_decoder()   Optimum's If on use_cache_branch; with `encoder()`, or alone

Each takes a Size and gives an onnx.ModelProto. `peer_logits` has ONNX Runtime compute them.
`python small_decoders.py FOLDER` writes them all.
"""

import sys
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx_graphs import MICROSOFT, ints, peer_session

FLOAT, INT64, INT32, BOOL = (getattr(TensorProto, n) for n in ("FLOAT", "INT64", "INT32", "BOOL"))
LOWEST = np.finfo(np.float32).min
HALVES = ("key", "value")


@dataclass(frozen=True)
class Size:
    vocabulary: int = 200
    width: int = 64
    layers: int = 2
    heads: int = 4
    kv_heads: int = 2  # in llama() and genai()
    hidden: int = 160
    positions: int = 2048
    seed: int = 0

    @property
    def head(self):
        return self.width // self.heads


SMALL = Size()


class Builder:
    """Operands are names, or arrays, which become initializers. Branches share `weights`."""

    def __init__(self, size, weights=None, prefix="t"):
        self.size, self.prefix = size, prefix
        self.weights = {} if weights is None else weights
        self.nodes, self.inputs, self.outputs = [], [], []

    def constant(self, value, name=None):
        name = name or f"c{len(self.weights)}"
        self.weights[name] = np.asarray(value)
        return name

    def random(self, name, shape, deviation, mean=0):
        """The same values for the same name and seed."""
        draws = np.random.default_rng([self.size.seed, zlib.crc32(name.encode())])
        return mean + np.float32(deviation) * draws.standard_normal(shape, np.float32)

    def weight(self, name, shape, deviation, mean=0):
        return self.constant(self.random(name, shape, deviation, mean), name)

    def op(self, op_type, *inputs, outputs=1, **attributes):
        if isinstance(outputs, int):
            outputs = [f"{self.prefix}{len(self.nodes)}_{index}" for index in range(outputs)]
        operands = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        name = f"{self.prefix}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, operands, outputs, name, **attributes))
        return outputs[0] if len(outputs) == 1 else outputs

    def input(self, name, kind, *shape):
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, name, *shape):
        self.outputs.append(helper.make_tensor_value_info(name, FLOAT, shape))
        return name

    def cache(self, name, heads, head=None, before="past_sequence_length", after="total"):
        """Declares a cache, and returns the names of its past and its present."""
        head = head or self.size.head
        past = self.input(f"past_key_values.{name}", FLOAT, "batch_size", heads, before, head)
        return past, self.output(f"present.{name}", "batch_size", heads, after, head)

    def extent(self, x, axis):
        return self.op("Gather", self.op("Shape", x), np.int64(axis))

    def linear(self, x, name, inputs, outputs):
        return self.op("MatMul", x, self.weight(name, (inputs, outputs), inputs**-0.5))

    def embedding(self):
        return self.weight("embed_tokens", (self.size.vocabulary, self.size.width), 0.25)

    def tied_logits(self, x, name="logits"):
        return self.op("MatMul", x, self.op("Transpose", self.embedding()), outputs=[name])

    def gain(self, name):
        """The final one has either sign, or a tied embedding would only repeat the last token."""
        deviation, mean = (1, 0) if name == "norm" else (0.2, 1)
        return self.weight(name, (self.size.width,), deviation, mean)

    def rms_norm(self, x, name):
        mean = self.op("ReduceMean", self.op("Pow", x, np.float32(2)), ints(-1))
        root = self.op("Sqrt", self.op("Add", mean, np.float32(1e-5)))
        scaled = self.op("Mul", x, self.op("Div", np.float32(1), root))
        return self.op("Mul", self.gain(name), scaled)

    def layer_norm(self, x, name):
        bias = self.weight(f"{name}.bias", (self.size.width,), 0.1)
        return self.op("LayerNormalization", x, self.gain(name), bias, axis=-1)

    def gated(self, x, name, linear):
        size = self.size
        gate, up = (linear(x, f"{name}.{n}", size.width, size.hidden) for n in ("gate", "up"))
        product = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), up)
        return linear(product, f"{name}.down", size.hidden, size.width)

    def into_heads(self, x, heads, **keywords):
        split = self.op("Reshape", x, ints(0, 0, heads, self.size.head))
        return self.op("Transpose", split, perm=[0, 2, 1, 3], **keywords)

    def heads_of(self, x, name, heads, **keywords):
        product = self.linear(x, name, self.size.width, heads * self.size.head)
        return self.into_heads(product, heads, **keywords)

    def attend(self, q, k, v, bias):
        """Gives the joined heads, and the attention weights."""
        scores = self.op("MatMul", q, self.op("Transpose", k, perm=[0, 1, 3, 2]))
        scores = self.op("Mul", scores, np.float32(self.size.head**-0.5))
        weights = self.op("Softmax", self.op("Add", scores, bias) if bias else scores, axis=-1)
        joined = self.op("Transpose", self.op("MatMul", weights, v), perm=[0, 2, 1, 3])
        return self.op("Reshape", joined, ints(0, 0, self.size.width)), weights

    def as_bias(self, visible):
        return self.op("Where", visible, np.float32(0), LOWEST)

    def visible(self, mask):
        return self.op("Unsqueeze", self.op("Cast", mask, to=BOOL), ints(1, 2))

    def causal_bias(self, before, count, mask=None):
        total = self.op("Add", before, count)
        keys, queries = (self.op("Range", x, total, np.int64(1)) for x in (np.int64(0), before))
        visible = self.op("LessOrEqual", keys, self.op("Unsqueeze", queries, ints(1)))
        return self.as_bias(self.op("And", visible, self.visible(mask)) if mask else visible)

    def model(self):
        weights = [numpy_helper.from_array(value, name) for name, value in self.weights.items()]
        graph = helper.make_graph(self.nodes, "small", self.inputs, self.outputs, weights)
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def causal_ports(b, kv_heads, head=None, positions=True):
    """Declares what all decoders have, and returns each layer's (past, present) of each half."""
    b.input("input_ids", INT64, "batch_size", "sequence_length")
    b.input("attention_mask", INT64, "batch_size", "total")
    if positions:
        b.input("position_ids", INT64, "batch_size", "sequence_length")
    b.output("logits", "batch_size", "sequence_length", b.size.vocabulary)
    return [[b.cache(f"{n}.{h}", kv_heads, head) for h in HALVES] for n in range(b.size.layers)]


def frequencies(size):
    return (1e4 ** -(np.arange(0, size.head, 2) / size.head)).astype(np.float32)


def llama(size=SMALL):
    b = Builder(size)
    caches = causal_ports(b, size.kv_heads)
    x = b.op("Gather", b.embedding(), "input_ids")
    bias = b.causal_bias(b.extent(caches[0][0][0], 2), b.extent("input_ids", 1), "attention_mask")
    positions = b.op("Unsqueeze", b.op("Cast", "position_ids", to=FLOAT), ints(1))
    angles = b.op("Transpose", b.op("MatMul", frequencies(size)[None, :, None], positions),
                  perm=[0, 2, 1])  # fmt: skip
    angles = b.op("Concat", angles, angles, axis=-1)
    cos, sin = (b.op("Unsqueeze", b.op(name, angles), ints(1)) for name in ("Cos", "Sin"))

    def rotated(x):
        half = size.head // 2
        low, high = (b.op("Slice", x, ints(n), ints(n + half), ints(3)) for n in (0, half))
        turned = b.op("Concat", b.op("Neg", high), low, axis=-1)
        return b.op("Add", b.op("Mul", x, cos), b.op("Mul", turned, sin))

    def repeated(x):
        wide = b.op("Unsqueeze", x, ints(2))
        copies = b.op("Expand", wide, ints(1, 1, size.heads // size.kv_heads, 1, 1))
        return b.op("Reshape", copies, ints(0, size.heads, -1, size.head))

    for layer, halves in enumerate(caches):
        normal = b.rms_norm(x, f"{layer}.attention_norm")
        q = rotated(b.heads_of(normal, f"{layer}.query", size.heads))
        k, v = (b.heads_of(normal, f"{layer}.{half}", size.kv_heads) for half in HALVES)
        k, v = (
            repeated(b.op("Concat", past, fresh, axis=-2, outputs=[present]))
            for (past, present), fresh in zip(halves, (rotated(k), v), strict=True)
        )
        attended, _ = b.attend(q, k, v, bias)
        x = b.op("Add", x, b.linear(attended, f"{layer}.out", size.width, size.width))
        x = b.op("Add", x, b.gated(b.rms_norm(x, f"{layer}.mlp_norm"), f"{layer}.mlp", b.linear))
    b.tied_logits(b.rms_norm(x, "norm"))
    return b.model()


def genai(size=SMALL, accuracy_level=0, block=32):
    """As the builder does, it leaves the size of a head open. It writes an accuracy_level of 4."""
    b = Builder(size)
    caches = causal_ports(b, size.kv_heads, "kv_cache_dim", positions=False)

    def linear(x, name, k, n, **keywords):
        real = b.random(name, (n, k // block, block), k**-0.5)
        scales = np.abs(real).max(axis=-1, keepdims=True) / 7
        fields = (np.rint(real / scales) + 8).astype(np.uint8)
        packed = b.constant(fields[..., 0::2] | fields[..., 1::2] << 4, f"{name}.Q4")
        form = {"K": k, "N": n, "bits": 4, "block_size": block, "accuracy_level": accuracy_level}
        return b.op(
            "MatMulNBits", x, packed, scales.reshape(n, -1), **form, **keywords, **MICROSOFT
        )

    def add_and_norm(x, more, name):
        kind = "SkipSimplifiedLayerNormalization"
        outputs = [f"{name}.normal", "", "", f"{name}.sum"]
        b.op(kind, x, more, b.gain(name), epsilon=1e-5, outputs=outputs, **MICROSOFT)
        return outputs[3], outputs[0]

    seen = b.op("ReduceSum", "attention_mask", ints(1))
    last = b.op("Cast", b.op("Sub", seen, ints(1)), to=INT32)
    total = b.op("Cast", b.extent("attention_mask", 1), to=INT32)
    angles = np.arange(size.positions, dtype=np.float32)[:, None] * frequencies(size)
    tables = b.constant(np.cos(angles), "cos_cache"), b.constant(np.sin(angles), "sin_cache")
    x = b.op("Gather", b.embedding(), "input_ids")
    normal = b.op("SimplifiedLayerNormalization", x, b.gain("0.norm"), axis=-1, epsilon=1e-5)
    for layer, halves in enumerate(caches):
        pasts, presents = zip(*halves, strict=True)
        qkv = linear(normal, f"{layer}.qkv", size.width, size.width + 2 * size.kv_heads * size.head)
        form = {"num_heads": size.heads, "kv_num_heads": size.kv_heads, "do_rotary": 1}
        operands = qkv, "", "", *pasts, last, total, *tables
        outputs = [f"{layer}.attended", *presents]
        b.op("GroupQueryAttention", *operands, outputs=outputs, **form, **MICROSOFT)
        attended = linear(outputs[0], f"{layer}.out", size.width, size.width)
        x, normal = add_and_norm(x, attended, f"{layer}.mlp_norm")
        x, normal = add_and_norm(x, b.gated(normal, f"{layer}.mlp", linear), f"{layer + 1}.norm")
    linear(normal, "lm_head", size.width, size.vocabulary, outputs=["logits"])
    return b.model()


def gpt2(size=SMALL):
    b = Builder(size)
    caches = causal_ports(b, size.heads)

    def dense(x, name, inputs, outputs):
        weights = b.weight(name, (inputs, outputs), inputs**-0.5)
        flat = b.op("Reshape", x, ints(-1, inputs))
        product = b.op("Gemm", flat, weights, b.weight(f"{name}.bias", (outputs,), 0.1))
        shape = b.op("Concat", b.op("Shape", x, end=2), ints(outputs), axis=0)
        return b.op("Reshape", product, shape)

    places = b.op("Gather", b.weight("wpe", (size.positions, size.width), 0.25), "position_ids")
    x = b.op("Add", b.op("Gather", b.embedding(), "input_ids"), places)
    bias = b.causal_bias(b.extent(caches[0][0][0], 2), b.extent("input_ids", 1), "attention_mask")
    for layer, halves in enumerate(caches):
        qkv = dense(b.layer_norm(x, f"{layer}.ln_1"), f"{layer}.qkv", size.width, 3 * size.width)
        parts = b.op("Split", qkv, axis=2, num_outputs=3, outputs=3)
        q, *fresh = (b.into_heads(part, size.heads) for part in parts)
        k, v = (
            b.op("Concat", past, new, axis=-2, outputs=[present])
            for (past, present), new in zip(halves, fresh, strict=True)
        )
        x = b.op(
            "Add", x, dense(b.attend(q, k, v, bias)[0], f"{layer}.out", size.width, size.width)
        )
        up = dense(b.layer_norm(x, f"{layer}.ln_2"), f"{layer}.up", size.width, size.hidden)
        gate = b.op("Add", b.op("Erf", b.op("Div", up, np.float32(2**0.5))), np.float32(1))
        gelu = b.op("Mul", b.op("Mul", up, gate), np.float32(0.5))
        x = b.op("Add", x, dense(gelu, f"{layer}.down", size.hidden, size.width))
    shape = b.op("Concat", b.op("Shape", "input_ids"), ints(size.width), axis=0)
    b.tied_logits(b.op("Reshape", b.layer_norm(x, "norm"), shape))
    return b.model()


def encoder(size=SMALL, features=None):
    """It takes tokens and a mask, as T5's does, or `features` by frame, as Whisper's does."""
    b = Builder(size)
    if features:
        frames = b.input("input_features", FLOAT, "batch_size", features, "source_length")
        x = b.linear(b.op("Transpose", frames, perm=[0, 2, 1]), "frames", features, size.width)
        bias = None
    else:
        x = b.op(
            "Gather", b.embedding(), b.input("input_ids", INT64, "batch_size", "source_length")
        )
        bias = b.as_bias(b.visible(b.input("attention_mask", INT64, "batch_size", "source_length")))
    normal = b.layer_norm(x, "encoder.norm")
    heads = (b.heads_of(normal, f"encoder.{name}", size.heads) for name in ("query", *HALVES))
    attended, weights = b.attend(*heads, bias)
    states = b.output("last_hidden_state", "batch_size", "source_length", size.width)
    b.op("Add", x, attended, outputs=[states])
    b.op("Identity", weights, outputs=[b.output("encoder_attentions.0", *[None] * 4)])
    return b.model()


def merged_decoder(size=SMALL, source=True):
    """As in real exports, the branch with a past has no causal mask, and so takes one token."""
    outer = Builder(size)
    outer.input("input_ids", INT64, "batch_size", "sequence_length")
    outer.output("logits", "batch_size", "sequence_length", size.vocabulary)
    if source:
        outer.input("encoder_hidden_states", FLOAT, "batch_size", "source_length", size.width)
        outer.input("encoder_attention_mask", INT64, "batch_size", "source_length")
    for layer in range(size.layers):
        for half in HALVES:
            outer.cache(f"{layer}.decoder.{half}", size.heads)
        for half in HALVES * source:
            outer.cache(f"{layer}.encoder.{half}", size.heads, None, "cross", "cross")

    def branch(has_past):
        b = Builder(size, outer.weights, "then" if has_past else "else")
        before = b.extent("past_key_values.0.decoder.key", 2) if has_past else np.int64(0)
        count = b.extent("input_ids", 1)
        bounds = (b.op("Unsqueeze", n, ints(0)) for n in (before, b.op("Add", before, count)))
        places = b.op("Slice", b.weight("places", (size.positions, size.width), 0.25), *bounds)
        x = b.op("Add", b.op("Gather", b.embedding(), "input_ids"), places)
        presents = []

        def attention(x, name, of, bias):
            normal = b.layer_norm(x, f"{name}.norm")
            halves = []
            for half in HALVES:
                past = f"past_key_values.{name}.{half}"
                if has_past and of:
                    empty = np.zeros((0, size.heads, 1, size.head), np.float32)
                    halves.append(past)
                    presents.append(b.op("Constant", value=numpy_helper.from_array(empty)))
                    continue
                fresh = b.heads_of(of or normal, f"{name}.{half}", size.heads)
                halves.append(b.op("Concat", past, fresh, axis=2) if has_past else fresh)
                presents.append(halves[-1])
            attended, _ = b.attend(b.heads_of(normal, f"{name}.query", size.heads), *halves, bias)
            return b.op("Add", x, b.linear(attended, f"{name}.out", size.width, size.width))

        causal = None if has_past else b.causal_bias(before, count)
        padding = source and b.as_bias(b.visible("encoder_attention_mask"))
        for layer in range(size.layers):
            x = attention(x, f"{layer}.decoder", None, causal)
            if source:
                x = attention(x, f"{layer}.encoder", "encoder_hidden_states", padding)
            x = b.op("Add", x, b.gated(b.layer_norm(x, f"{layer}.norm"), f"{layer}.mlp", b.linear))
        results = [b.tied_logits(b.layer_norm(x, "norm"), f"{b.prefix}_logits"), *presents]
        outputs = [helper.make_tensor_value_info(name, FLOAT, None) for name in results]
        return helper.make_graph(b.nodes, b.prefix, [], outputs)

    flag = outer.input("use_cache_branch", BOOL, 1)
    outputs = [output.name for output in outer.outputs]
    outer.op("If", flag, then_branch=branch(True), else_branch=branch(False), outputs=outputs)
    return outer.model()


def peer_logits(model, tokens, encoder_model=None, source=None, head=SMALL.head):
    """ONNX Runtime's logits of every position, from one run without a past."""
    ids = np.array([tokens], np.int64)
    known = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "position_ids": np.arange(ids.size)[None],
        "use_cache_branch": np.array([False]),
    }
    if encoder_model:
        session = peer_session(encoder_model.SerializeToString())
        source = np.asarray(source)[None]
        feed = dict(zip(session.get_inputs(), (source, np.ones_like(source)), strict=False))
        states = session.run(None, {port.name: value for port, value in feed.items()})[0]
        known["encoder_hidden_states"] = states
        known["encoder_attention_mask"] = np.ones(states.shape[:2], np.int64)
    session = peer_session(model.SerializeToString())
    for port in session.get_inputs():
        if port.name not in known:
            depth = head if isinstance(port.shape[3], str) else port.shape[3]
            known[port.name] = np.zeros((1, port.shape[1], 0, depth), np.float32)
    return session.run(["logits"], {p.name: known[p.name] for p in session.get_inputs()})[0][0]


def write(folder, **models):
    """Saves each model under its keyword, and returns the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, model in models.items():
        (folder / f"{name}.onnx").write_bytes(model.SerializeToString())
    return folder


if __name__ == "__main__":
    target = Path(sys.argv[1])
    for make in (llama, genai, gpt2):
        write(target / make.__name__, model=make())
    write(target / "merged", decoder_model_merged=merged_decoder(source=False))
    write(target / "translator", decoder_model_merged=merged_decoder(), encoder_model=encoder())
