"""What can be told of the macOS build without running it."""

import plistlib
import re

import pytest
from conftest import ROOT, output_of

LIBRARY = ROOT / "build-macos/lib/libskiff.dylib"
# The C functions on Apple's list of APIs that need a reason.
NEED_A_REASON = {
    "FileTimestamp": "stat fstat fstatat lstat "
    "getattrlist fgetattrlist getattrlistat getattrlistbulk",
    "SystemBootTime": "mach_absolute_time",
    "DiskSpace": "statfs statvfs fstatfs fstatvfs",
}


def symbols(*tables):
    listed = output_of("llvm-objdump", "--macho", *tables, LIBRARY)
    return set(re.findall(r" _(\w+)", listed))


@pytest.mark.parametrize("path", [LIBRARY, ROOT / "build-macos/bin/skiff"])
def test_it_is_for_apple_silicon_and_needs_only_the_system(path):
    headers = output_of("llvm-objdump", "--macho", "--private-headers", path)
    assert re.search(r"MH_MAGIC_64 +ARM64", headers) and "minos 11.0" in headers
    needed = re.findall(r"cmd LC_LOAD_DYLIB\n.*\n +name (\S+)", headers)
    assert needed and all(name.startswith("/usr/lib/") for name in needed)


def test_the_library_exports_the_c_api(declared):
    exported = symbols("--exports-trie")
    assert declared <= exported
    assert [name for name in exported if name.startswith(("cpuinfo_", "pthreadpool_"))] == []


def test_the_privacy_manifest_declares_what_the_library_calls():
    imported = symbols("--bind", "--lazy-bind")
    used = {kind for kind, names in NEED_A_REASON.items() if imported & set(names.split())}
    manifest = plistlib.loads((ROOT / "bindings/swift/PrivacyInfo.xcprivacy").read_bytes())
    stated = {entry["NSPrivacyAccessedAPIType"] for entry in manifest["NSPrivacyAccessedAPITypes"]}
    assert stated == {f"NSPrivacyAccessedAPICategory{kind}" for kind in used}
