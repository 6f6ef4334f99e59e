"""The files and saved states of release 109cf7d still run, through the public interface alone.

test/released/make_files.py made them, and they are never rewritten. Each line of runs.jsonl is one
session. A tensor there is [type, shape, elements], and an output adds where its values come from:
ONNX Runtime, LiteRT or NumPy, and for quantize-*.ms the release itself.

    operators.ms          every operator of that release, with every attribute and word
    tables.ms             every table of the schema; flatc wrote it, as Skiff writes only Generic
    bounded.ms, budget.ms, fields.ms
                          named extents, largest shapes, policies and a budget
    cache.*, growing.*    ties, caches with and without a declared length, and their saved states
    signatures.*          TFLite's signatures, a variable with its saved state, and int8 tensors
    quantize-*.ms         each mode of `skiff quantize`

vocabulary.txt lists the release's operators, attributes, words and fields, and a test fails on one
that no file holds. That release refuses version 2 and Custom nodes. Other tests read those from
test/data/version2/fields.ms and test/data/custom/scale.ms, which are never rewritten either.
"""

import json
import re

import ml_dtypes  # noqa: F401
import numpy as np
import pytest
from conftest import ROOT, call, cmake_value

FOLDER = ROOT / "test" / "data" / "109cf7d"
RUNS = [json.loads(line) for line in (FOLDER / "runs.jsonl").read_text().splitlines()]


def array(dtype, shape, elements, source=None):
    return np.array(elements, dtype).reshape(shape)


def compare(actual, recorded, tolerance, place):
    if recorded is None:
        assert actual is None, place
        return
    expected, place = array(*recorded), f"{place}, against {recorded[3]}"
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), place
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(actual, expected, place)
        return
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    bound = tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=bound, err_msg=place)


def name_of(run):
    return "-".join(run[key] for key in ("file", "entry", "restore") if key in run)


# The reference kernels cannot run by rows, which a budget may need.
REFERENCE = {"kernels": "reference", "memory_budget": 0}


@pytest.mark.parametrize(
    "options", [{}, {"threads": 2}, REFERENCE], ids=["plain", "threads", "reference"]
)
@pytest.mark.parametrize("run", RUNS, ids=name_of)
def test_run(package, run, options):
    session = package.InferenceSession(FOLDER / run["file"], entry=run.get("entry", ""), **options)
    if "restore" in run:
        session.restore_state((FOLDER / run["restore"]).read_bytes())
    if "input_shapes" in run:
        assert [each.shape for each in session.get_inputs()] == run["input_shapes"]
    for number, step in enumerate(run["steps"]):
        feed = {name: array(*recorded) for name, recorded in step["inputs"].items()}
        if "refused" in step:
            with pytest.raises(package.Error, match=step["refused"]):
                session.run(None, feed)
            continue
        results = session.run(list(step["outputs"]), feed)
        for actual, (name, recorded) in zip(results, step["outputs"].items(), strict=True):
            compare(actual, recorded, run.get("tolerance", 1e-4), f"{name} in step {number}")
    if "budget" in run and options != REFERENCE:
        assert session.arena_bytes <= run["budget"]


def test_every_file_is_run():
    used = {run[key] for run in RUNS for key in ("file", "restore") if key in run}
    assert {path.name for path in FOLDER.iterdir()} == used | {"runs.jsonl", "vocabulary.txt"}


def terms(owner, fields):
    """Yields (owner, field, word) for all that a table of flatc's JSON holds. None means any."""
    yield owner, None, None
    for name, value in fields.items():
        yield owner, name, None
        if isinstance(value, str):
            yield from ((owner, name, word) for word in value.split())
        elif fields.get(f"{name}_type") == "Generic":
            attributes = {each["name"]: each.get("word") for each in value.get("attributes", [])}
            yield from terms(value["op"], attributes)
        else:
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, dict):
                    yield from terms("." + fields.get(f"{name}_type", name), child)


def test_the_files_hold_all_that_the_release_could_read(build, tmp_path):
    files = sorted(FOLDER.glob("*.ms"))
    schema = ROOT / "schema" / "ms.fbs"
    flatc = cmake_value(build, "SKIFF_FLATC_FOR_TESTS")
    call(flatc, "--json", "--strict-json", "-o", tmp_path, schema, "--", *files)
    held = set()
    for path in files:
        text = (tmp_path / f"{path.stem}.json").read_text()
        held.update(terms(".", json.loads(re.sub(r"\binf\b", "Infinity", text))))
    listed = set()
    for line in (FOLDER / "vocabulary.txt").read_text().splitlines():
        if line.startswith("#"):
            continue
        owner, *fields = line.split()
        listed.add((owner, None, None))
        for name, _, words in (field.partition("=") for field in fields):
            listed.update((owner, name, word or None) for word in ["", *words.split(",")])
    assert len(listed) > 1000
    assert listed - held == set()
