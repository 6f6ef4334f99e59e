"""What a family makes of a seed."""

from collections.abc import Callable
from dataclasses import dataclass, field


class PeerRefusal(Exception):
    """The peer cannot run the graph, so there is nothing to compare with."""


@dataclass
class Aim:
    """A pattern that should become steps with exactly `ops`, or else none that is `without`."""

    label: str
    nodes: set[str]
    ops: list[str]
    without: str | None

    def is_met(self, steps):
        own = [step for step in steps if step.name in self.nodes]
        ops = [step.op for step in own]
        if self.without:
            return self.without not in ops
        # A later formula could hide nodes that stayed unfused.
        later = steps[steps.index(own[0]) :] if own else []
        return ops == self.ops and all(step.op != "Formula" for step in later)


@dataclass
class Case:
    model: bytes
    suffix: str
    feeds: list[dict]
    """The inputs of each run."""
    outputs: list[str]
    peer: Callable[[int], list[list]]
    """peer(0) gives each run's outputs; peer(1) and peer(-1) with rounding errors added."""
    tolerance: float = 1e-4
    """As a share of an output's largest value."""
    ties: dict[str, str] = field(default_factory=dict)
    max_shapes: dict[str, tuple] = field(default_factory=dict)
    aims: list[Aim] = field(default_factory=list)
