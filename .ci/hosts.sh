# shellcheck shell=bash disable=SC2154
# Sourced by .ci/run: the stages that build Skiff for other systems, or install it as users do.

# What is released has the pinned libraries, so these builds test those.
cross() {
  ./build.sh cross "$1" -DSKIFF_WERROR=ON -DSKIFF_SYSTEM_LIBRARIES=OFF "${@:2}"
}

# Under wine: the C++ tests, real models against the Linux answers, Unicode file names, and a
# program in MSVC's dialect that links the DLL.
stage_windows() {
  install_packages wine wine64 clang lld llvm
  export WINEPREFIX=$cache/wine WINEDEBUG=-all
  cross windows
  # Starting wine takes seconds, unless its server stays.
  wineboot --init > /dev/null 2>&1
  wineserver --wait
  wineserver --persistent=60
  wineboot > /dev/null 2>&1
  ctest --preset windows --no-tests=error -j "$jobs"
  SKIFF_SLOW_TESTS=1 compare_with_native windows
  "$python" -m pytest --quiet test/hosts/test_windows.py
}

# The library, the command and the examples must link with zig. Nothing is run: the tests read their
# load commands, and compare the privacy manifest with the library's imports.
stage_macos() {
  install_packages llvm
  cross macos -DSKIFF_BUILD_TESTS=OFF
  "$python" -m pytest --quiet test/hosts/test_macos.py
}

# The musl programs must be static, pass the kernel tests and give the x86 answers under QEMU.
# Phones get Clang's code for the ARM kernels, and this stage alone runs that.
stage_musl() {
  install_packages qemu-user
  ./build.sh device musl -DSKIFF_WERROR=ON -DSKIFF_SYSTEM_LIBRARIES=OFF
  build musl skiff_products skiff_kernels_test
  QEMU_CPU=max ctest --preset musl --no-tests=error -j "$jobs" -R kernels
  if readelf --program-headers build-musl/bin/skiff | grep -E 'INTERP|DYNAMIC'; then return 1; fi
  grep -q musl build-musl/licenses/c-library.txt
  compare_with_native musl
}

# build_wheel PYTHON BUILD_FOLDER SOURCE: a manylinux wheel, in build/wheels.
build_wheel() {
  rm -rf build/wheels/raw
  "$1" -m pip wheel --quiet --no-deps --wheel-dir build/wheels/raw "-Cbuild-dir=$2" \
    -Ccmake.define.SKIFF_WERROR=ON -Ccmake.define.SKIFF_SYSTEM_LIBRARIES=OFF "$3"
  PATH=$cache/packaging/bin:$PATH auditwheel repair --wheel-dir build/wheels build/wheels/raw/*.whl
}

# classifies_the_star COMMAND...
classifies_the_star() {
  "$@" run examples/demo/shapes.onnx --input examples/demo/star.png \
    --labels examples/demo/labels.txt --top 1 | grep -w star
}

# check_installed PYTHON WHAT: installs into a new environment, and runs a model.
check_installed() {
  local venv=build/installed start
  "$1" -m venv --clear $venv
  start=$SECONDS
  $venv/bin/pip install --quiet "$2"
  echo "$("$1" --version) installed $2 in $((SECONDS - start)) s"
  $venv/bin/pip install --quiet --constraint test/python/requirements.txt onnx onnxruntime
  $venv/bin/python .ci/check_wheel.py examples/demo/shapes.onnx
  classifies_the_star $venv/bin/skiff
}

# Builds a wheel from the source distribution, audits it, and installs it for Python 3.12 and 3.13.
# Also tries the aarch64 wheel under QEMU, and an install from a git URL. Needs micromamba.
stage_packages() {
  local version
  install_packages g++-aarch64-linux-gnu
  install_qemu
  install_from_pypi "$cache/packaging" .ci/packaging.txt
  for version in 3.12 3.13; do install_from_conda "$cache/python$version" "python=$version" pip; done
  install_from_conda "$cache/python-aarch64" --platform=linux-aarch64 python=3.12 pip
  local first=$cache/python3.12/bin/python
  export CC=${CC:-cc} CXX=${CXX:-c++}
  rm -rf build/wheels

  # The wheel comes from the source distribution, which pip unpacks outside the checkout.
  "$cache/packaging/bin/python" -m build --sdist --outdir build/wheels > /dev/null
  local outside
  outside=$(mktemp -d)
  tar -xf build/wheels/skiff-*.tar.gz -C "$outside" --strip-components=1
  CCACHE_BASEDIR=$outside build_wheel "$first" "$outside/build" "$outside"
  rm -rf "$outside"
  for version in 3.12 3.13; do
    check_installed "$cache/python$version/bin/python" build/wheels/skiff-*-cp312-abi3-manylinux*x86_64.whl
  done

  # On the stable ABI, the headers of this machine's Python serve for aarch64 too.
  CMAKE_TOOLCHAIN_FILE=$PWD/toolchains/aarch64.cmake _PYTHON_HOST_PLATFORM=linux-aarch64 \
    build_wheel "$first" "$PWD/build-wheel-aarch64" .
  local arm=("$SKIFF_QEMU_AARCH64" -L /usr/aarch64-linux-gnu "$cache/python-aarch64/bin/python3.12")
  "${arm[@]}" -m pip install --quiet --no-compile --only-binary=:all: --target build/wheels/aarch64 \
    build/wheels/skiff-*-cp312-abi3-manylinux*aarch64.whl
  PYTHONPATH=build/wheels/aarch64 classifies_the_star "${arm[@]}" -m skiff
  "$cache/packaging/bin/abi3audit" --strict build/wheels/*.whl

  check_installed "$python" "git+file://$PWD"
}

# in_new_debian SUITE USER [PACKAGE...]: both README commands, on HEAD, in a minimal system.
in_new_debian() {
  local root=$cache/chroot-$1 mirror
  install_packages debootstrap debian-archive-keyring
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m 1 '/debian/$')
  rm -rf --one-file-system "$root"
  mkdir -p "$root/home/skiff" "$root/home/shared"
  debootstrap --variant=minbase "$1" "$root" "$mirror" > /dev/null
  git archive HEAD | tar -x -C "$root/home/skiff"
  # The new system reaches the network as this one does.
  cp -L /etc/hosts /etc/resolv.conf "$root/etc/"
  cp -L /etc/ssl/certs/ca-certificates.crt "$root/etc/host-certificates.crt"
  unshare --mount .ci/in_chroot.sh "$root" "$SKIFF_TEST_DATA" "${@:2}"
  rm -rf --one-file-system "$root"
}

# A new Debian 12, as root and with nothing installed. The chroot needs root.
stage_debian12() {
  in_new_debian bookworm root
}

# A new Debian 13, as a user who has only the compiler, CMake and Python. The chroot needs root.
stage_debian13() {
  in_new_debian trixie user g++ cmake python3-dev python3-venv
}
