"""Runs an aarch64 program under QEMU as one of the cores, and reads what plugin.c records."""

import functools
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cores import Core
from programs import HERE, Failure, digest, installed, output_of

WINDOW = 1500  # instructions; filling the pipeline is then a small part of a window's cycles
CROSS_LIBRARIES = Path("/usr/aarch64-linux-gnu")
CLOCK_GETTIME = 113


@dataclass(frozen=True)
class Block:
    """Instructions that always run together."""

    runs: int
    symbol: str
    words: tuple[int, ...]

    @property
    def instructions(self) -> int:
        return self.runs * len(self.words)


@dataclass(frozen=True)
class Trace:
    blocks: dict[int, Block]
    windows: list[tuple[int, ...]]  # keys of `blocks`

    @property
    def instructions(self) -> int:
        return sum(block.instructions for block in self.blocks.values())


def parse_trace(text: str) -> Trace:
    trace, elsewhere = Trace({}, []), None
    for kind, *fields in map(str.split, text.splitlines()):
        if kind == "block":
            words = tuple(int(word, 16) for word in fields[3:])
            trace.blocks[int(fields[0])] = Block(int(fields[1]), fields[2], words)
        elif kind == "window":
            trace.windows.append(tuple(map(int, fields)))
        else:
            elsewhere = int(fields[0])
    if elsewhere is None:
        raise Failure("the trace is cut short")
    if elsewhere > trace.instructions / 100:
        raise Failure(f"other threads ran {elsewhere} instructions, and only one is modelled")
    return trace


@functools.cache
def plugin() -> Path:
    source = HERE / "plugin.c"
    library = installed("work") / f"plugin-{digest(source)}.so"
    if not library.exists():
        unfinished = library.with_suffix(f".{os.getpid()}")
        output_of("cc", "-O2", "-Wall", "-Wextra", "-shared", "-fPIC", source, "-o", unfinished)
        unfinished.rename(library)
    return library


def make_root(folder: Path, core: Core, libraries: Path) -> None:
    """The files that QEMU shows in place of the host's, whose caches would change the counts."""
    if not libraries.is_dir():
        raise Failure(f"{libraries} is missing; ./build.sh cross aarch64 installs it")
    cpus = folder / "sys/devices/system/cpu"
    cpus.mkdir(parents=True)
    for entry in libraries.iterdir():
        (folder / entry.name).symlink_to(entry)
    for name in ("possible", "present", "online"):
        (cpus / name).write_text("0-1\n")
    caches = [(1, "Data", 32), (1, "Instruction", 32), (2, "Unified", core.l2_kib)]
    for cpu in range(2):
        for index, (level, kind, kib) in enumerate([*caches, (3, "Unified", 2048)]):
            cache = cpus / f"cpu{cpu}/cache/index{index}"
            cache.mkdir(parents=True)
            sharers = 3 if level == 3 else 1 << cpu
            facts = {"level": level, "type": kind, "size": f"{kib}K", "shared_cpu_map": sharers}
            for name, value in facts.items():
                (cache / name).write_text(f"{value}\n")


def emulate(
    core: Core,
    command: Sequence[str | Path],
    libraries: Path = CROSS_LIBRARIES,
    qemu_flags: Sequence[str] = (),
) -> str:
    """Returns what the command prints."""
    qemu = installed("qemu") / "bin" / "qemu-execve-aarch64"
    if not Path(command[0]).is_file():
        raise Failure(f"{command[0]} is missing; ./build.sh cross aarch64 builds Skiff for ARM")
    with tempfile.TemporaryDirectory() as root:
        make_root(Path(root), core, libraries)
        return output_of(qemu, "-cpu", core.qemu_cpu, "-L", root, *qemu_flags, *command)


def record(
    core: Core,
    command: Sequence[str | Path],
    marker: int,
    libraries: Path = CROSS_LIBRARIES,
    qemu_flags: Sequence[str] = (),
) -> str:
    """The trace of what the command does between its last two system calls numbered `marker`."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "trace"
        settings = f"{plugin()},out={out},marker={marker},window={WINDOW}"
        emulate(core, command, libraries, [*qemu_flags, "-plugin", settings])
        if not out.exists():
            raise Failure(f"{command[0]} did not mark a run")
        return out.read_text()


def trace_program(command: Sequence[str | Path], core: Core) -> Trace:
    return parse_trace(record(core, command, CLOCK_GETTIME))


def trace_skiff(skiff: Path, model: Path, core: Core, flags: Sequence[str] = ()) -> Trace:
    """The second inference. `skiff bench` reads the clock for the last time around it."""
    once = ["--runs", "1", "--warmup", "0", "--threads", "1"]
    return trace_program([skiff, "bench", model, *flags, *once], core)
