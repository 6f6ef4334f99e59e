"""LLVM's disassembler, demangler and pipeline simulator."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from programs import Failure, installed, output_of

# llvm-mca must accept whatever a stream holds, though the core's model lacks the extension.
FEATURES = "+dotprod,+i8mm,+fullfp16,+fp16fml,+bf16,+lse,+rcpc,+rdm,+sve2,+pauth,+crc"


def llvm(program: str, *arguments: str | Path, text: str = "") -> str:
    return output_of(installed("llvm") / "bin" / f"llvm-{program}", *arguments, text=text)


def simplified(instruction: str) -> str:
    """A stream already holds what a call leads to, and llvm-mca would add 100 cycles for it. System
    instructions are rare, and would stall its whole pipeline."""
    if re.match(r"(bl|blr|br|ret)\b", instruction):
        return "b #4"
    if re.match(r"bti|pac|aut|hint|svc|mrs|msr|dc|dmb|isb", instruction):
        return "nop"
    return instruction


def parse_disassembly(listing: str) -> dict[int, str]:
    """By word. A comment with the value of an immediate may push the encoding to the next line."""
    line = r"^\s+(\S.*?)\s*//(?: =\S+\s*//)? encoding: \[(.*?)\]"
    return {
        int.from_bytes(bytes(int(byte, 16) for byte in encoding.split(",")), "little"): simplified(
            instruction.replace("\t", " ")
        )
        for instruction, encoding in re.findall(line, listing, re.MULTILINE)
    }


def disassemble(words: Iterable[int]) -> dict[int, str]:
    distinct = sorted(set(words))
    text = "\n".join(" ".join(map(hex, word.to_bytes(4, "little"))) for word in distinct)
    flags = ("-disassemble", "-show-encoding", "-triple=aarch64", "-mattr=+all")
    known = parse_disassembly(llvm("mc", *flags, text=text))
    return {word: known.get(word, "nop") for word in distinct}


def demangle(symbols: Sequence[str]) -> list[str]:
    return llvm("cxxfilt", text="".join(f"{symbol}\n" for symbol in symbols)).splitlines()


def short_name(function: str) -> str:
    """Without the parameters and the usual namespaces."""
    name = re.sub(r"\(anonymous namespace\)::|skiff::|^void |(?<=\d)ul?\b", "", function)
    depth = 0
    for position, character in enumerate(name):
        depth += {"<": 1, ">": -1}.get(character, 0)
        if character == "(" and depth == 0:
            return name[:position] + (" lambda" if "lambda" in name[position:] else "")
    return name


def simulate(streams: Sequence[Sequence[str]], cpu: str, iterations: int) -> list[float]:
    """The cycles of one iteration of each stream."""
    regions = ("# LLVM-MCA-BEGIN\n" + "\n".join(each) + "\n# LLVM-MCA-END\n" for each in streams)
    report = llvm(
        "mca",
        "-mtriple=aarch64",
        f"-mcpu={cpu}",
        f"-mattr={FEATURES}",
        f"-iterations={iterations}",
        "-instruction-info=false",
        "-resource-pressure=false",
        "-skip-unsupported-instructions=any",
        text="".join(regions),
    )
    cycles = re.findall(r"^Total Cycles:\s+(\d+)", report, re.MULTILINE)
    simulated = sum(map(int, re.findall(r"^Instructions:\s+(\d+)", report, re.MULTILINE)))
    skipped = 1 - simulated / iterations / sum(map(len, streams))
    if len(cycles) != len(streams) or skipped > 0.005:
        raise Failure(f"llvm-mca's {cpu} has no timing for {skipped:.1%} of the instructions")
    return [int(each) / iterations for each in cycles]
