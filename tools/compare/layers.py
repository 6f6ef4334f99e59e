"""Times single ONNX nodes in Skiff and ONNX Runtime, once their outputs agree.

Needs a build of Skiff and the packages onnx and onnxruntime. Prints a table, worst first.

  python tools/compare/layers.py '[a-z]*'   # 30 layers with uncommon shapes and attributes
  python tools/compare/layers.py '[A-Z]*'   # each operator at one ordinary size

The two runtimes take five turns each in one process. The latency is the median of the runs, and the
ratio is ONNX Runtime's latency divided by Skiff's. The outputs' relative error must be within
0.001, or 0.01 for 8-bit outputs. Random operators are not checked.

Images arrive and leave with their channels first, so a layer's time includes transposes that would
cancel in a whole network. The second set leaves out control flow, sequences, operators that only
give a shape or a constant, and the larger fused operators of com.microsoft, such as MoE. TFLite's
operators are not covered.
"""

import argparse
import fnmatch
import statistics
import sys
import tempfile
import time
from pathlib import Path

import report
from layer_cases import LAYERS, Layer
from results import Measurement, Row, relative_error
from runtimes import RUNTIMES, Job, Runtime
from suite import ROOT

PEER = "onnxruntime"
TURNS = 5
TOLERANCE, EIGHT_BIT_TOLERANCE = 1e-3, 1e-2


def load(name: str, job: Job) -> Runtime:
    runtime = RUNTIMES[name](job)
    path = job.source
    if runtime.converts:
        path = path.with_suffix(f".{name}")
        runtime.convert(path)
    runtime.load(path)
    runtime.run()
    return runtime


def times_in_ms(runtime: Runtime, seconds: float) -> list[float]:
    runtime.run()  # the other runtime has filled the caches
    stamps = [time.perf_counter()]
    while len(stamps) == 1 or stamps[-1] < stamps[0] + seconds:
        runtime.run()
        stamps.append(time.perf_counter())
    return [(end - start) * 1e3 for start, end in zip(stamps, stamps[1:], strict=False)]


def compare(name: str, layer: Layer, arguments: argparse.Namespace) -> Row:
    row = Row(
        name, "layers", arguments.threads, runtimes={PEER: Measurement(), "skiff": Measurement()}
    )
    model, inputs = layer.build()
    loaded = {}
    with tempfile.TemporaryDirectory() as folder:
        job = Job(Path(folder, "layer.onnx"), inputs, row.threads, arguments.build.resolve(), {})
        job.source.write_bytes(model.SerializeToString())
        for runtime, measurement in row.runtimes.items():
            try:
                loaded[runtime] = load(runtime, job)
            except Exception as error:  # ONNX Runtime's errors have no other common base
                measurement.failure = str(error).strip().splitlines()[0]
                return row
    expected = loaded[PEER].outputs()
    distance = 0 if layer.is_random else relative_error(loaded["skiff"].outputs(), expected)
    if distance > (EIGHT_BIT_TOLERANCE if expected[0].itemsize == 1 else TOLERANCE):
        row.runtimes["skiff"].failure = f"its outputs differ by {distance:.2g}"
        return row
    samples: dict[str, list[float]] = {runtime: [] for runtime in loaded}
    for _ in range(TURNS):
        for runtime, times in samples.items():
            times += times_in_ms(loaded[runtime], arguments.seconds / TURNS / len(loaded))
    for runtime, times in samples.items():
        row.runtimes[runtime].median_ms = statistics.median(times)
    return row


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="LAYER", help="or patterns; default: " + ", ".join(LAYERS))
    add("--threads", type=int, default=1, metavar="N")
    add(
        "--seconds", type=float, default=0.3, help="of timing for each layer (default: %(default)s)"
    )
    add("--build", type=Path, default=ROOT / "build", help="Skiff's build folder")
    arguments = parser.parse_args()
    names = []
    for pattern in arguments.names or ["*"]:
        names += fnmatch.filter(LAYERS, pattern) or parser.error(f"no layer matches {pattern}")
    rows = [compare(name, LAYERS[name], arguments) for name in dict.fromkeys(names)]
    print(report.layers_markdown(rows), end="")
    return int(any(row.runtimes["skiff"].failure for row in rows))


if __name__ == "__main__":
    sys.exit(main())
