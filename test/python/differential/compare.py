"""Decides whether an output agrees with the peer's.

Most outputs lie within the case's tolerance. But a graph can magnify rounding errors, and a value
near a tie may be quantized either way. So where an output lies further off, the peer runs again
with errors of that size added, and Skiff may differ by a few times as much as those runs do.
"""

import enum

import numpy as np

NOISE_FACTOR = 3
# A bound beyond this share of an output's largest value would let real faults through.
WIDEST_BOUND = 0.2


class Verdict(enum.IntEnum):
    agreed = 0
    within_noise = 1
    inconclusive = 2
    peer_refused = 3
    failed = 4


def distances(a, b):
    """The largest difference, and the root of the mean square."""
    difference = np.abs(a.astype(np.float64) - b)
    return np.array([difference.max(), np.sqrt(np.mean(difference**2))])


def compare(ours, theirs, tolerance, disturbed):
    """Returns a Verdict and its reason. `disturbed()` lists the peer's noisy results."""
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return Verdict.failed, f"{ours.dtype} {ours.shape}, not {theirs.dtype} {theirs.shape}"
    if np.array_equal(ours, theirs):
        return Verdict.agreed, ""
    if not np.isfinite(theirs).all():
        return Verdict.inconclusive, "the peer's result is not finite"
    if theirs.dtype.kind == "f":
        # The graphs compute on values near 1, so a smaller result has their errors.
        size = max(float(np.abs(theirs).max()), 0.1)
        bound = np.full(2, tolerance * size)
    elif theirs.dtype.itemsize == 1 and theirs.dtype != bool:
        size, bound = 255, np.array([1, 0.5])  # in steps of quantization
    else:
        return Verdict.failed, f"{np.sum(ours != theirs)} of {ours.size} integers differ"
    error = distances(ours, theirs)
    if all(error <= bound):
        return Verdict.agreed, ""
    noise = [distances(other, theirs) for other in disturbed() if other.shape == theirs.shape]
    bound += NOISE_FACTOR * np.max([np.zeros(2), *noise], axis=0)
    reason = (
        f"the largest error is {error[0]:.3g} (bound {bound[0]:.3g}) and its root mean square "
        f"{error[1]:.3g} (bound {bound[1]:.3g}), in values up to {size:.3g}"
    )
    if not all(error <= bound):
        return Verdict.failed, reason
    return Verdict.within_noise if bound[0] < WIDEST_BOUND * size else Verdict.inconclusive, reason
