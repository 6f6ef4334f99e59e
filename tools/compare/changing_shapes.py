"""Times Skiff, ONNX Runtime and OpenVINO on inputs whose shapes change from call to call.

Needs what compare.py needs, and Skiff's Python package in the build folder
(-DSKIFF_BUILD_PYTHON=ON).

  python tools/compare/changing_shapes.py      # every workload, on 1 thread
  python tools/compare/changing_shapes.py 'minilm*' --threads 1 2 --runtimes skiff onnxruntime
  perf record python tools/compare/changing_shapes.py piper --alone

It prints each ratio to the faster peer, their geometric mean and the worst, and Skiff's compiles
and its mean time to fit a plan to new shapes. It writes results.json and results.md.

The workloads, with the model and what each call gets:
  minilm, minilm_quantized  Xenova/all-MiniLM-L6-v2: 5 to 60 random tokens
  yunet_n_dynamic           The YuNet face detector: a photo with sides of 160 to 640
  ppocr_v3_det              The PP-OCRv3 text detector: a page with sides of 320 to 736
  ppocr_v6_rec              The recognizer of rapidocr 3.10.0: 2 to 10 words, 48 pixels high
  wav2vec2                  facebook/wav2vec2-base-960h: 1 to 5 seconds of speech
  whisper_tiny_decoder      The merged decoder of Xenova/whisper-tiny: the prompt or one of 39
                            random tokens, with the caches fed back. Noise stands in for the
                            encoder's output. OpenVINO cannot compile its If
  piper                     en_US-ljspeech-medium: the phonemes of 3 to 16 words, without noise
  kokoro                    onnx-community/Kokoro-82M-v1.0-ONNX: the phonemes of 2 to 8 words, and a
                            random style vector

The method is that of compare.py, except in these points.

Turns: An untimed turn warms up. Each turn has new inputs, the same for every runtime.

Latency: The mean time of a call, since a median would hide the calls that compile. All three run
  the ONNX file with open shapes, through their Python packages.

Agreement: Every output of every call of the first turn must have ONNX Runtime's shape, and a
  relative error within 0.001 for Skiff and 0.01 for a peer. Elements within 2e-7 count as equal.
  For minilm_quantized the bound is 0.25, since the two peers differ by up to 0.17 on one sentence.
  Kokoro's waveform follows the phase of STFT bins near zero, which rounding decides, so the peers
  differ by about 1. Its values are therefore checked to 0.05 on a copy with that phase zeroed. The
  published file is timed, and must give finite values of the right length.
"""

import argparse
import fnmatch
import importlib
import math
import os
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import report
from compare import TURNS, cpu_name, noting_failure, progress, save
from results import Measurement, Row, relative_error
from runtimes import Job, OnnxRuntime, OpenVino
from suite import ROOT, Array
from worker import Worker, WorkerError
from workloads import WORKLOADS, Tensors, Workload

REFERENCE = "onnxruntime"
PEER_TOLERANCE = 1e-2  # a coarse approximation of a function does not put a peer out of the race
BY_NAME = {workload.name: workload for workload in WORKLOADS}


@dataclass
class Loaded:
    version: str
    session: Any
    output_names: list[str]
    run: Callable[[Tensors], Any]  # gives the outputs by their positions


def from_session(version: str, session: Any) -> Loaded:
    names = [each.name for each in session.get_outputs()]
    return Loaded(version, session, names, lambda feed: session.run(None, feed))


def load_skiff(job: Job, _: Workload) -> Loaded:
    sys.path.insert(0, str(job.build / "python"))
    skiff = importlib.import_module("skiff")
    session = skiff.InferenceSession(job.source, threads=job.threads, **job.skiff_options)
    return from_session(skiff.__version__, session)


def load_onnxruntime(job: Job, _: Workload) -> Loaded:
    runtime = OnnxRuntime(job)
    return from_session(runtime.version, runtime.open_session(job.source))


def load_openvino(job: Job, workload: Workload) -> Loaded:
    runtime = OpenVino(job)
    model = runtime.core.read_model(job.source)
    request = runtime.request_for(model)
    names = [each.any_name for each in model.outputs]
    sharing = {"share_inputs": True, "share_outputs": not workload.feeds_back}
    return Loaded(
        runtime.version, request, names, lambda feed: request.infer(feed, **sharing).to_tuple()
    )


