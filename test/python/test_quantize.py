"""`skiff quantize`, judged against ONNX Runtime's float results and against labels."""

import numpy as np
import pytest
from conftest import cifar10
from onnx_graphs import Graph, peer_session, save
from PIL import Image


def relative_error(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def folder_of(skiff, arrays, name="calibration"):
    folder = skiff.folder / name
    folder.mkdir(parents=True)
    for index, array in enumerate(arrays):
        np.save(folder / f"{index}.npy", array)
    return folder


def quantize(skiff, model, *flags):
    """Returns the file and the report."""
    target = skiff.folder / "quantized.ms"
    return target, skiff.json("quantize", model, "-o", target, *flags)


def residual_network():
    """Its first batch norm undoes channel scales that 8 bits for the tensor could not hold."""
    g = Graph()
    spread = np.logspace(-3, 2, 16, dtype=np.float32)
    weights = g.values(16, 3, 3, 3) * spread[:, None, None, None]
    x = g.op("Conv", g.input(1, 3, 12, 12), weights, pads=[1] * 4)
    x = g.op(
        "BatchNormalization",
        x,
        g.values(16) + 2,
        g.values(16),
        g.values(16) * spread,
        spread**2,
        epsilon=0.0,
    )
    x = g.op("Relu", x)
    y = g.op("Conv", x, g.values(16, 16, 3, 3) / 8, g.values(16), pads=[1] * 4)
    y = g.op("Clip", g.op("Add", x, y), np.float32(0), np.float32(6))
    y = g.op("ConvTranspose", g.op("MaxPool", y, kernel_shape=[2, 2]), g.values(16, 8, 2, 2))
    y = g.op("Flatten", g.op("GlobalAveragePool", g.op("Mul", y, g.op("Sigmoid", y))))
    g.output("Gemm", y, g.values(10, 8), g.values(10), transB=1)
    return g


def perceptron(outlier=0):
    g = Graph()
    table = g.op("Gather", g.values(50, 64), g.feed(np.arange(6).reshape(1, 6)))
    x = g.op("Add", table, g.input(1, 6, 64))
    weights = g.values(64, 96)
    weights[0] += outlier
    x = g.op("Mul", x, np.float32(np.arange(64) > 0))
    x = g.op("Tanh", g.op("Add", g.op("MatMul", x, weights / 8), g.values(96)))
    g.output("MatMul", x, g.values(96, 64))
    return g


@pytest.mark.parametrize("ranges", ["mse", "minmax"])
def test_static_folds_batch_norm_and_keeps_the_batch_open(skiff, ranges):
    g = residual_network()
    model = g.model()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    folder = folder_of(
        skiff, [g.values(3, 12, 12), g.values(1, 3, 12, 12), g.values(30, 3, 12, 12)]
    )
    path = save(skiff, model)
    target, report = quantize(skiff, path, "--calibration", folder, "--ranges", ranges)
    assert (report["samples"], len(report["layers"])) == (32, 4)
    x = g.values(5, 3, 12, 12)
    expected = peer_session(str(path)).run(None, {"x0": x})[0]
    assert 0 < relative_error(skiff.run(target, [x])[0], expected) < 0.03
    first = target.read_bytes()
    quantize(skiff, path, "--calibration", folder, "--ranges", ranges)
    assert target.read_bytes() == first


# The errors are twice those of uniform rounding noise in three layers.
@pytest.mark.parametrize(
    ("mode", "size", "error"),
    [("dynamic", 0.4, 0.02), ("int8", 0.4, 0.014), ("int4", 0.3, 0.18), ("float16", 0.6, 1e-3)],
)
def test_without_data(skiff, mode, size, error):
    g = perceptron()
    path = save(skiff, g.model())
    target, report = quantize(skiff, path, "--mode", mode, *skiff.input_flags(g.feeds))
    assert report["quantized_bytes"] == target.stat().st_size < size * path.stat().st_size
    measured = relative_error(skiff.run(target, g.feeds)[0], g.peer()[0])
    assert measured < error
    assert report["outputs"][0]["relative_error"] == pytest.approx(measured, rel=0.02)


def test_the_layer_that_loses_most_can_stay_in_float(skiff):
    g = perceptron(outlier=200)
    path = save(skiff, g.model())
    target, report = quantize(skiff, path)
    assert report["layers"][0]["name"] == "t3_0"
    assert relative_error(skiff.run(target, g.feeds)[0], g.peer()[0]) > 0.1
    target, report = quantize(skiff, path, "--keep-float", "t3*")
    assert "t3_0" not in [layer["name"] for layer in report["layers"]]
    assert relative_error(skiff.run(target, g.feeds)[0], g.peer()[0]) < 0.02
    assert '"t99"' in skiff.refusal("quantize", path, "-o", target, "--keep-float", "t99")


def test_several_inputs_have_a_subfolder_each(skiff):
    g = perceptron()
    path = save(skiff, g.model())
    folder = folder_of(skiff, [g.random.integers(0, 50, (40, 6))], "calibration/x0").parent
    assert '"x1"' in skiff.refusal(
        "quantize", path, "--calibration", folder, "-o", skiff.folder / "out.ms"
    )
    folder_of(skiff, [g.values(40, 6, 64)], "calibration/1")
    target, _ = quantize(skiff, path, "--calibration", folder)
    assert relative_error(skiff.run(target, g.feeds)[0], g.peer()[0]) < 0.05


def test_a_bias_beside_vanishing_weights_survives(skiff):
    g = Graph()
    weights = g.values(4, 3, 1, 1) * np.float32([1, 1e-9, 0, 1])[:, None, None, None]
    g.output("Conv", g.input(1, 3, 8, 8), weights, np.float32([0, 2, -2, 1]))
    folder = folder_of(skiff, g.feeds.values())
    target, _ = quantize(skiff, save(skiff, g.model()), "--calibration", folder)
    assert relative_error(skiff.run(target, g.feeds)[0], g.peer()[0]) < 0.01


def test_no_range_is_spent_where_an_activation_is_flat(skiff):
    g = Graph()
    x = g.op(
        "Conv",
        g.input(1, 1, 16, 16),
        np.float32([3, 100]).reshape(2, 1, 1, 1),
        np.float32([0, -200]),
    )
    x = g.op("Mul", x, g.op("HardSigmoid", x, alpha=1 / 6))
    g.output("Conv", x, np.ones((1, 2, 1, 1), np.float32))
    folder = folder_of(skiff, g.feeds.values())
    target, report = quantize(skiff, save(skiff, g.model()), "--calibration", folder)
    assert report["layers"][0]["relative_error"] < 0.02
    assert relative_error(skiff.run(target, g.feeds)[0], g.peer()[0]) < 0.02


def test_bad_calibration_folders(skiff):
    g = residual_network()
    target, folder = skiff.folder / "out.ms", folder_of(skiff, [])

    def refusal(calibration=folder):
        return skiff.refusal(
            "quantize", save(skiff, g.model()), "--calibration", calibration, "-o", target
        )

    assert "is empty" in refusal()
    assert "nowhere" in refusal(folder / "nowhere")
    np.save(folder / "good.npy", g.values(1, 3, 12, 12))
    (folder / "broken.png").write_bytes(b"\x89PNG\r\n\x1a\n broken")
    assert "broken.png" in refusal()
    (folder / "broken.png").unlink()
    for bad in (
        g.values(1, 3, 5, 5),
        g.values(1, 3, 12, 12) * np.nan,
        np.ones((1, 3, 12, 12), int),
    ):
        np.save(folder / "odd.npy", bad)
        assert "odd.npy" in refusal()
    assert not target.exists()


def test_a_quantized_model_is_refused(skiff, data):
    model = data / "models" / "mlperf_resnet8_int8.tflite"
    assert "already quantized" in skiff.refusal("quantize", model, "-o", skiff.folder / "out.ms")


def test_resnet8_loses_at_most_one_point(skiff, data):
    images, labels = cifar10(data)
    folder = folder_of(skiff, [])
    for index, image in enumerate(images[:100]):
        Image.fromarray(image).save(folder / f"{index}.png")
    model = data / "models" / "mlperf_resnet8_f32.tflite"
    target, report = quantize(skiff, model, "--calibration", folder, "--scale", "1")
    assert (
        report["quantized_bytes"]
        < 1.05 * (data / "models" / "mlperf_resnet8_int8.tflite").stat().st_size
    )

    def correct(path):
        scores = skiff.run(path, [images[100:].astype(np.float32)])[0]
        return (scores.argmax(1) == labels[100:]).sum()

    assert correct(target) >= correct(model) - 4


def scaled_by_the_batch(g, x):
    rows = g.op("Gather", g.op("Shape", x), np.array(0))
    count = g.op("Size", g.op("Range", np.array(0), rows, np.array(1)))
    g.output("Div", g.op("MatMul", x, g.values(32, 32)), g.op("Cast", count, to=1))


def normalized_at_any_rank(g, x):
    y = g.op("MatMul", g.op("Squeeze", x), g.values(32, 32))
    g.output("BatchNormalization", y, g.values(32), g.values(32), g.values(32), g.values(32) + 2)


@pytest.mark.parametrize("write", [scaled_by_the_batch, normalized_at_any_rank])
def test_the_samples_shape_stays_out_of_the_weights(skiff, write):
    g = Graph()
    write(g, g.input(2, 1, 32))
    model = g.model()
    for axis, name in enumerate(("batch", "length")):
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = name
    path = save(skiff, model)
    quantized, _ = quantize(skiff, path, "--mode", "float16", *skiff.input_flags(g.feeds))
    other = g.values(8, 32, 32)
    (expected,) = peer_session(path).run(None, {"x0": other})
    assert relative_error(skiff.run(quantized, [other])[0], expected) < 2e-3


@pytest.mark.parametrize("name", ["out.onnx", "OUT.Onnx"])
def test_the_result_is_not_named_as_onnx(skiff, name):
    target = skiff.folder / name
    target.write_bytes(b"the source")
    done = skiff("quantize", skiff.folder / "never_opened.onnx", "-o", target, status=2)
    assert "name it .ms" in done.stderr
    assert target.read_bytes() == b"the source"


def test_a_result_above_the_largest_size_is_not_written(skiff):
    path, target = save(skiff, perceptron().model()), skiff.folder / "out.ms"
    assert "--max-size" in skiff.refusal("quantize", path, "-o", target, "--max-size", "4KiB")
    assert not target.exists()
    assert "no folder" in skiff.refusal("quantize", path, "-o", skiff.folder / "no" / "out.ms")


@pytest.mark.parametrize("axis", [1, 2])
def test_boxes_do_not_hide_the_error_of_scores(skiff, axis):
    g = Graph()
    x = g.op("MatMul", g.input(1, 50, 128), g.values(128, 10))
    boxes_then_scores = np.float32([300] * 4 + [0] * 6)
    y = g.op("Add", g.op("Tanh", x), boxes_then_scores)
    g.output("Transpose", y, perm=[0, 2, 1] if axis == 1 else [0, 1, 2])
    flags = ["--mode", "int4", *skiff.input_flags(g.feeds)]
    target, report = quantize(skiff, save(skiff, g.model()), *flags)
    actual, expected = (np.moveaxis(y[0], axis, 0) for y in (skiff.run(target, g.feeds), g.peer()))
    errors = [relative_error(*pair) for pair in zip(actual, expected, strict=True)]
    (output,) = report["outputs"]
    assert output["relative_error"] < 0.01 < 0.05 < max(errors)
    assert (output["channels"]["axis"], output["channels"]["worst"]) == (axis, np.argmax(errors))
    assert output["channels"]["worst_error"] == pytest.approx(max(errors), rel=0.01)
    assert output["channels"]["median_error"] == pytest.approx(np.median(errors), rel=0.01)
    text = skiff("quantize", save(skiff, g.model()), "-o", target, *flags).stdout
    assert f"({np.argmax(errors)} of axis {axis})" in text


def test_anchors_are_no_channels(skiff):
    g = Graph()
    x = g.op("Mul", g.input(1, 200, 256), np.linspace(1, 3, 200, dtype=np.float32)[:, None])
    boxes = g.output("MatMul", x, g.values(256, 4))
    g.output("Transpose", boxes, perm=[0, 2, 1])
    g.output("ReduceMax", boxes, np.int64([2]))
    folder = folder_of(skiff, [g.values(1, 200, 256) for _ in range(8)])
    _, report = quantize(skiff, save(skiff, g.model()), "--calibration", folder)
    axes = [output.get("channels", {}).get("axis") for output in report["outputs"]]
    assert axes == [2, 1, None]


def test_the_report_passes_over_masked_scores_but_no_nan(skiff):
    g = Graph()
    x, weights = g.values(16, 128), g.values(128, 10)
    y = g.op("MatMul", g.feed(x), weights)
    g.output("Add", y, np.float32([-np.inf] + [0] * 9))
    g.output("Sqrt", g.op("Sub", y, x @ weights - np.float32(1e-3)))
    flags = ["--mode", "int4", *skiff.input_flags(g.feeds)]
    target, report = quantize(skiff, save(skiff, g.model()), *flags)
    (scores, roots), (masked, broken) = skiff.run(target, g.feeds), report["outputs"]
    expected = relative_error(scores[:, 1:], g.peer()[0][:, 1:])
    assert masked["relative_error"] == pytest.approx(expected, rel=0.01)
    assert np.isnan(roots).any()
    assert broken["largest_error"] is None


@pytest.mark.parametrize("outlier", [1, 300])
def test_dynamic_is_suggested_where_it_does_far_better(skiff, outlier):
    """As in a transformer, one row's values dwarf the others' until they are normalized."""
    g = Graph()
    x = g.op("Mul", g.input(1, 16, 64), np.float32([outlier] + [1] * 15)[:, None])
    x = g.op("LayerNormalization", g.op("MatMul", x, g.values(64, 64)), np.ones(64, np.float32))
    g.output("MatMul", x, g.values(64, 64))
    path, folder = save(skiff, g.model()), folder_of(skiff, g.feeds.values())
    target, report = quantize(skiff, path, "--calibration", folder)
    text = skiff("quantize", path, "-o", target, "--calibration", folder).stdout
    assert ("suggestion" in report) == ("--mode dynamic" in text) == (outlier != 1)
    if outlier != 1:
        quantize(skiff, path, "--mode", report["suggestion"]["mode"])
        error = relative_error(skiff.run(target, g.feeds)[0], g.peer()[0])
        assert report["suggestion"]["relative_error"] == pytest.approx(error, rel=0.02)
        assert error < report["outputs"][0]["relative_error"] / 5
