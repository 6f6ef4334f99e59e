"""A plan with symbols is right for every shape that passes its guards, and few shapes fail them."""

import re

import numpy as np
import pytest
from onnx_graphs import assert_near, ints, peer_session
from test_changing_shapes import saved, values


def compiles(package, path, feeds, **options):
    """How many plans the feeds take in one session, whose results must be ONNX Runtime's."""
    session, peer = package.InferenceSession(path, **options), peer_session(path.read_bytes())
    for feed in feeds:
        assert_near(session.run(None, feed), peer.run(None, feed), 1e-4)
    return session.compiles


def test_open_channels_leave_the_area_open(package, tmp_path):
    text = "g (float[?,?,?,?] x) => (y) { y = Conv<strides = [2, 2]>(x, w) }"
    feeds = [{"x": values(2, 3, side, side + 2)} for side in range(4, 12)]
    assert compiles(package, saved(tmp_path, text, w=values(4, 3, 3, 3)), feeds) == 2


def test_unnamed_batches_are_not_taken_for_a_length(package, tmp_path):
    text = "g (float[?,?,4] a, float[?,4,?] b) => (y) { y = MatMul(a, b) }"
    sizes = (3, 3, 3), (2, 4, 4), (3, 5, 2), (4, 2, 6)
    feeds = [{"a": values(b, m, 4), "b": values(b, 4, n)} for b, m, n in sizes]
    assert compiles(package, saved(tmp_path, text), feeds) == 2


def test_backward_slice_to_a_computed_end(package, tmp_path):
    text = """g (float[n] x) => (y) {
      length = Shape(x)
      end = Div(length, three)
      y = Slice(x, last, end, last, last)
    }"""
    path = saved(tmp_path, text, three=ints(3), last=ints(-1))
    assert compiles(package, path, [{"x": values(n)} for n in (6, 9, 4, 20, 1)]) == 2


def test_convolution_of_an_empty_sequence(package, tmp_path):
    """ONNX Runtime refuses it. By the specification it has (0 + 2 - 3) / 1 + 1 positions."""
    text = "g (float[1,2,n] x) => (y) { y = Conv<pads = [1, 1]>(x, w) }"
    session = package.InferenceSession(saved(tmp_path, text, w=values(4, 2, 3)))
    for n in (3, 5, 0, 4):
        assert session.run(None, {"x": values(1, 2, n)})[0].shape == (1, 4, n)


def test_selection_of_empty_slices(package, tmp_path):
    text = "g (float[n,3] x, bool[3] keep) => (y) { y = Compress<axis = 1>(x, keep) }"
    feeds = [{"x": values(n, 3), "keep": np.array([True, False, True])} for n in (0, 2, 4, 0)]
    compiles(package, saved(tmp_path, text), feeds)


@pytest.mark.parametrize("counts", [(3, 1, 3), (1, 3, 1)])
def test_output_whose_guarded_count_changes(package, tmp_path, counts):
    """The sum takes a count of 1 or 3, so a plan has a fixed extent for the selection."""
    text = """g (float[4] x, bool[4] keep) => (kept, y) {
      kept = Compress<axis = 0>(x, keep)
      y = Add(kept, w)
    }"""
    feeds = [{"x": values(4), "keep": np.arange(4) < n} for n in counts]
    compiles(package, saved(tmp_path, text, w=values(3)), feeds)


def test_suppression_of_more_and_of_fewer_boxes_than_it_keeps(package, tmp_path):
    text = """g (float[1,n,4] boxes, float[1,1,n] scores) => (y) {
      y = NonMaxSuppression(boxes, scores, most)
    }"""
    feeds = [{"boxes": values(1, n, 4), "scores": values(1, 1, n)} for n in (9, 8, 3, 20)]
    assert compiles(package, saved(tmp_path, text, most=ints(5)), feeds) == 2


def test_unpooling_follows_the_area(package, tmp_path):
    text = """g (float[1,2,h,w] x) => (y) {
      small, places = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
      y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(small, places)
    }"""
    feeds = [{"x": values(1, 2, n, n + 2)} for n in (4, 6, 10, 8)]
    assert compiles(package, saved(tmp_path, text), feeds) == 2


