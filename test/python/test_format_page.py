"""The example in docs/format.md compiles with the page's own commands, and runs."""

import json
import shlex

import numpy as np
import pytest
from conftest import ROOT, call, cmake_value
from test_docs import snippets


def block(language):
    (found,) = snippets(ROOT / "docs" / "format.md", language)
    return found


def test_the_example_compiles_and_runs(skiff, build, tmp_path):
    flatc = cmake_value(build, "SKIFF_FLATC_FOR_TESTS")
    paths = {"flatc": flatc, "schema/ms.fbs": ROOT / "schema" / "ms.fbs"}
    to_binary, to_json = (
        [paths.get(word, word) for word in shlex.split(line, comments=True)]
        for line in block("sh").splitlines()
    )
    source, model = tmp_path / "model.json", tmp_path / "model.ms"
    source.write_text(block("json"))
    call(*to_binary, cwd=tmp_path)
    x = np.arange(1, 7, dtype=np.float32).reshape(3, 2)
    (y,) = skiff.run(model, {"x": x})
    np.testing.assert_array_equal(y, x * np.float32([1, 2]), strict=True)

    source.unlink()
    call(*to_json, cwd=tmp_path)
    assert '"op": "Binary"' in source.read_text()


@pytest.mark.parametrize(
    "key, value, words",
    [
        ("skiff.largest.x", "2x2", 'input "x"'),
        ("skiff.largest.x", "3x2junk", 'the largest shape of "x" is "3x2junk"'),
        ("skiff.largest.x", "3xx2", 'the largest shape of "x" is "3xx2"'),
        ("skiff.extent.y", "100abc", 'the largest extent of "y" is no number'),
    ],
)
def test_bounds_in_metadata_hold_or_are_refused(skiff, build, tmp_path, key, value, words):
    model = json.loads(block("json")) | {"metadata": [{"key": key, "value": value}]}
    (tmp_path / "model.json").write_text(json.dumps(model))
    flatc = cmake_value(build, "SKIFF_FLATC_FOR_TESTS")
    call(flatc, "--binary", ROOT / "schema" / "ms.fbs", "model.json", cwd=tmp_path)
    inputs = skiff.input_flags([np.zeros((3, 2), np.float32)])
    assert words in skiff.refusal("run", tmp_path / "model.ms", *inputs)
