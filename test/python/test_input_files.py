"""How `skiff run` reads .npy files, raw files, pictures and labels."""

import io
import json
import struct
import zlib

import numpy as np
import pytest
from onnx import helper
from onnx_graphs import floats, save
from PIL import Image, ImageOps

RANDOM = np.random.default_rng(3)
PIXELS = np.asarray(
    Image.fromarray(RANDOM.integers(0, 256, (6, 9, 3), np.uint8)).resize(
        (90, 60), Image.Resampling.BICUBIC
    )
)


def identity(skiff, shape, dtype=np.float32):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y = (helper.make_tensor_value_info(name, kind, shape) for name in "xy")
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "same", [x], [y])
    return save(skiff, helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]))


def as_read(skiff, name, content, shape, *flags, dtype=np.float32):
    (skiff.folder / name).write_bytes(content)
    return skiff.run(identity(skiff, shape, dtype), [], "--input", skiff.folder / name, *flags)[0]


def refusal(skiff, name, content, shape, *flags):
    (skiff.folder / name).write_bytes(content)
    return skiff.refusal("run", identity(skiff, shape), "--input", skiff.folder / name, *flags)


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, np.asanyarray(array), version)
    return stream.getvalue()


def encoded(pixels=PIXELS, kind="png", **options):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, kind, **options)
    return stream.getvalue()


def resized(width, height):
    picture = Image.fromarray(PIXELS).resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(picture, np.float64)


@pytest.mark.parametrize("code", "f2 f4 f8 i1 i2 i4 i8 u1 u2 u4 u8 ?".split())
def test_npy_in_any_byte_and_axis_order(skiff, code):
    array = RANDOM.integers(0, 100 if code != "?" else 2, (2, 3, 4)).astype(code)
    swapped = np.asfortranarray(array.astype(array.dtype.newbyteorder(">")))
    for stored, version in ((array, (1, 0)), (swapped, (2, 0)), (array, (3, 0))):
        result = as_read(skiff, "x.npy", npy(stored, version), array.shape, dtype=code)
        np.testing.assert_array_equal(result, array, strict=True)


@pytest.mark.parametrize("shape", [(), (1,), (0,), (2, 0, 3)])
def test_npy_scalars_and_empty_arrays(skiff, shape):
    array = np.full(shape, 7, np.float32)
    np.testing.assert_array_equal(as_read(skiff, "x.npy", npy(array), shape), array, strict=True)


GOOD = npy(floats(1, 2))


@pytest.mark.parametrize(
    "content, words",
    [
        (GOOD[:-1], "has 7 bytes of data"),
        (GOOD[:20], "ends within"),
        (b"1,2", "not a .npy file"),
        (GOOD.replace(b"(2,)", b"(-2)"), "damaged"),
        (GOOD.replace(b"'shape'", b"'shope'"), "damaged"),
        (GOOD.replace(b"(2,), }" + b" " * 24, b"(2147483647,2147483647,999999)}"), "too large"),
        (npy(np.zeros(2, np.complex64)), '"<c8"'),
        (npy(np.array([None, 1])), '"|O"'),
        (npy(np.zeros(2, [("a", "f4")])), "records"),
    ],
    ids=range(9),
)
def test_bad_npy_files_are_named(skiff, content, words):
    message = refusal(skiff, "x.npy", content, [2])
    assert "x.npy" in message and words in message


def test_raw_bytes_fill_the_shape(skiff):
    values = np.frombuffer(b"BM" + bytes(range(22)), np.float32)
    for shape, flags in (([2, 3], []), (["n", 3], []), (["n", "m"], ["--shape", "x=2x3"])):
        result = as_read(skiff, "x.bin", values.tobytes(), shape, *flags)
        np.testing.assert_array_equal(result, values.reshape(2, 3))
    assert "takes 24" in refusal(skiff, "x.bin", bytes(25), [2, 3])
    assert "multiple of 12" in refusal(skiff, "x.bin", bytes(25), ["n", 3])
    assert "give the shape" in refusal(skiff, "x.bin", bytes(24), ["n", "m"])


@pytest.mark.parametrize("start", [b"ID3?", b"\x1f\x8b\x08?", b"II*\0", b"OggS"])
def test_raw_elements_of_the_right_size_may_begin_like_a_format(skiff, start):
    values = np.frombuffer(start + bytes(12), np.float32)
    for shape in ([1, 4], ["n", 4]):
        np.testing.assert_array_equal(as_read(skiff, "x", values.tobytes(), shape), [values])
    assert "it is a" in refusal(skiff, "x", values.tobytes(), [1, 5])