def test_deformable_convolution_follows_the_area(package, tmp_path):
    """Without offsets it is a plain convolution."""
    text = """g (float[1,2,h,w] x, float[1,18,h,w] offsets) => (y, plain) {
      y = DeformConv<pads = [1, 1, 1, 1]>(x, w, offsets)
      plain = Conv<pads = [1, 1, 1, 1]>(x, w)
    }"""
    session = package.InferenceSession(saved(tmp_path, text, w=values(4, 2, 3, 3)))
    for n in (4, 6, 3, 8):
        feed = {"x": values(1, 2, n, n + 1), "offsets": np.zeros((1, 18, n, n + 1), np.float32)}
        y, plain = session.run(None, feed)
        assert_near([y], [plain], 1e-4)
    assert session.compiles == 2


def test_extents_of_one_in_turn(package, tmp_path):
    path = saved(tmp_path, "g (float[a,b,c] x) => (y) { y = Relu(x) }")
    shapes = (1, 1, 1), (2, 1, 1), (1, 2, 1), (1, 1, 2), (2, 2, 1), (2, 1, 2), (1, 2, 2), (2, 2, 2)
    assert compiles(package, path, [{"x": values(*shape)} for shape in shapes]) == 4


def test_indices_as_large_as_their_data(package, tmp_path):
    text = """g (float[?,5] x, int64[?,2] places, float[?,2] updates) => (y) {
      y = ScatterElements<axis = 1>(x, places, updates)
    }"""
    feeds = [
        {"x": values(n, 5), "places": np.tile(ints(3, 1), (n, 1)), "updates": values(n, 2)}
        for n in range(2, 7)
    ]
    assert compiles(package, saved(tmp_path, text), feeds) == 2


def test_budget_of_a_block_that_a_count_takes_over(package, tmp_path):
    """Each refusal names a larger budget, until one suffices."""
    text = """g (float[n,8] x, float[m,k] other) => (y) {
      soft = Softplus(x)
      best = ReduceMax<keepdims = 0>(soft, zero)
      keep = Greater(best, threshold)
      places = NonZero(keep)
      columns = Squeeze(places, zero)
      kept = Gather<axis = 1>(soft, columns)
      flat = Reshape(kept, all)
      shares = Softmax(flat)
      shape = Shape<end = 1>(kept)
      rows = Concat<axis = 0>(shape, all)
      back = Reshape(shares, rows)
      y = Mul(back, other)
    }"""
    path = saved(tmp_path, text, zero=ints(0), all=ints(-1), threshold=np.float32(0))
    feeds = [{"x": values(n, 8), "other": values(n, 8)} for n in (5, 40)]
    budget, largest = 1, {"x": (40, 8), "other": (40, 8)}
    while True:
        try:
            compiles(package, path, feeds, memory_budget=budget, max_shape=largest)
            break
        except package.LimitExceeded as refusal:
            asked = int(re.findall(r"needs (\d+) bytes", str(refusal))[0])
        assert asked > budget
        budget = asked


def test_bytes_stay_bytes_over_an_open_area(package, tmp_path):
    text = """g (uint8[1,8,h,w] x) => (y) {
      real = DequantizeLinear(x, scale)
      peaks = MaxPool<kernel_shape = [2, 2]>(real)
      levels = QuantizeLinear(peaks, scale)
      again = DequantizeLinear(levels, scale)
      mean = GlobalAveragePool(again)
      y = QuantizeLinear(mean, scale)
    }"""
    path = saved(tmp_path, text, scale=np.float32(0.5))
    session, peer = package.InferenceSession(path), peer_session(path.read_bytes())
    for side in 4, 6, 10, 2:  # an odd number of peaks has no tie for a mean
        feed = {"x": (values(1, 8, side, side) * 100 + 100).astype(np.uint8)}
        assert_near(session.run(None, feed), peer.run(None, feed))
    assert session.compiles == 2
    assert not {"Quantize", "Dequantize"} & {step.op for step in session.steps}


def test_a_recurrence_over_no_steps_still_gives_its_state(package, tmp_path):
    text = """g (float[n,2,3] x) => (y, last) { y, last = RNN<hidden_size = 4>(x, w, r) }"""
    path = saved(tmp_path, text, w=values(1, 4, 3), r=values(1, 4, 4))
    session = package.InferenceSession(path)
    for n in (3, 5, 0):
        y, last = session.run(None, {"x": values(n, 2, 3)})
    assert y.shape == (0, 1, 2, 4)
    np.testing.assert_array_equal(last, np.zeros((1, 2, 4)))
