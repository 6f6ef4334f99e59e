"""The DLL stands alone, and serves a program that is compiled and linked as MSVC would."""

import re
import shutil

import pytest
from conftest import ROOT, output_of

BUILD = ROOT / "build-windows"
# Microsoft's C library is not here, so this program has none. <windows.h> defines these macros.
PROGRAM = """
#define min(a, b) oops
#define max(a, b) oops
#define small char
#include <skiff_generator.h>
#include <skiff_operator.h>

#ifndef _MSC_VER
#error not MSVC's dialect
#endif

static float image[3 * 32 * 32], scores[5];

int start(void) {
  skiff_model* model;
  skiff_session* session;
  const skiff_tensor_info* info;
  if (skiff_model_load_file("missing.ms", NULL, &model) != SKIFF_IO_ERROR) return 1;
  if (skiff_model_load_file("\\xe6\\xa8\\xa1\\xe5\\x9e\\x8b.ms", NULL, &model)) return 2;
  if (skiff_session_create(model, NULL, &session)) return 3;
  if (skiff_session_input_info(session, 0, &info) || info->bytes != sizeof image) return 4;
  if (skiff_session_bind_input(session, 0, SKIFF_FLOAT32, image, sizeof image) ||
      skiff_session_bind_output(session, 0, scores, sizeof scores) || skiff_session_run(session))
    return 5;
  skiff_session_destroy(session);
  skiff_model_destroy(model);
  return *(const int*)scores != 0 ? 0 : 6;
}
"""


def test_the_dll_exports_the_c_api_alone(declared):
    listed = output_of("llvm-readobj", "--coff-exports", BUILD / "bin/skiff.dll")
    assert set(re.findall(r"Name: (\w+)", listed)) == declared


@pytest.mark.parametrize("name", ["skiff.dll", "skiff.exe", "skiff_benchmark.exe"])
def test_it_needs_only_what_windows_has(name):
    listed = output_of("llvm-readobj", "--coff-imports", BUILD / "bin" / name).lower()
    assert set(re.findall(r"name: (\S+)[.]dll", listed)) <= {"kernel32", "msvcrt", "shell32"}


@pytest.mark.parametrize("language", ["/TC", "/TP"])
def test_msvcs_dialect_and_linker(tmp_path, language):
    prefix = tmp_path / "installed"
    output_of("cmake", "--install", BUILD, "--prefix", prefix)
    shutil.copy(prefix / "bin/skiff.dll", tmp_path)
    model = ROOT / "examples/demo/shapes.onnx"
    output_of("wine", prefix / "bin/skiff.exe", "convert", model, "-o", "模型.ms", cwd=tmp_path)
    (tmp_path / "app.c").write_text(PROGRAM)
    flags = ["/c", "/W4", "/WX", "/GS-", "/Zl", "/clang:-ffreestanding", f"/I{prefix}/include"]
    output_of("clang", "--driver-mode=cl", language, *flags, "app.c", cwd=tmp_path)
    flags = ["/entry:start", "/subsystem:console", "/nodefaultlib", f"/libpath:{prefix}/lib"]
    output_of("lld-link", *flags, "app.obj", "skiff.lib", cwd=tmp_path)
    output_of("wine", "app.exe", cwd=tmp_path)
