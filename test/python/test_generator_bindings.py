"""The generator from C, C++ and Java, and in a selective build."""

import json

import pytest
import small_decoders as small
from conftest import call
from test_generator import FORMS

PROMPT, SOURCE = [3, 1, 4, 1, 5], [5, 9, 141, 7]


def converted(skiff, form):
    """The decoder's file and the encoder's, and a function that checks greedy tokens."""
    models = FORMS[form]()
    small.write(skiff.folder, **models)
    files = [skiff.folder / f"{name}.ms" for name in models]
    for file in files:
        skiff("convert", file.with_suffix(".onnx"), "-o", file)

    def assert_greedy(tokens):
        decoder, encoder = next(iter(models.values())), models.get("encoder_model")
        logits = small.peer_logits(decoder, PROMPT + tokens, encoder, SOURCE)
        assert len(tokens) == 12 and tokens == logits[4:-1].argmax(-1).tolist()

    return files, assert_greedy


@pytest.fixture(scope="module")
def program(root, build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("generator")
    flags = ["-std=c++17", "-Wall", "-Wshadow", "-Werror", "-pedantic-errors"]
    ways = ["malloc", "calloc", "realloc", "aligned_alloc", "posix_memalign", "mmap64"]
    flags += [f"-Wl,--wrap={way}" for way in ways]
    files = [root / "test/cpp/generator_test.cpp", build / "lib/libskiff.a"]
    call("c++", *flags, f"-I{root}/runtime/include", *files, "-pthread", cwd=folder)
    return folder / "a.out"


@pytest.mark.parametrize("form", FORMS)
def test_c_and_cpp(program, skiff, form):
    files, assert_greedy = converted(skiff, form)
    assert_greedy(list(map(int, call(program, *files).stdout.split())))


@pytest.mark.parametrize("form", ["llama", "translator"])
def test_java(root, jar, package, skiff, form):
    files, assert_greedy = converted(skiff, form)
    java = ["java", "-Xcheck:jni", "-cp", jar, f"-Djava.library.path={jar.parent}"]
    printed = call(*java, root / "test/java/GeneratorTest.java", *files).stdout
    greedy, sampled = map(json.loads, printed.splitlines())
    assert_greedy(greedy)
    generator = package.Generator(skiff.folder, 32)
    if form == "translator":
        generator.encode(SOURCE)
    sampling = {"repetition_penalty": 1.25, "temperature": 2, "top_k": 30, "top_p": 0.75}
    assert sampled == list(generator.generate(PROMPT, 12, seed=11, **sampling)) != greedy


@pytest.mark.parametrize("form", FORMS)
def test_select_keeps_the_generator_for_a_decoder(skiff, form):
    files, _ = converted(skiff, form)
    lines = skiff("select", *files, "-o", skiff.folder / "lists").stdout.splitlines()
    assert "#define SKIFF_WITH_GENERATOR 1" in lines
    assert "SKIFF_OP_FAMILY(cache)" in lines


def test_a_selective_build_without_a_decoder_has_no_generator(build):
    for folder, expected in (("lib", True), ("test/selected", False)):
        library = (build / folder / "libskiff.so").read_bytes()
        assert (b"skiff_generator_" in library) == (b"use_cache_branch" in library) == expected
