"""What the comparison measures, and the figures that follow from it."""

import math
import statistics
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from suite import Array


@dataclass
class Measurement:
    """One runtime on one model. One with a `failure` is not timed."""

    version: str | None = None
    failure: str | None = None
    error: float | None = None
    load_ms: float | None = None  # to the first result
    peak_bytes: int | None = None
    median_ms: float | None = None
    min_ms: float | None = None
    runs: int = 0
    # Of a stream of changing shapes, in place of the median.
    mean_ms: float | None = None
    compiles: int | None = None  # since loading
    bind_ms: float | None = None  # the mean of the timed calls

    @property
    def latency_ms(self) -> float | None:
        return self.median_ms or self.mean_ms


@dataclass
class Row:
    model: str
    group: str
    threads: int
    multiply_adds: float | None = None
    peak_per_second: float | None = None  # float32 multiply-adds of one core
    runtimes: dict[str, Measurement] = field(default_factory=dict)

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Row":
        runtimes = {name: Measurement(**each) for name, each in values["runtimes"].items()}
        own = {name: values[name] for name in cls.__dataclass_fields__}
        return cls(**{**own, "runtimes": runtimes})

    def latencies(self) -> dict[str, float]:
        return {name: each.latency_ms for name, each in self.runtimes.items() if each.latency_ms}

    def fastest_peer(self) -> str | None:
        peers = {name: ms for name, ms in self.latencies().items() if name != "skiff"}
        return min(peers, key=peers.__getitem__, default=None)

    def ratio(self) -> float | None:
        """Skiff's speed as a multiple of the fastest peer's."""
        times, peer = self.latencies(), self.fastest_peer()
        return times[peer] / times["skiff"] if peer and "skiff" in times else None

    def share_of_peak(self) -> float | None:
        ms = self.latencies().get("skiff")
        if not (ms and self.multiply_adds and self.peak_per_second):
            return None
        return self.multiply_adds / (ms / 1e3) / (self.peak_per_second * self.threads)


def mean_ratio(rows: list[Row]) -> float | None:
    ratios = [ratio for row in rows if (ratio := row.ratio())]
    return statistics.geometric_mean(ratios) if ratios else None


def ratios_of(rows: list[Row]) -> dict[str, float]:
    return {row.model: ratio for row in rows if (ratio := row.ratio())}


def in_order_of(expected: list[Array], outputs: list[Array]) -> list[Array]:
    """Outputs of shape [1, detections, ...], with each detection in the place of the nearest one.

    Each is used once, so one that is missing still shows as an error.
    """
    if [each.size for each in outputs] != [each.size for each in expected]:
        return outputs
    count = expected[0].shape[1]
    actual, wanted = (
        np.hstack([each.reshape(count, -1) for each in arrays]) for arrays in (outputs, expected)
    )
    left, order = list(range(count)), []
    for row in wanted:
        order.append(left.pop(int(np.argmin(np.linalg.norm(actual[left] - row, axis=1)))))
    return [each.reshape(count, -1)[order] for each in outputs]


def relative_error(outputs: list[Array], expected: list[Array]) -> float:
    """The largest, over the outputs, of |actual - expected| / |expected| in the Euclidean norm."""
    if [each.size for each in outputs] != [each.size for each in expected]:
        return math.inf
    errors = [0.0]
    for actual, wanted in zip(outputs, expected, strict=True):
        values = wanted.astype(np.float64).ravel()
        distance = np.linalg.norm(actual.ravel() - values)
        # int8 codes mostly rest at their zero point, whose size says nothing about the signal.
        if wanted.dtype == np.int8:
            values = values - values.min()
        errors.append(float(distance / max(float(np.linalg.norm(values)), 1e-12)))
    return math.inf if any(map(math.isnan, errors)) else max(errors)
