"""The status line of `skiff convert`. A model that comes late through a pipe makes it long."""

import os
import pty
import select
import subprocess
import time


def start(skiff, stderr):
    command = [skiff.program, "convert", "/dev/stdin", "-o", skiff.folder / "model.ms"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stderr=stderr)


def read_until(terminal, end):
    shown = b""
    while end not in shown:
        assert select.select([terminal], [], [], 60)[0], shown
        shown += os.read(terminal, 4096)
    return shown


def test_a_terminal_sees_it_after_a_moment_and_a_log_never(skiff, demo):
    model = (demo / "model.onnx").read_bytes()
    terminal, device = pty.openpty()
    began = time.monotonic()
    with start(skiff, subprocess.PIPE) as logged, start(skiff, device) as watched:
        assert read_until(terminal, b" s").startswith(b"\r[1/3] reading the model, ")
        assert time.monotonic() - began >= 1
        watched.communicate(model)
        assert b"     \rwrote " in read_until(terminal, b"\n")
        assert logged.communicate(model)[1].startswith(b"wrote ")
    os.close(terminal)
    os.close(device)
