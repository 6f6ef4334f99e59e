"""How the time to load and plan a model grows with its number of nodes."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import onnx
from onnx import helper
from suite import ROOT


def graph_of(form: str, count: int) -> onnx.ModelProto:
    """Tensor i + 1 is the output of node i."""
    names = [f"t{index}" for index in range(count + 1)]
    nodes = []
    for index in range(count):
        if form == "chain":
            op, inputs = "Sin", [names[index]]
        elif form == "skips":  # lifetimes of every length
            op, inputs = "Sub", [names[index], names[index * 7919 % 104729 % (index + 1)]]
        else:  # the first half is all alive at once
            op, inputs = (
                "Sub",
                [names[index], names[min(index, count - index) // (1 + (2 * index < count))]],
            )
        nodes.append(helper.make_node(op, inputs, [names[index + 1]]))
    inputs_of_graph, outputs_of_graph = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [16])]
        for name in (names[0], names[-1])
    ]
    return helper.make_model(helper.make_graph(nodes, form, inputs_of_graph, outputs_of_graph))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="Skiff's build folder")
    program = parser.parse_args().build / "bin" / "skiff"
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.onnx"
        command = [str(program), "bench", path, "--runs", "1", "--warmup", "0", "--json"]
        for form in ("chain", "skips", "nested"):
            times = []
            for count in (10_000, 100_000):
                onnx.save(graph_of(form, count), path)
                times.append(json.loads(subprocess.check_output(command))["load_ms"])
            small, large = times
            print(f"{form}: {small:.0f} ms for 10,000 nodes, {large / small:.1f} times for 100,000")


if __name__ == "__main__":
    main()
