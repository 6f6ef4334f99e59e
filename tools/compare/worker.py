"""One runtime with one model, in a process of its own that is stopped outside its turns.

So no runtime's spinning threads take time from the next, a crash loses one measurement only, and
the process's peak memory is that runtime's.
"""

import hashlib
import itertools
import multiprocessing
import os
import shutil
import signal
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from runtimes import RUNTIMES, Job, Runtime, Skiff
from suite import CACHE

LONGEST_WAIT_SECONDS = 600


class WorkerError(Exception):
    """Why a runtime has no result for a model."""


def stamp(path: Path) -> tuple[str, int, int]:
    return str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns


def converted(name: str, runtime: Runtime) -> Path:
    """Converts once for each source and converter, and remembers a failure too."""
    job = runtime.job
    is_skiff = isinstance(runtime, Skiff)
    converter = stamp(job.build / "bin" / "skiff") if is_skiff else runtime.version
    facts = (stamp(job.source), converter, [x.shape for x in job.inputs])
    key = hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
    shelf = (job.build if is_skiff else CACHE) / "compare" / name / job.source.name
    if not (shelf / key).is_dir():
        shutil.rmtree(shelf, ignore_errors=True)
        shelf.mkdir(parents=True)
        staging = Path(tempfile.mkdtemp(dir=shelf))
        try:
            runtime.convert(staging / "model.ms" if is_skiff else staging / "model")
        except (RuntimeError, FileNotFoundError) as error:
            (staging / "failure").write_text(str(error) if isinstance(error, RuntimeError) else "")
        staging.rename(shelf / key)
    target, failure = (
        shelf / key / ("model.ms" if is_skiff else "model"),
        shelf / key / "failure",
    )
    if failure.exists() or not target.exists():
        raise RuntimeError(
            (failure.exists() and failure.read_text()) or "its converter wrote no model"
        )
    return target


def resident_bytes(key: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(key))


class Service:
    """The worker's side. Each method answers one request."""

    def open(self, name: str, job: Job) -> tuple[str, Path]:
        self.runtime = RUNTIMES[name](job)
        self.path = converted(name, self.runtime) if self.runtime.converts else job.source
        return self.runtime.version, self.path

    def load(self, input_names: list[str], output_names: list[str]) -> dict[str, Any]:
        job = self.runtime.job
        job.input_names, job.output_names = input_names, output_names
        for path in [self.path, *self.path.parent.glob("model.bin")]:
            with path.open("rb") as file:  # into the page cache, so that no load waits for a disk
                while file.read(1 << 16):
                    pass
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = resident_bytes("VmRSS")
        start = time.perf_counter()
        self.runtime.load(self.path)
        self.runtime.run()
        load_ms = (time.perf_counter() - start) * 1e3
        self.runtime.run()  # some settle their memory only now
        peak_bytes = resident_bytes("VmHWM") - before
        return {
            "load_ms": load_ms,
            "peak_bytes": peak_bytes,
            "outputs": self.runtime.outputs(),
            "names": (job.input_names, job.output_names),
        }

    def time(self, seconds: float) -> list[float]:
        run, clock = self.runtime.run, time.perf_counter
        marks = [clock()]
        while len(marks) < 2 or marks[-1] - marks[0] < seconds:
            run()
            marks.append(clock())
        return [(end - start) * 1e3 for start, end in itertools.pairwise(marks)]


def serve(connection: Connection, verbose: bool, kind: type) -> None:
    if not verbose:
        silence = os.open(os.devnull, os.O_WRONLY)
        os.dup2(silence, 1)
        os.dup2(silence, 2)
    service = kind()
    while True:
        method, arguments = connection.recv()
        try:
            connection.send(getattr(service, method)(*arguments))
        except Exception as error:  # noqa: BLE001 (each library has its own)
            lines = str(error).strip().splitlines() or [type(error).__name__]
            connection.send(WorkerError(lines[-1][:200]))


class Worker:
    """The caller's side. A request names a method of `service`."""

    def __init__(self, verbose: bool, service: type = Service) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, other_end = context.Pipe()
        arguments = (other_end, verbose, service)
        self.process = context.Process(target=serve, args=arguments, daemon=True)
        self.process.start()
        other_end.close()

    def signal(self, number: int) -> None:
        if self.process.pid is not None and self.process.is_alive():
            os.kill(self.process.pid, number)

    def begin(self, method: str, *arguments: Any) -> None:
        self.signal(signal.SIGCONT)
        self.connection.send((method, arguments))

    def finish(self) -> Any:
        try:
            if not self.connection.poll(LONGEST_WAIT_SECONDS):
                raise WorkerError(f"no answer in {LONGEST_WAIT_SECONDS} s")
            answer = self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            raise WorkerError(f"it crashed (status {self.process.exitcode})") from None
        self.signal(signal.SIGSTOP)
        if isinstance(answer, WorkerError):
            raise answer
        return answer

    def ask(self, method: str, *arguments: Any) -> Any:
        self.begin(method, *arguments)
        return self.finish()

    def close(self) -> None:
        self.process.kill()
        self.process.join()