LOADERS = {"skiff": load_skiff, REFERENCE: load_onnxruntime, "openvino": load_openvino}


def counters(session: Any) -> tuple[int | None, float | None]:
    """The plans compiled and the milliseconds spent binding so far, where a session counts them."""
    return getattr(session, "compiles", None), getattr(session, "bind_ms", None)


@dataclass
class Turn:
    times_ms: list[float] = field(default_factory=list)
    outputs: list[Tensors] = field(default_factory=list)
    compiles: int | None = None  # since loading
    bind_ms: float | None = None  # in this turn


class Player:
    """One runtime on one workload. Each method answers one request to a worker."""

    def load(self, runtime: str, workload: str, job: Job) -> str:
        self.workload = BY_NAME[workload]
        self.loaded = LOADERS[runtime](job, self.workload)
        return self.loaded.version

    def play(self, seed: tuple[int, int], calls: int, keep_outputs: bool) -> Turn:
        turn, loaded = Turn(), self.loaded

        def run(feed: Tensors) -> Tensors:
            start = time.perf_counter()
            results = loaded.run(feed)
            turn.times_ms.append((time.perf_counter() - start) * 1e3)
            outputs = dict(zip(loaded.output_names, results, strict=True))
            if keep_outputs:
                turn.outputs.append({name: value.copy() for name, value in outputs.items()})
            return outputs

        _, before = counters(loaded.session)
        self.workload.stream(run, np.random.default_rng(seed), calls)
        turn.compiles, after = counters(loaded.session)
        turn.bind_ms = None if before is None or after is None else after - before
        return turn


def output_error(actual: Array | None, expected: Array) -> float:
    if actual is None or actual.shape != expected.shape:
        return math.inf
    # ONNX Runtime's sigmoid is only this exact, which shows where all scores are near zero.
    agrees = np.isclose(actual, expected, rtol=0, atol=2e-7)
    return relative_error([np.where(agrees, expected, actual)], [expected])


def stream_error(actual: list[Tensors], expected: list[Tensors]) -> float:
    """The largest relative error of any output of any call."""
    return max(
        output_error(outputs.get(name), value)
        for outputs, wanted in zip(actual, expected, strict=True)
        for name, value in wanted.items()
    )


def first_turn(
    worker: Worker, runtime: str, job: Job, seed: int, calls: int
) -> tuple[str, list[Tensors]]:
    """Loads and warms up. Returns the runtime's version and the outputs to check."""
    workload, checked = BY_NAME[job.source.stem], []
    for path in workload.files:
        version = worker.ask("load", runtime, workload.name, replace(job, source=path))
        outputs = worker.ask("play", (seed, 0), calls, True).outputs
        if path != workload.files[0]:
            outputs = [{name: np.isfinite(x) for name, x in each.items()} for each in outputs]
        checked += outputs
    return version, checked


def summarize(turns: list[Turn], measurement: Measurement) -> None:
    # The mean, since a median would hide the calls that compile.
    times = [ms for turn in turns for ms in turn.times_ms]
    measurement.mean_ms, measurement.runs = statistics.fmean(times), len(times)
    measurement.compiles = turns[-1].compiles
    if turns[-1].bind_ms is not None:
        measurement.bind_ms = sum(turn.bind_ms or 0 for turn in turns) / len(times)


