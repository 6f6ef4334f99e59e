"""The example programs, which use the C API alone."""

import re

import numpy as np
import onnxruntime
import pytest
from conftest import call
from PIL import Image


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


def nv21(picture):
    """The bytes of a frame, and the colours that they stand for. JPEG's YCbCr is BT.601's."""
    planes = np.asarray(picture.convert("YCbCr"))
    luma, chroma = planes[..., 0], planes[::2, ::2, :0:-1]
    full = chroma.repeat(2, 0).repeat(2, 1)[: picture.height, : picture.width]
    red, blue = (luma + 2 * (1 - k) * (full[..., i] - 128.0) for i, k in enumerate((0.299, 0.114)))
    green = (luma - 0.299 * red - 0.114 * blue) / 0.587
    return luma.tobytes() + chroma.tobytes(), np.dstack([red, green, blue])


def faces_from_onnx_runtime(model, picture):
    """Rows of a score and a box in the picture's pixels, the best first."""
    whole = np.array(picture.shape[1::-1])
    size = np.round(whole * min((320, 240) / whole)).astype(int)
    corner, step = ((320, 240) - size) // 2, whole / size
    # Unlike resize(), this does not antialias.
    matrix = (step[0], 0, 0, 0, step[1], 0)
    planes = [Image.new("F", (320, 240), 127) for _ in range(3)]
    for channel, plane in enumerate(planes):
        levels = Image.fromarray(picture[..., channel].astype(np.float32))
        small = levels.transform(tuple(size), Image.AFFINE, matrix, Image.BILINEAR)
        plane.paste(small, tuple(corner))
    image = (np.stack(planes)[None].clip(0, 255) - 127) / 128
    scores, boxes = onnxruntime.InferenceSession(model).run(None, {"input": image})
    boxes = (boxes[0] * np.tile((320, 240), 2) - np.tile(corner, 2)) * np.tile(step, 2)

    def overlap(a, b):
        both = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
        return both / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - both)

    scores, kept = scores[0, :, 1], []
    for index in np.argsort(-scores)[: (scores > 0.7).sum()]:
        if all(overlap(boxes[index], boxes[better]) <= 0.3 for better in kept):
            kept.append(index)
    return np.column_stack([scores[kept], boxes[kept].clip(0, np.tile(whole, 2))])


@pytest.mark.parametrize("rotation, copies", [(0, 1), (90, 1), (180, 2), (270, 2)])
def test_the_detector_finds_the_faces_that_onnx_runtime_finds(build, data, skiff, rotation, copies):
    source, model = data / "models/ultraface_rfb_320.onnx", skiff.folder / "faces.ms"
    skiff("convert", source, "-o", model)
    face = np.asarray(Image.open(data / "inputs/face.jpg"))
    # A camera that is held sideways stores its frames turned anticlockwise.
    stored = Image.fromarray(np.rot90(np.vstack([face] * copies), rotation // 90))
    frame, colours = nv21(stored)
    (skiff.folder / "frame").write_bytes(frame)
    command = [build / "bin/skiff_detect_faces", model, skiff.folder / "frame"]
    found = np.loadtxt(call(*command, *stored.size, rotation).stdout.splitlines(), ndmin=2)

    upright = np.rot90(colours, -rotation // 90)
    expected, (height, width, _) = faces_from_onnx_runtime(source, upright), upright.shape
    for _ in range(rotation // 90):
        score, left, top, right, bottom = expected.T
        expected = np.column_stack([score, top, width - right, bottom, width - left])
        width, height = height, width
    assert len(found) == len(expected) >= copies
    for row in expected:
        nearest = found[np.abs(found - row).sum(1).argmin()]
        assert nearest[0] == pytest.approx(row[0], abs=1e-4)
        assert nearest[1:] == pytest.approx(row[1:], abs=0.02)

    assert "not one NV21 frame" in call(*command, 64, 48, status=1).stderr
    assert "multiple of 90" in call(*command, *stored.size, 45, status=1).stderr
