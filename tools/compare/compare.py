"""Times Skiff and its peers on the same models, in turns, once their outputs agree.

Needs Linux, a build of Skiff, the packages of requirements.txt, the test data and the files that
tools/models/export.py makes. Writes results.json, results.md and results.svg.
"""

import argparse
import dataclasses
import fnmatch
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import report
from results import Measurement, Row, in_order_of, mean_ratio, relative_error
from runtimes import HOME, RUNTIMES, Job
from suite import ROOT, SUITE, Model, own_model
from worker import Worker, WorkerError

TURNS = 5


@contextmanager
def noting_failure(measurement: Measurement) -> Iterator[None]:
    try:
        yield
    except WorkerError as error:
        measurement.failure = str(error)


def load_and_check(model: Model, precision: str, workers: dict[str, Worker], row: Row) -> None:
    """The first worker has the runtime of the model's own format, whose outputs are the measure."""
    home = next(iter(workers))
    names: tuple[list[str], list[str]] = ([], [])
    expected = []
    for name, worker in workers.items():
        measurement = row.runtimes[name]
        if name != home and row.runtimes[home].failure:
            measurement.failure = f"{RUNTIMES[home].title} gave no outputs to check against"
        if measurement.failure:
            continue
        with noting_failure(measurement):
            loaded = worker.ask("load", *names)
            if name == home:
                names, expected = loaded["names"], loaded["outputs"]
            outputs = loaded["outputs"]
            error = relative_error(
                in_order_of(expected, outputs) if model.is_ranked else outputs, expected
            )
            if error > model.tolerance(name, precision):
                raise WorkerError(
                    f"its outputs differ from {RUNTIMES[home].title}'s by {error:.2g}"
                )
            measurement.error = error
            measurement.load_ms, measurement.peak_bytes = (
                loaded["load_ms"],
                loaded["peak_bytes"],
            )


def take_turns(workers: dict[str, Worker], row: Row, seconds: float) -> None:
    samples: dict[str, list[float]] = {
        name: [] for name, each in row.runtimes.items() if not each.failure
    }
    for _ in range(TURNS):
        for name, times in samples.items():
            if not row.runtimes[name].failure:
                with noting_failure(row.runtimes[name]):
                    times += workers[name].ask("time", seconds / TURNS / len(samples))
    for name, times in samples.items():
        if not (each := row.runtimes[name]).failure:
            each.median_ms, each.min_ms, each.runs = (
                statistics.median(times),
                min(times),
                len(times),
            )


def count_work(job: Job, converted: Path, row: Row) -> None:
    """Has `skiff bench` count the multiply-adds and measure the core's peak."""
    with tempfile.TemporaryDirectory() as folder:
        command = [
            job.build / "bin" / "skiff",
            "bench",
            converted,
            "--runs",
            "1",
            "--warmup",
            "0",
            "--profile",
            "--json",
        ]
        for index, value in enumerate(job.inputs):
            np.save(Path(folder) / f"{index}.npy", value)
            command += ["--input", f"{folder}/{index}.npy"]
        done = subprocess.run(list(map(str, command)), capture_output=True, check=True)
    profile = json.loads(done.stdout)
    row.multiply_adds = sum(step["multiply_adds"] for step in profile["steps"])
    row.peak_per_second = profile["peak_multiply_adds_per_second"]


def compare(model: Model, threads: int, arguments: argparse.Namespace, earlier: Row | None) -> Row:
    options = dict(each.split("=", 1) for each in arguments.option)
    job = Job(model.path, model.inputs(), threads, arguments.build.resolve(), options)
    chosen = [
        name
        for name in ["skiff", *arguments.peers]
        if model.path.suffix in RUNTIMES[name].formats
        and (job.precision == "float32" or RUNTIMES[name].lowers_precision)
    ]
    row = Row(model.name, model.group, threads)
    with ExitStack() as stack:
        workers, paths = {}, {}
        for name in dict.fromkeys([HOME[model.path.suffix], *chosen]):
            workers[name] = stack.enter_context(closing(Worker(arguments.verbose)))
            workers[name].begin("open", name, job)
        for name, worker in workers.items():
            row.runtimes[name] = Measurement()
            with noting_failure(row.runtimes[name]):
                row.runtimes[name].version, paths[name] = worker.finish()
        load_and_check(model, job.precision, workers, row)
        row.runtimes = {name: row.runtimes[name] for name in chosen}
        take_turns(workers, row, arguments.seconds)
    if earlier is not None:
        row.multiply_adds, row.peak_per_second = (
            earlier.multiply_adds,
            earlier.peak_per_second,
        )
    elif not row.runtimes["skiff"].failure:
        count_work(job, paths["skiff"], row)
    return row


