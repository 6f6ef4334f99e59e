"""The forms of attention that exporters and ONNX Runtime's tools write, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_graphs import MICROSOFT, Graph, assert_near, ints, save


def int32(*values):
    return np.array(values, np.int32)


@pytest.mark.parametrize("queries", [1, 3, 20])
@pytest.mark.parametrize("causal", [0, 1])
def test_queries_are_the_last_keys_of_a_static_cache(skiff, queries, causal):
    g = Graph(opset=24)
    q, k, v = g.input(4, 4, queries, 8), g.input(4, 2, 30, 8), g.input(4, 2, 30, 8)
    counts = g.feed(ints(30, queries + 4, queries, max(queries - 2, 1)))
    g.output("Attention", q, k, v, None, None, None, counts, is_causal=causal)
    g.output("Attention", q, k, v, g.input(queries, 30), None, None, counts, is_causal=causal)
    assert_near(g.run(skiff), g.peer())


@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("fill", [-np.inf, np.finfo(np.float32).min])
@pytest.mark.parametrize("rows", [False, True])
def test_where_hides_keys_that_are_not_finite(skiff, queries, fill, rows):
    g = Graph()
    keys = g.values(1, 2, 16, 20)
    keys[..., 3], keys[..., 11], keys[0, 0, 0, 19] = np.nan, np.inf, -np.inf
    seen = np.tile(np.isfinite(keys).all((0, 1, 2)), (queries if rows else 1, 1))
    scores = g.op("MatMul", g.input(1, 2, queries, 16), g.feed(keys))
    hidden = g.op("Where", g.feed(seen), scores, np.float32(fill))
    weights = g.op("Softmax", g.op("Add", g.op("Mul", hidden, np.float32(0.25)), g.input(20)))
    g.output("MatMul", weights, g.input(1, 2, 20, 16))
    expected = g.peer()
    assert np.isfinite(expected).all()
    assert_near(g.run(skiff), expected)
    assert_near(g.run(skiff, "--kernels", "reference"), expected)
    steps = skiff.json("inspect", save(skiff, g.model()))["steps"]
    assert "StridedAttention" in [step["op"] for step in steps]


def paddings(queries, keys):
    """Every form of mask, each with a sequence that is all padding."""
    mask = np.stack([np.arange(keys) < keys - 1, np.arange(keys) > 1, np.zeros(keys)])
    by_query = mask[:, None] * (np.arange(queries)[:, None] != np.arange(keys))
    return [int32(keys, 2, 0), mask.astype(np.int32), by_query.astype(np.int32)]


# Where all keys are padding, the scores keep only the digits that fit beside -10000.
ALL_PADDING = 1e-3


@pytest.mark.parametrize("past", [None, 0, 3])
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_attention_with_its_projection(skiff, past, unidirectional):
    g = Graph()
    x, weights, bias = g.input(3, 4, 8), g.values(8, 24), g.values(24)
    cache = None if past is None else g.input(2, 3, 2, past, 4)
    keys = 4 + (past or 0)
    attributes = {"num_heads": 2, "unidirectional": unidirectional, "outputs": 2} | MICROSOFT
    g.output("Attention", x, weights, bias, None, cache, rotary_embedding_dim=32, **attributes)
    assert_near(g.run(skiff), g.peer())
    for padding in [*paddings(4, keys), int32(keys, keys - 1, 3, 0, 1, 2)]:
        g.output("Attention", x, weights, bias, g.feed(padding), cache, **attributes)
        g.output(
            "Attention",
            x,
            weights,
            bias,
            g.feed(padding),
            cache,
            mask_filter_value=-2.0,
            **attributes,
        )
    assert_near(g.run(skiff), g.peer(), ALL_PADDING)


@pytest.mark.parametrize(("queries", "keys"), [(1, 6), (3, 6), (4, 4), (6, 3)])
@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("form", ["plain", "cached", "past"])
def test_multi_head_attention(skiff, queries, keys, unidirectional, form):
    g = Graph()
    shape = (3, 2, keys, 4) if form == "cached" else (3, keys, 8)
    operands = [g.input(3, queries, 8), g.input(*shape), g.input(*shape), g.values(24)]
    past = [g.input(3, 2, 2, 4) for _ in range(2)] if form == "past" else []
    total = keys + 2 * bool(past)
    attributes = {"num_heads": 2, "unidirectional": unidirectional, "outputs": 3} | MICROSOFT
    g.output(
        "MultiHeadAttention", *operands, None, g.input(1, 2, queries, total), *past, **attributes
    )
    assert_near(g.run(skiff), g.peer())
    for padding in paddings(queries, total):
        g.output("MultiHeadAttention", *operands, g.feed(padding), None, *past, **attributes)
    assert_near(g.run(skiff), g.peer(), ALL_PADDING)


def test_an_empty_batch_with_a_mask(skiff):
    g = Graph()
    operands = [*(g.input(0, 3, 8) for _ in range(3)), None, g.feed(np.zeros((0, 3), np.int32))]
    g.output("MultiHeadAttention", *operands, num_heads=2, **MICROSOFT)
    assert_near(g.run(skiff), g.peer())


def test_keys_beyond_a_length_are_not_read(skiff):
    g = Graph()
    q, k, v = (g.input(2, 9, 8) for _ in range(3))
    g.output("MultiHeadAttention", q, k, v, None, g.feed(int32(4, 9)), num_heads=2, **MICROSOFT)
    expected = g.peer()
    g.feeds[v][0, 4:] = np.nan
    assert_near(g.run(skiff), expected)


def test_multi_head_attention_gives_its_scores(skiff):
    g = Graph()
    operands = [
        g.input(1, 3, 8),
        g.input(1, 5, 8),
        g.input(1, 5, 8),
        None,
        None,
        g.input(1, 2, 3, 5),
    ]
    scores = g.output("MultiHeadAttention", *operands, num_heads=2, outputs=4, **MICROSOFT)[3]
    g.declared[scores] = helper.make_tensor_value_info(scores, TensorProto.FLOAT, None)
    assert_near(g.run(skiff), g.peer())


def test_packed_operands_are_the_same_as_separate_ones(skiff):
    packed, separate = Graph(), Graph()
    qkv = packed.values(2, 5, 2, 3, 4)
    q, k, v = (qkv[:, :, :, index].reshape(2, 5, 8) for index in range(3))
    attributes = {"num_heads": 2} | MICROSOFT
    packed.output("MultiHeadAttention", packed.feed(qkv), **attributes)
    packed.output("MultiHeadAttention", packed.feed(q), packed.feed(qkv[:, :, :, 1:]), **attributes)
    separate.output("MultiHeadAttention", *map(separate.feed, (q, k, v)), **attributes)
    assert_near(packed.run(skiff), separate.peer() * 2)


def grouped(g, past, queries, new=None, total=None, more=(), **attributes):
    """`more` are the inputs from the rotary tables on."""
    new = queries if new is None else new
    total = total or past + new
    operands = [g.input(1, queries, 64), g.input(1, new, 32), g.input(1, new, 32)]
    operands += [g.input(1, 2, past, 16), g.input(1, 2, past, 16)]
    operands += [g.feed(int32(total - 1)), g.feed(np.int32(total)), *more]
    attributes |= {"num_heads": 4, "kv_num_heads": 2, "outputs": 3} | MICROSOFT
    return g.output("GroupQueryAttention", *operands, **attributes)


@pytest.mark.parametrize("queries", [1, 3])
@pytest.mark.parametrize("rotates", [0, 1])
def test_a_layer_that_shares_its_cache(skiff, queries, rotates):
    g = Graph()
    grouped(g, 5, queries, new=0, more=[g.values(9, 8), g.values(9, 8)], do_rotary=rotates)
    assert_near(g.run(skiff), g.peer())


@pytest.mark.parametrize(("past", "queries"), [(0, 4), (5, 1)])
def test_options_of_grouped_attention(skiff, past, queries):
    g = Graph()
    grouped(g, past, queries, kv_cache_bit_width=0, qk_norm_epsilon=0.1, k_quant_type="NONE")
    grouped(g, past, queries, causal=0)
    grouped(g, past, queries, smooth_softmax=1)
    grouped(g, past, queries, more=[None] * 4 + [g.values(4)], local_window_size=2)
    assert_near(g.run(skiff), g.peer())


@pytest.mark.parametrize(("past", "positions"), [(0, [4, 1, 7]), (2, [4, 1, 7])])
def test_given_positions(skiff, past, positions):
    g = Graph()
    grouped(g, past, 3, more=[g.values(9, 8), g.values(9, 8), g.feed([positions])], do_rotary=1)
    assert_near(g.run(skiff), g.peer())


def test_a_padded_chunk_of_queries(skiff):
    g = Graph()
    more = [g.values(9, 8), g.values(9, 8), *[None] * 7, g.feed(int32(2))]
    grouped(g, 8, 4, total=5, more=more, do_rotary=1)
    valid = [np.s_[:, :2], np.s_[:, :, :5], np.s_[:, :, :5]]
    ours, theirs = (
        [y[rows] for y, rows in zip(results, valid, strict=True)]
        for results in (g.run(skiff), g.peer())
    )
    assert_near(ours, theirs)


def test_norms_of_queries_and_keys(skiff):
    fused, plain = Graph(), Graph()
    weights = [np.linspace(0.5, high, 16, dtype=np.float32) for high in (2, 3)]
    grouped(fused, 3, 2, more=[None] * 7 + weights, qk_norm_epsilon=0.01, k_norm_epsilon=0.2)
    grouped(plain, 3, 2)
    for name, weight, epsilon in zip(("x0", "x1"), weights, (0.01, 0.2), strict=True):
        heads = plain.feeds[name].reshape(1, 2, -1, 16)
        heads *= weight / np.sqrt(np.mean(heads**2, -1, keepdims=True) + epsilon)
    assert_near(fused.run(skiff), plain.peer())


@pytest.mark.parametrize("capacity", [4, 7])
@pytest.mark.parametrize(("before", "queries"), [(0, 3), (0, 10), (3, 1), (7, 1), (10, 1), (9, 6)])
def test_a_cache_that_holds_only_a_window(skiff, capacity, before, queries):
    g = Graph()
    total = before + queries
    attributes = {"local_window_size": 4, "sliding_window_cache": 1, "do_rotary": 1}
    grouped(
        g, capacity, queries, total=total, more=[g.values(20, 8), g.values(20, 8)], **attributes
    )
    held = total
    while held > capacity:
        held -= capacity - 3
    ours, theirs = ([y, k[:, :, :held], v[:, :, :held]] for y, k, v in (g.run(skiff), g.peer()))
    assert_near(ours, theirs)


def test_a_quantized_cache_is_refused(skiff):
    g = Graph()
    grouped(g, 2, 1, k_quant_type="PER_TENSOR")
    assert "a quantized cache" in skiff.refusal("inspect", save(skiff, g.model()))


@pytest.mark.parametrize("layout", [0, 1])
def test_rotation_by_three_positions(skiff, layout):
    g = Graph()
    operands = g.feed(g.random.integers(0, 9, (3, 2, 5))), g.values(9, 8), g.values(9, 8)
    attributes = {"mrope_section": [4, 3, 1], "mrope_layout": layout} | MICROSOFT
    g.output("MRotaryEmbedding", g.input(2, 3, 5, 16), *operands, interleaved=1, **attributes)
    attributes |= {"num_heads": 2, "rotary_embedding_dim": 16}
    g.output("MRotaryEmbedding", g.input(2, 5, 48), *operands, **attributes)
    assert_near(g.run(skiff), g.peer())


@pytest.mark.parametrize(("queries", "keys", "values"), [(4, 2, 2), (2, 2, 4), (4, 1, 2)])
def test_a_layer_of_linear_attention(skiff, queries, keys, values):
    g = Graph()
    gates = (
        g.input(2, 3, values),
        g.values(values),
        -np.abs(g.values(values)),
        g.input(2, 3, values),
    )
    decay, beta = g.output("LinearAttentionGate", *gates, outputs=2, **MICROSOFT)
    operands = [g.input(2, 3, queries * 4), g.input(2, 3, keys * 4), g.input(2, 3, values * 6)]
    operands += [g.input(2, values, 4, 6), decay, beta]
    attributes = {"q_num_heads": queries, "kv_num_heads": values, "state_window": 0} | MICROSOFT
    y, _ = g.output("LinearAttention", *operands, outputs=2, **attributes)
    y = g.output("GatedRMSNorm", y, g.values(6), g.input(2, 3, 24), epsilon=0.01, **MICROSOFT)
    g.output("GatedAdd", y, g.input(2, 3, 24), g.input(2, 3, 1), **MICROSOFT)
    operands = y, g.values(3, 1, 3), g.values(3)
    attributes = {"ndim": 1, "outputs": 2} | MICROSOFT
    g.output("CausalConvWithState", *operands, g.input(2, 3, 2), activation="silu", **attributes)
    g.output("CausalConvWithState", *operands, dilation=2, **attributes)
    assert_near(g.run(skiff), g.peer())
