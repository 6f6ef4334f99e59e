"""Checks of what the cross builds for other systems hold. Their stages of .ci/run call them."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def output_of(*command, **keywords):
    return subprocess.check_output(list(map(str, command)), text=True, timeout=300, **keywords)


@pytest.fixture
def declared():
    """The functions of the C API."""
    headers = "".join(path.read_text() for path in (ROOT / "runtime/include").glob("*.h"))
    return set(re.findall(r"^SKIFF_API [^(]*?(\w+)\(", headers, re.MULTILINE))
