#!/usr/bin/env python3
"""Exact instruction counts and modelled cycles of the aarch64 build, on an x86-64 machine.

QEMU runs one inference as a given core, and a plugin counts its instructions. Samples of the
instruction stream then go through a model of that core's pipeline. The cycles are modelled, and are
not timings. On a real device, use `skiff report`.

  ./build.sh cross aarch64
  tools/arm_cycles/cycles.py profile a55,a76 model.tflite -- --kernels skiff
  tools/arm_cycles/cycles.py loops build-aarch64/bin/skiff 'neondot::' --cores a55,a76 -v
  tools/arm_cycles/cycles.py compare 'mlperf*' --cores a76
  tools/arm_cycles/cycles.py check

It needs Debian, a C compiler and micromamba. It installs QEMU 10, LLVM 22 and the other runtimes
into Skiff's cache when it first needs them. The networks come from SKIFF_TEST_DATA and from
tools/models/export.py.

The cores
  Name  QEMU runs                     Pipeline model          Most multiply-adds a cycle
  a53   cortex-a53                    in_order.py             fmla 4
  a55   cortex-a55                    in_order.py             fmla 4, sdot 16
  a76   cortex-a76                    llvm-mca's neoverse-n1  fmla 8, sdot 32
  v2    neoverse-v1 with 128-bit SVE  llvm-mca's neoverse-v2  fmla 16, sdot 64, smmla 128

  The more obvious choices give wrong answers:
  - llvm-mca's own A53 and A55 rate XNNPACK's kernels for those cores as slower than its generic
    ones. in_order.py has the rules for pairing instructions that such kernels are written for.
  - LLVM 22 has no model of the A76 or A78, and uses the A57's under those names. Its apple-m1 is a
    core of 2014.
  - Debian 12's QEMU 7.2 does not tell a program which core it emulates, so XNNPACK takes generic
    kernels there.

How far to trust it
  Treat a difference below 15% as a tie. The model has one thread and no cache misses, and does not
  cover armv7. It cannot see what blocking or streaming saves, or what a kernel loses by overflowing
  a cache, so decide those from the real cores' cache sizes.

  The printed error is only that of sampling. While it is above 0.8%, more windows of 1,500
  instructions are simulated, up to a limit. A window's cycles are shared evenly among its
  instructions, so a short function takes on some of the pace of its callers.

The other runtimes (peers) in `compare`
  They are the aarch64 wheels that peers.txt pins, in an emulated Python, called as in
  tools/compare/compare.py. LiteRT takes the TFLite files. ONNX Runtime takes the ONNX files, and so
  does ncnn through pnnx, with its float16 default off. With --precision float16, Skiff is compared
  with ncnn in float16 and with itself in float32. Each peer is traced on each core, in its second
  inference. The traces stay in the cache, so a later `compare` emulates only Skiff.

  The column "Products by" names the instruction that makes most of each runtime's products, and so
  shows which kernels it chose. "+halves" marks loops for in-order cores, which load vectors 64 bits
  at a time. ONNX Runtime uses one float32 kernel on all cores. ncnn sizes its tiles by the L2
  cache, so every program is shown a typical size for the core and not the host's: 128 KiB for the
  A53 and A55, 512 KiB for the A76, and 1 MiB for the V2.
"""

import argparse
import sys
from pathlib import Path

from baseline import check
from cores import CORES, Core
from estimate import estimate
from functions import print_functions
from loops import print_loops
from networks import COMPARED, COMPARED_IN_FLOAT16, COUNTED, find_networks, require_files
from programs import HERE, ROOT, Failure
from tracing import Trace, trace_program, trace_skiff
from versus import print_comparison


