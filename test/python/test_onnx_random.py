"""Random operators: their distributions against the formulas, and when their numbers repeat."""

import math

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_graphs import Graph, assert_near, floats, ints, save, untyped

COUNT = 40_000
# Kolmogorov's bound, which a true sample of that size passes 9,999 times in 10,000.
LARGEST_GAP = 2.23 / math.sqrt(COUNT)
SEED = "--seed", "7"


def gap(sample, cdf):
    return np.abs(cdf(np.sort(sample.ravel())) - (np.arange(sample.size) + 0.5) / sample.size).max()


def normal_cdf(z):
    return (1 + np.vectorize(math.erf)(z / math.sqrt(2))) / 2


def test_uniform_and_normal(skiff):
    g = Graph()
    like = g.input(COUNT // 8, 8, dtype=np.float64)
    g.output("RandomUniform", shape=[COUNT], low=-2.0, high=6.0)
    g.output("RandomUniformLike", like)
    g.output("RandomNormal", shape=[COUNT + 1], mean=3.0, scale=0.5, dtype=TensorProto.DOUBLE)
    g.output("RandomNormalLike", g.feed(np.zeros(COUNT, np.int32)), dtype=TensorProto.FLOAT)
    results = g.run(skiff, *SEED)
    assert [(y.dtype, y.shape) for y in results] == [
        (np.float32, (COUNT,)),
        (np.float64, (COUNT // 8, 8)),
        (np.float64, (COUNT + 1,)),
        (np.float32, (COUNT,)),
    ]
    cdfs = [lambda x: (x + 2) / 8, lambda x: x, lambda x: normal_cdf((x - 3) / 0.5), normal_cdf]
    assert max(map(gap, results, cdfs)) < LARGEST_GAP
    # Neither neighbours nor nodes follow each other.
    streams = [y.ravel()[start:][: COUNT - 1] for y in results for start in (0, 1)]
    assert np.abs(np.corrcoef(streams) - np.eye(8)).max() < 4.5 / math.sqrt(COUNT)


def test_rounding_never_reaches_the_upper_bound(skiff):
    g = Graph()
    g.output("RandomUniformLike", g.input(COUNT, dtype=np.float16))
    (y,) = g.run(skiff, *SEED)
    assert y.dtype == np.float16
    assert y.min() > 0
    assert y.max() == np.nextafter(np.float16(1), np.float16(0))


def test_bernoulli_multinomial_and_dropout(skiff):
    g = Graph()
    chances = floats(0, 0.1, 0.7, 1)
    g.output("Bernoulli", g.feed(np.tile(chances, (COUNT, 1))))
    logits = floats(1, -np.inf, 2, 0, 1000, 1000, -np.inf, -1000).reshape(2, 4)
    g.output("Multinomial", g.feed(logits), sample_size=COUNT)
    x = g.values(COUNT)
    g.output("Dropout", g.feed(x), np.float32(0.25), np.bool_(True), outputs=2)
    ones, classes, dropped, kept = g.run(skiff, *SEED)
    assert (ones.dtype, classes.dtype, kept.dtype) == (np.float32, np.int32, np.bool_)
    np.testing.assert_allclose(ones.mean(0), chances, atol=LARGEST_GAP)
    assert not ones[:, 0].any() and ones[:, 3].all()
    weights = np.exp(logits - logits.max(1, keepdims=True))
    shares = np.stack([np.bincount(row, minlength=4) for row in classes]) / COUNT
    np.testing.assert_allclose(shares, weights / weights.sum(1, keepdims=True), atol=LARGEST_GAP)
    assert not shares[weights == 0].any()
    assert abs(kept.mean() - 0.75) < LARGEST_GAP
    assert_near([dropped], [np.where(kept, x / np.float32(0.75), 0)])


def noise(**attributes):
    g = Graph()
    g.output("RandomNormalLike", g.input(4), **attributes)
    model = g.model()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    return model.SerializeToString()


def draws(package, model, **options):
    session = package.InferenceSession(model, **options)
    return [
        session.run(None, {"x0": np.zeros(n, np.float32)})[0][:4].tolist() for n in (4, 4, 9, 4)
    ]


def test_a_seed_repeats_sessions_but_not_runs(package):
    first = draws(package, noise(), seed=0)
    assert len(set(map(tuple, first))) == len(first)
    assert first == draws(package, noise(), seed=0, threads=2, optimize=False)
    assert not any(run in first for run in draws(package, noise(), seed=1))
    assert draws(package, noise()) != draws(package, noise())
    assert draws(package, noise(seed=3.0)) == draws(package, noise(seed=3.0), seed=5)
    assert draws(package, noise(seed=3.0)) != draws(package, noise(seed=4.0))


@pytest.mark.parametrize("is_unrolled", [False, True])
def test_each_iteration_draws_anew(skiff, is_unrolled):
    g = Graph()
    nodes = [
        helper.make_node("Identity", ["goes"], ["goes_on"]),
        helper.make_node("RandomUniform", [], ["drawn"], shape=[2]),
    ]
    inputs = [
        helper.make_tensor_value_info("index", TensorProto.INT64, []),
        helper.make_tensor_value_info("goes", TensorProto.BOOL, []),
    ]
    body = helper.make_graph(nodes, "body", inputs, [untyped("goes_on"), untyped("drawn")])
    condition = np.bool_(True) if is_unrolled else g.feed(True)
    g.output("Loop", np.int64(6), condition, body=body)
    (rows,) = g.run(skiff, *SEED)
    assert len(set(rows.ravel())) == 12


def test_a_converted_model_draws_the_same_and_verifies(skiff):
    g = Graph()
    x = g.op("Conv", g.input(1, 3, 6, 6), g.values(4, 3, 3, 3))
    g.output("Add", g.op("Mul", g.op("RandomNormalLike", x), g.op("RandomUniformLike", x)), x)
    converted = skiff.folder / "model.ms"
    skiff("convert", save(skiff, g.model()), "-o", converted)
    assert_near(skiff.run(converted, g.feeds, *SEED), g.run(skiff, *SEED), 0)
    skiff("verify", converted)


def test_noise_of_a_counted_shape(skiff):
    g = Graph()
    found = g.op("Cast", g.op("NonZero", g.feed(ints(1, 0, 1, 1, 0))), to=TensorProto.FLOAT)
    g.output("Floor", g.op("Add", g.op("RandomUniformLike", found), found))
    assert_near(g.run(skiff, *SEED), [floats(0, 2, 3)[None]])


def test_noise_that_decides_a_length(package):
    """As a speech model draws the durations of its sounds."""
    g = Graph()
    drawn = g.op("RandomUniformLike", g.input(50), low=1.0, high=9.0)
    durations = g.output("Cast", drawn, to=TensorProto.INT64)
    g.output("RandomNormalLike", g.op("ConstantOfShape", g.op("ReduceSum", durations)))

    def runs():
        session = package.InferenceSession(g.model().SerializeToString(), seed=1)
        return [session.run(None, g.feeds) for _ in range(4)]

    first = runs()
    assert all(audio.shape == (lengths.sum(),) for lengths, audio in first)
    assert len({tuple(lengths) for lengths, _ in first}) == 4
    assert_near(sum(runs(), []), sum(first, []), 0)
