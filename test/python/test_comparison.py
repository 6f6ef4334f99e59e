"""The comparison with other runtimes: what it computes, and that it runs. It asserts no timing."""

import importlib
import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest


@pytest.fixture
def results(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "tools" / "compare")
    return importlib.import_module("results")


def test_the_ratio_is_to_the_fastest_peer_that_was_timed(results):
    def row(**times):
        runtimes = {name: results.Measurement(median_ms=ms) for name, ms in times.items()}
        return results.Row("model", "group", 2, 1e6, 1e9, runtimes)

    rows = [row(skiff=1, mnn=8, ncnn=9, litert=None), row(skiff=4, ncnn=2), row(skiff=None, mnn=1)]
    assert [each.ratio() for each in rows] == [8, 0.5, None]
    assert results.mean_ratio(rows) == pytest.approx(2)
    assert rows[0].share_of_peak() == pytest.approx(0.5)


def test_outputs_that_differ_have_an_error(results):
    expected = [np.float32([3, 4])]
    assert results.relative_error([np.float32([[3, 5]])], expected) == pytest.approx(0.2)
    assert results.relative_error([np.float32([3, np.nan])], expected) == math.inf
    assert results.relative_error([np.float32([3])], expected) == math.inf
    assert results.relative_error([np.int8([-128, -128])], [np.int8([-128, -118])]) == 1


def test_ranked_outputs_are_compared_as_a_set(results):
    scores, boxes = np.float32([[[3], [4], [12]]]), np.float32([[[0, 1], [1, 0], [0, 0]]])

    def error(score_order, box_order):
        outputs = [scores[:, score_order], boxes[:, box_order]]
        return results.relative_error(
            results.in_order_of([scores, boxes], outputs), [scores, boxes]
        )

    assert error([2, 0, 1], [2, 0, 1]) == 0
    assert error([0, 1, 2], [2, 1, 0]) > 0.5  # the boxes have left their scores
    assert error([0, 0, 2], [0, 0, 2]) > 0.5  # one is there twice


def test_it_runs(root, build, data, tmp_path):
    command = [sys.executable, root / "tools" / "compare" / "compare.py", "mlperf_kws_int8"]
    command += ["--peers", "litert", "--threads", "1", "--seconds", "0"]
    command += ["--build", build, "--output", tmp_path]
    subprocess.run(command, env={**os.environ, "SKIFF_TEST_DATA": str(data)}, check=True)
    (row,) = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert [each["runs"] for each in row["runtimes"].values()] == [5, 5]
    assert row["fastest_peer"] == "litert"
    assert "mlperf_kws_int8" in (tmp_path / "results.svg").read_text()


def test_single_layers_run(root, build):
    command = [sys.executable, root / "tools" / "compare" / "layers.py", "top_k", "Random*Like"]
    done = subprocess.run(
        [*command, "--seconds", "0", "--build", build], capture_output=True, text=True, check=True
    )
    assert "Geometric mean of 3" in done.stdout


@pytest.fixture
def changing_shapes(results):
    return importlib.import_module("changing_shapes")


def test_a_stream_follows_its_seed_and_changes_shape(changing_shapes):
    def feeds(seed):
        found = []
        changing_shapes.BY_NAME["minilm"].stream(found.append, np.random.default_rng(seed), 1000)
        return [feed["input_ids"][0].tolist() for feed in found]

    assert feeds(1) == feeds(1) != feeds(2)
    assert set(map(len, feeds(1))) == set(range(5, 61))


def test_every_call_of_a_stream_is_checked(changing_shapes):
    first, last = {"y": np.float32([1])}, {"y": np.float32([3, 4])}

    def error(outputs):
        return changing_shapes.stream_error([first, outputs], [first, last])

    assert error(last) == 0
    assert error({"y": np.float32([3, 5])}) == pytest.approx(0.2)
    assert error({"y": np.float32([[3, 4]])}) == error({}) == math.inf


def test_the_table_of_workloads_has_the_mean_and_the_worst(results):
    def row(model, **times):
        runtimes = {name: results.Measurement(mean_ms=ms) for name, ms in times.items()}
        return results.Row(model, "group", 1, runtimes=runtimes)

    rows = [row("a", skiff=1, onnxruntime=9, openvino=8), row("b", skiff=4, onnxruntime=2)]
    *_, mean, worst = importlib.import_module("report").workload_table(rows).splitlines()
    assert "**2.00**" in mean
    assert "Worst: b" in worst and "**0.50**" in worst


def test_changing_shapes_run(root, build, package, data, tmp_path):
    command = [sys.executable, root / "tools" / "compare" / "changing_shapes.py", "yunet*"]
    command += ["--runtimes", "skiff", "onnxruntime", "--turns", "2", "--calls", "3"]
    command += ["--build", build, "--output", tmp_path]
    subprocess.run(command, env={**os.environ, "SKIFF_TEST_DATA": str(data)}, check=True)
    (row,) = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert [each["runs"] for each in row["runtimes"].values()] == [6, 6]
    assert row["fastest_peer"] == "onnxruntime"
