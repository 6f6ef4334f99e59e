"""Fetches the models and inputs that the tests use, each from its publisher's repository.

test_data.csv gives each file's origin, licence and hash. Files that are already right are kept.
"""

import argparse
import csv
import gzip
import hashlib
import http.client
import os
import sys
import urllib.request
import zlib
from pathlib import Path

HERE = Path(__file__).resolve().parent


def fetch(row: dict[str, str], folder: Path, host: str) -> None:
    target = folder / row["file"]
    if target.exists() and hashlib.sha256(target.read_bytes()).hexdigest() == row["sha256"]:
        return
    # This form of address also leads to files in Git LFS.
    address = f"{host}/{row['repository']}/raw/{row['commit']}/{row['path']}"
    with urllib.request.urlopen(address, timeout=60) as answer:
        content = answer.read()
    if address.endswith(".gz"):
        content = gzip.decompress(content)
    if hashlib.sha256(content).hexdigest() != row["sha256"]:
        raise ValueError(f"{address} does not have the listed hash")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(target.name + ".partial")
    partial.write_bytes(content)
    partial.replace(target)
    print(f"{row['file']} ({row['licence']})")


def main() -> int:
    usual = os.environ.get("SKIFF_TEST_DATA", HERE.parents[2] / "shared")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=usual, help="default: %(default)s")
    parser.add_argument("--host", default="https://github.com", help="a mirror of %(default)s")
    parser.add_argument("--list", type=Path, default=HERE / "test_data.csv", help="another list")
    arguments = parser.parse_args()
    with arguments.list.open(encoding="utf-8-sig", newline="") as listed:
        rows = list(csv.DictReader(listed))
    failures = 0
    for row in rows:
        try:
            fetch(row, arguments.folder, arguments.host.rstrip("/"))
        except (OSError, EOFError, ValueError, zlib.error, http.client.HTTPException) as error:
            print(f"error: {row['file']}: {error}", file=sys.stderr)
            failures += 1
    print(f"{len(rows) - failures} of {len(rows)} files are in {arguments.folder}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
