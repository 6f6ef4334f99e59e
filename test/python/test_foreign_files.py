"""Files that are not what they were taken for, and models in a cache that is made of links."""

import bz2
import gzip
import io
import json
import lzma
import os
import pickle
import struct
import tarfile
import wave
import zipfile

import numpy as np
import onnxruntime
import pytest
from conftest import call
from onnx_graphs import floats
from test_input_files import encoded, identity, npy, refusal
from test_onnx_import import with_external_data

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12\n"
PAGE = b'<!DOCTYPE html>\n<html lang="en"><body>model.onnx</body></html>'


def written(write):
    stream = io.BytesIO()
    write(stream)
    return stream.getvalue()


def zipped(name, content=b"content"):
    def write(stream):
        with zipfile.ZipFile(stream, "w") as archive:
            archive.writestr(name, content)

    return written(write)


def write_tar(stream):
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.onnx"))


def write_wav(stream):
    with wave.open(stream, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(20))


def safetensors(header_size):
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}})
    return struct.pack("<Q", header_size) + header.ljust(header_size).encode() + bytes(4)


EXPORT, UNPACK, NO_MODEL = "export the model", "unpack it", "a model is a"
NO_INPUT, TO_PNG, TO_WAV = "an input is a", "to PNG or JPEG", "to WAV"
# The content, its name, and the way out as a model and as an input.
FILES = [
    (POINTER, "Git LFS pointer", "git lfs pull", "git lfs pull"),
    (PAGE, "HTML page", "raw file", "raw file"),
    (b"\n\n\n\n" + PAGE.lower(), "HTML page", "raw file", "raw file"),
    (b"\xef\xbb\xbf<html><head></head></html>", "HTML page", "raw file", "raw file"),
    (b"<!-- sign in -->\r\n<html></html>", "HTML page", "raw file", "raw file"),
    (b"<!Doctype html>", "HTML page", "raw file", "raw file"),
    (b"\n<HEAD><title>Moved</title></HEAD>", "HTML page", "raw file", "raw file"),
    (b'<?xml version="1.0"?>\n' + PAGE, "HTML page", "raw file", "raw file"),
    (b'<?xml version="1.0"?><net name="m"/>', "XML", NO_MODEL, NO_INPUT),
    (b'{\n  "model_type": "bert"\n}', "JSON", NO_MODEL, NO_INPUT),
    (b"GGUF" + struct.pack("<IQQ", 3, 0, 0), "GGUF", EXPORT, NO_INPUT),
    (safetensors(64), "safetensors", EXPORT, ".npz"),
    (safetensors(0x108), "safetensors", EXPORT, ".npz"),  # begins like ONNX
    (safetensors(ord("{")), "safetensors", EXPORT, ".npz"),
    (zipped("model/data.pkl"), "PyTorch", EXPORT, ".npz"),
    (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch", EXPORT, ".npz"),
    (pickle.dumps({"weights": [1.0]}, 4), "pickle", EXPORT, ".npz"),
    (zipped("metadata.json", '{"keras_version": "3"}'), "Keras", EXPORT, NO_INPUT),
    (b"\x89HDF\r\n\x1a\n" + bytes(40), "HDF5", EXPORT, ".npz"),
    (zipped("model.onnx"), "ZIP", UNPACK, UNPACK),
    (gzip.compress(b"model", mtime=0), "gzip", UNPACK, UNPACK),
    (bz2.compress(b"model"), "bzip2", UNPACK, UNPACK),
    (lzma.compress(b"model"), "xz", UNPACK, UNPACK),
    (written(write_tar), "tar", UNPACK, UNPACK),
    (encoded(kind="webp"), "WebP", NO_MODEL, TO_PNG),
    (encoded(kind="tiff"), "TIFF", NO_MODEL, TO_PNG),
    (encoded(kind="gif"), "GIF", NO_MODEL, TO_PNG),
    (encoded(kind="avif"), "AVIF", NO_MODEL, TO_PNG),
    (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC", NO_MODEL, TO_PNG),
    (b"\0\0\0\x18ftypM4A \0\0\0\0M4A isom", "M4A", NO_MODEL, TO_WAV),
    (b"ID3\4" + bytes(40), "MP3", NO_MODEL, TO_WAV),
    (b"\xff\xfb\x90\x64" + bytes(40), "MP3", NO_MODEL, TO_WAV),
    (b"fLaC\0\0\0\x22" + bytes(34), "FLAC", NO_MODEL, TO_WAV),
    (b"OggS\0\2" + bytes(40), "Ogg", NO_MODEL, TO_WAV),
    (encoded(kind="png"), "PNG", NO_MODEL, None),
    (encoded(kind="jpeg"), "JPEG", NO_MODEL, None),
    (encoded(kind="bmp"), "BMP", NO_MODEL, None),
    (written(write_wav), "WAV", NO_MODEL, None),
    (npy(floats(1)), ".npy", NO_MODEL, None),
    (zipped("x.npy"), ".npz", NO_MODEL, None),
]


def assert_named_as_a_model(skiff, package, path, *words):
    with pytest.raises(package.InvalidModel) as from_path:
        package.InferenceSession(path)
    with pytest.raises(package.InvalidModel) as from_bytes:
        package.InferenceSession(path.read_bytes())
    library = call(skiff.program.with_name("skiff_classify"), path, path, status=1).stderr
    for message in (skiff.refusal("inspect", path), library, from_path.value, from_bytes.value):
        assert all(word in str(message) for word in words), message


@pytest.mark.parametrize("content, name, as_model, as_input", FILES, ids=range(len(FILES)))
def test_files_are_named_with_the_way_out(skiff, package, content, name, as_model, as_input):
    (skiff.folder / "file").write_bytes(content)
    assert_named_as_a_model(skiff, package, skiff.folder / "file", name, as_model)
    for file in ("x", "x.jpg", "x.npy", "x.NPZ", "x.wav", "x.bin") if as_input else ():
        message = refusal(skiff, file, content, [1, 3, 8, 8]).replace(str(skiff.folder / file), "")
        assert name in message and as_input in message, file


def test_an_ort_file_is_named(skiff, package):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(skiff.folder / "model.ort")
    onnxruntime.InferenceSession(identity(skiff, [2]), options)
    assert_named_as_a_model(skiff, package, skiff.folder / "model.ort", ".ort model", "the .onnx")


def test_a_failed_download_never_passes_for_raw_elements(skiff):
    for content, name in ((POINTER, "Git LFS"), (PAGE, "HTML")):
        assert name in refusal(skiff, "x.bin", content.ljust(400), ["n"])


@pytest.mark.parametrize("content, words", [(POINTER, "git lfs pull"), (PAGE, "HTML page")])
@pytest.mark.parametrize("offset", [0, 4096])
def test_a_failed_download_never_passes_for_weights(skiff, content, words, offset):
    (skiff.folder / "w.bin").write_bytes(content)
    model = with_external_data(location="w.bin", offset=offset)
    (skiff.folder / "m.onnx").write_bytes(model.SerializeToString())
    message = skiff.refusal("inspect", skiff.folder / "m.onnx")
    assert "w.bin" in message and words in message


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


WEIGHTS = floats(7, 8, 9).tobytes()


def put(path, content=WEIGHTS):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def cached_model(cache, folder="", shared=(), location="model.onnx_data"):
    """Lays a model out as huggingface_hub does. The blobs in `shared` go to the shared store."""
    repository = cache / "models--someone--network"
    snapshot = repository / "snapshots" / "0123abc" / folder
    model = with_external_data(location=location).SerializeToString()
    for name, blob, *content in (("model.onnx", "aa01", model), (location, "bb02")):
        if blob in shared:
            put(cache / "blobs" / ".huggingface-shared-blobs", b"1\n")
            link(repository / "blobs" / blob, put(cache / "blobs" / blob[:2] / blob, *content))
        else:
            put(repository / "blobs" / blob, *content)
        link(snapshot / name, repository / "blobs" / blob)
    return snapshot / "model.onnx"


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"folder": "onnx"},
        {"location": "weights/part 1"},
        {"folder": "onnx", "shared": ["bb02"]},
        {"shared": ["aa01"]},
        {"shared": ["aa01", "bb02"]},
    ],
    ids=range(6),
)
def test_a_model_in_the_hugging_face_cache_loads(skiff, package, monkeypatch, layout):
    model = cached_model(skiff.folder / "hub", **layout)
    link(skiff.folder / "linked", model.parent)
    link(skiff.folder / "moved", skiff.folder / "hub")
    monkeypatch.chdir(model.parent)
    for path in (
        model,
        "model.onnx",
        f"../{model.parent.name}/model.onnx",
        skiff.folder / "linked" / "model.onnx",
        skiff.folder / "moved" / model.relative_to(skiff.folder / "hub"),
    ):
        session = package.InferenceSession(path)
        feed = {session.get_inputs()[0].name: floats(1, 2, 3)}
        np.testing.assert_array_equal(session.run(None, feed), [floats(7, 16, 27)])
        np.testing.assert_array_equal(skiff.run(path, feed), [floats(7, 16, 27)])


