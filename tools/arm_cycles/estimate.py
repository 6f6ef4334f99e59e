"""Modelled cycles of a whole trace, from its exact counts and a sample of its windows.

Each window is simulated. A block is given the cycles per instruction of the windows in which it
ran, and that is multiplied by its exact count. So it does not matter how often the sample happened
to meet each loop, which would otherwise be most of the error.
"""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import in_order
from cores import Core
from llvm_tools import disassemble, simulate
from tracing import WINDOW, Trace

EVEN_WINDOWS = (120, 480, 1920)  # each is tried only if the one before leaves too large an error
WANTED_ERROR = 0.008
WINDOWS_PER_FUNCTION = 4
SMALL_FUNCTION = 0.002  # of all instructions
ERROR_GROUPS = 10


@dataclass(frozen=True)
class Sample:
    instructions: Counter[int]  # by block
    cycles_per_instruction: float


@dataclass(frozen=True)
class Estimate:
    instructions: int
    by_block: dict[int, float]  # cycles
    error: float  # the standard error of sampling, relative

    @property
    def cycles(self) -> float:
        return sum(self.by_block.values())


def stream_cycles(streams: Sequence[Sequence[str]], core: Core) -> list[float]:
    if core.llvm_cpu:
        return simulate(streams, core.llvm_cpu, 1)
    return [in_order.count_cycles(stream, core.name) for stream in streams]


def choose_windows(trace: Trace, count: int) -> list[tuple[int, ...]]:
    """Evenly spread ones, and more for the functions that those miss."""
    count = min(count, len(trace.windows))
    chosen = {i * len(trace.windows) // count for i in range(count)}
    totals: Counter[str] = Counter()
    for block in trace.blocks.values():
        totals[block.symbol] += block.instructions
    mostly_in = defaultdict(list)
    for index, window in enumerate(trace.windows):
        shares: Counter[str] = Counter()
        for key, runs in Counter(window).items():
            shares[trace.blocks[key].symbol] += runs * len(trace.blocks[key].words)
        mostly_in[shares.most_common(1)[0][0]].append(index)
    least = SMALL_FUNCTION * totals.total()
    for symbol, indices in mostly_in.items():
        if totals[symbol] >= least and len(chosen.intersection(indices)) < WINDOWS_PER_FUNCTION:
            chosen.update(indices[:: math.ceil(len(indices) / WINDOWS_PER_FUNCTION)])
    return [trace.windows[index] for index in sorted(chosen)]


def cycles_by_block(trace: Trace, samples: Sequence[Sample]) -> dict[int, float]:
    """A block that no sample met is taken to be like its function, or else like the whole."""
    cycles: dict[int | str | None, float] = defaultdict(float)
    seen: Counter[int | str | None] = Counter()
    for sample in samples:
        for key, instructions in sample.instructions.items():
            for group in (key, trace.blocks[key].symbol, None):
                cycles[group] += instructions * sample.cycles_per_instruction
                seen[group] += instructions
    result = {}
    for key, block in trace.blocks.items():
        group = key if key in seen else block.symbol if block.symbol in seen else None
        result[key] = block.instructions * cycles[group] / seen[group]
    return result


def sampling_error(trace: Trace, samples: Sequence[Sample]) -> float:
    """By the jackknife: how far the total moves when a group of samples is left out."""
    groups = min(ERROR_GROUPS, len(samples))
    if groups < 2:
        return math.nan
    totals = []
    for group in range(groups):
        rest = [sample for i, sample in enumerate(samples) if i % groups != group]
        totals.append(sum(cycles_by_block(trace, rest).values()))
    return statistics.pstdev(totals) * math.sqrt(groups - 1) / statistics.mean(totals)


def estimate_from(windows: int, trace: Trace, core: Core) -> Estimate:
    chosen = choose_windows(trace, windows)
    distinct = list(dict.fromkeys(chosen))
    text = disassemble(word for key in set().union(*distinct) for word in trace.blocks[key].words)
    streams = [
        [text[word] for key in window for word in trace.blocks[key].words][:WINDOW]
        for window in distinct
    ]
    simulated = {}
    for window, stream, cycles in zip(distinct, streams, stream_cycles(streams, core), strict=True):
        sizes = {key: runs * len(trace.blocks[key].words) for key, runs in Counter(window).items()}
        simulated[window] = Sample(Counter(sizes), cycles / len(stream))
    samples = [simulated[window] for window in chosen]
    error = sampling_error(trace, samples)
    return Estimate(trace.instructions, cycles_by_block(trace, samples), error)


def estimate(trace: Trace, core: Core) -> Estimate:
    for windows in EVEN_WINDOWS:
        result = estimate_from(windows, trace, core)
        if result.error <= WANTED_ERROR or windows >= len(trace.windows):
            break
    return result
