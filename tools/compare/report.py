"""The comparison as Markdown tables and as a chart."""

from collections.abc import Callable
from itertools import cycle
from pathlib import Path

from results import Measurement, Row, mean_ratio, ratios_of
from runtimes import RUNTIMES


def figure(value: float | None, unit: str = "") -> str:
    if value is None:
        return "-"
    decimals = sum(value < limit for limit in (100, 10, 1))
    return f"{value:.{decimals}f}{unit}"


def table(header: list[str], lines: list[list[str]]) -> str:
    rule = ["---"] + ["---:"] * (len(header) - 1)
    return "".join(f"| {' | '.join(line)} |\n" for line in [header, rule, *lines])


def by_threads(rows: list[Row]) -> dict[str, list[Row]]:
    counts = sorted({row.threads for row in rows})
    return {
        f"{count} thread{'s' * (count != 1)}": [row for row in rows if row.threads == count]
        for count in counts
    }


def names_in(rows: list[Row]) -> list[str]:
    return [name for name in RUNTIMES if any(name in row.runtimes for row in rows)]


def cells(row: Row, names: list[str], value: Callable[[Measurement], float | None]) -> list[str]:
    """With the lowest in bold."""
    found = (row.runtimes.get(name) for name in names)
    values = [value(each) if each and not each.failure else None for each in found]
    lowest = min((each for each in values if each is not None), default=-1)
    return [f"**{figure(each)}**" if each == lowest else figure(each) for each in values]


def summary_lines(rows: list[Row], before: int, after: int) -> list[list[str]]:
    """The mean and the worst of the ratios, between that many empty cells."""
    if not (ratios := ratios_of(rows)):
        return []
    worst = min(ratios, key=ratios.__getitem__)
    figures = {
        f"Geometric mean of {len(ratios)}": mean_ratio(rows),
        f"Worst: {worst}": ratios[worst],
    }
    return [
        [label, *[""] * before, f"**{value:.2f}**", *[""] * after]
        for label, value in figures.items()
    ]


def latency_table(rows: list[Row]) -> str:
    names = names_in(rows)
    lines = []
    for row in rows:
        ratio, share = row.ratio(), row.share_of_peak()
        summary = [f"{ratio:.2f}" if ratio else "-", f"{share:.0%}" if share else "-"]
        lines.append([row.model, *cells(row, names, lambda each: each.median_ms), *summary])
    lines += summary_lines(rows, len(names), 1)
    titles = [RUNTIMES[name].title for name in names]
    return table(
        ["Model", *titles, "Fastest peer / Skiff", "Skiff's share of float32 peak"],
        lines,
    )


def plain_table(rows: list[Row], value: Callable[[Measurement], float | None]) -> str:
    names = names_in(rows)
    header = ["Model", *(RUNTIMES[name].title for name in names)]
    return table(header, [[row.model, *cells(row, names, value)] for row in rows])


def heading(rows: list[Row], cpu: str) -> str:
    versions = {
        name: each.version for row in rows for name, each in row.runtimes.items() if each.version
    }
    listed = ", ".join(
        f"{RUNTIMES[name].title} {versions[name]}" for name in RUNTIMES if name in versions
    )
    return f"{cpu}. {listed}.\n"


def not_timed(rows: list[Row]) -> list[str]:
    failures = dict.fromkeys(
        f"- {row.model}, {RUNTIMES[name].title}: `{each.failure.replace('`', ' ')}`\n"
        for row in rows
        for name, each in row.runtimes.items()
        if each.failure
    )
    return ["### Not timed\n", "".join(failures)] if failures else []


def errors_and_failures(checked: list[Row], rows: list[Row]) -> list[str]:
    return [
        "### Relative error in parts per million\n",
        plain_table(checked, lambda each: (each.error or 0) * 1e6),
        *not_timed(rows),
    ]


def markdown(rows: list[Row], cpu: str) -> str:
    parts = [heading(rows, cpu)]
    groups = by_threads(rows)
    for label, group in groups.items():
        parts += [f"### Median latency in ms, {label}\n", latency_table(group)]
    label, group = next(iter(groups.items()))
    parts += [
        f"### From load to first result in ms, {label}\n",
        plain_table(group, lambda each: each.load_ms),
        f"### Peak resident memory in MiB, above the imported library's, {label}\n",
        plain_table(group, lambda each: (each.peak_bytes or 0) / 2**20),
    ]
    return "\n".join(parts + errors_and_failures(group, rows))


def workload_table(rows: list[Row]) -> str:
    names = names_in(rows)
    lines = []
    for row in rows:
        ratio, skiff = row.ratio(), row.runtimes.get("skiff", Measurement())
        summary = [
            f"{ratio:.2f}" if ratio else "-",
            "-" if skiff.compiles is None else str(skiff.compiles),
            figure(skiff.bind_ms),
        ]
        lines.append([row.model, *cells(row, names, lambda each: each.mean_ms), *summary])
    lines += summary_lines(rows, len(names), 2)
    titles = [RUNTIMES[name].title for name in names]
    return table(["Workload", *titles, "Faster peer / Skiff", "Compiles", "Bind"], lines)


def workloads_markdown(rows: list[Row], cpu: str) -> str:
    parts = [heading(rows, cpu)]
    groups = by_threads(rows)
    for label, group in groups.items():
        parts += [f"### Mean time of a call in ms, {label}\n", workload_table(group)]
    return "\n".join(parts + errors_and_failures(next(iter(groups.values())), rows))


def layers_markdown(rows: list[Row]) -> str:
    names, ratios = names_in(rows), ratios_of(rows)
    timed = sorted((row for row in rows if row.model in ratios), key=lambda row: ratios[row.model])
    lines = [
        [row.model, *cells(row, names, lambda each: each.median_ms), f"{ratios[row.model]:.2f}"]
        for row in timed
    ]
    header = ["Layer", *(f"{RUNTIMES[name].title}, ms" for name in names), "Peer / Skiff"]
    return "\n".join([table(header, lines + summary_lines(rows, len(names), 0)), *not_timed(rows)])


def draw_chart(rows: list[Row], cpu: str, path: Path) -> None:
    """A column for each model, from the worst ratio to the best."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "skiff", "font.size": 9})
    matplotlib.rcParams["text.parse_math"] = False  # a model's name may hold dollars
    groups = {label: ratios_of(group) for label, group in by_threads(rows).items()}
    ranked = (name for ratios in groups.values() for name in sorted(ratios, key=ratios.__getitem__))
    models = list(dict.fromkeys(ranked))
    chart = Figure((max(6.5, 1 + 0.2 * len(models)), 4.8), layout="constrained")
    panel = chart.subplots()
    for (label, ratios), marker in zip(groups.items(), cycle("ox^s"), strict=False):
        panel.plot(list(map(models.index, ratios)), list(ratios.values()), marker, label=label)
    panel.axhline(1, color="black", linewidth=0.8)
    panel.set_yscale("log")
    panel.yaxis.set_major_locator(LogLocator(subs=(1, 1.25, 1.5, 2, 3, 5, 8), numticks=99))
    panel.yaxis.set_major_formatter("{x:g}×")
    panel.minorticks_off()
    panel.set_xticks(range(len(models)), models, rotation=90, fontsize=8)
    panel.set_xlim(-1, len(models))
    panel.grid(axis="y", color="0.9")
    panel.spines[["top", "right"]].set_visible(False)
    panel.set_title(f"Skiff's speed as a multiple of each model's fastest peer ({cpu})")
    panel.legend(loc="upper center", framealpha=1)
    chart.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
