#!/usr/bin/env python3
"""Exact instruction counts and modelled cycles on ARM cores. docs/arm-cycles.md is the manual."""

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
    parser = argparse.ArgumentParser(description=__doc__)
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

    loops = commands.add_parser("loops", parents=[cores], help="the inner loops of an object file")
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

    counts = commands.add_parser("check", parents=[program], help="fails if a count grew by 5%%")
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
