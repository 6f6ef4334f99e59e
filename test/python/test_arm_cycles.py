"""The cycle model's arithmetic and parsers. The cycles are worked out from the pairing rules."""

import sys
from collections import Counter

import pytest
from conftest import ROOT

sys.path.append(str(ROOT / "tools" / "arm_cycles"))

from baseline import objections  # noqa: E402
from cores import CORES  # noqa: E402
from estimate import Sample, choose_windows, cycles_by_block, sampling_error  # noqa: E402
from in_order import count_cycles  # noqa: E402
from llvm_tools import parse_disassembly, short_name  # noqa: E402
from loops import Loop, straight_loops  # noqa: E402
from programs import Failure  # noqa: E402
from tracing import Block, Trace, parse_trace  # noqa: E402
from versus import Figures, Row, summary  # noqa: E402

FMLA = "fmla v0.4s, v8.4s, v9.s[0]"
OTHER_FMLA = "fmla v1.4s, v8.4s, v9.s[1]"
SDOT = "sdot v0.4s, v8.16b, v9.4b[0]"


@pytest.mark.parametrize(
    "stream, a53, a55",
    [
        # Pairing.
        (["add x0, x0, #1", "add x1, x1, #1", "add x2, x2, #1"], 2, 2),
        ([FMLA, OTHER_FMLA], 2, 2),
        (["fadd v0.2s, v8.2s, v9.2s", "fadd s1, s8, s9"], 1, 1),
        ([FMLA, "fadd s1, s8, s9"], 2, 2),
        ([FMLA, "ldr x1, [x0]"], 1, 1),
        ([FMLA, "ldr d2, [x0]"], 2, 1),
        ([FMLA, "mov v2.d[1], x1"], 2, 1),
        (["ldr d2, [x0]", "mov v3.d[1], x1"], 1, 1),
        (["ldr x1, [x0]", "str x2, [x3]"], 2, 2),
        (["b.ne #8", "cbz x0, #8"], 2, 2),
        # A load takes a cycle for each 64 bits, and a store for each 128.
        ([FMLA, "ldr q2, [x0]", OTHER_FMLA], 4, 4),
        (["ld1 { v0.4s, v1.4s, v2.4s }, [x0]"], 6, 6),
        (["stp q0, q1, [x0]"], 2, 2),
        (["ld1r { v2.4s }, [x0]", FMLA], 2, 1),
        # The second starts when the first's latency is over.
        (["add w0, w1, #1", "add x2, x0, #1"], 2, 2),
        (["mul x0, x1, x2", "add x3, x0, #1"], 4, 4),
        (["cmp x0, #1", "add x1, x0, #1"], 1, 1),
        (["ldr x1, [x0]", "add x2, x1, #1"], 4, 4),
        (["ldr q8, [x0]", FMLA], 5, 5),
        (["ldr x1, [x0], #8", "add x2, x0, #1"], 2, 2),
        (["ldr x1, #16", "ldr xzr, [x1]"], 4, 4),
        # A sum goes on after 4 cycles for floats and 1 for integers. Any other use waits longer.
        ([FMLA, FMLA], 5, 5),
        ([SDOT, SDOT], 2, 2),
        ([SDOT, "add v1.4s, v0.4s, v2.4s"], 5, 5),
        ([FMLA, "fmax v1.4s, v0.4s, v2.4s"], 9, 5),
    ],
)
def test_in_order_cycles(stream, a53, a55):
    assert (count_cycles(stream, "a53"), count_cycles(stream, "a55")) == (a53, a55)


def test_loading_by_halves_is_free_on_the_a55():
    sums = [f"fmla v{n}.4s, v8.4s, v9.s[{n}]" for n in range(4)]
    halves = [sums[0], "ldr x1, [x0, #8]", sums[1], "ldr d10, [x0]", *sums[2:], sums[0]]
    halves.append("mov v10.d[1], x1")
    assert count_cycles(halves, "a55") == 5
    assert count_cycles([sums[0], "ldr q10, [x0]", *sums[1:], sums[0]], "a55") == 7


def test_disassembly_is_read_by_word():
    listing = (
        "\t.text\n"
        "\tfmla\tv0.4s, v1.4s, v2.s[1]           // encoding: [0x20,0x10,0xa2,0x4f]\n"
        "\tmov\tw0, #16                         // =0x10\n"
        "                                        // encoding: [0x00,0x02,0x80,0x52]\n"
        "\tret                                     // encoding: [0xc0,0x03,0x5f,0xd6]\n"
        "\tdmb\tish                             // encoding: [0xbf,0x3b,0x03,0xd5]\n"
    )
    assert parse_disassembly(listing) == {
        0x4FA21020: "fmla v0.4s, v1.4s, v2.s[1]",
        0x52800200: "mov w0, #16",
        0xD65F03C0: "b #4",
        0xD5033BBF: "nop",
    }


