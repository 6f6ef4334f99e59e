"""The installed package, used from outside the checkout as docs/embedding.md says."""

import json
import os
import re
import shutil

import pytest
import tomllib
from conftest import call, cmake_value, missing
from test_docs import snippets

# An app with its own cpuinfo and XNNPACK. Were ours not private, these would clash or be called.
RIVALS = """
#include <stdlib.h>
void cpuinfo_initialize(void) { abort(); }
void xnn_initialize(void) { abort(); }
void pthreadpool_create(void) { abort(); }
"""


@pytest.fixture(autouse=True)
def ninja(build, monkeypatch):
    """The build's own, which the system may lack."""
    program = cmake_value(build, "CMAKE_MAKE_PROGRAM")
    monkeypatch.setenv("PATH", os.environ["PATH"] + os.pathsep + os.path.dirname(program))
    monkeypatch.setenv("CMAKE_GENERATOR", "Ninja")


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    call("cmake", "--install", build, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def app(root, tmp_path):
    shutil.copy(root / "examples" / "classify.c", tmp_path / "main.c")
    return tmp_path


def cmake_snippet(root, word):
    (found,) = [s for s in snippets(root / "docs" / "embedding.md", "cmake") if word in s]
    return found


def assert_classifies(program, demo, **keywords):
    printed = call(program, demo / "model.ms", demo / "input.bin", **keywords).stdout
    assert printed.startswith("class 3,")


def needs_libskiff(program):
    return "libskiff.so" in call("readelf", "--dynamic", program).stdout


@pytest.mark.parametrize("target", ["skiff::skiff", "skiff::static"])
def test_find_package(root, prefix, app, demo, target):
    lists = cmake_snippet(root, "find_package").replace("skiff::skiff", target)
    (app / "CMakeLists.txt").write_text(lists)
    call("cmake", "-S", app, "-B", app / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", app / "build")
    assert needs_libskiff(app / "build" / "app") == (target == "skiff::skiff")
    assert_classifies(app / "build" / "app", demo)


@pytest.mark.parametrize("static", [False, True])
def test_pkg_config_beside_another_xnnpack(prefix, app, demo, static):
    if not shutil.which("pkg-config"):
        missing("pkg-config", "install pkgconf")
    (found,) = prefix.rglob("skiff.pc")
    paths = {"PKG_CONFIG_PATH": str(found.parent), "LD_LIBRARY_PATH": str(found.parents[1])}
    environment = os.environ | paths
    flags = call(
        "pkg-config", "--cflags", "--libs", *["--static"] * static, "skiff", env=environment
    )
    (app / "rivals.c").write_text(RIVALS)
    sources = ["-std=c99", "-pedantic-errors", "main.c", "rivals.c"]
    call("cc", *sources, "-static" if static else "-rdynamic", *flags.stdout.split(), cwd=app)
    assert needs_libskiff(app / "a.out") != static
    assert_classifies(app / "a.out", demo, env=environment)


@pytest.mark.parametrize("way", ["add_subdirectory", "FetchContent"])
def test_a_parent_project_keeps_its_flags(root, app, demo, way):
    (app / "skiff").symlink_to(root)
    (app / "CMakeLists.txt").write_text(cmake_snippet(root, way))
    call("cmake", "-S", app, "-B", app / "build", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
    commands = json.loads((app / "build" / "compile_commands.json").read_text())
    (own,) = [entry["command"] for entry in commands if entry["file"].endswith("/main.c")]
    flags = [word for word in own.split() if word.startswith("-")]
    assert flags == [f"-I{app}/skiff/runtime/include", "-o", "-c"]
    assert not any(
        "/test/" in entry["output" if "output" in entry else "file"] for entry in commands
    )
    assert "CMAKE_BUILD_TYPE:STRING=\n" in (app / "build" / "CMakeCache.txt").read_text()
    # It compiles the whole library again, which takes minutes.
    if os.environ.get("SKIFF_SLOW_TESTS"):
        call("cmake", "--build", app / "build")
        assert_classifies(app / "build" / "app", demo)


def test_a_parents_flags_do_not_break_the_library(root, app):
    (app / "skiff").symlink_to(root)
    (app / "CMakeLists.txt").write_text(cmake_snippet(root, "add_subdirectory"))
    chosen = "-DCMAKE_CXX_FLAGS=-ffast-math -fno-exceptions -fno-rtti -flto"
    call("cmake", "-S", app, "-B", app / "build", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", chosen)
    commands = json.loads((app / "build" / "compile_commands.json").read_text())
    (words,) = [e["command"].split() for e in commands if e["file"].endswith("/element_type.cpp")]
    flags = [word for word in words if word.startswith("-f") and word != "-fpch-preprocess"]
    macros = call(words[0], *flags, "-dM", "-E", "-xc++", os.devnull).stdout
    assert "__cpp_exceptions" in macros and "__cpp_rtti" in macros
    assert "__FINITE_MATH_ONLY__ 0" in macros and "__FAST_MATH__" not in macros
    assert flags.index("-fno-lto") > flags.index("-flto")


def test_the_libraries_define_what_the_header_declares_and_no_more(root, build):
    header = "".join(path.read_text() for path in (root / "runtime" / "include").glob("*.h"))
    declared = set(re.findall(r"^SKIFF_API [^(]*?(\w+)\(", header, re.MULTILINE))
    for name, flag in (("libskiff.so", "--dynamic"), ("libskiff.a", "--extern-only")):
        listed = call("nm", "--defined-only", flag, build / "lib" / name).stdout.splitlines()
        symbols = [line.split()[1:] for line in listed if len(line.split()) == 3]
        # Each version is itself an absolute symbol.
        names = [symbol.partition("@@") for kind, symbol in symbols if kind != "A"]
        assert {function for function, _, _ in names} == declared
        assert all(version.startswith("SKIFF_") for _, _, version in names) == (".so" in name)


def test_a_program_that_was_linked_without_symbol_versions_still_loads(root, build, app, demo):
    source = (app / "main.c").read_text()
    stubs = "".join(f"void {name}() {{}}\n" for name in set(re.findall(r"(skiff_\w+)\(", source)))
    (app / "stubs.c").write_text(stubs)
    call("cc", "-shared", "-Wl,-soname,libskiff.so.0", "stubs.c", "-o", "stubs.so", cwd=app)
    call("cc", f"-I{root}/runtime/include", "main.c", "stubs.so", cwd=app)
    assert "SKIFF_" not in call("readelf", "--version-info", app / "a.out").stdout
    assert_classifies(app / "a.out", demo, env=os.environ | {"LD_LIBRARY_PATH": str(build / "lib")})
    assert "SKIFF_0.1" in call("readelf", "--version-info", build / "bin/skiff_classify").stdout


VERSIONS = """
#include <skiff.h>
#include <stdio.h>
#define AT_LEAST(a, b, c) \\
  SKIFF_VERSION_AT_LEAST(SKIFF_VERSION_MAJOR + a, SKIFF_VERSION_MINOR + b, SKIFF_VERSION_PATCH + c)
#if !AT_LEAST(0, 0, 0) || !AT_LEAST(0, -1, 9) || !AT_LEAST(-1, 9, 9) || !AT_LEAST(0, 0, -1)
#error too old
#elif AT_LEAST(0, 0, 1) || AT_LEAST(0, 1, -9) || AT_LEAST(1, -9, -9)
#error too new
#endif
int main(void) { printf("%s %s", SKIFF_VERSION_STRING, skiff_version()); }
"""


def test_the_version_is_the_same_everywhere(root, build, package, tmp_path):
    (tmp_path / "main.c").write_text(VERSIONS)
    flags = ["-std=c99", "-pedantic-errors", "-Wall", "-Werror", f"-I{root}/runtime/include"]
    library = [build / "lib/libskiff.so", f"-Wl,-rpath,{build}/lib"]
    call("cc", *flags, "main.c", *library, cwd=tmp_path)
    assert call(tmp_path / "a.out").stdout.split() == [package.__version__] * 2
    assert f"Version: {package.__version__}\n" in (build / "package/skiff.pc").read_text()
    project = tomllib.loads((root / "pyproject.toml").read_text())
    rule = project["tool"]["scikit-build"]["metadata"]["version"]
    found = re.search(rule["regex"], (root / rule["input"]).read_text())
    assert rule["result"].format(**found.groupdict()) == package.__version__


@pytest.mark.usefixtures("jar")
def test_the_installed_java_binding(root, prefix, app, demo):
    (source,) = snippets(root / "docs" / "embedding.md", "java")
    (app / "Main.java").write_text(source)
    (library,) = prefix.rglob("libskiff_jni.so")
    paths = ["-cp", prefix / "share/java/skiff.jar", f"-Djava.library.path={library.parent}"]
    assert 0 <= float(call("java", *paths, app / "Main.java", cwd=demo).stdout) <= 1


def test_the_package_carries_the_notices(prefix):
    for name in "skiff xnnpack pthreadpool cpuinfo fxdiv flatbuffers xxhash".split():
        notice = (prefix / "share" / "doc" / "skiff" / "licenses" / f"{name}.txt").read_text()
        assert "copyright" in notice.lower(), name


def test_a_selective_build_runs_its_model_and_refuses_others(build, demo, skiff, data):
    selected = build / "test" / "selected"
    assert (selected / "libskiff.so").stat().st_size < (
        build / "lib" / "libskiff.so"
    ).stat().st_size
    environment = os.environ | {"LD_LIBRARY_PATH": str(selected)}
    program = build / "bin" / "skiff_classify"
    assert_classifies(program, demo, env=environment)

    other = skiff.folder / "other.ms"
    skiff("convert", data / "models" / "mediapipe_selfie_segmentation_f16.tflite", "-o", other)
    refused = call(program, other, demo / "input.bin", env=environment, status=1)
    assert "this build of Skiff has no operator" in refused.stderr
