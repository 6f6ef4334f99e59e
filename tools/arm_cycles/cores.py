"""The cores that are modelled."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Core:
    name: str
    qemu_cpu: str
    # llvm-mca's model, or None for the one in in_order.py.
    llvm_cpu: str | None
    # How many 128-bit operations of a kind start in a cycle. A kind that is missing cannot run.
    issue: dict[str, int]
    # One core's share on a common board. Runtimes size their tiles by it.
    l2_kib: int


CORES = {
    core.name: core
    for core in (
        Core("a53", "cortex-a53", None, {"float": 1, "widening": 1}, 128),
        Core("a55", "cortex-a55", None, {"float": 1, "widening": 1, "dot": 1}, 128),
        # LLVM's own cortex-a76 is the A57's model. The N1 is the A76 made for servers.
        Core("a76", "cortex-a76", "neoverse-n1", {"float": 2, "widening": 1, "dot": 2}, 512),
        # QEMU has no V2. The V1 gets the same NEON kernels, and is given the V2's 128-bit SVE.
        Core(
            "v2",
            "neoverse-v1,sve-default-vector-length=16",
            "neoverse-v2",
            {"float": 4, "widening": 2, "dot": 4, "matrix": 4},
            1024,
        ),
    )
}
