"""Einsum against NumPy, and the operators of the com.microsoft domain against ONNX Runtime."""

import numpy as np
import pytest
from onnx_graphs import MICROSOFT, Graph, assert_near, save

PADDING = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], np.int32)


def test_einsum(skiff):
    g = Graph()
    expected = []
    for equation, *shapes in [
        ("bhqd,bkhd->bqhk", (2, 3, 4, 5), (2, 6, 3, 5)),
        ("ij,jk,kl", (2, 3), (3, 4), (4, 5)),
        ("...ij,...j->i...", (2, 1, 3, 4), (5, 4)),
        ("iji,j->i", (3, 2, 3), (2,)),
        ("Ba,c", (2, 3), (4,)),
        ("ab,ab->", (3, 1), (3, 4)),
        ("iii", (3, 3, 3)),
        (",a->a", (), (3,)),
    ]:
        operands = [g.values(*shape) for shape in shapes]
        g.output("Einsum", *map(g.feed, operands), equation=equation)
        expected.append(np.asarray(np.einsum(equation, *operands)))
    assert_near(g.run(skiff), expected)


def test_activations_and_normalizations(skiff):
    g = Graph()
    x, skip = g.input(2, 5, 8), g.input(2, 5, 8)
    g.output("Gelu", x, **MICROSOFT)
    g.output("QuickGelu", x, alpha=1.702, **MICROSOFT)
    g.output("FastGelu", x, g.values(8), **MICROSOFT)
    g.output("BiasGelu", x, g.values(8), **MICROSOFT)
    g.output("FusedMatMul", x, skip, alpha=0.5, transB=1, **MICROSOFT)
    g.output("SimplifiedLayerNormalization", x, g.values(8), epsilon=1e-3)
    g.output("SkipSimplifiedLayerNormalization", x, skip, g.values(8), epsilon=1e-3, **MICROSOFT)
    parameters = [g.values(8) for _ in range(3)]
    results = g.op("SkipLayerNormalization", x, skip, *parameters, outputs=4, **MICROSOFT)
    g.outputs += [results[0], results[3]]
    assert_near(g.run(skiff), g.peer())


def test_an_optimized_bert_layer(skiff):
    g = Graph()
    words = g.feed(g.random.integers(0, 20, (2, 5), np.int32))
    segments, mask = g.feed(1 - PADDING), g.feed(PADDING)
    tables = [g.values(rows, 8) for rows in (20, 9, 2)]
    x, lengths = g.output(
        "EmbedLayerNormalization",
        words,
        segments,
        *tables,
        g.values(8),
        g.values(8),
        mask,
        outputs=2,
        **MICROSOFT,
    )
    for padding in (lengths, mask):
        g.output("Attention", x, g.values(8, 24), g.values(24), padding, num_heads=2, **MICROSOFT)
    g.output(
        "Attention", x, g.values(8, 24), g.values(24), num_heads=2, unidirectional=1, **MICROSOFT
    )
    assert_near(g.run(skiff), g.peer())


def test_multi_head_attention(skiff):
    g = Graph()
    q, k, v = (g.input(2, 5, 8) for _ in range(3))
    g.output(
        "MultiHeadAttention",
        q,
        k,
        v,
        g.values(24),
        g.feed(PADDING),
        g.input(1, 2, 5, 5),
        num_heads=2,
        **MICROSOFT,
    )
    past = [g.input(2, 2, 3, 4) for _ in range(2)]
    g.output(
        "MultiHeadAttention",
        q,
        k,
        v,
        None,
        None,
        None,
        *past,
        num_heads=2,
        unidirectional=1,
        outputs=3,
        **MICROSOFT,
    )
    assert_near(g.run(skiff), g.peer())


@pytest.mark.parametrize("positions", [[3], [[4, 2, 0], [1, 2, 3]]])
def test_rotary_embedding(skiff, positions):
    g = Graph()
    operands = g.feed(np.array(positions, np.int64)), g.values(9, 2), g.values(9, 2)
    g.output("RotaryEmbedding", g.input(2, 3, 8), *operands, **MICROSOFT)
    g.output("RotaryEmbedding", g.input(2, 2, 3, 4), *operands, interleaved=1, **MICROSOFT)
    assert_near(g.run(skiff), g.peer())


@pytest.mark.parametrize(("past", "new"), [(0, 6), (6, 1), (4, 3)])
@pytest.mark.parametrize(
    "attributes", [{}, {"local_window_size": 3, "softcap": 2.0}, {"do_rotary": 1}]
)
def test_group_query_attention(skiff, past, new, attributes):
    g = Graph()
    if attributes:
        operands = [g.input(1, new, heads * 32) for heads in (4, 2, 2)]
    else:
        operands = [g.input(1, new, 8 * 32), None, None]
    operands += [g.input(1, 2, past, 32), g.input(1, 2, past, 32)]
    operands += [g.feed(np.array([past + new - 1], np.int32)), np.array(past + new, np.int32)]
    if "do_rotary" in attributes:
        operands += [g.values(12, 8), g.values(12, 8)]
    g.output(
        "GroupQueryAttention",
        *operands,
        num_heads=4,
        kv_num_heads=2,
        outputs=3,
        **attributes,
        **MICROSOFT,
    )
    assert_near(g.run(skiff), g.peer())


def test_options_that_change_nothing(skiff):
    def graph(**attributes):
        g = Graph()
        operands = [g.input(1, 3, 64), g.input(1, 3, 32), g.input(1, 3, 32), None, None]
        operands += [g.feed(np.array([2], np.int32)), np.array(3, np.int32)]
        attributes |= {"num_heads": 2, "kv_num_heads": 1} | MICROSOFT
        g.output("GroupQueryAttention", *operands, outputs=3, **attributes)
        return g

    g = graph(causal=1, qk_output=0, sliding_window_cache=0, k_quant_type="NONE")
    assert_near(g.run(skiff), g.peer())
    g = graph(qk_output=1)
    g.nodes[0].output.append("scores")
    assert_near(g.run(skiff), graph().peer())
    g.outputs.append("scores")
    assert "does not compute" in skiff.refusal("inspect", save(skiff, g.model()))
