"""Compiles or runs the snippets of the README and of docs/, beside the demo's files.

A C or C++ block with main() is built and run, and one without is compiled. The Python blocks of a
page run in order. Lines of shell that call `skiff` on the demo's files run too. The guides need
real models, and test/guides/ follows them.
"""

import json
import os
import re
import shlex
import shutil
import sys

import pytest
from conftest import ROOT, call

PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if page.exists()]
COMPILERS = {"c": ["cc", "-std=c99"], "cpp": ["c++", "-std=c++17"]}
WARNINGS = ["-Wall", "-Werror", "-Wno-unused", "-pedantic-errors"]
VECTOR_ISA = r"-DSKIFF_ISA=(avx2|neon) "
FRAGMENT = "#include <skiff.h>\n#include <stdio.h>\n#include <stdlib.h>\n" + (
    "void fragment(skiff_model* model, skiff_session* session) {{\n%s}}\n"
)


def snippets(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def cases(*languages, keep=lambda source: True):
    return [
        pytest.param(language, source, id=f"{page.stem}-{language}-{index}")
        for page in PAGES
        for language in languages
        for index, source in enumerate(snippets(page, language))
        if keep(source)
    ]


@pytest.fixture
def folder(demo, tmp_path):
    return shutil.copytree(demo, tmp_path / "demo")


@pytest.mark.parametrize(
    "language, source",
    cases("c")
    + cases("cpp", keep=lambda source: "#include <skiff" in source or "skiff.h" in source),
)
def test_c_and_cpp(root, build, folder, language, source):
    whole = source if "#include" in source else FRAGMENT % source
    (folder / f"main.{language}").write_text(whole)
    compile_it = [*COMPILERS[language], *WARNINGS, f"-I{root}/runtime/include", f"main.{language}"]
    if "main(" not in source:
        call(*compile_it, "-fsyntax-only", cwd=folder)
        return
    call(*compile_it, build / "lib" / "libskiff.a", "-lstdc++", "-lm", "-pthread", cwd=folder)
    call(folder / "a.out", cwd=folder)


@pytest.mark.parametrize("language, source", cases("java"))
def test_java(jar, folder, language, source):
    (folder / f"Main.{language}").write_text(source)
    call("java", "-cp", jar, f"-Djava.library.path={jar.parent}", "Main.java", cwd=folder)


@pytest.mark.usefixtures("package")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if snippets(page, "python")], ids=lambda page: page.stem
)
def test_python(build, folder, page):
    environment = os.environ | {"PYTHONPATH": str(build / "python")}
    call(sys.executable, "-c", "\n".join(snippets(page, "python")), cwd=folder, env=environment)


def demo_commands(source):
    lines = source.replace("\\\n", " ").splitlines()
    return [line for line in lines if re.match(r"(build/bin/)?skiff.*\bmodel\.(ms|onnx)", line)]


@pytest.mark.parametrize("language, source", cases("sh", keep=demo_commands))
def test_shell(build, folder, language, source):
    (folder / "build").symlink_to(build)
    environment = os.environ | {"PATH": f"{build}/bin:{os.environ['PATH']}"}
    call(language, "-ec", "\n".join(demo_commands(source)), cwd=folder, env=environment)


def test_every_option_and_function_is_documented(root):
    table = (root / "runtime" / "api" / "named_options.cpp").read_text()
    header = (root / "runtime" / "include" / "skiff.h").read_text()
    generator = (root / "runtime" / "include" / "skiff_generator.h").read_text()
    custom = (root / "runtime" / "include" / "skiff_operator.h").read_text()
    for names, page in (
        (re.findall(r"^SKIFF_API [^(]*?(\w+)\(", custom, re.MULTILINE), "custom-operators.md"),
        (re.findall(r'^    \{"(\w+)", "', table, re.MULTILINE), "options.md"),
        (re.findall(r"^SKIFF_API [^(]*?(\w+)\(", header, re.MULTILINE), "c-api.md"),
        (re.findall(r"^SKIFF_API [^(]*?(\w+)\(", generator, re.MULTILINE), "generating.md"),
    ):
        documented = (root / "docs" / page).read_text()
        assert names and [name for name in names if f"`{name}`" not in documented] == []


def test_the_example_micro_kernel_compiles(root, build, tmp_path):
    (source,) = snippets(root / "docs" / "micro-kernels.md", "cpp")
    (tmp_path / "kernel.cpp").write_text(source)
    commands = json.loads((build / "compile_commands.json").read_text())
    vector_kernel = next(each for each in commands if re.search(VECTOR_ISA, each["command"]))
    words = shlex.split(vector_kernel["command"])
    call(*words[: words.index("-o")], "-fsyntax-only", tmp_path / "kernel.cpp", cwd=build)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_to_every_page(root):
    pages = {*root.glob("*.md"), *root.glob("docs/**/*.md")}
    reached, broken = {root / "README.md"}, []
    for page in pages:
        for link in re.findall(r"\]\((?!https:)([^)]+)\)", page.read_text()):
            path, _, anchor = link.partition("#")
            target = (page.parent / path).resolve() if path else page
            reached.add(target)
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []
    assert pages <= reached
