"""The table of Skiff against its peers."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from cores import Core
from estimate import estimate
from functions import kernel_kind
from peers import PEERS, Peer, peer_trace, write_whole
from programs import HERE, Failure, digest
from tracing import Trace, parse_trace, trace_skiff

# What turns a trace into figures. A change to any of them makes the cached figures stale.
MODEL_SOURCES = ("cores", "estimate", "functions", "in_order", "llvm_tools", "multiply_adds")


@dataclass(frozen=True)
class Figures:
    instructions: int
    cycles: float
    error: float
    kernel: str


@dataclass(frozen=True)
class Row:
    network: str
    core: str
    skiff: Figures
    peers: dict[str, Figures]  # by title
    in_float32: Figures | None = None  # Skiff's own, where it was asked for another precision

    @property
    def ratio(self) -> float | None:
        if not self.peers:
            return None
        return min(each.cycles for each in self.peers.values()) / self.skiff.cycles


def figures_of(trace: Trace, core: Core) -> Figures:
    result = estimate(trace, core)
    return Figures(result.instructions, result.cycles, result.error, kernel_kind(trace))


def peer_figures(peer: Peer, model: Path, core: Core, skiff: Path, precision: str) -> Figures:
    trace = peer_trace(peer, model, core, skiff, precision)
    sources = [HERE / f"{name}.py" for name in MODEL_SOURCES]
    cached = trace.with_suffix(f".{digest(HERE / 'install.sh', *sources)}.json")
    if not cached.exists():
        write_whole(cached, json.dumps(asdict(figures_of(parse_trace(trace.read_text()), core))))
    return Figures(**json.loads(cached.read_text()))


def summary(label: str, rows: Sequence[Row]) -> str:
    ratios = {f"{row.network} on {row.core}": row.ratio for row in rows if row.ratio}
    worst = min(ratios, key=ratios.__getitem__)
    return (
        f"| {label} | {statistics.geometric_mean(ratios.values()):.2f} "
        f"| {statistics.median(ratios.values()):.2f} | {ratios[worst]:.2f}, {worst} |"
    )


def row_line(row: Row, peers: Sequence[Peer]) -> str:
    columns = [row.skiff, *(row.peers.get(peer.title) for peer in peers)]
    cells = [f"{each.cycles / 1e6:.2f}" if each else "" for each in columns]
    cells.append(f"{row.ratio:.2f}" if row.ratio else "")
    cells.append(", ".join(each.kernel for each in columns if each))
    if row.in_float32:
        cells.append(f"{row.in_float32.cycles / row.skiff.cycles:.2f}")
    return f"| {row.network} | {row.core} | {' | '.join(cells)} |"


def print_summary(rows: Sequence[Row]) -> None:
    rated = [row for row in rows if row.ratio]
    if not rated:
        return
    print("\n| Modelled ratio | Geometric mean | Median | Worst |\n|---|--:|--:|---|")
    for core in dict.fromkeys(row.core for row in rated):
        print(summary(core, [row for row in rated if row.core == core]))
    print(summary("all", rated))
    gains = [row.in_float32.cycles / row.skiff.cycles for row in rows if row.in_float32]
    if gains:
        mean = statistics.geometric_mean(gains)
        print(f"\nOver Skiff in float32: geometric mean {mean:.2f}, worst {min(gains):.2f}.")
    error = max(each.error for row in rows for each in (row.skiff, *row.peers.values()))
    print(f"\nThe largest standard error of sampling is {error:.1%}.")


def print_comparison(
    skiff: Path, models: Sequence[Path], cores: Sequence[Core], precision: str, flags: Sequence[str]
) -> None:
    """Prints each row as soon as it is known, since the whole takes minutes."""
    peers = [peer for peer in PEERS if precision == "float32" or peer.has_float16]
    is_narrow, plain_flags = precision != "float32", flags
    if is_narrow:
        flags = ["--precision", precision, *flags]
    titles = " | ".join(f"{peer.title} {peer.version}" for peer in peers)
    print("Millions of modelled cycles on one thread; these are not timings.")
    print("The ratio is the best peer's cycles over Skiff's.\n")
    header = f"| Network | Core | {' '.join(['Skiff', *flags])} | {titles} | Ratio | Products by |"
    print(header + " Over float32 |" * is_narrow)
    print("|---|---|" + "--:|" * (len(peers) + 2) + "---|" + "--:|" * is_narrow, flush=True)
    rows, left_out = [], []
    for model in models:
        for core in cores:
            ours = figures_of(trace_skiff(skiff, model, core, flags), core)
            wide = trace_skiff(skiff, model, core, plain_flags) if is_narrow else None
            rows.append(
                Row(model.stem, core.name, ours, {}, figures_of(wide, core) if wide else None)
            )
            for peer in (peer for peer in peers if peer.suffix == model.suffix):
                try:
                    rows[-1].peers[peer.title] = peer_figures(peer, model, core, skiff, precision)
                except Failure as failure:
                    left_out.append(f"{peer.title} on {model.stem}, {core.name}: {failure}")
            print(row_line(rows[-1], peers), flush=True)
    print_summary(rows)
    for reason in left_out:
        print(f"\nLeft out: {reason}")
