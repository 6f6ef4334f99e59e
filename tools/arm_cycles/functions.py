"""Where the modelled cycles of a trace go."""

import re
from collections import Counter

from estimate import Estimate
from llvm_tools import demangle, disassemble, short_name
from multiply_adds import multiply_add
from tracing import Trace

NAME_WIDTH = 110
HALF_FROM_REGISTER = re.compile(r"f?mov (v\d+\.d\[[01]\]|d\d+), x")


def print_functions(trace: Trace, estimate: Estimate, count: int) -> None:
    cycles: Counter[str] = Counter()
    instructions: Counter[str] = Counter()
    for key, block in trace.blocks.items():
        cycles[block.symbol] += round(estimate.by_block[key])
        instructions[block.symbol] += block.instructions
    symbols = [symbol for symbol, _ in cycles.most_common(count)]
    print(" share  M cycles  M instr.   IPC  function")
    for symbol, name in zip(symbols, demangle(symbols), strict=True):
        own, executed = max(cycles[symbol], 1), instructions[symbol]
        shown = "(shared libraries)" if symbol == "?" else short_name(name)[:NAME_WIDTH]
        print(
            f"{own / estimate.cycles:6.1%} {own / 1e6:9.3f} {executed / 1e6:9.3f} "
            f"{executed / own:5.2f}  {shown}"
        )


def kernel_kind(trace: Trace) -> str:
    """The instruction that makes most products, which shows what a runtime took the core for.

    Kernels for in-order cores load half a vector through a general register. "+halves" says that
    they make a good part of those products.
    """
    text = disassemble(word for block in trace.blocks.values() for word in block.words)
    products: Counter[str] = Counter()
    by_halves: Counter[str] = Counter()
    for block in trace.blocks.values():
        body = [text[word] for word in block.words]
        has_halves = any(map(HALF_FROM_REGISTER.match, body))
        for instruction in body:
            if each := multiply_add(instruction):
                name = instruction.split()[0].rstrip("2")
                products[name] += block.runs * each.products
                by_halves[name] += block.runs * each.products * has_halves
    if not products:
        return "scalar"
    name, count = products.most_common(1)[0]
    return name + ("+halves" if by_halves[name] > count / 5 else "")
