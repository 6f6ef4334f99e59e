"""How the commands read .npz files."""

import io
import struct
import subprocess
import zipfile

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_graphs import save
from test_input_files import as_read, npy, refusal

RANDOM = np.random.default_rng(5)
WEIGHTS = RANDOM.normal(size=(32, 16)).astype(np.float32)
A, B = RANDOM.normal(size=(2, 1, 32)).astype(np.float32)
SECOND = "scope/b:0"


@pytest.fixture
def model(skiff):
    """(a - b) @ WEIGHTS"""
    nodes = [
        helper.make_node("Sub", ["a", SECOND], ["d"]),
        helper.make_node("MatMul", ["d", "w"], ["y"]),
    ]
    a, b, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, width])
        for name, width in (("a", 32), (SECOND, 32), ("y", 16))
    )
    graph = helper.make_graph(nodes, "g", [a, b], [y], [numpy_helper.from_array(WEIGHTS, "w")])
    return save(skiff, helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]))


def npz(*arrays, write=np.savez, **named):
    stream = io.BytesIO()
    write(stream, *arrays, **named)
    return stream.getvalue()


def put(skiff, name, content):
    path = skiff.folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return path


def assert_feeds(skiff, model, *arguments):
    flags = [word for argument in arguments for word in ("--input", argument)]
    np.testing.assert_allclose(skiff.run(model, [], *flags)[0], (A - B) @ WEIGHTS, atol=1e-5)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_arrays_feed_inputs_by_name(skiff, model, write):
    both = put(skiff, "both.NPZ", npz(**{SECOND: B.astype(">f4"), "a": A}, write=write))
    assert_feeds(skiff, model, both)
    assert_feeds(skiff, model, f"{SECOND}={both}", f"a={both}")
    assert_feeds(skiff, model, put(skiff, "in_order", npz(A, B, write=write)))
    assert_feeds(skiff, model, put(skiff, "b.npy", npy(B)), put(skiff, "a.npz", npz(a=A)))
    only = put(skiff, "only.npz", npz(other=B, write=write))
    assert_feeds(skiff, model, f"{SECOND}={only}", skiff.folder / "a.npz")


def test_files_of_one_unnamed_array_go_in_order(skiff, model):
    second = put(skiff, "b.npz", npz(B))
    assert_feeds(skiff, model, put(skiff, "a.npz", npz(A)), second)
    assert_feeds(skiff, model, put(skiff, "a.npy", npy(A)), second)


def test_an_array_named_for_another_input_is_noted(skiff, model):
    a, b = put(skiff, "a.npz", npz(a=A)), put(skiff, "b.npz", npz(a=B))
    assert_feeds(skiff, model, a, f"{SECOND}={b}")
    assert "named for another input" in skiff("run", model, "-i", a, "-i", f"{SECOND}={b}").stderr
    put(skiff, "b.npz", npz(B))
    assert skiff("run", model, "-i", f"a={a}", "-i", f"{SECOND}={b}").stderr == ""


def test_no_calibration_sample_is_passed_over(skiff, model):
    command = ["quantize", model, "-o", skiff.folder / "q.ms", "--calibration"]
    assert skiff.json(*command, put(skiff, "one.npz", npz(A, B)))["samples"] == 1
    message = skiff.refusal(*command, put(skiff, "two.npz", npz(A, B, A, B)))
    assert '"arr_2"' in message and "numpy.stack" in message
    (skiff.folder / "own").mkdir()
    for index in "01":
        put(skiff, f"own/{index}/x.npz", npz(A, B))
    assert '"arr_1"' in skiff.refusal(*command, skiff.folder / "own")


def test_every_command_takes_them(skiff, model):
    good = put(skiff, "good.npz", npz(**{"a": A, SECOND: B}))
    bad = put(skiff, "bad.npz", npz(**{"a": A, SECOND: B[:, :5]}))
    for command in (
        ["bench", "--runs", 1],
        ["verify"],
        ["inspect"],
        ["quantize", "-o", skiff.folder / "q.ms"],
    ):
        skiff(*command, model, "--input", good)
        assert "[1,5]" in skiff.refusal(*command, model, "--input", bad)
    piped = [skiff.program, "verify", model, "--input", "/dev/stdin"]
    subprocess.run(piped, input=good.read_bytes(), check=True, capture_output=True)


