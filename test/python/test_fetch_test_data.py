"""The script that fetches the test data, against a folder that stands in for GitHub."""

import csv
import gzip
import hashlib
import sys

import pytest
from conftest import ROOT, call

TOOLS = ROOT / "tools" / "models"
PUBLISHED = {"a.onnx": b"model", "b.idx.gz": gzip.compress(b"digits")}
WANTED = {"models/a.onnx": ("a.onnx", b"model"), "inputs/b.idx": ("b.idx.gz", b"digits")}


@pytest.fixture
def published(tmp_path):
    folder = tmp_path / "host/some/one/raw/abc"
    folder.mkdir(parents=True)
    for name, content in PUBLISHED.items():
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture
def fetch(tmp_path, published):
    lines = ["file,repository,commit,path,licence,sha256"]
    for name, (path, content) in WANTED.items():
        lines.append(f"{name},some/one,abc,{path},MIT,{hashlib.sha256(content).hexdigest()}")
    (tmp_path / "list.csv").write_text("\n".join(lines))
    flags = ["--host", (tmp_path / "host").as_uri(), "--list", tmp_path / "list.csv"]
    script = TOOLS / "fetch_test_data.py"
    return lambda status=0: call(sys.executable, script, tmp_path / "data", *flags, status=status)


def fetched(tmp_path):
    files = (tmp_path / "data").glob("*/*")
    return {f"{path.parent.name}/{path.name}": path.read_bytes() for path in files}


def test_it_fetches_what_is_missing_or_damaged(fetch, published, tmp_path):
    fetch()
    (tmp_path / "data/inputs/b.idx").write_bytes(b"damaged")
    (published / "a.onnx").unlink()
    assert "2 of 2 files" in fetch().stdout
    assert fetched(tmp_path) == {name: content for name, (_, content) in WANTED.items()}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        (gzip.compress(b"others"), "does not have the listed hash"),
        (PUBLISHED["b.idx.gz"][:-6], "ended before"),
        (b"<html>", "Not a gzipped file"),
    ],
    ids=["missing", "changed", "cut", "page"],
)
def test_a_bad_download_is_named_and_not_kept(fetch, published, tmp_path, content, words):
    (published / "b.idx.gz").unlink()
    if content is not None:
        (published / "b.idx.gz").write_bytes(content)
    refusal = fetch(status=1).stderr
    assert refusal.startswith("error: inputs/b.idx: ") and words in refusal
    assert fetched(tmp_path) == {"models/a.onnx": b"model"}


def test_the_list_has_the_hashes_of_the_test_data(data):
    rows = list(csv.DictReader((TOOLS / "test_data.csv").read_text().splitlines()))
    listed = {row["file"]: row["sha256"] for row in rows}
    assert "models/mnist_8.onnx" in listed
    for name, expected in listed.items():
        assert hashlib.sha256((data / name).read_bytes()).hexdigest() == expected, name
