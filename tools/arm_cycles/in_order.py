"""Cycles of the Cortex-A53 and A55, which start at most two instructions a cycle, in order.

llvm-mca's models of these cores miss the rules that kernels for them are written around, which
ncnn's authors measured (docs/developer-guide/arm-a53-a55-dual-issue.md there):

- The NEON unit has two 64-bit halves, so a 128-bit operation pairs with no other NEON operation.
- The one load and store unit loads 64 bits a cycle, so a 128-bit load takes two and never pairs.
- A 64-bit vector load, or a move into a lane, pairs with a NEON operation on the A55 alone.

The latencies are approximate, and every load hits the first-level cache.
"""

import enum
import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass


class Unit(enum.Enum):
    INTEGER = enum.auto()
    BRANCH = enum.auto()
    MEMORY = enum.auto()  # stores, prefetches, and loads of general registers
    VECTOR_LOAD = enum.auto()
    LANE_INSERT = enum.auto()
    NEON_64 = enum.auto()  # scalar floats too
    NEON_128 = enum.auto()


@dataclass(frozen=True)
class Instruction:
    unit: Unit
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    issue_cycles: int = 1
    latency: int = 1
    accumulates: bool = False  # it reads its destination too, but later than its other operands
    is_float: bool = False
    advanced_base: str | None = None  # of an address with pre- or post-increment


# Prefixes of mnemonics.
SUMS = ("fmla", "fmls", "mla", "mls", "sdot", "udot", "smlal", "umlal", "sadalp", "uadalp")
MERGES = ("bsl", "bit", "bif", "tbx")
FOUR_CYCLES = (*SUMS, "f", "scvtf", "ucvtf", "mul", "smul", "umul", "sq", "uq")
COMPARISONS = ("cmp", "cmn", "tst", "ccmp")

FULL_VECTOR = re.compile(r"\.(16b|8h|4s|2d)")
LOAD_LATENCY = 3


def registers(operands: str) -> tuple[str, ...]:
    """With one name for all views of a register: w3 is x3, and q3, d3 and s3 are v3."""
    found = re.findall(r"\b([xwvqdshb])(\d+)\b", operands)
    return tuple(("x" if view in "xw" else "v") + number for view, number in found)


def bytes_per_register(mnemonic: str, data: str) -> int:
    if not data.startswith("{"):
        return {"q": 16, "d": 8, "x": 8}.get(data[:1], 4)
    if "}[" in data or mnemonic.endswith("r"):  # one lane, or one value for all lanes
        return 4
    return 16 if FULL_VECTOR.search(data) else 8


def decode_access(mnemonic: str, operands: str) -> Instruction:
    data, address = operands.rsplit("[", 1) if "[" in operands else (operands, "")
    moved, reads = registers(data), registers(address)
    size = len(moved) * bytes_per_register(mnemonic, data)
    base = reads[0] if reads and ("!" in address or "]," in address) else None
    if not mnemonic.startswith("ld"):
        # A store does not wait for its data, and moves 128 bits a cycle.
        return Instruction(Unit.MEMORY, reads, (), max(1, size // 16), advanced_base=base)
    cycles = max(1, size // 8)
    if moved and moved[0].startswith("v"):
        latency = LOAD_LATENCY + cycles - 1
        return Instruction(Unit.VECTOR_LOAD, reads, moved, cycles, latency, advanced_base=base)
    return Instruction(Unit.MEMORY, reads, moved, cycles, LOAD_LATENCY, advanced_base=base)


def decode_integer(mnemonic: str, named: tuple[str, ...]) -> Instruction:
    if mnemonic in COMPARISONS:
        return Instruction(Unit.INTEGER, named)
    latency = 10 if "div" in mnemonic else 3 if re.search("mul|madd|msub", mnemonic) else 1
    return Instruction(Unit.INTEGER, named[1:], named[:1], latency=latency)


def decode_vector(mnemonic: str, operands: str, named: tuple[str, ...]) -> Instruction:
    unit = Unit.NEON_128 if FULL_VECTOR.search(operands) else Unit.NEON_64
    if re.match(r"v\d+\.[bhsd]\[", operands):
        unit = Unit.LANE_INSERT
    cycles = 1
    if mnemonic in ("fdiv", "fsqrt"):
        cycles = 10
    elif mnemonic in ("tbl", "tbx"):
        cycles = max(1, len(named) - 2)  # one for each register of the table
    return Instruction(
        unit,
        named[1:],
        named[:1],
        cycles,
        latency=(4 if mnemonic.startswith(FOUR_CYCLES) else 2) + cycles - 1,
        accumulates=mnemonic.startswith(SUMS + MERGES),
        is_float=mnemonic.startswith("f"),
    )


@functools.cache
def decode(text: str) -> Instruction:
    """`text` is as LLVM prints it, with a space after the mnemonic."""
    mnemonic, _, operands = text.partition(" ")
    named = registers(operands)
    if mnemonic.startswith(("ld", "st", "prf")):
        return decode_access(mnemonic, operands)
    if mnemonic in ("b", "nop") or mnemonic.startswith(("b.", "cb", "tbz", "tbnz")):
        return Instruction(Unit.BRANCH, named)
    if any(name.startswith("v") for name in named):
        return decode_vector(mnemonic, operands, named)
    return decode_integer(mnemonic, named)


@functools.cache
def can_pair(first: Unit, second: Unit, core: str) -> bool:
    units = {first, second}
    neon = {Unit.NEON_64, Unit.NEON_128}
    if units <= {Unit.MEMORY, Unit.VECTOR_LOAD} or units == {Unit.BRANCH}:
        return False
    if units <= neon:
        return Unit.NEON_128 not in units
    if units & neon and units & {Unit.VECTOR_LOAD, Unit.LANE_INSERT}:
        return core == "a55"
    return True


def count_cycles(stream: Iterable[str], core: str) -> int:
    """Until the last instruction has started. `core` is "a53" or "a55"."""
    next_cycle = 0
    unpaired: Unit | None = None  # what started alone in the cycle before `next_cycle`
    # By register, the cycle from which it can be an operand, and from which an accumulator.
    readable: dict[str, int] = {}
    summable: dict[str, int] = {}
    for each in map(decode, stream):
        ready = summable.get(each.writes[0], 0) if each.accumulates else 0
        for name in each.reads:
            ready = max(ready, readable.get(name, 0))
        is_short = each.issue_cycles == 1
        if unpaired and is_short and ready < next_cycle and can_pair(unpaired, each.unit, core):
            start, unpaired = next_cycle - 1, None
        else:
            start, unpaired = max(next_cycle, ready), each.unit if is_short else None
            next_cycle = start + each.issue_cycles

        done = forwarded = start + each.latency
        if each.accumulates:
            forwarded = start + (4 if each.is_float else 1)
            if each.is_float and core == "a53":
                done += 4  # it multiplies and then adds
        for name in each.writes:
            readable[name], summable[name] = done, forwarded
        if each.advanced_base:
            readable[each.advanced_base] = start + 1
    return next_cycle
