"""The example programs, which use the C API alone."""

import re

import numpy as np
import pytest
from conftest import call


@pytest.fixture
def benchmark(build):
    return lambda *flags, status=0: call(build / "bin" / "skiff_benchmark", *flags, status=status)


def lenet_flags(data, name):
    return [f"--modelPath={data}/models/{name}.ms", f"--inDataPath={data}/inputs/{name}.bin"]


@pytest.mark.parametrize("name", ["lenet_caffe", "lenet5_exported"])
def test_original_models_give_their_published_results(benchmark, build, data, name):
    published = data / "inputs" / f"{name}.out"
    assert "passed" in benchmark(*lenet_flags(data, name), f"--calibDataPath={published}").stdout

    scores = np.array(published.read_text().splitlines()[1].split(), float)
    files = data / "models" / f"{name}.ms", data / "inputs" / f"{name}.bin"
    printed = call(build / "bin" / "skiff_classify", *files).stdout
    best, score = re.fullmatch(r"class (\d+), score (\S+)\n", printed).groups()
    assert (int(best), float(score)) == (scores.argmax(), pytest.approx(scores.max(), rel=0.01))


@pytest.mark.parametrize(
    "old, new, words",
    [
        ("0.9999994", "0.8", "above 1%"),
        ("prob", "other", 'no output "other"'),
        ("2 1 10", "2 10 1", "shape"),
        ("0.9999994", "", "do not fill"),
        ("0.9999994", "nan", "not a number"),
    ],
)
def test_benchmark_fails_on_other_results(benchmark, data, tmp_path, old, new, words):
    changed = tmp_path / "expected.txt"
    changed.write_text((data / "inputs" / "lenet_caffe.out").read_text().replace(old, new))
    flags = [*lenet_flags(data, "lenet_caffe"), f"--calibDataPath={changed}"]
    assert words in benchmark(*flags, status=1).stderr


def test_benchmark_reads_results_as_windows_saves_them(benchmark, data, tmp_path):
    published, saved = data / "inputs" / "lenet_caffe.out", tmp_path / "expected.txt"
    flags = [*lenet_flags(data, "lenet_caffe"), f"--calibDataPath={saved}"]
    saved.write_text(published.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert "passed" in benchmark(*flags).stdout
    saved.write_text(published.read_text(), encoding="utf-16")
    assert "save it as UTF-8" in benchmark(*flags, status=1).stderr


def test_benchmark_times_and_checks_its_flags(benchmark, demo):
    model = f"--modelPath={demo}/model.ms"
    flags = ["--loopCount=4", "--warmUpLoopCount=0", "--numThreads=1", "--tensorDataType=float"]
    assert re.match(r"4 runs .* min .* max .* mean ", benchmark(model, *flags).stdout)
    for bad in ([], [model, "--loopCount=0"], [model, "--what=1"], [model, "--numThreads=x"]):
        assert "usage" in benchmark(*bad, status=255).stderr
    assert "No such file" in benchmark("--modelPath=none.ms", status=1).stderr
    assert "takes 12288" in benchmark(model, f"--inDataPath={demo}/labels.txt", status=1).stderr
    assert "skiff convert" in benchmark(f"--modelPath={demo}/model.onnx", status=1).stderr
