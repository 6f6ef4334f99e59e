"""Makes a failing graph smaller, by returning an earlier value and feeding later ones."""

from .case import PeerRefusal
from .compare import Verdict


def shrink(g, outputs, check):
    """The smallest case found that `check` still fails."""

    def fails(outputs, cuts):
        try:
            return check(g.case(outputs, cuts)).verdict == Verdict.failed
        except PeerRefusal:
            return False

    values = [x for x in g.values if g.is_readable(x)]
    outputs = next(([y] for y in values if fails([y], [])), outputs)
    for y in list(outputs):
        rest = [other for other in outputs if other is not y]
        if rest and fails(rest, []):
            outputs = rest
    cuts = []
    # A tied graph's values are not those of its runs.
    for x in [] if g.ties else reversed(values):
        if x not in outputs and fails(outputs, [*cuts, x]):
            cuts.append(x)
    return g.case(outputs, cuts)
