"""Holds exact instruction counts against those in baseline.json."""

import json
from collections.abc import Sequence
from pathlib import Path

from cores import CORES
from programs import Failure
from tracing import trace_skiff

MOST_GROWTH = 0.05
# After such a fall the baseline would hide a later growth, or the markers miss the run.
MOST_FALL = 0.1

Counts = dict[str, int]  # by "NETWORK CORE"


def count_instructions(skiff: Path, models: Sequence[Path]) -> Counts:
    return {
        f"{model.stem} {core.name}": trace_skiff(skiff, model, core).instructions
        for model in models
        for core in CORES.values()
    }


def objections(counts: Counts, baseline: Counts) -> list[str]:
    found = [f"{name} is no longer counted" for name in baseline if name not in counts]
    for name, count in counts.items():
        if name not in baseline:
            found.append(f"{name} has no baseline")
        elif not -MOST_FALL < (change := (count - baseline[name]) / baseline[name]) < MOST_GROWTH:
            found.append(f"{name} has changed by {change:+.1%}")
    return found


def check(skiff: Path, models: Sequence[Path], path: Path, update: bool) -> None:
    counts = count_instructions(skiff, models)
    baseline = json.loads(path.read_text()) if path.exists() else {}
    for name, count in counts.items():
        change = f"{count / baseline[name] - 1:+7.1%}" if name in baseline else ""
        print(f"{name:36} {count:12,} instructions {change}")
    if update:
        path.write_text(json.dumps(counts, indent=2) + "\n")
    elif found := objections(counts, baseline):
        raise Failure("; ".join(found) + ". If that is meant, run the check with --update")
