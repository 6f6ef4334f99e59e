"""What toolchains/android.sh and ios.sh pack, with stand-ins for CMake, the NDK and Xcode.

The libraries inside are this machine's, so nothing here shows that Skiff compiles for a phone.
"""

import io
import json
import os
import re
import shutil
import zipfile
from xml.etree import ElementTree

import pytest
from conftest import call, missing

# Configuring links a preset's folder to the native build, and building checks that it did.
CMAKE = """
if [ "$1" = --build ]; then exec test -d "$2/lib"; fi
grep -q "\\"name\\": \\"$2\\"" CMakePresets.json
mkdir -p "build-${2%%-*}"
ln -s "$NATIVE_BUILD" "build-${2%%-*}/${2#*-}"
"""
XCODEBUILD = """
shift
for slice in device simulator macos; do
  test "$1 $3" = "-library -headers"
  mkdir -p "slices/$slice"
  cp "$2" "slices/$slice/"
  cp -R "$4" "slices/$slice/Headers"
  shift 4
done
mv slices "$2"
"""


def write_tool(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\nset -e\n{body}")
    path.chmod(0o755)


@pytest.fixture
def script(root, build, tmp_path):
    for folder in ("toolchains", "runtime/include"):
        shutil.copytree(root / folder, tmp_path / folder)
    shutil.copy(root / "CMakePresets.json", tmp_path)
    write_tool(tmp_path / "tools/cmake", CMAKE)
    write_tool(tmp_path / "tools/xcodebuild", XCODEBUILD)
    write_tool(tmp_path / "ndk/toolchains/llvm/prebuilt/host/bin/llvm-strip", 'strip "$@"')
    environment = os.environ | {
        "PATH": f"{tmp_path}/tools:{os.environ['PATH']}",
        "ANDROID_NDK_HOME": str(tmp_path / "ndk"),
        "NATIVE_BUILD": str(build),
    }
    return lambda name, status=0: call(
        tmp_path / "toolchains" / name, env=environment, status=status
    )


@pytest.mark.usefixtures("jar")
def test_the_aar(script, tmp_path):
    properties = tmp_path / "ndk/source.properties"
    properties.write_text("Pkg.Desc = Android NDK\nPkg.Revision = 25.2.9519653\n")
    assert "r26" in script("android.sh", status=1).stderr
    properties.write_text("Pkg.Desc = Android NDK\nPkg.Revision = 27.2.12479018\n")
    script("android.sh")

    aar = zipfile.ZipFile(tmp_path / "build-android/skiff.aar")
    assert ElementTree.fromstring(aar.read("AndroidManifest.xml")).get("package") == "dev.skiff"
    classes = zipfile.ZipFile(io.BytesIO(aar.read("classes.jar")))
    assert classes.read("dev/skiff/Session.class")[6:8] == bytes([0, 52])  # Java 8
    assert json.loads(aar.read("prefab/prefab.json"))["schema_version"] == 2
    module = "prefab/modules/skiff"
    library = json.loads(aar.read(f"{module}/module.json"))["library_name"] + ".so"
    wanted = {"R.txt", "proguard.txt", "META-INF/licenses/xnnpack.txt", f"{module}/include/skiff.h"}
    for abi in ("arm64-v8a", "armeabi-v7a", "x86_64", "x86"):
        folder = f"{module}/libs/android.{abi}"
        wanted |= {f"jni/{abi}/libskiff.so", f"jni/{abi}/libskiff_jni.so", f"{folder}/{library}"}
        described = json.loads(aar.read(f"{folder}/abi.json"))
        assert described == {"abi": abi, "api": 24, "ndk": 27, "stl": "none"}
    assert wanted <= set(aar.namelist())


def need_llvm(*programs):
    for program in programs:
        if not shutil.which(program):
            missing(program, "install clang, lld and llvm")


def test_the_xcframework_has_a_module(script, tmp_path):
    need_llvm("clang")
    script("ios.sh")
    framework = tmp_path / "build-ios/Skiff.xcframework"
    assert (framework / "licenses/xnnpack.txt").exists()
    assert not (framework / "device/Headers/module.modulemap").exists()
    source = "@import Skiff;\nconst char* version(void) { return skiff_version(); }\n"
    modules = ["-fmodules", f"-fmodules-cache-path={tmp_path}/cache", "-Werror"]
    headers = f"-I{framework}/simulator/Headers"
    call("clang", "-xobjective-c", "-fsyntax-only", *modules, headers, "-", input=source)


def test_the_swift_package_names_what_exists(script, root, tmp_path):
    script("ios.sh")
    manifest = (root / "Package.swift").read_text()
    framework, sources = re.findall(r'path: "(.*?)"', manifest)
    assert (tmp_path / framework / "macos/libskiff.a").exists()
    (resource,) = re.findall(r'[.]copy[(]"(.*?)"', manifest)
    assert (root / sources / resource).exists() and list((root / sources).glob("*.swift"))


def test_the_ndks_kind_of_linker_keeps_inline_functions_private(root, tmp_path):
    need_llvm("ld.lld", "llvm-nm", "llvm-objcopy")
    inline = "inline int shared() {{ static int value = {}; return value; }}\n"
    (tmp_path / "ours.cpp").write_text(
        inline.format(1) + 'extern "C" int skiff_value() { return shared(); }'
    )
    (tmp_path / "app.cpp").write_text(
        inline.format(2)
        + 'extern "C" int skiff_value();\nint main() { return 10 * shared() + skiff_value(); }'
    )
    call("c++", "-c", "ours.cpp", cwd=tmp_path)
    merge = [root / "toolchains/merge_objects.sh", "ld.lld", "llvm-nm", "llvm-objcopy"]
    call("sh", *merge, "merged.o", "ours.o", cwd=tmp_path)
    call("c++", "-fuse-ld=lld", "app.cpp", "merged.o", cwd=tmp_path)
    call(tmp_path / "a.out", status=21)