def test_names_keep_their_template_arguments():
    name = "void skiff::neon::(anonymous namespace)::tile<6ul, void (*)(int)>(float const*, int)"
    assert short_name(name) == "neon::tile<6, void (*)(int)>"


def test_only_loops_without_inner_branches_are_found():
    listing = """
0000000000000000 <product(int)>:
       0: 00000001     \tmov\tx1, x0
       4: 00000002     \tfmla\tv0.4s, v1.4s, v2.4s
       8: 00000003     \tb.ne\t0x4 <product(int)+0x4>
       c: 00000004     \tcbnz\tx2, 0x0 <product(int)>
      10: 00000005     \tcbz\tx2, 0x18 <next>

0000000000000014 <next>:
      14: 00000006     \tnop
      18: 00000007     \ttbnz\tw0, #0x1f, 0x14 <next>
"""
    assert list(straight_loops(listing)) == [("product(int)", [2, 3]), ("next", [6, 7])]


@pytest.mark.parametrize(
    "instruction, products, limits",
    [
        (FMLA, 4, [4, 4, 8, 16]),
        ("fmla v0.2s, v1.2s, v2.2s", 2, [4, 4, 8, 16]),
        (SDOT, 16, [None, 16, 32, 64]),
        ("smmla v0.4s, v1.16b, v2.16b", 32, [None, None, None, 128]),
        ("smull v0.8h, v1.8b, v2.8b", 8, [8, 8, 8, 16]),
        ("smlal2 v0.4s, v1.8h, v2.h[3]", 4, [4, 4, 4, 8]),
    ],
)
def test_products_and_their_limits(instruction, products, limits):
    loop = Loop("f", [instruction, "fadd v3.4s, v3.4s, v4.4s", "b.ne #-8"])
    assert loop.products == products
    assert [loop.limit(core) for core in CORES.values()] == limits


TRACE = "block 7 100 f 00000001 0000000a\nblock 9 50 g 00000002\nwindow 7 7 9\n"


def test_a_trace_counts_exactly():
    trace = parse_trace(TRACE + "elsewhere 2\n")
    assert trace.blocks[7] == Block(100, "f", (1, 10))
    assert (trace.instructions, trace.windows) == (250, [(7, 7, 9)])


@pytest.mark.parametrize("end, words", [("", "cut short"), ("elsewhere 3\n", "other threads")])
def test_a_trace_that_misses_work_is_refused(end, words):
    with pytest.raises(Failure, match=words):
        parse_trace(TRACE + end)


def test_blocks_are_weighted_by_their_counts_and_not_by_the_sample():
    runs = {0: (1000, "f"), 1: (10, "g"), 2: (5, "g"), 3: (4, "h")}
    trace = Trace({key: Block(*each, (0,)) for key, each in runs.items()}, [])
    samples = [Sample(Counter({0: 30}), 1), Sample(Counter({0: 10, 1: 20}), 3)]
    # Block 0 has (30 + 30) / 40 cycles an instruction, 2 those of g, and 3 those of all.
    assert cycles_by_block(trace, samples) == {0: 1500, 1: 30, 2: 15, 3: 8}


def test_the_error_of_one_block_is_that_of_a_mean():
    trace = Trace({0: Block(100, "f", (0,))}, [])
    samples = [Sample(Counter({0: 10}), cycles) for cycles in (1, 3)]
    assert sampling_error(trace, samples) == pytest.approx(0.5)  # 2, give or take 1


def test_a_small_function_is_sampled_too():
    windows = [(0,)] * 99 + [(1,)]
    trace = Trace({0: Block(99, "f", (0,)), 1: Block(1, "g", (0,))}, windows)
    assert choose_windows(trace, 10) == [(0,)] * 10 + [(1,)]


def test_the_ratio_is_to_the_best_peer():
    def row(network, ours, *theirs):
        peers = {str(cycles): Figures(1, cycles, 0, "") for cycles in theirs}
        return Row(network, "a55", Figures(1, ours, 0, ""), peers)

    rows = [row("a", 1, 20, 16), row("b", 4, 2), row("c", 3, 3)]
    assert summary("all", rows) == "| all | 2.00 | 1.00 | 0.50, b on a55 |"


def test_the_check_objects_to_growth_and_to_counts_that_it_cannot_compare():
    baseline = dict.fromkeys(["same", "close", "grown", "faster", "vanished", "dropped"], 1000)
    counts = {"same": 1000, "close": 1049, "grown": 1050, "faster": 950, "vanished": 850, "new": 1}
    named = {objection.split()[0] for objection in objections(counts, baseline)}
    assert named == {"grown", "vanished", "dropped", "new"}
