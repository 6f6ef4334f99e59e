"""Rates the inner loops of an object file against what a core could do."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import in_order
from cores import Core
from llvm_tools import disassemble, llvm, short_name, simulate
from multiply_adds import MultiplyAdd, multiply_add
from programs import Failure

ITERATIONS = 100  # so that filling the pipeline hardly counts
JUMP = re.compile(r"(?:b|b\.\w+|cbn?z|tbn?z)\s.*?\b0x([0-9a-f]+) <")
ENDS_BLOCK = re.compile(r"(?:b|b\.\w+|bl|blr|br|ret|cbn?z|tbn?z)(?:\s|$)")


@dataclass(frozen=True)
class Loop:
    function: str
    body: list[str]

    @property
    def multiply_adds(self) -> list[MultiplyAdd]:
        return [each for each in map(multiply_add, self.body) if each]

    @property
    def products(self) -> int:
        return sum(each.products for each in self.multiply_adds)

    def limit(self, core: Core) -> int | None:
        """Products a cycle if the core did nothing else, or None if it cannot run the loop."""
        if any(each.kind not in core.issue for each in self.multiply_adds):
            return None
        return max(core.issue[each.kind] * each.full_products for each in self.multiply_adds)

    def count(self, pattern: str) -> int:
        return sum(bool(re.match(pattern, instruction)) for instruction in self.body)


def straight_loops(listing: str) -> Iterator[tuple[str, list[int]]]:
    """The function and the words of each loop without inner branches in llvm-objdump's listing."""
    function, addresses, words = "", list[int](), list[int]()
    for line in listing.splitlines():
        if heading := re.fullmatch(r"[0-9a-f]+ <(.*)>:", line):
            function, addresses, words = heading[1], [], []
        elif code := re.match(r"\s*([0-9a-f]+): ([0-9a-f]{8})\s+(.*)", line):
            addresses.append(int(code[1], 16))
            words.append(int(code[2], 16))
            jump = JUMP.match(code[3])
            if jump and int(jump[1], 16) in addresses:
                yield function, words[addresses.index(int(jump[1], 16)) :]
            if ENDS_BLOCK.match(code[3]):
                addresses, words = [], []


def main_loops(path: Path, pattern: str) -> list[Loop]:
    """Of each function whose name matches, the loop with the most products."""
    listing = llvm("objdump", "--disassemble", "--demangle", "--mattr=+all", path)
    found = [each for each in straight_loops(listing) if re.search(pattern, each[0])]
    text = disassemble(word for _, words in found for word in words)
    best: dict[str, Loop] = {}
    for function, words in found:
        loop = Loop(function, [text[word] for word in words])
        if loop.products > (best[function].products if function in best else 0):
            best[function] = loop
    return list(best.values())


def iteration_cycles(bodies: Sequence[list[str]], core: Core) -> list[float]:
    if core.llvm_cpu and bodies:
        return simulate(bodies, core.llvm_cpu, ITERATIONS)
    count = in_order.count_cycles
    return [count(2 * body, core.name) - count(body, core.name) for body in bodies]


def print_loops(path: Path, pattern: str, cores: Sequence[Core], listing: bool) -> None:
    loops = main_loops(path, pattern)
    if not loops:
        raise Failure(f'no function of {path} that matches "{pattern}" has a loop that multiplies')
    ratings: dict[str, list[str]] = {loop.function: [] for loop in loops}
    for core in cores:
        runnable = [(loop, limit) for loop in loops if (limit := loop.limit(core))]
        cycles = iteration_cycles([loop.body for loop, _ in runnable], core)
        for (loop, limit), each in zip(runnable, cycles, strict=True):
            rate = loop.products / each
            ratings[loop.function].append(f"{core.name} {rate:.2f}/{limit} ({rate / limit:.0%})")
    print("Modelled multiply-adds a cycle, and the core's limit")
    for loop in loops:
        by_lane = sum(each.by_lane for each in loop.multiply_adds)
        moves, stack = loop.count(r"(mov|orr|dup) v"), loop.count(r"(ld|st).*\[sp")
        print(f"\n{short_name(loop.function)}\n  {'   '.join(ratings[loop.function])}")
        print(
            f"  {len(loop.body)} instructions: {len(loop.multiply_adds)} multiply "
            f"({by_lane} by lane), {loop.count('ld')} load, {moves} move a vector or a lane, "
            f"{stack} use the stack"
        )
        if listing:
            print("\n".join(f"      {instruction}" for instruction in loop.body))
