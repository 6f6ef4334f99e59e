"""What the C API shows and keeps around extents that a run counts."""

import ctypes
import re

import numpy as np
import onnx
import pytest
from c_session import CSession, Size, SkiffError, TensorInfo
from onnx import parser

# A row of 4 KiB for each value that is not 0.
ROWS = """g (float[n] x) => (float[?,?] y) {
  found = NonZero(x)
  column = Transpose(found)
  real = Cast<to = 1>(column)
  wide = Constant<value = int64[2] {1, 1024}>()
  y = Expand(real, wide)
}"""
# As many numbers as the sum of x says, and a count that has a largest.
RANGE = """g (float[100] x) => (int64[?] y, int64[1,?] found) {
  sum = ReduceSum<keepdims = 0>(x)
  n = Cast<to = 7>(sum)
  zero = Constant<value = int64 {0}>()
  one = Constant<value = int64 {1}>()
  y = Range(zero, n, one)
  found = NonZero(x)
}"""
LOOP = """g (float[1000] x, float n) => (float[?,1000] y) {
  on = Constant<value = bool {1}>()
  zero = Constant<value = float {0}>()
  last, y = Loop("", on, zero)<
      body = b (int64 i, bool c, float a) => (bool d, float e, float[1000] r) {
    one = Constant<value = float {1}>()
    e = Add(a, one)
    d = Less(e, n)
    r = Add(x, e)
  }>
}"""
CACHE = """g (float[1,t,4] x, float[1,p,4] past) => (float[1,q,4] y) {
  y = Concat<axis = 1>(past, x)
}"""
DOUBLED = """y = If(c)<then_branch = t () => (float[?] a) { a = Concat<axis = 0>(x, x) },
                       else_branch = e () => (float[?] b) { b = Neg(x) }>"""


@pytest.fixture
def open_session(skiff, build, tmp_path):
    def open_text(text, **options):
        model = parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + text)
        onnx.save(model, tmp_path / "model.onnx")
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.ms"
        skiff("convert", tmp_path / "model.onnx", "-o", path)
        return CSession(build, path, **options)

    return open_text


def ones(length, count):
    return (np.arange(length) < count).astype(np.float32)


def shown(session, index=0):
    info = session.ask(ctypes.POINTER(TensorInfo), "output_info", Size(index)).contents
    return info.dims[: info.rank]


def arena_bytes(session):
    return session.ask(ctypes.POINTER(Size), "memory_info").contents.value


def compiles(session):
    return session.ask(ctypes.POINTER(ctypes.c_uint64), "plan_info").contents.value


def lend(session, size):
    memory = np.full(size + 64, 7, np.uint8)
    arena = memory[-memory.ctypes.data % 64 :][:size]
    session("set_arena", ctypes.c_void_p(arena.ctypes.data), Size(size))
    return arena


def test_a_loop_outgrows_its_room_and_recovers_from_a_budget(open_session):
    session = open_session(LOOP, memory_budget=1 << 20, deadline_ms=60000)
    x = ones(1000, 1)
    for count in (20, 1000, 3):
        feeds = {"x": x, "n": np.float32(count)}
        if count == 1000:
            with pytest.raises(SkiffError, match="memory_budget"):
                session.run(feeds)
        else:
            np.testing.assert_array_equal(session.run(feeds), x + np.arange(1, count + 1)[:, None])


def test_only_a_prepared_session_runs_to_find_extents(open_session):
    session = open_session(RANGE)
    session.feed({"x": ones(100, 5)})
    assert [shown(session), shown(session, 1)] == [[-1], [1, 100]]
    arena = lend(session, 1 << 16)
    session("prepare")
    assert [shown(session), shown(session, 1)] == [[5], [1, 100]]
    assert (arena == 7).all()
    session("run")
    session("bind_output", Size(0), None, Size(0))
    assert shown(session) == [-1]


def test_an_extent_that_falls_as_a_count_rises(open_session):
    session = open_session("""g (float[100] x) => (float[?] y) {
      found = NonZero(x)
      n = Shape<start = 1>(found)
      end = Constant<value = int64[1] {100}>()
      y = Slice(x, n, end)
    }""")
    session.feed({"x": ones(100, 10)})
    session("prepare")
    assert shown(session) == [90]


def test_an_arena_of_the_reported_size_can_be_lent(open_session):
    session = open_session(ROWS)
    session.feed({"x": ones(20000, 0)})
    session("prepare")
    arena = lend(session, arena_bytes(session))
    assert arena.size < 1 << 20
    for count in (500, 2, 900):
        y = session.run({"x": ones(20000, count)})
        np.testing.assert_array_equal(y, np.arange(count)[:, None].repeat(1024, 1))


def test_a_smaller_shape_needs_no_larger_arena(open_session):
    session = open_session(ROWS, max_shape="x=20000")
    before = arena_bytes(session)
    session.run({"x": ones(4000, 1)})
    assert arena_bytes(session) <= before


def test_the_arena_forgets_the_counts_of_much_larger_inputs(open_session):
    session = open_session(ROWS)
    session.run({"x": ones(20000, 1)})
    session.run({"x": ones(20001, 5000)})
    session.run({"x": ones(20, 1)})
    assert arena_bytes(session) < 1 << 20


def test_a_refused_run_leaves_room_as_it_was(open_session):
    session = open_session(ROWS, prepared_only="on", max_shape="x=20000", max_extent="found=100")
    for count in (5, 101, 100):
        if count == 101:
            with pytest.raises(SkiffError, match="max_extent"):
                session.run({"x": ones(20000, count)})
        else:
            assert session.run({"x": ones(20000, count)}).shape == (count, 1024)


