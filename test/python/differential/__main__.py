"""Compares Skiff with ONNX Runtime and LiteRT on seeded random graphs.

Run it in test/python/, with Skiff's Python package in the build folder (SKIFF_BUILD):

  python -m differential --seeds 0..4999 --family caches counts

The graphs spell out the patterns that the passes rewrite, and near misses of them. Each runs at
several shapes in one session, and again with other threads or kernels, and in the least memory
budget. ONNX Runtime's optimizations are off. With --changing, a session may compile only a few
plans for all its shapes.

Float32 results must agree within 1e-4 of an output's largest value (or of 0.1, if that is more),
float16 ones within 2e-3, and 8-bit ones within a step. The bound widens only where rounding errors
move the other runtime's own result, as ties do in a quantized graph.

The exit status is 1 if Skiff crashed, refused a graph or gave another result. A failure prints the
command that repeats it, and saves the model.
"""

import argparse
import collections
import faulthandler
import importlib
import json
import multiprocessing
import os
import shlex
import sys
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path

import numpy as np

from .case import PeerRefusal
from .check import Outcome, check, draw_options
from .compare import Verdict
from .families import FAMILIES, build
from .shrink import shrink

BUILD = Path(os.environ.get("SKIFF_BUILD", Path(__file__).parents[3] / "build")).resolve()
LONGEST_SECONDS = 600


def save(case, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"model{case.suffix}").write_bytes(case.model)
    for run, (feed, outputs) in enumerate(zip(case.feeds, case.peer(0), strict=True)):
        np.savez(folder / f"inputs{run}.npz", **feed)
        np.savez(folder / f"expected{run}.npz", **dict(zip(case.outputs, outputs, strict=True)))


def try_seed(family, seed, arguments):
    """Runs in a child process, so that a crash or a hang is one more failure."""
    faulthandler.enable()
    faulthandler.dump_traceback_later(LONGEST_SECONDS, exit=True)
    skiff = importlib.import_module("skiff")
    if arguments.isa:
        skiff.set_isa(arguments.isa)
    try:
        g, outputs = build(family, seed, arguments.changing)
        case = g.case(outputs)
        sessions = draw_options(g, case)
        outcome = check(skiff, case, sessions)
    except PeerRefusal as refusal:
        return Outcome(Verdict.peer_refused, str(refusal))
    outcome.seen |= {f"tried {name}" for name in g.tried} | {f"block {name}" for name in g.blocks}
    if outcome.verdict == Verdict.failed and arguments.shrink:
        small = shrink(g, outputs, lambda part: check(skiff, part, [dict(outcome.options)]))
        save(small, arguments.out / f"{family}-{seed}" / "shrunk")
    return outcome


def outcomes(family, arguments):
    pool = None
    for seed in arguments.seeds:
        pool = pool or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        try:
            yield seed, pool.submit(try_seed, family, seed, arguments).result()
        except BrokenProcessPool:
            pool = None
            yield seed, Outcome(Verdict.failed, "the process crashed or hung")
    if pool:
        pool.shutdown()


def report_failure(family, seed, outcome, arguments):
    folder = arguments.out / f"{family}-{seed}"
    g, outputs = build(family, seed, arguments.changing)
    save(g.case(outputs), folder)
    flags = f"--family {family} --seeds {seed}" + f" --isa {arguments.isa}" * bool(arguments.isa)
    flags += " --changing" * arguments.changing
    print(
        f"{family} {seed} failed with the options {outcome.options}: {outcome.reason}\n"
        f"  saved in {folder}; to repeat it, in test/python:\n"
        f"  SKIFF_BUILD={shlex.quote(str(BUILD))} python -m differential {flags} --shrink",
        flush=True,
    )


def seeds(text):
    first, _, last = text.partition("..")
    chosen = range(int(first), int(last or first) + 1)
    if not chosen or chosen.start < 0:
        raise ValueError(text)
    return chosen


def parse_arguments():
    parser = argparse.ArgumentParser(
        "python -m differential",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--family", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    add("--seeds", type=seeds, default="0..99", metavar="FIRST..LAST", help="for each family")
    add("--changing", action="store_true", help="give each session many shapes, empty ones too")
    add("--isa", help="the instruction set, such as portable")
    add("--out", type=Path, default=BUILD / "differential", help="the folder for failing models")
    add("--shrink", action="store_true", help="also save a smaller model that fails")
    add("--verbose", action="store_true", help="say why a seed was inconclusive or refused")
    add("--summary", type=Path, help="a JSON file for the verdicts and the steps that occurred")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    sys.path.insert(0, str(BUILD / "python"))
    summary = {}
    for family in arguments.family:
        verdicts, seen = collections.Counter(), collections.Counter()
        for seed, outcome in outcomes(family, arguments):
            verdicts[outcome.verdict.name] += 1
            seen.update(outcome.seen)
            if outcome.verdict == Verdict.failed:
                report_failure(family, seed, outcome, arguments)
            elif arguments.verbose and outcome.verdict > Verdict.within_noise:
                print(f"{family} {seed} {outcome.verdict.name}: {outcome.reason}", flush=True)
        print(f"{family}: {dict(verdicts.most_common())}", flush=True)
        summary[family] = {"verdicts": verdicts, "seen": seen}
    if arguments.summary:
        arguments.summary.write_text(json.dumps(summary, indent=1, sort_keys=True))
    return int(any(each["verdicts"]["failed"] for each in summary.values()))


if __name__ == "__main__":
    sys.exit(main())
