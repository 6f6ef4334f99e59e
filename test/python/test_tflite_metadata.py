"""Labels and normalization from a TFLite file's metadata."""

import io
import zipfile

import flatbuffers
import numpy as np
import pytest
from onnx import helper
from onnx_graphs import Graph, save
from test_input_files import encoded
from tflite_writer import Writer, quantized, table

AXIS_LABELS, VALUE_LABELS = 2, 3
PIXEL = np.array([[[10, 200, 90]]], np.uint8)
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


def description(mean, std, kind):
    """The metadata's flatbuffer, for one input and one output."""
    builder = flatbuffers.Builder()

    def record(offsets, tags=()):
        builder.StartObject(8)
        for slot, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for slot, tag in tags:
            builder.PrependInt8Slot(slot, tag, 0)
        return builder.EndObject()

    def listed(*offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    numbers = [builder.CreateNumpyVector(np.array(each, np.float32)) for each in (mean, std)]
    units = (
        record({1: record({})}, [(0, 3)]),
        record({1: record(dict(enumerate(numbers)))}, [(0, 1)]),
    )
    files = [
        record({0: builder.CreateString(name)}, [(2, tag)])
        for name, tag in (("notes.txt", 1), ("labels.txt", kind), ("german.txt", kind))
    ]
    subgraph = record(
        {2: listed(record({4: listed(*units)})), 3: listed(record({6: listed(*files)}))}
    )
    builder.Finish(record({3: listed(subgraph)}), b"M001")
    return bytes(builder.Output())


def archive(labels):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as files:
        files.writestr("german.txt", "rot\ngrün\nblau")
        files.writestr("labels.txt", labels)
    return stream.getvalue()


def described(
    skiff,
    mean=MEAN,
    std=STD,
    labels="red\ngreen\nblue\n",
    kind=AXIS_LABELS,
    dtype=np.float32,
    **fields,
):
    """A model that gives its one pixel back."""
    writer = Writer()
    x = writer.input(np.zeros((1, 1, 1, 3), dtype), name="image", **fields)
    flat = writer.tensor(dtype, [3], name="flat", **fields)
    writer.op("RESHAPE", [x, writer.constant([3])], [flat])
    y = writer.output(dtype, [1, 3], name="scores", **fields)
    writer.op("RESHAPE", [flat, writer.constant([1, 3])], [y])
    data = np.frombuffer(description(mean, std, kind), np.uint8)
    writer.model.buffers.append(table("Buffer", data=data))
    buffer = len(writer.model.buffers) - 1
    writer.model.metadata = [table("Metadata", name="TFLITE_METADATA", buffer=buffer)]
    (skiff.folder / "model.tflite").write_bytes(writer.bytes() + archive(labels))
    (skiff.folder / "pixel.png").write_bytes(encoded(PIXEL))
    return skiff.folder / "model.tflite"


def run(skiff, model, *flags):
    done = skiff("run", model, "-i", skiff.folder / "pixel.png", "-o", skiff.folder, *flags)
    return np.load(skiff.folder / "0-scores.npy")[0], done


def test_both_survive_conversion_and_yield_to_flags(skiff):
    source, target = described(skiff), skiff.folder / "model.ms"
    skiff("convert", source, "-o", target)
    (skiff.folder / "own.txt").write_text("r\ng\nb\n")
    assert skiff.json("inspect", target)["metadata"] == {
        "skiff.mean.image": "123.675,116.28,103.53",
        "skiff.std.image": "58.395,57.12,57.375",
        "skiff.labels.scores": "red\ngreen\nblue",
    }
    for model in (source, target):
        values, done = run(skiff, model, "--top", "1")
        np.testing.assert_allclose(values, (PIXEL[0, 0] - MEAN) / STD, rtol=1e-6)
        assert "normalized as its metadata says" in done.stderr
        assert 'output 0 "scores"' in done.stdout and "green" in done.stdout
        assert "blue" not in done.stdout
        values, done = run(skiff, model, "--scale", "1", "--labels", skiff.folder / "own.txt")
        assert values.tolist() == PIXEL[0, 0].tolist()
        assert "green" not in done.stdout and not done.stderr
        skiff("convert", model, "-o", skiff.folder / "cut.ms", "--outputs", "flat")
        kept = skiff.json("inspect", skiff.folder / "cut.ms")["metadata"]
        assert set(kept) == {"skiff.mean.image", "skiff.std.image"}


@pytest.mark.parametrize(
    "dtype, scale, zero_point, expected, note",
    [
        (np.uint8, 1 / 127.5, 127, [10, 200, 90], ""),
        (np.int8, 1 / 127.5, -1, [-118, 72, -38], ""),
        (np.uint8, 1 / 255, 0, [10, 200, 90], "gets the pixels"),
        (np.int8, 1 / 51, 0, [-47, 29, -15], "is normalized"),
    ],
)
def test_quantized_inputs(skiff, dtype, scale, zero_point, expected, note):
    quantization = quantized(scale, zero_point)
    values, done = run(
        skiff, described(skiff, [127.5], [127.5], dtype=dtype, quantization=quantization)
    )
    assert values.tolist() == expected
    assert note in done.stderr if note else not done.stderr


@pytest.mark.parametrize(
    "mean, std", [([0], [255]), ([1], [0]), ([np.nan], [1]), ([], []), ([1, 2], [3])]
)
def test_the_usual_scale_serves_where_nothing_else_is_stated(skiff, mean, std):
    values, _ = run(skiff, described(skiff, mean, std))
    np.testing.assert_array_equal(values, (PIXEL[0, 0] / 255).astype(np.float32))


@pytest.mark.parametrize(
    "mean, std, note",
    [
        (" 10, 20 ,9e1 ", "1/2", "--mean 10,20,90 --std 0.5"),
        ("10", None, 'passed over: the key "skiff.std.x0" is missing'),
        ("[1,2,3]", "1", 'passed over: "[1,2,3]" is not a number'),
        ("1", "0", "passed over: it has a deviation of 0"),
        ("1e300", "1", "too large"),
    ],
)
def test_keys_that_people_write_into_onnx(skiff, mean, std, note):
    graph = Graph()
    graph.output("Relu", graph.input(1, 1, 1, 3))
    model = graph.model()
    helper.set_model_props(model, {"skiff.mean.x0": mean} | ({"skiff.std.x0": std} if std else {}))
    (skiff.folder / "pixel.png").write_bytes(encoded(PIXEL))
    assert note in skiff("run", save(skiff, model), "-i", skiff.folder / "pixel.png").stderr


def test_lines_are_counted(skiff):
    model = described(skiff, labels="\ufeffa, b \r\n\r\n\x1b[2J\r\n \r\n")
    assert skiff.json("inspect", model)["metadata"]["skiff.labels.scores"] == "a, b\n\n\x1b[2J"
    assert "\\x1b[2J" in run(skiff, model)[1].stdout
    assert "label" not in run(skiff, described(skiff, labels="too\nfew"))[1].stdout
    model = described(skiff, [10, 198, 0], [1], kind=VALUE_LABELS)
    assert 'labels: "red", "blue", (no label)\n' in run(skiff, model)[1].stdout


def test_damage_never_stops_the_model(skiff, package):
    whole = described(skiff).read_bytes()
    inner, files = description(MEAN, STD, AXIS_LABELS), len(archive("red\ngreen\nblue\n"))
    start, name = whole.index(inner), whole.index(b"TFLITE_METADATA")
    places = [*range(start, start + len(inner)), *range(len(whole) - files, len(whole))]
    for place in [*places, *range(name - 4, name + 16)]:
        package.Model(whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :])
    for length in range(len(whole) - files, len(whole), 7):
        assert "skiff.mean.image" in package.Model(whole[:length]).metadata
    assert (
        "skiff.labels.scores" not in package.Model(described(skiff, labels="a\n" * 2**22)).metadata
    )


@pytest.mark.parametrize("kind", ["int8", "uint8"])
def test_real_files(skiff, data, kind):
    model = data / "models" / f"mobilenet_v2_224_{kind}.tflite"
    done = skiff("run", model, "-i", data / "inputs" / "grace_hopper.bmp", "--top", "1")
    assert "military uniform" in done.stdout and not done.stderr
    metadata = skiff.json("inspect", model)["metadata"]
    assert metadata["skiff.mean.input"] == metadata["skiff.std.input"] == "127.5"
