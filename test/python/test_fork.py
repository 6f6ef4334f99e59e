"""Sessions in the children that multiprocessing forks."""

import os
import sys

import numpy as np
import pytest
import small_decoders
from conftest import SANITIZER, call
from onnx import helper
from onnx_graphs import Graph

PROGRAM = """
import faulthandler, multiprocessing, os, signal, sys, threading, numpy, skiff
from concurrent.futures import ThreadPoolExecutor

feed = {"x0": numpy.load("x.npy"), "x1": numpy.load("x.npy")}
expected = feed["x0"] @ feed["x1"]
session = skiff.InferenceSession("model.onnx", threads=2)
sharers = [skiff.InferenceSession(session.model, threads=2, share_threads=True) for _ in range(3)]

def check(session):
    numpy.testing.assert_array_equal(session.run(None, feed)[0], expected)

def check_at_once():
    with ThreadPoolExecutor(len(sharers)) as callers:
        list(callers.map(lambda each: [check(each) for _ in range(5)], sharers))

def child():
    global session
    signal.alarm(60)
    check_at_once()
    check(session)
    check(skiff.InferenceSession(session.model, threads=2))
    check(skiff.InferenceSession("model.onnx", threads=2))
    del session

def keep_running():
    while not over.is_set():
        session.run(None, feed)

check(session)
check_at_once()
over = threading.Event()
others = [threading.Thread(target=keep_running) for _ in range(int(sys.argv[1]))]
for thread in others:
    thread.start()
codes = []
while len(codes) < 10 and not any(codes):
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    codes.append(process.exitcode)
over.set()

# A signal handler runs as soon as the library returns, within the session's lock.
def fork_in_handler(*_):
    if (pid := os.fork()) == 0:
        os._exit(0)
    codes.append(os.waitpid(pid, 0)[1])

faulthandler.dump_traceback_later(60, exit=True)
signal.signal(signal.SIGALRM, fork_in_handler)
while len(codes) < 15:
    count = len(codes)
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    while len(codes) == count:
        session.run(None, feed)
check(session)
print(codes)
"""


@pytest.mark.skipif(bool(SANITIZER), reason="a sanitizer's own locks do not survive a fork")
@pytest.mark.usefixtures("package")
@pytest.mark.parametrize("other_threads", [0, 2])
def test_a_session_runs_in_a_forked_child(build, tmp_path, other_threads):
    graph = Graph()
    graph.output("MatMul", graph.input(256, 256), graph.input(256, 256))
    (tmp_path / "model.onnx").write_bytes(graph.model().SerializeToString())
    # Products of small whole numbers are exact in any order.
    np.save(tmp_path / "x.npy", np.random.default_rng(0).integers(-4, 5, (256, 256)).astype("f4"))
    environment = os.environ | {"PYTHONPATH": str(build / "python")}
    result = call(sys.executable, "-c", PROGRAM, str(other_threads), cwd=tmp_path, env=environment)
    assert result.stdout.strip() == str([0] * 15), result.stderr


FORK_WITHIN_INFER = """
import faulthandler, os, threading, skiff

def fork():
    if (pid := os.fork()) == 0:
        os._exit(0)
    codes.append(os.waitpid(pid, 0)[1])

def infer(node):
    if not codes:
        other = threading.Thread(target=fork)
        other.start()
        other.join()
    return [(node.inputs[0].dtype, node.inputs[0].shape)]

codes = [None]
same = skiff.Operator("Same", lambda node, x: x, domain="com.example", infer=infer)
model = skiff.Model("model.onnx", operators=[same])
codes.clear()
faulthandler.dump_traceback_later(60, exit=True)
skiff.Generator(model, 16)
print(codes)
"""


@pytest.mark.skipif(bool(SANITIZER), reason="a sanitizer's own locks do not survive a fork")
@pytest.mark.usefixtures("package")
def test_a_thread_forks_while_a_generator_asks_an_operator(build, tmp_path):
    # The generator has to infer shapes to learn the size of this decoder's heads.
    model = small_decoders.genai()
    first = model.graph.node[0]
    same = helper.make_node("Same", ["given"], first.output, domain="com.example")
    first.output[0] = "given"
    model.graph.node.insert(1, same)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    environment = os.environ | {"PYTHONPATH": str(build / "python")}
    result = call(sys.executable, "-c", FORK_WITHIN_INFER, cwd=tmp_path, env=environment)
    assert result.stdout.strip() == "[0]", result.stderr
