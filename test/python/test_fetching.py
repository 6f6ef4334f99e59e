"""toolchains/fetch.cmake, on a library and a mirror that the test makes."""

import hashlib
import io
import os
import shutil
import tarfile
from pathlib import Path

import pytest
from conftest import call

FILES = {"LICENSE": b"free", "include/a.h": b"int a;"}


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def content_hash(files):
    chained = ""
    for name in sorted(files):
        chained = sha256((chained + sha256(files[name]) + name).encode())
    return chained


@pytest.fixture
def fetch(root, tmp_path):
    """Publishes these files, pins FILES, and fetches them. Only the mirror can be reached."""

    def run(files, *flags, is_pinned=True, status=0):
        tarball = tmp_path / "debian/pool/main/a/a.tar.gz"
        tarball.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(tarball, "w:gz") as archive:
            for name, content in files.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
        pinned = sha256(tarball.read_bytes() if is_pinned else b"")
        (tmp_path / "pins.cmake").write_text(
            f"skiff_pin(a GITHUB some/a v1 DEBIAN a/a.tar.gz {pinned} FILES LICENSE include "
            f"CONTENT {content_hash(FILES)})"
        )
        script = (root / "toolchains/fetch.cmake").read_text()
        (tmp_path / "fetch.cmake").write_text(
            "cmake_minimum_required(VERSION 3.25)\n"
            + script.replace("https://github.com", f"file://{tmp_path}/upstream")
            + 'skiff_fetch(a)\nmessage(STATUS "in ${SKIFF_SOURCE_a}")'
        )
        apt = tmp_path / "apt-get"
        apt.write_text(f"#!/bin/sh\necho file://{tmp_path}/debian/")
        apt.chmod(0o755)
        environment = os.environ | {"PATH": str(tmp_path), "SKIFF_CACHE": f"{tmp_path}/a cache"}
        command = shutil.which("cmake"), *flags, "-P", tmp_path / "fetch.cmake"
        done = call(*command, env=environment, status=status)
        return " ".join(done.stderr.split()) if status else done.stdout.split("-- in ")[1].strip()

    return run


def files_in(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


@pytest.mark.parametrize("top", ["", "a-1/"])
def test_only_the_pinned_files_are_kept_and_they_are_fetched_once(fetch, top):
    published = FILES | {"test/include/b.h": b"", "README": b""}
    folder = fetch({top + name: content for name, content in published.items()})
    assert files_in(folder) == FILES
    assert fetch({}) == folder


def test_other_content_is_refused_and_not_kept(fetch):
    other = FILES | {"include/a.h": b"int b;"}
    assert f"have the hash {content_hash(other)}" in fetch(other, status=1)
    assert files_in(fetch(FILES)) == FILES


def test_upstream_serves_where_the_mirror_has_another_file(fetch, tmp_path):
    assert "-DSKIFF_DEPENDENCY_SOURCES=DIR" in fetch(FILES, is_pinned=False, status=1)
    upstream = tmp_path / "upstream/some/a/archive/v1.tar.gz"
    upstream.parent.mkdir(parents=True)
    shutil.copy(tmp_path / "debian/pool/main/a/a.tar.gz", upstream)
    assert files_in(fetch({}, is_pinned=False)) == FILES


def test_the_users_own_copy_needs_no_network(fetch, tmp_path):
    (tmp_path / "own/a").mkdir(parents=True)
    flag = f"-DSKIFF_DEPENDENCY_SOURCES={tmp_path}/own"
    assert fetch({}, flag, is_pinned=False) == f"{tmp_path}/own/a"
