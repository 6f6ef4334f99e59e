"""Measures the time and the peak memory of `skiff convert` on generated ONNX models.

Needs the onnx package, GNU time, and about 1 GB in the temporary folder.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]


def write_chain(path: Path, layers: int, width: int) -> None:
    """Residual layers, each of four nodes and with weights of its own."""
    random = np.random.default_rng(0)
    nodes, weights = [], []
    for i in range(layers):
        for name, shape in ((f"w{i}", (width, width)), (f"b{i}", (width,))):
            values = random.random(shape, np.float32)
            weights.append(numpy_helper.from_array(values, name))
        nodes += [
            helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"product{i}"]),
            helper.make_node("Add", [f"product{i}", f"b{i}"], [f"sum{i}"]),
            helper.make_node("Relu", [f"sum{i}"], [f"relu{i}"]),
            helper.make_node("Add", [f"relu{i}", f"x{i}"], [f"x{i + 1}"]),
        ]
    first, last = (
        helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [8, width]) for i in (0, layers)
    )
    graph = helper.make_graph(nodes, "chain", [first], [last], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def convert(skiff: Path, source: Path) -> tuple[float, int]:
    """Seconds and peak resident bytes. A direct child would inherit this process's own peak."""
    command: list[str | Path] = [skiff, "convert", source, "-o", source.with_suffix(".ms")]
    start = time.perf_counter()
    done = subprocess.run(["time", "-f", "%M", *command], capture_output=True, check=True)
    return time.perf_counter() - start, 1024 * int(done.stderr.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skiff", type=Path, default=ROOT / "build" / "bin" / "skiff")
    skiff = parser.parse_args().skiff
    print("| Nodes | File, MB | Seconds | Peak, MB | Peak / file |\n|---|---|---|---|---|")
    for layers, width in ((500, 8), (5000, 8), (24, 2048)):
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder) / "model.onnx"
            write_chain(source, layers, width)
            size = source.stat().st_size
            seconds, peak = min(convert(skiff, source) for _ in range(2))
        print(
            f"| {4 * layers:,} | {size / 1e6:.1f} | {seconds:.3f} | {peak / 1e6:.0f} "
            f"| {peak / size:.1f} |"
        )


if __name__ == "__main__":
    main()