def test_a_bound_reserves_room_for_its_own_count_alone(open_session):
    both = ROWS.replace("(float[n] x) => (", "(float[50000] x, float[9] w) => (int64[1,?] few, ")
    session = open_session(both.replace("{\n", "{ few = NonZero(w)\n", 1), max_extent="few=5")
    assert arena_bytes(session) < 1 << 20


def test_a_bound_may_name_any_tensor_that_has_the_count(open_session):
    with pytest.raises(SkiffError, match="above its bound of 10"):
        open_session(ROWS, max_extent="y=10").run({"x": ones(200, 50)})
    with pytest.raises(SkiffError, match="does not have"):
        open_session(ROWS, max_extent="count me=10")


def test_a_failed_run_leaves_the_capacities_known(open_session):
    session = open_session("""g (float[100] x) => (int64[?,2] y) {
      found = NonZero(x)
      pairs = Constant<value = int64[2] {-1, 2}>()
      y = Reshape(found, pairs)
    }""")
    with pytest.raises(SkiffError):
        session.run({"x": ones(100, 3)})
    assert shown(session) == [50, 2]


def test_a_flag_need_not_be_set_before_preparing(open_session):
    session = open_session("g (float[n] x, bool c) => (float[?] y) {" + DOUBLED + "}")
    session.feed({"x": ones(5, 2)})
    session("prepare")
    assert shown(session) == [10]
    assert session.run({"c": np.array(False)}).tolist() == [-1, -1, 0, 0, 0]


def test_only_branches_of_different_shapes_get_a_plan_each(open_session):
    alike = " ".join(
        f"""x{i + 1} = If(c{i})<then_branch = t () => (float[?] a{i}) {{ a{i} = Neg(x{i}) }},
                                else_branch = e () => (float[?] b{i}) {{ b{i} = Abs(x{i}) }}>"""
        for i in range(3)
    )
    session = open_session(
        "g (float[n] x0, bool c, bool c0, bool c1, bool c2) => (float[?] y) {"
        f"{alike} x = Identity(x3) {DOUBLED} }}"
    )
    for bits in range(16):
        flags = {
            name: np.array(bits >> i & 1 == 1) for i, name in enumerate(["c", "c0", "c1", "c2"])
        }
        assert session.run({"x0": ones(5, 2)} | flags).size == (10 if flags["c"] else 5)
    assert compiles(session) <= 3


def test_a_prompt_and_tokens_run_as_prepared(open_session):
    session = open_session(
        CACHE,
        state="y=past",
        max_shape=["past=1x64x4", "x=1x8x4"],
        prepared_only="on",
    )
    session.feed({"x": np.ones((1, 8, 4), np.float32)})
    session("prepare")
    lengths = [session.run({"x": np.ones((1, t, 4), np.float32)}).shape[1] for t in (8, 1, 1, 4)]
    assert lengths == [8, 9, 10, 14]


@pytest.mark.parametrize(
    "text", [CACHE, re.sub(r",[tpq],", ",?,", CACHE)], ids=["named", "unnamed"]
)
def test_a_cache_starts_empty_even_if_the_first_input_is(open_session, text):
    session = open_session(text, state="y=past")
    lengths = [session.run({"x": np.ones((1, t, 4), np.float32)}).shape[1] for t in (0, 2, 1)]
    assert lengths == [0, 2, 3]


def test_a_loop_without_trips_takes_an_empty_value_that_its_body_would_refuse(open_session):
    session = open_session("""g (float[n] x, int64 trips) => (float[?] y) {
      on = Constant<value = bool {1}>()
      y = Loop(trips, on, x)<body = b (int64 i, bool c, float[?] a) => (bool d, float[?] e) {
        d = Identity(c)
        three = Constant<value = float[3] {1, 2, 3}>()
        e = Add(a, three)
      }>
    }""")
    assert session.run({"x": ones(0, 0), "trips": np.int64(0)}).shape == (0,)
    with pytest.raises(SkiffError, match="do not broadcast"):
        session.run({"trips": np.int64(2)})
    assert session.run({"x": ones(3, 0)}).tolist() == [2, 4, 6]


def test_a_state_that_does_not_grow_starts_as_zeros_after_an_empty_input(open_session):
    text = """g (float[1,n] x, float[b,4] h) => (float[renamed,4] y) {
      sum = ReduceSum<keepdims = 0>(x)
      y = Add(h, sum)
    }"""
    session = open_session(text, state="y=h")
    results = [session.run({"x": np.ones((1, n), np.float32)}).tolist() for n in (0, 2, 3)]
    assert results == [[[total] * 4] for total in (0, 2, 5)]


def test_the_next_run_starts_in_the_lent_arena_again(open_session):
    session = open_session(ROWS)
    arena = lend(session, 1 << 18)
    assert session.run({"x": ones(20000, 2000)}).shape == (2000, 1024)
    arena[:] = 7
    assert session.run({"x": ones(20000, 3)}).shape == (3, 1024)
    assert (arena != 7).sum() > 3 * 1024


def test_preparing_finds_the_only_count_that_a_model_takes(open_session):
    text = """g (float[100] x) => (int64[?,?] y) {
      found = NonZero(x)
      shape = Constant<value = int64[2] {37, 1}>()
      y = Reshape(found, shape)
    }"""
    session = open_session(text, prepared_only="on")
    session.feed({"x": ones(100, 37)})
    session("prepare")
    assert session.run({}).ravel().tolist() == list(range(37))