@pytest.mark.parametrize(
    "source, target",
    [
        ("snapshots/0123abc/model.onnx_data", "../../secret"),
        ("snapshots/0123abc/model.onnx_data", "../token"),
        ("snapshots/0123abc/model.onnx_data", "refs/main"),
        ("snapshots/0123abc/model.onnx_data", "blobs-2/cc03"),
        ("snapshots/0123abc/model.onnx_data", "blobs/below/cc03"),
        ("snapshots/0123abc/model.onnx_data", "../models--other--network/blobs/cc03"),
        ("snapshots/0123abc/model.onnx_data", "../blobs/cc/cc03"),
        ("blobs/bb02", "../../secret"),
        ("blobs/bb02", "../models--other--network/blobs/cc03"),
    ],
)
def test_links_that_lead_elsewhere_are_refused(skiff, source, target):
    model = cached_model(skiff.folder / "hub", shared=["bb02"])
    repository = model.parents[2]
    link(repository / source, put(repository / target))
    assert "outside the model's folder" in skiff.refusal("inspect", model)


def test_only_a_linked_model_and_a_marked_store_open_the_cache(skiff):
    model = cached_model(skiff.folder / "hub")
    copy = put(model.with_name("copy.onnx"), model.read_bytes())
    assert "outside the model's folder" in skiff.refusal("inspect", copy)
    model = cached_model(skiff.folder / "other", shared=["bb02"])
    (skiff.folder / "other" / "blobs" / ".huggingface-shared-blobs").unlink()
    assert "outside the model's folder" in skiff.refusal("inspect", model)


def test_data_that_is_out_of_reach_is_refused_with_the_way_out(skiff):
    model = cached_model(skiff.folder / "hub")
    assert "under snapshots/" in skiff.refusal("inspect", model.resolve())
    copy = put(model.with_name("copy.onnx"), model.read_bytes())
    assert "copy the file that the link leads to" in skiff.refusal("inspect", copy)
    model.with_name("model.onnx_data").unlink()
    assert "download or copy it there" in skiff.refusal("inspect", model)
