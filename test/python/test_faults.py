"""Full disks, kills and shared folders, and the limits as the command and Python take them."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from conftest import call
from onnx import TensorProto, helper
from onnx_graphs import Graph, save

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs LD_PRELOAD")

# Lets half of the first write to a regular file through, and then does as FAULT says.
BREAKING_WRITE = """
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t write(int descriptor, const void* data, size_t size) {
  static int calls;
  struct stat status;
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode))
    return syscall(SYS_write, descriptor, data, size);
  if (calls++ == 0) return syscall(SYS_write, descriptor, data, size / 2);
  if (*getenv("FAULT") == 'k') raise(SIGKILL);
  errno = ENOSPC;
  return -1;
}
"""


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    """The environment in which writing meets a fault: "full" or "kill"."""
    folder = tmp_path_factory.mktemp("preload")
    (folder / "write.c").write_text(BREAKING_WRITE)
    call("cc", "-shared", "-fPIC", "write.c", "-o", "write.so", cwd=folder)
    return lambda fault: os.environ | {"LD_PRELOAD": str(folder / "write.so"), "FAULT": fault}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("command", ["convert", "quantize"])
def test_a_full_disk_or_a_kill_leaves_the_old_model(skiff, demo, broken, command):
    target = skiff.folder / "out.ms"
    target.write_bytes(b"old")
    arguments = [skiff.program, command, demo / "model.onnx", "-o", target]
    assert "No space left" in call(*arguments, status=1, env=broken("full")).stderr
    assert contents(skiff.folder) == {"out.ms": b"old"}
    for _ in range(3):
        call(*arguments, status=-signal.SIGKILL, env=broken("kill"))
        assert target.read_bytes() == b"old" and len(contents(skiff.folder)) == 2
    call(*arguments)
    assert list(contents(skiff.folder)) == ["out.ms"]
    skiff("inspect", target)


def test_a_write_follows_a_link_and_clears_up_after_killed_writers(skiff, demo):
    folder = skiff.folder / "models"
    folder.mkdir()
    for name in ("real.ms", ".skiff-3.tmp"):
        (folder / name).write_bytes(b"old")
    (skiff.folder / "link.ms").symlink_to(folder / "real.ms")
    skiff("convert", demo / "model.onnx", "-o", skiff.folder / "link.ms")
    assert contents(folder) == {"real.ms": (demo / "model.ms").read_bytes()}


def test_an_endless_pipe_meets_the_limit(skiff):
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as source:
        inspect = [skiff.program, "inspect", "/dev/stdin", "--max-file-bytes", 1000]
        assert "limit of 1000 bytes" in call(*inspect, status=1, stdin=source.stdout).stderr


def test_quantize_reads_an_input_from_a_pipe(skiff, demo):
    quantize = ["quantize", demo / "model.onnx", "-o", skiff.folder / "out.ms", "-i"]
    with subprocess.Popen(["cat", demo / "input.bin"], stdout=subprocess.PIPE) as source:
        piped = call(skiff.program, *quantize, "/dev/stdin", stdin=source.stdout)
    from_file = skiff(*quantize, demo / "input.bin")
    assert piped.stdout.partition("Error")[2] == from_file.stdout.partition("Error")[2] != ""


def scores(done):
    return done.stdout[: done.stdout.index("ran in")]


def test_a_full_disk_or_a_kill_leaves_the_old_cache(skiff, demo, broken):
    run = [skiff.program, "run", demo / "model.ms", "-i", demo / "input.bin"]
    cached = [*run, "--cache", skiff.folder]
    call(*cached)
    old = contents(skiff.folder)
    assert len(old) == 1
    other = ["--kernels", "xnnpack"]  # which adds packings
    expected = scores(call(*run, *other))
    assert scores(call(*cached, *other, env=broken("full"))) == expected
    assert contents(skiff.folder) == old
    for _ in range(3):
        call(*cached, *other, status=-signal.SIGKILL, env=broken("kill"))
        left = contents(skiff.folder)
        assert old.items() <= left.items() and len(left) == 2
    assert scores(call(*cached, *other)) == expected
    new = contents(skiff.folder)
    assert new.keys() == old.keys() and new != old


def test_a_cache_folder_that_cannot_be_made_is_done_without(skiff, demo):
    run = ["run", demo / "model.ms", "-i", demo / "input.bin"]
    assert scores(skiff(*run, "--cache", demo / "model.ms" / "cache")) == scores(skiff(*run))


def test_processes_share_a_cache_folder(skiff, demo):
    runs = [
        [skiff.program, "run", demo / "model.ms", "-i", demo / "input.bin", "--kernels", kernels]
        for kernels in ("skiff", "xnnpack")
    ]
    expected = [scores(call(*run)) for run in runs]
    for turn in range(4):
        folder = skiff.folder / str(turn // 2) / "cache"  # new, then filled
        started = [
            subprocess.Popen([*run, "--cache", folder], stdout=subprocess.PIPE, text=True)
            for run in runs * 3
        ]
        for process, wanted in zip(started, expected * 3, strict=True):
            assert process.communicate()[0].startswith(wanted) and process.returncode == 0
        assert [path.suffix for path in folder.iterdir()] == [".skiffcache"]


def looping_model():
    """Three iterations on a tensor of 400 bytes."""
    value = helper.make_tensor_value_info
    carried = [value("go", TensorProto.BOOL, []), value("v", TensorProto.FLOAT, [10, 10])]
    body = helper.make_graph(
        [helper.make_node("Identity", ["go"], ["on"]), helper.make_node("Neg", ["v"], ["w"])],
        "body",
        [value("i", TensorProto.INT64, []), *carried],
        [value("on", TensorProto.BOOL, []), value("w", TensorProto.FLOAT, [10, 10])],
    )
    graph = Graph()
    count = graph.feed(np.array(3, np.int64))
    graph.output("Loop", count, np.array(True), graph.op("Abs", graph.input(10, 10)), body=body)
    return graph


@pytest.mark.parametrize(
    "name, low, enough",
    [
        ("max_file_bytes", 100, "1KiB"),
        ("max_nodes", 1, 1000),
        ("max_rank", 1, 2),
        ("max_tensor_bytes", 399, 400),
        ("max_arena_bytes", 399, "8KiB"),
        ("max_nesting_depth", 0, 2),
        ("max_loop_iterations", 2, 3),
    ],
)
class TestLimits:
    def test_as_a_flag(self, skiff, name, low, enough):
        graph, flag = looping_model(), "--" + name.replace("_", "-")
        graph.run(skiff, flag, enough)
        inputs = skiff.input_flags(graph.feeds)
        assert str(low) in skiff.refusal("run", save(skiff, graph.model()), *inputs, flag, low)

    def test_as_a_keyword(self, package, name, low, enough):
        graph = looping_model()
        model = graph.model().SerializeToString()
        package.InferenceSession(model, **{name: enough}).run(None, graph.feeds)
        with pytest.raises(package.LimitExceeded):
            package.InferenceSession(model, **{name: low}).run(None, graph.feeds)


def test_folding_can_be_limited(skiff):
    graph = Graph()
    graph.output("Add", graph.input(1000), graph.op("CumSum", graph.values(1000), np.array(0)))
    path = save(skiff, graph.model())
    steps = [skiff.json("inspect", path, "--max-fold-work", work)["steps"] for work in (0, 10**6)]
    assert list(map(len, steps)) == [2, 1]
