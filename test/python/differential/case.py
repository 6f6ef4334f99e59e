"""What a family makes of a seed."""

from collections.abc import Callable
from dataclasses import dataclass, field


class PeerRefusal(Exception):
    """The peer cannot run the graph, so there is nothing to compare with."""


@dataclass
class Aim:
    """A pattern that should become steps with exactly these operators."""

    label: str
    nodes: set[str]
    ops: list[str]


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
