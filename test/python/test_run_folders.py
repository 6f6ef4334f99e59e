"""`skiff run` on folders, and its outputs as pictures."""

import numpy as np
import pytest
from conftest import call
from onnx_graphs import Graph, floats, save
from PIL import Image
from test_input_files import PIXELS, encoded, identity
from tflite_writer import Writer, quantized


def folder_of(skiff, name, files):
    for path, content in files.items():
        path = skiff.folder / name / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content) if isinstance(content, bytes) else np.save(path, content)
    return skiff.folder / name


def adder(skiff):
    graph = Graph()
    graph.output("Add", graph.input(1), graph.input(1))
    return save(skiff, graph.model())


def test_each_picture_keeps_its_own_size(skiff):
    sizes = {"a.png": 10, "a.bmp": 20, "sub/b=1.png": 30, "\x1b[2J%s.png": 7}
    files = {name: encoded(PIXELS[:size], name[-3:]) for name, size in sizes.items()}
    folder = folder_of(skiff, "in", files | {".hidden": b"?"})
    model = identity(skiff, [1, "h", "w", 3], np.uint8)
    for _ in range(2):  # the first command's outputs are no inputs of the second
        printed = skiff("run", model, "-i", f"x={folder}/", "-o", folder / "out").stdout
        assert printed.count("ran in") == 4 and 'file "\\x1b[2J%s.png"' in printed
    for name, size in sizes.items():
        np.testing.assert_array_equal(np.load(folder / "out" / name / "0-y.npy")[0], PIXELS[:size])
    assert "would mix" in skiff.refusal("run", model, "-i", folder, "-o", folder)
    skiff("run", model, "-i", folder / "sub", "-o", folder / "sub" / ".." / "..")
    assert (skiff.folder / "b=1.png" / "0-y.npy").exists()


def test_a_bad_file_costs_only_its_own_results(skiff):
    folder = folder_of(skiff, "in", {f"{name}.npy": floats(1) for name in "abc"})
    arguments = "run", identity(skiff, [1]), "-i", folder, "-o", skiff.folder / "out"
    skiff(*arguments)
    (folder / "b.npy").write_text("oops")
    message = skiff.refusal(*arguments)
    assert '"b.npy"' in message and "1 of 3 files failed" in message
    assert sorted(path.parent.name for path in skiff.folder.glob("out/*/*")) == ["a.npy", "c.npy"]


def test_links_and_the_files_of_windows(skiff):
    folder = folder_of(skiff, "in", {"a.npy": floats(1), "Thumbs.db": b"?", "desktop.ini": b"?"})
    other = folder_of(skiff, "other", {"b.npy": floats(2)})
    (folder / "linked").symlink_to(other)
    (other / "back").symlink_to(folder)
    (folder / "broken.npy").symlink_to("nowhere")
    (folder / "itself.npy").symlink_to("itself.npy")
    out = skiff.folder / "out"
    message = skiff.refusal("run", identity(skiff, [1]), "-i", folder, "-o", out)
    assert '"broken.npy"' in message and "2 of 4 files failed" in message
    written = sorted(path.parent.relative_to(out).as_posix() for path in out.rglob("0-y.npy"))
    assert written == ["a.npy", "linked/b.npy"]


def test_several_inputs(skiff):
    first = folder_of(skiff, "first", {"a.npy": floats(1), "b.npy": floats(2)})
    second = folder_of(skiff, "second", {"c.npy": floats(10), "d.npy": floats(20)})
    model, out = adder(skiff), skiff.folder / "out"

    def sums(*flags, **keywords):
        call(skiff.program, "run", model, "-i", first, *flags, "-o", out, **keywords)
        return [np.load(path).item() for path in sorted(out.glob("*/*.npy"))]

    assert sums("-i", second) == [11, 22]
    assert sums("-i", second / "c.npy") == [11, 12]
    assert sums("-i", "/dev/stdin", input="\0\0\0@") == [3, 4]
    assert sums("--state", "t0_0=x1") == [1, 2]  # each file starts afresh
    (second / "d.npy").unlink()
    assert "but the first has 2" in skiff.refusal("run", model, "-i", first, "-i", second)
    (second / "c.npy").unlink()
    assert "is empty" in skiff.refusal("run", model, "-i", second)


