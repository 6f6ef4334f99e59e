"""What the builders of both formats share.

A builder has the peer compute each node as it is added. So blocks know every shape without shape
rules of their own, and can fit scales and thresholds to the values.
"""

import contextlib

from .case import Aim
from .draw import Draw, Misfit, Value, need, shape_in

MOST_ELEMENTS = 400_000
MOST_MULTIPLY_ADDS = 60_000_000


class Builder(Draw):
    def __init__(self, family, seed, changing):
        super().__init__(family, seed, changing)
        self.nodes, self.inputs, self.constants, self.values = [], [], [], []
        self.blocks, self.aims, self.ties = [], [], []
        self.tried = set()
        self.names = 0

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def feed(self, dims, make=None):
        """A new input. `make` gives its array for a shape."""
        arrays = [(make or self.normal)(shape_in(run, dims)) for run in range(self.runs)]
        self.inputs.append(Value(self.name("x"), arrays))
        return self.inputs[-1]

    def earlier(self, suits):
        """One of the latest values that suit."""
        found = [x for x in self.inputs[:1] + self.values if self.is_readable(x) and suits(x)]
        need(found)
        return self.pick(*found[-8:])

    def same_or_other(self, x):
        """Where a pattern reads `x` twice, a near miss reads another value of its shape."""
        return self.earlier(lambda y: y.dims == x.dims) if self.chance(0.08) else x

    def is_readable(self, x):
        return x.is_data and x.dtype == "float32" and x.rank > 0

    @contextlib.contextmanager
    def aim(self, label, *ops, without=None):
        """Makes an Aim of the nodes that are added meanwhile."""
        first = len(self.nodes)
        yield
        self.aims.append(Aim(label, {node.name for node in self.nodes[first:]}, list(ops), without))

    def attempt(self, block, x):
        """The block's result, or None with all that it added taken back."""
        parts = self.nodes, self.inputs, self.constants, self.values
        parts += self.blocks, self.aims, self.ties
        lengths = [len(part) for part in parts]
        self.tried.add(block.__name__)
        try:
            y = self.rounded(block(self, x))
            need(y.is_tame())
        except Misfit:
            for part, length in zip(parts, lengths, strict=True):
                del part[length:]
            return None
        self.blocks.append(block.__name__)
        return y

    def rounded(self, x):
        """`x` as a layer hands it on."""
        return x

    def chain(self, x, blocks, count):
        """Strings `count` of the blocks together, and returns the ends, the main one last."""
        ends = []
        for _ in range(30 * count):
            if (y := self.attempt(self.pick(*blocks), x)) is None:
                continue
            if (count := count - 1) == 0:
                return [*ends, y]
            if self.chance(0.1):
                ends.append(y)
            else:
                x = y
        return [*ends, x]

    def with_intermediates(self, ends):
        """Some graphs also return values from within their patterns, which must then survive."""
        share = self.pick(0, 0, 0.04, 0.2)
        more = [x for x in self.values if self.is_readable(x) and self.chance(share)]
        return list(dict.fromkeys(ends + more))
