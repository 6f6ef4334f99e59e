#!/usr/bin/env bash
# Installs what is missing, then calls the CMake presets. docs/building.md has the details.
set -euo pipefail
cd "$(dirname "$0")"
# shellcheck source=toolchains/packages.sh
. toolchains/packages.sh

usage() {
  cat << END
usage: ./build.sh [COMMAND] [-DCMAKE_OPTION=VALUE...]
  (none)          build the library, the skiff command and the examples into build/
  demo            build, and classify a picture
  test            build, and run the C++ and Python tests
  cross aarch64   build all of it, tests included, into build-aarch64/
  cross armv7     the same into build-armv7/
  cross windows   the same into build-windows/, with MinGW-w64
  cross macos     the same into build-macos/, with zig; a Mac needs no cross build
  cross musl      the same into build-musl/, for aarch64 with zig
  device aarch64  build only the skiff command, static and stripped, as build-aarch64/skiff
  device armv7    the same as build-armv7/skiff
  device musl     the same as build-musl/skiff, for aarch64 with musl
  packages        only install what a build needs, as before "pip install ."
END
}

install_build_tools() {
  install_programs c++:g++ cmake:cmake python3:python3
}

# build PRESET TARGET [CMAKE_OPTION...]
build() {
  cmake --preset "$1" "${@:3}"
  cmake --build --preset "$1" --target "$2"
}

show() {
  echo
  echo "\$ $*"
  "$@"
}

run_demo() {
  show build/bin/skiff convert examples/demo/shapes.onnx -o build/shapes.ms
  show build/bin/skiff run build/shapes.ms --input examples/demo/star.png \
    --labels examples/demo/labels.txt
  show build/bin/skiff bench build/shapes.ms --runs 1000 --profile
}

# The tests of a binding need its language's tools. Where those cannot be had, the rest still runs.
run_tests() {
  local java=OFF
  install_build_tools
  install_programs pkg-config:pkgconf || true
  # A Mac has a javac even without a JDK.
  if install_programs javac:default-jdk-headless && javac -version > /dev/null 2>&1; then java=ON; fi
  if [ -n "${SKIFF_PYTHON:-}" ] || complete_python; then
    prepare_python
    build default all "-DSKIFF_BUILD_JAVA=$java" -DSKIFF_BUILD_PYTHON=ON "-DPython_EXECUTABLE=$python" "$@"
  else
    python=
    build default all "$@"
  fi
  ctest --preset default --parallel "$(getconf _NPROCESSORS_ONLN)"
  if [ -n "$python" ]; then
    "$python" -m pytest --quiet --numprocesses auto --maxprocesses 4
  else
    echo "The Python tests did not run: they need Python's headers and its venv module." >&2
    [ -z "${CI:-}" ]
  fi
}

install_cross_compiler() {
  install_build_tools
  case $1 in
    aarch64) install_programs aarch64-linux-gnu-g++:g++-aarch64-linux-gnu ;;
    armv7) install_programs arm-linux-gnueabihf-g++:g++-arm-linux-gnueabihf ;;
    windows) install_programs x86_64-w64-mingw32-g++-posix:g++-mingw-w64-x86-64-posix ;;
    macos | musl) install_zig ;;
  esac
}

cross_build() {
  [[ ${1:-} =~ ^(aarch64|armv7|musl|windows|macos)$ ]] || { usage >&2 && exit 2; }
  install_cross_compiler "$1"
  case $1 in
    windows) install_programs wine:wine || true ;;
    aarch64 | armv7 | musl) install_programs qemu-aarch64:qemu-user || true ;;
  esac
  if [ "$1" = aarch64 ] && command -v micromamba > /dev/null; then install_qemu; fi
  build "$1" all "${@:2}"
  [ "$1" = macos ] || echo "Run the tests under emulation with: ctest --preset $1"
}

device_build() {
  [[ ${1:-} =~ ^(aarch64|armv7|musl)$ ]] || { usage >&2 && exit 2; }
  install_cross_compiler "$1"
  build "$1" skiff_command "${@:2}"
  case $1 in
    aarch64) aarch64-linux-gnu-strip -o "build-$1/skiff" "build-$1/bin/skiff" ;;
    armv7) arm-linux-gnueabihf-strip -o "build-$1/skiff" "build-$1/bin/skiff" ;;
    musl) cp "build-$1/bin/skiff" "build-$1/skiff" ;; # its linker has stripped it
  esac
  echo "Copy build-$1/skiff and some models to the device, and run: ./skiff report MODELS"
}

case ${1:-} in
  "" | -D*)
    install_build_tools
    build default skiff_products "$@"
    ;;
  demo)
    install_build_tools
    build default skiff_products "${@:2}"
    run_demo
    ;;
  test) run_tests "${@:2}" ;;
  cross) cross_build "${@:2}" ;;
  device) device_build "${@:2}" ;;
  packages)
    install_build_tools
    complete_python
    ;;
  -h | --help) usage ;;
  *) usage >&2 && exit 2 ;;
esac