def as_picture(skiff, value, *flags, model=None):
    model = model or identity(skiff, value.shape, value.dtype)
    skiff.run(model, [value], "--output-pictures", *flags)
    files = list(skiff.folder.glob(f"outputs-{skiff.calls}/*.png"))
    return np.asarray(Image.open(files[0])) if files else None


@pytest.mark.parametrize(
    "value, flags",
    [
        (PIXELS[None], ""),
        ((PIXELS - 128.0).astype(np.int8), ""),
        (PIXELS.transpose(2, 0, 1)[None] / np.float32(255), ""),
        (PIXELS / 127.5 - 1, ""),
        (PIXELS.astype(np.float16), ""),
        (PIXELS[..., ::-1], "--bgr"),
        (PIXELS / np.float32(-2550), "--output-range 0,-0.1"),
    ],
)
def test_pictures_come_back(skiff, value, flags):
    np.testing.assert_array_equal(as_picture(skiff, value, *flags.split()), PIXELS)


def test_grey_alpha_and_other_values(skiff):
    rgba = np.dstack([PIXELS, PIXELS[..., 0]])
    np.testing.assert_array_equal(as_picture(skiff, rgba.transpose(2, 0, 1)), rgba)
    classes = np.tile(np.arange(6), (1, 1, 5, 1))
    assert as_picture(skiff, classes)[0].tolist() == [0, 51, 102, 153, 204, 255]
    assert as_picture(skiff, classes > 2)[0].tolist() == [0, 0, 0, 255, 255, 255]
    odd = np.tile(floats(np.nan, -np.inf, np.inf, 1.1, 0.2), (5, 1))
    assert as_picture(skiff, odd)[0].tolist() == [0, 0, 255, 255, 51]
    for shape in [(), (1, 1000), (1, 100, 4), (1, 21, 8, 8), (2, 3, 8, 8), (0, 8, 8)]:
        assert as_picture(skiff, np.zeros(shape, np.float32)) is None


def test_a_quantized_output_with_a_path_for_a_name(skiff):
    writer = Writer()
    value = np.full((1, 5, 5, 1), 20, np.uint8)
    x = writer.input(value, quantization=quantized(0.02, 10))
    y = writer.output(np.uint8, value.shape, name="../up", quantization=quantized(0.02, 10))
    writer.op("RELU", [x], [y])
    assert (as_picture(skiff, value, model=writer.save(skiff.folder)) == 51).all()
    assert {path.name for path in skiff.folder.glob("outputs-*/*")} == {
        "0-.._up.npy",
        "0-.._up.png",
    }


def test_control_characters_stay_out_of_file_names(skiff):
    writer = Writer()
    writer.op("RELU", [writer.input(floats(1))], [writer.output(shape=[1], name="\x1b\x9b\x7f°猫")])
    skiff.run(writer.save(skiff.folder), [floats(1)])
    assert [path.name for path in skiff.folder.glob("outputs-*/*")] == ["0-___°猫.npy"]


def test_labels_rank_the_real_scores_of_an_output_with_a_scale_for_each(skiff):
    writer = Writer()
    value = np.array([[10, 20, 30]], np.int8)
    each = quantized([0.05, 0.01, 0.001], [0, 0, 0], 1)
    writer.graph.outputs.append(writer.input(value, quantization=each))
    folder = folder_of(skiff, "in", {"x.npy": value, "labels.txt": b"ant\nbee\ncat"})
    flags = "-i", folder / "x.npy", "--labels", folder / "labels.txt", "--top", "1"
    assert "ant 0 0.5000" in " ".join(
        skiff("run", writer.save(skiff.folder), *flags).stdout.split()
    )


def test_flags_that_need_others(skiff):
    model = identity(skiff, [8, 8])
    assert "needs --output-dir" in skiff.refusal("run", model, "--output-pictures")
    assert "needs --output-pictures" in skiff.refusal("run", model, "--output-range", "0,1")
    skiff("run", model, "--output-range", "1,1", status=2)