def progress(row: Row) -> str:
    times = "  ".join(
        f"{name} {report.figure(each.latency_ms) if each.latency_ms else 'failed'}"
        for name, each in row.runtimes.items()
    )
    return f"{row.model} on {row.threads}: {times}  ratio {report.figure(row.ratio())}"


def cpu_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.split(":", 1)[1].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def save(rows: list[Row], folder: Path, markdown: str) -> None:
    figures = {
        "cpu": cpu_name(),
        "geometric_mean": {
            label: mean_ratio(group) for label, group in report.by_threads(rows).items()
        },
        "rows": [
            {
                **dataclasses.asdict(row),
                "fastest_peer": row.fastest_peer(),
                "ratio": row.ratio(),
                "share_of_peak": row.share_of_peak(),
            }
            for row in rows
        ],
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(json.dumps(figures, indent=1) + "\n")
    (folder / "results.md").write_text(markdown)


def merged(rows: list[Row], path: Path) -> list[Row]:
    earlier = map(Row.from_json, json.loads(path.read_text())["rows"]) if path.exists() else []
    latest = {(row.model, row.threads): row for row in [*earlier, *rows]}
    order = [*(model.name for model in SUITE), *(name for name, _ in latest)]
    return sorted(latest.values(), key=lambda row: (order.index(row.model), row.threads))


def parse_arguments() -> tuple[argparse.Namespace, list[Model]]:
    peers = [name for name in RUNTIMES if name != "skiff"]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "models",
        nargs="*",
        metavar="MODEL",
        help=".onnx or .tflite files, or names or patterns; default: "
        + ", ".join(m.name for m in SUITE),
    )
    add("--peers", nargs="*", choices=peers, default=peers)
    add("--threads", nargs="+", type=int, default=[1, 2], metavar="N")
    add(
        "--seconds",
        type=float,
        default=2,
        help="of timing for each model and thread count, shared by the runtimes",
    )
    add(
        "--option",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="for Skiff, such as isa=avx2; precision=bfloat16 or float16 holds for the peers too",
    )
    add("--build", type=Path, default=ROOT / "build", help="Skiff's build folder")
    add("--output", type=Path, help="default: compare/ in the build folder")
    add("--update", action="store_true", help="keep the other rows of the last results")
    add("--verbose", action="store_true", help="show what the runtimes print")
    arguments = parser.parse_args()
    files = [Path(each) for each in arguments.models if Path(each).suffix in HOME]
    patterns = [each for each in arguments.models or ["*"] if Path(each) not in files]
    for pattern in patterns:
        if not fnmatch.filter([model.name for model in SUITE], pattern):
            parser.error(f"no model matches {pattern}")
    if min(arguments.threads) < 1 or not all("=" in each for each in arguments.option):
        parser.error("--threads takes positive numbers, and --option NAME=VALUE")
    models = [m for m in SUITE if any(fnmatch.fnmatch(m.name, each) for each in patterns)]
    programs = [arguments.build / "bin" / "skiff", arguments.build / "lib" / "libskiff.so"]
    models += [own_model(path, programs[0]) for path in files]
    for path in [*programs, *(model.path for model in models)]:
        if not path.exists():
            parser.error(f"{path} is missing; --help says what is needed")
    return arguments, models


def main() -> int:
    arguments, models = parse_arguments()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's own threads, in the workers
    folder = arguments.output or arguments.build / "compare"
    rows: list[Row] = []
    for model in models:
        for index, threads in enumerate(arguments.threads):
            rows.append(compare(model, threads, arguments, rows[-1] if index else None))
            print(progress(rows[-1]), file=sys.stderr, flush=True)
            kept = merged(rows, folder / "results.json") if arguments.update else rows
            save(kept, folder, report.markdown(kept, cpu_name()))
    print(report.markdown(rows, cpu_name()))
    report.draw_chart(kept, cpu_name(), folder / "results.svg")
    return int(any(row.runtimes["skiff"].failure for row in rows))


if __name__ == "__main__":
    sys.exit(main())
