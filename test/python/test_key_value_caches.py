"""Key-value caches in each exporter's form, against ONNX Runtime, which is given the past."""

import numpy as np
import pytest
from onnx import helper, parser
from onnx_graphs import MICROSOFT, Graph, assert_near, ints, peer_session, save

HEADS, KEY_HEADS, DEPTH, ROOM = 6, 2, 16, 700
WIDTH = HEADS * DEPTH
LOWEST = np.finfo(np.float32).min
# Of the largest value, for rounding K and V to 11 and to 8 bits.
TOLERANCES = {"float32": 2e-5, "float16": 1e-3, "int8": 2e-2}


class Decoder(Graph):
    """Two layers. The inputs are x, a mask of ones and zeros, and then the caches."""

    def __init__(self, form: str, change: str = "") -> None:
        super().__init__(opset=24)
        self.form, self.change = form, change
        x, self.mask = self.input(1, 1, WIDTH), self.feed(ints(1)[None])
        self.room = ROOM if form == "scatter" else 0
        self.pasts = [self.input(1, KEY_HEADS, self.room, DEPTH) for _ in range(4)]
        angles = np.arange(ROOM, dtype=np.float32)[:, None] * self.values(DEPTH // 2)
        self.tables = [self.operand(f(angles)) for f in (np.cos, np.sin)]
        self.total = self.op("Shape", self.mask, start=1)
        self.start = self.op("Sub", self.total, self.op("Shape", x, start=1, end=2))
        self.batch = self.op("Shape", x, end=1)
        presents: list[str] = []
        for pasts in (self.pasts[:2], self.pasts[2:]):
            qkv = [self.project(x, heads) for heads in (HEADS, KEY_HEADS, KEY_HEADS)]
            y, *made = getattr(self, form)(*qkv, *pasts)
            presents += made
            x = self.op("Add", x, y)
        self.outputs = [x, *presents]
        for name in self.outputs:
            self.declared[name] = helper.make_tensor_value_info(name, 1, None)
        self.ties = dict(zip(presents, self.pasts, strict=True))
        self.proto = self.model()
        names = [(1, "new"), (1, "total")] + [(2, "past")] * 4
        for declared, (axis, name) in zip(self.proto.graph.input, names, strict=True):
            extents = declared.type.tensor_type.shape.dim
            extents[0].dim_param = "batch"
            if name != "past" or not self.room:
                extents[axis].dim_param = name

    def project(self, x: str, heads: int) -> str:
        return str(self.op("MatMul", x, self.values(WIDTH, heads * DEPTH) / 4))

    def split(self, x: str) -> str:
        heads = self.op("Reshape", x, ints(0, 0, -1, DEPTH))
        return str(self.op("Transpose", heads, perm=[0, 2, 1, 3]))

    def join(self, y: str) -> str:
        return str(self.op("Reshape", self.op("Transpose", y, perm=[0, 2, 1, 3]), ints(0, 0, -1)))

    def positions(self, start: str | np.ndarray) -> str:
        ends = (self.op("Squeeze", end) for end in (start, self.total))
        return str(self.op("Range", *ends, np.int64(1)))

    def rotate(self, x: str) -> str:
        rows = [self.op("Gather", table, self.positions(self.start)) for table in self.tables]
        cos, sin = (self.op("Concat", row, row, axis=-1) for row in rows)
        if self.change == "unequal halves":
            cos = self.op("Concat", *rows, axis=-1)
        cut = 4 if self.change == "other cut" else DEPTH // 2
        first, second = (
            self.op("Slice", x, ints(begin), ints(end), ints(3))
            for begin, end in ((0, cut), (cut, DEPTH))
        )
        parts = [self.op("Neg", second), first]
        if self.change == "other sign":
            parts = [second, self.op("Neg", first)]
        turned = self.op("Mul", self.op("Concat", *parts, axis=-1), sin)
        return str(self.op("Add", self.op("Mul", x, cos), turned))

    def repeat(self, cache: str) -> str:
        group = HEADS // KEY_HEADS
        if self.change == "heads take turns":
            return str(self.op("Tile", cache, ints(1, group, 1, 1)))
        wide = self.op("Expand", self.op("Unsqueeze", cache, ints(2)), ints(1, 1, group, 1, 1))
        return str(self.op("Reshape", wide, ints(0, HEADS, -1, DEPTH)))

    def concat(self, q: str, k: str, v: str, past_k: str, past_v: str) -> tuple[str, ...]:
        """As PyTorch and Optimum write it."""
        k = self.op("Concat", past_k, self.rotate(self.split(k)), axis=2)
        v = self.op("Concat", past_v, self.split(v), axis=2)
        rows = self.op("Unsqueeze", self.positions(self.start), ints(1))
        kept = self.op("Unsqueeze", self.op("Cast", self.mask, to=9), ints(1, 2))
        seen = self.op("And", self.op("LessOrEqual", self.positions(ints(0)), rows), kept)
        keys = self.op("Transpose", self.repeat(k), perm=[0, 1, 3, 2])
        scores = self.op(
            "MatMul", self.rotate(self.split(q)), self.op("Mul", keys, np.float32(0.25))
        )
        scores = self.op("Add", scores, self.op("Where", seen, np.float32(0), LOWEST))
        weights = self.op("Softmax", scores)
        if self.change == "no softmax":
            weights = self.op("Mul", weights, weights)
        return self.join(self.op("MatMul", weights, self.repeat(v))), k, v

    def ends(self) -> str:
        return str(self.op("ReduceSum", self.mask, ints(1), keepdims=0))

    def grouped(self, *operands: str) -> tuple[str, ...]:
        """As onnxruntime-genai's builder writes it."""
        last = self.op("Cast", self.op("Sub", self.ends(), ints(1)), to=6)
        total = self.op("Cast", self.op("Squeeze", self.total), to=6)
        attributes = {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, "do_rotary": 1}
        if self.change == "window":
            attributes |= {"local_window_size": 20, "rotary_interleaved": 1}
        inputs = (*operands, last, total, *self.tables)
        return tuple(self.op("GroupQueryAttention", *inputs, outputs=3, **attributes, **MICROSOFT))

    def scatter(self, q: str, k: str, v: str, past_k: str, past_v: str) -> tuple[str, ...]:
        """The standard's cache of a fixed length."""
        starts = self.op("Expand", self.start, self.batch)
        k = self.op("TensorScatter", past_k, self.split(k), starts)
        v = self.op("TensorScatter", past_v, self.split(v), starts)
        y = self.op("Attention", self.split(q), k, v, None, None, None, self.ends())
        return self.join(y), k, v


class Pair:
    """A session with its caches, and ONNX Runtime with arrays for them."""

    def __init__(self, package, skiff, decoder: Decoder, batch: int = 1, **options) -> None:
        self.decoder, self.batch = decoder, batch
        self.tolerance = TOLERANCES[options.get("cache_type", "float32")]
        self.path = save(skiff, decoder.proto)
        bounds = dict.fromkeys(decoder.pasts, (batch, KEY_HEADS, ROOM, DEPTH))
        self.options = {"state": decoder.ties, "max_shape": bounds} | options
        self.session = package.InferenceSession(self.path, **self.options)
        self.peer = peer_session(decoder.proto.SerializeToString())
        self.caches = [np.zeros((batch, KEY_HEADS, decoder.room, DEPTH), np.float32)] * 4
        self.mask = np.zeros((batch, 0), np.int64)

    def feeds(self, count: int) -> dict[str, np.ndarray]:
        mask = np.pad(self.mask, ((0, 0), (0, count)), constant_values=1)
        return {"x0": self.decoder.values(self.batch, count, WIDTH), "x1": mask}

    def step(self, count: int, padding: slice = slice(0)) -> None:
        feeds = self.feeds(count)
        self.mask = feeds["x1"]
        self.mask[-1, padding] = 0
        pasts = dict(zip(self.decoder.pasts, self.caches, strict=True))
        expected = self.peer.run(None, feeds | pasts)
        self.caches = expected[1:]
        actual = self.session.run(None, feeds)
        if self.decoder.form == "grouped":  # what it computes for padding means nothing
            for row, ends in enumerate(self.mask.sum(axis=1)):
                for each in (actual, expected):
                    each[0][row, ends:] = 0
                    for cache in each[1:]:
                        cache[row, :, ends:] = 0
        assert_near(actual, expected, self.tolerance)

    def truncate(self, length: int) -> None:
        self.mask = self.mask[:, :length]
        if not self.decoder.room:
            self.session.truncate_caches(length)
            self.caches = [cache[:, :, :length].copy() for cache in self.caches]

    def ops(self) -> list[str]:
        return [step.op for step in self.session.steps]


@pytest.mark.parametrize("cache_type", TOLERANCES)
@pytest.mark.parametrize("form", ["concat", "grouped", "scatter"])
def test_two_plans_serve_every_turn(package, skiff, form, cache_type):
    pair = Pair(package, skiff, Decoder(form), cache_type=cache_type, threads=2)
    for count in (7, 1, 1, 128, 3, 2, 128, 128, 128, 1, 70, 1):
        pair.step(count)
        ops = pair.ops()
        assert (ops.count("CacheAppend"), ops.count("StridedAttention")) == (4, 2)
        assert ops.count("Rotate") == (0 if form == "scatter" else 4)
        assert not {"CacheRead", "Transpose", "Pad", "TensorScatter", "Softmax"} & set(ops)
    for length in (300, 5, 0):
        pair.truncate(length)
        for count in (9, 1, 1):
            pair.step(count)
    # Where no cache grows, the very first plan has no symbols.
    assert pair.session.compiles == (3 if form == "scatter" else 2)
    flags = [f"--state={present}={past}" for present, past in pair.decoder.ties.items()]
    shapes = skiff.json("inspect", pair.path, *flags, "--cache-type", cache_type)["shapes"]
    assert [(c["in_place"], c["type"]) for c in shapes["caches"]] == [(True, cache_type)] * 4


@pytest.mark.parametrize("cache_type", ["float32", "int8"])
@pytest.mark.parametrize("form", ["concat", "grouped"])
def test_a_batch_with_padding(package, skiff, form, cache_type):
    pair = Pair(package, skiff, Decoder(form), 3, cache_type=cache_type, max_shape={})
    # On the left, the first queries see no key. On the right, later tokens overwrite the padding.
    pair.step(250, slice(0, 70) if form == "concat" else slice(200, 250))
    for _ in range(9):  # past the room that a cache starts with
        pair.step(1)
    assert "CacheRead" not in pair.ops()


@pytest.mark.parametrize(
    "change",
    ["unequal halves", "other cut", "other sign", "heads take turns", "no softmax", "window"],
)
def test_graphs_that_differ_in_a_detail(package, skiff, change):
    decoder = Decoder("grouped" if change == "window" else "concat", change)
    pair = Pair(package, skiff, decoder)
    for count in (5, 1, 40, 1, 2):
        pair.step(count)
    assert ("Rotate" in pair.ops()) != change.startswith("other")


def test_a_cache_with_other_readers_stays_float32(package, skiff):
    pair = Pair(package, skiff, Decoder("concat", "no softmax"), cache_type="int8")
    pair.tolerance = TOLERANCES["float32"]
    for count in (20, 1, 1):
        pair.step(count)
    flags = [f"--state={present}={past}" for present, past in pair.decoder.ties.items()]
    shown = skiff("inspect", pair.path, *flags, "--cache-type", "int8").stdout
    assert "grows in place; float32, since not only attention reads it" in shown


@pytest.mark.parametrize("cache_type", TOLERANCES)
def test_a_state_is_restored_exactly(package, skiff, cache_type):
    pair = Pair(package, skiff, Decoder("concat"), cache_type=cache_type)
    pair.step(30)
    pair.step(1)
    state, feeds = pair.session.save_state(), pair.feeds(1)
    expected = pair.session.run(None, feeds)
    for session in (pair.session, package.InferenceSession(pair.path, **pair.options)):
        session.restore_state(state)
        assert session.save_state() == state
        assert_near(session.run(None, feeds), expected, 0)


def test_the_model_may_name_the_type(package, skiff):
    decoder = Decoder("concat")
    flags = [f"--state={present}={past}" for present, past in decoder.ties.items()]

    def types(*more: str) -> set[str]:
        found = skiff.json("inspect", save(skiff, decoder.proto), *flags, *more)
        return {cache["type"] for cache in found["shapes"]["caches"]}

    assert types() == {"float32"}
    helper.set_model_props(decoder.proto, {"skiff.cache_type": "float16"})
    assert (types(), types("--cache-type", "int8")) == ({"float16"}, {"int8"})
    helper.set_model_props(decoder.proto, {"skiff.cache_type": "int3"})
    assert "int3" in skiff.refusal("inspect", save(skiff, decoder.proto), *flags)


@pytest.mark.parametrize("cache_type", ["float32", "int8"])
def test_a_failed_run_takes_back_what_it_has_overwritten(package, skiff, cache_type):
    pair = Pair(package, skiff, Decoder("scatter"), cache_type=cache_type)
    pair.step(10)
    state = pair.session.save_state()
    pair.truncate(4)
    feeds = pair.feeds(3)
    feeds["x1"][0, 0] = ROOM
    with pytest.raises(package.Error, match="key length"):
        pair.session.run(None, feeds)
    assert pair.session.save_state() == state
    pair.step(3)


@pytest.mark.parametrize("origin", ["grown", "restored", "given"])
def test_a_cache_that_is_longer_than_its_sequence_still_grows(package, skiff, origin):
    pair = Pair(package, skiff, Decoder("grouped"))
    pair.step(9)
    state = pair.session.save_state()
    pair.mask = pair.mask[:, :4]
    if origin != "grown":
        pair.session = package.InferenceSession(pair.path, **pair.options)
    if origin == "restored":
        pair.session.restore_state(state)
    if origin == "given":
        pasts = dict(zip(pair.decoder.pasts, pair.caches, strict=True))
        pair.session.run(None, pair.feeds(1) | pasts)
    for _ in range(8):
        pair.step(1)
    pair.truncate(3)
    pair.step(1)


HISTORY = """<ir_version: 10, opset_import: ["" : 21]>
history (float[1,2,n,16] x, float[1,2,past,16] k) => (float[1,2,total,16] k2)
    <int64[1] begin = {-4}, int64[1] end = {99}, int64[1] axis = {2}> { %s }"""
WHOLE = "k2 = Concat<axis = 2>(k, x)"
WINDOW = "all = Concat<axis = 2>(k, x) k2 = Slice(all, begin, end, axis)"


@pytest.mark.parametrize(("body", "counts"), [(WHOLE, [3, 0]), (WINDOW, [1, 1, 1, 1, 1, 3, 1])])
@pytest.mark.parametrize("length", [0, 2])
def test_a_cache_is_cut_after_a_run_that_kept_its_length(package, skiff, body, counts, length):
    path, values = save(skiff, parser.parse_model(HISTORY % body)), Graph().values
    session = package.InferenceSession(path, state={"k2": "k"})
    for count in counts:
        (before,) = session.run(None, {"x": values(1, 2, count, 16)})
    session.truncate_caches(length)
    x = values(1, 2, 1, 16)
    assert_near(session.run(None, {"x": x}), [np.concatenate([before[:, :, :length], x], 2)], 0)


@pytest.mark.parametrize(
    ("body", "given", "count"), [(WHOLE, 5, 0), (WINDOW, 4, 2), (WINDOW, 6, 2)]
)
@pytest.mark.parametrize("length", [0, 2, "reset"])
def test_a_cache_that_the_caller_replaces_stays_one(package, skiff, body, given, count, length):
    path, values = save(skiff, parser.parse_model(HISTORY % body)), Graph().values
    session = package.InferenceSession(path, state={"k2": "k"})
    for _ in range(2):
        session.run(None, {"x": values(1, 2, 1, 16)})
    (before,) = session.run(None, {"x": values(1, 2, count, 16), "k": values(1, 2, given, 16)})
    if length == "reset":
        session.reset_state()
        length = 0
    else:
        session.truncate_caches(length)
    x = values(1, 2, 1, 16)
    assert_near(session.run(None, {"x": x}), [np.concatenate([before[:, :, :length], x], 2)], 0)


def test_a_state_that_no_attention_reads_is_not_rounded(package, skiff):
    path = save(skiff, parser.parse_model(HISTORY % WHOLE))
    session = package.InferenceSession(path, state={"k2": "k"}, cache_type="float16")
    x = Graph().values(1, 2, 3, 16) * 1e6
    for count in (1, 2):
        assert_near(session.run(None, {"x": x}), [np.concatenate([x] * count, 2)], 0)


MERGED = """<ir_version: 10, opset_import: ["" : 21]>
merged (float[1,2,n,16] x, float[1,2,frames,16] source, float[1,2,past,16] own,
        float[1,2,%(axis)s,16] cross, bool[1] use_cache)
    => (float[1,2,n,16] y, float[1,2,total,16] own2, float[1,2,%(axis)s,16] cross2) {
  y, own2, cross2 = If(use_cache) <
    then_branch = later () => (y1, k1, c1) {
      k1 = Concat<axis = 2>(own, x)
      t1 = Transpose<perm = [0, 1, 3, 2]>(k1)
      s1 = MatMul(x, t1)
      p1 = Softmax(s1)
      m1 = MatMul(p1, k1)
      u1 = Transpose<perm = [0, 1, 3, 2]>(cross)
      r1 = MatMul(m1, u1)
      w1 = Softmax(r1)
      y1 = MatMul(w1, cross)
      c1 = %(kept)s
    },
    else_branch = first () => (y0, k0, c0) {
      k0 = Neg(x)
      c0 = Sin(source)
      y0 = Abs(x)
    }>
}"""


@pytest.mark.parametrize("cache_type", ["float32", "float16"])
@pytest.mark.parametrize("axis", ["frames", "frames_out"])
@pytest.mark.parametrize("kept", ["Identity(cross)", "Constant<value = float[0,2,1,16] {}>()"])
def test_a_merged_decoder_only_reads_its_cross_cache(package, skiff, kept, axis, cache_type):
    model = parser.parse_model(MERGED % {"axis": axis, "kept": kept})
    peer, values = peer_session(model.SerializeToString()), Graph().values
    ties = {"own2": "own", "cross2": "cross"}
    session = package.InferenceSession(save(skiff, model), state=ties, cache_type=cache_type)
    for frames in (300, 300, 20):
        session.reset_state()
        own = cross = values(1, 2, 0, 16)
        source = values(1, 2, frames, 16)
        for step in range(6):
            x = values(1, 2, 1 if step else 3, 16)
            feeds = {"x": x, "source": source, "use_cache": np.array([step != 0])}
            y, own, made = peer.run(None, feeds | {"own": own, "cross": cross})
            cross = cross if step else made
            assert_near(session.run(None, feeds), [y, own, cross], TOLERANCES[cache_type])
            if step in (0, 3):
                session.truncate_caches(2)
                own = own[:, :, :2].copy()
        assert [step.op for step in session.steps] == ["CacheAppend"] + ["StridedAttention"] * 2


THREE_AXES = """<ir_version: 10, opset_import: ["" : 21]>
merged (float[2,n,16] x, float[2,frames,16] source, float[2,past,16] own, float[2,a,16] cross,
        bool[1] use_cache) => (float[2,n,s] y, float[2,total,16] own2, float[2,b,16] cross2) {
  own2, cross2 = If(use_cache) <
    then_branch = later () => (k1, c1) { k1 = Concat<axis = 1>(own, x) c1 = Identity(cross) },
    else_branch = first () => (k0, c0) { k0 = Neg(x) c0 = Sin(source) }>
  keys = Transpose<perm = [0, 2, 1]>(cross2)
  y = MatMul(x, keys)
}"""


def test_a_cross_cache_of_three_axes_is_not_cut(package, skiff):
    model = parser.parse_model(THREE_AXES)
    peer, values = peer_session(model.SerializeToString()), Graph().values
    session = package.InferenceSession(save(skiff, model), state={"own2": "own", "cross2": "cross"})
    for frames in (9, 300, 5):
        session.reset_state()
        own = cross = values(2, 0, 16)
        source = values(2, frames, 16)
        for step in range(6):
            feeds = {"x": values(2, 1, 16), "source": source, "use_cache": np.array([step != 0])}
            _, own, cross = expected = peer.run(None, feeds | {"own": own, "cross": cross})
            assert_near(session.run(None, feeds), expected)
            if step == 3:
                session.truncate_caches(2)
                own = own[:, :2].copy()


HALF = """<ir_version: 10, opset_import: ["" : 23]>
half (float16[1,2,n,16] x, float16[1,2,past,16] k, float16[1,2,past,16] v)
    => (float16[1,2,n,16] y, float16[1,2,total,16] k2, float16[1,2,total,16] v2) {
  z = Neg(x)
  y, k2, v2 = Attention(x, x, z, "", k, v)
}"""


def test_a_cache_that_is_declared_float16_is_read_in_place(package, skiff):
    model = parser.parse_model(HALF)
    peer, values = peer_session(model.SerializeToString()), Graph().values
    session = package.InferenceSession(save(skiff, model), state={"k2": "k", "v2": "v"})
    k = v = values(1, 2, 0, 16, dtype=np.float16)
    for count in (9, 1, 1, 20):
        feeds = {"x": values(1, 2, count, 16, dtype=np.float16)}
        _, k, v = expected = peer.run(None, feeds | {"k": k, "v": v})
        assert_near(session.run(None, feeds), expected, 2e-3)
        assert "CacheRead" not in [step.op for step in session.steps]
