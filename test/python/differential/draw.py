"""Seeded choices, and the values of a graph under construction."""

import random
import zlib
from dataclasses import dataclass

import numpy as np

CHANGING_RUNS = 9


class Misfit(Exception):
    """A block does not suit its input, so another is drawn."""


def need(condition):
    if not condition:
        raise Misfit


@dataclass(eq=False)
class Value:
    """A tensor, with its contents in each run.

    An extent is an int, or a tuple of one for each run where it changes between runs.
    """

    name: str
    arrays: list
    quantization: tuple | None = None  # the scale and zero point that it was rounded with
    is_data: bool = True  # false for weights and masked scores, which no other block may read

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def dims(self):
        return [extent(each) for each in zip(*(x.shape for x in self.arrays), strict=True)]

    @property
    def size(self):
        return max(x.size for x in self.arrays)

    def fixed(self, axis):
        need(-self.rank <= axis < self.rank and isinstance(self.dims[axis], int))
        return self.dims[axis]

    def least(self, axis):
        return min(x.shape[axis] for x in self.arrays)

    def range(self):
        """The least and the greatest of its elements and zero."""
        low = min(x.min(initial=0) for x in self.arrays)
        return float(low), float(max(x.max(initial=0) for x in self.arrays))

    def is_tame(self):
        """Whether an error in it would show: it is finite, of moderate size, and not constant."""
        sizes = [np.abs(x).max(initial=0) for x in self.arrays]
        varies = any(x.size and np.ptp(x) > 0.05 for x in self.arrays)
        return self.rank > 0 and all(0 < size < 100 for size in sizes) and varies


def extent(per_run):
    return per_run[0] if len(set(per_run)) == 1 else tuple(per_run)


def is_fixed(dims):
    return all(isinstance(each, int) for each in dims)


def shape_in(run, dims):
    return tuple(each if isinstance(each, int) else each[run] for each in dims)


class Draw:
    def __init__(self, family, seed, changing):
        """With `changing`, there are many runs, and nearly every open extent differs among them."""
        self.random = random.Random(f"{family} {seed}")
        # Unlike NumPy's newer generators, this one gives the same numbers in every version.
        self.numbers = np.random.RandomState([zlib.crc32(family.encode()), seed])
        self.runs = self.pick(1, 1, 1, 1, 3, 3, 3, 6)
        self.changing = changing
        if changing:
            self.runs = CHANGING_RUNS
            # Windows without padding fit only where no run has an extent of 1.
            self.least_extent = self.pick(1, 1, 2, 5)
            self.equal_extents = self.shuffled(range(2, 7))[: self.pick(0, 0, 2, 3)]
            self.largest_run = self.between(len(self.equal_extents), self.runs - 1)

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def between(self, low, high):
        return self.random.randint(low, high)

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def divisor(self, number):
        return self.pick(*(each for each in range(1, number + 1) if number % each == 0))

    def open_extent(self, *choices):
        """An extent that may change between runs."""
        if self.changing:
            return self.changing_extent(choices)
        drawn = [self.pick(*choices) for _ in range(self.runs)]
        return extent(drawn) if self.chance(0.8) else drawn[0]

    def changing_extent(self, choices):
        """All may be equal in the first runs. One run has the largest of each."""
        choices = [each for each in choices if each >= self.least_extent] or [*choices, 4]
        drawn = [self.pick(*choices) for _ in range(self.runs)]
        if self.chance(0.1):
            return drawn[0]
        drawn[: len(self.equal_extents)] = self.equal_extents
        drawn[self.largest_run] = max(drawn)
        return extent(drawn)

    def channels(self):
        """Whole vectors, counts that leave a remainder, and now and then several panels."""
        if self.chance(0.04):
            return self.pick(96, 130, 200, 272)
        if self.chance(0.6):
            return self.pick(8, 16, 16, 24, 32, 48, 64)
        return self.pick(1, 2, 3, 4, 5, 6, 7, 9, 12, 15, 17, 31, 33, 65)

    def normal(self, shape, deviation=1.0, mean=0.0):
        return np.asarray(self.numbers.standard_normal(shape) * deviation + mean, np.float32)
