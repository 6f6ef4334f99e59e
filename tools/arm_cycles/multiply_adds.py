"""Which instructions multiply, and how many products each makes."""

import re
from dataclasses import dataclass

# By mnemonic: the kind, as in Core.issue, and the products for each lane of the destination.
PRODUCTS = {
    **dict.fromkeys(["fmla", "fmls"], ("float", 1)),
    **dict.fromkeys(["sdot", "udot", "usdot", "sudot"], ("dot", 4)),
    **dict.fromkeys(["smmla", "ummla", "usmmla"], ("matrix", 8)),
    **{
        sign + stem + half: ("widening", 1)
        for sign in "su"
        for stem in ("mull", "mlal")
        for half in ("", "2")
    },
}
LANE_BITS = {"h": 16, "s": 32, "d": 64}


@dataclass(frozen=True)
class MultiplyAdd:
    kind: str
    products: int
    full_products: int  # of its 128-bit form
    by_lane: bool


def multiply_add(instruction: str) -> MultiplyAdd | None:
    """SVE's vectors count as 128 bits long."""
    match = re.match(r"(\w+) [vz]\d+\.(\d*)([hsd])", instruction)
    if not match or match[1] not in PRODUCTS:
        return None
    kind, each = PRODUCTS[match[1]]
    full_lanes = 128 // LANE_BITS[match[3]]
    lanes = int(match[2] or full_lanes)
    return MultiplyAdd(kind, lanes * each, full_lanes * each, instruction.endswith("]"))
