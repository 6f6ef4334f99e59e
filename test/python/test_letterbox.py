"""The picture flags --letterbox and --fill, and the way back to the picture."""

import json

import numpy as np
import pytest
from onnx_graphs import Graph, save
from PIL import Image
from test_input_files import PIXELS, as_read, encoded, identity, refusal


def letterboxed(pixels, width, height, fill):
    """As YOLO's own preprocessing places it."""
    scale = min(width / pixels.shape[1], height / pixels.shape[0])
    size = round(pixels.shape[1] * scale), round(pixels.shape[0] * scale)
    canvas = Image.new("RGB", (width, height), fill)
    scaled = Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR)
    canvas.paste(scaled, ((width - size[0]) // 2, (height - size[1]) // 2))
    return np.asarray(canvas, np.float32)


@pytest.mark.parametrize("width, height", [(32, 32), (45, 33), (121, 20), (200, 200), (90, 60)])
def test_the_picture_is_centred(skiff, width, height):
    flags = "--letterbox", "--fill", "114", "--scale", "1"
    ours = as_read(skiff, "a.png", encoded(), [1, height, width, 3], *flags)[0]
    np.testing.assert_allclose(ours, letterboxed(PIXELS, width, height, (114,) * 3), atol=1.01)


def test_the_top_left(skiff):
    flags = "--letterbox", "--top-left", "--fill", "7", "--scale", "1"
    for shape in ([1, 60, 99, 3], [1, 99, 90, 3]):
        expected = np.full(shape, 7)
        expected[0, :60, :90] = PIXELS
        np.testing.assert_array_equal(as_read(skiff, "a.png", encoded(), shape, *flags), expected)


def test_the_fill_is_normalized_and_in_the_inputs_order(skiff):
    flags = "--letterbox", "--fill", "10,20,30", "--bgr", "--mean", "10", "--std", "2"
    ours = as_read(skiff, "a.png", encoded(), [1, 3, 30, 30], *flags)
    assert ours[0, :, 0, 0].tolist() == [0, 5, 10]
    ours = as_read(skiff, "a.png", encoded(), [1, 30, 30, 4], "--letterbox", dtype=np.int8)
    assert ours[0, 0, 0].tolist() == [-128, -128, -128, 127]
    deep = encoded(np.full((6, 12), 1000, np.uint16))
    ours = as_read(skiff, "a.png", deep, [12, 12], "--letterbox", "--fill", "2", dtype=np.uint16)
    assert ours[:, 0].tolist() == [514] * 3 + [1000] * 6 + [514] * 3


def test_open_sizes_and_thin_pictures(skiff):
    assert as_read(skiff, "a.png", encoded(), [1, "h", 30, 3], "--letterbox").shape[1] == 20
    flags = "--letterbox", "--shape", "1x30x30x3"
    assert not as_read(skiff, "a.png", encoded(), [1, "h", "w", 3], *flags)[0, :5].any()
    line = encoded(np.full((1, 500), 255, np.uint8))
    assert (
        as_read(skiff, "a.png", line, [9, 9], "--letterbox")[:, 0].tolist() == np.eye(9)[4].tolist()
    )


def test_the_way_back(skiff):
    pixels = np.zeros((100, 301), np.uint8)
    pixels[20:50, 200:240] = 255
    (skiff.folder / "a.png").write_bytes(encoded(pixels))
    arguments = identity(skiff, [64, 64]), "--input", skiff.folder / "a.png", "--letterbox"
    printed = skiff("run", *arguments, "-o", skiff.folder / "out").stdout
    assert "301x100 picture, x = (x - 0) / 0.212625 and y = (y - 21) / 0.21\n" in printed
    [box] = json.loads((skiff.folder / "out" / "letterbox.json").read_text())["letterbox"]
    assert (box["input"], box["picture_width"], box["picture_height"]) == ("x", 301, 100)
    seen = np.load(skiff.folder / "out" / "0-y.npy")
    y, x = ((np.indices(seen.shape) + 0.5) * seen).sum((1, 2)) / seen.sum()
    assert (x - box["offset_x"]) / box["scale_x"] == pytest.approx(220, abs=0.2)
    assert (y - box["offset_y"]) / box["scale_y"] == pytest.approx(35, abs=0.2)
    assert skiff.json("inspect", *arguments)["letterbox"] == [box]
    assert skiff.json("bench", *arguments, "--runs", "1")["letterbox"] == [box]
    assert "letterbox" not in skiff.json("inspect", *arguments[:-1])
    skiff("run", *arguments[:-1], "-o", skiff.folder / "out")
    assert not (skiff.folder / "out" / "letterbox.json").exists()


@pytest.mark.parametrize(
    "shape, flags, message",
    [
        ([1, 3, 8, 8], "--fill 114", "--fill needs --letterbox"),
        ([1, 3, 8, 8], "--top-left", "--top-left needs --letterbox"),
        ([1, 3, 8, 8], "--letterbox --crop", "does not go with"),
        ([1, 3, 8, 8], "--letterbox --resize 8", "does not go with"),
        ([1, 3, 8, 8], "--letterbox --fill 1,2", "--fill has 2 numbers"),
        ([1, 3, "h", "w"], "--letterbox", "give it with --shape"),
    ],
)
def test_refusals(skiff, shape, flags, message):
    assert message in refusal(skiff, "a.png", encoded(), shape, *flags.split())


@pytest.mark.parametrize(
    "level", ["256", "-1", "0.5", "grey", "", "1,", ",1", "1 2", "1/", "1/0", "4/2/1"]
)
def test_a_fill_is_a_level(skiff, level):
    skiff("run", identity(skiff, [8, 8]), "--letterbox", f"--fill={level}", status=2)


def test_calibration(skiff, package):
    graph = Graph()
    graph.output("Conv", graph.input(1, 3, 30, 30), graph.values(8, 3, 3, 3))
    model, folder = save(skiff, graph.model()), skiff.folder
    (folder / "pictures").mkdir()
    pixels = PIXELS[:20, :30] // 4
    (folder / "pictures" / "a.png").write_bytes(encoded(pixels))
    np.save(folder / "a.npy", letterboxed(pixels, 30, 30, (114,) * 3).transpose(2, 0, 1))
    skiff("quantize", model, "--calibration", folder / "a.npy", "-o", folder / "arrays.ms")
    flags = {"letterbox": True, "fill": 114, "scale": 1}
    package.quantize(model, folder / "pictures.ms", calibration=folder / "pictures", **flags)
    assert (folder / "pictures.ms").read_bytes() == (folder / "arrays.ms").read_bytes()
    flags["top_left"] = True
    package.quantize(model, folder / "corner.ms", calibration=folder / "pictures", **flags)