@pytest.mark.parametrize("kind, levels", [("png", 0.001), ("bmp", 0.001), ("jpeg", 4)])
def test_pictures_decode_as_in_pillow(skiff, kind, levels):
    content = encoded(kind=kind, quality=95, subsampling=0)
    result = as_read(skiff, f"x.{kind.upper()}", content, ["n", "h", "w", 3])
    np.testing.assert_allclose(result[0] * 255, Image.open(io.BytesIO(content)), atol=levels)


@pytest.mark.parametrize(
    "flags, expected",
    [
        ([], resized(20, 20)),
        (["--crop"], resized(30, 20)[:, 5:25]),
        (["--resize", 24], resized(36, 24)[2:22, 8:28]),
        (["--resize", "120x100"], resized(120, 100)[40:60, 50:70]),
        (["--crop", "--bgr"], resized(30, 20)[:, 5:25, ::-1]),
        (["--grey"], (resized(20, 20) @ [0.299, 0.587, 0.114])[..., None].repeat(3, axis=2)),
    ],
    ids=range(6),
)
def test_pictures_are_scaled_as_in_pillow(skiff, flags, expected):
    result = as_read(skiff, "x.png", encoded(), [1, 3, 20, 20], "--scale", 1, *flags)
    # At the border Pillow drops the taps that stb repeats.
    error = np.abs(result[0].transpose(1, 2, 0) - expected)
    assert error[1:-1, 1:-1].max() <= 2 and error.mean() < 1


@pytest.mark.parametrize(
    "dtype, flags, expected",
    [
        ("f4", ["--mean", "0.4,0.5,0.6", "--std", "0.2"], (PIXELS / 255 - [0.4, 0.5, 0.6]) / 0.2),
        ("f4", ["--mean", "127.5", "--deviation", "127.5"], PIXELS / 127.5 - 1),
        ("f4", ["--scale", "2/255", "--mean", "1"], PIXELS / 127.5 - 1),
        ("f4", ["--scale", "0x1p-7", "--mean", "+1, 0x1,1e0"], PIXELS / 128 - 1),
        ("u1", [], PIXELS),
        ("i1", [], PIXELS.astype(int) - 128),
        ("i1", ["--scale", "1", "--mean", "10"], np.minimum(PIXELS.astype(int) - 10, 127)),
    ],
    ids=range(7),
)
def test_pixels_become_values(skiff, dtype, flags, expected):
    result = as_read(skiff, "x.png", encoded(), [60, 90, 3], *flags, dtype=dtype)
    np.testing.assert_allclose(result, expected, atol=1e-6)


def test_a_quantized_input_gets_real_values_quantized(skiff, data):
    model = data / "models" / "mlperf_vww_int8.tflite"
    (described,) = skiff.json("inspect", model)["inputs"]
    pixels = resized(96, 96)
    (skiff.folder / "x.png").write_bytes(encoded(pixels.astype(np.uint8)))
    real = (pixels / 255 - 0.13) / 0.7
    steps = np.rint(real / described["scales"][0]) + described["zero_points"][0]
    expected = skiff.run(model, [np.clip(steps, -128, 127).astype(np.int8)[None]])
    flags = ["--input", skiff.folder / "x.png", "--mean", 0.13, "--std", 0.7]
    np.testing.assert_array_equal(skiff.run(model, [], *flags), expected)


def test_grey_and_transparent_pictures_fit_any_channels(skiff):
    grey = PIXELS[..., 0]
    rgba = np.dstack([PIXELS, grey])
    for pixels, shape, expected in (
        (grey, [1, 1, 60, 90], grey),
        (grey, ["n", 60, 90], grey),
        (grey, [1, 60, 90, 3], grey[..., None].repeat(3, axis=2)),
        (rgba, [1, 60, 90, 3], PIXELS),
        (rgba, [1, 60, 90, 4], rgba),
    ):
        result = as_read(skiff, "x.png", encoded(pixels), shape, dtype="u1")
        np.testing.assert_array_equal(result.squeeze(), expected)


