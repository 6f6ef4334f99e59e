"""What a session's threads cost on one core, on a busy machine and on an idle one (Linux only).

  python tools/compare/contention.py      # three models of the test data
  python tools/compare/contention.py model.onnx --against other/bin/skiff

It measures three things with `skiff bench`:
- the CPU time of four threads on one core, divided by that of one thread;
- the elapsed time of two threads with a busy loop on each of two cores, divided by that of one;
- the latency of two threads on an idle machine.

All runs of a round follow each other, and each figure is the median over the rounds.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from suite import ROOT, SHARED

MODELS = ["mlperf_vww_int8.tflite", "mobilenet_v2_224_int8.tflite", "ultraface_rfb_320.onnx"]
CORES = sorted(os.sched_getaffinity(0))[:2]


@dataclass(frozen=True)
class Cost:
    median_ms: float  # of one run
    elapsed: float  # seconds for all runs: a median would hide the few that stall
    cpu: float  # seconds, of all threads, with loading


def on_cores(cores: list[int]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cores))]


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def bench(command: list[str], threads: int, cores: list[int]) -> Cost:
    start, cpu = time.perf_counter(), cpu_seconds_of_children()
    output = subprocess.check_output([*on_cores(cores), *command, "--threads", str(threads)])
    elapsed, report = time.perf_counter() - start, json.loads(output)
    return Cost(
        report["median_ms"], elapsed - report["load_ms"] / 1e3, cpu_seconds_of_children() - cpu
    )


@contextmanager
def busy_loops() -> Iterator[None]:
    loop = [sys.executable, "-c", "while True: pass"]
    processes = [subprocess.Popen([*on_cores([core]), *loop]) for core in CORES]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def one_core(command: list[str]) -> float:
    return bench(command, 4, CORES[:1]).cpu / bench(command, 1, CORES[:1]).cpu


def busy(command: list[str]) -> float:
    with busy_loops():
        return bench(command, 2, CORES).elapsed / bench(command, 1, CORES).elapsed


def row(model: Path, kernels: str, args: argparse.Namespace) -> list[str]:
    def command(program: Path, runs: int) -> list[str]:
        flags = [] if kernels == "default" else ["--kernels", kernels]
        return [str(program), "bench", str(model), "--json", "--runs", str(runs), *flags]

    runs = max(3, round(args.seconds * 1e3 / bench(command(args.skiff, 5), 1, CORES).median_ms))
    ours = command(args.skiff, runs)
    rounds = []
    for _ in range(args.rounds):
        figures = [one_core(ours), busy(ours), bench(ours, 2, CORES).median_ms]
        if args.against is not None:
            figures.append(figures[-1] / bench(command(args.against, runs), 2, CORES).median_ms)
        rounds.append(figures)
    medians = [f"{statistics.median(column):.3g}" for column in zip(*rounds, strict=True)]
    return [f"`{model.stem}`", kernels, *medians]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", type=Path, default=[SHARED / name for name in MODELS])
    parser.add_argument("--skiff", type=Path, default=ROOT / "build" / "bin" / "skiff")
    parser.add_argument(
        "--against", type=Path, help="another build's command, to compare when idle"
    )
    parser.add_argument("--kernels", nargs="+", default=["default", "xnnpack"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.4, help="of runs on one idle thread")
    args = parser.parse_args()
    if len(CORES) < 2:
        parser.error("it takes two cores")
    titles = ["Model", "Kernels", "One core: CPU of 4 threads / 1", "Busy: time of 2 threads / 1"]
    titles += ["Idle: ms on 2 threads", *(["Idle: time / other build's"] if args.against else [])]
    print("|", " | ".join(titles), "|\n" + "|---" * len(titles) + "|")
    for model in args.models:
        for kernels in args.kernels:
            print("|", " | ".join(row(model, kernels, args)), "|", flush=True)


if __name__ == "__main__":
    main()
