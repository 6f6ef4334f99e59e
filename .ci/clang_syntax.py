"""clang_syntax.py BUILD TARGET JOBS: Clang accepts the vector kernels that GCC compiles in BUILD.

Android and iOS build with Clang, but a whole further build would take minutes.
"""

import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def main() -> int:
    build, target, jobs = sys.argv[1:]
    commands = json.loads((Path(build) / "compile_commands.json").read_text())
    kernels = [each for each in commands if "-DSKIFF_ISA=neon" in each["command"]]

    def accepts(command: dict[str, str]) -> bool:
        words = shlex.split(command["command"])
        flags = words[1 : words.index("-o")]
        clang = ["clang++", f"--target={target}", "-fsyntax-only", *flags, command["file"]]
        return subprocess.run(clang, cwd=build, check=False).returncode == 0

    with ThreadPoolExecutor(int(jobs)) as pool:
        results = list(pool.map(accepts, kernels))
    print(f"Clang accepts {sum(results)} of {len(results)} kernels for {target}")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