def png_chunk(kind, content):
    checksum = struct.pack(">I", zlib.crc32(kind + content))
    return struct.pack(">I", len(content)) + kind + content + checksum


def exif(orientation, order="<"):
    tags = Image.Exif()
    tags.endian = order
    tags[0x010F], tags[0x0112] = "a camera", orientation
    return tags.tobytes()


@pytest.mark.parametrize("orientation", range(10))
def test_pictures_are_turned_upright_as_in_pillow(skiff, orientation):
    plain = encoded()
    late = plain[:-12] + png_chunk(b"eXIf", exif(orientation)[6:]) + plain[-12:]
    jpeg = {"kind": "jpeg", "quality": 95, "subsampling": 0, "icc_profile": bytes(300)}
    for content, levels in (
        (encoded(exif=exif(orientation, "<"), **jpeg), 4),
        (encoded(exif=exif(orientation, ">"), progressive=True, **jpeg), 4),
        (encoded(exif=exif(orientation, ">")), 0),
        (late, 0),
    ):
        expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))), int)
        assert expected.shape[0] == (90 if 5 <= orientation <= 8 else 60)
        result = as_read(skiff, "x.JPG", content, ["h", "w", 3], dtype="u1")
        np.testing.assert_allclose(result, expected, atol=levels)


@pytest.mark.parametrize("order, start", [("<", b"II*\0"), (">", b"MM\0*")])
def test_an_irregular_orientation_is_read_as_in_pillow(skiff, order, start):
    as_long = b"Exif\0\0" + start + struct.pack(order + "IHHHIII", 8, 1, 0x0112, 4, 1, 6, 0)
    jpeg = {"kind": "jpeg", "quality": 95, "subsampling": 0}
    regular = encoded(exif=exif(6, order), **jpeg)
    at = regular.index(b"\xff\xe1")
    for content in (
        encoded(exif=as_long),
        encoded(exif=as_long, **jpeg),
        regular[:at] + b"\0\xda\1" + regular[at:],
    ):
        expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))), int)
        assert expected.shape[0] == 90
        result = as_read(skiff, "x.jpg", content, ["h", "w", 3], dtype="u1")
        np.testing.assert_allclose(result, expected, atol=4)


def test_a_picture_is_turned_before_it_is_cropped(skiff):
    stored = encoded(np.rot90(PIXELS), exif=exif(6))
    turned, plain = (
        as_read(skiff, "x.png", x, [1, 3, 10, 20], "--crop") for x in (stored, encoded())
    )
    np.testing.assert_array_equal(turned, plain)


def png_of_16_bits(levels, *chunks):
    """Pillow writes only grey ones."""
    height, width, channels = levels.shape
    header = struct.pack(">IIBB3x", width, height, 16, [0, 4, 2, 6][channels - 1])
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in levels))
    parts = [(b"IHDR", header), *chunks, (b"IDAT", rows), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*part) for part in parts)


DEEP = np.random.default_rng(4).integers(0, 65536, (6, 8, 4))
RGB = DEEP[..., :3]


@pytest.mark.parametrize(
    "levels, dtype, flags, expected",
    [
        (DEEP, "f4", [], DEEP / 65535),
        (DEEP, "f4", ["--bgr"], RGB[..., ::-1] / 65535),
        (DEEP[..., :1], "f4", [], DEEP[..., :1] / 65535),
        (DEEP[..., :2], "f4", [], DEEP[..., [0, 0, 0]] / 65535),
        (RGB, "f4", ["--mean", 127.5, "--std", 127.5], RGB / 32767.5 - 1),
        (RGB, "f8", ["--scale", 257], RGB),
        (RGB, "u2", [], RGB),
        (RGB, "i4", [], RGB),
        (RGB // 2, "i2", [], RGB // 2),
        (RGB, "u1", [], np.rint(RGB / 257)),
        (RGB, "i1", [], np.rint(RGB / 257) - 128),
    ],
    ids=range(11),
)
def test_a_16_bit_picture_keeps_its_precision(skiff, levels, dtype, flags, expected):
    result = as_read(skiff, "x.png", png_of_16_bits(levels), expected.shape, *flags, dtype=dtype)
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-7)


