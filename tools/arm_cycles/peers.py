"""Traces the aarch64 wheels of other runtimes. Each trace is made once, and kept in the cache."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from cores import CORES, Core
from programs import HERE, ROOT, digest, installed, output_of
from tracing import WINDOW, emulate, record

GETPPID = 173
WORKER = HERE / "peer_worker.py"


def pinned_version(package: str) -> str:
    return dict(line.split("==") for line in (HERE / "peers.txt").read_text().split())[package]


@dataclass(frozen=True)
class Peer:
    name: str  # in tools/compare/runtimes.py
    title: str
    package: str
    suffix: str  # of the models that it takes
    converter: str | None = None
    has_float16: bool = False

    @property
    def version(self) -> str:
        return pinned_version(self.package)


PEERS = [
    Peer("litert", "LiteRT", "ai-edge-litert", ".tflite"),
    Peer("onnxruntime", "ONNX Runtime", "onnxruntime", ".onnx"),
    Peer("ncnn", "ncnn", "ncnn", ".onnx", converter="pnnx", has_float16=True),
]


def python_path(wheels: str) -> str:
    return f"{installed('peers') / wheels}:{ROOT / 'tools' / 'compare'}"


def write_whole(path: Path, text: str) -> None:
    """An interrupted run must not leave half a file in the cache."""
    unfinished = path.with_suffix(".part")
    unfinished.write_text(text)
    unfinished.rename(path)


def worker_arguments(peer: Peer, model: Path, folder: Path, skiff: Path) -> list[str | Path]:
    """Describes the model, and converts it if the peer needs that."""
    description = folder / "model.json"
    if not description.exists():
        write_whole(description, emulate(CORES["a76"], [skiff, "inspect", model, "--json"]))
    loaded = folder / "model.param" if peer.converter else model
    arguments: list[str | Path] = [peer.name, model, loaded, description]
    if not loaded.exists():
        shutil.rmtree(folder / "pnnx", ignore_errors=True)  # left by a conversion that failed
        env = {"PYTHONPATH": python_path("host")}
        output_of(sys.executable, WORKER, "convert", *arguments, "float32", env=env)
    return arguments


def peer_trace(peer: Peer, model: Path, core: Core, skiff: Path, precision: str) -> Path:
    """The file that holds the trace of the peer's second inference."""
    converter = pinned_version(peer.converter) if peer.converter else ""
    folder = installed("work") / f"{peer.name}-{peer.version}"
    folder /= f"{model.stem}-{digest(model, converter)}"
    path = (
        folder
        / f"{core.name}-{precision}-{digest(f'{core.qemu_cpu} {core.l2_kib} {WINDOW}')}.trace"
    )
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        root = installed("peers") / "root"
        arguments = worker_arguments(peer, model.resolve(), folder, skiff)
        settings = [f"PYTHONPATH={python_path('aarch64')}", "OPENBLAS_NUM_THREADS=1"]
        flags = [word for setting in settings for word in ("-E", setting)]
        command = [root / "usr/bin/python3", WORKER, "run", *arguments, precision]
        write_whole(path, record(core, command, GETPPID, root, flags))
    return path
