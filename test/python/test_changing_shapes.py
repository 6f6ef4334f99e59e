"""Shapes that change from run to run, extents that a run counts, and caches in exporters' forms."""

import numpy as np
import onnx
import pytest
from conftest import unpublished
from onnx import parser
from onnx_graphs import assert_near, peer_session

EXTENTS = (
    "count-in-branch count-in-einsum count-meets-fixed-extent count-reshaped durations "
    "few-keypoints few-masks fill-to-fixed list-in-loop masked-assignment"
)


def saved(folder, text, **weights):
    model = parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def values(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


@pytest.mark.parametrize("name", EXTENTS.split())
def test_counted_extents_fit_a_small_budget(skiff, data, name):
    case = unpublished(data / "cases" / "extents" / name)
    inputs = [np.load(path) for path in sorted(case.glob("input*.npy"))]
    results = skiff.run(case / "model.onnx", inputs, "--memory-budget", "64MiB")
    assert_near(results, [np.load(case / "expected0.npy")], 1e-4)


@pytest.mark.parametrize("name", ["position-slice", "length-modulo"])
def test_what_follows_from_the_length_of_a_state(package, data, name):
    path = unpublished(data / "cases" / "state" / f"{name}.onnx")
    session = package.InferenceSession(path, state={"present": "past"})
    peer, past = peer_session(path.read_bytes()), np.zeros((1, 0, 4), np.float32)
    names = [output.name for output in peer.get_outputs()]
    for step in range(20):
        x = values(1, 1, 4, seed=step)
        expected = peer.run(None, {"x": x, "past": past})
        past = expected[names.index("present")]
        assert_near(session.run(None, {"x": x}), expected)
    assert session.compiles == 1


MERGED = """
merged (float[1,n,8] x, float[1,2,past_length,head] past, bool[1] use_cache)
    => (float[1,n,8] y, float[1,2,total_length,head] present) {
  split = Constant<value = int64[4] {1, -1, 2, 4}>()
  joined = Constant<value = int64[3] {1, -1, 8}>()
  heads = Reshape(x, split)
  q = Transpose<perm = [0, 2, 1, 3]>(heads)
  y, present = If(use_cache) <
    then_branch = later () => (y1, k1) {
      k1 = Concat<axis = 2>(past, q)
      t1 = Transpose<perm = [0, 1, 3, 2]>(k1)
      s1 = MatMul(q, t1)
      p1 = Softmax(s1)
      m1 = MatMul(p1, k1)
      b1 = Transpose<perm = [0, 2, 1, 3]>(m1)
      y1 = Reshape(b1, joined)
    },
    else_branch = first () => (y0, k0) {
      k0 = Identity(q)
      y0 = Neg(x)
    }>
}"""


def test_a_merged_decoder_grows_its_cache_in_place(package, tmp_path):
    path = saved(tmp_path, MERGED)
    peer = peer_session(path.read_bytes())
    session = package.InferenceSession(
        path, state={"present": "past"}, max_shape={"past": (1, 2, 400, 4)}
    )
    for prompt in (3, 5, 4):
        session.reset_state()
        past = np.zeros((1, 2, 0, 4), np.float32)
        for step in range(30):
            x = values(1, 1 if step else prompt, 8, seed=step)
            feeds = {"x": x, "use_cache": np.array([step != 0])}
            y, past = peer.run(None, feeds | {"past": past})
            assert_near(session.run(None, feeds), [y, past])
    assert [step.op for step in session.steps] == ["CacheAppend", "StridedAttention"]
    assert session.compiles <= 3


def test_inspect_shows_symbols_stages_and_caches(skiff, tmp_path):
    path = saved(
        tmp_path,
        """g (float[rows,4] x, float[old,4] a, float[old,4] b)
          => (int64[2,n] y, float[new,4] a2, float[new,4] b2) {
          found = NonZero(x)
          y = Neg(found)
          one = Constant<value = float[1,4] {1, 2, 3, 4}>()
          a2 = Concat<axis = 0>(a, one)
          b2 = Concat<axis = 0>(one, b)
        }""",
    )
    flags = [path, "--state", "a2=a", "--state", "b2=b", "--max-extent", "found=9"]
    shapes = skiff.json("inspect", *flags, "--max-shape", "x=64x4")["shapes"]
    assert "old" in shapes["symbols"]
    assert [(s["name"], s["max_extent"]) for s in shapes["stages"]] == [("found", 9)]
    assert [(c["name"], c["in_place"]) for c in shapes["caches"]] == [("a", True), ("b", False)]
    skiff("convert", *flags, "-o", tmp_path / "model.ms")
    shown = skiff("inspect", tmp_path / "model.ms").stdout
    assert 'has found "found", at most 9' in shown
    assert '"b" is copied in each run: its Concat does not join the state itself' in shown
    assert "int64 [2,found]" in shown


def test_packed_weights_do_not_pile_up(package, tmp_path):
    weights = values(96, 96, 3, 3)
    path = saved(
        tmp_path, "g (float[1,96,h,w] x) => (y) { y = Conv<pads = [1, 1, 1, 1]>(x, k) }", k=weights
    )
    sizes = np.random.default_rng(0).integers(2, 60, (40, 2))
    for first in range(8):
        session = package.InferenceSession(path, cache=tmp_path / "cache")
        for height, width in sizes[first:]:
            session.run(None, {"x": np.zeros((1, 96, height, width), np.float32)})
        assert session.compiles <= 5
        # The largest of Winograd's forms has 64 numbers for 9.
        assert session.weight_bytes < 7.5 * weights.nbytes
    (file,) = (tmp_path / "cache").iterdir()
    assert file.stat().st_size < 12 * weights.nbytes


@pytest.mark.parametrize("new_axis", [0, 1])
@pytest.mark.parametrize("axis", [0, 1, -1, -2])
def test_a_loop_appends_to_a_list(package, tmp_path, axis, new_axis):
    path = saved(
        tmp_path,
        f"""g (float[n,2,3] x, float[2,3] first) => (float[] y, float[2,3] sum, int64 count) {{
          start = SequenceConstruct(first)
          shape = Shape<end = 1>(x)
          trips = Squeeze(shape)
          list, sum = Loop(trips, , start, first) <body = body (
              int64 i, bool on, seq(float[]) rows, float[2,3] before
            ) => (bool still, seq(float[]) more, float[2,3] after) {{
              still = Identity(on)
              row = Gather(x, i)
              after = Add(before, row)
              one_more = SequenceInsert(rows, row)
              more = SequenceInsert(one_more, after)
            }}>
          y = ConcatFromSequence<axis = {axis}, new_axis = {new_axis}>(list)
          count = SequenceLength(list)
        }}""",
    )
    session, peer = package.InferenceSession(path), peer_session(path.read_bytes())
    for rows in (3, 5, 1, 8):
        feeds = {"x": values(rows, 2, 3), "first": values(2, 3, seed=1)}
        assert_near(session.run(None, feeds), peer.run(None, feeds))
    assert session.compiles == 2


@pytest.mark.parametrize("fitting", ["then_branch", "else_branch"])
def test_a_branch_that_fits_only_some_counts(package, tmp_path, fitting):
    other = {"then_branch": "else_branch", "else_branch": "then_branch"}[fitting]
    path = saved(
        tmp_path,
        f"""g (float[5] x, float[2] pair, bool flag) => (float[n] y) {{
          zero = Constant<value = float {{0}}>()
          keep = Greater(x, zero)
          kept = Compress(x, keep)
          y = If(flag) <{fitting} = a () => (p) {{ p = Add(kept, pair) }},
                        {other} = b () => (q) {{ q = Neg(kept) }}>
        }}""",
    )
    session, adds = package.InferenceSession(path), np.array(fitting == "then_branch")
    pair, two, three = (np.float32(v) for v in ([10, 20], [1, 0, 2, 0, 0], [1, 0, 2, 3, 0]))
    for _ in range(2):
        assert session.run(None, {"x": two, "pair": pair, "flag": adds})[0].tolist() == [11, 22]
        with pytest.raises(package.RunFailed, match="branch does not fit.*do not broadcast"):
            session.run(None, {"x": three, "pair": pair, "flag": adds})
        assert session.run(None, {"x": three, "pair": pair, "flag": ~adds})[0].size == 3


def test_only_the_first_run_prepares_under_prepared_only(package, tmp_path):
    path = saved(tmp_path, "g (float[n] x) => (float[n] y) { y = Neg(x) }")
    session = package.InferenceSession(path, prepared_only=True)
    x = values(3)
    assert_near(session.run(None, {"x": x}), [-x])
    with pytest.raises(Exception, match="prepared_only"):
        session.run(None, {"x": values(30)})
    assert_near(session.run(None, {"x": x}), [-x])


def test_a_transform_of_any_length_fits_the_prepared_arena(package, tmp_path):
    path = saved(tmp_path, "g (float[1,n,1] x) => (float[1,n,2] y) { y = DFT(x) }")
    session = package.InferenceSession(path, prepared_only=True, max_shape={"x": (1, 1024, 1)})
    for length in (1024, 1021, 1000, 67):  # the primes are too large for the fast kernel
        x = values(1, length, 1)
        y = np.fft.fft(x[..., 0])
        expected = np.stack([y.real, y.imag], -1).astype(np.float32)
        assert_near(session.run(None, {"x": x}), [expected])


@pytest.mark.parametrize(
    "bounds", [{}, {"x": (1, 64, 400)}, {"z": (4,)}, {"x": (1, 64, 400), "z": (4,)}], ids=str
)
def test_reproducible_bits_do_not_depend_on_earlier_shapes(package, tmp_path, bounds):
    text = "g (float[1,64,n] x, float[m] z) => (y, u) { y = Conv<pads = [1, 1]>(x, w) u = Neg(z) }"
    path = saved(tmp_path, text, w=values(64, 64, 3))

    def result_after(first):
        session = package.InferenceSession(path, policy="heuristic,reproducible", max_shape=bounds)
        for length in (first, 300):
            y, _ = session.run(None, {"x": values(1, 64, length), "z": values(2)})
        return y

    assert np.array_equal(result_after(2), result_after(300))


def test_weights_of_another_shape_make_way_at_the_limit(package, tmp_path):
    text = "g (float[1,64,h,w] x) => (y) { y = Conv<pads = [1, 1, 1, 1]>(x, k) }"
    path = saved(tmp_path, text, k=values(64, 64, 3, 3))
    # Room for the largest form of the weights, that of winograd6, but not for two forms.
    session = package.InferenceSession(path, max_weight_bytes=1_150_000)
    for size in (2, 48):
        feed = {"x": values(1, 64, size, size)}
        assert_near(session.run(None, feed), peer_session(path.read_bytes()).run(None, feed), 1e-4)
