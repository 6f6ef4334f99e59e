"""TFLite's random operators have LiteRT's types, shapes and distributions, but not its numbers."""

import numpy as np
import pytest
from tflite_writer import Writer, litert, table

COUNT = 4000
LOGITS = np.float32([[0, 1, -np.inf, 2], [3, 3, 3, -9]])
OPERATORS = ["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"]


def model(op, dtype=np.int64, **seeds):
    w, options = Writer(), table("RandomOptions", **seeds)
    if op == "MULTINOMIAL":
        w.op(op, [w.input(LOGITS, name="x"), w.constant(COUNT)], [w.output(dtype)], options)
    else:
        w.op(op, [w.input(np.int32([2, COUNT]), name="x")], [w.output()], options)
    return w


def draws(package, writer, **options):
    session = package.InferenceSession(writer.bytes(), **options)
    return np.array([session.run(None, {"x": writer.fed[0]})[0] for _ in range(2)])


@pytest.mark.parametrize(
    ("op", "dtype"), [*((op, np.int64) for op in OPERATORS), ("MULTINOMIAL", np.int32)]
)
def test_the_distribution_is_litert_s(package, tmp_path, op, dtype):
    w = model(op, dtype, seed=1, seed2=2)
    ours, (theirs,) = draws(package, w)[0], litert(w.save(tmp_path), w.fed)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    # Kolmogorov and Smirnov's distance, which by chance passes 0.05 once in 10,000 times.
    for row, expected in zip(np.sort(ours), np.sort(theirs), strict=True):
        below = [np.searchsorted(each, expected, "right") / COUNT for each in (row, expected)]
        assert np.abs(below[0] - below[1]).max() < 0.05


@pytest.mark.parametrize("op", OPERATORS)
def test_seeds(package, op):
    def same(first, second):
        return np.array_equal(
            *(draws(package, model(op, **own), **options) for own, options in (first, second))
        )

    assert not np.array_equal(*draws(package, model(op, seed=1)))
    assert not same(({}, {}), ({}, {}))
    assert same(({}, {"seed": 1}), ({}, {"seed": 1}))
    assert not same(({}, {"seed": 1}), ({}, {"seed": 2}))
    assert same(({"seed2": 5}, {}), ({"seed2": 5}, {}))
    assert not same(({"seed": 5}, {}), ({"seed2": 5}, {}))
