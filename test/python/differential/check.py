"""Runs a case in Skiff under several options."""

import functools
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from .compare import Verdict, compare

# Kernels that the rule chooses seldom, or only on other CPUs.
PREFERENCES = ("xnnpack", "skiff") * 3 + ("conv_gemm", "paired_gemm", "paired_conv")
PREFERENCES += ("winograd1d", "winograd2", "winograd4", "winograd6", "conv_direct", "conv_taps")
# Runs that compile, leaving aside those with an empty input and those that a budget forces.
MOST_COMPILES = 6


@dataclass
class Outcome:
    verdict: Verdict = Verdict.agreed
    reason: str = ""
    options: dict = field(default_factory=dict)
    seen: set[str] = field(default_factory=set)
    """The blocks, operators, kernels and fused patterns that occurred."""


def draw_options(draw, case):
    """The options of each session. A budget of 1 grows to the least that Skiff accepts."""
    other = draw.pick(
        {"threads": 2},
        {"threads": 2, "kernels": draw.pick(*PREFERENCES)},
        {"kernels": draw.pick(*PREFERENCES)},
    )
    frugal = {"memory_budget": 1, "threads": draw.pick(1, 1, 2)}
    sessions = [{}, other, frugal]
    if case.ties:
        bounded = {"max_shape": case.max_shapes}
        sessions = [{}, bounded, draw.pick(other, frugal) | draw.pick({}, bounded)]
        return [options | {"state": case.ties} for options in sessions]
    if draw.changing:
        shapes = {name: [feed[name].shape for feed in case.feeds] for name in case.feeds[0]}
        largest = {name: tuple(map(max, zip(*s, strict=True))) for name, s in shapes.items()}
        if not any(largest == {k: x.shape for k, x in feed.items()} for feed in case.feeds):
            largest = dict([*largest.items()][:1])  # they might not fit together
        bounded = {"max_shape": {name: shape for name, shape in largest.items() if shape}}
        return [draw.pick({}, other), draw.pick({}, other, frugal) | bounded, frugal]
    return sessions


def order_of_runs(case):
    """Every run, and then earlier ones again. With state, those follow a reset and a restore."""
    runs = list(range(len(case.feeds)))
    return runs + ([0, 1, 3] if case.ties else [0, *runs[1:-1][-1:]])


def facts_of(steps, aims):
    facts = set()
    for step in steps:
        kernel, *members = re.split(r"[(+)]", step.kernel.rstrip(")"))
        maker, _, name = kernel.removesuffix("_vnni").rpartition("/")
        facts.add(f"op {step.op}")
        facts.add(f"kernel {kernel if maker in ('xnnpack', 'reference') else name}")
        facts.update(f"streamed {member.removesuffix('_vnni')}" for member in members)
    if "op Stream" not in facts:  # a chain hides the names of its nodes
        facts.update(f"fused {aim.label}" for aim in aims if aim.is_met(steps))
    return facts


def run_session(skiff, path, case, options, seen):
    """Returns (run, outputs) for each run."""
    session = skiff.InferenceSession(path, **options)
    results, saved, compiles = [], None, 0
    for run in order_of_runs(case):
        if case.ties and run == 0 and results:
            session.reset_state()
        elif case.ties and run == 3 and saved:
            session.restore_state(saved)
        elif case.ties and run == 3:
            saved = session.save_state()
        before = session.compiles
        results.append((run, session.run(case.outputs, case.feeds[run])))
        if all(x.size for x in case.feeds[run].values()):
            compiles += session.compiles > before
        seen |= facts_of(session.steps, case.aims)
        if session.arena_bytes > options.get("memory_budget", session.arena_bytes):
            raise skiff.Error(f"the arena of {session.arena_bytes} bytes exceeds the budget")
    # XNNPACK's convolutions keep their pads, so the rule avoids them where those change.
    if "memory_budget" not in options and options.get("kernels") != "xnnpack":
        seen.add(f"compiles {compiles}")
        if compiles > MOST_COMPILES:
            raise skiff.Error(f"{compiles} of {len(results)} runs compiled a plan")
    return results


def run_within_budget(skiff, path, case, options, seen):
    """Raises the budget in `options` to what each refusal asks for."""
    while True:
        try:
            return run_session(skiff, path, case, options, seen)
        except skiff.LimitExceeded as refusal:
            asked = re.search(r"needs ([\d,]+) bytes", str(refusal))
            budget = int(asked[1].replace(",", "")) if asked else 0
            if budget <= options.get("memory_budget", budget):
                raise
            options["memory_budget"] = budget


def judge(case, results, peer):
    """Yields a verdict and its reason for each output of each run."""
    for run, outputs in results:
        for index, name in enumerate(case.outputs):

            def disturbed(run=run, index=index):
                return [peer(sign)[run][index] for sign in (1, -1)]

            verdict, why = compare(outputs[index], peer(0)[run][index], case.tolerance, disturbed)
            yield verdict, f"run {run}, output {name}: {why}"


def is_past_the_edge(error):
    """An empty image can leave a pooling less than one window. ONNX's formula then gives no
    output, ONNX Runtime rounds up to one, and Skiff refuses, as PyTorch does."""
    named = re.search(
        r'input "[^"]*" \[([\d,]+)\]: .*\(Pool\): its window of \d+ does not fit', str(error)
    )
    return named is not None and "0" in named[1].split(",")


def check(skiff, case, sessions):
    """The worst outcome among the sessions, of which the last reads the model as a .ms file."""
    peer = functools.cache(case.peer)
    peer(0)
    worst = Outcome()
    with tempfile.TemporaryDirectory() as folder:
        path = source = Path(folder, "model" + case.suffix)
        source.write_bytes(case.model)
        for options in sessions:
            try:
                if options is sessions[-1]:
                    skiff.convert(source, path := source.with_suffix(".ms"))
                results = run_within_budget(skiff, path, case, options, worst.seen)
                verdict, reason = max(judge(case, results, peer))
            except skiff.Error as error:
                verdict = Verdict.inconclusive if is_past_the_edge(error) else Verdict.failed
                reason = f"{type(error).__name__}: {error}"
            if verdict > worst.verdict:
                worst = Outcome(verdict, reason, options, worst.seen)
    return worst