def test_the_zip64_directory_of_a_large_file_is_read(skiff, model, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 16)
    content = npz(**{"a": A, SECOND: B})
    assert b"PK\6\6" in content
    assert_feeds(skiff, model, put(skiff, "x.npz", content))


def test_spare_arrays_pass_only_when_no_input_is_missing(skiff, model):
    spare = put(skiff, "spare.npz", npz(**{"a": A, SECOND: B, "notes": np.array(["text"])}))
    assert_feeds(skiff, model, spare)
    assert '"notes"' in skiff("run", model, "--input", spare).stderr
    typo = put(skiff, "typo.npz", npz(a=A, b=B))
    for command in ("run", "bench", "verify"):
        message = skiff.refusal(command, model, "--input", typo)
        assert 'array "b"' in message and SECOND in message
    assert 'only "a", "b"' in skiff.refusal("run", model, "--input", f"{SECOND}={typo}")
    assert "given twice" in skiff.refusal("run", model, "--input", spare, "--input", typo)


def test_calibration_samples_are_those_of_npy_files(skiff, model):
    a, b = RANDOM.normal(size=(2, 6, 32)).astype(np.float32)
    (skiff.folder / "npy").mkdir()
    put(skiff, "npy/0/x.npy", npy(a))
    put(skiff, "npy/1/x.npy", npy(b * 3))
    put(skiff, "all.npz", npz(**{SECOND: b * 3, "a": a, "labels": np.arange(6)}))
    for index in range(6):
        put(skiff, f"each/{index}.npz", npz(**{SECOND: b[index] * 3, "a": a[index]}))
    written = set()
    for source in ("npy", "all.npz", "each"):
        flags = ["--calibration", skiff.folder / source, "-o", skiff.folder / "q.ms"]
        assert skiff.json("quantize", model, *flags)["samples"] == 6
        written.add((skiff.folder / "q.ms").read_bytes())
    assert len(written) == 1

    put(skiff, "each/6.npz", npz(**{"a": a[:2], SECOND: b[:1]}))
    put(skiff, "each/7.npz", npz(**{"a": a[:1], SECOND: b[:2]}))
    assert "6.npz holds unequal" in skiff.refusal("quantize", model, *flags)
    put(skiff, "each/7.npz", npz(a=a))
    assert "7.npz has no array for input" in skiff.refusal("quantize", model, *flags)


def zipped(members, method=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def claiming(size):
    """An archive whose headers give this as the unpacked size."""
    content = npy(A)
    return zipped({"x.npy": content}).replace(
        struct.pack("<I", len(content)), struct.pack("<I", size)
    )


STORED = npz(x=A)


@pytest.mark.parametrize(
    "content, words",
    [
        (STORED[:-30], "truncated or damaged"),
        (STORED.replace(A.tobytes(), B.tobytes()), "truncated or damaged"),
        (claiming(100), "truncated or damaged"),
        (claiming(1000), "truncated or damaged"),
        (claiming(2**28 + 1), "limit of 268435456 bytes"),
        (zipped({f"{i}.npy": b"" for i in range(4097)}), "limit is 4096"),
        (zipped({"x.npy": npy(A)}, zipfile.ZIP_BZIP2), "method"),
        (zipped({"x.txt": b"1"}), "no .npy arrays"),
        (npz(x=np.array([None])), '"|O"'),
    ],
    ids=range(9),
)
def test_bad_archives_are_named(skiff, content, words):
    message = refusal(skiff, "x.npz", content, [1, 32])
    assert "x.npz" in message and words in message


def test_zeros_are_no_bomb(skiff):
    zeros = np.zeros((1024, 1024), np.float32)
    result = as_read(skiff, "x.npz", npz(x=zeros, write=np.savez_compressed), zeros.shape)
    np.testing.assert_array_equal(result, zeros)
