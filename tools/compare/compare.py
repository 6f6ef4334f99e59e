"""Times Skiff and other runtimes (its peers) on the same models, once their outputs agree.

Needs Linux, a build of Skiff, and the test data in SKIFF_TEST_DATA (by default ../shared).

  pip install -r tools/models/requirements.txt && python tools/models/export.py   # once
  pip install -r tools/compare/requirements.txt
  python tools/compare/compare.py                  # every model, on 1 and 2 threads
  python tools/compare/compare.py 'resnet*' --threads 1 --peers ncnn openvino --seconds 5
  python tools/compare/compare.py my_model.onnx    # any file whose inputs have fixed shapes

It prints Markdown, and writes results.json, results.md and the chart results.svg. The exit status
is 1 if Skiff fails on a model.

Models: 22 are mostly published files, and 21 are deployed architectures that PyTorch exports with
  random weights (tools/models/zoo.py). Each runtime gets the formats that it or its own converter
  reads: pnnx for ncnn, MNN's converter, and `skiff convert`. Conversions are cached, and not timed.
  A runtime that cannot convert, load or match a model is listed under "Not timed", with the reason.

Precision: Float models run in float32, so the 16-bit defaults of OpenVINO, ncnn and MNN are off.
  8-bit models run as each runtime sees fit. --option precision=bfloat16 or float16 asks Skiff and
  those three peers for that precision, and leaves out ONNX Runtime and LiteRT.

Agreement: Outputs are compared with ONNX Runtime's for ONNX files, and with LiteRT's for TFLite
  files. The relative error in the Euclidean norm must be within 0.001 for Skiff, 0.01 for a peer,
  and 0.15 for all on 8-bit models and at 16 bits. RT-DETR's rows are compared as a set, since its
  random scores have near-ties. MoveNet comes close to the bound: its scores are so coarse that
  LiteRT's own three sets of kernels differ by 0.14 to 0.20.

Latency: The runtimes take five turns each, and the figure is the median of all their runs. Each has
  a process of its own, which is stopped outside its turns. It is called from Python through its
  leanest interface (Skiff through the C API), with the inputs already in memory. The cost of a
  Python call is included, which shows below about 0.1 ms.

Ratio: The fastest peer's latency for a model, divided by Skiff's. The summary is the geometric
  mean.

Share of peak: The model's multiply-adds a second, counted as for direct convolution, against the
  core's measured float32 peak times the threads. Winograd and 8-bit kernels can exceed 100%.

Load: The time from opening the file, which is in the page cache, to the first result.

Memory: The peak resident size over loading and two runs, less the size after importing the library.

The usage statistics that OpenVINO, MNN's converter script and ONNX Runtime would send are off.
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
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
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