def test_16_bits_last_through_turning_and_scaling(skiff):
    content = png_of_16_bits(np.rot90(DEEP[..., :1]), (b"eXIf", exif(6)[6:]))
    result = as_read(skiff, "x.png", content, [1, 1, 12, 16], dtype="u2")
    grey = Image.fromarray(DEEP[..., 0].astype(np.float32))
    expected = np.asarray(grey.resize((16, 12), Image.Resampling.BILINEAR))
    np.testing.assert_allclose(result[0, 0], expected, rtol=0, atol=1)


def test_16_bit_levels_do_not_wrap_in_int16(skiff):
    (skiff.folder / "x.png").write_bytes(png_of_16_bits(RGB))
    model = identity(skiff, RGB.shape, "i2")
    assert "int16; give --scale 1 " in skiff.refusal("run", model, "-i", skiff.folder / "x.png")
    for scale in (1, 128):
        (result,) = skiff.run(model, [], "-i", skiff.folder / "x.png", "--scale", scale)
        np.testing.assert_array_equal(result, np.rint(RGB / 257 * scale))


def bmp_of_size(width, height):
    """Only its header says so."""
    bmp = encoded(kind="bmp")
    return bmp[:18] + np.int32([width, height]).tobytes() + bmp[26:]


@pytest.mark.parametrize(
    "content, shape, flags, words",
    [
        (encoded()[:200], [1, 3, 8, 8], [], "cannot be decoded"),
        (encoded(kind="bmp")[:200], [1, 3, 8, 8], [], "truncated"),
        (bmp_of_size(20000, -20000), [1, 3, 8, 8], [], "20000x20000 is too large"),
        (encoded(kind="gif"), [1, 3, 8, 8], [], "a GIF picture"),
        (encoded(), [1, 784], [], "not a picture's"),
        (encoded(), [2, 3, 8, 8], [], "several pictures"),
        (encoded(), list("nchw"), [], "give the layout"),
        (encoded(), [1, 3, 8, 8], ["--resize", 4], "smaller than the input's"),
        (encoded(), [1, 3, 8, 8], ["--mean", "1,2"], "has 2 numbers"),
    ],
    ids=range(9),
)
def test_pictures_that_do_not_fit_are_refused(skiff, content, shape, flags, words):
    assert words in refusal(skiff, "x.png", content, shape, *flags)


def classify(skiff, labels, status=0):
    (skiff.folder / "labels").write_bytes(labels if isinstance(labels, bytes) else labels.encode())
    flags = [*skiff.input_flags([floats([0.1, 0.7, 0.2])]), "--labels", skiff.folder / "labels"]
    return skiff("run", identity(skiff, [1, 3]), *flags, status=status)


@pytest.mark.parametrize(
    "labels",
    [
        "ant\nbär, brown\ncat",
        "\ufeffant\r\nbär, brown\r\ncat\r\n\r\n",
        "ant\rbär, brown\rcat\r",
        "\n ant \n\nbär, brown\t\n\ncat\n",
        "background\nant\nbär, brown\ncat\n",
        "0 ant\n1  bär, brown\n2 cat\n",
        "1: ant\n2: bär, brown\n3: cat\n",
        json.dumps(["ant", "bär, brown", "cat"]),
        json.dumps({"2": ["n3", "cat"], "1": ["n2", "bär, brown"], "0": ["n1", "ant"]}),
        json.dumps({"id2label": {"0": "ant", "1": "bär, brown", "2": "cat"}}, indent=2),
        '"ant"\n"bär, brown"\n"cat"\n',
        'ant,,\n"bär, brown",,\n,,\ncat,,\n',
        'Label\nant\n"bär, brown"\ncat\n',
        '"ant", "bär, brown", "cat"\n',
        '0,ant\n1,"bär, brown"\n2,cat\n',
        "0,ant\n1,bär, brown\n2,cat\n",
        '\ufeff"id","name"\r\n"0","ant"\r\n"1","bär, brown"\r\n"2","cat"\r\n',
        'index,mid,display_name\n0,/m/1,ant\n1,/m/2,"bär, brown"\n2,/m/3,cat\n',
        "\tcode\tname\n0\ta\tant\n1\tb\tbär, brown\n2\tc\tcat\n",
        "Tier;Nummer\ncat;2\nant;0\nbär, brown;1\n",
        "2 cat\n0 ant\n1 bär, brown\n",
        "sep=;\nAnimals\nid;name\n0.0;ant\n1.0;bär, brown\n2.0;cat\n",
        'legs,Class name\n6,ant\n4,"bär, brown"\n4,cat\n',
        ',class_id,name\n0,2,cat\n1,0,ant\n2,1,"bär, brown"\n',
        'id,label,species\n1,2,cat\n2,0,ant\n3,1,"bär, brown"\n',
        ',id,name\n0,1,ant\n1,4,"bär, brown"\n2,9,cat\n',
        'label,species\n2,cat\n0,ant\n1,"bär, brown"\n',
        'id,name\nn01,ant\nn02,"bär, brown"\nn03,cat\n',
        'name,r,g,b\nant,1,0,0\n"bär, brown",0,1,0\ncat,2,2,9\n',
        'name,grey\nant,0\n"bär, brown",70\ncat,99\n',
    ],
    ids=range(30),
)
def test_labels_as_people_save_them(skiff, labels):
    rows = classify(skiff, labels).stdout.splitlines()[1:4]
    assert [row.strip().rsplit(None, 2) for row in rows] == [
        ["bär, brown", "1", "0.7000"],
        ["cat", "2", "0.2000"],
        ["ant", "0", "0.1000"],
    ]


