"""The example in docs/format.md compiles with the page's own commands, and runs."""

import re
import shlex

import numpy as np
from conftest import ROOT, call

PAGE = (ROOT / "docs" / "format.md").read_text(encoding="utf-8")


def block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def test_the_example_compiles_and_runs(skiff, build, tmp_path):
    flatc = re.search(r"SKIFF_FLATC_FOR_TESTS:\w+=(.*)", (build / "CMakeCache.txt").read_text())[1]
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
