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
  device aarch64  build only the skiff command, static and stripped, as build-aarch64/skiff
  device armv7    the same as build-armv7/skiff
  packages        only install what a build needs, as before "pip install ."
END
}

install_build_packages() {
  install_packages g++ cmake make ninja-build patch flatbuffers-compiler libflatbuffers-dev \
    libxxhash-dev libprotozero-dev libcli11-dev nlohmann-json3-dev libstb-dev libfccp-dev \
    libgtest-dev "$@"
  # XNNPACK's build lists its kernels with a script.
  command -v python3 > /dev/null || install_packages python3
}

# Debian's Python comes without its headers and without virtual environments.
install_pip_packages() {
  install_build_packages
  python3 -c 'import ensurepip, os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' \
    2> /dev/null || install_packages python3-dev python3-venv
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

run_tests() {
  install_build_packages pkgconf libbenchmark-dev
  command -v javac > /dev/null || install_packages default-jdk-headless
  prepare_python
  build default all -DSKIFF_BUILD_JAVA=ON -DSKIFF_BUILD_PYTHON=ON "-DPython_EXECUTABLE=$python" "$@"
  ctest --preset default --parallel "$(getconf _NPROCESSORS_ONLN)"
  "$python" -m pytest --quiet --numprocesses auto --maxprocesses 4
}

# Sets `triplet`, the prefix of the cross compiler's programs.
choose_triplet() {
  case $1 in
    aarch64) triplet=aarch64-linux-gnu ;;
    armv7) triplet=arm-linux-gnueabihf ;;
    *) usage >&2 && exit 2 ;;
  esac
}

cross_build() {
  choose_triplet "${1:-}"
  install_build_packages "g++-$triplet" qemu-user
  if [ "$1" = aarch64 ] && command -v micromamba > /dev/null; then install_qemu; fi
  build "$1" all "${@:2}"
  echo "Run the tests under emulation with: ctest --preset $1"
}

device_build() {
  choose_triplet "${1:-}"
  install_build_packages "g++-$triplet"
  build "$1" skiff_command "${@:2}"
  "$triplet-strip" -o "build-$1/skiff" "build-$1/bin/skiff"
  echo "Copy build-$1/skiff and some models to the device, and run: ./skiff report MODELS"
}

case ${1:-} in
  "" | -D*)
    install_build_packages
    build default skiff_products "$@"
    ;;
  demo)
    install_build_packages
    build default skiff_products "${@:2}"
    run_demo
    ;;
  test) run_tests "${@:2}" ;;
  cross) cross_build "${@:2}" ;;
  device) device_build "${@:2}" ;;
  packages) install_pip_packages ;;
  -h | --help) usage ;;
  *) usage >&2 && exit 2 ;;
esac