@pytest.mark.parametrize(
    "labels, names",
    [
        *(
            ("\n".join(names), names)
            for names in (
                ["a", ",", "b"],
                ["a,", '""', '"'],
                ['"a",', ",,", '"b" "c"'],
                ["label, tag", "b", "c"],
                ["label, tag", "b, c", "d, e"],
                ["sky,0,0,255", "road,1,9,9", "car,70,0,0"],
                ["sky,1,0,0", "road,0,1,0", "car,2,0,1"],
                ["sky,0", "road,70", "car,99"],
            )
        ),
        ("background\na\n,\nb", ["a", ",", "b"]),
        ('0,"\n1,,\n2,a,b', ['"', ",", "a,b"]),
        ('0,"a"b""\n1,c\n2,d', ['a"b"', "c", "d"]),
        ('0,""\n1,,\n2,a,b', ['""', ",", "a,b"]),
        ("id,name\n0,a\n1,\n2,c", ["a", "", "c"]),
        ("id,name\n0,a\n1,b\n2,", ["a", "b", ""]),
        ("id,species,category\n0,a,x\n1,b,x\n2,c,y", ["a, x", "b, x", "c, y"]),
    ],
    ids=range(15),
)
def test_each_class_keeps_its_name(skiff, labels, names):
    rows = classify(skiff, labels).stdout.splitlines()[1:4]
    assert [" ".join(row.split()[:-2]) for row in rows] == [names[1], names[2], names[0]]


@pytest.mark.parametrize(
    "labels", ['a\n12" disc\nb', '0,a\n1,"12"" disc"\n2,b', 'a\n"12"" disc"\nb']
)
def test_a_label_may_hold_a_quote(skiff, labels):
    assert '12" disc ' in classify(skiff, labels).stdout.splitlines()[1]


@pytest.mark.parametrize(
    "labels, words",
    [
        ("", "empty"),
        ("ant\nbee\n", "there are 2 labels"),
        ("My classes\nant\nbee\ncat\n", "there are 4 labels"),
        ("ant\nbee\ncat\n".encode("utf-16"), "UTF-8"),
        ("[1, 2, 3]", "JSON list of names"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        ("id,name\n1,bee\n0,ant\n1,cat\n", 'under "id" repeat'),
        ("id,name\n0,ant\n1,bee\n", "there are 2 labels"),
        ("id,name\n0,ant\n1,bee\n\nTotal,2\n", 'line 5 has no class number under "id"'),
        ("label,species\n2,cat\n0,ant\n4,eel\n", '5 labels, from "ant" to "eel"'),
        ("label,species\n2,cat\n3,ant\n4,eel\n", "count from 0 or 1"),
        (",class_id,name\n0,1,ant\n1,1,bee\n2,0,cat\n", 'under "class_id" repeat'),
        ("0,2,cat\n1,0,ant\n2,1,bee\n", "columns 1 and 2"),
        ('0,"a\r\nb"\r\n1,c\r\n2,d\r\n', "line 1 leaves a quote open"),
        ('id,name\n0,a\n1,"b\nc"\n2,d\n', "line 3 leaves a quote open"),
    ],
    ids=range(15),
)
def test_labels_that_would_mislead_are_refused(skiff, labels, words):
    assert words in classify(skiff, labels, status=1).stderr
