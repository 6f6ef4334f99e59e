"""A plan with symbols is right for every shape that passes its guards, and few shapes fail them."""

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