def compare(workload: Workload, job: Job, arguments: argparse.Namespace) -> Row:
    """Turn 0 is checked and warms up. Each later turn has new inputs, the same for all."""
    calls = arguments.calls or workload.calls
    measurements = {name: Measurement() for name in [REFERENCE, *arguments.runtimes]}
    workers: dict[str, Worker] = {}
    expected: list[Tensors] = []
    with ExitStack() as stack:
        for name, measurement in measurements.items():
            with noting_failure(measurement):
                if name != REFERENCE and not expected:
                    raise WorkerError("ONNX Runtime gave no outputs to check against")
                worker = stack.enter_context(closing(Worker(arguments.verbose, Player)))
                measurement.version, outputs = first_turn(worker, name, job, arguments.seed, calls)
                expected = expected or outputs
                error = stream_error(outputs, expected)
                if error > max(workload.tolerance, 0 if name == "skiff" else PEER_TOLERANCE):
                    raise WorkerError(f"its outputs differ from ONNX Runtime's by {error:.2g}")
                measurement.error, workers[name] = error, worker
        turns: dict[str, list[Turn]] = {name: [] for name in arguments.runtimes}
        for turn in range(1, arguments.turns + 1):
            for name, played in turns.items():
                if not measurements[name].failure:
                    with noting_failure(measurements[name]):
                        seed = (arguments.seed, turn)
                        played.append(workers[name].ask("play", seed, calls, False))
    for name, played in turns.items():
        if not measurements[name].failure:
            summarize(played, measurements[name])
    chosen = {name: measurements[name] for name in turns}
    return Row(workload.name, "changing shapes", job.threads, runtimes=chosen)


def run_alone(workload: Workload, job: Job, arguments: argparse.Namespace) -> Row:
    player = Player()
    measurement = Measurement(player.load("skiff", workload.name, job))
    turns = [
        player.play((arguments.seed, turn), arguments.calls or workload.calls, False)
        for turn in range(arguments.turns + 1)
    ]
    summarize(turns[1:], measurement)
    return Row(workload.name, "changing shapes", job.threads, runtimes={"skiff": measurement})


def parse_arguments() -> tuple[argparse.Namespace, list[Workload]]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="WORKLOAD", help="or patterns; default: " + ", ".join(BY_NAME))
    add("--runtimes", nargs="+", choices=list(LOADERS), default=list(LOADERS))
    add("--alone", action="store_true", help="only Skiff, unchecked and in this process")
    add("--threads", nargs="+", type=int, default=[1], metavar="N")
    add("--turns", type=int, default=TURNS, help="timed turns (default: %(default)s)")
    add("--calls", type=int, help="in each turn; default: the workload's own number")
    add("--seed", type=int, default=0)
    add("--option", action="append", default=[], metavar="NAME=VALUE", help="for Skiff")
    add("--build", type=Path, default=ROOT / "build", help="Skiff's build folder")
    add("--output", type=Path, help="default: compare/changing_shapes/ in the build folder")
    add("--verbose", action="store_true", help="show what the runtimes print")
    arguments = parser.parse_args()
    counts = [*arguments.threads, arguments.turns, arguments.calls]
    if any(count is not None and count < 1 for count in counts) or arguments.seed < 0:
        parser.error("--threads, --turns and --calls take positive numbers, and --seed also 0")
    if not all("=" in each for each in arguments.option):
        parser.error("--option takes NAME=VALUE")
    names = []
    for pattern in arguments.names or ["*"]:
        names += fnmatch.filter(BY_NAME, pattern) or parser.error(f"no workload matches {pattern}")
    workloads = [workload for workload in WORKLOADS if workload.name in names]
    package = [arguments.build / "python"] if "skiff" in arguments.runtimes else []
    for path in [*package, *(file for workload in workloads for file in workload.files)]:
        if not path.exists():
            parser.error(f"{path} is missing; --help says what is needed")
    return arguments, workloads


def main() -> int:
    arguments, workloads = parse_arguments()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's own threads, in the workers
    options = dict(each.split("=", 1) for each in arguments.option)
    folder = arguments.output or arguments.build / "compare" / "changing_shapes"
    rows = []
    for workload in workloads:
        for threads in arguments.threads:
            job = Job(workload.path, [], threads, arguments.build.resolve(), options)
            rows.append((run_alone if arguments.alone else compare)(workload, job, arguments))
            print(progress(rows[-1]), file=sys.stderr, flush=True)
            if not arguments.alone:
                save(rows, folder, report.workloads_markdown(rows, cpu_name()))
    print(
        report.workload_table(rows)
        if arguments.alone
        else report.workloads_markdown(rows, cpu_name())
    )
    return int(any(row.runtimes.get("skiff", Measurement()).failure for row in rows))


if __name__ == "__main__":
    sys.exit(main())