def core_list(names: str) -> list[Core]:
    if not set(names.split(",")) <= CORES.keys():
        raise argparse.ArgumentTypeError(f'the cores are {", ".join(CORES)}, not "{names}"')
    return [CORES[name] for name in names.split(",")]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    program = argparse.ArgumentParser(add_help=False)
    default = ROOT / "build-aarch64" / "bin" / "skiff"
    program.add_argument("--skiff", type=Path, default=default, help="the aarch64 command")
    cores = argparse.ArgumentParser(add_help=False)
    cores.add_argument("--cores", type=core_list, default=",".join(CORES), help="such as a55,a76")
    passed_on = "Flags after -- go to `skiff bench`."

    profile = commands.add_parser(
        "profile", parents=[program], help="one network, by function", epilog=passed_on
    )
    profile.add_argument("cores", type=core_list, help=f"one or more of {','.join(CORES)}")
    profile.add_argument("network", help="a file, or the name of a compared network")
    profile.add_argument("--top", type=positive, default=12, help="how many functions to list")

    other = commands.add_parser(
        "program", help="what another program does between its last two readings of the clock"
    )
    other.add_argument("cores", type=core_list, help=f"one or more of {','.join(CORES)}")
    other.add_argument("words", nargs="+", help="the program and its arguments")
    other.add_argument("--top", type=positive, default=4, help="how many functions to list")

    loops = commands.add_parser(
        "loops",
        parents=[cores],
        help="the inner loops of an object file",
        description="For each function, finds the branch-free loop with the most multiply-adds, "
        "and prints how many it does in a cycle, against the core's limit.",
    )
    loops.add_argument("object", type=Path, help="or a library or program")
    loops.add_argument("pattern", nargs="?", default="", help="a regular expression for functions")
    loops.add_argument("-v", "--listing", action="store_true", help="prints the instructions")

    compare = commands.add_parser(
        "compare", parents=[program, cores], help="Skiff against its peers", epilog=passed_on
    )
    compare.add_argument("networks", nargs="*", help='files, or patterns such as "mlperf*"')
    compare.add_argument(
        "--precision", choices=["float32", "float16"], default="float32", help="for the peers too"
    )

    counts = commands.add_parser(
        "check",
        parents=[program],
        help="instruction counts against the baseline",
        description="Counts the instructions of four small networks on each core. Fails if a "
        "count has grown by 5% over the baseline, or fallen by 10%.",
    )
    counts.add_argument("--baseline", type=Path, default=HERE / "baseline.json")
    counts.add_argument("--update", action="store_true", help="rewrites the baseline")
    return parser


def profile(name: str, trace: Trace, core: Core, top: int) -> None:
    result = estimate(trace, core)
    print(
        f"{name} on {core.name}: {result.instructions:,} instructions, "
        f"{result.cycles / 1e6:.3f} M modelled cycles (sampling error {result.error:.1%})"
    )
    print_functions(trace, result, top)


def run(arguments: argparse.Namespace, flags: list[str]) -> None:
    if arguments.command == "profile":
        for model in find_networks(arguments.network):
            for core in arguments.cores:
                trace = trace_skiff(arguments.skiff, model, core, flags)
                profile(model.stem, trace, core, arguments.top)
    elif arguments.command == "program":
        for core in arguments.cores:
            trace = trace_program(arguments.words, core)
            profile(Path(arguments.words[0]).name, trace, core, arguments.top)
    elif arguments.command == "loops":
        print_loops(arguments.object, arguments.pattern, arguments.cores, arguments.listing)
    elif arguments.command == "compare":
        models = [path for name in arguments.networks for path in find_networks(name)]
        models = models or (COMPARED if arguments.precision == "float32" else COMPARED_IN_FLOAT16)
        require_files(models)
        print_comparison(arguments.skiff, models, arguments.cores, arguments.precision, flags)
    else:
        require_files(COUNTED)
        check(arguments.skiff, COUNTED, arguments.baseline, arguments.update)


def main(words: list[str]) -> None:
    split = words.index("--") if "--" in words else len(words)
    parser, flags = make_parser(), words[split + 1 :]
    arguments = parser.parse_args(words[:split])
    if flags and arguments.command not in ("profile", "compare"):
        parser.error(f"{arguments.command} takes no flags for skiff")
    try:
        run(arguments, flags)
    except Failure as failure:
        sys.exit(f"error: {failure}")
    except BrokenPipeError:  # the reader, such as head, has seen enough
        sys.stdout = sys.stderr


if __name__ == "__main__":
    main(sys.argv[1:])
